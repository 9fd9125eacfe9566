"""`ppl.predict` and `ppl.log_likelihood`: a model's outcomes, given the draws in a trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model, Observed
from ppl.dsl.models import require_model
from ppl.errors import ModelError, say
from ppl.forward import groups
from ppl.forward.columns import require_same_columns
from ppl.forward.fit import Fit
from ppl.forward.latent import latent
from ppl.forward.rows import Rows
from ppl.forward.simulation import Fitted, Simulation, factors, outcome, parameters, report_factors
from ppl.graph import Array, Expr, variables
from ppl.run.job import as_seed
from ppl.statements import kind_of
from ppl.trace.building import DRAWS, data_groups, dataset, tree

if TYPE_CHECKING:
    import xarray as xr

OF_THE_DATA = ("posterior_predictive", "log_likelihood", "prior_predictive")


def predict(
    model: Model,
    trace: xr.DataTree,
    *,
    seed: Any = None,
    var_names: str | Sequence[str] | None = None,
    cores: int | None = None,
    check: bool = True,
) -> xr.DataTree:
    """A new trace, with a draw of each outcome for each posterior draw.

    Outcomes with data go to `posterior_predictive`, missing entries included, and outcomes given
    as None to `predictions`. For new data, call the model function again. Groups are matched by
    label, and an unseen one is drawn from its prior. `var_names` chooses among the outcomes, and
    may add unknowns and deterministics to `predictions`. `check=False` skips the tests that the
    function's code is as it was fitted, and that it does not scale data by its own rows.
    """
    require_model(model, "predict")
    names = _chosen(model, var_names)
    model, fit, fitted = _prepared(model, trace, names, check, pointwise=False)
    items = [model.variables[name] for name in names]
    nodes = [outcome(item) if isinstance(item, Observed) else item.value for item in items]
    report_factors(factors(model), "Predictions")
    seed = as_seed(seed)
    results = _run(model, fit, fitted, nodes, list(map(kind_of, items)), seed, cores)
    found: dict[str, Any] = {}
    for item, values in zip(items, results, strict=True):
        checked = isinstance(item, Observed) and not item.to_predict
        group = found.setdefault("posterior_predictive" if checked else "predictions", {})
        group[item.name] = (*DRAWS, *item.dims), values
    new = {
        name: dataset(model, group).assign_attrs(seed=str(seed)) for name, group in found.items()
    }
    return _with_groups(trace, model, fit, new)


def log_likelihood(
    model: Model,
    trace: xr.DataTree,
    *,
    seed: Any = None,
    cores: int | None = None,
    check: bool = True,
) -> xr.DataTree:
    """A new trace, with the pointwise `log_likelihood` and `log_prior` of each posterior draw.

    The densities of group effects and other latent unknowns go to `log_latent`, apart from the
    priors that `az.psense` is to vary. Missing outcomes are left out. The model may have new data,
    as in `ppl.predict`; `seed` fixes the draws of unseen groups.
    """
    require_model(model, "log_likelihood")
    terms = [*(o for o in model.observed.values() if not o.to_predict), *factors(model)]
    if all(term.prior for term in terms):
        raise ModelError("The model has no data, so it has no likelihood. Give it the outcomes.")
    names = [term.name for term in terms]
    model, fit, fitted = _prepared(model, trace, names, check, pointwise=True)
    terms = [model.observed.get(name) or model.factors[name] for name in names]
    lost = _lost(model, fit)
    implied = {name: model.factors[name] for name in model.factors.keys() - set(names)}
    densities = {u: implied.get(f"{u.name}_prior", u).log_density for u in model.unknowns.values()}
    priors = [u for u, density in densities.items() if lost.isdisjoint(variables([density]))]
    if left := [u.name for u in model.unknowns.values() if u not in priors]:
        say(f"log_prior leaves out {', '.join(left)}: the trace lacks a variable that it needs.")
    nodes = [term.log_density for term in terms] + [densities[u] for u in priors]
    results = _run(model, fit, fitted, nodes, [float] * len(nodes), seed, cores)
    shared = [dim for term in terms for dim in getattr(term, "dims", ())]
    found: dict[str, Any] = {"log_likelihood": {}, "log_prior": {}}
    coords, hidden = {}, latent(model)
    for term, values in zip((*terms, *priors), results, strict=True):
        axes = range(values.ndim - len(DRAWS))
        dims = getattr(term, "dims", [f"{term.name}_dim_{axis}" for axis in axes])[: len(axes)]
        if isinstance(term, Observed) and not term.present.all():
            own = term.present.ndim == 1 and shared.count(dims[0]) == 1
            dim, places = dims[0] if own else f"{term.name}_present", np.flatnonzero(term.present)
            labels = model.coords.get(dims[0]) if term.present.ndim == 1 else None
            coords[dim], dims = labels.values[places] if labels else places, [dim]
        part = "latent" if term.name in hidden else "prior" if term.prior else "likelihood"
        found.setdefault(f"log_{part}", {})[term.name] = (*DRAWS, *dims), values
    new = {
        name: dataset(model, group, coords if name == "log_likelihood" else {})
        for name, group in found.items()
    }
    return _with_groups(trace, model, fit, new)


def _chosen(model: Model, var_names: str | Sequence[str] | None) -> list[str]:
    names = [var_names] if isinstance(var_names, str) else list(var_names or model.observed)
    known = list(model.variables)
    if not names or set(names) - set(known):
        wrong = f"has no {sorted(set(names) - set(known))}" if names else "observes nothing"
        raise ModelError(f"The model {wrong}. Choose var_names= from {known}.")
    return names


def _prepared(
    model: Model, trace: Any, names: list[str], check: bool, pointwise: bool
) -> tuple[Model, Fit, dict[Expr, Fitted]]:
    """The model with the fitted labels, and its unknowns' draws, once they are known to apply."""
    fit = Fit(trace, model, check)
    rows = Rows(model, fit)
    model, labels = groups.relabelled(model, fit)
    fitted = fit.values(model)
    rows.require_sizes(model)
    if not fit.same:
        groups.require_same_meaning(model, fit, labels, pointwise)
        drawn = [value.params for value, draws in fitted.items() if draws.new.any()]
        if check:
            require_same_columns(rows.model, fit, names)
            rows.require_other_data()
            rows.check([name for name in names if name not in model.unknowns] + drawn)
    for name, item in model.gaps.items():
        history = rows.begins_as_fitted(item.name) and (item.present.any() or not rows.changed)
        if history and name in fit.posterior and name in model.unknowns:
            fitted[item.gaps] = fit.gaps(model, item)
        elif history and name in fit.record["inferred"]:
            fit.lost.add(item.gaps)
    return model, fit, fitted


