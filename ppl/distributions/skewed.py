"""Skewed distributions on the real line, and those of extremes."""

import math
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import LocationScale
from ppl.distributions.family import ABOVE_ZERO, FINITE, INSIDE_UNIT, Family, derived
from ppl.distributions.real import Located
from ppl.distributions.special import (
    LOG_2,
    LOG_ROOT_2PI,
    NEGLIGIBLE,
    log1mexp,
    log_difference,
    log_integral,
    log_mills,
    shifted_normal_tail,
)
from ppl.distributions.supports import REAL, Support
from ppl.distributions.variates import Draw, Primitive
from ppl.graph import Expr, ops


class SkewNormal(Located):
    """Density 2 φ(z) Φ(alpha z) / scale, where z = (x - loc) / scale."""

    rules: ClassVar = Located.rules | {"alpha": FINITE}
    alpha: Expr

    def __init__(self, loc: Any, scale: Any, alpha: Any) -> None:
        self._set(loc=loc, scale=scale, alpha=alpha)

    def _standard_logp(self, z: Expr) -> Expr:
        return _skew_normal(z, self.alpha)

    def _standard_tail(self, z: Expr, upper: bool) -> Expr:
        """The tail that leads away from zero is integrated, as Φ(z) - 2 T(z, alpha) cancels."""
        above = z > 0
        start, slant = ops.where(above, z, -z), ops.where(above, self.alpha, -self.alpha)
        against = ops.where(slant < 0, -slant, slant)
        # Against the slant, the log density falls at least as fast as this parabola.
        end = ops.sqrt(ops.square(start) + 2 * NEGLIGIBLE / (1 + ops.square(against)))
        thin = log_integral(lambda t: _skew_normal(t, -against), start, ops.fixed(end))
        both = LOG_2 + ops.log_ndtr(-start)
        outer = ops.where(slant < 0, thin, log_difference(both, thin))
        return ops.where(above == float(upper), outer, log1mexp(outer))

    def _standard_mean(self) -> Any:
        return math.sqrt(2 / math.pi) * self.alpha / ops.sqrt(1 + ops.square(self.alpha))

    def _standard_draw(self, draw: Draw) -> Any:
        folded, plain = abs(draw(Primitive.NORMAL, 0, 1)), draw(Primitive.NORMAL, 0, 1)
        return (self.alpha * folded + plain) / np.hypot(1, self.alpha)


def _skew_normal(z: Expr, alpha: Expr) -> Expr:
    return -0.5 * ops.square(z) + ops.log_ndtr(alpha * z) + (LOG_2 - LOG_ROOT_2PI)


class ExGaussian(Family):
    """The sum of a Normal(loc, scale) variate and an Exponential one with this `rate`."""

    rules: ClassVar = {"loc": FINITE, "scale": ABOVE_ZERO, "rate": ABOVE_ZERO}
    loc: Expr
    scale: Expr
    rate: Expr

    def __init__(self, loc: Any, scale: Any, *, rate: Any) -> None:
        self._set(loc=loc, scale=scale, rate=rate)

    def _delayed(self, x: Expr) -> Expr:
        """The log probability that the normal part is below x, and the sum above it."""
        z, k = (x - self.loc) * (1 / self.scale), self.rate * self.scale
        early = log_mills(k - z) - 0.5 * ops.square(z)
        return ops.where(z < k, early, k * (0.5 * k - z) + ops.log_ndtr(z - k))

    def _logp(self, x: Expr) -> Expr:
        return self._delayed(x) + ops.log(self.rate)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return shifted_normal_tail((self.loc - x) * (1 / self.scale), self._delayed(x), not upper)

    def _mean(self) -> Any:
        return self.loc + 1 / self.rate

    def _draw(self, draw: Draw) -> Any:
        delay = draw(Primitive.EXPONENTIAL) / self.rate
        return draw(Primitive.NORMAL, self.loc, self.scale) + delay


