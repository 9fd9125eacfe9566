"""Operations that move or combine elements.

All indexing, slicing, reshaping and joining comes down to `take` and its adjoint `scatter`, both
on flat positions. The compiler recognises regular positions and turns them into plain loads.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.graph import ops
from ppl.graph.data import Array, Shape
from ppl.graph.expr import CONST, Expr, Op, as_expr, common_shape, const, linear_in, make


def positions(shape: Shape) -> Array:
    """Each element's flat position."""
    return np.arange(math.prod(shape)).reshape(shape)


def broadcast_positions(shape: Shape, wider: Shape) -> Array:
    """For each element of a `wider` array, the flat position that it is broadcast from."""
    return np.broadcast_to(positions(shape), wider)


def end_to_end(shapes: Iterable[Shape]) -> list[Array]:
    """The positions of each array's elements, when the arrays are joined into one flat array."""
    start, places = 0, []
    for shape in shapes:
        places.append(start + positions(shape))
        start += math.prod(shape)
    return places


def broadcast(x: Any, shape: Shape) -> Expr:
    """Repeat along new or size-one axes, at no cost."""
    x = as_expr(x)
    if common_shape(x.shape, shape) != shape:
        raise ModelError(f"Shape {x.shape} does not broadcast to {shape}.")
    return x if x.shape == shape else make(BROADCAST, [x], shape)


def take(x: Expr, index: Any) -> Expr:
    """`x.flat[index]`. The caller makes sure that the positions are in range."""
    if x.op is CONST and x.value is not None and isinstance(index, np.ndarray):
        return const(np.take(x.value, index.astype(np.intp, copy=False)))
    index = index if isinstance(index, Expr) else const(index)
    return make(TAKE, [x, index], index.shape)


def scatter(parts: Iterable[tuple[Expr, Any]], shape: Shape) -> Expr:
    """Zeros of this shape, with each part's values added at its flat positions."""
    args: list[Expr] = []
    for values, index in parts:
        index = index if isinstance(index, Expr) else const(index)
        args += [broadcast(values, index.shape), index] if index.size else []
    return make(SCATTER, args, shape) if args else broadcast(0.0, shape)


def parts_of(node: Expr) -> list[tuple[Expr, Expr]]:
    """The (values, positions) pairs of a scatter."""
    return list(zip(node.args[::2], node.args[1::2], strict=True))


def is_basic(node: Expr) -> bool:
    """Whether the node is an input, data, or the work of a plain loop: not a routine or a scan."""
    return not node.args or node.op.elementwise or node.op in (TAKE, SCATTER, SUM, MAX)


def reshape(x: Expr, shape: Any) -> Expr:
    """The same elements in another shape."""
    return x if shape == x.shape else take(x, positions(x.shape).reshape(shape))


def total(x: Expr, axes: Sequence[int] | None = None) -> Expr:
    """The sum over some axes, by default all."""
    return _reduce(SUM, x, axes) if x.size else const(np.zeros(x.shape).sum(_axes(x, axes)))


def largest(x: Expr, axes: Sequence[int] | None = None) -> Expr:
    """The maximum over some axes, by default all."""
    if not x.size:
        return const(np.zeros(x.shape).max(_axes(x, axes), initial=-np.inf))
    return _reduce(MAX, x, axes)


def _axes(x: Expr, axes: Sequence[int] | None) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axes is None else tuple(sorted(axes))


def _reduce(op: Op, x: Expr, axes: Sequence[int] | None) -> Expr:
    axes = _axes(x, axes)
    shape = tuple(n for axis, n in enumerate(x.shape) if axis not in axes)
    return reshape(x, shape) if math.prod(shape) == x.size else make(op, [x], shape, axes)


