"""`ppl.predict` and `ppl.log_likelihood`: a model's outcomes, given the draws in a trace."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model, Observed
from ppl.dsl.models import require_model
from ppl.errors import ModelError, say
from ppl.forward.entries import report_shared, require_uninformed
from ppl.forward.fit import Fit
from ppl.forward.latent import latent
from ppl.forward.outputs import Outputs
from ppl.forward.reading import Reading, built, read
from ppl.forward.simulation import Fitted, Simulation, factors, parameters, report_factors
from ppl.forward.views import axes_of
from ppl.graph import Array, Expr, variables
from ppl.run.job import as_seed
from ppl.statements import kind_of
from ppl.trace.building import DRAWS, data_groups, dataset, tree
from ppl.trace.dimensions import dimensions
from ppl.trace.fitted_data import without
from ppl.trace.pairing import paired, unpaired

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
    label, and an unseen one is drawn from its prior. The new points of a Gaussian process or a
    series are drawn given the fitted ones. `var_names` chooses among the outcomes, and may add
    unknowns and deterministics to `predictions`. `check=False` predicts even if the function's code
    has changed, it scales data by its own rows, or new data on a new group would go unused.
    """
    require_model(model, "predict")
    fit = Fit(trace)
    model = built(model, fit)
    names = _chosen(model, var_names)
    reading = read(model, fit, names, check)
    if check:
        require_uninformed(reading.model, names, fit, _fitted(reading, fit)[0])
    model, outputs = reading.shown, Outputs(reading)
    items = [model.variables[name] for name in names]
    nodes = list(map(outputs.draws, names))
    report_factors(factors(model), "Predictions")
    seed = as_seed(seed)
    results = _run(outputs, fit, nodes, list(map(kind_of, items)), seed, cores)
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
    priors that `az.psense` is to vary. Missing outcomes, and those of weight 0, are left out. The
    model may have new data, as in `ppl.predict`; `seed` fixes the draws of unseen groups.
    """
    require_model(model, "log_likelihood")
    fit = Fit(trace)
    model = built(model, fit)
    terms = [*(o for o in model.observed.values() if not o.to_predict), *factors(model)]
    if all(term.prior for term in terms):
        raise ModelError("The model has no data, so it has no likelihood. Give it the outcomes.")
    names = [term.name for term in terms]
    reading = read(model, fit, names, check)
    shown, model = reading.shown, reading.model
    unseen = any(map(fit.lacks_data_of, model.observed.values())) or not reading.has_history
    if unseen:
        report_shared(model, fit, _fitted(reading, fit)[0])
    outputs = Outputs(reading, fit.posterior, fitted=not unseen)
    nodes, masks = zip(*map(outputs.densities, names), strict=True)
    priors = _priors(reading, fit, names)
    roots = [*nodes, *priors.values()]
    results = _run(outputs, fit, roots, [float] * len(roots), seed, cores)
    named = dimensions(shown)
    shared = [dim for name in names for dim in named.of(axes_of(shown, name)[0])]
    found: dict[str, Any] = {"log_likelihood": {}, "log_prior": {}}
    coords, hidden = {}, latent(model)
    for term, present, values in zip(terms, masks, results, strict=False):
        dims = named.of(axes_of(shown, term.name)[0])[: values.ndim - len(DRAWS)]
        weights = shown.observed[term.name].weights if isinstance(term, Observed) else None
        if weights is not None and not (counted := weights[present] > 0).all():
            values, present = values.reshape(*values.shape[:2], -1)[..., counted], weights > 0
        if not present.all():
            own = present.ndim == 1 and shared.count(dims[0]) == 1
            dim, places = dims[0] if own else f"{term.name}_present", np.flatnonzero(present)
            labels = named.labels.get(dims[0]) if present.ndim == 1 else None
            coords[dim], dims = labels.values[places] if labels else places, [dim]
        found["log_prior" if term.prior else "log_likelihood"][term.name] = (*DRAWS, *dims), values
    for name, values in zip(priors, results[len(terms) :], strict=True):
        dims = [*model.unknowns[name].dims[: values.ndim - len(DRAWS)]]
        group = found.setdefault("log_latent" if name in hidden else "log_prior", {})
        group[name] = (*DRAWS, *dims), values
    new = {"log_likelihood": dataset(shown, found.pop("log_likelihood"), coords)}
    new |= {name: dataset(model, group) for name, group in found.items()}
    return _with_groups(trace, shown, fit, new)


def _priors(reading: Reading, fit: Fit, terms: list[str]) -> dict[str, Expr]:
    """The log density of each unknown, if the trace has all that it needs."""
    model, lost = reading.model, _fitted(reading, fit)[1]
    implied = {name: model.factors[name] for name in model.factors.keys() - set(terms)}
    found = {
        name: implied.get(f"{name}_prior", u).log_density for name, u in model.unknowns.items()
    }
    if left := [name for name, x in found.items() if not lost.isdisjoint(variables([x]))]:
        say(f"log_prior leaves out {', '.join(left)}: the trace lacks a variable that it needs.")
    return {name: x for name, x in found.items() if name not in left}


def _chosen(model: Model, var_names: str | Sequence[str] | None) -> list[str]:
    names = [var_names] if isinstance(var_names, str) else list(var_names or model.observed)
    known = list(model.variables)
    if not names or set(names) - set(known):
        wrong = f"has no {sorted(set(names) - set(known))}" if names else "observes nothing"
        raise ModelError(f"The model {wrong}. Choose var_names= from {known}.")
    return names


def _fitted(reading: Reading, fit: Fit) -> tuple[dict[Expr, Fitted], set[Expr]]:
    """The draws of the unknowns and of the fitted gaps, and those that the trace did not keep."""
    model, fitted = reading.model, fit.values(reading.model, reading.alignment.fresh)
    unknowns = [u for u in model.unknowns.values() if u.value.size and u.name not in model.gaps]
    lost = {u.value for u in unknowns if u.name not in fit.posterior}
    for name, item in model.gaps.items():
        if fit.begins(item) and (reading.has_history or item.present.any()):
            if name in fit.posterior and name in model.unknowns:
                fitted[item.gaps] = fit.gaps(model, item)
            elif name in fit.record.get("inferred", ()):
                lost.add(item.gaps)
    return fitted, lost


def _run(outputs: Outputs, fit: Fit, nodes: list[Expr], *settings: Any) -> list[Array]:
    fitted, lost = _fitted(outputs.reading, fit)
    simulation = Simulation(outputs.model, nodes, fitted, outputs.extra)
    needed = variables([*nodes, *(x for item in simulation.steps for x in parameters(item.dist))])
    if names := sorted(x.params for x in lost.intersection(needed)):
        raise ModelError(
            f"The trace has no draws of {', '.join(names)}. Keep every unknown that is needed "
            "here in var_names= when you sample."
        )
    shape = [len(fit.coords[dim]) for dim in DRAWS]
    return [x.reshape(*shape, *x.shape[1:]) for x in simulation.run(fit.count, *settings)]


def _with_groups(trace: Any, model: Model, fit: Fit, new: dict[str, xr.Dataset]) -> xr.DataTree:
    """The trace with more groups. Those that ArviZ pairs always concern the same data."""
    kept = unpaired({name: node.to_dataset() for name, node in trace.children.items()})
    kept["posterior"], data = fit.posterior, data_groups(without(model, fit.unused(model)))
    same = all(
        key in kept.get(name, ()) and kept[name][key].equals(values)
        for name, group in data.items()
        for key, values in group.data_vars.items()
    )
    if new.keys() & OF_THE_DATA and not same:
        stale = (*OF_THE_DATA, "constant_data")
        kept = {name: group for name, group in kept.items() if name not in stale} | data
    if "predictions" in new:
        kept.pop("predictions_constant_data", None)
        if "constant_data" in data:
            kept["predictions_constant_data"] = data["constant_data"]
    kept |= {name: group.assign_coords(fit.coords) for name, group in new.items()}
    events = {name: item.dist.event_ndim for name, item in model.observed.items()}
    return tree(paired(kept, events), trace.attrs)
