"""Quantiles and means without a formula, from the tails of a distribution with known parameters."""

from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.graph import Array, as_expr, evaluate, variable

MOST_TERMS = 10**8  # a longer sum would take gigabytes
REACH = 300.0  # a tail is followed to exp(REACH) times the spread, whose square is still a float


def quantile(dist: Any, p: Array) -> Array:
    """The least x with cdf(x) >= p, by bisection on the bits of a float."""
    x = variable("x", np.broadcast_shapes(dist.shape, p.shape))
    support, logcdf = dist.support, as_expr(dist.logcdf(x))
    lower, upper = np.asarray(support.lower), np.asarray(support.upper)
    with np.errstate(divide="ignore"):
        log_p = np.log(p)
    if support.discrete:  # p may be the height of a step, but for rounding
        log_p = log_p * (1 + 1e-12) - 4e-16
    high = np.full(x.shape, np.inf).view(np.int64)
    low = -high

    def number(bits: Array) -> Array:
        value = np.clip(np.copysign(np.abs(bits).view(float), bits), lower, upper)
        return np.asarray(np.floor(value) if support.discrete else value)

    for _ in range(65):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        value = evaluate([logcdf], {x: number(middle)})[0]
        reached = np.where(np.isnan(value), middle > 0, value >= log_p)  # NaN is from overflow
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return np.select([p == 0, p == 1], [lower, upper], number(high) + 0.0)


def mean(dist: Any) -> Array:
    """A sum over the values, or the median plus the area of one tail less that of the other."""
    column = (-1, *[1] * len(dist.shape))
    if dist.support.discrete:
        first, last = quantile(dist, np.reshape([1e-15, 1 - 1e-15], column))
        if not (count := (last - first).max() + 1) * np.size(first) <= MOST_TERMS:
            raise ModelError(f"{dist} has too many values to sum. Average some of its draws.")
        values = first + np.arange(count).reshape(column)
        return np.asarray((values * np.exp(dist.logp(values))).sum(0))
    lower, low, median, high, upper = quantile(dist, np.reshape([0, 0.01, 0.5, 0.99, 1], column))
    spread = np.where(high > low, high - low, 1)
    with np.errstate(all="ignore"):
        above = _area(lambda r: dist.logsf(median + spread * r), (upper - median) / spread)
        below = _area(lambda r: dist.logcdf(median - spread * r), (median - lower) / spread)
        return np.asarray(median + spread * (above - below))


def _area(log_tail: Any, width: Array) -> Array:
    """The integral of a tail from 0 to `width`, in a variable that is a log-log at both ends."""
    from scipy.integrate import cubature

    def height(s: Array) -> Array:
        t = np.sinh(s).reshape(-1, *[1] * width.ndim)
        r = 1 / (np.exp(-t) + 1 / width)
        return np.asarray(np.exp(np.asarray(log_tail(r)) + 2 * np.log(r) - t) * np.hypot(1, t))

    end = np.arcsinh([REACH])
    endless = height(end)[0] > 1e-6
    found = cubature(lambda s: height(s) * ~endless, -end, end, atol=1e-9, max_subdivisions=200)
    return np.where(endless, np.inf, found.estimate)
