"""Sorting: a routine finds the order, and `take` does the rest, the gradient included."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.graph.arrays import positions, take
from ppl.graph.expr import Expr, Op, Routine, as_expr, make


def argsort(x: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Expr:
    """The order along an axis. It is stable whatever the `kind`, and NaN comes last."""
    x, axis = _along(x, axis)
    rows = take(x, np.moveaxis(positions(x.shape), axis, -1))
    return take(make(ARGSORT, [rows], rows.shape), np.moveaxis(positions(rows.shape), -1, axis))


def sort(x: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Expr:
    x, axis = _along(x, axis)
    first, stride = positions(x.shape).take([0], axis), np.prod(x.shape[axis:][1:])
    return take(x, argsort(x, axis) * stride + first)


def _along(x: Any, axis: int | None) -> tuple[Expr, int]:
    return (as_expr(x).ravel(), 0) if axis is None else (as_expr(x), axis)


def _routine(node: Expr) -> Routine:
    length = node.shape[-1]
    address = importlib.import_module("ppl.graph.functions.sorting_routine").merge_sort()
    return Routine(address, [node.size // length, length], scratch=length)


ARGSORT = Op(
    "argsort",
    lambda node, x: np.argsort(x, kind="stable"),
    lambda node, adjoint, wanted: [None],
    _routine,
    core_axes=(1,),
)

FUNCTIONS: dict[str, Callable[..., Any]] = {"sort": sort, "argsort": argsort}
