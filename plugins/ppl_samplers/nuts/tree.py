"""One NUTS transition, with no allocation and no recursion.

Momenta live in the whitened space, where the metric is the identity. Beside each stored momentum
is the running sum of momenta from the start, so that any stretch's sum is one subtraction.
"""

import math

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.nuts.lanes import LANES, copy, load, spread, store, total
from ppl_samplers.nuts.state import (
    ACCEPT,
    DEPTH,
    DIRECTIONS,
    DIVERGED,
    ENERGY,
    LENGTHS,
    LOGP,
    RANK,
    SATURATED,
    SCALE,
    STEP,
    STEPS,
    STRETCH,
    TREE_ROWS,
    WORK,
)

# The tree's rows. Each end has a position, a whitened gradient, a momentum and its running sum.
GRADIENT, CANDIDATE, CANDIDATE_GRADIENT, NEW_GRADIENT, VELOCITY, ENDS = range(6)
MAX_ENERGY_ERROR = 1000.0


@ppl.jit(allocate=False, inner=True)
def _stretch(rows: Array, rank: int, vector: Array) -> None:
    """The directions are orthogonal, so all lengths can be taken before any is changed."""
    lengths = rows[LENGTHS]
    for j in range(rank):
        direction, length = rows[DIRECTIONS + j], spread(0.0)
        for i in range(0, vector.size, LANES):
            length += load(direction, i) * load(vector, i)
        lengths[j] = total(length) * rows[STRETCH, j]
    for j in range(rank):
        direction, length = rows[DIRECTIONS + j], spread(lengths[j])
        for i in range(0, vector.size, LANES):
            store(vector, i, load(vector, i) + length * load(direction, i))


@ppl.jit(allocate=False, inner=True)
def _turned(work: Array, a: int, b: int, sign: float) -> bool:
    """The generalised U-turn test between two stored momenta (Betancourt 2013)."""
    along_first = along_last = spread(0.0)
    for i in range(0, work.shape[1], LANES):
        first, last = load(work[a], i), load(work[b], i)
        between = spread(sign) * (load(work[b + 1], i) - load(work[a + 1], i))
        momenta = between + spread(0.5) * (first + last)
        along_first += momenta * first
        along_last += momenta * last
    return bool(total(along_first) <= 0 or total(along_last) <= 0)


@ppl.jit(allocate=False, inline=True)
def _leapfrog(
    target: ppl.Target,
    rows: Array,
    work: Array,
    rank: int,
    end: int,
    old: int,
    new: int,
    step: float,
) -> tuple[float, float]:
    """Move an end by one step, from momentum row `old` to `new`. Returns logp and the energy."""
    scale, x, force, velocity = rows[SCALE], work[end], work[end + 1], work[VELOCITY]
    before, after, gradient = work[old], work[new], work[NEW_GRADIENT]
    half_step, vectors = spread(0.5 * step), range(0, x.size, LANES)
    for i in vectors:
        store(velocity, i, load(before, i) + half_step * load(force, i))
        store(after, i, load(velocity, i))
    if rank:
        _stretch(rows, rank, velocity)
    for i in vectors:
        store(x, i, load(x, i) + spread(step) * load(scale, i) * load(velocity, i))
    logp = target.logp_and_grad(x[: target.dim], gradient[: target.dim])
    for i in vectors:
        store(force, i, load(scale, i) * load(gradient, i))
    if rank:
        _stretch(rows, rank, force)
    kinetic, half = spread(0.0), spread(math.copysign(0.5, step))
    for i in vectors:
        momentum = load(after, i) + half_step * load(force, i)
        kinetic += momentum * momentum
        store(after, i, momentum)
        store(work[new + 1], i, load(work[old + 1], i) + half * (load(before, i) + momentum))
    return logp, 0.5 * total(kinetic) - logp


@ppl.jit(allocate=False, inner=True)
def transition(
    target: ppl.Target,
    x: Array,
    state: Array,
    rows: Array,
    rng: np.random.Generator,
    max_depth: int,
) -> None:
    """Replace x by a draw from a trajectory through it. The state holds x's logp and gradient."""
    rank = int(state[RANK])
    work = rows[int(state[WORK]) :]
    energy = -state[LOGP]
    for i in range(x.size):
        momentum = rng.standard_normal()
        work[ENDS, i], work[ENDS + 2, i] = x[i], momentum
        energy += 0.5 * momentum * momentum
    for i in range(0, work.shape[1], LANES):
        store(work[ENDS + 1], i, load(rows[SCALE], i) * load(work[GRADIENT], i))
        store(work[ENDS + 3], i, spread(0.0))
    _stretch(rows, rank, work[ENDS + 1])
    for row in range(ENDS, ENDS + 4):
        copy(work[row], work[row + 4])

    state[ENERGY] = energy
    weight, accepted, steps, depth, stopped, diverged = 1.0, 0.0, 0, 0, False, False
    while depth < max_depth and not stopped:
        sign = 1.0 if rng.random() < 0.5 else -1.0
        near, far = (ENDS, ENDS + 4) if sign > 0 else (ENDS + 4, ENDS)
        new_weight = candidate_logp = candidate_energy = 0.0
        last, open_trees = near + 2, 0
        for leaf in range(1 << depth):
            # A leaf that begins subtrees is kept under the number that are open before it, and
            # one that ends subtrees under the number that it ends.
            ending = 0
            while leaf >> ending & 1:
                ending += 1
            previous, last = last, TREE_ROWS + (4 * ending - 2 if ending else 4 * open_trees)
            logp, new_energy = _leapfrog(
                target, rows, work, rank, near, previous, last, sign * state[STEP]
            )
            steps += 1
            if not -math.inf < new_energy - energy < MAX_ENERGY_ERROR:
                stopped = diverged = True
                break
            leaf_weight = math.exp(min(energy - new_energy, 300.0))
            accepted += min(leaf_weight, 1.0)
            new_weight += leaf_weight
            for level in range(ending):  # join two subtrees: test the whole, and across the seam
                right = TREE_ROWS + 4 * (open_trees - level)
                stopped = _turned(work, right - 4, last, sign) or (
                    level > 0
                    and (
                        _turned(work, right - 4, right, sign)
                        or _turned(work, TREE_ROWS + 4 * level - 2, last, sign)
                    )
                )
                if stopped:
                    break
            if stopped:
                break
            open_trees += 1 - ending
            if leaf == 0 or rng.random() * new_weight < leaf_weight:
                copy(work[near], work[CANDIDATE])
                copy(work[NEW_GRADIENT], work[CANDIDATE_GRADIENT])
                candidate_logp, candidate_energy = logp, new_energy
        if stopped:
            break
        if new_weight >= weight or rng.random() * weight < new_weight:  # favours the new half
            copy(work[CANDIDATE], x)
            copy(work[CANDIDATE_GRADIENT], work[GRADIENT])
            state[LOGP], state[ENERGY] = candidate_logp, candidate_energy
        weight += new_weight
        first = TREE_ROWS + 4 * (open_trees - 1)  # of the new half, which is now one open subtree
        stopped = _turned(work, far + 2, last, sign) or (
            depth > 0
            and (_turned(work, far + 2, first, sign) or _turned(work, near + 2, last, sign))
        )
        copy(work[last], work[near + 2])
        copy(work[last + 1], work[near + 3])
        depth += 1
    state[ACCEPT], state[STEPS], state[DEPTH] = accepted / steps, steps, depth
    state[DIVERGED], state[SATURATED] = diverged, not stopped
