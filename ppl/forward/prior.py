"""`ppl.sample_prior`: what a model says before it sees its outcomes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model, Target
from ppl.dsl.models import require_model
from ppl.dsl.tracing import Replay, trace
from ppl.errors import ModelError, require_count
from ppl.forward.simulation import Simulation, factors, outcome, report_factors
from ppl.graph import Array, take
from ppl.run.job import as_seed
from ppl.statements import Unknown, kind_of
from ppl.trace.building import DRAWS, attributes, data_groups, dataset, tree
from ppl.trace.fitted_data import public

if TYPE_CHECKING:
    import xarray as xr


def sample_prior(
    model: Model, draws: int = 1000, *, seed: Any = None, cores: int | None = None
) -> xr.DataTree:
    """Independent draws from a model without its likelihood, as one chain.

    The `prior` group holds the unknowns and deterministics, and `prior_predictive` a data set
    simulated from each draw. A statement that uses what `ppl.observe` returns sees the simulated
    value. One `seed` gives the same draws on any number of `cores`.
    """
    require_model(model, "sample_prior")
    require_count("draws", draws, 1)
    gaps = model.gaps
    if priors := [term.name for term in factors(model) if term.prior]:
        raise ModelError(
            f"The prior includes the factor {priors[0]}, which cannot be drawn from directly. Give "
            "the model None for its outcomes, then use ppl.sample and ppl.predict."
        )
    _require_proper(u for u in model.unknowns.values() if u.name not in gaps)
    report_factors(factors(model), "Prior draws")
    blind, seed = _without_outcomes(model), as_seed(seed)
    nodes = {name: outcome(item) for name, item in blind.observed.items()}
    nodes |= {name: item.value for name, item in blind.deterministics.items()}
    for name, unknown in model.unknowns.items():
        nodes[name] = unknown.value
        if gappy := gaps.get(name):
            places = np.flatnonzero(np.isnan(gappy.data)).reshape(unknown.shape)
            nodes[name] = take(outcome(gappy), places)
    items = model.variables.values()
    kinds = [kind_of(gaps.get(item.name, item)) for item in items]
    simulation = Simulation(blind, [nodes[item.name] for item in items], {})
    found = simulation.run(draws, kinds, seed, cores)
    groups: dict[str, Any] = {}
    for item, values in zip(items, found, strict=True):
        group = "prior_predictive" if item.name in model.observed else "prior"
        groups.setdefault(group, {})[item.name] = (*DRAWS, *item.dims), values[None]
    groups = {name: dataset(model, group) for name, group in groups.items()}
    return tree(
        groups | data_groups(public(model, model.variables)),
        attributes(model, draws=draws, seed=seed),
    )


def prior_points(target: Target, rng: np.random.Generator, count: int) -> Array:
    """Rows of a whole-model target, drawn from the priors of its unknowns, without any factors."""
    unknowns = target.model.unknowns.values()
    _require_proper(unknowns)
    simulation = Simulation(target.model, [unknown.value for unknown in unknowns], {})
    values = simulation.run(count, [float] * len(unknowns), rng, 1)
    points = target.unconstrain(np.hstack([value.reshape(count, -1) for value in values]))
    # A draw that was rounded to a bound goes as near to it as a float allows.
    return np.nan_to_num(points, posinf=36.0, neginf=-700.0)


def _require_proper(unknowns: Iterable[Unknown]) -> None:
    if flat := [unknown for unknown in unknowns if not unknown.dist.proper]:
        raise ModelError(
            f"{flat[0].name} ~ {flat[0].dist} is improper, so it has no draws. Give it a proper "
            "prior."
        )


def _without_outcomes(model: Model) -> Model:
    """The model, with each later use of an outcome seeing a variable instead of the data."""
    try:
        blind = trace(model.function, *model.arguments, Replay(simulate=True))
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise ModelError(
            "In prior draws, what ppl.observe returns is simulated, so it must be used as an "
            f"unknown would be. To use the real data, use the function's argument. {error}"
        ) from error
    used = any(name in blind.unknowns for name in blind.gaps)
    return blind if used else model
