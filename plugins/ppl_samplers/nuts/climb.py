"""Shed excess energy early in warm-up.

Far from the posterior, a trajectory turns a huge potential into momentum and flings unknowns
further out. Resilient gradient ascent (Riedmiller and Braun 1993) uses only the gradient's signs,
so it does not, whatever the scales are.
"""

import math

import numpy as np

import ppl
from ppl.graph import Array
from ppl.native import lanes

ROUND = 12


@ppl.jit(inner=True)
def vast(dim: int) -> int:
    """More log density than chance explains: a typical draw lies about dim / 2 below the mode."""
    return 3 * dim + 20


@ppl.jit(inner=True)
def climb(target: ppl.Target, x: Array, scale: Array) -> tuple[int, float]:
    """Move x uphill, and update the scales, for as long as that gains vastly.

    Returns the number of rounds, of which the last gained too little, and the log density at x.
    """
    lanes.compact()
    work = np.zeros((7, x.size))
    best, slope, trial, new_slope, step = work[0], work[1], work[2], work[3], work[4]
    lanes.copy(x, best)
    for i in range(x.size):
        step[i] = 0.5 * scale[i]
    reached = kept = target.logp_and_grad(best, slope)
    for rounds in range(1, 50):
        for _ in range(ROUND):
            for i in range(x.size):
                trial[i] = best[i] + math.copysign(step[i], slope[i])
            logp = target.logp_and_grad(trial, new_slope)
            finite = math.isfinite(logp)
            for i in range(x.size):
                finite = finite and math.isfinite(new_slope[i])
            for i in range(x.size):
                if finite:
                    work[5, i] = 0.5 * work[5, i] + step[i]
                    work[6, i] = 0.5 * work[6, i] + abs(new_slope[i] - slope[i])
                onward = finite and new_slope[i] * slope[i] > 0
                step[i] *= 0.4 if not onward else 1.5 if logp > reached else 0.8
            if finite and logp > reached:
                reached = logp
                lanes.copy(trial, best)
                lanes.copy(new_slope, slope)
        if not reached > kept + vast(x.size):
            return rounds, kept
        kept = reached
        lanes.copy(best, x)
        for i in range(x.size):
            if work[6, i] > 0:
                scale[i] = math.sqrt(work[5, i] / work[6, i])
    return rounds, kept
