"""Prediction by joining: what a trace's draws mean for a model that has other data.

The function is called on the fitted rows followed by the new ones. If the fitted rows' laws are as
they were, the posterior still holds, and the new rows' law given them is the prediction.
"""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.distributions.base import show
from ppl.dsl import Model
from ppl.dsl.labels import counts_from
from ppl.dsl.tracing import Replay, Unfinished, trace
from ppl.errors import ModelError, listed, say
from ppl.forward import entries, views
from ppl.forward.entries import HISTORY
from ppl.forward.fit import Fit
from ppl.forward.joining import NONE, Join
from ppl.forward.views import Alignment, View
from ppl.trace.arguments import Arguments, Table, arguments_of, called
from ppl.trace.fitted_data import normalised


@dataclass(frozen=True)
class Reading:
    """The `model` to run, and the one whose rows and labels are `shown`, which is part of it."""

    shown: Model
    model: Model
    alignment: Alignment = field(default_factory=lambda: Alignment({}))
    conditional: frozenset[str] = frozenset()  # outcomes that share one joint law with fitted rows
    has_history: bool = True  # whether `model` has the fitted rows


def built(model: Model, fit: Fit) -> Model:
    """The model itself, unless it had too few labels to be built without the fitted ones."""
    return _relabelled(model, fit.labels) if isinstance(model, Unfinished) else model


def read(given: Model, fit: Fit, names: Sequence[str], check: bool) -> Reading:
    """How to run these statements of a model. Refuse if the trace does not apply to them."""
    if fit.is_of(given):
        fit.require_labels(given)
        return Reading(given, given)
    if not fit.record:
        say("The trace does not record its model: only names, shapes and labels are checked.")
        return _unchecked(given, fit)
    fit.require_labels(given)
    fit.require_model(given, check)
    if not (rebuilt := fit.rebuilt(given, check)):
        say("The trace lacks some of the fitted data: only code, shapes and labels are checked.")
        return _unchecked(given, fit)
    try:
        comparison = _Comparison(given, fit, names, *rebuilt)
        reading = comparison.reading()
    except ModelError:
        if check or _joint_outcomes(given, fit):
            raise
        return _unchecked(given, fit)
    comparison.require_same_history(reading)
    if check:
        entries.require_even_steps(comparison.base, fit)
    entries.require_drawable(comparison.base, given, fit, comparison.alignment.fresh)
    return reading


def _relabelled(model: Model, labels: Any) -> Model:
    return trace(model.function, *model.arguments, Replay(labels))


def _unchecked(given: Model, fit: Fit) -> Reading:
    """Match by label and position, with the fitted labels declared if the function allows it."""
    if joint := _joint_outcomes(given, fit) if fit.record else []:
        raise ModelError(
            f"{joint[0]} is drawn given its fitted rows, which the trace lacks. {HISTORY}"
        )
    shared = {dim: x for dim, x in fit.labels.items() if f"{dim}_index" in given.constant_data}
    subsets = {d: x for d, x in shared.items() if (given.coords[d].find(x) < 0).any()}
    try:
        model = _relabelled(given, subsets) if subsets else given
    except (ValueError, IndexError):  # other data comes in the order of the labels that were given
        model = given
    history = fit.record and all(map(fit.begins, model.observed.values()))
    entries.require_sizes(model, fit, may_grow=bool(history))
    entries.require_drawable(model, model, fit, {})
    return Reading(model, model)


def _joint_outcomes(model: Model, fit: Fit) -> list[str]:
    """The outcomes whose rows share a covariance, unless they begin with the fitted ones."""
    fitted = fit.record["outcomes"]
    return [
        name
        for name, item in model.observed.items()
        if entries.has_matrix(item.dist) and name in fitted and not fit.begins(item)
        if len(item.shape) == 1 or item.shape[-1] != fitted[name][0][-1]
    ]