def _lost(model: Model, fit: Fit) -> set[Expr]:
    """The unknowns that were fitted but not kept."""
    unknowns = [u for u in model.unknowns.values() if u.value.size and u.name not in model.gaps]
    return fit.lost | {u.value for u in unknowns if u.name not in fit.posterior}


def _run(
    model: Model, fit: Fit, fitted: dict[Expr, Fitted], nodes: list[Expr], *settings: Any
) -> list[Array]:
    simulation = Simulation(model, nodes, fitted)
    needed = variables([*nodes, *(x for item in simulation.steps for x in parameters(item.dist))])
    if lost := sorted(x.params for x in _lost(model, fit).intersection(needed)):
        raise ModelError(
            f"The trace has no draws of {', '.join(lost)}. Keep every unknown that is needed "
            "here in var_names= when you sample."
        )
    shape = [len(fit.coords[dim]) for dim in DRAWS]
    return [x.reshape(*shape, *x.shape[1:]) for x in simulation.run(fit.count, *settings)]


def _with_groups(trace: Any, model: Model, fit: Fit, new: dict[str, xr.Dataset]) -> xr.DataTree:
    """The trace with more groups. Those that ArviZ pairs always concern the same data."""
    kept = {name: node.to_dataset() for name, node in trace.children.items()}
    kept["posterior"], data = fit.posterior, data_groups(model)
    same = all(name in kept and kept[name].equals(group) for name, group in data.items())
    if new.keys() & OF_THE_DATA and not same:
        stale = (*OF_THE_DATA, "constant_data")
        kept = {name: group for name, group in kept.items() if name not in stale} | data
    if "predictions" in new:
        kept.pop("predictions_constant_data", None)
        if "constant_data" in data:
            kept["predictions_constant_data"] = data["constant_data"]
    kept |= {name: group.assign_coords(fit.coords) for name, group in new.items()}
    return tree(kept, trace.attrs)
