"""The columns that a model uses, as a trace holds them for prediction. No others are kept."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.dsl.labels import counts
from ppl.dsl.tracing import sampled
from ppl.statements import default_dims
from ppl.trace.arguments import Arguments, Table
from ppl.trace.encoding import decoded, encoded
from ppl.trace.provenance import provenance
from ppl.trace.usage import Place, blank, name_of, only, places_of, usage

if TYPE_CHECKING:
    import xarray as xr


def private(model: Model, var_names: Collection[str]) -> set[Place]:
    """The columns of which a trace may show nothing."""
    arguments, used, _ = usage(model)
    return (places_of(arguments) - used) | withheld(model, var_names)


def public(model: Model, var_names: Collection[str]) -> Model:
    return without(model, private(model, var_names))


def without(model: Model, places: Collection[Place]) -> Model:
    """The model, with these columns left out of its `constant_data`."""
    hidden = {key or path.rpartition(".")[2] for path, key in places}
    return replace(
        model, constant_data={k: x for k, x in model.constant_data.items() if k not in hidden}
    )


def record(model: Model, var_names: Collection[str]) -> dict[str, Any]:
    """The model's `provenance`. A digest of a guessable column would give the column away."""
    sampled.add(model.function)
    found, hidden = provenance(model), set(map(name_of, private(model, var_names)))
    return found | {"columns": {k: x for k, x in found["columns"].items() if k not in hidden}}


def withheld(model: Model, var_names: Collection[str]) -> set[Place]:
    """The columns that hold labels which `var_names` has left out of the trace."""
    kept = [*(model.variables[name] for name in var_names), *model.observed.values()]
    hidden = {dim for item in model.variables.values() for dim in item.dims if dim in model.coords}
    hidden -= {dim for item in kept for dim in item.dims}
    labels = [model.coords[dim].values for dim in hidden]
    labels = [x.astype(str) for x in labels if not counts(x)]
    arguments, used, _ = usage(model)
    columns = {(path, key): arguments[path].columns[key] for path, key in used if labels}
    texts = {place: np.asarray(x).astype(str) for place, x in columns.items() if x.ndim == 1}
    return {place for place, x in texts.items() if any(np.isin(x, y).all() for y in labels)}


def to_group(model: Model, var_names: Collection[str]) -> xr.Dataset:
    """The `fitted_data` group. Without some of the columns that matter, it holds none of them."""
    import xarray as xr

    arguments, used, whole = usage(model)
    whole &= not withheld(model, var_names)
    arrays: dict[str, Any] = {}
    layout = {}
    for path, table in only(arguments, used).items():
        columns = {}
        for key, column in table.columns.items():
            columns[key] = {"shape": column.shape, "dtype": str(column.dtype)}
            if whole and (path, key) in used:
                name, (values, about) = f"column_{len(arrays)}", encoded(column)
                arrays[name] = default_dims(name, values.ndim), values
                columns[key] = about | {"variable": name}
        layout[path] = {"kind": table.kind, "about": table.about, "columns": columns}
    text = json.dumps({"whole": whole, "arguments": layout}, default=str)
    return xr.Dataset(arrays, attrs={"layout": text})


def from_group(group: xr.Dataset) -> tuple[Arguments, set[Place], bool]:
    """What `usage` gave for the fitted model, with blanks for the unused columns."""
    layout = json.loads(group.attrs["layout"])
    arguments, used = {}, set()
    for path, table in layout["arguments"].items():
        arguments[path] = Table(table["kind"], table["about"])
        for key, about in table["columns"].items():
            if about.get("variable") in group:
                column = decoded(group.variables[about["variable"]].values, about)
                used.add((path, key))
            else:
                text = about["dtype"] in ("str", "object") or "variable" in about
                column = blank(about.get("shape", [0]), None if text else np.dtype(about["dtype"]))
                layout["whole"] &= "variable" not in about
            arguments[path].columns[key] = column
    return arguments, used, layout["whole"]
