"""Distributions of vectors. Axes before the event's are batch axes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import Fault
from ppl.distributions.conditioning import block
from ppl.distributions.discrete import Choices
from ppl.distributions.family import ABOVE_ZERO, COUNT, FINITE, Family, derived
from ppl.distributions.sparse_normal import SparseMvNormal
from ppl.distributions.special import LOG_ROOT_2PI, log_rising
from ppl.distributions.supports import Composition, Simplex, diagonal, every
from ppl.distributions.variates import TINY, Draw, Primitive
from ppl.errors import ModelError
from ppl.graph import Array, Expr, Shape, as_expr, broadcast, ops, reshape, total
from ppl.graph.expr import Op, common_shape, is_sparse, make
from ppl.graph.functions import linalg
from ppl.graph.functions.reductions import slices


class Elliptical(Family):
    """`loc + chol @ z`, where every direction of z is alike."""

    rules: ClassVar = dict.fromkeys(("loc", "cov", "chol", "precision"), FINITE) | {
        "df": ABOVE_ZERO
    }
    ranks: ClassVar = {"df": 0, "cov": 2, "chol": 2, "precision": 2}
    event_ndim = 1
    loc: Expr
    cov: Expr | None = None
    precision: Expr | None = None

    def __new__(cls, loc: Any = None, *others: Any, **forms: Any) -> Any:
        """A sparse precision has a class of its own."""
        given = {name: matrix for name, matrix in forms.items() if matrix is not None}
        if (
            cls is MvNormal
            and not others
            and given.keys() == {"precision"}
            and is_sparse(given["precision"])
        ):
            return SparseMvNormal(loc, given["precision"])
        return super().__new__(cls)

    def _set_ellipse(self, loc: Any, **forms: Any) -> None:
        family, ((name, matrix),) = type(self).__name__, self._either(**forms).items()
        loc, matrix = as_expr(loc, f"{family}'s loc"), as_expr(matrix, f"{family}'s {name}")
        n = matrix.shape[-1] if matrix.ndim else 0
        if matrix.shape[-2:] != (n, n) or loc.shape[-1:] not in ((), (1,), (n,)):
            raise ModelError(
                f"{family} needs a loc of shape (..., n) and a {name} of shape (..., n, n), not "
                f"{loc.shape} and {matrix.shape}."
            )
        self._set(loc=broadcast(loc, (*loc.shape[:-1], n)), **{name: matrix})
        wording = "lower triangular, with a positive diagonal"
        for test in Elliptical._valid(self):
            self._require(
                test, name, wording if name == "chol" else "symmetric and positive definite"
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
        return [every(diagonal(self.chol) > 0), every(above == 0)]

    def _spread(self, z: Any) -> Any:
        factor = self.chol
        return z @ factor.T if factor.ndim == 2 else np.matvec(factor, z)


class MvNormal(Elliptical):
    """Multivariate normal with a covariance `cov`, its Cholesky factor `chol`, or its inverse.

    That `precision` may be a `scipy.sparse` matrix, with unknowns in it.
    """

    def __init__(
        self, loc: Any, *, cov: Any = None, chol: Any = None, precision: Any = None
    ) -> None:
        self._set_ellipse(loc, cov=cov, chol=chol, precision=precision)

    def _logp(self, x: Expr) -> Expr:
        n = x.shape[-1]
        if self.precision is not None:
            r = x - self.loc
            product = (
                r @ self.precision
                if self.precision.ndim == 2
                else (self.precision * r[..., None, :]).sum(-1)
            )
            half_log_det = ops.log(diagonal(linalg.cholesky(self.precision))).sum(-1)
            return -0.5 * (r * product).sum(-1) + half_log_det - n * LOG_ROOT_2PI
        if n <= linalg.TINY:
            lower, value = self._entries(), as_expr(-n * LOG_ROOT_2PI)
            for i, z in enumerate(linalg.solve_entries(lower, slices(x - self.loc, -1))):
                value = -0.5 * ops.square(z) - ops.log(lower[i][i]) + value
            return value
        factor, residual = self.chol, x - self.loc
        batch = common_shape(residual.shape[:-1], factor.shape[:-2])
        # Values that share one matrix are solved together, as the rows of another.
        stack = () if factor.ndim == 2 else batch
        count = math.prod(batch) if factor.ndim == 2 else 1
        rows = reshape(broadcast(residual, (*batch, n)), (*stack, count, n))
        white = linalg.solve_rows(factor, rows, lower=True)
        half_log_det = ops.log(diagonal(factor)).sum(-1, keepdims=True)
        value = -0.5 * ops.square(white).sum(-1) - half_log_det
        if factor.op is linalg.CHOLESKY:
            cov = broadcast(factor.args[0], (*stack, n, n))
            value = make(_GAUSSIAN, [value, cov, rows, factor, white], value.shape)
        return reshape(value, batch) - n * LOG_ROOT_2PI

    def _mean(self) -> Any:
        return self.loc

    def _draw(self, draw: Draw) -> Any:
        return self._spread(draw(Primitive.NORMAL, 0, 1)) + self.loc

    @property
    def covariance(self) -> Expr:
        """The covariance, whichever form was given."""
        return self.chol @ np.matrix_transpose(self.chol) if self.cov is None else self.cov

    def marginal(self, known: Array) -> "MvNormal":
        return MvNormal(self.loc[..., known], cov=block(self.covariance, known, known))

    def given(self, x: Expr, known: Array) -> "MvNormal":
        rest, residual = ~known, (x[..., known] - self.loc[..., known])[..., None, :]
        if self.precision is not None:
            own = block(self.precision, rest, rest)
            shift = linalg.solve_rows(own, residual @ block(self.precision, known, rest))
            return MvNormal(self.loc[..., rest] - shift[..., 0, :], precision=own)
        cov = self.covariance
        factor = linalg.cholesky(block(cov, known, known))
        white = linalg.solve_rows(factor, residual, lower=True)
        weights = linalg.solve_rows(factor, block(cov, rest, known), lower=True)
        loc = self.loc[..., rest] + (weights * white).sum(-1)
        return _Residual(loc, cov=block(cov, rest, rest) - weights @ np.matrix_transpose(weights))

    def leave_one_out(self, x: Expr) -> Expr:
        """With Q the precision and g = Q (x - loc), each is Normal(x - g / Qᵢᵢ, 1 / Qᵢᵢ).

        See Bürkner, Gabry and Vehtari (2021).
        """
        precision = linalg.cholesky_inverse(self.chol) if self.precision is None else self.precision
        slope, own = (precision * (x - self.loc)[..., None, :]).sum(-1), diagonal(precision)
        return 0.5 * (ops.log(own) - ops.square(slope) / own) - LOG_ROOT_2PI


class _Residual(MvNormal):
    """What conditioning leaves. On a fine grid, rounding makes its covariance indefinite."""

    def _valid(self) -> list[Expr]:
        return []

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        cov = np.asarray(self.cov)
        try:
            factor = np.linalg.cholesky(cov)
        except np.linalg.LinAlgError:
            variances, directions = np.linalg.eigh(cov)
            factor = directions * np.sqrt(np.maximum(variances, 0))[..., None, :]
        return np.asarray(np.matvec(factor, rng.standard_normal(shape)) + self.loc)


def _gaussian_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr | None]:
    """With a = cov⁻¹ r, the slopes are (a aᵀ - cov⁻¹) / 2 in cov, and -a in r."""
    _, _, _, factor, white = node.args
    if factor.op is not linalg.CHOLESKY:  # a pass has found a cheaper factor
        return [adjoint, None, None, None, None]
    a = linalg.solve_rows(factor, white, lower=True, transposed=True)
    weighted = ops.times(adjoint[..., None], a)
    weight = total(adjoint, [adjoint.ndim - 1])[..., None, None]
    by_cov = linalg.outer_sum(0.5 * weighted, a) - 0.5 * weight * linalg.cholesky_inverse(factor)
    return [None, linalg.if_used(adjoint, by_cov, axes=1), -weighted, None, None]


# Its first argument, with a gradient that takes a third of the work of going back through Cholesky.
_GAUSSIAN = Op(
    "gaussian", lambda node, value, *_: value, _gaussian_gradient, expand=lambda value, *_: value
)


class MvStudentT(Elliptical):
    """Multivariate t. `cov`, or `chol` times its transpose, is (df - 2) / df of the covariance."""

    df: Expr

    def __init__(self, df: Any, loc: Any, *, cov: Any = None, chol: Any = None) -> None:
        self._set_ellipse(loc, cov=cov, chol=chol)
        self._set(df=df)

    def _valid(self) -> list[Expr]:
        return [*super()._valid(), self.df > 0]

    def _logp(self, x: Expr) -> Expr:
        n, df, factor = x.shape[-1], self.df, self.chol
        white = linalg.solve_triangular(factor, (x - self.loc)[..., None])[..., 0]
        constant = log_rising(0.5 * df, 0.5 * n) - ops.log(diagonal(factor)).sum(-1)
        squares = ops.square(white).sum(-1)
        return -0.5 * (df + n) * ops.log1p(squares * (1 / df)) + (constant - n * LOG_ROOT_2PI)

    def _mean(self) -> Any:
        return ops.where(self.df[..., None] > 1, self.loc, np.nan)

    def _draw(self, draw: Draw) -> Any:
        precision = draw(Primitive.GAMMA, self.df / 2, self.df / 2, per_row=True)
        return self._spread(draw(Primitive.NORMAL, 0, 1)) / np.sqrt(precision)[..., None] + self.loc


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

    def _logp(self, x: Expr) -> Expr:
        constant = ops.gammaln(self.alpha.sum(-1)) - ops.gammaln(self.alpha).sum(-1)
        return ops.times(self.alpha - 1, ops.log(x)).sum(-1) + constant

    def _mean(self) -> Any:
        return self.alpha / self.alpha.sum(-1, keepdims=True)

    def _draw(self, draw: Draw) -> Any:
        alpha = self.alpha
        if not isinstance(alpha, Expr) and alpha.min(initial=1) >= 0.1:
            x = draw(Primitive.GAMMA, alpha, 1)
        else:  # these may underflow, so use Gamma(a) = Gamma(a + 1) U^(1/a), in logs
            x = np.log(draw(Primitive.GAMMA, alpha + 1, 1)) - draw(Primitive.EXPONENTIAL) / alpha
            x = np.exp(x - x.max(-1, keepdims=True))
        return np.maximum(x / x.sum(-1, keepdims=True), TINY)

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        free = True if self.alpha.value is None else self.alpha.value != 1
        yield ((data == 0) & free).any(-1), "its density is zero or infinite at a weight of 0"


class Counts(Choices):
    """How many of `n` trials fall in each category."""

    event_ndim = 1
    n: Expr
    support: Any = derived(lambda self: Composition(upper=self.n[..., None]))

    def _event_shape(self) -> Shape:
        return tuple(self._table().shape[-1:])

    def _logp(self, x: Expr) -> Expr:
        ways = ops.gammaln(self.n + 1) - ops.gammaln(x + 1).sum(-1)
        return ops.times(x, ops.log(self.p)).sum(-1) + ways

    def _mean(self) -> Any:
        return self.n[..., None] * self.p

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        if self.n.value is not None:
            yield data.sum(-1) != self.n.value, "it does not sum to n. Pass each row's total as n"


class Multinomial(Counts):
    """How many of `n` trials fall in each category, with probabilities `p` or softmax(logits)."""

    def __init__(self, n: Any, p: Any = None, *, logits: Any = None) -> None:
        self._set(n=n, **self._either(p=p, logits=logits))

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        p = np.asarray(self.p)
        return rng.multinomial(np.asarray(self.n, int), p / p.sum(-1, keepdims=True), shape[:-1])


class DirichletMultinomial(Counts):
    """Multinomial(n, p), with p drawn from Dirichlet(alpha)."""

    rules: ClassVar = {"n": COUNT, "alpha": ABOVE_ZERO}
    alpha: Expr
    p: Any = derived(lambda self: self.alpha / self.alpha.sum(-1, keepdims=True))

    def __init__(self, n: Any, alpha: Any) -> None:
        self._set(n=n, alpha=alpha)

    def _table(self) -> Any:
        return self.alpha

    def _logp(self, x: Expr) -> Expr:
        spread = log_rising(self.alpha, x).sum(-1) - log_rising(self.alpha.sum(-1), self.n)
        return super()._logp(x) + spread

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        p = Dirichlet(self.alpha).sample(rng, shape)
        return rng.multinomial(np.asarray(self.n, int), p)
