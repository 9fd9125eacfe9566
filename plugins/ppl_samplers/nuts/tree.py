"""One NUTS transition, with no allocation and no recursion.

Momenta live in the whitened space, where the metric is the identity. Beside each stored momentum
is the running sum of half-step momenta from the start, so any stretch's sum is one subtraction.
Rows are overwritten where nothing needs them, and otherwise change roles rather than being copied.
"""

import math

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.nuts import state as s
from ppl_samplers.nuts.lanes import LANES, compact, copy, load, spread, store, total
from ppl_samplers.nuts.warp import unwarp, warp

# The tree's rows start with four places: for its two ends, its draw, and its new half's draw. A
# place has a position, a gradient, that gradient whitened, and the warps' coordinates.
GRADIENT, FORCE, WARPED, PLACE = 1, 2, 3, 4
VELOCITY, FORWARD, BACKWARD = 16, 17, 19  # each end has a momentum and its running sum
GAIN, PULL = 21, 22  # gain * gradient + pull is the gradient on the warped and scaled axes
MAX_ENERGY_ERROR = 1000.0


@ppl.jit(allocate=False, inner=True)
def _stretch(rows: Array, rank: int, vector: Array) -> None:
    """The directions are orthogonal, so all lengths can be taken before any is changed."""
    lengths = rows[s.LENGTHS]
    for j in range(rank):
        direction, length = rows[s.DIRECTIONS + j], spread(0.0)
        for i in range(0, vector.size, LANES):
            length += load(direction, i) * load(vector, i)
        lengths[j] = total(length) * rows[s.STRETCH, j]
    for j in range(rank):
        direction, length = rows[s.DIRECTIONS + j], spread(lengths[j])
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


@ppl.jit(allocate=False, inner=True)
def _bend(rows: Array, work: Array, warps: int, place: int) -> float:
    """Go from a place's warped coordinates to its position. Returns the log Jacobian."""
    log_jacobian = 0.0
    for j in range(warps):
        i = int(rows[s.SLOT, j])
        work[place, i], slope, pull = warp(rows, j, work[place + WARPED, j])
        work[GAIN, i], work[PULL, i] = rows[s.SCALE, i] * slope, rows[s.SCALE, i] * pull
        log_jacobian += math.log(slope)
    return log_jacobian


@ppl.jit(allocate=False, inner=True)
def _whiten(rows: Array, work: Array, rank: int, place: int) -> None:
    gradient, force = work[place + GRADIENT], work[place + FORCE]
    for i in range(0, force.size, LANES):
        store(force, i, load(work[GAIN], i) * load(gradient, i) + load(work[PULL], i))
    if rank:
        _stretch(rows, rank, force)


