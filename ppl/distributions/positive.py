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
    log_gamma_tail,
    log_mills,
    log_rising,
    shifted_normal_tail,
)
from ppl.distributions.supports import POSITIVE
from ppl.distributions.variates import TINY, Draw, Primitive
from ppl.graph import Array, Expr, as_expr, broadcast, ops


def on_edge(data: Array, edge: float, power: Any = 0) -> Iterator[Fault]:
    """A density with a factor |x - edge|^(power - 1) is finite there only if the power is 1."""
    known = as_expr(power).value
    yield (
        (data == edge) & (True if known is None else known != 1),
        f"its density at exactly {edge} is zero or infinite. Shift the data, or model such values "
        f"with {'ZeroInflated' if edge == 0 else 'a Mixture with a PointMass'} or Censored",
    )


class Positive(Family):
    """A family on the positive numbers."""

    rules: ClassVar = {"loc": FINITE} | dict.fromkeys(("scale", "rate", "alpha", "df"), ABOVE_ZERO)
    support = POSITIVE
    scale: Expr


class NeverZero(Positive):
    """A family whose density vanishes at 0, where its formula is undefined."""

    def _conditions(self, x: Expr) -> list[Expr]:
        return [x > 0]

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        return on_edge(data, 0)


class HalfNormal(Positive):
    """The size of a Normal(0, scale) variate."""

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

    def _mean(self) -> Any:
        return self.scale * (2 / np.pi) ** 0.5

    def _quantile(self, p: Any) -> Any:
        return self.scale * abs(ops.ndtri(0.5 * (1 - p)))

    def _draw(self, draw: Draw) -> Any:
        return abs(draw(Primitive.NORMAL, 0, self.scale))


class HalfCauchy(Positive):
    """The size of a Cauchy(0, scale) variate."""

    def __init__(self, scale: Any) -> None:
        self._set(scale=scale)

    def _logp(self, x: Expr) -> Expr:
        return -ops.log1p(ops.square(x * (1 / self.scale))) - ops.log(self.scale) + (LOG_2 - LOG_PI)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        a, b = (self.scale, x) if upper else (x, self.scale)
        small, rest = ops.arctan2(a, b) * (2 / np.pi), ops.arctan2(b, a) * (2 / np.pi)
        return ops.where(a < b, ops.log(small), ops.log1p(-rest))

    def _mean(self) -> Any:
        return np.inf

    def _quantile(self, p: Any) -> Any:
        return self.scale * ops.sin(np.pi / 2 * p) / ops.sin(np.pi / 2 * (1 - p))

    def _draw(self, draw: Draw) -> Any:
        return abs(draw(Primitive.CAUCHY)) * self.scale


class HalfStudentT(Positive):
    """The size of a StudentT(df, 0, scale) variate."""

    df: Expr

    def __init__(self, df: Any, scale: Any) -> None:
        self._set(df=df, scale=scale)

    def _logp(self, x: Expr) -> Expr:
        return student_logp(self.df, x * (1 / self.scale)) - ops.log(self.scale) + LOG_2

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return student_tail(self.df, x * (1 / self.scale), upper)

    def _mean(self) -> Any:
        df = self.df
        size = 2 * df / (df - 1) * ops.exp(log_rising(0.5 * df, 0.5) - LOG_ROOT_2PI)
        return ops.where(df > 1, self.scale * size, np.inf)

    def _draw(self, draw: Draw) -> Any:
        return abs(draw(Primitive.STUDENT_T, self.df)) * self.scale


class LogNormal(NeverZero):
    """The exponential of a Normal(loc, scale) variate."""

    loc: Expr

    def __init__(self, loc: Any, scale: Any) -> None:
        self._set(loc=loc, scale=scale)

    def location_scale(self) -> LocationScale:
        return LocationScale(as_expr(self.loc), as_expr(self.scale), Normal(0, 1), log=True)

    def _logp(self, x: Expr) -> Expr:
        z = (ops.log(x) - self.loc) * (1 / self.scale)
        return -0.5 * ops.square(z) - ops.log(self.scale) - (ops.log(x) + LOG_ROOT_2PI)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        z = (ops.log(x) - self.loc) * (1 / self.scale)
        return ops.log_ndtr(-z if upper else z)

    def _mean(self) -> Any:
        return ops.exp(self.loc + 0.5 * ops.square(self.scale))

    def _quantile(self, p: Any) -> Any:
        return ops.exp(self.loc + self.scale * ops.ndtri(p))

    def _draw(self, draw: Draw) -> Any:
        return np.exp(draw(Primitive.NORMAL, self.loc, self.scale))


class Rated(Positive):
    """A family with a `rate`, which may be given as `scale` = 1 / rate."""

    scale: Any = None
    rate: Any = derived(lambda self: 1 / self.scale)


