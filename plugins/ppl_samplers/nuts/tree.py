"""One NUTS transition, with no allocation and no recursion.

Momenta live in the whitened space, where the metric is the identity. Beside each stored momentum
is the running sum of momenta from the start, so that any stretch's sum is one subtraction.
"""

import math

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.nuts.state import (
    ACCEPT,
    DEPTH,
    DIRECTIONS,
    DIVERGED,
    ENERGY,
    LOGP,
    RANK,
    SATURATED,
    SCALE,
    STEP,
    STEPS,
    STRETCH,
    TREE_ROWS,
    WORK,
    copy,
)

# The tree's rows. Each end has a position, a whitened gradient, a momentum and its running sum.
GRADIENT, CANDIDATE, CANDIDATE_GRADIENT, NEW_GRADIENT, VELOCITY, ENDS = range(6)
MAX_ENERGY_ERROR = 1000.0


@ppl.jit(allocate=False)
def _stretch(rows: Array, rank: int, vector: Array) -> None:
    for j in range(rank):
        direction, length = rows[DIRECTIONS + j], 0.0
        for i in range(vector.size):
            length += direction[i] * vector[i]
        length *= rows[STRETCH, j]
        for i in range(vector.size):
            vector[i] += length * direction[i]


@ppl.jit(allocate=False)
def _turned(work: Array, a: int, b: int, sign: float) -> bool:
    """The generalised U-turn test between two stored momenta (Betancourt 2013)."""
    first, last, sum_first, sum_last = work[a], work[b], work[a + 1], work[b + 1]
    along_first = along_last = 0.0
    for i in range(first.size):
        total = sign * (sum_last[i] - sum_first[i]) + 0.5 * (first[i] + last[i])
        along_first += total * first[i]
        along_last += total * last[i]
    return along_first <= 0 or along_last <= 0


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
    for i in range(x.size):
        velocity[i] = after[i] = before[i] + 0.5 * step * force[i]
    _stretch(rows, rank, velocity)
    for i in range(x.size):
        x[i] += step * scale[i] * velocity[i]
    logp = target.logp_and_grad(x, gradient)
    for i in range(x.size):
        force[i] = scale[i] * gradient[i]
    _stretch(rows, rank, force)
    kinetic, half, sum_before, sum_after = (
        0.0,
        math.copysign(0.5, step),
        work[old + 1],
        work[new + 1],
    )
    for i in range(x.size):
        momentum = after[i] = after[i] + 0.5 * step * force[i]
        kinetic += momentum * momentum
        sum_after[i] = sum_before[i] + half * (before[i] + momentum)
    return logp, 0.5 * kinetic - logp


@ppl.jit(allocate=False)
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
        work[ENDS, i], work[ENDS + 1, i] = x[i], rows[SCALE, i] * work[GRADIENT, i]
        work[ENDS + 2, i], work[ENDS + 3, i] = momentum, 0.0
        energy += 0.5 * momentum * momentum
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
        stopped = _turned(work, far + 2, last, sign) or (
            depth > 0
            and (_turned(work, far + 2, TREE_ROWS, sign) or _turned(work, near + 2, last, sign))
        )
        copy(work[last], work[near + 2])
        copy(work[last + 1], work[near + 3])
        depth += 1
    state[ACCEPT], state[STEPS], state[DEPTH] = accepted / steps, steps, depth
    state[DIVERGED], state[SATURATED] = diverged, not stopped
