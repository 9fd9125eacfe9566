"""Local rewrites, tried on every node as it is made: cheaper forms, and numerically stable ones.

In a pattern, `Expr(ops.exp, [u])` is a node with that op and those arguments.
"""

import math
from collections.abc import Callable

import numpy as np

from ppl.graph import arrays, ops
from ppl.graph.arrays import (
    BROADCAST,
    MAX,
    SCATTER,
    SUM,
    TAKE,
    add_all,
    broadcast,
    broadcast_positions,
    collapsed,
    kept_shape,
    parts_of,
    reshape,
    take,
    total,
)
from ppl.graph.data import Array
from ppl.graph.expr import CONST, OPS, RULES, Expr, Op, Rule, const, make

# Ops that are finite wherever their arguments are.
_TOTAL = {TAKE, SCATTER, SUM, BROADCAST, ops.add, ops.subtract, ops.negative, ops.multiply}
_TOTAL |= {ops.square, ops.absolute, ops.expit, ops.ndtr, ops.softplus, ops.where, ops.position}


def rule(*targets: Op) -> Callable[[Rule], Rule]:
    """Register a function of (node, *arguments) that returns a better form, or None."""

    def register(function: Rule) -> Rule:
        for op in targets:
            RULES.setdefault(op.name, []).append(function)
        return function

    return register


def number(x: Expr) -> float | None:
    """The value of a known scalar."""
    return None if x.value is None or x.shape else float(x.value)


def is_positive(x: Expr, depth: int = 8) -> bool:
    """Whether the structure shows that x > 0, underflow aside."""
    if x.value is not None:
        return bool(np.all(x.value > 0))
    if x.op in (ops.exp, ops.whole_power, ops.expit, ops.softplus):
        return True
    if x.op in (TAKE, BROADCAST, SUM, ops.sqrt, ops.square, ops.power):
        return depth > 0 and is_positive(x.args[0], depth - 1)
    if x.op in (ops.add, ops.multiply, ops.divide):
        parts = [arg for arg in x.args if x.op is not ops.add or arg.op is not ops.square]
        return depth > 0 and all(is_positive(arg, depth - 1) for arg in parts or x.args)
    return False


def may_be_nan(x: Expr, depth: int = 6) -> bool:
    """Whether x could be NaN at finite inputs. Sums and products are taken not to overflow."""
    if x.value is not None or not x.args:
        return False
    return not (depth and x.op in _TOTAL) or any(may_be_nan(arg, depth - 1) for arg in x.args)


def is_truth(x: Expr) -> bool:
    """Whether x is the result of a comparison."""
    return str(x.op.native).startswith("fcmp") or x.op in (ops.logical_and, ops.logical_or)


@rule(*(op for op in OPS.values() if op.elementwise and op is not BROADCAST))
def _compute_before_broadcasting(node: Expr, *args: Expr) -> Expr | None:
    if any(arg.op is BROADCAST for arg in args):
        return node.op(*(arg.args[0] if arg.op is BROADCAST else arg for arg in args))
    return None


@rule(BROADCAST)
def _broadcast(node: Expr, x: Expr) -> Expr | None:
    return x.args[0] if x.op is BROADCAST else None


@rule(ops.add)
def _add(node: Expr, a: Expr, b: Expr) -> Expr | None:
    for x, y in ((a, b), (b, a)):
        if number(y) == 0 and not is_truth(x):  # 0 + a truth value is a number, which can be added
            return x
        if y.op is ops.negative:
            return x - y.args[0]
    return None


@rule(ops.subtract)
def _subtract(node: Expr, a: Expr, b: Expr) -> Expr | None:
    match number(a), b.op, b.args:
        case 0, _, _:
            return -b
        case 1, ops.expit, [u]:
            return ops.expit(-u)
        case 1, ops.subtract, [one, u] if number(one) == 1:
            return u
        case _, ops.negative, [u]:
            return ops.add(a, u)
    return a if number(b) == 0 else None


@rule(ops.negative, ops.absolute, ops.square)
def _sign(node: Expr, x: Expr) -> Expr | None:
    match node.op, x.op, x.args:
        case ops.negative, ops.negative, [u]:
            return u
        case _, ops.negative, [u]:
            return node.op(u)
        case ops.square, ops.sqrt, [u] if is_positive(x):
            return u
        case ops.square, ops.multiply, [u, Expr(ops.divide, [one, Expr(ops.sqrt, [variance])])]:
            if number(one) == 1:  # a Normal's scale, given as a root
                return ops.square(u) * ops.where(variance < 0, np.nan, 1 / variance)
    return None


