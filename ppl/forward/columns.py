"""A new table beside a fitted one: their columns compared, lined up, and put end to end."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.dsl.labels import counts
from ppl.errors import ModelError, listed
from ppl.graph.expr import is_sparse
from ppl.trace.arguments import Arguments, Table
from ppl.trace.usage import blank


def state(fitted: Any, new: Any) -> str:
    """How a new column stands to the fitted one, in the rows that both have.

    It is "absent", all "missing", "changed", or as it was: "kept", unless it only "counts" rows.
    """
    import pandas as pd

    if new is None:
        return "absent"
    common = tuple(slice(min(sizes)) for sizes in zip(fitted.shape, new.shape, strict=True))
    if is_sparse(fitted) or is_sparse(new):
        return "changed" if (fitted[common] != new[common]).sum() else "kept"
    a, b = np.asarray(fitted)[common], np.asarray(new)[common]
    if pd.isna(b).all() and not pd.isna(a).all():
        return "missing"
    present = ~pd.isna(a)
    comparable = (a.dtype.kind in "mM") == (b.dtype.kind in "mM") and (pd.isna(b) != present).all()
    if not (comparable and (a[present] == b[present]).all()):
        return "changed"
    return "counts" if a.ndim == 1 and counts(a) else "kept"


def aligned(path: str, fitted: Table | None, new: Table) -> Table:
    """A table with its named columns in their fitted order, be they a frame's or a matrix's."""
    if fitted is None:
        return new
    if "keys" in new.about:
        keys = dict(zip(new.data, new.about["keys"], strict=True))
        order = [key for key in dict.fromkeys([*fitted.data, *new.columns]) if key in new.columns]
        about = new.about | {"keys": [keys[key] for key in order if key in keys]}
        return Table(new.kind, about, {key: new.columns[key] for key in order})
    for axis in range(len(new.shape)) if len(new.shape) > 1 else ():
        before, now = (list(x.columns.get(f"/{axis}/0", ())) for x in (fitted, new))
        if before != now and len(before) == len(now):
            if set(before) == set(now):
                new = new.taken(np.array(list(map(now.index, before))), axis)
            elif axis and isinstance(before[0], str):
                raise ModelError(
                    f"The columns of {path} were {listed(before)} in the fit, and are now "
                    f"{listed(now)}. Give it the fitted columns."
                )
    return new


def concatenated(
    path: str, fitted: Table, new: Table, axis: int, count: int, used: Collection[str]
) -> Table:
    """`count` new rows after the fitted ones. A used column that they lack is missing in them."""
    columns = {}
    for key in {**fitted.data, **new.data}:
        a, b = fitted.data.get(key), new.data.get(key)
        a = blank(fitted.shape, new.data[key].dtype) if a is None else a
        shape = (*a.shape[:axis], count, *a.shape[axis + 1 :])
        if b is None:
            b = np.full(shape, np.nan) if key in used else blank(shape, a.dtype)
        if b.shape != shape:
            raise ModelError(
                f"{path} has shape {b.shape}, and had {a.shape} in the fit. Give a matrix of "
                "distances or neighbours as the fitted rows and columns, followed by the new ones."
            )
        columns[key] = _end_to_end(a, b, axis)
    for key, labels in fitted.columns.items():
        if key not in fitted.data and not key.startswith(f"/{axis}/"):
            columns[key] = labels
        elif key not in fitted.data and key in new.columns:
            columns[key] = _end_to_end(labels, new.columns[key], 0)
    keys = {str(key): key for table in (fitted, new) for key in table.about.get("keys", ())}
    about = {"keys": [keys[key] for key in columns if key in keys]} if keys else {}
    return Table(fitted.kind, fitted.about | about, columns)


def _end_to_end(a: Any, b: Any, axis: int) -> Any:
    import pandas as pd

    if is_sparse(a) or is_sparse(b):
        from scipy import sparse

        both = (sparse.hstack if axis else sparse.vstack)(
            [sparse.csr_array(x) for x in (a, b)], "csr"
        )
        return both if is_sparse(a) else both.toarray()
    if a.ndim > 1:
        return np.concatenate([a, b], axis)
    both = pd.concat([pd.Series(a), pd.Series(b)], ignore_index=True)
    if hasattr(a, "cat"):  # the fitted categories keep their codes
        others = pd.Series(b).astype("category").cat.categories
        levels = a.cat.categories.append(others[~others.isin(a.cat.categories)])
        return pd.Series(pd.Categorical(both.astype(object), levels, a.cat.ordered))
    return both.to_numpy() if isinstance(both.dtype, np.dtype) and both.dtype != object else both


def with_one_index(joined: Arguments, fitted: Arguments, new: Arguments) -> Arguments:
    """Joined pandas tables, with one index. New rows whose numbers are taken get further ones."""
    frames = {path: table for path, table in joined.items() if table.kind == "pandas"}
    index = {k: x for t in frames.values() for k, x in t.columns.items() if k not in t.data}
    for path in (path for path in frames if new[path].shape and not index):
        before, after = (
            t.columns.get("/0/0", np.arange(t.shape[0])) for t in (fitted[path], new[path])
        )
        if before.dtype.kind == after.dtype.kind == "i":
            further = before.max() + 1 + np.arange(len(after))
            index["/0/0"] = np.append(before, further if np.isin(after, before).any() else after)
    return {path: replace(table, columns=table.data | index) for path, table in frames.items()}
