"""Continuous distributions on the positive numbers, or on an interval."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import Fault, LocationScale
from ppl.distributions.family import ABOVE_ZERO, FINITE, Family, derived
from ppl.distributions.real import Flat, Normal, student_logp, student_tail
from ppl.distributions.special import (
    LOG_2,
    LOG_PI,
    LOG_ROOT_2PI,
    log1mexp,
    log_beta_tail,
    log_gamma_tail,
)
from ppl.distributions.supports import POSITIVE, UNIT, Support
from ppl.distributions.variates import Code
from ppl.graph import Array, Expr, as_expr, broadcast, ops
from ppl.graph.expr import common_shape


def on_edge(data: Array, edge: float, power: Any = 0) -> Iterator[Fault]:
    """A density with a factor |x - edge|^(power - 1) is finite there only if the power is 1."""
    known = as_expr(power).value
    yield (
        (data == edge) & (True if known is None else known != 1),
        f"its density at exactly {edge} is zero or infinite. Shift the data, or model such values "
        f"with {'ZeroInflated or ' if edge == 0 else ''}Censored",
    )


class Positive(Family):
    """A family on the positive numbers."""

    rules: ClassVar = {"loc": FINITE} | dict.fromkeys(("scale", "rate", "alpha", "df"), ABOVE_ZERO)
    support = POSITIVE
    scale: Expr


class HalfNormal(Positive):
    """The size of a Normal(0, scale) variate."""

    recipe = Code.HALF_NORMAL, "scale"

    def __init__(self, scale: Any) -> None:
        self._set(scale=scale)

    def _logp(self, x: Expr) -> Expr:
        z = x * (1 / self.scale)
        return -0.5 * ops.square(z) - ops.log(self.scale) + (LOG_2 - LOG_ROOT_2PI)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        z = x * (1 / self.scale)
        inner, outer = ops.erf(z * 0.5**0.5), ops.log_ndtr(-z) + LOG_2
        if upper:
            return ops.where(z < 1, ops.log1p(-inner), outer)
        return ops.where(z < 1, ops.log(inner), ops.log1p(-ops.exp(outer)))


class HalfCauchy(Positive):
    """The size of a Cauchy(0, scale) variate."""

    recipe = Code.HALF_CAUCHY, "scale"

    def __init__(self, scale: Any) -> None:
        self._set(scale=scale)

    def _logp(self, x: Expr) -> Expr:
        return -ops.log1p(ops.square(x * (1 / self.scale))) - ops.log(self.scale) + (LOG_2 - LOG_PI)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        a, b = (self.scale, x) if upper else (x, self.scale)
        small, rest = ops.arctan2(a, b) * (2 / np.pi), ops.arctan2(b, a) * (2 / np.pi)
        return ops.where(a < b, ops.log(small), ops.log1p(-rest))


class HalfStudentT(Positive):
    """The size of a StudentT(df, 0, scale) variate."""

    recipe = Code.HALF_STUDENT_T, "scale", "df"
    df: Expr

    def __init__(self, df: Any, scale: Any) -> None:
        self._set(df=df, scale=scale)

    def _logp(self, x: Expr) -> Expr:
        return student_logp(self.df, x * (1 / self.scale)) - ops.log(self.scale) + LOG_2

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return student_tail(self.df, x * (1 / self.scale), upper)


class LogNormal(Positive):
    """The exponential of a Normal(loc, scale) variate."""

    recipe = Code.LOG_NORMAL, "loc", "scale"
    loc: Expr

    def __init__(self, loc: Any, scale: Any) -> None:
        self._set(loc=loc, scale=scale)

    def location_scale(self) -> LocationScale:
        return LocationScale(as_expr(self.loc), as_expr(self.scale), Normal(0, 1), log=True)

    def _conditions(self, x: Expr) -> list[Expr]:
        return [x > 0]

    def _logp(self, x: Expr) -> Expr:
        z = (ops.log(x) - self.loc) * (1 / self.scale)
        return -0.5 * ops.square(z) - ops.log(self.scale) - (ops.log(x) + LOG_ROOT_2PI)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        z = (ops.log(x) - self.loc) * (1 / self.scale)
        return ops.log_ndtr(-z if upper else z)

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        return on_edge(data, 0)


class Rated(Positive):
    """A family with a `rate`, which may be given as `scale` = 1 / rate."""

    scale: Any = None
    rate: Any = derived(lambda self: 1 / self.scale)


class Exponential(Rated):
    """Exponential with a `rate`, or with mean `scale`."""

    recipe = Code.EXPONENTIAL, "rate"

    def __init__(self, *, rate: Any = None, scale: Any = None) -> None:
        self._set(**self._either(rate=rate, scale=scale))

    def _logp(self, x: Expr) -> Expr:
        return ops.log(self.rate) - ops.multiply(x, self.rate)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return ops.multiply(-x, self.rate) if upper else log1mexp(-x * self.rate)


class Gamma(Rated):
    """Gamma with shape `alpha`, and mean alpha / rate or alpha * scale."""

    recipe = Code.GAMMA, "alpha", "rate"
    alpha: Expr

    def __init__(self, alpha: Any, *, rate: Any = None, scale: Any = None) -> None:
        self._set(alpha=alpha, **self._either(rate=rate, scale=scale))

    def _logp(self, x: Expr) -> Expr:
        constant = self.alpha * ops.log(self.rate) - ops.gammaln(self.alpha)
        return ops.times(self.alpha - 1, ops.log(x)) - ops.multiply(x, self.rate) + constant

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return log_gamma_tail(self.alpha, ops.log(x) + ops.log(self.rate), upper)

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        return on_edge(data, 0, self.alpha)


class InverseGamma(Positive):
    """The reciprocal of a Gamma(alpha, rate=scale) variate."""

    recipe = Code.INVERSE_GAMMA, "alpha", "scale"
    alpha: Expr

    def __init__(self, alpha: Any, *, scale: Any) -> None:
        self._set(alpha=alpha, scale=scale)

    def _conditions(self, x: Expr) -> list[Expr]:
        return [x > 0]

    def _logp(self, x: Expr) -> Expr:
        constant = self.alpha * ops.log(self.scale) - ops.gammaln(self.alpha)
        return -(self.alpha + 1) * ops.log(x) - self.scale * (1 / x) + constant

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return log_gamma_tail(self.alpha, ops.log(self.scale) - ops.log(x), not upper)

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        return on_edge(data, 0)


class Weibull(Positive):
    """Survival function exp(-(x / scale)^alpha)."""

    recipe = Code.WEIBULL, "alpha", "scale"
    alpha: Expr

    def __init__(self, alpha: Any, *, scale: Any) -> None:
        self._set(alpha=alpha, scale=scale)

    def _logp(self, x: Expr) -> Expr:
        log_z = ops.log(x) - ops.log(self.scale)
        constant = ops.log(self.alpha) - ops.log(self.scale)
        return ops.times(self.alpha - 1, log_z) - ops.exp(self.alpha * log_z) + constant

    def _tail(self, x: Expr, upper: bool) -> Expr:
        log_hazard = self.alpha * (ops.log(x) - ops.log(self.scale))
        if upper:
            return -ops.exp(log_hazard)
        return ops.where(log_hazard < -40, log_hazard, log1mexp(-ops.exp(log_hazard)))

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        return on_edge(data, 0, self.alpha)


class HalfFlat(Flat):
    """The improper density 1 on the positive numbers."""

    support = POSITIVE

    def _logp(self, x: Expr) -> Expr:
        return broadcast(0.0, x.shape)


class Uniform(Family):
    """Uniform between `lower` and `upper`."""

    recipe = Code.UNIFORM, "lower", "upper"
    rules: ClassVar = {"lower": FINITE, "upper": FINITE}
    lower: Expr
    upper: Expr
    support: Any = derived(lambda self: Support(self.lower, self.upper))

    def __init__(self, lower: Any, upper: Any) -> None:
        self._set(lower=lower, upper=upper)

    def _validate(self) -> None:
        super()._validate()
        self._require(self.lower < self.upper, "upper", "above lower")

    def _valid(self) -> list[Expr]:
        return [self.lower < self.upper]

    def _logp(self, x: Expr) -> Expr:
        return broadcast(-ops.log(self.upper - self.lower), common_shape(x.shape, self.shape))

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return ops.log(self.upper - x if upper else x - self.lower) + self._logp(x)


class Beta(Family):
    """Density proportional to x^(alpha - 1) (1 - x)^(beta - 1)."""

    recipe = Code.BETA, "alpha", "beta"
    rules: ClassVar = {"alpha": ABOVE_ZERO, "beta": ABOVE_ZERO}
    support = UNIT
    alpha: Expr
    beta: Expr

    def __init__(self, alpha: Any, beta: Any) -> None:
        self._set(alpha=alpha, beta=beta)

    def _logp(self, x: Expr) -> Expr:
        a, b = self.alpha, self.beta
        return ops.times(a - 1, ops.log(x)) + ops.times(b - 1, ops.log1p(-x)) - ops.betaln(a, b)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return log_beta_tail(self.alpha, self.beta, ops.log(x) - ops.log1p(-x), upper)

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        yield from on_edge(data, 0, self.alpha)
        yield from on_edge(data, 1, self.beta)
