"""Follow the names of axes through a graph. Axes are counted from the last, as in broadcasting."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ppl.graph import Expr, as_expr, reshape, total
from ppl.graph.arrays import MAX, SUM, TAKE, collapsed
from ppl.graph.expr import NUMPY
from ppl.graph.functions.linalg import transpose
from ppl.graph.traversal import rebuild

type Call = tuple[str, tuple[Any, ...], dict[str, Any], Expr]  # name, arguments, options, result

# Where the calls whose axes the graph may not show are noted, while a model is traced.
noted_calls: ContextVar[list[Call] | None] = ContextVar("calls", default=None)


def _running(x: Expr, axis: Any = None) -> Expr:
    return x.ravel() if axis is None else x


def _reduced(x: Expr, axis: Any = None, *, keepdims: bool = False) -> Expr:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    return reshape(total(x, axes), collapsed(x.shape, axes)) if keepdims else total(x, axes)


def _contracted(a: Expr, b: Any) -> Expr:
    b = as_expr(b)
    if b.ndim < 2:
        return _reduced(a * b, -1)
    return _reduced(a[..., None] * (b[..., None, :, :] if a.ndim > 1 else b), -2)


def _solved(a: Expr, b: Any) -> Expr:
    return _contracted(transpose(a), b)


# These may become a loop, or scalars. Each row is a plain expression with the same axes.
_STAND_INS: dict[str, Callable[..., Expr]] = {
    **dict.fromkeys(["cumsum", "cumprod"], _running),
    **dict.fromkeys(["sum", "prod", "max", "min"], _reduced),
    **dict.fromkeys(["matmul", "dot"], _contracted),
    **dict.fromkeys(["solve"], _solved),
}


def _noting(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        result = function(*args, **options)
        if (calls := noted_calls.get()) is not None and args and type(result) is Expr:
            calls.append((name, args, options, result))
        return result

    return call


NUMPY.update(
    {name: _noting(name, NUMPY[name]) for name in (*_STAND_INS, "getitem", "take", "diff")}
)


def stand_ins(calls: Iterable[Call]) -> dict[Expr, Expr]:
    """For `rebuild`: the calls' results, as expressions through which axes can be followed."""
    new: dict[Expr, Expr] = {}
    for name, args, options, result in calls:
        if name in _STAND_INS and result.value is None and as_expr(args[0]).ndim:
            first, *rest = (rebuild([x], new)[0] if type(x) is Expr else x for x in args)
            if (found := _STAND_INS[name](as_expr(first), *rest, **options)).shape == result.shape:
                new[result] = found
    return new


def lookups(calls: Iterable[Call]) -> Iterable[tuple[Expr, int, Any]]:
    """Each expression that was indexed by an array, the axis, and that very array."""
    for name, (x, *rest), options, _ in calls:
        if name == "getitem" and type(x) is Expr:
            keys = [k for k in (rest[0] if type(rest[0]) is tuple else rest) if k is not None]
            gap = next((i for i, key in enumerate(keys) if key is Ellipsis), len(keys))
            places = [(x.ndim if i < gap else len(keys)) - 1 - i for i in range(len(keys))]
            yield from (
                (x, *at) for at in zip(places, keys, strict=True) if type(at[1]) is np.ndarray
            )
        elif name == "take" and rest and type(x) is Expr:
            axis = options.get("axis", rest[1] if rest[1:] else 0 if x.ndim == 1 else None)
            yield from () if axis is None else [(x, ~axis % x.ndim, rest[0])]


def follow(given: set[tuple[Expr, Any]], nodes: Iterable[Expr]) -> tuple[Any, list[Any]]:
    """The names of each node's axes, and where two meet on one axis."""
    counts, clashes = Counter(node for node, _ in given), []  # equal arrays are one node
    dims = {x: {i: d for i, d in enumerate(axes[::-1]) if d} for x, axes in given if counts[x] == 1}
    for node in nodes:
        found = dims.setdefault(node, {})
        for arg, axis, name in [(x, *pair) for x in node.args for pair in dims.get(x, {}).items()]:
            for new in axis_in_result(node, arg, axis) if arg.shape[~axis] > 1 else ():
                clashes += [(node, found[new], name)] if found.setdefault(new, name) != name else []
        if len(set(found.values())) < len(found):  # a square, whose columns may have other labels
            found.clear()
    return dims, clashes


def axis_in_result(node: Expr, arg: Expr, axis: int) -> list[int]:
    """Where an argument's axis is in the result, if it is there whole."""
    if node.op in (SUM, MAX) and node.shape == tuple(np.delete(arg.shape, node.params)):
        gone = [arg.ndim - 1 - i for i in node.params]
        return [] if axis in gone else [axis - sum(i < axis for i in gone)]
    if node.op is TAKE and arg is node.args[0] and (index := node.args[1].value) is not None:
        stride = np.prod(arg.shape[arg.ndim - axis :])
        whole = (i for i in range(node.ndim) if node.shape[~i] == arg.shape[~axis])
        return [i for i in whole if (np.diff(index, axis=~i) == stride).all()]
    return [axis] if node.op.elementwise else []
