"""Which elements depend on which.

An answer is an array of flat positions, with one more axis than the expression that it describes:
each entry lists there what it reads, padded with -1.
"""

from collections.abc import Sequence

import numpy as np

from ppl.graph import ops
from ppl.graph.analysis.intervals import interval
from ppl.graph.arrays import (
    BROADCAST,
    MAX,
    SCATTER,
    SUM,
    TAKE,
    broadcast,
    broadcast_positions,
    positions,
    reshape,
    take,
)
from ppl.graph.data import Array
from ppl.graph.expr import Expr, const
from ppl.graph.traversal import dependants, walk

MOST_SOURCES = 16  # an entry that reads more elements than this is taken to read them all
MOST_CANDIDATES = 1 << 22  # an unknown index with more choices in all is taken to reach anywhere


def sources(expr: Expr, value: Expr) -> Array | Expr | None:
    """Which elements of `value` each entry of the expression reads; None if that is many.

    Where other unknowns choose the one element, as in `mu[z]`, the answer is an expression for
    its position.
    """
    moving = dependants([expr], [value])
    found: dict[Expr, Array | Expr] = {value: positions(value.shape)[..., None]}
    for node in walk([expr], skip={value}):
        if node in moving:
            if (result := _sources_of(node, found)) is None:
                return None
            found[node] = result
    return found.get(expr, np.full((*expr.shape, 1), -1))


def _sources_of(node: Expr, found: dict[Expr, Array | Expr]) -> Array | Expr | None:
    if node.op.expand and not node.op.elementwise and node.params is None:
        return found.get(node.op.expand(*node.args))  # an argument, with a gradient of its own
    parts = {i: found[arg] for i, arg in enumerate(node.args) if arg in found}
    first = next(iter(parts.values()))
    if node.op.elementwise and all(part is first for part in parts.values()):
        if isinstance(first, Expr):
            return broadcast(first, node.shape)
        return _spread(first, node)
    if node.op is TAKE and 1 not in parts:
        if isinstance(first, Expr):
            return take(first, node.args[1])
        if node.args[1].value is None and first.shape[-1] == 1:
            return take(const(first[..., 0]), node.args[1])
    lists = []
    for i, part in parts.items():
        if isinstance(part, Expr):
            return None
        if node.op.elementwise:
            lists.append(part)
        elif (at := reads(node, i)).size:
            rows = part.reshape(-1, part.shape[-1])[at]
            rows[at < 0] = -1
            lists.append(distinct(rows.reshape(*at.shape[:-1], -1)))
    if any(part.shape[-1] > MOST_SOURCES for part in lists):
        return None
    first, *others = [_spread(part, node) for part in lists or [np.array([-1])]]
    if all(np.array_equal(part, first) for part in others):
        return first
    merged = distinct(np.concatenate([first, *others], -1))
    return merged if merged.shape[-1] <= MOST_SOURCES else None


def _spread(lists: Array, node: Expr) -> Array:
    fits = lists.shape[:-1] == node.shape
    return lists if fits else np.broadcast_to(lists, (*node.shape, lists.shape[-1]))


def reads(node: Expr, i: int) -> Array:
    """Which entries of its i-th argument each entry of a node reads. It may need broadcasting."""
    op, arg = node.op, node.args[i]
    if op.elementwise or (op is TAKE and i == 1):
        return broadcast_positions(arg.shape, node.shape)[..., None]
    if op is TAKE:
        low, high = interval(node.args[1])
        low, high = np.maximum(low, 0)[..., None], np.minimum(high, arg.size - 1)[..., None]
        width = (high - low).max() + 1
        if width == 1 or width < min(arg.size, MOST_CANDIDATES / node.size):
            return np.asarray(np.minimum(low + np.arange(width), high), np.intp)
    elif op is SCATTER and (places := node.args[i | 1].value) is not None:
        return grouped(places.ravel().astype(np.intp), node.size).reshape(*node.shape, -1)
    elif op in (SUM, MAX):
        last = range(-len(node.params), 0)
        return np.moveaxis(positions(arg.shape), node.params, last).reshape(*node.shape, -1)
    elif op.core_axes:
        stack = arg.shape[: arg.ndim - op.core_axes[i]]
        return positions(arg.shape).reshape(*stack, *[1] * (node.ndim - len(stack)), -1)
    return np.arange(arg.size)


def grouped(labels: Array, count: int) -> Array:
    """For each label from 0 to `count` - 1, a row of the positions that have it."""
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels, minlength=count)
    rows = np.full((count, sizes.max(initial=1)), -1)
    rows[np.arange(rows.shape[1]) < sizes[:, None]] = order
    return rows


def distinct(lists: Array) -> Array:
    """Each list in order and without repeats, with as little padding as can be, at its front."""
    lists = np.sort(lists)
    lists[..., 1:][lists[..., 1:] == lists[..., :-1]] = -1
    return np.sort(lists)[..., -(lists >= 0).sum(-1).max(initial=1) :]


def summands(expr: Expr, values: Sequence[Expr]) -> list[Expr]:
    """Arrays whose entries add up to the sum of this one's, and each read fewer of the values.

    So a density that was summed over a series, or over the edges of a graph, comes apart again.
    """
    moving, found = dependants([expr], values), []
    weights = {expr: const(1.0)}
    for node in reversed(walk([expr], below=lambda x: x.args if x in moving else ())):
        if (weight := weights.get(node)) is None:
            continue
        shares = _shares(node, moving) if node in moving else []
        for arg, factor in shares:
            weights[arg] = weights.get(arg, 0.0) + weight * factor
        found += [] if shares else [weight * node]
    return found[::-1]


def _shares(node: Expr, moving: set[Expr]) -> Sequence[tuple[Expr, Expr | float]]:
    """The node's sum as multiples of its arguments' sums, if it is that."""
    signs = {ops.add: (1, 1), ops.subtract: (1, -1), ops.negative: (-1,), BROADCAST: (1,)}
    if node.op in signs:
        pairs = zip(node.args, signs[node.op], strict=True)
        return [(arg, sign * node.size / arg.size) for arg, sign in pairs]
    if node.op is SUM:
        return [(node.args[0], 1.0)]
    if node.op is ops.divide and node.args[1].size == 1 and node.args[1] not in moving:
        return [(node.args[0], 1 / reshape(node.args[1], ()))]
    for x, scalar in (node.args, node.args[::-1]) if node.op is ops.multiply else ():
        if scalar.size == 1 and scalar not in moving:
            return [(x, reshape(scalar, ()))]
    return []