@rule(ops.multiply)
def _multiply(node: Expr, a: Expr, b: Expr) -> Expr | None:
    for x, y in ((a, b), (b, a)):
        if y.value is None:
            continue
        if number(y) == 1 and not is_truth(x):  # as in `_add`
            return x
        if number(y) == -1:
            return -x
        if not y.value.any() and _is_finite(x):
            return const(0.0)
    return None


def _is_finite(x: Expr, depth: int = 20) -> bool:
    """Whether x is plainly finite at finite inputs, short of overflow."""
    level = {x}
    for _ in range(depth):
        for node in level:
            safe = node.op in _TOTAL or node.op.name in ("variable", "exp", "matmul")
            if not (safe if node.value is None else np.isfinite(node.value).all()):
                return False
        level = {arg for node in level for arg in node.args}
    return not level


@rule(ops.times)
def _times(node: Expr, a: Expr, b: Expr) -> Expr | None:
    if number(a) == 0:
        return a
    never_zero = a.value is not None and a.value.all()
    finite = b.value is not None and np.isfinite(b.value).all()
    return a * b if never_zero or finite else None


@rule(ops.divide)
def _divide(node: Expr, a: Expr, b: Expr) -> Expr | None:
    match number(a), _one_plus(b):
        case 1, Expr(ops.exp, [u]) if not _is_decay(u):
            return ops.expit(-u)
    return a if number(b) == 1 else None


def _is_decay(exponent: Expr) -> bool:
    """Whether this is -|x|, whose exp the stable forms are themselves made of."""
    match exponent:
        case Expr(ops.negative, [Expr(ops.absolute)]):
            return True
    return False


@rule(ops.power)
def _power(node: Expr, a: Expr, b: Expr) -> Expr | None:
    n = number(b)
    if n is None:
        if (base := number(a)) is not None and base > 1 and base.is_integer():
            return ops.whole_power(a, b)
        return ops.exp(b * ops.log(a)) if is_positive(a) else None
    if n in (0, 1):
        return a if n else const(1.0)
    if abs(n) == 0.5:
        return ops.sqrt(a) if n > 0 else 1 / ops.sqrt(a)
    if n.is_integer() and abs(n) <= 16:
        if n < 0:
            return 1 / a**-n
        return a * a ** (n - 1) if n % 2 else ops.square(a ** (n / 2))
    return None


def _one_plus(x: Expr) -> Expr | None:
    """u, if x is 1 + u."""
    pairs = (x.args, x.args[::-1]) if x.op is ops.add else ()
    return next((u for one, u in pairs if number(one) == 1), None)


def _unscaled(x: Expr) -> Expr | None:
    """u, if x is u times or over positive data, as in exposure * rate."""
    pairs = {ops.multiply: (x.args, x.args[::-1]), ops.divide: (x.args,)}.get(x.op, ())
    for u, data in pairs:
        if data.shape and data.value is not None and is_positive(data):
            return u
    return None


@rule(ops.log)
def _log(node: Expr, x: Expr) -> Expr | None:
    match x.op, x.args:
        case ops.exp, [u]:
            return u
        case ops.whole_power, [base, u]:
            return u * ops.log(base)
        case ops.gamma, [u]:
            return ops.where(x < 0, np.nan, ops.gammaln(u))
        case ops.beta, [a, b]:
            return ops.where(x < 0, np.nan, ops.betaln(a, b))
        case ops.expit, [u]:
            return -ops.softplus(-u)
        case ops.ndtr, [u]:
            return ops.log_ndtr(u)
        case ops.sqrt, [u]:
            return 0.5 * ops.log(u)
        case arrays.TAKE, [source, index] if source.size <= x.size or is_positive(x):
            return take(ops.log(source), index)
        case ops.add, _ if (rest := _one_plus(x)) is not None:
            return ops.log1p(rest)
        case ops.subtract, [one, u] if number(one) == 1:
            return ops.log1p(-u)
        case ops.multiply, [a, b] if is_positive(x) or _unscaled(x) is not None:
            return ops.log(a) + ops.log(b)
        case ops.divide, [a, b] if is_positive(x) or _unscaled(x) is not None:
            return ops.log(a) - ops.log(b)
    return None


@rule(ops.log2, ops.log10)
def _log_to_a_base(node: Expr, x: Expr) -> Expr | None:
    base = 2 if node.op is ops.log2 else 10
    match x.op, x.args:
        case ops.whole_power, [known, u] if number(known) == base:
            return u
        case ops.exp, [u]:
            return u / math.log(base)
    return None


