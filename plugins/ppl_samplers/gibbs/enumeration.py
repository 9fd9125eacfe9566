"""Exact draws of finite discrete unknowns: weigh every value, then pick one."""

from dataclasses import replace

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.gibbs.elements import by_element, densities, elements_of
from ppl_samplers.gibbs.joint import joint
from ppl_samplers.supports import immovable, slot_bounds

MOST_WEIGHTS = 20_000_000  # values times elements
SEPARATE, VALUES, PASSES, HEADER = range(4)  # the first entries of the state
GROUP, LOWER, UPPER = range(3)  # its rows after those, with a column for each element


def value_count(block: ppl.Block) -> float:
    """The most values that any element can take."""
    lower, upper = slot_bounds(block.unknowns)
    return float((upper - lower).max(initial=0) + 1)


def enumeration(block: ppl.Block) -> ppl.Update | str:
    """Draw each element from its conditional, found by trying all of its values."""
    (lower, upper), count = slot_bounds(block.unknowns), value_count(block)
    if reason := immovable(block.unknowns):
        return reason
    if count == np.inf:
        return "it is not discrete with known, finite bounds"
    if count * lower.size > MOST_WEIGHTS:
        return f"{count:,.0f} values for each of {lower.size:,} elements are too many"
    last = elements_of(block, lower.size).groups.max()
    passes = f", in {last + 1} pass{'es' * bool(last)}" * (lower.size > 1)
    reason = f"{count:.0f} values{passes}"
    if not last and not isinstance(tables := joint(block), str):  # which weigh all values at once
        return replace(tables, reason=reason)
    target, groups, separate = by_element(block)
    state = np.concatenate([[separate, count, last + 1], groups, lower, upper])
    return ppl.Update(_update, target, state, reason)


@ppl.jit
def _update(
    target: ppl.Target, x: Array, state: Array, rng: np.random.Generator, tuning: bool
) -> None:
    n, separate, count = x.size, state[SEPARATE] != 0, int(state[VALUES])
    about = state[HEADER:].reshape((-1, n))
    groups, lower, upper = about[GROUP], about[LOWER], about[UPPER]
    weights, y = np.empty((count, n)), x.copy()
    for group in range(int(state[PASSES])):
        for k in range(count):
            for i in range(n):
                y[i] = min(lower[i] + k, upper[i]) if groups[i] == group else x[i]
            densities(target, y, separate, weights[k])
        for i in range(n):
            if groups[i] == group:
                chosen = _pick(weights, i, int(upper[i] - lower[i]) + 1, rng)
                x[i] = lower[i] + chosen if chosen >= 0 else x[i]


@ppl.jit(inline=True)
def _pick(weights: Array, i: int, count: int, rng: np.random.Generator) -> int:
    """A row in proportion to the exponentials of column i; -1 if none has any weight."""
    top = -np.inf
    for k in range(count):
        top = weights[k, i] if weights[k, i] > top else top
    total = 0.0
    for k in range(count):
        total += np.exp(weights[k, i] - top) if weights[k, i] > -np.inf else 0.0
        weights[k, i] = total
    u, chosen = rng.random() * total, 0
    for k in range(count - 1):
        chosen += weights[k, i] <= u
    return chosen if total > 0 else -1
