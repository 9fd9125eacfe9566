"""The columns that a model uses, as a trace holds them for prediction. No others are kept."""

from __future__ import annotations

import json
import weakref
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import date
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.dsl.labels import counts_from
from ppl.dsl.tracing import sampled
from ppl.graph import Array, walk
from ppl.graph.arrays import SCATTER, TAKE
from ppl.statements import default_dims
from ppl.trace.arguments import Arguments, Table, arguments_of, called, is_sparse
from ppl.trace.provenance import digest, is_opaque, provenance, words_of

if TYPE_CHECKING:
    import xarray as xr

type Place = tuple[str, str]  # an argument's path, and the key of one of its columns

_found: weakref.WeakKeyDictionary[Model, tuple[Arguments, set[Place], bool]]
_found = weakref.WeakKeyDictionary()


def usage(model: Model) -> tuple[Arguments, set[Place], bool]:
    """The arguments, the columns that matter, and whether those alone give the same model."""
    if model not in _found:
        _found[model] = _usage(model)
    return _found[model]


def _usage(model: Model) -> tuple[Arguments, set[Place], bool]:
    """A column is unused if the function gives the very same graph with a blank in its place."""
    arguments = normalised(arguments_of(model))
    places = {(path, key): x for path, t in arguments.items() for key, x in t.columns.items()}
    used, seen, likely = set(places), evident(model, arguments), named(model, places)

    def same_without(unused: Collection[Place]) -> bool:
        try:
            return called(model, only(arguments, used - {*unused})).fingerprint == model.fingerprint
        except Exception:  # the user's code may refuse a blank column in any way
            return False

    def drop(suspects: list[list[Place]]) -> None:
        if suspects and same_without(together := [place for some in suspects for place in some]):
            used.difference_update(together)
        elif len(suspects) > 1:
            drop(suspects[::2])
            drop(suspects[1::2])

    kept = seen | likely if is_opaque(model) else seen  # a black box hides its data from the graph
    alike: dict[Any, list[Place]] = {}  # Series that share an index must lose it together
    for place in (place for place in places if place not in kept):
        alike.setdefault(digest(places[place]) if place[1][:1] == "/" else place, []).append(place)
    plain = all(type(x) is np.ndarray for x in places.values())
    drop([some for some in alike.values() if some[0] not in likely])
    for some in (some for some in alike.values() if some[0] in likely):
        drop([some])
    whole = len(used) < len(places) or (plain and not alike) or same_without(())
    return arguments, used if whole else seen | likely, whole


def named(model: Model, places: Collection[Place]) -> set[Place]:
    """The columns that are arguments of their own, or whose names are in the code."""
    words = words_of(model) | {""}
    return {place for place in places if place[1] in words}


def evident(model: Model, arguments: Arguments) -> set[Place]:
    """The columns whose values are in the graph: as they are, or scaled as part of a matrix."""
    nodes = walk(
        [*(t.log_density for t in model.terms), *(d.value for d in model.deterministics.values())]
    )
    indices = {x for node in nodes if node.op in (TAKE, SCATTER) for x in node.args[1::2]}
    arrays = [x.value for x in nodes if not x.args and x.value is not None and x not in indices]
    arrays += [item.data for item in model.observed.values()]
    exact = {_key(x) for x in arrays}
    framed = any(len(table.data) > 1 for table in arguments.values())
    scaled = {_key(_standard(column)) for x in arrays if framed and x.ndim == 2 for column in x.T}

    def is_seen(x: Any) -> bool:
        if not isinstance(x, np.ndarray) or x.dtype.kind not in "biuf":
            return False
        if x.ndim == 2 and x.size and _key(x[:, -1]) in exact:  # a narrow matrix is taken apart
            return True
        uneven = x.ndim == 1 and scaled and np.diff(x + 0.0, 2).any()  # a serial number is no trend
        return not x.any() or _key(x) in exact or bool(uneven and _key(_standard(x)) in scaled)

    found = {(path, k) for path, t in arguments.items() for k, x in t.data.items() if is_seen(x)}
    # The labels of a matrix's columns are names, as a frame's are. Coefficients go by them.
    rows = {n for item in model.observed.values() for n in item.shape}
    sizes = {n for unknown in model.unknowns.values() for n in unknown.shape}
    for path, table in arguments.items():
        axes = (k for k, n in enumerate(table.shape) if n in sizes and (k or n not in rows))
        found |= {(path, f"/{k}/0") for k in axes if f"/{k}/0" in table.columns and table.shape[1:]}
    return found


