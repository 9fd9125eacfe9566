"""The sets that values live in, each with a smooth map onto it from unconstrained numbers.

`constrain(u, shape)` gives the value and terms that sum to the log Jacobian determinant.
Like densities, these methods turn numbers into numbers and unknowns into expressions.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from ppl.errors import ModelError
from ppl.graph import (
    Array,
    Expr,
    Shape,
    as_expr,
    broadcast,
    const,
    logsumexp,
    ops,
    positions,
    reshape,
    scatter,
    walk,
)
from ppl.graph.functions import linalg
from ppl.graph.functions.reductions import SHORT_AXIS, plain, slices

TOLERANCE = 1e-6  # for sums that should be 1; loose enough for single-precision data


@dataclass(frozen=True)
class Support:
    """The numbers, or the integers, from `lower` to `upper` inclusive.

    Bounds may be arrays, partly infinite, or expressions of other unknowns.
    """

    lower: Any = -math.inf
    upper: Any = math.inf
    discrete: bool = False
    elementwise: ClassVar[bool] = True
    violation: ClassVar[str] = ""  # what to say of data within the bounds that is no member

    @property
    def bounded(self) -> bool:
        """Whether any element has a bound that is, or may be, finite."""
        return _is_bound(as_expr(self.lower)) or _is_bound(as_expr(self.upper))

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the unconstrained numbers behind a value of this shape."""
        return shape

    def constrain(self, u: Any, shape: Shape) -> tuple[Any, Any]:
        """The value for these unconstrained numbers, and the log Jacobian's terms."""
        x, log_jacobian = self._constrain(reshape(as_expr(u), self.free_shape(shape)), shape)
        return plain(x, u), plain(log_jacobian, u)

    def unconstrain(self, x: Any) -> Any:
        """The inverse of `constrain`."""
        return plain(self._unconstrain(as_expr(x)), x)

    def contains(self, x: Any) -> Any:
        """Whether each value (each vector or matrix, if not `elementwise`) lies in the set."""
        value = as_expr(x)
        inside = abs(value) < np.inf
        inside = inside if self.elementwise else inside.all(self._axes())
        for condition in self.conditions(value):
            inside = inside & condition
        result = plain(inside, x)
        return result if isinstance(result, Expr) else result != 0

    def conditions(self, x: Expr) -> list[Expr]:
        """The tests that a finite member passes."""
        lower, upper = as_expr(self.lower), as_expr(self.upper)
        tests = [lower <= x] if _is_bound(lower) else []
        tests += [x <= upper] if _is_bound(upper) else []
        return [*tests, x == ops.floor(x)] if self.discrete else tests

    def ordered(self) -> Support:
        """The increasing vectors in this set."""
        if self.discrete or not self.elementwise:
            raise ModelError("ordered=True needs a continuous, univariate distribution.")
        bounds = []
        for bound in (as_expr(self.lower), as_expr(self.upper)):
            first = bound[..., :1] if bound.ndim else bound
            same = True if first is bound else (bound == first).value
            if same is None or not np.all(same) or _is_finite(first).size > 1:
                raise ModelError(
                    "ordered=True needs the same bounds for every element. Give the gaps between "
                    "elements positive priors instead, and add them up with np.cumsum."
                )
            bounds.append(plain(first))
        return Ordered(bounds[0], bounds[1])

    def _axes(self) -> tuple[int, ...]:
        return (-1,)

    def _by_bounds(self, both: Expr, lower: Expr, upper: Expr, neither: Any) -> Expr:
        """For each element, the form that suits which of its bounds are finite."""
        below, above = _is_finite(as_expr(self.lower)), _is_finite(as_expr(self.upper))
        return ops.where(below, ops.where(above, both, lower), ops.where(above, upper, neither))

    def _constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        if self.discrete:
            return u, const(0.0)
        if self is REAL or self is POSITIVE:  # the general forms take long to build and discard
            return (u, broadcast(0.0, u.shape)) if self is REAL else (ops.exp(u), u)
        lower, upper = as_expr(self.lower), as_expr(self.upper)
        between = lower + (upper - lower) * ops.expit(u)
        slope = ops.log(upper - lower) - ops.softplus(u) - ops.softplus(-u)
        x = self._by_bounds(between, lower + ops.exp(u), upper - ops.exp(u), u)
        return x, self._by_bounds(slope, u, u, 0)

    def _unconstrain(self, x: Expr) -> Expr:
        if self.discrete:
            return x
        rise, rest = ops.log(x - self.lower), ops.log(as_expr(self.upper) - x)
        return self._by_bounds(rise - rest, rise, rest, x)


