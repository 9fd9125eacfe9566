"""The fitted arguments followed by new ones, as arguments for one call of the model function."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.dsl import Model
from ppl.dsl.labels import Labels, counts_from
from ppl.dsl.tracing import Replay
from ppl.errors import ModelError
from ppl.graph import Array
from ppl.trace.arguments import Arguments, Table, called, is_sparse
from ppl.trace.fitted_data import Place, blank, name_of

type Sizes = tuple[int, int]  # how many rows a table had in the fit, and how many it has now


@dataclass(frozen=True)
class Join:
    """Tables of the same sizes are taken to have the same rows, and are joined together.

    Tables that begin with their fitted rows are already joined, and stay as they are.
    """

    given: Model
    arguments: Arguments
    rows: dict[
        str, tuple[int, Sizes]
    ]  # the axis and the sizes of each table of rows that was joined
    in_place: (
        dict[str, tuple[int, Table]] | None
    )  # each changed table after its fitted one, if as long
    counts: dict[str, Sizes]  # the scalars that give their number
    settings: list[str]  # the other arguments that have changed
    labels: dict[str, Labels]
    stacked: set[str]  # dimensions with a joined table of their own, which has a row for each label
    changed: list[str]  # the columns that do not begin as they did
    kept: list[str]  # and those that do, without merely counting

    @property
    def sizes(self) -> set[Sizes]:
        return {sizes for _, sizes in self.rows.values()}

    def model(self, order: Callable[[Array, Array], Array] = np.append) -> Model:
        """The model on the rows that `order` makes of the fitted rows' and new rows' numbers."""
        chosen = {(n, m): order(np.arange(n), n + np.arange(m)) for n, m in self.sizes}
        arguments = dict(self.arguments)
        for path, (axis, sizes) in self.rows.items():
            arguments[path] = arguments[path].taken(chosen[sizes], axis)
        for path, sizes in self.counts.items():
            arguments[path] = Table("value", {"value": len(chosen[sizes])})
        later = {len(rows): rows >= n for (n, _), rows in chosen.items()}
        return called(self.given, arguments, Replay(self.labels, later=later))

    def mixed(self) -> Model:
        """The model with a random half of the fitted rows replaced by the new ones."""
        if self.in_place is None:
            raise ModelError("The new rows are not as many as the fitted ones.")
        arguments = dict(self.arguments)
        for path, (axis, table) in self.in_place.items():
            n = table.shape[axis] // 2
            half = np.random.default_rng(0).permutation(n) % 2
            taken = table.taken(np.arange(n) + n * half, axis)
            arguments[path] = replace(
                taken, columns=table.taken(np.arange(n), axis).columns | taken.data
            )
        labels = {dim: x for dim, x in self.labels.items() if dim not in self.stacked}
        return called(self.given, arguments, Replay(labels))


def join(
    old: Model,
    fitted: Arguments,
    used: Collection[Place],
    given: Model,
    new: Arguments,
    always: bool,
) -> Join:
    """`always` joins even tables that begin with their fitted rows."""
    groups: dict[Sizes, dict[str, int]] = {}
    for path in (path for path in new if path in fitted):
        a, b = fitted[path].shape, new[path].shape
        if a and len(a) == len(b) and "instant" not in (fitted[path].kind, new[path].kind):
            axis = next((k for k in range(len(a)) if a[k] != b[k]), 0)
            groups.setdefault((a[axis], b[axis]), {})[path] = axis
    arguments, rows, stacked, changed, kept = (
        dict(new),
        dict[str, Any](),
        dict[str, Array](),
        [],
        [],
    )
    in_place, alike = dict[str, tuple[int, Table]](), True
    lengths = {n for item in old.observed.values() for n in item.shape} | {
        max(groups, default=[0])[0]
    }
    compared = {path for group in groups.values() for path in group}
    settings = [
        path
        for path in new
        if path in fitted and path not in compared and not _same(fitted[path], new[path])
    ]
    for (n, m), group in groups.items():
        states = {
            name_of((path, key)): _state(column, new[path].columns.get(key))
            for path in group
            for key, column in fitted[path].columns.items()
            if (path, key) in used
        }
        found = set(states.values())
        # Missing rows alone are not the history, nor are more rows of which nothing is known.
        unknown = "kept" not in found and ("missing" in found or (n != m and not found))
        if not (m < n or unknown or "changed" in found or (always and n in lengths)):
            arguments |= {path: _in_order(fitted[path], new[path], used, path) for path in group}
            continue
        dims = [dim for dim, x in old.coords.items() if len(x.values) == n and dim in given.coords]
        indexed = any(
            key[:1] == "/" and (path, key) in used for path in group for key in fitted[path].columns
        )
        if n not in lengths and not (dims or indexed):
            settings += [path for path in group if not _same(fitted[path], new[path])]
            continue
        changed += [name for name, state in states.items() if state == "changed"]
        kept += [name for name, state in states.items() if state == "kept"]
        tables, alike = {path: new[path] for path in group}, alike and n == m
        added = np.arange(m) if n in lengths else _unseen(fitted, tables, used)
        for dim in dims:
            codes = old.constant_data.get(f"{dim}_index", ())
            if len(given.coords[dim].values) == m and np.size(codes) != n:
                stacked[dim] = given.coords[dim].values[added]
        outcomes = [
            p
            for p in settings
            if n in lengths and new[p].about == {"value": None} and n in fitted[p].shape
        ]
        settings = [path for path in settings if path not in outcomes]
        axes = group | {path: fitted[path].shape.index(n) for path in outcomes}
        for path, axis in axes.items():
            more = new[path].taken(added, axis) if path in group else Table("absent")
            arguments[path] = _joined(path, fitted[path], more, axis, len(added), used)
            if n == m:
                whole = len(added) == m
                in_place[path] = (
                    axis,
                    arguments[path]
                    if whole
                    else _joined(path, fitted[path], new[path], axis, m, used),
                )
        arguments |= _with_one_index(
            {path: arguments[path] for path in axes}, fitted, tables, added
        )
        rows |= {path: (axis, (n, m)) for path, axis in axes.items() if n in lengths}
    scalars = {
        path: (fitted[path].about.get("value"), t.about.get("value"))
        for path, t in new.items()
        if path in fitted
    }
    counts = {path: x for path, x in scalars.items() if {*map(type, x)} == {int} and x in groups}
    absent = [p for p in settings if new[p].about == {"value": None} and fitted[p].shape]
    settings = [path for path in settings if path not in counts and path not in absent]
    counts = {path: x for path, x in counts.items() if x in {sizes for _, sizes in rows.values()}}
    labels = _labels(old, given, stacked)
    return Join(
        given,
        arguments,
        rows,
        in_place if alike else None,
        counts,
        settings,
        labels,
        set(stacked),
        changed,
        kept,
    )


def _labels(old: Model, given: Model, stacked: dict[str, Array]) -> dict[str, Labels]:
    """The labels that `ppl.index` puts first. Sorted numbers and dates keep their own order."""
    found = {}
    for dim in old.coords.keys() & given.coords.keys():
        fitted, united = old.coords[dim], old.coords[dim].followed_by(given.coords[dim])
        if dim in stacked:
            found[dim] = replace(fitted, values=np.append(fitted.values, stacked[dim]))
        elif fitted.values.dtype.kind == "U" or not fitted.index.is_monotonic_increasing:
            found[dim] = replace(united, values=fitted.values)
    return found


def _same(a: Table, b: Table) -> bool:
    if a.kind == "opaque" or b.kind == "opaque":
        return a.kind == b.kind
    pairs = [(x, b.columns.get(key)) for key, x in a.data.items()]
    x, y = a.about.get("value"), b.about.get("value")
    return (
        a.shape == b.shape
        and (x == y or (x != x and y != y))
        and all(_state(*pair) in ("kept", "counts") for pair in pairs)
    )


def _state(fitted: Any, new: Any) -> str:
    """How a new column stands to the fitted one. Only their common rows are compared."""
    import pandas as pd

    if new is None:
        return "absent"
    common = tuple(slice(min(sizes)) for sizes in zip(fitted.shape, new.shape, strict=True))
    if is_sparse(fitted) or is_sparse(new):
        return "changed" if (fitted[common] != new[common]).sum() else "kept"
    a, b = np.asarray(fitted)[common], np.asarray(new)[common]
    if pd.isna(b).all():
        return "missing"
    if (a.dtype.kind in "mM") != (b.dtype.kind in "mM") or not (
        (a == b) | (pd.isna(a) & pd.isna(b))
    ).all():
        return "changed"
    return "counts" if a.ndim == 1 and (counts_from(0, a) or counts_from(1, a)) else "kept"


def _in_order(fitted: Table, new: Table, used: Collection[Place], path: str) -> Table:
    """A frame with its columns in their fitted order."""
    if "keys" not in new.about:
        return new
    keys = dict(zip(new.data, new.about["keys"], strict=True))
    order = [key for key in dict.fromkeys([*fitted.data, *new.columns]) if key in new.columns]
    about = new.about | {"keys": [keys[key] for key in order if key in keys]}
    return Table(new.kind, about, {key: new.columns[key] for key in order})


def _unseen(fitted: Arguments, new: Arguments, used: Collection[Place]) -> Array:
    """The rows of a table of groups that the fitted table does not have."""

    def rows(tables: Arguments) -> list[str]:
        shared = [(p, k) for p in new for k in new[p].columns if (p, k) in used]
        columns = (np.asarray(tables[path].columns[key]).tolist() for path, key in shared)
        return list(map(repr, zip(*columns, strict=True)))

    before, count = rows(fitted), len(next(iter(next(iter(new.values())).data.values())))
    seen = set(before) if len(set(before)) == len(before) else set()  # else a row names no group
    return np.flatnonzero([row not in seen for row in rows(new)]) if before else np.arange(count)


def _joined(
    path: str, fitted: Table, new: Table, axis: int, count: int, used: Collection[Place]
) -> Table:
    """One table after the other. An outcome that the new one lacks is missing in its rows."""
    import pandas as pd

    columns = {}
    for key in {**fitted.data, **new.data}:
        a, b = fitted.data.get(key), new.data.get(key)
        a = blank(fitted.shape, b.dtype) if a is None else a  # type: ignore[union-attr]
        if b is None:
            shape = (*a.shape[:axis], count, *a.shape[axis + 1 :])
            b = np.full(shape, np.nan) if (path, key) in used else blank(shape, a.dtype)
        if np.delete(a.shape, axis).tolist() != np.delete(b.shape, axis).tolist() or is_sparse(
            a
        ) != is_sparse(b):
            raise ModelError(
                f"{path} has shape {b.shape}, and had {a.shape} in the fit, so its rows cannot "
                "follow the fitted ones. Give the fitted columns; or, for a matrix of distances or "
                "neighbours, the fitted rows and columns followed by the new ones."
            )
        if is_sparse(a):
            from scipy import sparse

            columns[key] = (sparse.hstack if axis else sparse.vstack)([a, b], format="csr")
        elif a.ndim > 1:
            columns[key] = np.concatenate([a, b], axis)
        else:
            both = pd.concat([pd.Series(a), pd.Series(b)], ignore_index=True)
            if hasattr(a, "cat"):  # the fitted categories keep their codes
                others = pd.Series(b).astype("category").cat.categories
                levels = a.cat.categories.append(others[~others.isin(a.cat.categories)])
                both = pd.Series(pd.Categorical(both.astype(object), levels, a.cat.ordered))
            columns[key] = both.to_numpy() if both.dtype.kind in "biuf" else both
    for key in (key for key in fitted.columns if key not in fitted.data):
        along = key.startswith(f"/{axis}/")
        if not along or key in new.columns:
            parts = [fitted.columns[key], *([new.columns[key]] if along else [])]
            columns[key] = pd.concat(map(pd.Series, parts), ignore_index=True)
    keys = {str(key): key for table in (fitted, new) for key in table.about.get("keys", ())}
    about = fitted.about | (
        {"keys": [keys.get(key, key) for key in columns if key[:1] != "/"]} if keys else {}
    )
    return Table(fitted.kind, about, columns)


def _with_one_index(
    joined: Arguments, fitted: Arguments, new: Arguments, added: Array
) -> Arguments:
    """Give pandas tables one index. Numbers that only count rows never name a fitted row."""
    frames = {path: table for path, table in joined.items() if table.kind == "pandas"}
    index = {k: x for table in frames.values() for k, x in table.columns.items() if k[:1] == "/"}
    for path in (path for path in frames if path in new and not index):
        n, key = fitted[path].shape[0], "/0/0"
        before = fitted[path].columns.get(key, np.arange(n))
        after = new[path].taken(added, 0).columns.get(key, np.arange(len(added)))
        if before.dtype.kind == after.dtype.kind == "i":
            clash = np.isin(after, before).any()
            index[key] = np.append(
                before, before.max() + 1 + np.arange(len(added)) if clash else after
            )
    return {path: replace(table, columns=table.data | index) for path, table in frames.items()}
