"""Distributions on the real line."""

import functools
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import Distribution, LocationScale
from ppl.distributions.family import ABOVE_ZERO, FINITE, Family, derived
from ppl.distributions.special import LOG_2, LOG_PI, LOG_ROOT_2PI, log_beta_tail, log_rising
from ppl.distributions.variates import Draw, Primitive
from ppl.graph import Expr, as_expr, const, ops


class Located(Family):
    """`loc + scale * z`. A subclass describes z, and by default it is drawn by inversion."""

    rules: ClassVar = {"loc": FINITE} | dict.fromkeys(("scale", "precision", "df"), ABOVE_ZERO)
    loc: Expr
    scale: Expr

    def __init__(self, loc: Any, scale: Any) -> None:
        self._set(loc=loc, scale=scale)

    def location_scale(self) -> LocationScale:
        return LocationScale(as_expr(self.loc), as_expr(self.scale), self._standard())

    def _standard(self) -> Family:
        if len(vars(self)) == 2:
            return self._unit()
        unit = {"loc": const(0), "scale": const(1)}
        return self._rebuild(lambda name, value, _: unit.get(name, value))

    @classmethod
    @functools.cache
    def _unit(cls) -> Family:
        return cls(0, 1)

    def _logp(self, x: Expr) -> Expr:
        return self._standard_logp((x - self.loc) * (1 / self.scale)) - ops.log(self.scale)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return self._standard_tail((x - self.loc) * (1 / self.scale), upper)

    def _mean(self) -> Any:
        return self.loc + ops.times(self._standard_mean(), self.scale)

    def _quantile(self, p: Any) -> Any:
        return self.loc + self.scale * self._standard_quantile(p)

    def _draw(self, draw: Draw) -> Any:
        return self._standard_draw(draw) * self.scale + self.loc

    def _standard_logp(self, z: Expr) -> Expr:
        raise NotImplementedError

    def _standard_tail(self, z: Expr, upper: bool) -> Expr:
        return self._standard_logcdf(-z if upper else z)

    def _standard_logcdf(self, z: Expr) -> Expr:
        """All that a symmetric family need write of its tails."""
        raise NotImplementedError

    def _standard_mean(self) -> Any:
        return 0.0

    def _standard_quantile(self, p: Any) -> Any:
        return Distribution._quantile(self._standard(), p)

    def _standard_draw(self, draw: Draw) -> Any:
        return self._standard_quantile(draw(Primitive.UNIFORM))


class Normal(Located):
    """Normal with a standard deviation `scale`, or a `precision` of 1 / scale²."""

    precision: Expr | None = None
    scale: Any = derived(lambda self: self.precision**-0.5)

    def __init__(self, loc: Any, scale: Any = None, *, precision: Any = None) -> None:
        self._set(loc=loc, **self._either(scale=scale, precision=precision))

    def _logp(self, x: Expr) -> Expr:
        if self.precision is None:
            return super()._logp(x)
        squares = self.precision * ops.square(x - self.loc)
        return -0.5 * squares + 0.5 * ops.log(self.precision) - LOG_ROOT_2PI

    def _standard_logp(self, z: Expr) -> Expr:
        return -0.5 * ops.square(z) - LOG_ROOT_2PI

    def _standard_logcdf(self, z: Expr) -> Expr:
        return ops.log_ndtr(z)

    def _standard_quantile(self, p: Any) -> Any:
        return ops.ndtri(p)

    def _draw(self, draw: Draw) -> Any:
        return draw(Primitive.NORMAL, self.loc, self.scale)


class StudentT(Located):
    """Student's t with `df` degrees of freedom."""

    df: Expr

    def __init__(self, df: Any, loc: Any, scale: Any) -> None:
        self._set(df=df, loc=loc, scale=scale)

    def _standard_logp(self, z: Expr) -> Expr:
        return student_logp(self.df, z)

    def _standard_logcdf(self, z: Expr) -> Expr:
        outside = student_tail(self.df, abs(z), upper=True) - LOG_2
        value = ops.where(z < 0, outside, ops.log1p(-ops.exp(outside)))
        # At zero the form above has no derivative, so use the tangent.
        return ops.where(z == 0, 2 * ops.exp(student_logp(self.df, const(0))) * z - LOG_2, value)

    def _standard_mean(self) -> Any:
        return ops.where(self.df > 1, 0, np.nan)

    def _standard_draw(self, draw: Draw) -> Any:
        return draw(Primitive.STUDENT_T, self.df)


def student_logp(df: Expr, z: Expr) -> Expr:
    """The log density of the standard t."""
    constant = log_rising(0.5 * df, 0.5) - LOG_ROOT_2PI
    return -0.5 * (df + 1) * ops.log1p(ops.square(z) * (1 / df)) + constant


def student_tail(df: Expr, z: Expr, upper: bool) -> Expr:
    """The log probability that the size of a standard t variate is below, or above, z."""
    return log_beta_tail(0.5, 0.5 * df, 2 * ops.log(z) - ops.log(df), upper)


class Cauchy(Located):
    """Cauchy with median `loc` and half-width `scale`."""

    def _standard_logp(self, z: Expr) -> Expr:
        return -ops.log1p(ops.square(z)) - LOG_PI

    def _standard_logcdf(self, z: Expr) -> Expr:
        lower = ops.log(ops.arctan2(1, -z)) - LOG_PI
        return ops.where(z < 0, lower, ops.log1p(ops.arctan2(1, z) * (-1 / np.pi)))

    def _standard_mean(self) -> Any:
        return np.nan

    def _standard_quantile(self, p: Any) -> Any:
        return ops.sin(np.pi * (p - 0.5)) / ops.sin(np.pi * ops.minimum(p, 1 - p))

    def _standard_draw(self, draw: Draw) -> Any:
        return draw(Primitive.CAUCHY)


class Laplace(Located):
    """Density proportional to exp(-|x - loc| / scale)."""

    def _standard_logp(self, z: Expr) -> Expr:
        return -abs(z) - LOG_2

    def _standard_logcdf(self, z: Expr) -> Expr:
        return ops.where(z < 0, z - LOG_2, ops.log1p(-0.5 * ops.exp(-z)))

    def _standard_quantile(self, p: Any) -> Any:
        return np.log(2 * np.minimum(p, 1 - p)) * (2.0 * (p < 0.5) - 1)


class Logistic(Located):
    """Distribution function expit((x - loc) / scale)."""

    def _standard_logp(self, z: Expr) -> Expr:
        return -ops.softplus(z) - ops.softplus(-z)

    def _standard_logcdf(self, z: Expr) -> Expr:
        return -ops.softplus(-z)

    def _standard_quantile(self, p: Any) -> Any:
        return np.log(p / (1 - p))


class Flat(Family):
    """The improper density 1 on the real line."""

    proper = False

    def _logp(self, x: Expr) -> Expr:
        return ops.where(x == x, 0, -np.inf)
