"""The pass that sums discrete unknowns out, and draws them again for each kept draw."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.errors import ModelError, listed
from ppl.graph import Array, Expr, add_all, as_expr, ops, positions, take, variable
from ppl.graph.analysis.intervals import interval
from ppl.graph.arrays import TAKE, end_to_end
from ppl.statements import Observed, Term, Unknown, ranges_of
from ppl.target.posterior import Posterior
from ppl.target.summing.elimination import Elimination
from ppl.target.summing.factors import Tangled
from ppl.target.summing.sums import sum_over
from ppl.target.target import Target

LEAST_REACH, MOST_REACH = 32, 4096  # how many values of an unbounded count are summed over
SUMMED_OUT = "Summed out"  # how the plan begins
NEGLIGIBLE = 1e-4  # of the mass at a draw, so far below what the Monte Carlo error could show
CHECK_EVERY = 8  # so many draws, since a check takes as long as two gradients or more

type Draws = tuple[Expr, list[Expr], Expr]


@dataclass(frozen=True)
class Summed:
    """Sum out every discrete unknown, or else leave them all, and say why in the plan.

    A count with no upper bound is summed `widening` times as far as the data suggest. A run
    checks that at its draws, with `require_wide_enough`.
    """

    widening: int = 1

    def __call__(self, posterior: Posterior) -> Posterior:
        discrete = [u for u in posterior.unknowns.values() if u.support.discrete]
        try:
            return self._summed(posterior, discrete) if discrete else posterior
        except Tangled as reason:
            return replace(posterior, plan=[f"Did not sum out {_names(discrete)}: {reason}."])

    def _summed(self, posterior: Posterior, discrete: Sequence[Unknown]) -> Posterior:
        values, unknowns = {u.value for u in discrete}, list(posterior.unknowns.values())
        rest = [u for u in unknowns if u.value not in values]
        if governed := [u for u in rest if u.inputs & values]:
            raise Tangled(f"they choose the prior of {_names(governed)}")
        terms = [*discrete, *(term for term in posterior.children if term.inputs & values)]
        reach = self.widening * max(LEAST_REACH, 2 * _largest_count(terms))
        least = _least_counts(terms)
        ranges = ranges_of(unknowns, reach, least)
        cut = [u for u in discrete if np.isinf(interval(as_expr(u.support.upper), ranges)[1]).any()]
        if cut and reach > MOST_REACH:
            raise Tangled(f"{_names(cut)} can be too large")
        own = {u.value: ranges[u.value] for u in discrete}
        found = sum_over([term.log_density for term in terms], own)

        plan = f"{SUMMED_OUT} {_names(discrete)}, and drew them exactly for each draw."
        neglected = None
        if cut:  # one more value stands for the rest, with their prior mass and its own likelihood
            ranges = ranges_of(unknowns, reach + 1, least)
            wider = {value: ranges[value] for value in own}
            lumped = {u.name: _lumped(u, ranges[u.value][1]) for u in cut}
            beyond = _log_mass(terms, lumped, wider) - found.log_sum
            # Past a gap in the prior, the other unknowns may have a mode that no draw comes near.
            far = {u.name: _past_a_gap(u, lumped[u.name], ranges[u.value][1]) for u in cut}
            unseen = _log_mass(discrete, far, wider) - _log_mass(discrete, {}, own)
            neglected, last = ops.maximum(beyond, unseen), max(own[u.value][1].max() for u in cut)
            plan += f" Summed {_names(cut)} up to {last:.0f}, and checked the mass beyond."
            if neglected.value is not None:  # it needs no draws to check it at
                if not neglected.value <= NEGLIGIBLE:
                    return Summed(2 * self.widening)._summed(posterior, discrete)
                neglected = None

        noise, draws, undefined = _draws(found, discrete)
        back = dict(zip(own, draws, strict=True))
        children = [term for term in posterior.children if not term.inputs & values]
        children += [Term(f"summed/{i}", x) for i, (_, x) in enumerate(found.totals)]
        smaller = posterior.marginal(rest, children, back, {noise: "uniform"}, plan)
        return replace(smaller, neglected=neglected, undefined=undefined)


class TooNarrow(Exception):
    """A truncated sum leaves out mass that matters."""


def require_wide_enough(target: Target, points: Array, first: int = 0) -> None:
    """Raise `TooNarrow` if a truncated sum falls short at these draws, numbered from `first`."""
    if (neglected := target.posterior.neglected) is not None:
        points = points[-first % CHECK_EVERY :: CHECK_EVERY]
        shares = target.attach(target.kernel([neglected])).evaluate(0, points)
        if not (shares <= NEGLIGIBLE).all():
            raise TooNarrow


def joint_draw(
    unknowns: Sequence[Unknown], children: Sequence[Term], reach: float = np.inf
) -> Draws | str:
    """An exact draw of discrete unknowns given all others, or why there is none.

    The result is a variable for uniform numbers, each unknown's value in terms of it, and a check
    that is NaN if a density was. Counts with no upper bound need a `reach` to stop at.
    """
    if not all(u.support.discrete for u in unknowns):
        return "they are not all discrete"
    ranges = ranges_of(unknowns, reach)
    terms = [term.log_density for term in (*unknowns, *children)]
    try:
        return _draws(sum_over(terms, {u.value: ranges[u.value] for u in unknowns}), unknowns)
    except Tangled as reason:
        return str(reason)


def reach_past(draws: Iterable[Any]) -> float:
    """A reach that covers the tails of counts with these posterior draws."""
    return LEAST_REACH + 2.0 * max((np.asarray(x).max(initial=0) for x in draws), default=0)


def _draws(found: Elimination, unknowns: Sequence[Unknown]) -> Draws:
    noise = variable(("summed", "noise"), found.state.shape)
    drawn = found.draw(noise)
    values = [take(drawn, at) for at in end_to_end(u.shape for u in unknowns)]
    return noise, values, add_all(found.undefined)


def _largest_count(terms: Sequence[Term]) -> int:
    counts = [t.data for t in terms if isinstance(t, Observed) and t.dist.support.discrete]
    return int(max((np.nan_to_num(data).max(initial=0) for data in counts), default=0))


def _least_counts(terms: Sequence[Term]) -> dict[Expr, Array]:
    """An unknown that bounds some data from above, as a Binomial's n does, is no less than they."""
    least: dict[Expr, Array] = {}
    for term in terms:
        if isinstance(term, Observed) and term.ends is None and term.weights is None:
            bound = as_expr(term.dist.support.upper)
            picks = bound.op is TAKE and bound.args[1].value is not None
            x, at = bound.args if picks else (bound, positions(bound.shape))
            if x in term.inputs and term.dist.support.elementwise:
                at, data = np.broadcast_arrays(np.asarray(at, np.intp), term.data)
                np.fmax.at(least.setdefault(x, np.full(x.shape, -np.inf)).reshape(-1), at, data)
    return least


def _lumped(unknown: Unknown, last: Array) -> Expr:
    """The prior, with all its mass from the `last` value on at that value."""
    if unknown.dist.event_ndim:
        raise Tangled(f"{unknown.name} has no upper bound")
    try:
        tail = unknown.dist.logsf(as_expr(last - 1))
    except ModelError:  # it has no formula, so suppose as many values again, all as likely
        tail = unknown.log_density + math.log(max(last.max(), 2))
    return ops.where(unknown.value < last, unknown.log_density, tail)


def _past_a_gap(unknown: Unknown, lumped: Expr, last: Array) -> Expr:
    """The same, without that mass unless it is more than a level prior has within any reach."""
    kept = (unknown.value < last) | (lumped > unknown.log_density + math.log(MOST_REACH))
    return ops.where(kept, lumped, -np.inf)


def _log_mass(terms: Sequence[Term], instead: Mapping[str, Expr], ranges: Any) -> Expr:
    return sum_over([instead.get(term.name, term.log_density) for term in terms], ranges).log_sum


def _names(unknowns: Sequence[Unknown]) -> str:
    return listed([unknown.name for unknown in unknowns], 8)
