"""A factor's entries at given values of its elements.

A table has axes for the values that are tried, then one for the rows. It is kept at size one along
any axis that it does not vary on, so a transition matrix is computed once for a whole series, and
the result is the expression that a careful hand would have written.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import dropwhile

import numpy as np

from ppl.graph import Array, Expr, Shape, as_expr, const, dependants, ops, pick, substitute, take
from ppl.graph.analysis.dependence import reads
from ppl.graph.arrays import BROADCAST, MAX, SCATTER, SUM, TAKE, largest, reshape, total
from ppl.graph.arrays import broadcast_positions as positions_in
from ppl.graph.expr import Op, common_shape
from ppl.graph.simplify import number
from ppl.target.summing.factors import Tangled

MOST_COPIES = 32  # of a loop or a matrix routine, which is compiled once for each case


class Table:
    """In each row, `elements[i]` is `steps[i]` above its `lower` bound."""

    def __init__(self, state: Expr, lower: Array, elements: Array, steps: Sequence[Array]) -> None:
        self.state, self.lower = state, lower
        self.settings = [(compact(e), k) for e, k in zip(elements, steps, strict=True)]
        self._found: dict[tuple[Expr, Shape, bytes], Expr] = {}

    def of(self, expr: Expr, rows: Array) -> Expr:
        """The table of the entries at these flat positions."""
        self._moving = dependants([expr], [self.state])
        return self._entries(
            expr, compact(rows), max(rows.ndim, *(k.ndim for _, k in self.settings))
        )

    def _entries(self, node: Expr, at: Array, rank: int) -> Expr:
        """A node's table at these compact flat positions. `rank` counts the axes in use."""
        if (key := (node, at.shape, at.tobytes())) not in self._found:
            found = self._compute(node, at, rank)
            if found.shape and found.value is not None:
                found = const(compact(found.value))
            self._found[key] = reshape(found, _lean(found.shape))
        return self._found[key]

    def _compute(self, node: Expr, at: Array, rank: int) -> Expr:
        def argument(i: int) -> Expr:
            arg = node.args[i]
            if not arg.shape and arg not in self._moving:
                return arg
            if arg.shape == node.shape:
                return self._entries(arg, at, rank)
            return self._entries(arg, compact(positions_in(arg.shape, node.shape).flat[at]), rank)

        if node is self.state:
            return const(self.lower[at] + sum((at == e) * k for e, k in self.settings))
        if node.op is BROADCAST:
            return argument(0)
        if node not in self._moving:
            return pick(node, at) if at.size <= node.size else take(node, at)
        if node.op is ops.where and (test := number(argument(0))) is not None:
            return argument(1 if test else 2)
        if node.op.elementwise:
            return _applied(node.op, [*map(argument, range(len(node.args)))])
        if node.op is TAKE and (index := argument(1).value) is not None:
            return self._entries(node.args[0], compact(index.astype(np.intp)), rank)
        if node.op is TAKE and node.args[0] not in self._moving:
            return take(node.args[0], argument(1))
        if node.op in (SUM, MAX):
            return self._combined(node, 0, at, rank)
        if node.op is SCATTER and all(index.value is not None for index in node.args[1::2]):
            parts = range(0, len(node.args), 2)
            return reduce(ops.add, (self._combined(node, i, at, rank) for i in parts))
        if node.op.expand and node.params is None:
            return self._entries(node.op.expand(*node.args), at, rank)
        return self._case_by_case(node, at)

    def _combined(self, node: Expr, i: int, at: Array, rank: int) -> Expr:
        """The sum or the maximum of what each entry reads of one argument, along a new axis."""
        at = at.reshape((1,) * (rank - at.ndim) + at.shape)
        inner = np.moveaxis(reads(node, i).reshape(node.size, -1)[at], -1, 0)
        if inner.max() < 0:
            return const(0.0)
        table = self._entries(
            node.args[i], compact(np.where(inner < 0, inner.max(), inner)), rank + 1
        )
        table = ops.where(const(compact(inner >= 0)), table, 0)
        if node.op is not MAX:
            return summed(table, -rank - 1, len(inner))
        return largest(table, [0]) if table.ndim > rank else table

    def _case_by_case(self, node: Expr, at: Array) -> Expr:
        """An op that works on whole arrays is run whole, for each combination of values."""
        steps = np.broadcast_arrays(*(k for _, k in self.settings))
        elements = [set(np.ravel(e).tolist()) for e, _ in self.settings]
        if steps[0].size > MOST_COPIES or len(set().union(*elements)) < sum(map(len, elements)):
            raise Tangled(f"they pass through {node.op.name} in too many combinations")
        copies = []
        for case in np.ndindex(steps[0].shape):
            state = self.lower.copy()
            for (e, _), k in zip(self.settings, steps, strict=True):
                state[e] += k[case]
            copies += substitute([node], {self.state: const(state)})
        starts = node.size * np.arange(len(copies)).reshape(steps[0].shape)
        return take(as_expr(np.stack(copies)), starts + at)


