"""The fitted data of a format 1 trace, which has digests of its columns but no `fitted_data`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.errors import ModelError, listed, say
from ppl.graph import Array
from ppl.trace.arguments import Arguments, Table, arguments_of
from ppl.trace.provenance import digest, provenance, words_of
from ppl.trace.usage import Place, blank

if TYPE_CHECKING:
    import xarray as xr

NUMBERING = {"get_dummies", "to_dummies", "factorize", "unique", "codes", "ngroup"}
EARLIER = np.timedelta64(1001, "D")  # dates that stand in come first, so an origin in them shows


def recovered(
    trace: xr.DataTree, record: Any, model: Model
) -> tuple[Arguments, set[Place], list[str]]:
    """The arguments, in the containers that `model` has; the columns found; and those in doubt.

    The trace's other groups hold the numeric columns, and the labels given to `ppl.index`. For
    any other column, the new one stands in, repeated to the fitted length.
    """
    held, now, words = _held(trace), provenance(model)["columns"], words_of(model)
    arguments, found, doubtful = arguments_of(model), set(), list[str]()
    for path, table in arguments.items():
        columns, texts = {}, {key for key, x in table.data.items() if x.dtype.kind not in "biuf"}
        likely = texts if words & NUMBERING and not words & texts else words | {""}
        for name in (name for name in record["columns"] if f"{name}.".startswith(f"{path}.")):
            (shape, content, levels), key = record["columns"][name], name[len(path) + 1 :]
            new = table.columns.get(key)
            if (values := held.get((tuple(shape), content))) is not None:
                columns[key] = _like(new, values)
                found.add((path, key))
            elif new is None or not len(new):
                columns[key] = blank(shape, None)
            else:
                columns[key] = table.taken(np.arange(shape[0]) % len(new), 0).columns[key]
                same = now[name][2] == levels and "factorize" not in words
                if not (same or digest(columns[key]) == content) and key in likely:
                    doubtful.append(name)
                    columns[key] = columns[key] - EARLIER if new.dtype.kind == "M" else columns[key]
        if columns and table.kind == "value":
            arguments[path] = Table("numpy", {}, columns)
        elif columns:
            own = {str(key): key for key in table.about.get("keys", ())}
            keys = {"keys": [own.get(key, key) for key in columns]} if own else {}
            arguments[path] = replace(table, about=table.about | keys, columns=columns)
        elif table.kind not in ("opaque", "instant"):
            arguments[path] = Table("value", {"value": record["scalars"].get(path)})
    if doubtful and words & NUMBERING:
        raise ModelError(
            f"The model may number the values of {listed(doubtful)} by itself, and this trace "
            "does not hold the fitted ones. Give a Categorical with the fitted categories, or fit "
            "again, with ppl.index and dims=."
        )
    if doubtful:
        say(f"The trace does not hold {listed(doubtful)}, so its use is not checked in full.")
    return arguments, found, doubtful


def _held(trace: xr.DataTree) -> dict[tuple[Any, str], Array]:
    """The arrays of a trace that may have been arguments, by shape and digest."""
    groups = [node.to_dataset() for name, node in trace.children.items() if "data" in name]
    labels = {
        k: x.values for group in (trace["posterior"], *groups) for k, x in group.coords.items()
    }
    arrays = list(labels.values())
    for name, array in (item for group in groups for item in group.data_vars.items()):
        dim = str(name).removesuffix("_index")
        arrays += [
            array.values,
            *([labels[dim][array.values.astype(int)]] if dim in labels else []),
        ]
    return {(x.shape, digest(x)): x for x in arrays}


def _like(new: Any, values: Array) -> Any:
    """A column in the type of the new one. The trace holds integers and truth values as floats."""
    import pandas as pd

    if values.dtype.kind == "f" and new is not None and new.dtype.kind in "biu":
        whole = np.nan_to_num(values).astype(new.dtype)
        return whole if (whole == values).all() else values
    return pd.Series(values) if values.dtype.kind in "OU" and values.ndim == 1 else values
