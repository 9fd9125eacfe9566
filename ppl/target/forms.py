"""A prior as a shifted and scaled standard law, which is the form that non-centring needs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.distributions import (
    Distribution,
    Exponential,
    Gamma,
    HalfNormal,
    InverseGamma,
    MvNormal,
    MvStudentT,
    Normal,
)
from ppl.distributions.base import LocationScale
from ppl.distributions.special import LOG_ROOT_2PI, stirling_error
from ppl.graph import as_expr, ops
from ppl.statements import Unknown


def location_scale(unknown: Unknown) -> LocationScale | None:
    """The prior's form, if it has one that depends on other unknowns.

    For a vector, the scale is the Cholesky factor.
    """
    dist = unknown.dist
    if unknown.ordered or not unknown.value.size:
        return None
    if type(dist) is MvNormal and dist.precision is None:
        form: LocationScale | None = LocationScale(dist.loc, dist.chol, Normal(0, 1))
    elif type(dist) in ONLY_STANDARDISED:
        form = ONLY_STANDARDISED[type(dist)](dist) if unknown.value.size > 1 else None
    else:
        form = None if dist.event_ndim else dist.location_scale()
    return form if form and (form.loc.value is None or form.scale.value is None) else None


class _StandardLogGamma(Distribution):
    """The law of ±√α log x, for a Gamma x of mean 1. It nears a normal as α grows."""

    def __init__(self, alpha: Any, sign: int) -> None:
        self.alpha, self.sign = alpha, sign

    def logp(self, x: Any) -> Any:
        alpha, log = self.alpha, x * (self.sign * self.alpha**-0.5)
        direct = (alpha - 0.5) * ops.log(alpha) - alpha - ops.gammaln(alpha)
        constant = ops.where(alpha < 50, direct, -LOG_ROOT_2PI - stirling_error(alpha))
        series = ops.square(x) * (1 / 2 + log * (1 / 6 + log * (1 / 24 + log / 120)))
        return constant - ops.where(abs(log) < 1e-3, series, alpha * (ops.expm1(log) - log))


def _gamma(alpha: Any, mean: Any, power: float = 1) -> LocationScale:
    """The form of a Gamma variate to a power. Its log has a spread of about 1 / √α."""
    alpha = as_expr(alpha)
    standard = _StandardLogGamma(alpha, 1 if power > 0 else -1)
    return LocationScale(power * ops.log(mean), abs(power) * alpha**-0.5, standard, log=True)


def _student(dist: MvStudentT) -> LocationScale:
    n = dist.loc.shape[-1]
    return LocationScale(dist.loc, dist.chol, MvStudentT(dist.df, np.zeros(n), chol=np.eye(n)))


# Forms that serve Gaussian coordinates, but take no weights by hand.
ONLY_STANDARDISED: dict[type, Callable[[Any], LocationScale]] = {
    Gamma: lambda dist: _gamma(dist.alpha, dist.alpha / dist.rate),
    InverseGamma: lambda dist: _gamma(dist.alpha, dist.alpha / dist.scale, -1),
    Exponential: lambda dist: _gamma(1, 1 / dist.rate),
    HalfNormal: lambda dist: _gamma(0.5, dist.scale**2, 0.5),
    MvStudentT: _student,
}