def _is_finite(bound: Expr) -> Expr:
    """Whether each element is finite: one known truth value, wherever that will do."""
    finite = abs(bound) < np.inf
    if finite.value is None:
        known = (node.value for node in walk([bound]) if node.value is not None)
        return finite if any(np.isinf(value).any() for value in known) else const(1.0)
    return const(finite.value.all()) if finite.value.all() or not finite.value.any() else finite


def _is_bound(bound: Expr) -> bool:
    return bound.value is None or bool(np.isfinite(bound.value).any())


def _join(*parts: Any) -> Expr:
    return as_expr(np.concatenate([as_expr(part) for part in parts], axis=-1))


def _last_sum(x: Expr) -> Expr:
    return x.sum(-1, keepdims=True)


@dataclass(frozen=True)
class ZeroSum(Support):
    """Vectors that sum to zero along the last axis, or in each of its `components`.

    The map is a Householder reflection, and so keeps lengths and volumes: each element is its own
    number less a share of the sum of its component's numbers. The last of a component has none.
    """

    components: Array | None = field(default=None, repr=False)  # each element's, counted from 0
    elementwise: ClassVar[bool] = False
    violation: ClassVar = "it does not sum to 0. Subtract its mean"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - len(self._last(shape[-1])))

    def free(self, n: int) -> Array:
        """Which of n elements have an unconstrained number of their own."""
        return np.delete(np.arange(n), self._last(n))

    def conditions(self, x: Expr) -> list[Expr]:
        return [ops.square(self._sums(x)).sum(-1) <= TOLERANCE**2 * ops.square(x).sum(-1)]

    def _labels(self, n: int) -> Array:
        return np.zeros(n, int) if self.components is None else self.components

    def _last(self, n: int) -> Array:
        return n - 1 - np.unique(self._labels(n)[::-1], return_index=True)[1]

    def _sums(self, x: Expr) -> Expr:
        labels = self._labels(x.shape[-1])
        if not labels.any():
            return _last_sum(x)
        shape = (*x.shape[:-1], int(labels.max()) + 1)
        return scatter([(x, positions(shape)[..., labels])], shape)

    def _constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        labels, free = self._labels(shape[-1]), self.free(shape[-1])
        sizes = np.bincount(labels)[labels]
        shares = 1 / np.sqrt(sizes)
        shares[free] /= np.sqrt(sizes[free]) + 1
        own = scatter([(u, positions(shape)[..., free])], shape)
        sums = self._sums(own)[..., labels] if labels.any() else _last_sum(u)
        return own - shares * sums, const(0.0)

    def _unconstrain(self, x: Expr) -> Expr:
        labels, free = self._labels(x.shape[-1]), self.free(x.shape[-1])
        last, sizes = (
            each[labels[free]] for each in (self._last(len(labels)), np.bincount(labels))
        )
        return x[..., free] - x[..., last] / (np.sqrt(sizes) + 1)


