"""The NumPy and SciPy functions that are written in terms of other operations."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ppl.graph import ops
from ppl.graph.arrays import broadcast, collapsed, end_to_end, positions, scatter, take
from ppl.graph.data import Array, as_array
from ppl.graph.expr import NUMPY, Expr, as_expr, holds_expr
from ppl.graph.functions import linalg, products, reductions, sorting, stable, truths
from ppl.graph.functions.indexing import getitem
from ppl.graph.printing import describe


def _rearranging(function: Callable[..., Any]) -> Callable[..., Expr]:
    """NumPy itself shows where each element goes. It fills with 0, so positions count from 1."""

    def apply(x: Any, *args: Any, **options: Any) -> Expr:
        x = as_expr(x)
        for setting in (*args, *options.values()):
            if holds_expr(setting):
                raise ValueError("only the first argument may be unknown. Write x[index] instead")
            if isinstance(setting, str) and setting.upper() in ("A", "K"):
                raise ValueError("an expression has no order in memory. Use order='C' or 'F'")
        moved = function(positions(x.shape) + 1, *args, **options)
        if moved.all():
            return take(x, moved - 1)
        return scatter([(take(x, moved[moved > 0] - 1), np.flatnonzero(moved))], moved.shape)

    return apply


def _joining(function: Callable[..., Any]) -> Callable[..., Expr]:
    def apply(arrays: Any, *args: Any, **options: Any) -> Expr:
        if options.get("dtype") not in (None, float, np.float64):
            raise ValueError("leave out dtype=, and use .astype on the result")
        parts = [as_expr(array) for array in arrays]
        sources = end_to_end(part.shape for part in parts)
        joined = function(sources, *args, **options)
        destination = np.argsort(joined, axis=None, kind="stable")
        return scatter(zip(parts, (destination[s] for s in sources), strict=True), joined.shape)

    return apply


def _remainder(a: Any, b: Any) -> Expr:
    rest = ops.fmod(a, b)
    return ops.where((rest != 0) & (ops.less(rest, 0) != ops.less(b, 0)), rest + b, rest)


def _floor_divide(a: Any, b: Any) -> Expr:
    a, b, rest = as_expr(a), as_expr(b), _remainder(a, b)
    quotient = ops.where(abs(b) == np.inf, -ops.equal(rest, b), ops.rint((a - rest) / b))
    return ops.where(b == 0, a / b, quotient)


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for op, bound in zip([ops.maximum, ops.minimum] * 2, (a_min, a_max, min, max), strict=True):
        x = x if bound is None else op(x, bound)
    return x


def _diff(x: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ValueError("the order n must not be negative")
    given = [part for part in (prepend, x, append) if part is not None]
    minus = ops.not_equal if all(map(truths.is_boolean, given)) else ops.subtract
    x = as_expr(x)
    if n and len(given) > 1:
        edge = collapsed(x.shape, [normalize_axis_index(axis, x.ndim)])
        parts = [part if part.shape else broadcast(part, edge) for part in map(as_expr, given)]
        x = NUMPY["concatenate"](parts, axis)
    for _ in range(n):
        index, later = positions(x.shape), np.arange(1, x.shape[axis])
        x = minus(take(x, index.take(later, axis)), take(x, index.take(later - 1, axis)))
    return x


def _insert(x: Any, index: Any, values: Any, axis: int | None = None) -> Expr:
    x, values = as_expr(x), as_expr(values)
    old, new = end_to_end([x.shape, values.shape])
    return take(NUMPY["append"](x, values), np.insert(old, index, new, axis))


def _select(conditions: Any, choices: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = ops.where(condition, choice, default)
    return default


def _outer(op: Callable[..., Expr]) -> Callable[[Any, Any], Expr]:
    return lambda a, b: op(as_expr(a)[(..., *[None] * as_expr(b).ndim)], b)


def _take(x: Expr, index: Any, axis: int | None = None) -> Expr:
    index = index if holds_expr(index) else as_array(index)  # here, True is the position 1
    if axis is None:
        return getitem(x.ravel(), index)
    return getitem(x, (*[slice(None)] * normalize_axis_index(axis, x.ndim), index))


def _each(function: Callable[..., Any]) -> Callable[..., Any]:
    """For NumPy's functions that take several arrays, and treat them one by one."""

    def apply(*arrays: Any) -> Any:
        found = [_rearranging(function)(x) if holds_expr(x) else function(x) for x in arrays]
        return found[0] if len(found) == 1 else tuple(found)

    return apply


