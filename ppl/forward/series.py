"""Rows and entries that depend on those before them."""

from typing import Any

import numpy as np

from ppl.dsl import Model
from ppl.dsl.ordering import SKIP, times_of
from ppl.errors import ModelError
from ppl.forward.entries import has_cholesky, laws_of, read_by
from ppl.forward.simulation import parameters
from ppl.forward.views import close
from ppl.graph import Array, Expr, walk
from ppl.graph.analysis.dependence import distinct


def is_series(model: Model, dim: str) -> bool:
    """Whether entries along a dimension follow from each other, in their law or a running sum."""
    items: list[Any] = [*model.unknowns.values(), *model.observed.values()]
    if any(item.dist.any_length and item.dims[-1] == dim for item in items):
        return True
    for unknown in model.unknowns.values():
        for axis, (name, n) in enumerate(zip(unknown.dims, unknown.shape, strict=True)):
            if name == dim or (name not in model.coords and n == len(model.coords[dim].values)):
                along = np.append(np.indices(unknown.shape)[axis], -1)
                read = (distinct(along[read_by(law, unknown)]) for law in laws_of(model))
                if any((x >= 0).sum(-1).max(initial=0) > 2 for x in read):
                    return True  # two may be the teams of a match
    return False


def require_even_steps(model: Model, old: Model) -> None:
    """Refuse a series that skips dates, as it takes one step for each, unless it sees the gaps."""
    import pandas as pd

    for dim in old.coords.keys() & model.coords.keys():
        labels, n = model.coords[dim], len(old.coords[dim].values)
        if not len(labels.values) > n > 1 or not labels.index.is_unique:
            continue
        if (times := times_of(labels)) is None or not times[:n].is_monotonic_increasing:
            continue
        dated = isinstance(times, pd.DatetimeIndex)
        gaps = np.diff(times.asi8 if dated else times.values).astype(float)
        if dated and (step := pd.DatetimeIndex(times[:n], freq="infer").freq):
            skips = np.asarray(times != pd.date_range(times[0], periods=len(times), freq=step))[n:]
        else:
            skips = (gaps[n - 1 :] > SKIP * gaps[: n - 1].max()) | (gaps[n - 1 :] < 0)
        if skips.any() and is_series(model, dim) and not _sees(model, gaps):
            at = n + skips.argmax()
            raise ModelError(
                f"The series takes one step for each label of {dim!r}, and {times[at]} does not "
                f"come next after {times[at - 1]}. Give a row for every step up to the last."
            )


def _sees(model: Model, gaps: Array) -> bool:
    """Whether a model has a covariance, or data that follows the gaps, as their roots do."""
    priors = [x for unknown in model.unknowns.values() for x in parameters(unknown.dist)]
    arrays = (x.ravel() for x in _data([*laws_of(model), *priors]) if x.size - len(gaps) in (0, 1))
    usual = np.isclose(gaps, gaps[0])
    patterns = (np.isclose(x[-len(gaps) :], x[-len(gaps)]) for x in arrays)
    return has_cholesky(model) or any(not usual.all() and (x == usual).all() for x in patterns)


def has_baseline(joined: Model, twice: Model) -> bool:
    """Whether a number that all rows share, such as `y[0]`, is another with the new rows first."""
    before, after = (
        np.array([x.flat[0] for x in _data(laws_of(model)) if x.size and not np.ptp(x)])
        for model in (joined, twice)
    )
    pairs = (before, after), (after, before)  # one way only, the graph just has another form
    return all(not all(close(x, others).any() for x in some) for some, others in pairs)


def renumbers(joined: Model, twice: Model, n: int, m: int) -> bool:
    """Whether a column that is no series, such as codes, changes when the m new rows come first."""

    def columns(model: Model, length: int) -> list[Array]:
        arrays = [x for x in _data(laws_of(model)) if x.shape[:1] == (length,)]
        return [column for x in arrays for column in x.reshape(length, -1).T]

    fitted = [x[:n] for x in columns(joined, n + m)]
    for x in columns(twice, 2 * (n + m)):
        first, second = x[: m + n], np.roll(x[m + n :], m)
        steady = np.ptp(x) and close(first, second).all()
        if steady and not any(close(first[m:], y).all() for y in fitted):
            return True
    return False


def _data(roots: list[Expr]) -> list[Array]:
    return [node.value for node in walk(roots) if node.value is not None]
