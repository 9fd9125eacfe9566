"""What an outcome may have besides its values: censoring, and weights."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np

from ppl.distributions import Distribution
from ppl.distributions.bounded import just_below, log_mass
from ppl.distributions.wrapping import guarded
from ppl.errors import ModelError, listed, say
from ppl.graph import Array, Expr, as_expr, broadcast, const, ops, reshape, take
from ppl.graph.data import element, subscript
from ppl.statements import Between, Observed, Unknown


def checked_ends(name: str, dist: Distribution, lower: Array, upper: Array) -> Between:
    """The ends in one shape, with NaN at both where they say nothing."""
    if dist.event_ndim:
        raise ModelError(f"{name} is censored, which needs a univariate distribution, not {dist}.")
    if lower.shape != upper.shape and lower.shape and upper.shape:
        raise ModelError(
            f"The ends of {name} have shapes {lower.shape} and {upper.shape}. Give one of each for "
            "every value, or a single number for all."
        )
    lower, upper = np.broadcast_arrays(lower, upper)
    missing = ~(lower > -np.inf) & ~(upper < np.inf)
    for mask, reason in _faults(dist, lower, upper):
        if (
            mask := np.broadcast_to(mask, np.broadcast_shapes(mask.shape, lower.shape)) & ~missing
        ).any():
            at = element(mask)
            ends = " and ".join(f"{np.broadcast_to(x, mask.shape)[at]:g}" for x in (lower, upper))
            raise ModelError(f"{subscript(name, at)} is between {ends}: {reason}.")
    return Between(*(np.where(missing, np.nan, end) for end in (lower, upper)))


def _faults(dist: Distribution, lower: Array, upper: Array) -> Iterator[tuple[Array, str]]:
    advice = "Give np.inf or -np.inf for an open end, or NaN at both for a missing value"
    yield np.isnan(lower) | np.isnan(upper), f"only one end is missing. {advice}"
    yield lower > upper, "the ends are in the wrong order. Give the lower one first"
    if not dist.fits(lower.shape):
        return
    support = dist.support
    low, high = np.ceil(lower), np.floor(upper)
    if support.discrete:
        empty = [ops.less(high, low), ops.less(high, support.lower), ops.less(support.upper, low)]
    else:
        beyond = ops.less if dist.mixed else ops.less_equal
        empty = [beyond(upper, support.lower), beyond(support.upper, lower)]
    for test in (test.value for test in empty if test.value is not None):
        yield (test != 0) & (lower < upper), f"{dist} has no values there. Correct the ends"


def stand_ins(ends: Between, discrete: bool) -> Array:
    """One number for each value: the middle of its interval, or the end that is finite."""
    lower, upper = ends.lower, ends.upper
    middle = (
        np.where(np.isinf(lower), upper, lower) / 2 + np.where(np.isinf(upper), lower, upper) / 2
    )
    return np.asarray(np.floor(middle) if discrete else middle)


def censored_density(dist: Distribution, ends: Between) -> Expr:
    """The log likelihood of each value that is present. Each needs only the tails of its kind."""
    shape, present = ends.lower.shape, np.flatnonzero(~np.isnan(ends.lower))
    lower, upper = ends.lower.flat[present], ends.upper.flat[present]
    kinds = np.select([lower == upper, np.isinf(lower), np.isinf(upper)], [0, 1, 2], 3)
    total = const(0.0)
    for rows in (np.flatnonzero(kinds == kind) for kind in np.unique(kinds)):
        law, low, high = guarded(dist.select(shape, present[rows])), lower[rows], upper[rows]
        if low[0] == high[0]:
            density = as_expr(law.logp(const(low)))
        else:
            start = None if np.isinf(low[0]) else just_below(law, const(low))
            density = log_mass(law, start, None if np.isinf(high[0]) else const(high))
        mine = kinds == kinds[rows[0]]  # a choice, not a scatter, so that data reduction sees it
        total = ops.where(mine, take(density, mine * (np.cumsum(mine) - 1)), total)
    return (
        reshape(total, shape)
        if present.size == ends.lower.size
        else broadcast(total, present.shape)
    )


def checked_weights(name: str, weights: Array, present: Array) -> Array:
    """A weight for each observation of the batch, which is 0 for those that are missing."""
    pairs = zip(weights.shape[::-1], present.shape[::-1], strict=False)
    if weights.ndim > present.ndim or any(n not in (1, m) for n, m in pairs):
        raise ModelError(
            f"{name} has observations of shape {present.shape}, but weights of shape "
            f"{weights.shape}. Give one for each observation."
        )
    weights = np.where(present, weights, 0)
    if (bad := ~(weights >= 0) | np.isinf(weights)).any():
        raise ModelError(
            f"The weight of {subscript(name, element(bad))} is {weights[element(bad)]:g}. Weights "
            "must be finite and not negative. To leave a row out, give it 0."
        )
    return weights


def report_shared_labels(outcomes: Iterable[Observed], unknowns: Collection[Unknown]) -> None:
    """Weights that count repeats do not repeat a row's own label, as one might expect."""
    for item in outcomes:
        if item.weights is not None and (item.weights > 1).any():
            rows = (u for u in unknowns if u.shape and u.shape[:1] == item.shape[:1])
            if own := [u.name for u in rows if u.support.discrete and u.value in item.inputs]:
                say(
                    f"The repeats of a weighted row of {item.name} share one value of "
                    f"{listed(own)}. To give each its own, repeat the rows with np.repeat."
                )
