"""Logistic, softmax and log-sum-exp as users write them by hand, in forms that cannot overflow.

These are not rules of `simplify`, since the stable forms and their gradients are themselves made
of sums of exponentials.
"""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import numpy as np

from ppl.graph import arrays, ops
from ppl.graph.arrays import parts_of, reshape, scatter
from ppl.graph.expr import Expr, as_expr
from ppl.graph.functions.caller import users_frame
from ppl.graph.functions.reductions import logsumexp
from ppl.graph.loops.body import in_body
from ppl.graph.simplify import number
from ppl.graph.traversal import with_args

DEEPEST = 40  # how far down a pattern is followed, so that a long Python loop takes linear time


def log(x: Any) -> Expr:
    x = as_expr(x)
    if _is_sum(x) and users_frame():
        if (stable := _logarithm(x)) is not None:
            return stable
        # In a step, this is a scaled filter's total, whose other uses would underflow as well.
        if not in_body.get() and (stable := _log_of_mixture(x)) is not None:
            return stable
    return ops.log(x)


def divide(a: Any, b: Any) -> Expr:
    a, b = as_expr(a), as_expr(b)
    if not (_is_sum(b) and users_frame()) or (log_b := _logarithm(b)) is None:
        return ops.divide(a, b)
    weight, exponent = _factored(a) or (a, as_expr(0.0))
    if b.op is ops.add:
        first, second = (as_expr(_logarithm(term)) for term in b.args)
        if exponent is first or exponent is second:
            return weight * ops.expit(first - second if exponent is first else second - first)
    return weight * ops.exp(exponent - log_b)


def _is_sum(x: Expr) -> bool:
    mean = x.op is ops.divide and x.args[0].op is arrays.SUM
    if mean or x.op in (arrays.TAKE, arrays.BROADCAST, ops.square):
        return _is_sum(x.args[0])
    return x.value is None and (x.op is ops.add or x.op is arrays.SUM)


def _logarithm(root: Expr) -> Expr | None:
    """log(root) with no exp taken, if it is made of exponentials and positive data."""

    @cache
    def positive(x: Expr, depth: int) -> bool:
        if x.value is not None or x.op in (ops.exp, ops.whole_power):
            return x.value is None or bool((x.value > 0).all())
        parts = _parts(x)
        return depth > 0 and bool(parts) and all(positive(part, depth - 1) for part in parts)

    @cache
    def log_of(x: Expr) -> Expr:
        if x.value is not None or x.op in (ops.exp, ops.whole_power):
            return ops.log(x)
        match x.op, [log_of(part) for part in _parts(x)]:
            case ops.add, [a, b] if 0 in (number(a), number(b)):
                return ops.softplus(a + b)
            case ops.add, [a, b]:
                return ops.logaddexp(a, b)
            case ops.multiply, [a, b]:
                return a + b
            case ops.divide, [a, b]:
                return a - b
            case ops.square, [a]:
                return 2 * a
            case arrays.SUM, [a]:
                return reshape(logsumexp(a, x.params), x.shape)
            case arrays.SCATTER, logs:
                return scatter(zip(logs, x.args[1::2], strict=True), x.shape)
            case _, logs:
                return with_args(x, [*logs, *x.args[1:]])

    return log_of(root) if positive(root, DEEPEST) else None


def _parts(x: Expr) -> list[Expr]:
    """The arguments that, if all are positive, make x so."""
    match x.op:
        case ops.add | ops.multiply | ops.divide:
            return list(x.args)
        case ops.square | arrays.SUM | arrays.TAKE | arrays.BROADCAST:
            return [x.args[0]]
        case arrays.SCATTER if all(index.value is not None for _, index in parts_of(x)):
            places = np.concatenate([np.asarray(index).ravel() for _, index in parts_of(x)])
            return list(x.args[::2]) if len(places) == len(np.unique(places)) == x.size else []
    return []


def _factored(x: Expr) -> tuple[Expr, Expr] | None:
    """(w, u), if x is w * exp(u)."""
    if x.value is None and (exponent := _logarithm(x)) is not None:
        return as_expr(1.0), exponent
    for weight, rest in (x.args, x.args[::-1]) if x.op is ops.multiply else ():
        if rest.value is None and (exponent := _logarithm(rest)) is not None:
            return weight, exponent
    return None


def _log_of_mixture(x: Expr) -> Expr | None:
    """log(Σ w exp(u)) for weights of any sign, with the largest exponent taken out."""
    summed = x.op is arrays.SUM
    waiting = list(x.args) if summed else [x]
    pairs: list[tuple[Expr, Expr]] = []
    while waiting:
        if (term := waiting.pop()).op is ops.add and len(waiting) + len(pairs) < DEEPEST:
            waiting += term.args
        elif pair := _factored(term):
            pairs.append(pair)
        else:
            return None
    top = reduce(ops.maximum, [u for _, u in pairs])
    if summed:
        top = arrays.broadcast(top, x.args[0].shape).max(x.params, keepdims=True)
    top = ops.fixed(ops.where(abs(top) < np.inf, top, 0))
    mass = reduce(ops.add, [w * ops.exp(u - top) for w, u in pairs])
    if summed:
        mass, top = with_args(x, [mass]), reshape(top, x.shape)
    return ops.log(mass) + top


FUNCTIONS: dict[str, Callable[..., Any]] = {"log": log, "divide": divide}
