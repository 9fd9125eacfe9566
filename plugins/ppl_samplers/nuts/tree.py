"""One transition of multinomial NUTS (Hoffman and Gelman 2014; Betancourt, arXiv:1701.02434).

The trajectory doubles, in a random direction each time, until it turns back on itself. The draw is
one of its points, chosen in proportion to exp(-energy). There is no recursion: each leaf of a new
subtree goes to a row that no U-turn test still needs.
"""

import math

import numpy as np

import ppl
from ppl.graph import Array
from ppl.native import lanes
from ppl_samplers.nuts.integrator import TOLERANCE, Point, System, drift, leapfrog, point, refine
from ppl_samplers.nuts.metric import set_origin, whiten
from ppl_samplers.nuts.vectors import dot

# The rows of points: the chain's draw, the new subtree's draw, the trajectory's ends, the
# integrator's scratch, and then two for each level of the tree.
DRAW, CANDIDATE, FORWARD, BACKWARD, SCRATCH, LEAVES = range(6)
DIVERGENCE = 1000.0  # the energy error that Stan and PyMC call divergent
REVERSED = -0.5  # a cosine; a large map, with its many frequencies, does not get much further
LARGEST_LOG_WEIGHT = 300.0  # so that a sum of weights cannot overflow


@ppl.jit(allocate=False, inner=True)
def row_count(max_depth: float) -> int:
    return LEAVES + 2 * int(max_depth)


@ppl.jit(allocate=False, inner=True)
def _row_of(leaf: int) -> int:
    """A leaf's row depends on the largest subtree that it begins, if even, or ends, if odd."""
    odd, level = leaf & 1, 0
    while leaf and leaf >> level & 1 == odd:
        level += 1
    return LEAVES + 2 * level - odd


@ppl.jit(allocate=False, inner=True)
def _turned(first: Point, last: Point, step: float) -> bool:
    """The generalised U-turn test (Betancourt 2013), on the sum of the momenta from first to last.

    In whitened coordinates, that sum is the distance over the `drift`, plus half of each end's.
    """
    along_first = along_last = lanes.spread(0.0)
    for i in range(0, first.offset.size, lanes.LANES):
        a, b = lanes.load(first.momentum, i), lanes.load(last.momentum, i)
        distance = lanes.load(last.offset, i) - lanes.load(first.offset, i)
        momenta = distance * lanes.spread(1 / step) + lanes.spread(0.5) * (a + b)
        along_first += momenta * a
        along_last += momenta * b
    return bool(lanes.total(along_first) <= 0 or lanes.total(along_last) <= 0)


@ppl.jit(allocate=False, inner=True)
def _reversed(rows: Array, first: int, last: int) -> bool:
    """Whether nearly all of the momentum has come round by half an orbit.

    If that is so in both halves of a tree, each test of a U-turn is near zero, at this depth and at
    all greater ones. A round posterior would then loop.
    """
    a, b = point(rows[first]).momentum, point(rows[last]).momentum
    along = dot(a, b)
    return along < 0 and along**2 > REVERSED**2 * dot(a, a) * dot(b, b)


@ppl.jit(allocate=False, inner=True)
def _join_turned(rows: Array, left: tuple[int, int], right: tuple[int, int], step: float) -> bool:
    """Whether two trees, each given by its first and last rows, turn as one or across the seam."""
    pairs = (left[0], right[1]), (left[0], right[0]), (left[1], right[1])
    for first, last in pairs:
        if _turned(point(rows[first]), point(rows[last]), step):
            return True
        if right[0] == right[1]:  # two single points have no other pair
            return False
    return _reversed(rows, left[0], right[0]) and _reversed(rows, left[1], right[1])


@ppl.jit(allocate=False, inner=True)
def _subtree_turned(rows: Array, leaf: int, step: float) -> bool:
    """Whether any of the subtrees that this leaf completes has turned."""
    half = 1
    while leaf & half:
        left = _row_of(leaf + 1 - 2 * half), _row_of(leaf - half)
        right = _row_of(leaf + 1 - half), _row_of(leaf)
        if _join_turned(rows, left, right, step):
            return True
        half *= 2
    return False