@rule(ops.log1p)
def _log1p(node: Expr, x: Expr) -> Expr | None:
    match x.op, x.args:
        case ops.exp, [u] if not _is_decay(u):
            return ops.softplus(u)
        case ops.negative, [Expr(arrays.TAKE, [p, index])] if p.size <= x.size:
            return take(ops.log1p(-p), index)
        case ops.negative, [Expr(ops.expit | ops.ndtr as link, [u])]:
            return ops.log(link(-u))
        case ops.negative, [Expr(ops.subtract, [one, u])] if number(one) == 1:
            return ops.log(u)
    return None


@rule(ops.less, ops.less_equal)
def _compare(node: Expr, a: Expr, b: Expr) -> Expr | None:
    if number(a) == 0:
        if is_positive(b):
            return const(1.0)
        if (u := b.args[0] if b.op is ops.sqrt else _unscaled(b)) is not None:
            return node.op(a, u)
    if node.op is ops.less_equal and number(b) == 1:
        match a:
            case Expr(ops.expit | ops.ndtr) | Expr(arrays.TAKE, [Expr(ops.expit | ops.ndtr), _]):
                return const(1.0)
    return None


@rule(ops.logical_and)
def _and(node: Expr, a: Expr, b: Expr) -> Expr | None:
    for x, y in ((a, b), (b, a)):
        if y.value is not None and y.value.all() and is_truth(x):
            return x
    return None


@rule(ops.logical_or)
def _or(node: Expr, a: Expr, b: Expr) -> Expr | None:
    return const(1.0) if any(x.value is not None and x.value.all() for x in (a, b)) else None


@rule(ops.equal)
def _is_number(node: Expr, a: Expr, b: Expr) -> Expr | None:
    """x == x, which tests for NaN, on a simpler value."""
    if a is b and a.op is ops.sqrt:
        return ops.less_equal(0, *a.args)
    return u == u if a is b and (u := _unscaled(a)) is not None else None


@rule(ops.where)
def _where(node: Expr, test: Expr, a: Expr, b: Expr) -> Expr | None:
    if a is b or (test.value is not None and test.value.all()):
        return a
    return b if test.value is not None and not test.value.any() else None


@rule(TAKE)
def _take(node: Expr, x: Expr, index: Expr) -> Expr | None:
    if not x.shape:
        return x
    source = x.args[0] if x.args else x
    if x.op is BROADCAST and source.size == 1:
        return reshape(source, ())
    if index.value is None or x.op is CONST:
        return None
    at = index.value.astype(np.intp)
    if x.size == node.size and np.array_equal(at.ravel(), np.arange(x.size)):
        if x.shape == node.shape:
            return x
        if x.op in (SUM, MAX, SCATTER):  # these write flat results, of any shape
            return make(x.op, x.args, node.shape, x.params)
    if x.op is BROADCAST:
        return take(source, broadcast_positions(source.shape, x.shape).flat[at])
    if x.op is TAKE:
        return take(source, take(x.args[1], at))
    if x.op is SCATTER and len(x.args) < 64 and all(i.value is not None for i in x.args[1::2]):
        return _unscattered(x, at)
    return None


def _unscattered(x: Expr, at: Array) -> Expr | None:
    """What was scattered to these places, if it is one element or whole parts."""
    parts = [(values, np.asarray(place)) for values, place in parts_of(x)]
    if at.size == 1:
        found = [
            take(v, hit) for v, place in parts for hit in np.flatnonzero(place == at.item())[:2]
        ]
        return found[0] if len(found) == 1 else None if found else const(0.0)
    hits = np.bincount(at.ravel(), minlength=x.size)
    parts = [(values, place) for values, place in parts if hits[place.astype(np.intp)].any()]
    if hits.max() == 1 and all(np.array_equal(place, at) for _, place in parts):
        return add_all((values for values, _ in parts), at.shape)
    return None


@rule(SCATTER)
def _scatter(node: Expr, values: Expr, index: Expr, *others: Expr) -> Expr | None:
    """A permutation is better read than written."""
    if others or index.value is None or index.size != node.size:
        return None
    inverse = np.full(node.size, -1)
    inverse[index.value.astype(np.intp).ravel()] = np.arange(node.size)
    return take(values, inverse.reshape(node.shape)) if inverse.min() >= 0 else None


@rule(SUM)
def _sum(node: Expr, x: Expr) -> Expr | None:
    if x.op is ops.negative:
        return -make(SUM, x.args, node.shape, node.params)
    if x.op is not BROADCAST:
        return None
    [source] = x.args
    inner = reshape(source, (1,) * (x.ndim - source.ndim) + source.shape)
    repeats = np.prod([x.shape[axis] // inner.shape[axis] for axis in node.params])
    kept = collapsed(inner.shape, node.params) if node.size > 1 else ()
    summed = reshape(total(inner, node.params), kept) * repeats
    return reshape(broadcast(summed, kept_shape(node)), node.shape)