@ppl.jit(allocate=False, inline=True)
def _leapfrog(
    target: ppl.Target,
    rows: Array,
    work: Array,
    rank: int,
    warps: int,
    route: tuple[int, int, int, int],
    step: float,
) -> tuple[float, float]:
    """Step from one place and momentum to others, or the same. Returns logp and the energy."""
    here, there, old, new = route
    scale, x, gradient, after = rows[s.SCALE], work[there], work[there + GRADIENT], work[new]
    half_step, sign = spread(0.5 * step), spread(math.copysign(1.0, step))
    vectors, plain = range(0, x.size, LANES), rank + warps == 0  # plain needs no row for the force
    velocity = work[VELOCITY if rank else new]
    for i in vectors:
        force = load(work[here + (GRADIENT if plain else FORCE)], i)
        momentum = load(work[old], i) + half_step * (load(scale, i) * force if plain else force)
        store(after, i, momentum)
        store(work[new + 1], i, load(work[old + 1], i) + sign * momentum)
        if rank:
            store(velocity, i, momentum)
        else:
            store(x, i, load(work[here], i) + spread(step) * load(scale, i) * momentum)
    if rank:
        _stretch(rows, rank, velocity)
        for i in vectors:
            store(x, i, load(work[here], i) + spread(step) * load(scale, i) * load(velocity, i))
    for j in range(warps):
        i = int(rows[s.SLOT, j])
        work[there + WARPED, j] = work[here + WARPED, j] + step * scale[i] * velocity[i]
    log_jacobian, kinetic = _bend(rows, work, warps, there), spread(0.0)
    logp = target.logp_and_grad(x[: target.dim], gradient[: target.dim])
    if not plain:
        _whiten(rows, work, rank, there)
    for i in vectors:
        force = load(scale, i) * load(gradient, i) if plain else load(work[there + FORCE], i)
        momentum = load(after, i) + half_step * force
        kinetic += momentum * momentum
        store(after, i, momentum)
    return logp, 0.5 * total(kinetic) - logp - log_jacobian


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
    compact()
    rank, warps, work = int(state[s.RANK]), int(state[s.WARPS]), rows[int(state[s.WORK]) :]
    for j in range(warps):
        work[WARPED, j] = unwarp(rows, j, x[int(rows[s.SLOT, j])])
    energy = -state[s.LOGP] - _bend(rows, work, warps, 0)
    _whiten(rows, work, rank, 0)
    for i in range(x.size):
        work[FORWARD, i] = work[BACKWARD, i] = momentum = rng.standard_normal()
        work[0, i], work[FORWARD + 1, i], work[BACKWARD + 1, i] = x[i], 0.0, 0.0
        energy += 0.5 * momentum * momentum
    state[s.ENERGY] = energy

    # Trees far shorter than usual seldom turn, so the least that is tested is a block of 2^shortest
    # leaves. That keeps detailed balance, as it does not depend on where the trajectory is.
    shortest = int(min(max(state[s.USUAL_DEPTH] - 0.5, 1.0), 4.0))
    block = (1 << shortest) - 1
    here = other = draw = candidate = steps = depth = 0
    near, far, weight, accepted, stopped, diverged = FORWARD, BACKWARD, 1.0, 0.0, False, False
    while depth < max_depth and not stopped:
        if rng.random() < 0.5:
            here, other, near, far = other, here, far, near
        sign = 1.0 if near == FORWARD else -1.0
        new_weight = candidate_logp = candidate_energy = 0.0
        last, open_trees = near, 0
        for leaf in range(1 << depth):
            # A block's first momentum is kept under the number of subtrees that are open before
            # it, and its last under the depth of the largest that it ends.
            ending, there = shortest, here
            while leaf >> ending & 1:
                ending += 1
            slot = 4 * ending - 2 if leaf & block else 4 * open_trees
            previous, last = last, s.TREE_ROWS + slot
            while (1 << other | 1 << draw | 1 << candidate) >> there & 1:  # a place still needed
                there = (there + PLACE) % (4 * PLACE)
            route, step = (here, there, previous, last), sign * state[s.STEP]
            logp, new_energy = _leapfrog(target, rows, work, rank, warps, route, step)
            here, steps = there, steps + 1
            if not -math.inf < new_energy - energy < MAX_ENERGY_ERROR:
                stopped = diverged = True
                break
            leaf_weight = math.exp(min(energy - new_energy, 300.0))
            accepted += min(leaf_weight, 1.0)
            new_weight += leaf_weight
            if leaf & block == block:
                for joins in range(ending - shortest + 1):  # test the whole, and across the seam
                    left = s.TREE_ROWS + 4 * (open_trees - joins)
                    seam = s.TREE_ROWS + 4 * (shortest + joins) - 6
                    stopped = stopped or _turned(work, left, last, sign)
                    if joins and not stopped:
                        stopped = _turned(work, left, left + 4, sign)
                        stopped = stopped or _turned(work, seam, last, sign)
                if stopped:
                    break
                open_trees += 1 - ending + shortest
            if leaf == 0 or rng.random() * new_weight < leaf_weight:
                candidate, candidate_logp, candidate_energy = here, logp, new_energy
        if stopped:
            break
        if new_weight >= weight or rng.random() * weight < new_weight:  # favours the new half
            draw, state[s.LOGP], state[s.ENERGY] = candidate, candidate_logp, candidate_energy
        weight += new_weight
        depth += 1
        stopped = (depth >= shortest and _turned(work, far, last, sign)) or (
            depth > shortest
            and (_turned(work, far, s.TREE_ROWS, sign) or _turned(work, near, last, sign))
        )
        if not stopped:
            copy(work[last], work[near])
            copy(work[last + 1], work[near + 1])
    copy(work[draw], x)
    copy(work[draw + GRADIENT], work[GRADIENT])
    state[s.ACCEPT], state[s.STEPS], state[s.DEPTH] = accepted / steps, steps, depth
    state[s.DIVERGED], state[s.SATURATED] = diverged, not stopped
