"""Take the skew out of single coordinates, such as the log of a scale that may be near zero.

One tail of such a coordinate is long and the other stiff, and no one step size suits both. The
tree moves z instead, with x = a + z - k sqrt(z^2 + w^2). The slope goes from 1 + k on the far left
to 1 - k on the far right, so the tails keep their kind.
"""

import math

import ppl
from ppl.graph import Array
from ppl_samplers.nuts.state import BEND, OFFSET, SLOT, WIDTH

# A warp is kept if it cuts the misfit to this share, and below this bound: a larger misfit means
# a strong correlation, which the metric can remove only while it is straight.
SHARE, WORST = 0.75, 8.0
FEWEST_DRAWS = 30


@ppl.jit(allocate=False, inner=True)
def warp(rows: Array, j: int, z: float) -> tuple[float, float, float]:
    """The j-th warp's x, the slope dx/dz, and the derivative of that slope's log."""
    k, width = rows[BEND, j], rows[WIDTH, j]
    root = math.sqrt(z * z + width * width)
    slope = 1 - k * z / root
    return rows[OFFSET, j] + z - k * root, slope, -k * width * width / (root * root * root * slope)


@ppl.jit(allocate=False, inner=True)
def unwarp(rows: Array, j: int, x: float) -> float:
    """The j-th warp's z."""
    k, width, d = rows[BEND, j], rows[WIDTH, j], x - rows[OFFSET, j]
    z: float = (d + k * math.sqrt(d * d + width * width * (1 - k * k))) / (1 - k * k)
    return z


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


@ppl.jit(allocate=False, inner=True)
def fit_warps(rows: Array, draws: Array, gradients: Array, trial: Array) -> int:
    """Choose the warps, and carry the draws and gradients over to them. Returns their number.

    The misfit is var(draws) var(gradients): 1 for an independent normal, and otherwise more.
    `trial` is scratch, with two columns.
    """
    j = 0
    for i in range(draws.shape[1] if len(draws) >= FEWEST_DRAWS else 0):
        mean, variance, skew = _moments(draws, i)
        _, stiffness, gradient_skew = _moments(gradients, i)
        # For a normal the two skews cancel, and so does their noise.
        k, w = min(max(-0.3 * (skew + gradient_skew), -0.75), 0.75), 2 * math.sqrt(variance)
        if not abs(k) > 0.2:
            continue
        rows[SLOT, j], rows[OFFSET, j], rows[WIDTH, j], rows[BEND, j] = i, mean + k * w, w, k
        for t in range(len(draws)):
            trial[t, 0] = unwarp(rows, j, draws[t, i])
            _, slope, pull = warp(rows, j, trial[t, 0])
            trial[t, 1] = gradients[t, i] * slope + pull
        if _moments(trial, 0)[1] * _moments(trial, 1)[1] < min(SHARE * variance * stiffness, WORST):
            for t in range(len(draws)):
                draws[t, i], gradients[t, i] = trial[t, 0], trial[t, 1]
            j += 1
    return j