@dataclass(frozen=True)
class Simplex(Support):
    """Non-negative vectors that sum to one, along the last axis.

    The map is the softmax of an orthonormal basis for vectors that sum to zero, so that it treats
    all components alike.
    """

    lower: Any = 0.0
    upper: Any = 1.0
    elementwise: ClassVar[bool] = False
    violation: ClassVar = "it does not sum to 1. Divide it by its sum"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def conditions(self, x: Expr) -> list[Expr]:
        return [every(ops.less_equal(0, x)), abs(x.sum(-1) - 1) <= TOLERANCE]

    def _constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        n = shape[-1]
        z = _join(u, _last_sum(u) * (-1 / (math.sqrt(n) + 1)))
        log_x = z - logsumexp(z, keepdims=True)
        return ops.exp(log_x), log_x + 0.5 * math.log(n) / n

    def _unconstrain(self, x: Expr) -> Expr:
        n = x.shape[-1]
        ratios = ops.log(x[..., :-1]) - ops.log(x[..., -1:])
        return ratios - _last_sum(ratios) / (n + math.sqrt(n))


@dataclass(frozen=True)
class Composition(Support):
    """Vectors of counts that sum to `upper`, along the last axis."""

    lower: Any = 0.0
    discrete: bool = True
    elementwise: ClassVar[bool] = False

    def conditions(self, x: Expr) -> list[Expr]:
        return [every(test) for test in (*super().conditions(x), _last_sum(x) == self.upper)]


@dataclass(frozen=True)
class Ordered(Support):
    """Vectors that increase along the last axis, between two bounds."""

    elementwise: ClassVar[bool] = False

    def conditions(self, x: Expr) -> list[Expr]:
        return [every(test) for test in (*super().conditions(x), x[..., :-1] <= x[..., 1:])]

    def _constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        lower, upper = as_expr(self.lower), as_expr(self.upper)
        if _is_bound(lower) and _is_bound(upper):  # the n + 1 gaps share out the interval
            gaps, slope = Simplex()._constrain(u, (*shape[:-1], shape[-1] + 1))
            x = lower + (upper - lower) * gaps[..., :-1].cumsum(-1)
            return x, _last_sum(slope) + shape[-1] * ops.log(upper - lower)
        if _is_bound(lower):
            return lower + ops.exp(u).cumsum(-1), u
        if _is_bound(upper):
            return upper - ops.exp(u).cumsum(-1)[..., ::-1], u
        rise = _join(np.zeros((*shape[:-1], 1)), ops.exp(u[..., 1:])).cumsum(-1)
        return u[..., :1] + (rise - rise.mean(-1, keepdims=True)), u[..., 1:]

    def _unconstrain(self, x: Expr) -> Expr:
        lower, upper = as_expr(self.lower), as_expr(self.upper)
        first, gaps, last = x[..., :1] - lower, x[..., 1:] - x[..., :-1], upper - x[..., -1:]
        if _is_bound(lower) and _is_bound(upper):
            return Simplex()._unconstrain(_join(first, gaps, last))
        if _is_bound(lower):
            return ops.log(_join(first, gaps))
        if _is_bound(upper):
            return ops.log(_join(gaps, last))[..., ::-1]
        return _join(x.mean(-1, keepdims=True), ops.log(gaps))


