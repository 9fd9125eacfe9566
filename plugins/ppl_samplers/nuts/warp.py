"""Take the skew out of single coordinates, such as the log of a scale that may be near zero.

One tail of such a coordinate is long and the other stiff, and no one step size suits both. The
integrator moves z instead, with x = shift + z - bend sqrt(z^2 + width^2). The slope goes from
1 + bend on the far left to 1 - bend on the far right, so the tails keep their kind.
"""

import math
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array

# The last two fields hold dx/dz, and the derivative of its log, at the latest z.
_FIELDS = ("slot", "shift", "width", "bend", "slope", "log_slope_gradient")
WARP = np.dtype((np.record, [(name, float) for name in _FIELDS]))

FEWEST_DRAWS = 30  # fewer say nothing about skew
BEND_PER_SKEW = -0.4  # a little over what suits the log of a Gamma, as few draws see a long tail
LEAST_BEND, MOST_BEND = 0.2, 0.75  # less is noise; more makes the long tail stiff in its turn
LEAST_CUT = 0.25  # in the misfit, for a warp to pay for its square root and log
LEAST_GAIN = 0.01  # in 1 / misfit. It spares a ridge, which the metric removes only if straight.


@ppl.jit(allocate=False, inner=True)
def warp(each: Any, z: float) -> float:
    """x at z. It notes the derivatives there."""
    root = math.sqrt(z * z + each.width**2)
    each.slope = 1 - each.bend * z / root
    each.log_slope_gradient = -each.bend * each.width**2 / (root**3 * each.slope)
    return float(each.shift + z - each.bend * root)


@ppl.jit(allocate=False, inner=True)
def unwarp(each: Any, x: float) -> float:
    """z at x."""
    shifted, flatness = x - each.shift, 1 - each.bend**2
    root = math.sqrt(shifted**2 + each.width**2 * flatness)
    return float((shifted + each.bend * root) / flatness)


@ppl.jit(allocate=False, inner=True)
def _moments(values: Array, i: int) -> tuple[float, float, float]:
    """The mean, variance and skewness of a column."""
    first = second = third = 0.0
    for t in range(len(values)):
        d = values[t, i] - values[0, i]
        first, second, third = first + d, second + d * d, third + d * d * d
    mean, second, third = first / len(values), second / len(values), third / len(values)
    variance = second - mean * mean
    third -= mean * (3 * variance + mean * mean)
    return values[0, i] + mean, variance, third / (variance * math.sqrt(variance))


@ppl.jit(inner=True)
def fit_warps(warps: Array, draws: Array, gradients: Array) -> int:
    """Choose the warps, and carry the draws and gradients over to them. Returns their number.

    The misfit is var(draws) var(gradients): 1 for an independent normal, and otherwise more.
    """
    count, trial = 0, np.empty((len(draws), 2))
    for i in range(draws.shape[1] if len(draws) >= FEWEST_DRAWS else 0):
        mean, variance, skew = _moments(draws, i)
        _, stiffness, gradient_skew = _moments(gradients, i)
        bend = BEND_PER_SKEW * (skew + gradient_skew)  # for a normal, the noise in the two cancels
        if not abs(bend) > LEAST_BEND:
            continue
        each = warps[count]
        each.slot, each.width = i, 2 * math.sqrt(variance)
        each.bend = min(max(bend, -MOST_BEND), MOST_BEND)
        each.shift = mean + each.bend * each.width
        for t in range(len(draws)):
            trial[t, 0] = unwarp(each, draws[t, i])
            warp(each, trial[t, 0])
            trial[t, 1] = gradients[t, i] * each.slope + each.log_slope_gradient
        before, after = variance * stiffness, _moments(trial, 0)[1] * _moments(trial, 1)[1]
        if before - after > LEAST_CUT and 1 / after - 1 / before > LEAST_GAIN:
            for t in range(len(draws)):
                draws[t, i], gradients[t, i] = trial[t, 0], trial[t, 1]
            count += 1
    return count
