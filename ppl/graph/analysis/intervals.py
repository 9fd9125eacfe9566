"""Bounds on each element of an expression, by interval arithmetic."""

import itertools
from typing import Any

import numpy as np

from ppl.graph import ops
from ppl.graph.arrays import BROADCAST, MAX, SCATTER, SUM, TAKE
from ppl.graph.data import Array
from ppl.graph.expr import Expr
from ppl.graph.simplify import is_truth
from ppl.graph.traversal import walk

type Interval = tuple[Array, Array]


def interval(expr: Expr, known: dict[Expr, Interval] | None = None) -> Interval:
    """The least and the most that each element can be. `known` gains every node on the way."""
    known = {} if known is None else known
    with np.errstate(all="ignore"):
        for node in walk([expr], skip=known):
            known[node] = spread(node, *_interval(node, [known[arg] for arg in node.args]))
    return known[expr]


def spread(node: Expr, low: Any, high: Any) -> Interval:
    """Bounds in the node's shape, with none in place of NaN."""
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    return np.broadcast_to(low, node.shape), np.broadcast_to(high, node.shape)


def _is_zero(bounds: Interval) -> Any:
    return (bounds[0] == 0) & (bounds[1] == 0)


def _interval(node: Expr, args: list[Interval]) -> tuple[Any, Any]:
    """Bounds on each element, given bounds on the arguments."""
    op = node.op
    if node.value is not None:
        return node.value, node.value
    if op is ops.logical_and:
        return 0, ~(_is_zero(args[0]) | _is_zero(args[1])) * 1.0
    if op is ops.not_equal:
        return 0, ~(_is_zero(args[0]) & _is_zero(args[1])) * 1.0
    if is_truth(node) and op is not ops.less:
        return 0, 1
    if op is ops.where:
        test, a, b = args
        low, high = (np.where(_is_zero(test), *ends) for ends in zip(b, a, strict=True))
        return np.minimum(low, b[0]), np.maximum(high, b[1])
    if op is TAKE and node.args[1].value is None:
        return args[0][0].min(), args[0][1].max()
    if op is ops.fmod:
        return np.where(args[0][0] < 0, -args[1][1] + 1e-9, 0), args[1][1] - 1e-9
    rising = (ops.add, ops.maximum, ops.minimum, ops.floor, ops.ceil, ops.rint, ops.exp, ops.expit)
    placed = op is SCATTER and all(index.value is not None for index in node.args[1::2])
    if placed or op in (*rising, ops.position, TAKE, SUM, MAX, BROADCAST):
        low, high = (op.evaluate(node, *ends) for ends in zip(*args, strict=True))
        return np.reshape(low, node.shape), np.reshape(high, node.shape)
    by_positive = op is ops.divide and (args[1][0] > 0).all()
    if by_positive or op in (ops.subtract, ops.negative, ops.multiply, ops.less):
        corners = np.broadcast_arrays(*(op.evaluate(node, *c) for c in itertools.product(*args)))
        return np.min(corners, axis=0), np.max(corners, axis=0)
    return -np.inf, np.inf