def _block(nested: Any) -> Expr:
    def leaves(item: Any) -> list[Any]:
        return [x for each in item for x in leaves(each)] if type(item) is list else [item]

    def like(item: Any, new: Iterator[Array]) -> Any:
        return [like(each, new) for each in item] if type(item) is list else next(new)

    return _joining(lambda sources: np.block(like(nested, iter(sources))))(leaves(nested))


def _matrix_power(a: Any, n: int) -> Expr:
    """By repeated squaring."""
    a, n = as_expr(a), operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ValueError(f"the matrix must be square, not of shape {a.shape}")
    if n < 0:
        return _matrix_power(linalg.inv(a), -n)
    if n < 2:
        return a if n else broadcast(np.eye(a.shape[-1]), a.shape)
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def _round(x: Expr, decimals: int = 0) -> Expr:
    scale = 10.0 ** abs(decimals)
    return ops.rint(x * scale) / scale if decimals >= 0 else ops.rint(x / scale) * scale


_REARRANGING = (
    "reshape ravel transpose swapaxes moveaxis matrix_transpose squeeze expand_dims "
    "flip roll repeat tile delete diag diagonal tril triu take_along_axis"
)
_JOINING = "concatenate stack hstack vstack column_stack"

NUMPY.update({name: _rearranging(getattr(np, name)) for name in _REARRANGING.split()})
NUMPY.update({name: _joining(getattr(np, name)) for name in _JOINING.split()})
NUMPY.update({f"{op.name}.outer": _outer(op) for op in (ops.add, ops.subtract, ops.multiply)})
NUMPY.update({f.__name__: _each(f) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)})
for module in (linalg, products, reductions, sorting, stable, truths):
    NUMPY.update(module.FUNCTIONS)
# These work on the last two axes, and their namesakes in NumPy itself on the first two.
NUMPY["linalg.diagonal"] = _rearranging(np.linalg.diagonal)
NUMPY["linalg.trace"] = lambda x: NUMPY["linalg.diagonal"](x).sum(-1)
NUMPY.update(
    getitem=getitem,
    array2string=describe,
    shape=lambda x: x.shape,
    ndim=lambda x: x.ndim,
    size=lambda x: x.size,
    copy=as_expr,
    positive=as_expr,
    take=_take,
    block=_block,
    matrix_power=_matrix_power,
    append=lambda a, b, axis=None: NUMPY["concatenate"]([a, b], axis=axis),
    broadcast_to=lambda x, shape: broadcast(x, np.broadcast_shapes(shape)),
    zeros_like=lambda x: np.zeros(x.shape),
    ones_like=lambda x: np.ones(x.shape),
    full_like=lambda x, fill_value: broadcast(
        as_expr(fill_value) != 0 if truths.is_boolean(x) else fill_value, x.shape
    ),
    amax=NUMPY["max"],
    amin=NUMPY["min"],
    diff=_diff,
    select=_select,
    insert=_insert,
    pad=_rearranging(lambda x, pad_width: np.pad(x, pad_width)),  # with zeros only
    split=lambda x, *args, **options: [
        take(x, part) for part in np.split(positions(x.shape), *args, **options)
    ],
    trace=lambda x: NUMPY["diagonal"](x).sum(-1),
    greater=lambda a, b: ops.less(b, a),
    greater_equal=lambda a, b: ops.less_equal(b, a),
    isnan=lambda x: x != x,
    isinf=lambda x: abs(x) == np.inf,
    isfinite=lambda x: abs(x) < np.inf,
    clip=_clip,
    round=_round,
    around=_round,
    trunc=lambda x: ops.where(x < 0, ops.ceil(x), ops.floor(x)),
    heaviside=lambda x, at_zero: ops.where(ops.equal(x, 0), at_zero, ops.maximum(ops.sign(x), 0)),
    deg2rad=lambda x: x * (math.pi / 180),
    fabs=ops.absolute,
    remainder=_remainder,
    floor_divide=_floor_divide,
    reciprocal=lambda x: 1 / x,
    float_power=ops.power,
    exp2=lambda x: 2**x,
    logit=lambda p: ops.log(p) - ops.log1p(-p),
    log_expit=lambda x: -ops.softplus(-x),
    xlogy=lambda a, b: ops.times(a, ops.log(b)),
    xlog1py=lambda a, b: ops.times(a, ops.log1p(b)),
    loggamma=lambda x: ops.where(x < 0, np.nan, ops.gammaln(x)),
    i0=lambda x: ops.i0e(x) * ops.exp(abs(x)),
)
