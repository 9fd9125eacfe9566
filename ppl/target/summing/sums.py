"""The sum of some terms over discrete unknowns, if it is worth its cost."""

from collections.abc import Mapping, Sequence

import numpy as np

from ppl.graph import Array, Expr, scatter, substitute, take, variable, variables
from ppl.graph.analysis.intervals import Interval
from ppl.target.summing.elimination import Elimination
from ppl.target.summing.factors import Tangled, factors_of
from ppl.target.summing.order import elimination_order

# Limits on the entries in all tables. A gradient visits each, and a draw takes about ten gradients.
CHEAP = 1 << 16  # so many take well under a millisecond
SWEEPS = 16  # past this multiple of a Gibbs sweep's entries, better mixing does not make up for it
LARGE, PER_ROW = 1 << 20, 512  # more than the first is allowed only as the data grows
ONCE = 1 << 22  # for tables that are numbers, which are worked out only once


def sum_over(
    terms: Sequence[Expr], ranges: Mapping[Expr, Interval], masks: Mapping[Expr, Array] = {}
) -> Elimination:
    """Sum over the variables in `ranges`, laid end to end, or those elements that `masks` has.

    It raises `Tangled`, before any table is made, if that would cost too much.
    """
    chosen = {x: masks[x].ravel() if x in masks else np.ones(x.size, bool) for x in ranges}
    state = variable(("summed",), (sum(int(mask.sum()) for mask in chosen.values()),))
    lowers, counts, parts, start = [], [], {}, 0
    for x, (low, high) in ranges.items():
        at, others = np.flatnonzero(chosen[x]), np.flatnonzero(~chosen[x])
        if not (count := (np.floor(high) - np.ceil(low)).max() + 1) <= ONCE:
            raise Tangled(f"{x} has too many values")
        own, start = start + np.arange(at.size), start + at.size
        joined = scatter([(take(state, own), at), (take(x, others), others)], x.shape)
        parts[x] = joined if others.size else take(state, own.reshape(x.shape))
        lowers.append(np.ceil(low).ravel()[at])
        counts.append(np.full(at.size, max(int(count), 1)))
    lower, sizes = np.concatenate(lowers), np.concatenate(counts)
    terms = substitute(terms, parts)
    factors = list(factors_of(terms, state))
    shapes = [np.append(sizes, 1.0)[factor.scopes] for factor in factors]
    sweep, rows = sum(shape.sum() for shape in shapes), sum(map(len, shapes))
    budget = max(CHEAP, min(SWEEPS * sweep, max(LARGE, PER_ROW * rows)))
    budget = max(budget, ONCE) if len(variables(terms)) == 1 else budget
    if sum(shape.prod(1).sum() for shape in shapes) > budget:
        raise Tangled("their values have too many combinations")
    steps = elimination_order([factor.scopes for factor in factors], sizes, budget)
    try:
        return Elimination(state, lower, sizes, factors, steps)
    except RecursionError:
        raise Tangled("they pass through too long a computation") from None
