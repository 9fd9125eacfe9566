"""Whether a trace was fitted to this model and data, whichever release of ppl made it.

Within one release the model's fingerprint decides. Another release may build another graph from
the same function, so then the evidence is what does not depend on the graph: digests of the code
and the data, and the values that the model's terms had at one draw.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

import numpy as np

from ppl.dsl import Model
from ppl.graph import Array, Expr, dependants, evaluate
from ppl.trace.building import same_release, settings_of
from ppl.trace.provenance import is_opaque, provenance

if TYPE_CHECKING:
    import xarray as xr

DIGESTS = {
    "families": "the distribution of {}",
    "labels": "the labels of {}",
    "outcomes": "the data of {}",
    "columns": "the argument {}",
    "scalars": "the argument {}",
}
TOLERANCE = 1e-8  # well above what rounding does to a sum that is written another way


def log_densities(model: Model, posterior: xr.Dataset) -> dict[str, float]:
    """Each term's log density at the first draw, if the trace keeps all that it depends on."""
    discrete = {u.value for u in model.unknowns.values() if u.support.discrete}
    sums = {  # a term that was summed out has had no need of its reduced `total`
        term.name: term.log_density.sum() if discrete and term.inputs & discrete else term.total
        for term in model.terms
    }
    found = _at_first_draw(model, posterior, sums)
    return {name: float(value) for name, value in found.items()}


def _at_first_draw(model: Model, posterior: xr.Dataset, roots: dict[str, Expr]) -> dict[str, Array]:
    if not posterior.sizes["draw"]:
        return {}
    kept = [u for name, u in model.unknowns.items() if name in posterior]
    point = {u.value: posterior.variables[u.name].values[0, 0] for u in kept}
    lost = dependants(roots.values(), {u.value for u in model.unknowns.values()} - point.keys())
    known = {name: root for name, root in roots.items() if root not in lost}
    return dict(zip(known, evaluate(list(known.values()), point), strict=True))


def difference(trace: xr.DataTree, model: Model, whole: bool) -> str | None:
    """What differs between a trace's model and this one. Only a `whole` trace's draws are used."""
    settings = settings_of(trace)
    same_graph = settings["fingerprint"] == model.fingerprint
    if same_graph and not is_opaque(model):
        return None
    then, now = settings["provenance"], provenance(model)
    for key, subject in DIGESTS.items():
        for name, value in then[key].items():
            if json.dumps(value) != json.dumps(now[key].get(name)):
                return subject.format(name)
    if added := now["families"].keys() - then["families"].keys():
        return f"the variable {min(added)}"
    if any(now["code"].get(python, code) != code for python, code in then["code"].items()):
        return f"the code of {model.name}"
    if whole and (name := changed_value(trace, model)):
        return f"the value of {name} at the first draw"
    return "the log density" if same_release(trace) and not same_graph else None


def changed_value(trace: xr.DataTree, model: Model) -> str | None:
    """This sees what digests cannot: global variables, and the inside of a black box."""
    posterior = trace["posterior"].to_dataset()
    densities = settings_of(trace).get("log_densities", {})  # format 1 has none
    roots = {term.name: term.total for term in model.terms if term.name in densities}
    if removed := densities.keys() - roots.keys():
        return str(min(removed))
    roots |= {name: x.value for name, x in model.deterministics.items() if name in posterior}
    for name, now in _at_first_draw(model, posterior, roots).items():
        then = densities[name] if name in densities else posterior[name].values[0, 0]
        if not np.allclose(now, then, TOLERANCE, TOLERANCE, equal_nan=True):
            return name
    return None
