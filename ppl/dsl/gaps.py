"""Missing entries of an outcome: left out of its likelihood, and offered as an unknown."""

from typing import Any

import numpy as np

from ppl.distributions import Distribution
from ppl.distributions.conditioning import Completion, marginal_logp
from ppl.dsl.densities import log_density_of, unknown_of
from ppl.dsl.tracing import Draft
from ppl.errors import ModelError
from ppl.graph import Array, Expr, const, pick, scatter
from ppl.graph.data import element, subscript
from ppl.graph.expr import named
from ppl.statements import Term


def variable_for_gaps(
    draft: Draft, name: str, dist: Distribution, data: Array, is_series: bool
) -> Expr:
    """A row for each missing observation; or for each NaN, if some vector is partly missing."""
    absent, partial = _missing(dist, data)
    if partial.any():
        divisible = type(dist).given is not Distribution.given and dist.support.elementwise
        if is_series or not divisible:
            raise ModelError(
                f"{subscript(name, element(partial))} is partly missing, and {type(dist).__name__} "
                "takes it as one value. Mark all of it missing, or model its parts one by one."
            )
        absent = np.isnan(data)
    return named(draft.spare(f"{name}_missing"), (int(absent.sum()), *data.shape[absent.ndim :]))


def _missing(dist: Distribution, data: Array) -> tuple[Array, Array]:
    """Which observations lack any of their entries, and which of those have some others."""
    gaps, event_axes = np.isnan(data), tuple(range(-dist.event_ndim, 0))
    absent = np.asarray(gaps.any(event_axes))
    return absent, absent & ~gaps.all(event_axes)


def filled(data: Array, holes: Expr) -> Expr:
    """The data, with the elements of `holes` in the places of its NaNs."""
    gaps = np.isnan(data)
    known = const(data[~gaps]), np.flatnonzero(~gaps)
    return scatter([known, (holes, np.flatnonzero(gaps).reshape(holes.shape))], data.shape)


def density_of_the_rest(
    draft: Draft, name: str, dist: Distribution, data: Array, holes: Expr
) -> Expr:
    """The log density of each observation that has data. The gaps are offered as an unknown."""
    absent, partial = _missing(dist, data)
    if partial.any():
        return _partly_missing(draft, dist, data, holes)
    whole = data.copy()
    whole[absent] = 0 if absent.all() else data[~absent][0]
    density = pick(log_density_of(name, dist, const(whole)), np.flatnonzero(~absent))
    offer_gaps(draft, holes, dist, absent)
    return density


class _Anywhere(Distribution):
    """Flat on the support of another distribution."""

    proper = False

    def __init__(self, dist: Distribution) -> None:
        self.support, self.event_ndim = dist.support, dist.event_ndim
        self.settings = ("event_ndim",)  # type: ignore[misc]

    def logp(self, x: Any) -> Any:
        return 0.0

    def __repr__(self) -> str:
        return "Flat()"


def _partly_missing(draft: Draft, dist: Distribution, data: Array, holes: Expr) -> Expr:
    """The density of the vectors that have any data. Without a closed form, gaps are unknowns."""
    name, known = holes.params, ~np.isnan(data)
    law: Distribution = _Anywhere(dist)
    if (density := marginal_logp(dist, data)) is not None:
        law = Completion(dist, const(np.nan_to_num(data)), known)
    else:
        density = log_density_of(name, dist, filled(data, holes))
        if (empty := ~known.any(-1)).any():
            term = Term(f"{name}_prior", pick(density, np.flatnonzero(empty)), prior=True)
            draft.statements[term.name], density = term, pick(density, np.flatnonzero(~empty))
    _declare(draft, holes, law)
    return density


def offer_gaps(draft: Draft, holes: Expr, dist: Distribution, absent: Array) -> None:
    """Make the `absent` observations an unknown, which stays only if the model uses it."""
    name = holes.params
    if not holes.size:
        return
    rows = dist.select(absent.shape, np.flatnonzero(absent))
    if holes in draft.nodes:  # a series: samplers take a prior to be free of its own unknown
        term = Term(f"{name}_prior", log_density_of(name, rows, holes), prior=True)
        draft.claim(term.name)
        draft.statements[term.name] = term
        draft.add([term.log_density])
        rows = _Anywhere(rows)
    _declare(draft, holes, rows)


def _declare(draft: Draft, holes: Expr, law: Distribution) -> None:
    name, shape = holes.params, holes.shape
    draft.statements[name] = unknown_of(name, law, shape, draft.dims_for(name, shape, None))
    draft.optional.add(holes)