def _applied(op: Op, args: Sequence[Expr]) -> Expr:
    """An indicator of 0 switches a term off, and nothing outweighs the impossible.

    Where a known mask chooses between small arrays, as at a change point, the op works on those.
    """
    absorbing = {ops.multiply: 0.0, ops.times: 0.0, ops.add: -np.inf}.get(op)
    if absorbing is not None and absorbing in map(number, args):
        return const(absorbing)
    for mask in (x.args[0] for x in args if x.op is ops.where and x.args[0].value is not None):
        masked = [x.op is ops.where and x.args[0] is mask for x in args]
        sides = [[x.args[i] if m else x for x, m in zip(args, masked, strict=True)] for i in (1, 2)]
        if all(2 * math.prod(common_shape(*(x.shape for x in side))) < mask.size for side in sides):
            return ops.where(mask, *(_applied(op, side) for side in sides))
    return op(*args)


def summed(table: Expr, axis: int, length: int) -> Expr:
    """The sum along an axis, counted from the last, that the table may be too compact to have."""
    ones = np.ones((length, *[1] * (-axis - 1)))
    if (found := _by_statistics(table, ones, axis)) is not None:
        return found
    return total(table, [table.ndim + axis])


def _by_statistics(table: Expr, weights: Array, axis: int) -> Expr | None:
    """The weighted sum, if it needs no entry for each row at each value that is tried."""

    def varies(x: Expr) -> bool:
        return x.ndim >= -axis and x.shape[axis] > 1

    def dropped(x: Expr) -> Expr:
        return reshape(x, tuple(np.delete(x.shape, axis).tolist())) if x.ndim >= -axis else x

    def weighed(x: Expr) -> Array:
        return np.asarray(ops.times(weights, x).value)

    op, args = table.op, table.args
    if table.value is not None:
        return const(compact(weighed(table).sum(axis)))
    if not varies(table):
        return ops.times(compact(weights.sum(axis)), dropped(table))
    if op in (ops.multiply, ops.times) and any(x.value is not None for x in args):
        known, other = args if args[0].value is not None else args[::-1]
        usable = np.isfinite(product := weighed(known)).all()
        return _by_statistics(other, product, axis) if usable else None
    if op is ops.where and args[0].value is not None:
        branches = [(args[1], weighed(args[0] != 0)), (args[2], weighed(args[0] == 0))]
        op, first = ops.add, []
    elif op in (ops.add, ops.subtract, ops.negative) or (op is ops.where and not varies(args[0])):
        first = [dropped(args[0])] if op is ops.where else []
        branches = [(x, weights) for x in args[len(first) :]]
    else:
        return _by_parts(table, weights, axis)
    sums = [_by_statistics(x, w, axis) for x, w in branches]
    return None if any(x is None for x in sums) else op(*first, *sums)


def _by_parts(x: Expr, weights: Array, axis: int) -> Expr | None:
    """Where only the weights depend on the values, by a shift: Σ (n - y) x is n Σ x - Σ y x."""
    least = weights.min(axis, keepdims=True)
    rest = compact(weights - least)
    if max(x.ndim, rest.ndim) > -axis or (least.ndim > -axis and least.min() < 0):
        return None
    if compact(least).ndim <= -axis:
        return total(ops.times(compact(weights), x), [0])
    shift = ops.times(compact(least.squeeze(axis)), total(x, [0]))
    return shift + total(ops.times(rest, x), [0]) if rest.any() else shift


def compact(array: Array) -> Array:
    """The smallest array that broadcasts to this one."""
    array = np.asarray(array)
    for axis in (axis for axis, n in enumerate(array.shape) if n > 1):
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    return array.reshape(_lean(array.shape))


def _lean(shape: Shape) -> Shape:
    return tuple(dropwhile(lambda n: n == 1, shape))
