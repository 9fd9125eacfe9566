"""The fitted data of a format 1 trace, which has digests of its columns but no `fitted_data`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.errors import ModelError, listed, say
from ppl.trace.arguments import Arguments, Table, arguments_of
from ppl.trace.fitted_data import Place, blank, name_of
from ppl.trace.provenance import digest, provenance, words_of

if TYPE_CHECKING:
    import xarray as xr

NUMBERING = {"get_dummies", "to_dummies", "factorize", "unique", "codes", "ngroup"}


def recovered(trace: xr.DataTree, record: Any, model: Model) -> tuple[Arguments, set[Place]]:
    """The arguments, in the containers that `model` has, and which of their columns were found.

    The trace's other groups hold the numeric columns, and the labels given to `ppl.index`. For
    any other column, the new one stands in, repeated to the fitted length.
    """
    import pandas as pd

    groups = [node.to_dataset() for name, node in trace.children.items() if "data" in name]
    labels = {**trace["posterior"].coords, **{k: x for g in groups for k, x in g.coords.items()}}
    held = [x.values for x in labels.values()]
    for label, array in (item for group in groups for item in group.data_vars.items()):
        dim = str(label).removesuffix("_index")
        held += [array.values, *([labels[dim].values[array.values]] if dim in labels else [])]
    by_digest = {(x.shape, digest(x)): x for x in held}
    arguments, found, doubtful = arguments_of(model), set(), list[str]()
    now, words = provenance(model)["columns"], words_of(model)
    for path, table in arguments.items():
        names = [
            name
            for name in record["columns"]
            if path in (name, name[: len(path) + 1][:-1]) and name[len(path) :][:1] in ("", ".")
        ]
        if table.kind != "opaque" and not names:
            dated = table.kind == "instant"
            arguments[path] = (
                table if dated else Table("value", {"value": record["scalars"].get(path)})
            )
        columns = {}
        for name in names:
            shape, content, levels = record["columns"][name]
            key = name[len(path) + 1 :]
            new, x = table.columns.get(key), by_digest.get((tuple(shape), content))
            if x is not None:
                found.add((path, key))
                whole = x.dtype.kind == "f" and new is not None and new.dtype.kind in "biu"
                x = x.astype(new.dtype) if whole and (x == x.astype(new.dtype)).all() else x  # type: ignore[union-attr]
                columns[key] = pd.Series(x) if x.dtype.kind in "OU" and x.ndim == 1 else x
            elif new is None or not len(new):
                columns[key] = blank(shape, None)
            else:
                columns[key] = table.taken(np.arange(shape[0]) % len(new), 0).columns[key]
                differs = (
                    now[name][1] != content if "factorize" in words else now[name][2] != levels
                )
                doubtful += [name_of((path, key))] if differs and (not key or key in words) else []
        if names:
            own = {str(key): key for key in table.about.get("keys", ())}
            about = table.about | ({"keys": [own.get(key, key) for key in columns]} if own else {})
            arguments[path] = (
                Table("numpy", {}, columns)
                if table.kind == "value"
                else replace(table, about=about, columns=columns)
            )
    if doubtful and words & NUMBERING:
        raise ModelError(
            f"The model may number the values of {listed(doubtful)} by itself, and this trace "
            "does not hold the fitted ones. Give a Categorical with the fitted categories, or fit "
            "again, with ppl.index and dims=."
        )
    if doubtful:
        say(f"The trace does not hold {listed(doubtful)}, so its use is not checked.")
    return arguments, found
