"""Slice sampling, which needs nothing but the density (Neal 2003, Annals of Statistics 31)."""

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.gibbs.elements import by_element, densities
from ppl_samplers.supports import immovable, slot_bounds

MOST_STEPS, MOST_SHRINKS = 32, 200
WIDTH, GROUP, DISCRETE, LOWER, UPPER = range(5)  # the rows of the state, after one flag


def slice_step(block: ppl.Block) -> ppl.Update | str:
    """Slice sampling of each element, on its unconstrained scale."""
    if reason := immovable(block.unknowns):
        return reason
    target, groups, separate = by_element(block)
    state = new_state(separate, groups, target.discrete, slot_bounds(block.unknowns))
    together = ", independent elements together" * separate
    return ppl.Update(slice_update, target, state, f"needs only the density{together}")


def new_state(separate: bool, groups: Array, discrete: Array, ends: Array) -> Array:
    """What `slice_update` needs to know about each slot."""
    return np.concatenate([[separate], 1.0 + 2 * discrete, groups, discrete, *ends])


@ppl.jit
def slice_update(
    target: ppl.Target, x: Array, state: Array, rng: np.random.Generator, tuning: bool
) -> None:
    """Draw a level under the density, then a point at which the density is above that level.

    The slots of one group go through each stage side by side, and share each evaluation.
    A whole number k stands for the interval from k - 1/2 to k + 1/2.
    """
    n, separate = x.size, state[0] != 0
    about, work, busy = state[1:].reshape((5, n)), np.zeros((8, n)), np.zeros(n, np.bool_)
    start, level, trial, density = work[0], work[1], work[2], work[3]
    ends, steps = work[4:6], work[6:]  # a row for each side of the interval
    y, group, seen = x.copy(), 0, 0
    while seen < n:
        densities(target, x, separate, density)
        for i in range(n):
            if about[GROUP, i] == group:
                start[i] = x[i] + (rng.random() - 0.5 if about[DISCRETE, i] else 0.0)
                level[i] = density[i] - rng.standard_exponential()
                ends[0, i] = start[i] - about[WIDTH, i] * rng.random()
                ends[1, i] = ends[0, i] + about[WIDTH, i]
                steps[0, i] = np.floor(MOST_STEPS * rng.random())
                steps[1, i] = MOST_STEPS - 1 - steps[0, i]
                seen += 1

        for side in range(2):  # step out, until each end of the interval is outside the slice
            for i in range(n):
                busy[i] = about[GROUP, i] == group and steps[side, i] > 0
            while _try(target, x, y, ends[side], busy, about, separate, density):
                for i in range(n):
                    if busy[i] and density[i] > level[i]:
                        ends[side, i] += (2 * side - 1) * about[WIDTH, i]
                        steps[side, i] -= 1
                    busy[i] = busy[i] and density[i] > level[i] and steps[side, i] > 0

        for i in range(n):
            busy[i] = about[GROUP, i] == group
        for _ in range(MOST_SHRINKS):  # draw from the interval, and shrink it after each miss
            for i in range(n):
                if busy[i]:
                    trial[i] = ends[0, i] + rng.random() * (ends[1, i] - ends[0, i])
            if not _try(target, x, y, trial, busy, about, separate, density):
                break
            for i in range(n):
                if busy[i] and level[i] < density[i] < np.inf:
                    if tuning:
                        about[WIDTH, i] += 0.1 * (3 * abs(trial[i] - start[i]) - about[WIDTH, i])
                        about[WIDTH, i] = max(about[WIDTH, i], 2 * about[DISCRETE, i])
                    x[i], busy[i] = y[i], False
                elif busy[i]:
                    ends[int(trial[i] > start[i]), i] = trial[i]
        group += 1


@ppl.jit
def _try(
    target: ppl.Target,
    x: Array,
    y: Array,
    trial: Array,
    busy: Array,
    about: Array,
    separate: bool,
    density: Array,
) -> bool:
    """Find the densities at y: x with its busy slots moved to `trial`. False if none is busy."""
    waiting, inside = False, False
    for i in range(x.size):
        value = np.rint(trial[i]) if about[DISCRETE, i] else trial[i]
        usable = busy[i] and about[LOWER, i] <= value <= about[UPPER, i]
        y[i] = value if usable else x[i]
        waiting, inside = waiting or busy[i], inside or usable
    if inside:
        densities(target, y, separate, density)
    for i in range(x.size):
        if busy[i] and not about[LOWER, i] - 0.5 < trial[i] < about[UPPER, i] + 0.5:
            density[i] = -np.inf
    return waiting
