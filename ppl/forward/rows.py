"""Other rows than those of the fit. Calling the function on more rows shows how it uses them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ppl.dsl import Model
from ppl.dsl.labels import counts_from
from ppl.errors import ModelError, listed, say
from ppl.forward.columns import ALTERNATING, numbers_itself
from ppl.forward.fit import Fit, View, among, crop, difference, ends_with, unknown_shapes
from ppl.forward.tables import STEPS, extremes_of, retraced, spread_of, taken_from
from ppl.graph import Array
from ppl.trace import provenance
from ppl.trace.provenance import columns_of, digest, plain

ADDED = 2  # rows that a probe adds: copies of the first and the last, or made-up values
ADVICE = (
    "To forecast, give the history followed by missing rows. To match entries by label and draw "
    "new ones from the prior, use ppl.index and dims=."
)


class Rows:
    """A model's arguments, against the digests of those that were fitted."""

    def __init__(self, model: Model, fit: Fit) -> None:
        self.model, self.fit = model, fit
        self.scalars: dict[str, Any] = {}
        self.tables = provenance.arguments_of(model, self.scalars)
        self.columns = {key: columns_of(key, table) for key, table in self.tables.items()}
        self.before: dict[str, list[int]] = {}  # the shape that each table's columns had
        self.longer: set[str] = set()  # tables that go on after their fitted values
        self.changed: set[str] = set()  # columns that do not begin with their fitted values
        identified, blank = False, set()
        for key, columns in self.columns.items():
            for name in columns.keys() & fit.record["columns"].keys():
                self.before[key], content, _ = fit.record["columns"][name]
                values = plain(columns[name])
                if digest(crop(values, self.before[key])) == content:
                    self.longer |= {key} if [*values.shape] != self.before[key] else set()
                    identified |= not (counts_from(0, values) or counts_from(1, values))
                elif values.dtype.kind == "f" and np.isnan(values).all():
                    blank.add(name)
                else:
                    self.changed.add(name)
        self.changed |= set() if identified else blank  # missing rows alone are not the history
        if not self.before:  # the data did not come by the arguments
            given = [o.name for o in model.observed.values() if not o.to_predict]
            self.changed = {name for name in given if not self.begins_as_fitted(name)}
        self.other = {key for key in self.tables if self.changed & self.columns[key].keys()}

    def begins_as_fitted(self, outcome: str) -> bool:
        shape, content = self.fit.record["outcomes"].get(outcome, ((), None))
        return bool(digest(crop(self.model.observed[outcome].data, shape)) == content)

    def require_sizes(self, model: Model) -> None:
        """Without labels, an unknown changes its size only in a forecast, or with its codes."""
        for name, shape in unknown_shapes(model).items():
            for axis, dim in enumerate(model.unknowns[name].dims):
                now, then = shape[axis], self.fit.posterior.sizes.get(dim, shape[axis])
                forecast = now > then and self.fit.known and not self.changed
                unlabelled = now != then and self.fit.by_position(model, dim)
                if unlabelled and not (forecast or self._follows_codes(name, axis)):
                    raise ModelError(
                        f"{name} has {now} entries along {dim!r}, and had {then} in the fit. "
                        + ADVICE
                    )

    def _follows_codes(self, name: str, axis: int) -> bool:
        """Whether an axis is as long as `codes.max() + 1`, and its entries are used one by one."""
        unknown = self.model.unknowns[name]
        for key, columns in self.columns.items():
            for column in columns.keys() & self.changed:
                if (codes := plain(columns[column])).dtype.kind in "iu" and codes.ndim == 1:
                    raised = {column: np.append(codes[:-1], codes.max(initial=0) + 3)}
                    probe = self._traced({key: np.arange(len(codes))}, {}, raised)
                    if probe and probe.unknowns[name].shape[axis] == unknown.shape[axis] + 3:
                        return not provenance.is_coupled(probe, unknown.dims[axis])
        return False

    def require_other_data(self) -> None:
        """The model is not the fitted one. Refuse it if its arguments do not explain that."""
        then, now = self.fit.record, provenance.provenance(self.model)
        alike = all(then[key] == now[key] for key in ("columns", "scalars", "outcomes", "labels"))
        if alike and then["columns"] and then["code"] == now["code"] and self.fit.comparable:
            raise ModelError(
                f"The trace comes from another model: on the same data, {self.model.name} now "
                "gives other densities. Has a value that it reads from outside changed? Fit it "
                "again; or, if its unknowns mean what they did, pass check=False."
            )

    def check(self, names: Sequence[str]) -> None:
        """Refuse data on which these statements would not mean what they did in the fit."""
        view = self._arrays(self.model, names)
        if not self.changed and self._check_history(names):
            return
        sizes = {
            key: (len(table), self.before.get(key, [None])[0]) for key, table in self.tables.items()
        }
        for size, before in dict.fromkeys(sizes[key] for key in sorted(self.other | self.longer)):
            group = {key for key in sizes if sizes[key] in ((size, before), (size, None))}
            if size:
                self._check_rows(group, size, size == before, view)
        if self.changed and not self.before:
            self._require_unpaired(None, max(map(np.size, view.values()), default=0))

    def _arrays(self, model: Model, names: Sequence[str]) -> View:
        return {key: x for key, x in self.fit.view(model, names).items() if x.ndim}

    def _check_history(self, names: Sequence[str]) -> bool:
        """Cut a forecast back to the rows of the fit, which must stay as they were."""
        shapes = {key: self.before[key] for key in self.longer}
        rows = {k: tuple(map(slice, s)) if s[1:] else np.arange(s[0]) for k, s in shapes.items()}
        counts = {k: n for k, n in self.fit.record["scalars"].items() if type(n) is int}
        for scalars in ({}, counts):
            past = self._traced(rows, scalars) if rows or scalars else None
            if past and _outcome_shapes(past) != _outcome_shapes(self.model):
                view = self._arrays(past, names)
                self._require_unscaled(view, self.model, True, "")
                return not difference(view, self.fit.view(self.model, names))  # or it sorts them
        return not self.longer

    def _check_rows(self, group: set[str], size: int, as_many: bool, view: View) -> None:
        counts = {k: n + ADDED for k, n in self.scalars.items() if type(n) is int and n == size}
        attempts = [(k, n) for n in ({}, counts) for k in (group, group & self.other, self.other)]
        for keys, scalars in attempts:
            rows = {key: np.r_[: len(self.tables[key]), 0, -1] for key in keys}
            if keys and (copied := self._traced(rows, scalars)):
                break
        else:
            self._require_unpaired(None, size)
            names = listed(sorted(group), 4)
            say(f"Could not check whether the model scales {names} by its own rows.")
            return
        self._require_unpaired(copied, size)
        larger = self.fit.view(copied, [name for name, _ in view])
        sorts = bool(difference(view, larger)) and among(view, larger)
        if as_many:  # the columns that are as they were have the statistics that they had
            view = {k: x if sorts else crop(larger.get(k, x), x.shape) for k, x in view.items()}
        else:
            self._require_unscaled(view, copied, sorts, "")
        columns = {
            name: column
            for key in keys
            for name, column in self.columns[key].items()
            if name in self.changed or not (as_many and name in self.fit.record["columns"])
        }
        extremes = {name: extremes_of(plain(column)) for name, column in columns.items()}

        def unscaled(new: Mapping[str, Array]) -> bool:
            probe = self._traced(rows, scalars, new)
            if not probe or unknown_shapes(probe) != unknown_shapes(copied):
                return False
            if len(new) == 1:
                self._require_unscaled(view, probe, sorts, f" of {listed(new)}")
            return not self._rescaled(view, probe, sorts)

        for i in range(max(map(len, extremes.values()), default=0)):
            _failing({name: x[i] for name, x in extremes.items() if i < len(x)}, unscaled)
        for name in self._maybe_numbered(columns, keys, scalars):
            self._require_same_levels(name, columns[name], copied, (rows, scalars))
        fixed = unknown_shapes(copied) == unknown_shapes(self.model)
        per_row = _outcome_shapes(copied) != _outcome_shapes(self.model)
        if fixed and per_row and not (sorts or as_many) and self._looks_back(keys, [-1, 0]):
            say(
                "These rows depend on the rows before them, and are taken as a new series. To "
                "forecast, give the history followed by missing rows."
            )

    def _rescaled(self, view: View, probe: Model, sorts: bool) -> str | None:
        larger = self.fit.view(probe, [name for name, _ in view])
        moved = among(view, larger) if sorts else ends_with(view, larger)
        return None if moved else difference(view, larger)

    def _require_unscaled(self, view: View, probe: Model, sorts: bool, column: str) -> None:
        if changed := self._rescaled(view, probe, sorts):
            raise ModelError(
                f"Adding rows{column} changes {changed} in the other rows, as x - x.mean() or "
                "len(x) would, so these rows would be scaled differently from those of the fit. "
                "Compute such statistics once, outside the function, and pass them as arguments."
            )

    def _require_unpaired(self, copied: Model | None, size: int) -> None:
        """Refuse an unknown that has an entry for each row, if these are other rows."""
        for unknown in self.model.unknowns.values() if self.changed else ():
            grown = unknown_shapes(copied or self.model).get(unknown.name, ())
            for dim, n, m in zip(unknown.dims, unknown.shape, grown, strict=False):
                if self.fit.by_position(self.model, dim) and (m > n if copied else n == size):
                    raise ModelError(
                        f"{unknown.name} has an entry for each row, and the rows of "
                        f"{listed(sorted(self.changed), 4)} are not those of the fit. {ADVICE}"
                    )

    def _maybe_numbered(self, columns: Mapping[str, Any], keys: set[str], counts: Any) -> list[str]:
        """The changed columns, less those that mean the same after a spread of made-up rows."""
        values = {k: x for k in columns if k in self.changed and (x := plain(columns[k])).ndim == 1}
        spreads = {k: s for k, x in values.items() if len(s := spread_of(x)) == len(STEPS)}
        rows = {key: np.r_[0 * STEPS, : len(self.tables[key])] for key in keys}
        traced = partial(self._traced, rows, {k: self.scalars[k] + len(STEPS) for k in counts})
        if not (base := spreads and traced()):
            return [*values]
        names = [*base.observed, *base.deterministics]
        own = {key: x[len(STEPS) :] for key, x in self._arrays(base, names).items()}

        def unmoved(way: int, some: Mapping[str, Array]) -> bool:
            probe = traced({k: np.append(s[::way], values[k]) for k, s in some.items()})
            view = probe and self.fit.alike(probe, base) and self.fit.view(probe, names)
            return bool(view and ends_with(own, view))

        moved = _failing(spreads, lambda some: unmoved(1, some) and unmoved(-1, some))
        return [name for name in values if name in moved or name not in spreads]

    def _require_same_levels(
        self, name: str, column: Any, copied: Model, probe: tuple[Any, Any]
    ) -> None:
        """Refuse categories that the function numbers by itself, if they are not as they were."""
        spread = spread_of(values := plain(column))
        same = provenance.levels_digest(column) == self.fit.record["columns"][name][-1]
        error = ModelError(
            f"The model numbers the values in {name} by itself, or counts from the first, and not "
            "as in the fit. Use ppl.index and dims= to match them by label, give pd.get_dummies "
            "a Categorical with the fitted categories, or pass the origin as an argument."
        )
        counts = dict.fromkeys(probe[1], len(ALTERNATING))
        # A zero in one row may hide the codes, and two near dates may share a month.
        for row, others in (0, values), (len(values) // 2, spread), (-1, spread[::-1]):
            copies = partial(self._traced, dict.fromkeys(probe[0], 0 * ALTERNATING + row), counts)
            if numbers_itself(self.fit, name, column, others, same, copies):
                raise error
        # If one category more changes the model, but another name for one does not, it counts them.
        more = self._traced(*probe, {name: np.concatenate([values, spread[-1:], values[-1:]])})
        if not (more and self.fit.alike(more, copied)):
            text = np.array([*map(str, both := np.append(values, values[[0, -1]]))])
            renamed = self._traced(*probe, {name: np.where(text == text[0], spread[-1], both)})
            order = np.argsort(text[:-ADDED])  # pd.factorize goes by first appearance
            moves = (self._looks_back(probe[0], x) for x in (order, order[::-1]))
            if renamed and self.fit.alike(renamed, copied) and (not same or (more and any(moves))):
                raise error

    def _looks_back(self, keys: Collection[str], first: Any) -> bool:
        """Whether the outcomes change when copies of some rows are put before the others."""
        shifted = self._traced({key: np.r_[first, : len(self.tables[key])] for key in keys}, {})
        views = (self.fit.view(m, list(m.observed)) for m in (self.model, shifted or self.model))
        return not ends_with(*views)

    def _traced(
        self, rows: Mapping[str, Any], scalars: Mapping[str, int], new: Mapping[str, Array] = {}
    ) -> Model | None:
        """The model on some rows of its tables, with `new` columns. None if it cannot be built."""

        def change(key: str, value: Any) -> Any:
            if key in rows:
                return taken_from(key, value, rows[key], new)
            return scalars.get(key, value)

        return retraced(self.model, change)


def _failing(columns: dict[str, Array], passes: Callable[[dict[str, Array]], bool]) -> list[str]:
    """The columns that fail a test by themselves. It is tried on all at once, then on halves."""
    if passes(columns):
        return []
    halves = (dict(list(columns.items())[half::2]) for half in (0, 1))
    return [*columns] if len(columns) < 2 else [k for x in halves for k in _failing(x, passes)]


def _outcome_shapes(model: Model) -> list[tuple[int, ...]]:
    return [item.shape for item in model.observed.values()]