class _Comparison:
    """The fitted model, the given one, and the two joined."""

    def __init__(
        self, given: Model, fit: Fit, names: Sequence[str], old: Model, fitted: Arguments, used: Any
    ) -> None:
        self.given, self.fit, self.old, self.fitted = given, fit, old, fitted
        self.wanted, self.names = names, list(dict.fromkeys([*names, *given.observed]))
        new, self.joint = normalised(arguments_of(given)), _joint_outcomes(given, fit)
        self.join = Join(old, fitted, used, given, new, always=bool(self.joint))
        self.reference = self._with_settings(new)

    def _with_settings(self, new: Arguments) -> Model:
        """The fitted rows under the arguments that were changed on purpose."""
        args, options = self.given.arguments
        passed = inspect.signature(self.given.function).bind(*args, **options).arguments
        outcomes = [item.data.item() for item in self.old.observed.values() if not item.shape]
        changes = {}
        for path in self.join.settings:
            before, after = (_shown(tables[path]) for tables in (self.fitted, new))
            if self.fitted[path].about.get("value", np.nan) in outcomes:
                continue
            if path.partition(".")[0] not in passed:
                raise ModelError(
                    f"{path} was {before} in the fit, and is now at its default, {after}. Give "
                    "it the fitted value, or another one for a counterfactual."
                )
            changes[path] = f"{path} was {before} in the fit, and is now {after}"
        if not changes:
            return self.old
        say(f"A counterfactual: {'; '.join(changes.values())}.")
        try:
            absent = {} if self.join.rows else dict.fromkeys(self.join.outcomes, NONE)
            other = called(self.given, self.fitted | absent | {path: new[path] for path in changes})
        except Exception:  # the new settings may suit only the new rows
            return self.old
        same = all(u.shape == self.old.unknowns.get(k, u).shape for k, u in other.unknowns.items())
        return other if same else self.old

    @property
    def _changed(self) -> str:
        return (
            f" (of {listed(self.join.columns('changed'), 4)})"
            if self.join.columns("changed")
            else ""
        )

    def reading(self) -> Reading:
        try:
            joined = self.join.model()
        except Exception as error:  # the user's code may fail in any way
            return self._in_place(
                f"{self.given.name} fails on the fitted rows followed by these{self._changed}. "
                "Give it the fitted "
                "columns, and match categories with ppl.index and dims=, or with a Categorical "
                f"that has the fitted ones. It says: {error}"
            )
        entries.require_sizes(joined, self.fit, may_grow=True)
        self._test_at(joined, self._fresh(joined))
        before, whole = self._view(self.reference), self._view(joined)
        changed = self.alignment.differences(before, whole)
        moved = dict.fromkeys(name for name, _ in changed)
        if not (self.join.rows or self.join.tables):  # the history, with perhaps more rows
            if changed and not views.are_shuffled([before], whole, moved):
                raise ModelError(self._why(*changed[0]))
            return Reading(joined, joined)

        shown = self._shown(joined)
        own = self._view(shown, last=True)
        alone = Reading(
            shown, shown, Alignment(dict.fromkeys(self.alignment.fresh, 0)), has_history=False
        )
        if changed:
            is_sorted = not self.joint and views.are_shuffled([before, own], whole, moved)
            return alone if is_sorted else self._in_place(self._why(*changed[0]))
        self._require_named(joined)
        longer = {
            name
            for name, item in shown.observed.items()
            if item.dist.event_ndim == 1 and item.shape[-1] < joined.observed[name].shape[-1]
        }
        conditional = frozenset(longer.intersection(self.joint))
        differs = self.alignment.differences(own, whole, last=True)
        grew = any(
            shown.observed[k].data.size < x.data.size
            for k, x in joined.observed.items()
            if k in shown.observed
        )
        if differs and not (self.join.rows and (grew or not joined.observed)):
            return self._in_place(self._why(*differs[0]))
        restarts = any(shown.observed[name].dist.any_length for name in longer)
        if restarts or (differs and self._is_series(joined, own)):
            if conditional or (restarts and differs):
                raise ModelError(f"These rows depend on the rows before them. {HISTORY}")
            say(f"These rows depend on those before them, and are taken as a new series. {HISTORY}")
            return alone
        if not (differs or conditional or any(u.dist.event_ndim or u.ordered for u in self.grown)):
            return alone
        if differs and self.fit.doubtful:
            raise ModelError(
                f"These rows take something from the fitted {listed(self.fit.doubtful)}, which "
                "the trace "
                f"does not hold. Fit the model again. {HISTORY}"
            )
        self._require_no_summaries(joined)
        return Reading(shown, joined, self.alignment, conditional)

    def _fresh(self, joined: Model) -> dict[str, int]:
        """The dimensions whose new entries no label names, and their fitted sizes."""
        old, given, sizes = (views.sizes_of(x) for x in (self.old, self.given, joined))
        grown = [d for d, n in sizes.items() if d in old and n >= old[d] + given.get(d, 1) > old[d]]

        def is_unnamed(dim: str) -> bool:
            if dim not in joined.coords or dim not in self.given.coords:
                return True
            fitted, own, both = (x.coords[dim] for x in (self.old, self.given, joined))
            per_row = (old[dim], given.get(dim)) in self.join.sizes
            renumbered = both.index.is_unique or (per_row and _counts(fitted) and _counts(own))
            return bool(renumbered and (fitted.find(own) >= 0).any())

        return {dim: old[dim] for dim in grown if self.join.rows and is_unnamed(dim)}

    def _test_at(self, base: Model, fresh: dict[str, int]) -> None:
        """Choose the test points, and add the priors that new entries are drawn from or enter."""
        values = self.fit.values(base, fresh)
        self.base, self.alignment, self.points = (
            base,
            Alignment(fresh),
            views.points_for(base, values),
        )
        new = {x for x, fitted in values.items() if fitted.new.any()}
        self.grown = [u for u in base.unknowns.values() if u.value in new]
        self.names += [
            u.name
            for u in base.unknowns.values()
            if u.value in values and (u.inputs | {u.value}) & new
        ]

    def _view(self, model: Model, last: bool = False, scalars: bool = False) -> View:
        names = [n for n in self.names if n in model.variables or n in model.factors]
        names = [n for n in names if scalars or n in model.unknowns or views.axes_of(model, n)[1]]
        return views.view(model, names, self.base, self.points, self.alignment, last)

    def _shown(self, joined: Model) -> Model:
        """The given model; with the fitted labels too, unless it gives only rows of outcomes."""
        given = self.given
        whole = {
            d for u in given.unknowns.values() if u.dist.event_ndim or u.ordered for d in u.dims
        }
        more = any(
            name not in given.observed or not given.observed[name].shape for name in self.wanted
        )
        labels = {
            dim: x
            for dim, x in self.fit.labels.items()
            if dim in given.coords and dim not in {*self.join.stacked, *self.alignment.fresh}
            if (more or dim in whole)
            and not x.index.equals(given.coords[dim].index[: len(x.values)])
        }
        try:
            return _relabelled(given, labels) if labels else given
        except (ValueError, IndexError):  # other data comes in the order of the labels given
            return given

    def _why(self, name: str, key: str) -> str:
        if (failed := entries.failed_factor(self.base, self.points)) is not None:
            return failed
        advice = self.grown and (
            f" {listed(u.name for u in self.grown)} would also have new entries, which the fitted "
            "rows may not use, as they do in a mean, in the middle of an order, or in a matrix "
            "that has more than the fitted columns. Fit the model with them declared, by ppl.dim "
            "or ppl.index, and their outcomes missing."
        )
        return (
            f"Joining these rows{self._changed} to the fitted ones changes the {key} of {name} "
            "there, as x - x.mean() or len(x) would. Compute such statistics once, outside the "
            f"function, and pass them as arguments.{advice or ''}"
        )

    def _is_series(self, joined: Model, own: View) -> bool:
        """The new rows differ from what they are alone. Is that because they come later?

        If not, they take only something of the fit's, such as its first day or its categories.
        """
        old, given = self.old, self.given
        fresh = [u for u in self.grown if self.alignment.fresh.keys() & u.dims]
        if fresh and not entries.has_cholesky(joined):
            raise ModelError(_unpaired(fresh[0].name))
        sizes = {
            d: (len(old.coords[d].values), len(given.coords[d].values))
            for d in self.fit.labels
            if d in given.coords
        }
        per_row = [d for d, n in sizes.items() if any(n[0] == rows for rows, _ in self.join.sizes)]
        if loose := [
            d
            for d in self.join.stacked
            if d not in per_row and f"{d}_index" not in given.constant_data
        ]:
            raise ModelError(
                f"Rows refer to {loose[0]!r} by position. Give their labels to ppl.index."
            )
        later = [d for d in per_row if (old.coords[d].find(given.coords[d]) < 0).all()]
        if fresh or any(
            old.coords[d].values.dtype.kind != "U" or entries.has_cholesky(joined) for d in later
        ):
            return False  # their labels place them
        try:
            twice = self.join.model(lambda fitted, new: np.concatenate([new, fitted, fitted, new]))
        except Exception as error:  # the user's code may fail in any way
            raise ModelError(f"These rows depend on the others: {error} {HISTORY}") from error
        found = self._view(twice)
        if self.alignment.repeats(own, found) and not _has_baseline(joined, twice):
            return False
        placed = all(
            given.coords[d].index.equals(old.coords[d].index)
            for d in per_row
            if d in self.join.stacked
        )
        if (
            not placed
            or self.alignment.differences(own, found)
            or _renumbers(joined, twice, self.join.sizes)
        ):
            raise ModelError(
                "These rows depend on the rows before them, and as a new series they would not be "
                f"scaled, numbered or labelled as the fitted ones were. {HISTORY}"
            )
        return True

    def _in_place(self, problem: str) -> Reading:
        """Rows as many as the fitted ones may stand in their place, though they cannot follow them.

        That is how one column changes while another is scaled by its own rows. With a random half
        of the rows changed, each must be as it is in one of the two models.
        """
        given, rows = self.given, {n for n, _ in self.join.sizes}
        for unknown in given.unknowns.values() if self.join.columns("changed") else ():
            axes = zip(unknown.dims, unknown.shape, strict=True)
            if any(n in rows and entries.by_position(given, dim) for dim, n in axes):
                raise ModelError(f"{problem} {_unpaired(unknown.name)}")
        if (
            self.joint
            and (self.join.columns("changed") or self.join.columns("kept"))
            and set(self.joint) != set(self.join.columns("changed"))
        ):
            raise ModelError(f"{problem} {self.joint[0]} is drawn given its fitted rows. {HISTORY}")
        try:
            mixed = self.join.mixed()
            self._test_at(mixed, {})
        except Exception:  # the sizes differ, or the user's code fails
            raise ModelError(problem) from None
        shown = self._shown(mixed)
        half = self._view(mixed)
        ends = [self.alignment.matches(half, self._view(x), False) for x in (self.reference, shown)]
        shared = ends[0].keys() & ends[1].keys()
        if self.grown or not all(
            (ends[0][k] | ends[1][k]).all() and all(x[k].any() for x in ends) for k in shared
        ):
            raise ModelError(problem)
        return Reading(shown, shown)

    def _require_named(self, joined: Model) -> None:
        """Refuse labels that may only count the rows, if nothing else shows them to be fitted."""
        for dim in self.fit.labels.keys() & self.given.coords.keys() - self.alignment.fresh.keys():
            labels = self.old.coords[dim], self.given.coords[dim]
            per_row = tuple(len(x.values) for x in labels) in self.join.sizes
            if (
                per_row
                and all(map(_counts, labels))
                and not (self.join.columns("kept") or entries.is_series(joined, dim))
            ) and any(dim in u.dims for u in joined.unknowns.values()):
                raise ModelError(
                    f"The labels of {dim!r} count the rows, both here and in the fit, so they do "
                    "not say whether these are the fitted ones. Number new rows on from "
                    f"{labels[0].values[-1] + 1}; for the fitted ones, pass check=False."
                )

    def _require_no_summaries(self, joined: Model) -> None:
        before, whole = (self._view(x, scalars=True) for x in (self.reference, joined))
        if changed := [
            name for name, _ in self.alignment.differences(before, whole) if name in self.wanted
        ]:
            raise ModelError(
                f"{changed[0]} sums up the rows, and these rows can be computed only together with "
                "the fitted ones. Ask for a value for each row, and sum those up."
            )

    def require_same_history(self, reading: Reading) -> None:
        """An outcome is drawn given its fitted rows only under the law they had in the fit."""
        model = reading.model
        names = {
            n
            for n, o in model.observed.items()
            if entries.has_matrix(o.dist) and (o.partial or n in reading.conditional)
        }
        if names and self.reference is not self.old:
            changed = self.alignment.differences(self._view(self.old), self._view(model))
            if found := [(name, key) for name, key in changed if name in names]:
                raise ModelError(
                    f"{found[0][0]} is drawn given its fitted rows, and the changed arguments "
                    f"alter its {found[0][1]} there. Give them as columns, with a value per row."
                )