def _key(values: Array) -> tuple[Any, ...]:
    """Enough of an array to tell it from others: its shape, and an even sample of its values."""
    return values.shape, np.nan_to_num(values.flat[:: values.size // 256 + 1] + 0.0).tobytes()


def _standard(column: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.round((column - column.mean()) / column.std(), 6) if column.size else column


def only(arguments: Arguments, kept: Collection[Place]) -> Arguments:
    """The arguments with blanks for their other columns, and without their other labels."""

    def columns(path: str, table: Table) -> Iterator[tuple[str, Any]]:
        for key, x in table.columns.items():
            if (path, key) in kept or key in table.data:
                yield key, x if (path, key) in kept else blank(x.shape, x.dtype)

    return {path: replace(t, columns=dict(columns(path, t))) for path, t in arguments.items()}


def blank(shape: Any, dtype: Any) -> Any:
    import pandas as pd

    numeric = isinstance(dtype, np.dtype) and dtype.kind in "biufmM"
    return (
        np.zeros(shape, dtype if numeric else float)
        if numeric or shape[1:]
        else pd.Series([""] * shape[0])
    )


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


def places_of(arguments: Arguments) -> set[Place]:
    return {(path, key) for path, table in arguments.items() for key in table.data}


def name_of(place: Place) -> str:
    return ".".join(filter(None, place))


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
    labels = [x.astype(str) for x in labels if not (counts_from(0, x) or counts_from(1, x))]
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
                name, (values, about) = f"column_{len(arrays)}", _encoded(column)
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
                column = _decoded(group.variables[about["variable"]].values, about)
                used.add((path, key))
            else:
                text = about["dtype"] in ("str", "object") or "variable" in about
                column = blank(about.get("shape", [0]), None if text else np.dtype(about["dtype"]))
                layout["whole"] &= "variable" not in about
            arguments[path].columns[key] = column
    return arguments, used, layout["whole"]


def normalised(arguments: Arguments) -> Arguments:
    """The arguments as they would come back from a file, where intervals are text, for one."""

    def columns(table: Table) -> dict[str, Any]:
        return {
            key: x if _is_numeric(x) or is_sparse(x) else _decoded(*_encoded(x))
            for key, x in table.columns.items()
        }

    return {path: replace(table, columns=columns(table)) for path, table in arguments.items()}


def _is_numeric(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "biufmM"


def _encoded(column: Any) -> tuple[Array, dict[str, Any]]:
    """Numbers that netCDF holds as they are, and the rest as JSON."""
    import pandas as pd

    if is_sparse(column):
        return np.column_stack([*column.tocoo().coords, column.data]), {"sparse": column.shape}
    if _is_numeric(column):
        values = column.view(np.int64) if column.dtype.kind in "mM" else column
        values = values.view()
        values.flags.writeable = False  # it is the model's own, and may be too large to copy
        return values, {"dtype": str(column.dtype)}
    about: dict[str, Any] = {"ordered": getattr(column.dtype, "ordered", None)}
    if about["ordered"] is None:
        flat = column if column.ndim == 1 else pd.Series(column.ravel())
        try:
            codes, levels = flat.factorize()
        except TypeError:  # lists, which cannot be hashed
            codes, levels = flat.map(str).factorize()
    else:
        codes, levels = column.cat.codes.to_numpy(), column.cat.categories
    about["dtype"] = "date" if levels.inferred_type == "date" else str(levels.dtype)
    about["levels"] = [x if isinstance(x, int | float) else str(x) for x in levels.tolist()]
    return codes.reshape(column.shape), about


def _decoded(values: Array, about: dict[str, Any]) -> Any:
    import pandas as pd

    if "sparse" in about:
        from scipy import sparse

        places = tuple(values[:, :-1].T.astype(int))
        return sparse.csr_array((values[:, -1], places), tuple(about["sparse"]))
    dtype = about["dtype"]
    if "levels" not in about:
        return values.astype(dtype)
    levels = pd.Index(about["levels"])
    if dtype == "date":
        levels = pd.Index([date.fromisoformat(text[:10]) for text in levels])
    elif dtype.startswith(("datetime", "timedelta", "period")):
        levels = pd.Index(about["levels"], dtype=dtype)
    if about["ordered"] is not None:
        return pd.Series(pd.Categorical.from_codes(values, levels, about["ordered"]))
    column = pd.Series(levels).reindex(values.ravel()).reset_index(drop=True)
    return column if values.ndim == 1 else column.to_numpy().reshape(values.shape)
