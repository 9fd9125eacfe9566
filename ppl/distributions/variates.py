"""The table of random variates. NumPy runs it on arrays, and Numba on scalars (see `draws`)."""

from enum import IntEnum
from typing import Any

import numpy as np

Code = IntEnum(
    "Code",
    "NORMAL STUDENT_T CAUCHY LAPLACE LOGISTIC HALF_NORMAL HALF_STUDENT_T HALF_CAUCHY LOG_NORMAL "
    "EXPONENTIAL GAMMA INVERSE_GAMMA WEIBULL UNIFORM BETA BERNOULLI BINOMIAL POISSON "
    "NEGATIVE_BINOMIAL BETA_BINOMIAL DISCRETE_UNIFORM",
)

# A draw that would round onto the edge of its support, where the density may be infinite, is
# moved just inside.
TINY, ALMOST_ONE = 2.0**-1022, 1 - 2.0**-53
MANY = 2.0**30  # far past this rate, NumPy's Poisson loses its law to rounding, and then overflows


def variates(code: int, a: Any, b: Any, c: Any, rng: Any, size: Any) -> Any:
    """Draws from one family, whose `recipe` gives the meaning of a, b and c."""
    if code == Code.NORMAL:
        return rng.standard_normal(size) * b + a
    if code == Code.STUDENT_T:
        return rng.standard_t(c, size) * b + a
    if code == Code.CAUCHY:
        return rng.standard_cauchy(size) * b + a
    if code == Code.LAPLACE:
        u = rng.random(size) - ALMOST_ONE / 2  # by inversion, as NumPy's log is vectorised
        return np.copysign(np.log(1 - 2 * np.abs(u)), u) * b + a
    if code == Code.LOGISTIC:
        return rng.logistic(a, b, size)
    if code == Code.HALF_NORMAL:
        return np.abs(rng.standard_normal(size)) * a
    if code == Code.HALF_STUDENT_T:
        return np.abs(rng.standard_t(b, size)) * a
    if code == Code.HALF_CAUCHY:
        return np.abs(rng.standard_cauchy(size)) * a
    if code == Code.LOG_NORMAL:
        return np.exp(rng.standard_normal(size) * b + a)
    if code == Code.EXPONENTIAL:
        return rng.standard_exponential(size) / a
    if code == Code.GAMMA:
        return np.maximum(rng.standard_gamma(a, size) / b, TINY)
    if code == Code.INVERSE_GAMMA:
        return np.minimum(b / rng.standard_gamma(a, size), 1 / TINY)
    if code == Code.WEIBULL:
        return np.maximum(rng.weibull(a, size) * b, TINY)
    if code == Code.UNIFORM:
        return rng.random(size) * (b - a) + a
    if code == Code.BETA:
        return np.minimum(np.maximum(rng.beta(a, b, size), TINY), ALMOST_ONE)
    if code == Code.BERNOULLI:
        return rng.random(size) < a
    if code == Code.BINOMIAL:
        return rng.binomial(np.int64(a), b, size)
    if code == Code.POISSON or code == Code.NEGATIVE_BINOMIAL:
        rate = a if code == Code.POISSON else np.fmax(rng.standard_gamma(b, size) / b * a, 0)
        counts = rng.poisson(np.minimum(rate, MANY), size)
        if not np.any(rate > MANY):
            return counts
        z = rng.standard_normal(size)  # Cornish and Fisher (1938): the law is off by O(1 / rate)
        large = np.rint(rate + np.sqrt(np.minimum(rate, 1 / TINY)) * z + (z * z - 1) / 6)
        return counts * (rate <= MANY) + large * (rate > MANY)
    if code == Code.BETA_BINOMIAL:
        return rng.binomial(np.int64(a), rng.beta(b, c, size), size)
    return np.floor(rng.random(size) * (b - a + 1)) + a
