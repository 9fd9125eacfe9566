"""The sum of some terms over discrete unknowns, if it is worth its cost."""

from collections.abc import Mapping, Sequence

import numpy as np

from ppl.graph import Array, Expr, scatter, substitute, take, variable, variables
from ppl.graph.analysis.intervals import Interval
from ppl.target.summing.elimination import Elimination
from ppl.target.summing.factors import Factor, Tangled, factors_of
from ppl.target.summing.order import Chains, Group, elimination_order

# Limits on the entries in all tables. A gradient visits each, and a draw takes about ten gradients.
CHEAP = 1 << 14  # so many take about 50 µs
SWEEPS = 8  # past this multiple of a Gibbs sweep's entries, better mixing does not make up for it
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
        if not (count := (np.floor(high) - np.ceil(low)).max(initial=0) + 1) <= ONCE:
            raise Tangled(f"{x} has too many values")
        own, start = start + np.arange(at.size), start + at.size
        joined = scatter([(take(state, own), at), (take(x, others), others)], x.shape)
        parts[x] = joined if others.size else take(state, own.reshape(x.shape))
        lowers.append(np.ceil(low).ravel()[at])
        counts.append(np.full(at.size, int(count)))
    lower, sizes = np.concatenate(lowers), np.concatenate(counts)
    terms = substitute([term for term in terms if term.size], parts)
    factors = list(factors_of(terms, state))
    steps = _affordable_order(factors, sizes, once=len(variables(terms)) == 1)
    try:
        return Elimination(state, lower, sizes, factors, steps)
    except RecursionError:
        raise Tangled("they pass through too long a computation") from None


def _affordable_order(factors: Sequence[Factor], sizes: Array, once: bool) -> list[Group | Chains]:
    shapes = [np.append(sizes, 1.0)[factor.scopes] for factor in factors]
    entries = sum(shape.prod(1).sum() for shape in shapes)
    room = max(ONCE if once else LARGE, PER_ROW * sum(map(len, shapes)))
    worthwhile = room if once else max(CHEAP, SWEEPS * sum(shape.sum() for shape in shapes))
    if entries <= room:
        steps = elimination_order(
            [factor.scopes for factor in factors], sizes, min(room, worthwhile)
        )
        if entries <= worthwhile or any(isinstance(step, Chains) for step in steps):
            return steps  # a chain's entries cost one multiplication each
    raise Tangled("their values have too many combinations")
