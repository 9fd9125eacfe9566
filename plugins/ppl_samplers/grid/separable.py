"""One graph for every combination of a few values of each input number.

Each number gets an axis of its own, so what depends on only some of them is computed only for
their combinations. As exp(u + v) = exp(u) exp(v), that holds for a linear predictor's exp too.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from ppl.graph import (
    SUM,
    Expr,
    Shape,
    add_all,
    as_expr,
    broadcast,
    const,
    cost,
    is_basic,
    lifted,
    ops,
    reshape,
    scatter,
    substitute,
    variable,
    walk,
    with_args,
)

MOST_NODES = 400  # a larger graph takes longer to compile again than its tiles save
RANGE = 700.0  # of the exponents in a product, all together
GROUP = 4  # rows of a logistic model whose chances are multiplied before a log is taken
ROW_COST = 200  # of starting and ending one of a tile's many short sums
_SIGNS = {ops.add: (1, 1), ops.subtract: (1, -1), ops.negative: (-1,)}

type Tile = tuple[list[Expr], list[Expr]]


def tiled(inputs: Sequence[Expr], roots: Sequence[Expr], shapes: Iterable[Shape]) -> Tile | None:
    """The values along each axis of a tile, and the scalar roots over it; None if that is no gain.

    The tile has an axis for each number in the inputs, and the cheapest of these shapes. The roots
    are NaN all over a tile in which a product of exponentials could leave the range of a float.
    """
    numbers = {x: [variable(("number", x.params, i)) for i in range(x.size)] for x in inputs}
    joined = {x: scatter(zip(numbers[x], range(x.size), strict=True), x.shape) for x in inputs}
    roots = substitute(roots, joined)
    if len(nodes := walk(roots)) > MOST_NODES or not all(map(is_basic, nodes)):
        return None
    best, least = None, _cost(roots) / 2 + 10
    for shape in shapes:
        lines = np.where(np.eye(len(shape)), shape, 1).tolist()
        axes = [variable(("axis", i), tuple(line)) for i, line in enumerate(lines)]
        wide = dict(zip((x for each in numbers.values() for x in each), axes, strict=True))
        found = [broadcast(x, shape) for x in _separated(lifted(roots, wide, leading=True))]
        if (each := _cost(found) / math.prod(shape)) < least:
            best, least = (axes, found), each
    return best


def _cost(roots: Sequence[Expr]) -> float:
    return cost(roots) + ROW_COST * sum(node.size for node in walk(roots) if node.op is SUM)


def _separated(roots: Sequence[Expr]) -> list[Expr]:
    """The roots with each exp of a sum, in softplus too, made a product of smaller arrays."""
    new: dict[Expr, Expr] = {}
    sound = [as_expr(1.0)]
    readers = Counter(arg for node in walk(roots) for arg in node.args)
    summed = {
        x: node
        for node in walk(roots)
        for x in node.args
        if node.op is SUM and node.params == (x.ndim - 1,) and readers[x] == 1
    }
    for node in walk(roots):
        new.setdefault(node, with_args(node, [new[arg] for arg in node.args]))
        if node.op not in (ops.exp, ops.softplus):
            continue
        grouped = node.op is ops.softplus and node in summed
        x, flipped = _unsigned(new[node.args[0]]) if grouped else (new[node.args[0]], const(0.0))
        if len(terms := _terms(x)) == 1:
            continue
        sound += [abs(u).max() < RANGE / len(terms) / (GROUP if grouped else 1) for u in terms]
        a, b = ops.exp(terms[0]), reduce(ops.multiply, map(ops.exp, terms[1:]))
        new[node] = a * b if node.op is ops.exp else ops.log1p(a * b)
        if grouped:  # softplus(-x) = softplus(x) - x
            sums = reduce(ops.subtract, (_dot(u, flipped) for u in terms), _sum_of_log1p(a, b))
        if node in summed:
            new[summed[node]] = reshape(sums if grouped else _dot(a, b), summed[node].shape)
    return [ops.where(reduce(ops.logical_and, sound), new[root], np.nan) for root in roots]


def _unsigned(x: Expr) -> tuple[Expr, Expr]:
    """x without a factor of known signs, and where those are negative."""
    if x.op is ops.multiply and x.args[1].shape == x.shape:
        signs, rest = x.args
        if signs.value is not None and (abs(signs.value) == 1).all():
            return rest, broadcast(signs < 0, (*signs.shape[:-1], x.shape[-1]))
    return x, const(np.zeros(x.shape[-1]))


def _terms(x: Expr) -> list[Expr]:
    """Arrays that sum to x, each far smaller than x if there are several. Rowless ones lead."""
    terms = [x]
    if x.op in _SIGNS:
        terms = [s * u for s, arg in zip(_SIGNS[x.op], x.args, strict=True) for u in _terms(arg)]
    elif x.op in (ops.multiply, ops.divide):
        a, b = x.args
        terms = [x.op(u, b) for u in _terms(a)]
        if len(terms) == 1 and x.op is ops.multiply:
            terms = [a * u for u in _terms(b)]
    if any(4 * u.size > x.size for u in terms):
        return [x]
    shapes = sorted({u.shape for u in terms}, key=lambda shape: shape[::-1])
    return [add_all(u for u in terms if u.shape == shape) for shape in shapes]


def _has_rows(x: Expr) -> bool:
    return x.shape[-1:] not in ((), (1,))


def _dot(a: Expr, b: Expr) -> Expr:
    """The sum of a b along the last axis, with that axis left in."""
    sums = (a * b).sum(-1, keepdims=True) if _has_rows(a) else a * b.sum(-1, keepdims=True)
    return as_expr(sums)


def _sum_of_log1p(a: Expr, b: Expr) -> Expr:
    """The sum of log(1 + a b) along the last axis, with one log for each `GROUP` of terms."""

    def factor(*ends: int | None) -> Expr:
        first, second = (x[..., slice(*ends)] if _has_rows(x) else x for x in (a, b))
        return 1 + first * second

    n = (a * b).shape[-1] // GROUP
    product = reduce(ops.multiply, (factor(i * n, i * n + n) for i in range(GROUP)))
    # `fixed` keeps the log of the product from being taken apart again.
    logs = ops.log(ops.fixed(product)), ops.log(factor(GROUP * n, None))
    return add_all(x.sum(-1, keepdims=True) for x in logs)
