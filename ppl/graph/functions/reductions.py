"""NumPy's reductions along axes, and the two that it cannot dispatch."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ppl.graph import ops
from ppl.graph.arrays import broadcast, collapsed, largest, pick, positions, reshape, take, total
from ppl.graph.expr import CONST, Expr, Op, as_expr, const, holds_expr
from ppl.graph.loops.scan import scan

SHORT_AXIS = 4  # up to this length, a reduction is written out and so joins the loop around it


def slices(x: Expr, axis: int) -> list[Expr]:
    """The expression at each position along an axis."""
    if x.op is CONST and x.value is not None:
        return [const(part) for part in np.moveaxis(x.value, axis, 0)]
    return [pick(x, index) for index in np.moveaxis(positions(x.shape), axis, 0)]


def _reduction(
    whole: Callable[[Expr, tuple[int, ...]], Expr], pair: Op | None = None, few: int = 2
) -> Any:
    def function(x: Any, axis: Any = None, *, keepdims: bool = False) -> Expr:
        x = as_expr(x)
        axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
        length = x.shape[axes[0]] if len(axes) == 1 else 0
        if pair and 0 < length <= (SHORT_AXIS if x.size >= 16 * length else few):
            result = reduce(pair, slices(x, axes[0]))
        else:
            result = whole(x, axes)
        return reshape(result, collapsed(x.shape, axes)) if keepdims else result

    return function


def _logsumexp(x: Expr, axes: tuple[int, ...]) -> Expr:
    top = ops.fixed(largest(x, axes))
    top = ops.where(abs(top) < np.inf, top, 0)
    mass = total(ops.exp(x - reshape(top, collapsed(x.shape, axes))), axes)
    return ops.where(mass == 0, -np.inf, ops.log(mass)) + top


def _product(x: Expr, axes: tuple[int, ...]) -> Expr:
    index = np.moveaxis(positions(x.shape), axes, range(len(axes)))
    rest = index.shape[len(axes) :]
    rows = take(x, index.reshape(math.prod(index.shape[: len(axes)]), *rest))
    return as_expr(scan(lambda c, row: (c * row, None), broadcast(1.0, rest), rows)[0])


def _variance(x: Any, axis: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Expr:
    squares = sum_(ops.square(x - mean(x, axis, keepdims=True)), axis, keepdims=keepdims)
    return ops.divide(squares, max(as_expr(x).size / max(squares.size, 1) - ddof, 0))


def _add_on(so_far: Expr, step: tuple[Expr, Expr]) -> tuple[Expr, Expr]:
    total = ops.where(step[1], so_far, 0) + step[0]
    return total, total


def _running(op: Op, start: float) -> Callable[..., Expr]:
    def function(x: Any, axis: int | None = None) -> Expr:
        x = as_expr(x)
        index = np.arange(x.size) if axis is None else np.moveaxis(positions(x.shape), axis, 0)
        if 0 < len(index) <= SHORT_AXIS:
            return as_expr(np.stack([*accumulate((pick(x, at) for at in index), op)], axis or 0))
        if op is ops.add and index.ndim > 1 and x.size:
            # One long recurrence that starts afresh for each series, which passes can look into.
            order = np.moveaxis(index, 0, -1).ravel()
            goes_on = np.arange(x.size) % len(index) > 0
            _, sums = scan(_add_on, 0.0, (take(x, order), goes_on))
            return take(sums, np.argsort(order).reshape(x.shape))
        first = broadcast(start, index.shape[1:])
        _, rows = scan(lambda c, row: (op(c, row), op(c, row)), first, take(x, index))
        return take(rows, np.moveaxis(positions(index.shape), 0, axis or 0))

    return function


sum_ = _reduction(total, ops.add)
max_ = _reduction(largest, ops.maximum)
mean = _reduction(lambda x, axes: total(x, axes) / math.prod(x.shape[i] for i in axes))
_log_sum = _reduction(_logsumexp, ops.logaddexp, few=3)  # in which form a scan can see a filter

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": sum_,
    "mean": mean,
    "max": max_,
    "min": lambda x, *args, **options: -max_(-as_expr(x), *args, **options),
    "prod": _reduction(_product, ops.multiply),
    "var": _variance,
    "std": lambda *args, **options: ops.sqrt(_variance(*args, **options)),
    "any": _reduction(lambda x, axes: total(x != 0, axes) > 0),
    "all": _reduction(lambda x, axes: total(x == 0, axes) == 0),
    "norm": lambda x, *, axis=None, keepdims=False: ops.sqrt(sum_(x**2, axis, keepdims=keepdims)),
    "cumsum": _running(ops.add, 0.0),
    "cumprod": _running(ops.multiply, 1.0),
    "logaddexp.reduce": lambda x, axis=0, **options: _log_sum(x, axis, **options),
}


def plain(result: Expr, *arguments: Any) -> Any:
    """The result as numbers, where it is known and no argument was an expression."""
    return result if result.value is None or holds_expr(arguments) else np.array(result.value)[()]


def logsumexp(x: Any, axis: int | tuple[int, ...] | None = -1, *, keepdims: bool = False) -> Any:
    """`log(sum(exp(x)))` along an axis, without overflow."""
    return plain(_log_sum(x, axis, keepdims=keepdims), x)


def softmax(x: Any, axis: int = -1) -> Any:
    """`exp(x)`, scaled to sum to one along an axis."""
    return plain(ops.exp(as_expr(x) - _log_sum(x, axis, keepdims=True)), x)
