"""Labels whose order the model relies on, as a series or an ordinal outcome does."""

import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ppl.distributions import AR, MarkovChain, OrderedLogistic, OrderedProbit
from ppl.dsl.axes import lookups
from ppl.dsl.labels import Labels
from ppl.dsl.models import Model
from ppl.errors import TooFewEntries, say
from ppl.graph import Array, Expr, const, ops, walk
from ppl.graph.loops.recurrence import RECURRENCE
from ppl.graph.loops.scan import SCAN
from ppl.statements import Observed, Unknown

SKIP = 1.5  # times a step: more than rounding or a long month adds, less than a skipped step
LONG_WEEKEND = np.timedelta64(4, "D")
FIRST_VALUES = 2  # that may be joined to the front of a running sum


def is_arbitrary(labels: Array, fitted: int) -> bool:
    """Whether the order is in doubt, for labels that are alphabetical after those `fitted`."""
    return len(labels) > fitted + 1 and not _sorts_as_text([*map(str, labels[fitted:])])


def _sorts_as_text(labels: Sequence[str]) -> bool:
    """As ISO dates, single letters and most age bands do."""
    if all(len(label) == 1 for label in labels):
        return True
    if len({re.sub(r"[\W\d_]", "", label) for label in labels}) > 1:
        return False
    numbers = [[*map(int, re.findall(r"\d+", label))] for label in labels]
    columns = [list(column) for column in zip(*numbers, strict=False)]
    if not columns or numbers != sorted(numbers):
        return False
    year_first = columns[0][0] >= 1000
    return year_first or all(column == sorted(column) for column in columns)


def require_own_order(draft: Any) -> None:
    """Refuse a model that takes the alphabetical order of some labels to mean something."""
    for dim in sorted(draft.alphabetical):
        for use in _uses_of_order(draft, dim):
            raise TooFewEntries(  # so that it can still predict, with the fitted labels
                f"ppl.index sorted {dim!r} as text, into {draft.coords[dim]}, and {use} depends on "
                "that order. Convert the column with pd.to_datetime or pd.to_numeric, or give the "
                f"order with ppl.dim({dim!r}, labels) before ppl.index, or with an ordered "
                "Categorical."
            )


def _is_series(item: Any) -> bool:
    return isinstance(getattr(item, "dist", None), AR | MarkovChain)


def _uses_of_order(draft: Any, dim: str) -> Iterator[str]:
    n, items = len(draft.coords[dim].values), draft.statements.values()
    in_order = [x for x in items if _is_series(x) or getattr(x, "ordered", False)]
    yield from (x.name for x in in_order if x.dims[-1] == dim)

    codes = [x for name, x in draft.lookups if name == dim]
    if n > 2:  # the codes of two labels are an indicator, whichever comes first
        for item in (item for item in items if isinstance(item, Observed)):
            if isinstance(item.dist, OrderedLogistic | OrderedProbit):
                yield from (item.name for x in codes if np.array_equal(x, item.data))
        factors = {x for node in draft.nodes if node.op is ops.multiply for x in node.args}
        yield from ("a product with its codes" for x in codes if const(x) in factors)

    lengths = {x.value: x.shape[-1] for x in in_order if isinstance(x, Unknown)} | _steps(draft)
    for x, axis, key in lookups(draft.calls):
        if any(key is own for own in codes) and _follows_series(x, axis, n, lengths):
            yield "a series that it indexes"


def _steps(draft: Any) -> dict[Expr, int]:
    """The length of each scan and running sum, and of each array that is differenced."""
    loops = (node for node in draft.nodes if node.op in (SCAN, RECURRENCE))
    found = {node: node.params.runs for node in loops}
    for name, (x, *rest), options, result in draft.calls:
        if name in ("cumsum", "cumprod"):
            found[result] = result.shape[options.get("axis", [*rest, 0][0]) or 0]
        elif name == "diff" and isinstance(x, Expr):
            found[x] = x.shape[options.get("axis", [*rest[1:], -1][0])]
    return found


def _follows_series(x: Expr, axis: int, n: int, lengths: dict[Expr, int]) -> bool:
    """Whether x is made from a series of about n steps, which no other axis of it could hold."""
    others = np.delete(x.shape, ~axis)
    found = (lengths[node] for node in walk([x]) if node in lengths)
    return n not in others and any(0 <= n - length <= FIRST_VALUES for length in found)


def times_of(labels: Labels) -> Any:
    """The labels as numbers or dates, if they are that. Periods are held as text."""
    import pandas as pd

    if labels.time_zone:
        return labels.index.tz_localize("UTC").tz_convert(labels.time_zone)
    if labels.values.dtype.kind != "U":
        return None if labels.values.dtype.kind == "b" else labels.index
    with warnings.catch_warnings(action="ignore"):  # of a format that pandas cannot name
        dates = pd.to_datetime(labels.index.str.partition("/").get_level_values(0), "coerce")
    return None if dates.hasnans else dates


def report_skips(model: Model) -> None:
    """Say so if a series takes equal steps between dates or numbers that leave some out."""
    if not any(item.present.any() for item in model.observed.values()):
        return
    items: list[Any] = [*model.unknowns.values(), *model.observed.values()]
    for item in filter(_has_equal_steps, items):
        if (labels := model.coords.get(item.dims[-1])) and (at := _skip(labels)):
            say(
                f"{item.name} takes one step for each label of {labels.dim!r}, so also from "
                f"{' to '.join(labels.index[at - 1 : at + 1].astype(str))}. To count the steps "
                "between, declare them all first with ppl.dim."
            )


def _has_equal_steps(item: Any) -> bool:
    if isinstance(dist := item.dist, MarkovChain):
        return dist.transition.shape[-3] == 1
    return isinstance(dist, AR) and dist.scale.shape[-1:] in ((), (1,))


def _skip(labels: Labels) -> int:
    """The place after the longest gap, if that skips a step and is no weekend; or else 0."""
    if len(labels.values) < 3 or (found := times_of(labels)) is None:
        return 0
    gaps = np.diff(times := (found.tz_localize(None) if labels.time_zone else found).to_numpy())
    weekdays = times.dtype.kind == "M" and np.is_busday(times.astype("M8[D]")).all()
    if weekdays and gaps.max() <= LONG_WEEKEND:
        return 0
    return int(gaps.argmax() + 1) if gaps.max() > SKIP * gaps.min() > 0 * gaps[0] else 0
