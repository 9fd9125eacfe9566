"""Distributions on the real line."""

import functools
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import LocationScale
from ppl.distributions.family import ABOVE_ZERO, FINITE, Family, derived
from ppl.distributions.special import LOG_2, LOG_PI, LOG_ROOT_2PI, log_beta_tail, log_rising
from ppl.distributions.variates import Code
from ppl.graph import Expr, as_expr, const, ops


class Symmetric(Family):
    """`loc + scale * z`, where z is symmetric about zero."""

    rules: ClassVar = {"loc": FINITE} | dict.fromkeys(("scale", "precision", "df"), ABOVE_ZERO)
    loc: Expr
    scale: Expr

    def __init__(self, loc: Any, scale: Any) -> None:
        self._set(loc=loc, scale=scale)

    def location_scale(self) -> LocationScale:
        return LocationScale(as_expr(self.loc), as_expr(self.scale), self._standard())

    def _standard(self) -> Family:
        return self._unit()

    @classmethod
    @functools.cache
    def _unit(cls) -> Family:
        return cls(0, 1)

    def _logp(self, x: Expr) -> Expr:
        return self._standard_logp((x - self.loc) * (1 / self.scale)) - ops.log(self.scale)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return self._standard_logcdf((self.loc - x if upper else x - self.loc) * (1 / self.scale))

    def _standard_logp(self, z: Expr) -> Expr:
        raise NotImplementedError

    def _standard_logcdf(self, z: Expr) -> Expr:
        raise NotImplementedError


class Normal(Symmetric):
    """Normal with a standard deviation `scale`, or a `precision` of 1 / scale²."""

    recipe = Code.NORMAL, "loc", "scale"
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


class StudentT(Symmetric):
    """Student's t with `df` degrees of freedom."""

    recipe = Code.STUDENT_T, "loc", "scale", "df"
    df: Expr

    def __init__(self, df: Any, loc: Any, scale: Any) -> None:
        self._set(df=df, loc=loc, scale=scale)

    def _standard(self) -> Family:
        return self._rebuild(lambda name, value, _: value if name == "df" else const(name != "loc"))

    def _standard_logp(self, z: Expr) -> Expr:
        return student_logp(self.df, z)

    def _standard_logcdf(self, z: Expr) -> Expr:
        outside = student_tail(self.df, abs(z), upper=True) - LOG_2
        value = ops.where(z < 0, outside, ops.log1p(-ops.exp(outside)))
        # At zero the form above has no derivative, so use the tangent.
        return ops.where(z == 0, 2 * ops.exp(student_logp(self.df, const(0))) * z - LOG_2, value)


def student_logp(df: Expr, z: Expr) -> Expr:
    """The log density of the standard t."""
    constant = log_rising(0.5 * df, 0.5) - LOG_ROOT_2PI
    return -0.5 * (df + 1) * ops.log1p(ops.square(z) * (1 / df)) + constant


def student_tail(df: Expr, z: Expr, upper: bool) -> Expr:
    """The log probability that the size of a standard t variate is below, or above, z."""
    return log_beta_tail(0.5, 0.5 * df, 2 * ops.log(z) - ops.log(df), upper)


class Cauchy(Symmetric):
    """Cauchy with median `loc` and half-width `scale`."""

    recipe = Code.CAUCHY, "loc", "scale"

    def _standard_logp(self, z: Expr) -> Expr:
        return -ops.log1p(ops.square(z)) - LOG_PI

    def _standard_logcdf(self, z: Expr) -> Expr:
        lower = ops.log(ops.arctan2(1, -z)) - LOG_PI
        return ops.where(z < 0, lower, ops.log1p(ops.arctan2(1, z) * (-1 / np.pi)))


class Laplace(Symmetric):
    """Density proportional to exp(-|x - loc| / scale)."""

    recipe = Code.LAPLACE, "loc", "scale"

    def _standard_logp(self, z: Expr) -> Expr:
        return -abs(z) - LOG_2

    def _standard_logcdf(self, z: Expr) -> Expr:
        return ops.where(z < 0, z - LOG_2, ops.log1p(-0.5 * ops.exp(-z)))


class Logistic(Symmetric):
    """Distribution function expit((x - loc) / scale)."""

    recipe = Code.LOGISTIC, "loc", "scale"

    def _standard_logp(self, z: Expr) -> Expr:
        return -ops.softplus(z) - ops.softplus(-z)

    def _standard_logcdf(self, z: Expr) -> Expr:
        return -ops.softplus(-z)


class Flat(Family):
    """The improper density 1 on the real line."""

    proper = False

    def _logp(self, x: Expr) -> Expr:
        return ops.where(x == x, 0, -np.inf)