def _shown(table: Table) -> str:
    if table.kind == "value":
        return repr(table.about["value"])
    return listed((show(np.asarray(x)) for x in table.data.values()), 3) or "an object"


def _unpaired(name: str) -> str:
    return (
        f"{name} has an entry for each row or group, and these are not the fitted ones. "
        f"{HISTORY} To "
        "match entries by label, use ppl.index and dims=."
    )


def _counts(labels: Any) -> bool:
    return counts_from(0, labels.values) or counts_from(1, labels.values)


def _has_baseline(joined: Model, twice: Model) -> bool:
    """Whether a number that all rows share, such as `y[0]`, is another with the new rows first."""
    before, after = (
        np.array([x.flat[0] for x in entries.data_of(model) if x.size and not np.ptp(x)])
        for model in (joined, twice)
    )
    pairs = (before, after), (after, before)  # one way only, the graph just has another form
    return all(not all(views.close(x, others).any() for x in some) for some, others in pairs)


def _renumbers(joined: Model, twice: Model, sizes: set[tuple[int, int]]) -> bool:
    """Whether a column that is no series, such as codes, changes when new rows come first."""

    def columns(model: Model, length: int) -> list[Any]:
        arrays = [x for x in entries.data_of(model) if x.shape[:1] == (length,)]
        return [column for x in arrays for column in x.reshape(length, -1).T]

    for n, m in sizes:
        fitted = [x[:n] for x in columns(joined, n + m)]
        for x in columns(twice, 2 * (n + m)):
            first, second = np.r_[x[:m], x[m : m + n]], np.r_[x[-m:], x[m + n : -m]]
            steady = np.ptp(x) and views.close(first, second).all()
            if steady and not any(views.close(first[m:], y).all() for y in fitted):
                return True
    return False