def collapsed(shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape with these axes at size one."""
    return tuple(1 if axis in axes else n for axis, n in enumerate(shape))


def kept_shape(node: Expr) -> Shape:
    """A reduction's shape with its reduced axes left in, at size one."""
    return collapsed(node.args[0].shape, node.params)


def unbroadcast(x: Expr, shape: Shape) -> Expr:
    """Sum over the axes along which `shape` was broadcast."""
    if x.shape == shape:
        return x
    padded = (1,) * (x.ndim - len(shape)) + shape
    return reshape(total(x, [axis for axis, n in enumerate(padded) if n == 1]), shape)


def pick(x: Expr, index: Array) -> Expr:
    """`take`, moved below the elementwise ops, so that only these elements are computed."""
    picked: dict[Expr, Expr] = {}
    stack = [x]
    while stack:
        node = stack[-1]
        if node.size == 1:
            picked[node] = reshape(node, ())
        elif node.op.elementwise and node.value is None:
            if waiting := [arg for arg in node.args if arg not in picked]:
                stack += waiting
                continue
            args = [picked[arg] for arg in node.args]
            picked[node] = args[0] if node.op is BROADCAST else node.op(*args)
        elif node.shape == x.shape:
            picked[node] = take(node, index)
        else:
            at = broadcast_positions(node.shape, x.shape).flat[index]
            picked[node] = take(node, at.flat[0] if at.size and not np.ptp(at) else at)
        stack.pop()
    return broadcast(picked[x], np.shape(index))


def add_all(terms: Iterable[Expr], shape: Shape = ()) -> Expr:
    """The sum of arrays of one shape, with the scatters among them merged into one."""
    terms = list(terms)
    pieces = [part for term in terms if term.op is SCATTER for part in parts_of(term)]
    terms = [term for term in terms if term.op is not SCATTER]
    terms += [scatter(pieces, shape)] if pieces or not terms else []
    while len(terms) > 1:  # pairwise, so that the additions need not wait for each other
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms = [a + b for a, b in pairs] + terms[len(terms) // 2 * 2 :]
    return terms[0]


def _scatter(node: Expr, *args: Array) -> Array:
    index = np.concatenate([index.ravel() for index in args[1::2]]).astype(np.intp)
    return np.bincount(index, np.concatenate([values.ravel() for values in args[::2]]), node.size)


def _scatter_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr | None]:
    return [
        take(adjoint, node.args[i + 1]) if want and i % 2 == 0 else None
        for i, want in enumerate(wanted)
    ]


def _spread(node: Expr, reduced: Expr) -> Expr:
    """Something of a reduction's shape, repeated along the reduced axes."""
    kept = kept_shape(node) if node.size > 1 else ()
    return broadcast(reshape(reduced, kept), node.args[0].shape)


def _max_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr]:
    winners = node.args[0] == _spread(node, node)
    share = reshape(adjoint, (-1,)) / reshape(total(winners, node.params), (-1,))
    return [ops.where(winners, _spread(node, share), 0)]


def _each_read(node: Expr) -> float:
    return node.args[0].size


GATHER_COST = 4  # of moving one element, which is not vectorised

BROADCAST = Op(
    "broadcast",
    lambda node, x: np.broadcast_to(x, node.shape),
    lambda node, adjoint, wanted: [adjoint],
    native="copy",
    elementwise=True,
    linear=linear_in([0]),
    cost=0,
)
TAKE = Op(
    "take",
    lambda node, x, index: np.take(x, index.astype(np.intp)),
    lambda node, adjoint, wanted: [scatter([(adjoint, node.args[1])], node.args[0].shape), None],
    linear=linear_in([0]),
    cost=GATHER_COST,
)
SCATTER = Op(
    "scatter",
    _scatter,
    _scatter_gradient,
    linear=lambda node, at: not any(i % 2 for i in at),
    cost=lambda node: GATHER_COST * sum(values.size for values in node.args[::2]),
)
SUM = Op(
    "sum",
    lambda node, x: np.sum(x, node.params),
    lambda node, adjoint, wanted: [_spread(node, adjoint)],
    linear=linear_in([0]),
    cost=_each_read,
)
MAX = Op("max", lambda node, x: np.max(x, node.params), _max_gradient, cost=_each_read)
