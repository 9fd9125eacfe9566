"""The continued fraction of the incomplete beta function. Importing this module loads Numba."""

import math

import numpy as np

from ppl.caching import c_function, jit
from ppl.graph import Array

STEP = 1e-20  # relative size of the imaginary step that gives a derivative


@jit
def log_fraction(first: float, second: float, log_odds: float, by: float) -> float:
    """log(I_x(a, b) B(a, b) / (x^a y^b)), y = 1 - x; or its slope in a (`by` 1) or b (`by` 2).

    This is the fraction of DiDonato and Morris (1992), summed by Lentz's method. It reads x and y
    separately, and so survives a parameter so large that one of them rounds to 1.
    """
    if not (0 < first < math.inf and 0 < second < math.inf and abs(log_odds) < math.inf):
        return 0.0  # the factor in front settles these
    a = complex(first, first * STEP * (by == 1))
    b = complex(second, second * STEP * (by == 2))
    x, y = 1 / (1 + math.exp(-log_odds)), 1 / (1 + math.exp(log_odds))
    lead = a * y - b * x + 1
    top = value = c = d = 0j
    for m in range(1, 1_000_000):
        shared = m * x * (b - m) / (a + (2 * m - 1))
        numerator = shared * x * (a + b + (m - 1)) * ((a + (m - 1)) / (a + (2 * m - 1)))
        denominator = m + shared + (a + m) / (a + (2 * m + 1)) * (lead + m * (1 + y))
        if m == 1:  # the leading term can vanish, which Lentz's method cannot start from
            top, value, c = numerator, denominator, denominator
            continue
        d = 1 / (denominator + numerator * d)
        c = denominator + numerator / c
        change = c * d
        value *= change
        if not (abs(change.real - 1) > 1e-15 or abs(change.imag) > 1e-14 * STEP):
            value = a / (a + 1) * lead + top / value
            if by == 0:
                return -math.log(value.real)
            return -value.imag / value.real / (a.imag + b.imag)
    return math.nan


@c_function("float64(float64, float64, float64, float64)")
def address(a: float, b: float, log_odds: float, by: float) -> float:
    """`log_fraction`, for kernels."""
    return log_fraction(a, b, log_odds, by)


@jit
def _each(rows: Array, result: Array) -> None:
    for i in range(len(rows)):
        result[i] = log_fraction(rows[i, 0], rows[i, 1], rows[i, 2], rows[i, 3])


def evaluate(*args: Array) -> Array:
    """`log_fraction`, for arrays."""
    rows = np.stack(np.broadcast_arrays(*args), axis=-1)
    result = np.empty(rows.shape[:-1])
    _each(rows.reshape(-1, 4), result.reshape(-1))
    return result
