"""The primitive draws that every family's recipe is made of.

NumPy runs this table on arrays, and Numba on scalars.
"""

from enum import IntEnum
from typing import Any, Protocol

import numpy as np

# A draw that would round onto the edge of its support, where the density may be infinite, is
# moved just inside.
TINY, ALMOST_ONE = 2.0**-1022, 1 - 2.0**-53
MANY = 2.0**30  # far past this rate, NumPy's Poisson loses its law to rounding, and then overflows


class Primitive(IntEnum):
    """A kind of draw, with its parameters. None of these may be a draw itself."""

    NORMAL = 0  # loc, scale
    UNIFORM = 1
    EXPONENTIAL = 2
    CAUCHY = 3
    STUDENT_T = 4  # df
    GAMMA = 5  # alpha, rate
    BETA = 6  # alpha, beta
    BINOMIAL = 7  # n, p
    BETA_BINOMIAL = 8  # n, alpha, beta
    POISSON = 9  # rate
    NEGATIVE_BINOMIAL = 10  # mean, concentration
    INVERSE_GAMMA = 11  # alpha, scale; as 1 / GAMMA, it would cost a Gibbs step a second kernel


class Draw(Protocol):
    """Where a recipe gets its primitive draws from, as arrays or as expressions."""

    def __call__(self, kind: Primitive, *parameters: Any, per_row: bool = False) -> Any:
        """New draws in the shape of the value, or with `per_row`, of all but its last axis."""


def variates(rng: Any, size: Any, kind: int, a: Any = 0.0, b: Any = 0.0, c: Any = 0.0) -> Any:
    """Draws of one kind."""
    if kind == Primitive.NORMAL:
        return rng.standard_normal(size) * b + a
    if kind == Primitive.UNIFORM:
        return rng.random(size)
    if kind == Primitive.EXPONENTIAL:
        return rng.standard_exponential(size)
    if kind == Primitive.CAUCHY:
        return rng.standard_cauchy(size)
    if kind == Primitive.STUDENT_T:
        return rng.standard_t(a, size)
    if kind == Primitive.GAMMA:
        return np.maximum(rng.standard_gamma(a, size) / b, TINY)
    if kind == Primitive.INVERSE_GAMMA:
        return np.minimum(b / rng.standard_gamma(a, size), 1 / TINY)
    if kind == Primitive.BETA:
        return np.minimum(np.maximum(rng.beta(a, b, size), TINY), ALMOST_ONE)
    if kind == Primitive.BINOMIAL:
        return rng.binomial(np.int64(a), b, size)
    if kind == Primitive.BETA_BINOMIAL:
        return rng.binomial(np.int64(a), rng.beta(b, c, size), size)
    rate = a if kind == Primitive.POISSON else np.fmax(rng.standard_gamma(b, size) / b * a, 0)
    counts = rng.poisson(np.minimum(rate, MANY), size)
    if not np.any(rate > MANY):
        return counts
    z = rng.standard_normal(size)  # Cornish and Fisher (1938): the law is off by O(1 / rate)
    large = np.rint(rate + np.sqrt(np.minimum(rate, 1 / TINY)) * z + (z * z - 1) / 6)
    return counts * (rate <= MANY) + large * (rate > MANY)
