"""NumPy's sums of products other than `@`, written as broadcasts, indexing and sums."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ppl.graph import ops
from ppl.graph.arrays import broadcast, positions, scatter, take
from ppl.graph.expr import Expr, as_expr
from ppl.graph.functions import linalg
from ppl.graph.functions.reductions import mean, sum_


def dot(a: Any, b: Any) -> Expr:
    a, b = as_expr(a), as_expr(b)
    if a.ndim > 1 and b.ndim > 2:
        raise ValueError("use @ for stacks of matrices")
    return linalg.matmul(a, b) if a.ndim and b.ndim else a * b


def einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Expr:
    """Give each operand an axis for every letter, multiply, and sum over the unwanted ones."""
    if not isinstance(subscripts, str):
        raise ValueError("give the subscripts first, as text")
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    letters = sorted(set(inputs) - set(",."))
    if not arrow:
        output = "..." + "".join(c for c in letters if inputs.count(c) == 1)

    def shared(labels: str) -> str:
        return "".join(c for c in letters if c in labels)

    def lacking(labels: str) -> list[int]:
        return [i - len(letters) for i, c in enumerate(letters) if c not in labels]

    factors = []
    for labels, x in zip(inputs.split(","), map(as_expr, operands), strict=True):
        index = np.einsum(f"{labels}->...{shared(labels)}", positions(x.shape))
        factors.append(take(x, np.expand_dims(index, tuple(lacking(labels)))))
    result = sum_(reduce(ops.multiply, factors), lacking(output))
    return take(result, np.einsum(f"...{shared(output)}->{output}", positions(result.shape)))


def kron(a: Any, b: Any) -> Expr:
    a, b = as_expr(a), as_expr(b)
    left = np.kron(positions(a.shape), np.ones(b.shape))
    return take(a, left) * take(b, np.kron(np.ones(a.shape), positions(b.shape)))


def average(x: Any, axis: int | None = None, weights: Any = None) -> Any:
    if weights is None:
        return mean(x, axis)
    x, weights = as_expr(x), as_expr(weights)
    if weights.shape != x.shape:
        if axis is None or weights.shape != (x.shape[axis],):
            raise ValueError("weights must have the shape of the array, or the length of its axis")
        weights = weights.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
    return sum_(x * weights, axis) / sum_(ops.add(np.zeros(x.shape), weights), axis)


def bincount(groups: Any, weights: Any = None, minlength: int = 0) -> Expr:
    if isinstance(groups, Expr):
        raise ValueError("the groups must be data. Use np.sum(z[:, None] == np.arange(k), axis=0)")
    shape = np.bincount(groups, np.zeros(len(weights)), minlength).shape
    return scatter([(weights, np.asarray(groups))], shape)


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = sorted((as_expr(a), as_expr(v)), key=len, reverse=True)
    start, cut = {"full": (0, 0), "same": ((len(v) - 1) // 2, 1), "valid": (len(v) - 1, 2)}[mode]
    lags = start + np.arange(len(a) + (1 - cut) * (len(v) - 1))[:, None] - np.arange(len(v))
    return ops.where((lags >= 0) & (lags < len(a)), a[lags % len(a)], 0) @ v


def interp(x: Any, xp: Any, fp: Any) -> Any:
    x, xp, fp = as_expr(x), as_expr(xp), as_expr(fp)
    if len(xp) != len(fp):
        raise ValueError("xp and fp must have one length")
    if xp.value is not None and (np.diff(xp.value) < 0).any():
        raise ValueError("xp must increase")
    if len(xp) == 1:
        return broadcast(fp[0], x.shape)
    left = ops.position(sum_(x[..., None] >= xp[1:-1], -1), len(xp) - 1)
    (x0, x1), (f0, f1) = ((take(knots, left), take(knots[1:], left)) for knots in (xp, fp))
    between = f0 + (x - x0) / (x1 - x0) * (f1 - f0)
    return ops.where(x < xp[0], fp[0], ops.where(x >= xp[-1], fp[-1], between))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (dot, einsum, kron, average, bincount, convolve, interp)},
    "outer": lambda a, b: as_expr(a).ravel()[:, None] * as_expr(b).ravel(),
    "inner": lambda a, b: dot(a, np.moveaxis(b, -1, -2) if np.ndim(a) and np.ndim(b) > 1 else b),
    "vecdot": lambda a, b: einsum("...i,...i", a, b),
    "matvec": lambda a, v: (as_expr(a) @ as_expr(v)[..., None])[..., 0],
    "polyval": lambda p, x: reduce(lambda y, c: y * x + c, as_expr(p), np.zeros(np.shape(x))),
}