@ppl.jit(allocate=False, inner=True)
def _take(source: Point, destination: Point) -> None:
    """Copy what a draw consists of: all that comes before the whitened vectors."""
    lanes.copy(source.row[: lanes.LANES + 2 * source.position.size], destination.row)


@ppl.jit(allocate=False, inner=True)
def launch(system: System, at: Point, rng: np.random.Generator) -> None:
    """Start a trajectory at a point that has its position, logp and gradient."""
    log_jacobian = set_origin(system.metric, at.position)
    whiten(system.metric, at.gradient, at.force)
    for i in range(system.target.dim):
        at.offset[i], at.momentum[i] = 0.0, rng.standard_normal()
    at.energy[0] = dot(at.momentum, at.momentum) / 2 - at.logp[0] - log_jacobian


@ppl.jit(inline=True)
def _subtree(
    system: System,
    rows: Array,
    previous: int,
    depth: int,
    step: float,
    energy: float,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """Go 2^depth steps on from a row, and choose a candidate among them.

    Returns their total weight, or -1 if they cannot be used, and how many steps were tried.
    """
    stats, weight = system.stats[0], 0.0
    for leaf in range(1 << depth):
        start, previous = point(rows[previous]), _row_of(leaf)
        end = point(rows[previous])
        leapfrog(system, start, end, step)
        plain = abs(end.energy[0] - start.energy[0]) <= TOLERANCE
        stats.n_refined += not plain
        if not plain and not refine(system, start, end, step):
            return -1.0, leaf + 1
        if not -math.inf < end.energy[0] - energy < DIVERGENCE:
            stats.diverging = True
            return -1.0, leaf + 1
        leaf_weight = math.exp(min(energy - end.energy[0], LARGEST_LOG_WEIGHT))
        weight += leaf_weight
        if plain:  # or else the step size would grow until every step was refined
            stats.acceptance_rate += min(leaf_weight, 1.0)
        if _subtree_turned(rows, leaf, drift(system, step)):
            return -1.0, leaf + 1
        if leaf == 0 or rng.random() * weight < leaf_weight:
            _take(end, point(rows[CANDIDATE]))
    return weight, 1 << depth


@ppl.jit(inline=True)
def transition(
    system: System, rows: Array, step: float, max_depth: int, rng: np.random.Generator
) -> None:
    """Replace the point in row DRAW by a draw from a trajectory through it."""
    lanes.compact()
    stats, draw = system.stats[0], point(rows[DRAW])
    launch(system, draw, rng)
    lanes.copy(draw.row, rows[FORWARD])
    lanes.copy(draw.row, rows[BACKWARD])
    stats.diverging = stats.acceptance_rate = stats.n_steps = stats.n_refined = 0
    energy, weight, depth, leaves, stopped = draw.energy[0], 1.0, 0, 0, False
    while depth < max_depth and not stopped:
        forwards = rng.random() < 0.5
        near, far, signed = (FORWARD, BACKWARD, step) if forwards else (BACKWARD, FORWARD, -step)
        new_weight, tried = _subtree(system, rows, near, depth, signed, energy, rng)
        leaves, stopped = leaves + tried, new_weight < 0
        if not stopped:
            if new_weight >= weight or rng.random() * weight < new_weight:  # favours the new half
                _take(point(rows[CANDIDATE]), draw)
            new = _row_of(0), _row_of(tried - 1)
            weight, depth = weight + new_weight, depth + 1
            stopped = _join_turned(rows, (far, near), new, drift(system, signed))
            if not stopped:
                lanes.copy(rows[new[1]], rows[near])
    stats.acceptance_rate /= leaves
    stats.tree_depth, stats.reached_max_treedepth = depth, not stopped
    stats.lp, stats.energy = draw.logp[0], draw.energy[0]