@dataclass(frozen=True)
class CorrelationFactor(Support):
    """Cholesky factors of correlation matrices: lower triangular, with rows of unit length.

    Each unconstrained number is the inverse tanh of a partial correlation. Densities are with
    respect to the entries below the diagonal.
    """

    lower: Any = -1.0
    upper: Any = 1.0
    elementwise: ClassVar[bool] = False
    violation: ClassVar = "it is not the Cholesky factor of a correlation matrix"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def conditions(self, x: Expr) -> list[Expr]:
        n = np.arange(x.shape[-1])
        return [
            every(x[(..., *np.triu_indices(len(n), 1))] == 0),
            every(ops.less(0, x[..., n, n])),
            every(abs(ops.square(x).sum(-1) - 1) <= TOLERANCE),
        ]

    def _axes(self) -> tuple[int, ...]:
        return (-2, -1)

    def _constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        n = shape[-1]
        below = np.tril_indices(n, -1)
        place = np.eye(n, dtype=int)  # into [0, diagonal, *entries]
        place[below] = 2 + np.arange(u.shape[-1])

        def square(entries: Expr, diagonal: float) -> Expr:
            return _join(np.broadcast_to([0, diagonal], (*shape[:-2], 2)), entries)[..., place]

        log_sech = math.log(2) - 0.5 * (ops.softplus(2 * u) + ops.softplus(-2 * u))
        log_rest = square(log_sech, 0) @ np.triu(np.ones((n, n)), 1)  # each row's unused length
        uses = below[0] - below[1] + 1  # twice for tanh, and once for each later entry of the row
        return square(ops.tanh(u), 1) * ops.exp(log_rest), log_sech * uses

    def _unconstrain(self, x: Expr) -> Expr:
        below = (..., *np.tril_indices(x.shape[-1], -1))
        rest = ops.square(x) @ np.tril(np.ones(x.shape[-2:]), -1)
        return ops.arcsinh(x[below] / ops.sqrt(rest[below]))


@dataclass(frozen=True)
class PositiveDefinite(Support):
    """Symmetric, positive definite matrices. Densities are with respect to the lower triangle.

    The Cholesky factor's rows are exp(u) on the diagonal, and multiples of that before it.
    """

    elementwise: ClassVar[bool] = False
    violation: ClassVar = "it is not symmetric and positive definite"

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def conditions(self, x: Expr) -> list[Expr]:
        return [linalg.cholesky(x)[..., -1, -1] > 0]

    def _axes(self) -> tuple[int, ...]:
        return (-2, -1)

    def _constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        n = shape[-1]
        below = scatter([(u[..., n:], positions(shape)[(..., *np.tril_indices(n, -1))])], shape)
        factor = ops.exp(u[..., :n, None]) * (below + np.eye(n))
        return gram(factor), (n + 1) * u[..., :n] + math.log(2)

    def _unconstrain(self, x: Expr) -> Expr:
        factor, (rows, columns) = linalg.cholesky(x), np.tril_indices(x.shape[-1], -1)
        return _join(
            ops.log(diagonal(factor)), factor[..., rows, columns] / factor[..., rows, rows]
        )


@dataclass(frozen=True)
class Correlation(PositiveDefinite):
    """Correlation matrices. Densities are with respect to the entries below the diagonal."""

    violation: ClassVar = "it is not a positive definite correlation matrix"

    def free_shape(self, shape: Shape) -> Shape:
        return CorrelationFactor().free_shape(shape)

    def conditions(self, x: Expr) -> list[Expr]:
        return [*super().conditions(x), every(abs(diagonal(x) - 1) <= TOLERANCE)]

    def _constrain(self, u: Expr, shape: Shape) -> tuple[Expr, Expr]:
        factor, slopes = CorrelationFactor()._constrain(u, shape)
        later_rows = np.arange(shape[-1])[::-1]  # in each, an entry is a multiple of the diagonal's
        log_jacobian = _join(slopes, later_rows * ops.log(diagonal(factor)))
        return ops.where(np.eye(shape[-1]), 1, gram(factor)), log_jacobian

    def _unconstrain(self, x: Expr) -> Expr:
        return CorrelationFactor()._unconstrain(linalg.cholesky(x))


def diagonal(a: Expr) -> Expr:
    """Of each matrix."""
    return as_expr(np.diagonal(a, 0, -2, -1))


def gram(a: Any) -> Any:
    """a aᵀ, for each matrix."""
    return a @ np.matrix_transpose(a)


def every(test: Expr) -> Expr:
    """Whether a test holds all along the last axis."""
    if 0 < test.shape[-1] <= SHORT_AXIS:  # written out, so that each element may be proved
        return reduce(ops.logical_and, slices(test, -1))
    return test.all(-1)


REAL, POSITIVE, UNIT = Support(), Support(0.0), Support(0.0, 1.0)
COUNTS = Support(0.0, discrete=True)
