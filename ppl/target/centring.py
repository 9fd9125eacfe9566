"""Partial centring of location-scale priors (Gorinova, Moore and Hoffman, ICML 2020).

For x = m + s e, the sampler moves z = c m + s^c r^(1 - c) e, with a weight c and a reference
scale r for each element. c = 1 gives x itself, and c = 0 gives the standardised e. As r has the
units of s, the form does not depend on the units of the data.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ppl.distributions import Distribution, MvNormal, Normal
from ppl.distributions.base import LocationScale
from ppl.graph import Expr, as_expr, broadcast, gradient, ops, substitute, total, variable
from ppl.graph.functions import linalg
from ppl.statements import Unknown


@dataclass(frozen=True)
class Site:
    """A prior whose location or scale depends on other unknowns."""

    loc: Expr
    scale: Expr  # for a multivariate normal, the Cholesky factor
    standard: Distribution
    log: bool
    weight: Expr
    log_reference: Expr
    joint: bool


def site_of(unknown: Unknown) -> Site | None:
    dist = unknown.dist
    if unknown.ordered or not unknown.value.size:
        return None
    weight, reference = (variable((kind, unknown.name), unknown.shape) for kind in ("c", "r"))
    if isinstance(dist, MvNormal):
        form: LocationScale | None = LocationScale(dist.loc, dist.chol, Normal(0, 1))
    else:
        form = dist.location_scale()
    if form is None:
        return None
    joint = dist.event_ndim > 0
    site = Site(form.loc, form.scale, form.standard, form.log, weight, reference, joint)
    return site if site.loc.value is None or site.scale.value is None else None


def standard_site(unknown: Unknown) -> Site | None:
    """The site fixed at weight 0, if its scale is unknown."""
    if (site := site_of(unknown)) is None or site.scale.value is not None:
        return None
    zeros = as_expr(np.zeros(unknown.shape)) if site.joint else as_expr(0.0)
    return replace(site, weight=zeros, log_reference=zeros)


def log_scale(site: Site) -> Expr:
    index = np.arange(site.scale.shape[-1]) if site.joint else None
    return ops.log(site.scale[..., index, index] if site.joint else site.scale)


def _log_spread(site: Site) -> Expr:
    return site.log_reference + site.weight * (log_scale(site) - site.log_reference)


def _factor(site: Site) -> Expr:
    """The triangular matrix that takes e to z - c m."""
    diagonal = np.eye(site.scale.shape[-1])
    return ops.where(
        diagonal, ops.exp(_log_spread(site))[..., None], site.weight[..., None] * site.scale
    )


def constrain(site: Site, z: Expr) -> tuple[Expr, Expr]:
    """The natural value, and the log density of z: prior and Jacobian in one."""
    offset = z - site.weight * site.loc
    if site.joint:
        standard = linalg.solve_triangular(_factor(site), offset[..., None])[..., 0]
        x = site.loc + (site.scale @ standard[..., None])[..., 0]
    else:
        standard = offset * ops.exp(-_log_spread(site))
        x = site.loc + site.scale * standard
    density = total(as_expr(site.standard.logp(standard)) - _log_spread(site))
    return ops.exp(x) if site.log else x, density


def standardise(site: Site, x: Expr) -> Expr:
    offset = (ops.log(x) if site.log else x) - site.loc
    if site.joint:
        return linalg.solve_triangular(site.scale, offset[..., None])[..., 0]
    return offset / site.scale


def unconstrain(site: Site, x: Expr) -> Expr:
    standard = standardise(site, x)
    if site.joint:
        return site.weight * site.loc + (_factor(site) @ standard[..., None])[..., 0]
    return site.weight * site.loc + ops.exp(_log_spread(site)) * standard


@lru_cache(maxsize=8)  # priors made in a loop share one standard form
def _slope(standard: Distribution, shape: tuple[int, ...]) -> tuple[Expr, Expr]:
    e = variable("standard", shape)
    return e, gradient(as_expr(standard.logp(e)), [e])[0]


def description(site: Site, x: Expr) -> list[Expr]:
    """For each element: the standardised value, its prior's slope, the location, the log scale."""
    standard, (e, slope) = standardise(site, x), _slope(site.standard, x.shape)
    [slope] = substitute([slope], {e: standard})
    return [broadcast(part, x.shape) for part in (standard, slope, site.loc, log_scale(site))]
