"""Prediction by joining: what a trace's draws mean for a model that has other data.

The function is called on the fitted rows followed by the new ones. If the fitted rows' laws are as
they were, the posterior still holds, and the new rows' law given them is the prediction.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ppl.dsl import Model
from ppl.dsl.labels import Labels, counts
from ppl.dsl.tracing import Replay, Unfinished, trace
from ppl.errors import ModelError, listed, say
from ppl.forward import entries, series, views
from ppl.forward.entries import DECLARE, HISTORY
from ppl.forward.fit import Fit
from ppl.forward.joining import Join
from ppl.forward.views import Alignment, Key, View
from ppl.trace.arguments import arguments_of
from ppl.trace.encoding import normalised

UNPAIRED = (
    "{} has an entry for each row or group, and these are not the fitted ones. To match entries by "
    f"label, use ppl.index and dims=. {HISTORY}"
)

MOST_HALVES, ROWS_TO_MIX = 16, 400  # among few rows, ties can hide a dependence from one half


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
    if isinstance(model, Unfinished):
        return trace(model.function, *model.arguments, Replay(fit.labels))
    return model


def read(given: Model, fit: Fit, names: Sequence[str], check: bool) -> Reading:
    """How to run these statements of a model. Refuse if the trace does not apply to them."""
    if not fit.record:
        return _unchecked(given, fit, "The trace does not record its model")
    fit.require_labels(given)
    if fit.is_of(given):
        return Reading(given, given)
    fit.require_model(given, check)
    if not (rebuilt := fit.rebuilt(given, check)):
        return _unchecked(given, fit, "The trace lacks some of the fitted data")
    (old, fitted, used), joint = rebuilt, _joint_outcomes(given, fit)
    try:
        join = Join(old, fitted, used, given, normalised(arguments_of(given)), always=bool(joint))
        comparison = _Comparison(join, fit, names, joint)
        reading = comparison.reading()
    except ModelError:
        if check or joint:
            raise
        return _unchecked(given, fit, "These rows cannot be joined to the fitted ones")
    comparison.require_same_history(reading)
    comparison.report_changed_priors(reading)
    if check:
        series.require_even_steps(comparison.base, old)
    entries.require_drawable(comparison.base, given, fit, comparison.alignment.fresh)
    return reading


def _relabelled(model: Model, labels: Mapping[str, Labels]) -> Model:
    """The model with the fitted labels first, unless other data comes in the order of its own."""
    try:
        return trace(model.function, *model.arguments, Replay(labels)) if labels else model
    except (ValueError, IndexError):
        return model


def _unchecked(given: Model, fit: Fit, why: str) -> Reading:
    """Match by label and position, with the fitted labels declared if the function allows it."""
    if joint := _joint_outcomes(given, fit) if fit.record else []:
        raise ModelError(
            f"{joint[0]} is drawn given its fitted rows, which the trace lacks. {HISTORY}"
        )
    shared = {dim: x for dim, x in fit.labels.items() if f"{dim}_index" in given.constant_data}
    model = _relabelled(
        given, {d: x for d, x in shared.items() if (given.coords[d].find(x) < 0).any()}
    )
    say(f"{why}: only names, shapes and labels are checked.")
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

    def __init__(self, join: Join, fit: Fit, wanted: Sequence[str], joint: list[str]) -> None:
        self.join, self.fit, self.wanted, self.joint = join, fit, wanted, joint
        self.old, self.given, self.reference = join.old, join.given, join.under_settings()
        changed = join.columns("changed")
        self.of = f" (of {listed(changed, 4)})" if changed else ""

    def reading(self) -> Reading:
        try:
            return self._joined()
        except ModelError as error:
            if not self.join.appended:
                raise
            self.join.sort = True  # as a predictor from groupby is, in the order of sorted labels
            try:
                return self._joined()
            except ModelError:
                raise error from None

    def _joined(self) -> Reading:
        try:
            joined = self.join.model()
        except Exception as error:  # the user's code may fail in any way
            return self._in_place(
                f"{self.given.name} fails on the fitted rows followed by these{self.of}. Give it "
                "the fitted columns, and match categories with ppl.index and dims=, or with a "
                f"Categorical that has the fitted ones. It says: {error}"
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
        own = self._view(self._shown(), last=True)
        if not changed:
            return self._new_rows(own, whole)
        if not self.joint and views.are_shuffled([before, own], whole, moved):  # it sorts its rows
            return self._alone(own.model)
        return self._in_place(self._why(*changed[0]))

    def _new_rows(self, own: View, whole: View) -> Reading:
        """The fitted rows are as they were. Run the new ones alone, if that gives the same."""
        shown, joined = own.model, whole.model
        self._require_named(joined)
        pairs = [(x, joined.observed.get(name, x)) for name, x in shown.observed.items()]
        longer = [x for x, y in pairs if x.dist.event_ndim == 1 and x.shape[-1] < y.shape[-1]]
        conditional = frozenset(x.name for x in longer if entries.has_matrix(x.dist))
        summaries, misread = self._scalars(shown, joined)
        differs = self.alignment.differences(own, whole, last=True) + misread
        grew = not pairs or any(x.data.size < y.data.size for x, y in pairs)
        if differs and not (self.join.rows and grew):
            return self._in_place(self._why(*differs[0]))
        restarts = any(x.dist.any_length for x in longer)
        if restarts or (differs and self._start_a_series(joined, own)):
            if conditional or (restarts and differs):
                raise ModelError(f"These rows depend on the rows before them. {HISTORY}")
            say(f"These rows depend on those before them, and are taken as a new series. {HISTORY}")
            return self._alone(shown)
        if not (differs or conditional or any(u.dist.event_ndim or u.ordered for u in self.grown)):
            return self._alone(shown)
        if differs and self.fit.doubtful:
            raise ModelError(
                f"These rows take something from the fitted {listed(self.fit.doubtful)}, which the "
                f"trace does not hold. Fit the model again. {HISTORY}"
            )
        if summaries:
            raise ModelError(
                f"{summaries[0][0]} sums up the rows, and these rows can be computed only together "
                "with the fitted ones. Ask for a value for each row, and sum those up."
            )
        return Reading(shown, joined, self.alignment, conditional)

    def _alone(self, shown: Model) -> Reading:
        alignment = Alignment(dict.fromkeys(self.alignment.fresh, 0))
        return Reading(shown, shown, alignment, has_history=False)

    def _start_a_series(self, joined: Model, own: View) -> bool:
        """The new rows differ from what they are alone. Is that because they come later?

        If not, they take only something of the fit's, such as its first day or its categories.
        """
        old, given, join = self.old.coords, self.given.coords, self.join
        process = entries.has_cholesky(joined)
        if fresh := [u.name for u in self.grown if self.alignment.fresh.keys() & u.dims]:
            if not process:
                raise ModelError(UNPAIRED.format(fresh[0]))
            return False
        rows = {n for n, _ in join.sizes}
        per_row = {dim for dim in old.keys() & given.keys() if len(old[dim].values) in rows}
        for dim in join.stacked.keys() - per_row:
            if f"{dim}_index" not in self.given.constant_data:
                raise ModelError(f"Rows refer to {dim!r} by position. Give labels to ppl.index.")
        timed = {d for d in per_row & self.fit.labels.keys() if series.is_series(joined, d)}
        if any((old[dim].find(given[dim]) < 0).all() for dim in timed):
            return False  # their labels place them after the fitted rows
        try:
            twice = join.model(lambda fitted, new: np.concatenate([new, fitted, fitted, new]))
        except Exception as error:  # the user's code may fail in any way
            raise ModelError(f"These rows depend on the others: {error} {HISTORY}") from error
        found = self._view(twice)
        if self.alignment.repeats(own, found) and not series.has_baseline(joined, twice):
            return False
        shifted = any(not given[d].index.equals(old[d].index) for d in timed & join.stacked.keys())
        renumbered = any(series.renumbers(joined, twice, *sizes) for sizes in join.sizes)
        if shifted or renumbered or self.alignment.differences(own, found):
            raise ModelError(
                "These rows depend on the rows before them, and as a new series they would not be "
                f"scaled, numbered or labelled as the fitted ones were. {HISTORY}"
            )
        return True

    def _in_place(self, problem: str) -> Reading:
        """Rows as many as the fitted ones may stand in their place, though they cannot follow them.

        That is how one column changes while another is scaled by its own rows. With a random half
        of the rows changed, each must be as it is in the model that it comes from.
        """
        changed, rows = self.join.columns("changed"), {n for n, _ in self.join.sizes}
        for unknown in self.given.unknowns.values() if changed else ():
            axes = zip(unknown.dims, unknown.shape, strict=True)
            if any(n in rows and entries.by_position(self.given, dim) for dim, n in axes):
                raise ModelError(f"{problem} {UNPAIRED.format(unknown.name)}")
        for name, item in self.given.observed.items() if self.join.has_predictors else ():
            if name in self.joint or (entries.has_matrix(item.dist) and item.shape[-1] in rows):
                raise ModelError(f"{problem} {name} is drawn given its fitted rows. {HISTORY}")
        shown = self._row_wise(0, problem)
        for trial in range(1, min(MOST_HALVES, 1 + ROWS_TO_MIX // max([1, *rows]))):
            self._row_wise(trial, problem, shown)
        return Reading(shown, shown)

    def _row_wise(self, trial: int, problem: str, shown: Model | None = None) -> Model:
        """The model to show, if it passes the test with one half."""
        try:
            mixed = self.join.mixed(trial)
            self._test_at(mixed, {})
        except Exception:  # the sizes differ, or the user's code fails
            raise ModelError(problem) from None
        shown = self._shown() if shown is None else shown
        rows, half = {n for n, _ in self.join.sizes}, self._view(mixed)
        a, b = (self.alignment.matches(half, self._view(x), False) for x in (self.reference, shown))
        for key in a.keys() & b.keys():
            shape, split = half.entries[key].shape, (a[key] | b[key]) & a[key].any() & b[key].any()
            if shape and shape[0] in rows:  # then it is known which model each row comes from
                new = self.join.replaced(shape[0], trial).reshape(-1, *[1] * (len(shape) - 1))
                split = split & np.where(new, b[key], a[key])
            if self.grown or not split.all():
                raise ModelError(problem)
        return shown

    def _fresh(self, joined: Model) -> dict[str, int]:
        """The dimensions whose new entries no label names, and their fitted sizes."""
        old, given, sizes = (views.sizes_of(x) for x in (self.old, self.given, joined))
        grown = [d for d, n in sizes.items() if d in old and n >= old[d] + given.get(d, 1) > old[d]]

        def is_unnamed(dim: str) -> bool:
            if dim not in joined.coords or dim not in self.given.coords:
                return True
            fitted, own, both = (x.coords[dim] for x in (self.old, self.given, joined))
            renumbered = both.index.is_unique or self._counts_rows(dim)
            return bool(renumbered and (fitted.find(own) >= 0).any())

        return {dim: old[dim] for dim in grown if self.join.rows and is_unnamed(dim)}

    def _counts_rows(self, dim: str) -> bool:
        labels = self.old.coords[dim].values, self.given.coords[dim].values
        return tuple(map(len, labels)) in self.join.sizes and all(map(counts, labels))

    def _test_at(self, base: Model, fresh: dict[str, int]) -> None:
        """Choose the test points, and the statements to compare there."""
        values = self.fit.values(base, fresh)
        self.base, self.alignment = base, Alignment(fresh)
        self.points = views.points_for(base, values)
        new = {x for x, fitted in values.items() if fitted.new.any()}
        unknowns = [u for u in base.unknowns.values() if u.value in values]
        self.grown = [u for u in unknowns if u.value in new]
        priors = [u.name for u in unknowns if u.value in new or u.inputs & new]
        self.names = list(dict.fromkeys([*self.wanted, *self.given.observed, *priors]))

    def _view(self, model: Model, last: bool = False, names: list[str] | None = None) -> View:
        """A scalar outcome or deterministic may sum up the rows, so by default it is left out."""
        known = {*model.variables, *model.factors}
        rows = (
            n
            for n in self.names
            if n in known and (n in model.unknowns or views.axes_of(model, n)[1])
        )
        names = [name for name in (rows if names is None else names) if name in known]
        return views.view(model, names, self.base, self.points, self.alignment, last)

    def _shown(self) -> Model:
        """The given model; with the fitted labels too, unless it gives only rows of outcomes."""
        given = self.given
        dims = {
            d for u in given.unknowns.values() if u.dist.event_ndim or u.ordered for d in u.dims
        }
        if not all(name in given.observed and given.observed[name].shape for name in self.wanted):
            dims = set(given.coords)
        dims = dims & self.fit.labels.keys() - {*self.join.stacked, *self.alignment.fresh}
        labels = {dim: self.fit.labels[dim] for dim in dims}
        # One row of a table that has a row for each label would be broadcast to them all.
        labels = {d: x for d, x in labels.items() if (len(x.values), 1) not in self.join.sizes}
        lacking = any(
            not x.index.equals(given.coords[d].index[: len(x.values)]) for d, x in labels.items()
        )
        return _relabelled(given, labels) if lacking and not self.join.sort else given

    def _why(self, name: str, key: str) -> str:
        if (failed := entries.failed_factor(self.base, self.points)) is not None:
            return failed
        advice = self.grown and (
            f" {listed(u.name for u in self.grown)} would also have new entries, which the fitted "
            "rows may not use, as they do in a mean, in the middle of an order, or in a matrix "
            f"that has more than the fitted columns. {DECLARE} Match categories with ppl.index."
        )
        return (
            f"Joining these rows{self.of} to the fitted ones changes the {key} of {name} there, as "
            "x - x.mean() or len(x) would. Compute such statistics once, outside the function, and "
            f"pass them as arguments.{advice or ''}"
        )

    def _require_named(self, joined: Model) -> None:
        """Refuse labels that may only count the rows, if nothing else shows them to be fitted."""
        dims = {dim for unknown in joined.unknowns.values() for dim in unknown.dims}
        for dim in dims & self.fit.labels.keys() - self.alignment.fresh.keys():
            named = self.join.columns("kept") or not self._counts_rows(dim)
            if not (named or series.is_series(joined, dim)):
                raise ModelError(
                    f"The labels of {dim!r} count the rows, both here and in the fit, so they do "
                    "not say whether these are the fitted ones. Number new rows on from "
                    f"{self.fit.labels[dim].values[-1] + 1}; for the fitted ones, pass check=False."
                )

    def _scalars(self, shown: Model, joined: Model) -> tuple[list[Key], list[Key]]:
        """The wanted scalars that sum up the rows; and others, which `shown` alone gets wrong."""
        names = [name for name in self.wanted if not views.axes_of(shown, name)[1]]
        before, own, whole = (self._view(x, names=names) for x in (self.reference, shown, joined))
        summaries = self.alignment.differences(before, whole)
        return summaries, [
            x for x in self.alignment.differences(own, whole, True) if x not in summaries
        ]

    def require_same_history(self, reading: Reading) -> None:
        """An outcome is drawn given its fitted rows only under the law they had in the fit."""
        outcomes = [x for x in reading.model.observed.values() if entries.has_matrix(x.dist)]
        names = {x.name for x in outcomes if x.partial or x.name in reading.conditional}
        if not names or self.reference is self.old:
            return
        for name, key in self.alignment.differences(
            self._view(self.old), self._view(reading.model)
        ):
            if name in names:
                raise ModelError(
                    f"{name} is drawn given its fitted rows, and the changed arguments alter its "
                    f"{key} there. Give them as columns, with a value for each row."
                )

    def report_changed_priors(self, reading: Reading) -> None:
        """A change to the prior of what was fitted does nothing, though it may be meant to."""
        names = [n for n, u in self.old.unknowns.items() if u.inputs - {u.value}]
        if not (names and (self.of or self.join.settings)):
            return
        then, now = (self._view(x, names=names) for x in (self.old, reading.shown))
        changed = {
            key[0]: None
            for key, same in self.alignment.matches(then, now, False).items()
            if self.alignment.fresh.keys().isdisjoint(then.entries[key].dims)
            if (~same & np.isfinite(self.alignment.part(then, now, key, False))).any()
        }
        if changed:
            say(
                f"The new values{self.of} change the prior of {listed(changed)}, whose fitted "
                "draws stay as they are. For a counterfactual that moves them, fit mean + effect, "
                "with a prior for the effect alone."
            )