class Exponential(Rated):
    """Exponential with a `rate`, or with mean `scale`."""

    def __init__(self, *, rate: Any = None, scale: Any = None) -> None:
        self._set(**self._either(rate=rate, scale=scale))

    def _logp(self, x: Expr) -> Expr:
        return ops.log(self.rate) - ops.multiply(x, self.rate)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return ops.multiply(-x, self.rate) if upper else log1mexp(-x * self.rate)

    def _mean(self) -> Any:
        return 1 / self.rate

    def _quantile(self, p: Any) -> Any:
        return -ops.log1p(-p) / self.rate

    def _draw(self, draw: Draw) -> Any:
        return draw(Primitive.EXPONENTIAL) / self.rate


class Gamma(Rated):
    """Gamma with shape `alpha`, and mean alpha / rate or alpha * scale."""

    alpha: Expr

    def __init__(self, alpha: Any, *, rate: Any = None, scale: Any = None) -> None:
        self._set(alpha=alpha, **self._either(rate=rate, scale=scale))

    def _logp(self, x: Expr) -> Expr:
        constant = self.alpha * ops.log(self.rate) - ops.gammaln(self.alpha)
        return ops.times(self.alpha - 1, ops.log(x)) - ops.multiply(x, self.rate) + constant

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return log_gamma_tail(self.alpha, ops.log(x) + ops.log(self.rate), upper)

    def _mean(self) -> Any:
        return self.alpha / self.rate

    def _draw(self, draw: Draw) -> Any:
        return draw(Primitive.GAMMA, self.alpha, self.rate)

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        return on_edge(data, 0, self.alpha)


class InverseGamma(NeverZero):
    """The reciprocal of a Gamma(alpha, rate=scale) variate."""

    alpha: Expr

    def __init__(self, alpha: Any, *, scale: Any) -> None:
        self._set(alpha=alpha, scale=scale)

    def _logp(self, x: Expr) -> Expr:
        constant = self.alpha * ops.log(self.scale) - ops.gammaln(self.alpha)
        return -(self.alpha + 1) * ops.log(x) - self.scale * (1 / x) + constant

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return log_gamma_tail(self.alpha, ops.log(self.scale) - ops.log(x), not upper)

    def _mean(self) -> Any:
        return ops.where(self.alpha > 1, self.scale / (self.alpha - 1), np.inf)

    def _draw(self, draw: Draw) -> Any:
        return draw(Primitive.INVERSE_GAMMA, self.alpha, self.scale)


class Weibull(Positive):
    """Survival function exp(-(x / scale)^alpha)."""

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

    def _mean(self) -> Any:
        return self.scale * ops.gamma(1 + 1 / self.alpha)

    def _quantile(self, p: Any) -> Any:
        return self.scale * (-ops.log1p(-p)) ** (1 / self.alpha)

    def _draw(self, draw: Draw) -> Any:
        return np.maximum(draw(Primitive.EXPONENTIAL) ** (1 / self.alpha) * self.scale, TINY)

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        return on_edge(data, 0, self.alpha)


class InverseGaussian(NeverZero):
    """A Brownian motion's time to reach a level, with this mean and variance mean³ / shape."""

    rules: ClassVar = {"mean_": ABOVE_ZERO, "shape_": ABOVE_ZERO}
    mean_: Expr
    shape_: Expr

    def __init__(self, *, mean: Any, shape: Any) -> None:
        self._set(mean_=mean, shape_=shape)

    def _logp(self, x: Expr) -> Expr:
        squares = self.shape_ * ops.square(x * (1 / self.mean_) - 1) * (1 / x)
        return -0.5 * squares + 0.5 * ops.log(self.shape_) - (1.5 * ops.log(x) + LOG_ROOT_2PI)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        z, reflected = (ops.sqrt(self.shape_ / x) * (x / self.mean_ + side) for side in (-1, 1))
        return shifted_normal_tail(z, log_mills(reflected) - 0.5 * ops.square(z), upper)

    def _mean(self) -> Any:
        return self.mean_

    def _draw(self, draw: Draw) -> Any:
        """One of the two values with a drawn z² (Michael, Schucany and Haas, 1976)."""
        y = draw(Primitive.NORMAL, 0, 1) ** 2 * (0.5 * self.mean_ / self.shape_)
        ratio = 1 + y + np.sqrt(y * (y + 2))
        return self.mean_ * np.where(draw(Primitive.UNIFORM) * (1 + ratio) < 1, ratio, 1 / ratio)


class HalfFlat(Flat):
    """The improper density 1 on the positive numbers."""

    support = POSITIVE

    def _logp(self, x: Expr) -> Expr:
        return broadcast(0.0, x.shape)
