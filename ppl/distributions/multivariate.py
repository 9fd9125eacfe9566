"""Distributions of vectors and matrices. Axes before the event's are batch axes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import Fault
from ppl.distributions.family import ABOVE_ZERO, COUNT, FINITE, WEIGHTS, Family, derived
from ppl.distributions.special import LOG_PI, LOG_ROOT_2PI
from ppl.distributions.supports import TOLERANCE, Composition, CorrelationFactor, Simplex, every
from ppl.distributions.variates import TINY
from ppl.errors import ModelError
from ppl.graph import Array, Expr, Shape, as_expr, broadcast, ops, reshape, total
from ppl.graph.expr import Op, common_shape, make
from ppl.graph.functions import linalg
from ppl.graph.functions.reductions import slices


def _diagonal(a: Expr) -> Expr:
    return as_expr(np.diagonal(a, 0, -2, -1))


class MvNormal(Family):
    """Multivariate normal with a covariance `cov`, its Cholesky factor `chol`, or its inverse."""

    rules: ClassVar = dict.fromkeys(("loc", "cov", "chol", "precision"), FINITE)
    ranks: ClassVar = {"cov": 2, "chol": 2, "precision": 2}
    event_ndim = 1
    loc: Expr
    cov: Expr | None = None
    precision: Expr | None = None

    def __init__(
        self, loc: Any, *, cov: Any = None, chol: Any = None, precision: Any = None
    ) -> None:
        ((name, matrix),) = self._either(cov=cov, chol=chol, precision=precision).items()
        loc, matrix = as_expr(loc, "MvNormal's loc"), as_expr(matrix, f"MvNormal's {name}")
        n = matrix.shape[-1] if matrix.ndim else 0
        if matrix.shape[-2:] != (n, n) or loc.shape[-1:] not in ((), (1,), (n,)):
            raise ModelError(
                f"MvNormal needs a loc of shape (..., n) and a {name} of shape (..., n, n), not "
                f"{loc.shape} and {matrix.shape}."
            )
        self._set(loc=broadcast(loc, (*loc.shape[:-1], n)), **{name: matrix})
        wording = "lower triangular, with a positive diagonal"
        for test in self._valid():
            self._require(
                test, name, "symmetric and positive definite" if chol is None else wording
            )

    @derived
    def chol(self) -> Any:
        """The lower Cholesky factor of the covariance."""
        if self.precision is None:
            return np.linalg.cholesky(self.cov)  # type: ignore[arg-type]
        upper = np.linalg.cholesky(self.precision[..., ::-1, ::-1])[..., ::-1, ::-1]
        return np.matrix_transpose(np.linalg.inv(upper))

    def _event_shape(self) -> Shape:
        return self.loc.shape[-1:]

    def _entries(self) -> list[list[Expr]]:
        return linalg.entries(self.chol) if self.cov is None else linalg.cholesky_entries(self.cov)

    def _valid(self) -> list[Expr]:
        n = self.loc.shape[-1]
        if self.precision is not None:
            return [linalg.cholesky(self.precision)[..., -1, -1] > 0]
        if self.cov is not None or self.chol.op is linalg.CHOLESKY:
            return [(self._entries()[-1][-1] if n <= linalg.TINY else self.chol[..., -1, -1]) > 0]
        above = self.chol[(..., *np.triu_indices(n, 1))]
        return [every(_diagonal(self.chol) > 0), every(above == 0)]

    def _logp(self, x: Expr) -> Expr:
        n = x.shape[-1]
        if self.precision is not None:
            r = x - self.loc
            product = (
                r @ self.precision
                if self.precision.ndim == 2
                else (self.precision * r[..., None, :]).sum(-1)
            )
            half_log_det = ops.log(_diagonal(linalg.cholesky(self.precision))).sum(-1)
            return -0.5 * (r * product).sum(-1) + half_log_det - n * LOG_ROOT_2PI
        if n <= linalg.TINY:
            z: list[Expr] = []
            value = as_expr(-n * LOG_ROOT_2PI)
            residuals = slices(x - self.loc, -1)
            for i, row in enumerate(self._entries()):  # forward substitution, written out
                z.append((residuals[i] - sum(row[j] * z[j] for j in range(i))) * (1 / row[i]))
                value = -0.5 * ops.square(z[i]) - ops.log(row[i]) + value
            return value
        factor, residual = self.chol, x - self.loc
        batch = common_shape(residual.shape[:-1], factor.shape[:-2])
        # Values that share one matrix are solved together, as the rows of another.
        stack = () if factor.ndim == 2 else batch
        count = math.prod(batch) if factor.ndim == 2 else 1
        rows = reshape(broadcast(residual, (*batch, n)), (*stack, count, n))
        white = linalg.solve_rows(factor, rows, lower=True)
        half_log_det = ops.log(_diagonal(factor)).sum(-1, keepdims=True)
        value = -0.5 * ops.square(white).sum(-1) - half_log_det
        if factor.op is linalg.CHOLESKY:
            cov = broadcast(factor.args[0], (*stack, n, n))
            value = make(_GAUSSIAN, [value, cov, rows, factor, white], value.shape)
        return reshape(value, batch) - n * LOG_ROOT_2PI

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        z, factor = rng.standard_normal(shape), self.chol
        return np.asarray((z @ factor.T if factor.ndim == 2 else np.matvec(factor, z)) + self.loc)


def _gaussian_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr | None]:
    """With a = cov⁻¹ r, the slopes are (a aᵀ - cov⁻¹) / 2 in cov, and -a in r."""
    _, _, _, factor, white = node.args
    a = linalg.solve_rows(factor, white, lower=True, transposed=True)
    weighted = ops.times(adjoint[..., None], a)
    weight = total(adjoint, [adjoint.ndim - 1])[..., None, None]
    by_cov = linalg.outer_sum(0.5 * weighted, a) - 0.5 * weight * linalg.cholesky_inverse(factor)
    return [None, linalg.if_used(adjoint, by_cov, axes=1), -weighted, None, None]


# Its first argument, with a gradient that takes a third of the work of going back through Cholesky.
_GAUSSIAN = Op(
    "gaussian", lambda node, value, *_: value, _gaussian_gradient, expand=lambda value, *_: value
)


class Dirichlet(Family):
    """Weights that sum to one, with concentrations `alpha` along the last axis."""

    rules: ClassVar = {"alpha": ABOVE_ZERO}
    event_ndim = 1
    support = Simplex()
    alpha: Expr

    def __init__(self, alpha: Any) -> None:
        self._set(alpha=alpha)

    def _event_shape(self) -> Shape:
        return self.alpha.shape[-1:]

    def _valid(self) -> list[Expr]:
        return [every(self.alpha > 0)]

    def _logp(self, x: Expr) -> Expr:
        constant = ops.gammaln(self.alpha.sum(-1)) - ops.gammaln(self.alpha).sum(-1)
        return ops.times(self.alpha - 1, ops.log(x)).sum(-1) + constant

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        alpha = np.asarray(self.alpha)
        if np.all(alpha >= 0.1):
            x = rng.standard_gamma(alpha, shape)
        else:  # these would underflow, so use Gamma(a) = Gamma(a + 1) U^(1/a), in logs
            x = np.log(rng.standard_gamma(alpha + 1, shape)) - rng.exponential(1 / alpha, shape)
            x = np.exp(x - x.max(-1, keepdims=True))
        return np.asarray(np.maximum(x / x.sum(-1, keepdims=True), TINY))

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        yield abs(data.sum(-1) - 1) > TOLERANCE, "it does not sum to 1. Divide it by its sum"
        free = True if self.alpha.value is None else self.alpha.value != 1
        yield ((data == 0) & free).any(-1), "its density is zero or infinite at a weight of 0"


class Multinomial(Family):
    """How many of `n` trials fall in each category, with probabilities `p` along the last axis."""

    rules: ClassVar = {"n": COUNT, "p": WEIGHTS}
    ranks: ClassVar = {"n": 0}
    event_ndim = 1
    n: Expr
    p: Expr
    support: Any = derived(lambda self: Composition(upper=self.n[..., None]))

    def __init__(self, n: Any, p: Any) -> None:
        self._set(n=n, p=p)

    def _event_shape(self) -> Shape:
        return self.p.shape[-1:]

    def _logp(self, x: Expr) -> Expr:
        ways = ops.gammaln(self.n + 1) - ops.gammaln(x + 1).sum(-1)
        return ops.times(x, ops.log(self.p)).sum(-1) + ways

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        p = np.asarray(self.p)
        return rng.multinomial(np.asarray(self.n, int), p / p.sum(-1, keepdims=True), shape[:-1])

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        if self.n.value is not None:
            yield data.sum(-1) != self.n.value, "it does not sum to n. Pass each row's total as n"


class LKJCholesky(Family):
    """The Cholesky factor of an n by n correlation matrix with density det^(eta - 1).

    Row i has i free entries v, with density proportional to (1 - |v|²)^(b - 1) on the unit ball,
    where b = eta + (n - 1 - i) / 2 (Lewandowski, Kurowicka and Joe, 2009).
    """

    rules: ClassVar = {"eta": ABOVE_ZERO}
    ranks: ClassVar = {"eta": 0}
    settings: ClassVar = ("n",)
    event_ndim = 2
    support = CorrelationFactor()
    eta: Expr

    def __init__(self, n: int, eta: Any) -> None:
        if not isinstance(n, int | np.integer) or n < 1:
            raise ModelError(f"LKJCholesky's n is the matrix's size, a positive integer, not {n}.")
        self.n = int(n)
        self._set(eta=eta)

    def _event_shape(self) -> Shape:
        return self.n, self.n

    def _powers(self) -> Any:
        return self.eta[..., None] + (self.n - 1 - np.arange(self.n)) / 2

    def _logp(self, x: Expr) -> Expr:
        b, half = self._powers(), np.arange(self.n) / 2
        volumes = (ops.gammaln(b) - ops.gammaln(b + half) + half * LOG_PI).sum(-1)
        return ops.times(2 * (b - 1), ops.log(_diagonal(x))).sum(-1) - volumes

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        x, i = np.tril(rng.standard_normal(shape), -1), np.arange(self.n)
        x[..., i, i] = np.sqrt(np.maximum(rng.chisquare(2 * self._powers(), shape[:-1]), TINY))
        return np.asarray(x / np.linalg.norm(x, axis=-1, keepdims=True))

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        yield ~self.support.contains(data), "it is not the Cholesky factor of a correlation matrix"
