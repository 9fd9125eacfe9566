"""Partial centring of location-scale priors (Gorinova, Moore and Hoffman, ICML 2020).

For x = m + s e, the sampler moves z = c m + s^c e, with a weight c for each element. c = 1 gives x
itself, and c = 0 the standardised e, which is where Gaussian coordinates start from.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.distributions.base import LocationScale
from ppl.distributions.supports import diagonal
from ppl.errors import ModelError
from ppl.graph import Expr, as_expr, broadcast, ops, total, variable
from ppl.graph.functions import linalg
from ppl.statements import Unknown
from ppl.target.forms import ONLY_STANDARDISED, location_scale
from ppl.target.posterior import Posterior


def centred(posterior: Posterior, weights: Mapping[str, Any]) -> Posterior:
    """Give these unknowns, each of which has a `location_scale`, these weights."""
    unknowns = [u for u in posterior.as_written() if u.name in weights]
    if not unknowns:
        return posterior
    sites = [_Site.of(u, weights[u.name]) for u in unknowns]
    free = {u.name: variable(("centred", u.name), u.shape) for u in unknowns}
    pairs = [site.constrain(z) for site, z in zip(sites, free.values(), strict=True)]
    found = posterior.express([part for pair in pairs for part in pair])
    back = {u.value: value for u, value in zip(unknowns, found[::2], strict=True)}

    def there() -> dict[Expr, Expr]:
        inverses = [site.unconstrain(u.value) for site, u in zip(sites, unknowns, strict=True)]
        return dict(zip(free.values(), posterior.express(inverses), strict=True))

    result = posterior.changed(free, back, there, prior=dict(zip(free, found[1::2], strict=True)))
    standard = {name for name in free if not np.any(weights[name])}  # the others keep a funnel
    return replace(result, standardised=result.standardised | standard)


@dataclass(frozen=True)
class Centred:
    """The pass that centres by hand: a weight from 0 to 1, or a dict with 0 for those left out."""

    weights: Any = 0.0

    def __call__(self, posterior: Posterior) -> Posterior:
        plain = (u for u in posterior.as_written() if type(u.dist) not in ONLY_STANDARDISED)
        names = [u.name for u in plain if location_scale(u)]
        given = self.weights
        weights = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
        for name, weight in weights.items():
            usable = not isinstance(weight, str) and np.all(np.clip(weight, 0, 1) == weight)
            if name not in names or not usable:
                raise ModelError(
                    f"centring is 'auto', or weights from 0 to 1 for some of {names}, "
                    f"not {given!r}."
                )
        result = centred(posterior, dict.fromkeys(names, 0.0) | dict(weights))
        return replace(result, plan=[*result.plan, "Centred by hand."]) if names else result

    def __hash__(self) -> int:
        return 0  # the weights may be arrays, so `==` decides

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Centred) and _plain(self.weights) == _plain(other.weights)


def _plain(weights: Any) -> Any:
    if isinstance(weights, Mapping):
        return {name: _plain(weight) for name, weight in weights.items()}
    return np.asarray(weights).tolist()


@dataclass(frozen=True)
class _Site:
    """A prior with its weights."""

    form: LocationScale
    joint: bool
    weight: Expr | None  # None for 0, which needs no logarithm of the scale

    @classmethod
    def of(cls, unknown: Unknown, weight: Any) -> "_Site":
        form = location_scale(unknown)
        assert form is not None
        spread = broadcast(weight, unknown.shape) if np.any(weight) else None
        return cls(form, unknown.dist.event_ndim > 0, spread)

    def constrain(self, z: Expr) -> tuple[Expr, Expr]:
        """The natural value, and the log density of z: prior and Jacobian in one."""
        form, standard, log_spread = self.form, z, as_expr(0.0)
        if self.weight is not None:
            spread, log_spread = self._spread(self.weight)
            standard = self._divided(z - self.weight * form.loc, spread)
        x = form.loc + self._scaled(standard, form.scale)
        density = total(as_expr(form.standard.logp(standard)) - log_spread)
        valid = as_expr(0.0 <= self._diagonal())  # noqa: SIM300  (the form that rewrites look for)
        return ops.exp(x) if form.log else x, ops.where(valid.all(), density, -np.inf)

    def unconstrain(self, x: Expr) -> Expr:
        form = self.form
        standard = self._divided((ops.log(x) if form.log else x) - form.loc, form.scale)
        if self.weight is None:
            return standard
        return self.weight * form.loc + self._scaled(standard, self._spread(self.weight)[0])

    def _diagonal(self) -> Expr:
        scale = self.form.scale
        return diagonal(scale) if self.joint else scale

    def _spread(self, weight: Expr) -> tuple[Expr, Expr]:
        """What takes e to z - c m, and the log of its diagonal."""
        logs = weight * ops.log(self._diagonal())
        if not self.joint:
            return ops.exp(logs), logs
        identity, below = np.eye(logs.shape[-1]), weight[..., None] * self.form.scale
        return ops.where(identity, ops.exp(logs)[..., None], below), logs

    def _scaled(self, x: Expr, scale: Expr) -> Expr:
        if not self.joint:
            return scale * x
        return x @ scale.T if scale.ndim == 2 < x.ndim + 1 else (scale @ x[..., None])[..., 0]

    def _divided(self, x: Expr, scale: Expr) -> Expr:
        return linalg.solve_triangular(scale, x[..., None])[..., 0] if self.joint else x / scale