class AsymmetricLaplace(Located):
    """The likelihood of quantile regression: this share of the mass, `quantile`, is below `loc`.

    With q for it and z = (x - loc) / scale, the density is q (1 - q) exp(-z (q - [z < 0])) / scale.
    """

    rules: ClassVar = Located.rules | {"quantile_": INSIDE_UNIT}
    quantile_: Expr

    def __init__(self, loc: Any, scale: Any, *, quantile: Any) -> None:
        self._set(loc=loc, scale=scale, quantile_=quantile)

    def _standard_logp(self, z: Expr) -> Expr:
        q = self.quantile_
        return -0.5 * abs(z) - (q - 0.5) * z + (ops.log(q) + ops.log1p(-q))

    def _standard_tail(self, z: Expr, upper: bool) -> Expr:
        q = self.quantile_
        outer = ops.where(z > 0, ops.log1p(-q) - q * z, ops.log(q) + (1 - q) * z)
        return ops.where((z > 0) == float(upper), outer, log1mexp(outer))

    def _standard_mean(self) -> Any:
        return 1 / self.quantile_ - 1 / (1 - self.quantile_)

    def _standard_quantile(self, p: Any) -> Any:
        q = self.quantile_
        return np.where(p < q, np.log(p / q) / (1 - q), np.log((1 - q) / (1 - p)) / q)


class Gumbel(Located):
    """The distribution of maxima with cdf exp(-exp(-z)), where z = (x - loc) / scale."""

    def _standard_logp(self, z: Expr) -> Expr:
        return -z - ops.exp(-z)

    def _standard_tail(self, z: Expr, upper: bool) -> Expr:
        return ops.where(z > 40, -z, log1mexp(-ops.exp(-z))) if upper else -ops.exp(-z)

    def _standard_mean(self) -> Any:
        return np.euler_gamma

    def _standard_quantile(self, p: Any) -> Any:
        return -np.log(-np.log(p))


class GenExtreme(Gumbel):
    """The generalised extreme value distribution, with cdf exp(-(1 + xi z)^(-1 / xi)).

    A positive `xi` gives a heavy upper tail, a negative one an upper bound, and 0 the Gumbel.
    """

    rules: ClassVar = Located.rules | {"xi": FINITE}
    xi: Expr

    def __init__(self, loc: Any, scale: Any, *, xi: Any) -> None:
        self._set(loc=loc, scale=scale, xi=xi)

    @derived
    def support(self) -> Support:
        self = self._symbolic()
        if self.xi.value is not None and not self.xi.value.any():
            return REAL
        end = self.loc - self.scale / self.xi
        return Support(ops.where(self.xi > 0, end, -np.inf), ops.where(self.xi < 0, end, np.inf))

    def location_scale(self) -> LocationScale | None:  # type: ignore[override]
        return None  # its standard form is bounded

    def _conditions(self, x: Expr) -> list[Expr]:
        return [self.xi * ((x - self.loc) * (1 / self.scale)) > -1]

    def _as_gumbel(self, z: Expr) -> Expr:
        """log(1 + xi z) / xi."""
        y = self.xi * z
        series = z * (1 - y * (1 / 2 - y * (1 / 3 - y * (1 / 4 - y / 5))))
        return ops.where(abs(y) < 1e-3, series, ops.log1p(ops.maximum(y, -1)) / self.xi)

    def _from_gumbel(self, g: Any) -> Any:
        """(exp(xi g) - 1) / xi."""
        y = np.where(np.isfinite(g), self.xi * g, 0)
        series = g * (1 + y / 2 * (1 + y / 3 * (1 + y / 4 * (1 + y / 5))))
        small = (self.xi == 0) | (abs(self.xi * g) < 1e-3)
        return np.where(small, series, np.expm1(self.xi * g) / self.xi)

    def _standard_logp(self, z: Expr) -> Expr:
        g = self._as_gumbel(z)
        return super()._standard_logp(g) - self.xi * g

    def _standard_tail(self, z: Expr, upper: bool) -> Expr:
        return super()._standard_tail(self._as_gumbel(z), upper)

    def _standard_mean(self) -> Any:
        xi = self.xi
        series = np.euler_gamma + xi * (math.pi**2 / 12 + xi * 0.4006856343865314)  # ζ(3) / 3
        g = ops.where(abs(xi) < 1e-4, series, ops.gammaln(1 - xi) / xi)
        return ops.where(xi < 1, self._from_gumbel(g), np.inf)

    def _standard_quantile(self, p: Any) -> Any:
        return self._from_gumbel(super()._standard_quantile(p))
