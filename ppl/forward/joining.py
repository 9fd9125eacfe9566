"""The fitted arguments followed by new ones, as arguments for one call of the model function."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.distributions.base import show
from ppl.dsl import Model, Observed
from ppl.dsl.tracing import Replay
from ppl.errors import ModelError, listed, say
from ppl.forward.columns import aligned, concatenated, state, with_one_index
from ppl.graph import Array
from ppl.trace.arguments import Arguments, Table, called
from ppl.trace.usage import Place, name_of

NONE = Table("value", {"value": None})


@dataclass(frozen=True)
class Rows:
    """Tables that had as many rows as each other, and still have: they are taken to share them."""

    sizes: tuple[int, int]  # in the fit, and now
    axes: dict[str, int]  # along which each table has them
    states: dict[str, str]  # of each column that the model uses

    @property
    def have_history(self) -> bool:
        """Whether they begin with the fitted rows. Missing rows alone do not show that."""
        (n, m), found = self.sizes, set(self.states.values())
        unknown = "kept" not in found and ("missing" in found or (n != m and not found))
        return not (m < n or unknown or "changed" in found)


class Join:
    """New arguments, sorted into rows, tables of groups, and settings.

    Rows that begin with the fitted ones are already joined, and stay as they are unless `always`.
    """

    def __init__(
        self,
        old: Model,
        fitted: Arguments,
        used: Collection[Place],
        given: Model,
        new: Arguments,
        always: bool,
    ) -> None:
        self.old, self.given, self.fitted, self.used = old, given, fitted, used
        paths = [path for path in dict.fromkeys([*fitted, *new]) if path in new]
        self.new = {path: aligned(path, fitted.get(path), new[path]) for path in paths}
        self.outcomes = {  # the arguments that were an outcome's data, and now are None
            path: name
            for path, table in fitted.items()
            for name, item in old.observed.items()
            if name in given.observed and new.get(path, NONE).about == NONE.about
            if _is_data(table.columns.get("", table.about.get("value")), item)
        }
        groups = self._groups()
        lengths = {n for item in old.observed.values() for n in item.shape}
        lengths.add(max((rows.sizes[0] for rows in groups), default=0))
        self.rows = [x for x in groups if x.sizes[0] in lengths and (always or not x.have_history)]
        others = [x for x in groups if x.sizes[0] not in lengths and not x.have_history]
        self.tables = [rows for rows in others if self._is_labelled(rows)]
        self.sizes = {rows.sizes for rows in self.rows}
        self.counts = {  # the scalars that say how many rows there are
            path: sizes
            for path in fitted.keys() & new.keys()
            if (sizes := (fitted[path].about.get("value"), new[path].about.get("value")))
            in {rows.sizes for rows in groups}
            if type(sizes[0]) is int
        }
        placed = [rows for rows in groups if rows.have_history] + self.rows + self.tables
        scalars = [item.data.item() for item in old.observed.values() if not item.shape]
        observed = [path for path, x in fitted.items() if x.about.get("value", np.nan) in scalars]
        known = {*observed, *self.counts, *(path for rows in placed for path in rows.axes)}
        self.settings = [
            path for path in paths if path in fitted and path not in known and self._differs(path)
        ]
        self.stacked = {  # dimensions with a joined table of their own, with a row for each label
            dim: given.coords[dim].values[self._added(rows)]
            for rows in self.rows + self.tables
            for dim in old.coords.keys() & given.coords.keys()
            if rows.sizes == (len(old.coords[dim].values), len(given.coords[dim].values))
            if np.size(old.constant_data.get(f"{dim}_index", ())) != rows.sizes[0]
        }

        # New labels come last, but sorted numbers and dates may be a series, and stay sorted.
        shared = old.coords.keys() & given.coords.keys() - self.stacked.keys()
        united = {dim: old.coords[dim].followed_by(given.coords[dim]) for dim in shared}
        self.appended = [
            dim
            for dim, x in united.items()
            if not x.index.is_monotonic_increasing
            if x.values.dtype.kind == "U" or not old.coords[dim].index.is_monotonic_increasing
        ]
        self.sort = False  # whether those too take the function's own order

    def under_settings(self) -> Model:
        """The fitted rows under the arguments that were changed on purpose. A line names them."""
        args, options = self.given.arguments
        passed = inspect.signature(self.given.function).bind(*args, **options).arguments
        changes = {}
        for path in self.settings:
            before, after = _text(self.fitted[path]), _text(self.new[path])
            if path.partition(".")[0] not in passed:
                raise ModelError(
                    f"{path} was {before} in the fit, and is now at its default, {after}. Give it "
                    "the fitted value, or another one for a counterfactual."
                )
            changes[path] = f"{path} was {before} in the fit, and is now {after}"
        if not changes:
            return self.old
        say(f"A counterfactual: {'; '.join(changes.values())}.")
        absent = {} if self.rows else dict.fromkeys(self.outcomes, NONE)
        try:
            other = called(self.given, self.fitted | absent | {p: self.new[p] for p in changes})
        except Exception:  # the new settings may suit only the new rows
            return self.old
        same = all(u.shape == self.old.unknowns.get(k, u).shape for k, u in other.unknowns.items())
        return other if same else self.old

    @property
    def has_predictors(self) -> bool:
        """Whether the joined rows have a used column that is not an outcome's data."""
        paths = {path for rows in self.rows for path in rows.axes}
        columns = (self.fitted[path].columns[key] for path, key in self.used if path in paths)
        return not all(
            any(_is_data(x, item) for item in self.old.observed.values()) for x in columns
        )

    def columns(self, wanted: str) -> list[str]:
        """The joined columns that are in some state."""
        states = (item for rows in self.rows + self.tables for item in rows.states.items())
        return [name for name, found in states if found == wanted]

    def model(self, order: Callable[[Array, Array], Array] = np.append) -> Model:
        """The model on the rows that `order` makes of the fitted rows' and new rows' numbers."""
        arguments, later = dict(self.new), {}
        for rows in self.tables:
            arguments |= self._joined(rows, self._added(rows))
        for rows in self.rows:
            n, m = rows.sizes
            chosen, axes = order(np.arange(n), n + np.arange(m)), self._axes(rows)
            joined = self._joined(rows, np.arange(m))
            arguments |= {path: table.taken(chosen, axes[path]) for path, table in joined.items()}
            for path in (path for path, sizes in self.counts.items() if sizes == rows.sizes):
                arguments[path] = Table("value", {"value": len(chosen)})
            later[len(chosen)] = chosen >= n
        labels = {} if self.sort else {dim: self.old.coords[dim] for dim in self.appended}
        for dim, values in self.stacked.items():
            fitted = self.old.coords[dim]
            labels[dim] = replace(fitted, values=np.append(fitted.values, values))
        return called(self.given, arguments, Replay(labels, later=later))

    def mixed(self, trial: int) -> Model:
        """The model with a random half of the fitted rows replaced by the new ones."""
        arguments = dict(self.new)
        for rows in self.rows + self.tables:
            (n, m), axes = rows.sizes, self._axes(rows)
            if n != m:
                raise ModelError("The new rows are not as many as the fitted ones.")
            chosen = np.arange(n) + n * self.replaced(n, trial)
            for path, table in self._joined(rows, np.arange(m)).items():
                columns = self.fitted[path].columns | table.taken(chosen, axes[path]).data
                arguments[path] = replace(table, columns=columns)
        return called(self.given, arguments, Replay(self.old.coords))

    def replaced(self, n: int, trial: int) -> Array:
        """The half of n rows that `mixed` takes from the new ones. Every fitted category stays."""
        import pandas as pd

        rng, changed = np.random.default_rng(trial), self.columns("changed")
        half = rng.permutation(n) % 2 == 1
        order = rng.permutation(n) if trial else np.arange(n)  # so that each row gets its turn
        for path, key in (place for place in self.used if name_of(place) in changed):
            if (column := self.fitted[path].columns[key]).shape == (n,):
                first = ~pd.Series(column).iloc[order].duplicated().sort_index().to_numpy()
                half &= ~first | (2 * first.sum() > n)  # so many values are no categories
        return np.asarray(half)

    def _groups(self) -> list[Rows]:
        groups: dict[tuple[int, int], Rows] = {}
        for path in (path for path in self.new if path in self.fitted):
            before, now = self.fitted[path], self.new[path]
            a, b = before.shape, now.shape
            if a and len(a) == len(b) and "instant" not in (before.kind, now.kind):
                axis = next((k for k in range(len(a)) if a[k] != b[k]), 0)
                rows = groups.setdefault((a[axis], b[axis]), Rows((a[axis], b[axis]), {}, {}))
                rows.axes[path] = axis
                for key in (key for key in before.columns if (path, key) in self.used):
                    rows.states[name_of((path, key))] = state(
                        before.columns[key], now.columns.get(key)
                    )
        return list(groups.values())

    def _is_labelled(self, rows: Rows) -> bool:
        indexed = any(path in rows.axes and key.startswith("/") for path, key in self.used)
        return indexed or any(len(x.values) == rows.sizes[0] for x in self.old.coords.values())

    def _differs(self, path: str) -> bool:
        a, b = self.fitted[path], self.new[path]
        if "opaque" in (a.kind, b.kind) or (a.shape and b.about == NONE.about):
            return False  # an outcome, or else the fitted rows' laws will show it
        x, y = a.about.get("value"), b.about.get("value")
        if a.shape != b.shape or not (x == y or (x != x and y != y)):
            return True
        return any(state(column, b.columns.get(key)) == "changed" for key, column in a.data.items())

    def _axes(self, rows: Rows) -> dict[str, int]:
        """The tables of some rows, with the outcomes that were left out or given as None."""
        (n, m), axes = rows.sizes, dict(rows.axes)
        for path, table in self.fitted.items() if rows in self.rows else ():
            if self.new.get(path, NONE).about == NONE.about and n in table.shape:
                shape = self.given.observed[name].shape if (name := self.outcomes.get(path)) else ()
                axes |= {path: table.shape.index(n)} if m in shape or not shape else {}
        return axes

    def _added(self, rows: Rows) -> Array:
        """The new rows; but of a table of groups, only those that the fitted table lacks."""
        places = [(p, k) for p, k in self.used if p in rows.axes and k in self.new[p].columns]

        def texts(tables: Arguments) -> list[Any]:
            columns = (np.asarray(tables[path].columns[key]).tolist() for path, key in places)
            return list(map(repr, zip(*columns, strict=True)))

        if rows in self.rows or len(seen := set(texts(self.fitted))) < rows.sizes[0]:
            return np.arange(rows.sizes[1])  # a row that comes twice names no group
        return np.flatnonzero([row not in seen for row in texts(self.new)])

    def _joined(self, rows: Rows, added: Array) -> Arguments:
        joined, new = {}, {}
        for path, axis in self._axes(rows).items():
            new[path] = self.new[path].taken(added, axis) if path in rows.axes else NONE
            used = {key for other, key in self.used if other == path}
            joined[path] = concatenated(path, self.fitted[path], new[path], axis, len(added), used)
        return joined | with_one_index(joined, self.fitted, new)


def _is_data(column: Any, item: Observed) -> bool:
    values = np.asarray(column)
    return values.dtype.kind in "biuf" and np.array_equal(values, item.data, equal_nan=True)


def _text(table: Table) -> str:
    if table.kind == "value":
        return repr(table.about["value"])
    return listed((show(np.asarray(x)) for x in table.data.values()), 3)
