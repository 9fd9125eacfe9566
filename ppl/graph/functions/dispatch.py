"""The NumPy and SciPy functions that are written in terms of other operations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.graph import ops
from ppl.graph.arrays import broadcast, end_to_end, positions, scatter, take
from ppl.graph.expr import NUMPY, Expr, as_expr
from ppl.graph.functions import linalg, products, reductions
from ppl.graph.functions.indexing import getitem
from ppl.graph.printing import describe


def _rearranging(function: Callable[..., Any]) -> Callable[..., Expr]:
    """NumPy itself shows where each element goes. It fills with 0, so positions count from 1."""

    def apply(x: Any, *args: Any, **options: Any) -> Expr:
        x = as_expr(x)
        moved = function(positions(x.shape) + 1, *args, **options)
        if moved.all():
            return take(x, moved - 1)
        return scatter([(take(x, moved[moved > 0] - 1), np.flatnonzero(moved))], moved.shape)

    return apply


def _joining(function: Callable[..., Any]) -> Callable[..., Expr]:
    def apply(arrays: Any, *args: Any, **options: Any) -> Expr:
        parts = [as_expr(array) for array in arrays]
        sources = end_to_end(part.shape for part in parts)
        joined = function(sources, *args, **options)
        destination = np.argsort(joined, axis=None, kind="stable")
        return scatter(zip(parts, (destination[s] for s in sources), strict=True), joined.shape)

    return apply


def _remainder(a: Any, b: Any) -> Expr:
    rest = ops.fmod(a, b)
    return ops.where((rest != 0) & (ops.less(rest, 0) != ops.less(b, 0)), rest + b, rest)


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    for op, bound in zip([ops.maximum, ops.minimum] * 2, (a_min, a_max, min, max), strict=True):
        x = x if bound is None else op(x, bound)
    return x


def _diff(x: Any, n: int = 1, axis: int = -1) -> Any:
    for _ in range(n):
        index, later = positions(x.shape), np.arange(1, x.shape[axis])
        x = take(x, index.take(later, axis)) - take(x, index.take(later - 1, axis))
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


def _on_truths(op: Callable[..., Expr]) -> Callable[[Any, Any], Expr]:
    def apply(a: Any, b: Any) -> Expr:
        for x in (a, b):
            known = as_expr(x).value
            if type(x) is int or (known is not None and (known != (known != 0)).any()):
                raise ModelError(
                    f"On unknowns, & and | are logical, and {as_expr(x)} is not True or False. "
                    "Put each comparison in brackets; for a bit, write z // 2**k % 2."
                )
        return op(a, b)

    return apply


_REARRANGING = (
    "reshape ravel transpose swapaxes moveaxis matrix_transpose squeeze expand_dims atleast_1d "
    "atleast_2d flip roll repeat tile delete diag diagonal tril triu take_along_axis"
)
_JOINING = "concatenate stack hstack vstack column_stack"

NUMPY.update({name: _rearranging(getattr(np, name)) for name in _REARRANGING.split()})
NUMPY.update({name: _joining(getattr(np, name)) for name in _JOINING.split()})
NUMPY.update({f"{op.name}.outer": _outer(op) for op in (ops.add, ops.subtract, ops.multiply)})
NUMPY.update(reductions.FUNCTIONS | linalg.FUNCTIONS | products.FUNCTIONS)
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
    take=lambda x, index, axis=None: (
        x.ravel()[index] if axis is None else x[(*[slice(None)] * (axis % x.ndim), index)]
    ),
    append=lambda a, b, axis=None: NUMPY["concatenate"]([a, b], axis=axis),
    broadcast_to=lambda x, shape: broadcast(x, np.broadcast_shapes(shape)),
    zeros_like=lambda x: np.zeros(x.shape),
    ones_like=lambda x: np.ones(x.shape),
    full_like=lambda x, fill_value: broadcast(fill_value, x.shape),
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
    logical_not=lambda x: ops.equal(x, 0),
    invert=lambda x: ops.equal(x, 0),
    bitwise_and=_on_truths(ops.logical_and),
    bitwise_or=_on_truths(ops.logical_or),
    isnan=lambda x: x != x,
    isinf=lambda x: abs(x) == np.inf,
    isfinite=lambda x: abs(x) < np.inf,
    clip=_clip,
    round=lambda x, decimals=0: ops.rint(x * 10.0**decimals) / 10.0**decimals,
    trunc=lambda x: ops.where(x < 0, ops.ceil(x), ops.floor(x)),
    heaviside=lambda x, at_zero: ops.where(ops.equal(x, 0), at_zero, ops.less(0, x)),
    logical_xor=lambda a, b: ops.equal(a, 0) != ops.equal(b, 0),
    cbrt=lambda x: ops.sign(x) * abs(x) ** (1 / 3),
    deg2rad=lambda x: x * (math.pi / 180),
    fabs=ops.absolute,
    remainder=_remainder,
    floor_divide=lambda a, b: ops.rint((as_expr(a) - _remainder(a, b)) / b),
    reciprocal=lambda x: 1 / x,
    float_power=ops.power,
    hypot=lambda a, b: ops.sqrt(ops.square(a) + ops.square(b)),
    exp2=lambda x: ops.exp(x * math.log(2)),
    log2=lambda x: ops.log(x) / math.log(2),
    log10=lambda x: ops.log(x) / math.log(10),
    logit=lambda p: ops.log(p) - ops.log1p(-p),
    log_expit=lambda x: -ops.softplus(-x),
    xlogy=lambda a, b: ops.times(a, ops.log(b)),
    xlog1py=lambda a, b: ops.times(a, ops.log1p(b)),
    loggamma=ops.gammaln,
    beta=lambda a, b: ops.exp(ops.betaln(a, b)),
    i0=lambda x: ops.i0e(x) * ops.exp(abs(x)),
)
