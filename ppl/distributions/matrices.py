"""Distributions of correlation and covariance matrices."""

from typing import Any, ClassVar

import numpy as np

from ppl.distributions.family import ABOVE_ZERO, FINITE, Family, Relation
from ppl.distributions.special import LOG_2, LOG_PI
from ppl.distributions.supports import (
    Correlation,
    CorrelationFactor,
    PositiveDefinite,
    diagonal,
    gram,
)
from ppl.distributions.variates import Draw, Primitive
from ppl.errors import ModelError
from ppl.graph import Expr, Shape, ops
from ppl.graph.functions import linalg


def _bartlett(draw: Draw, df: Any) -> Any:
    """A lower triangular matrix of normals, with the roots of chi-squares on its diagonal."""
    roots = np.sqrt(draw(Primitive.GAMMA, df / 2, 0.5, per_row=True))
    below = np.tril(draw(Primitive.NORMAL, 0, 1), -1)
    return np.where(np.eye(below.shape[-1], dtype=bool), roots[..., None], below)


class LKJ(Family):
    """The correlation matrices of Lewandowski, Kurowicka and Joe (2009), by their factors.

    Row i of the factor has i free entries v, with density proportional to (1 - |v|²)^(b - 1) on
    the unit ball, where b = eta + (n - 1 - i) / 2.
    """

    rules: ClassVar = {"eta": ABOVE_ZERO}
    ranks: ClassVar = {"eta": 0}
    settings: ClassVar = ("n",)
    event_ndim = 2
    eta: Expr

    def __init__(self, n: int, eta: Any) -> None:
        if not isinstance(n, int | np.integer) or n < 1:
            raise ModelError(
                f"{type(self).__name__}'s n is the matrix's size, a positive integer, not {n}."
            )
        self.n = int(n)
        self._set(eta=eta)

    def _event_shape(self) -> Shape:
        return self.n, self.n

    def _powers(self) -> Any:
        return self.eta[..., None] + (self.n - 1 - np.arange(self.n)) / 2

    def _log_volume(self) -> Expr:
        b, half = self._powers(), np.arange(self.n) / 2
        return (ops.gammaln(b) - ops.gammaln(b + half) + half * LOG_PI).sum(-1)

    def _factor(self, draw: Draw) -> Any:
        rows = _bartlett(draw, 2 * self._powers())
        return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


class LKJCholesky(LKJ):
    """The Cholesky factor of an n by n correlation matrix with density det^(eta - 1)."""

    support = CorrelationFactor()

    def _logp(self, x: Expr) -> Expr:
        powers = 2 * (self._powers() - 1)
        return ops.times(powers, ops.log(diagonal(x))).sum(-1) - self._log_volume()

    def _draw(self, draw: Draw) -> Any:
        return self._factor(draw)


class LKJCorr(LKJ):
    """An n by n correlation matrix, with density proportional to det^(eta - 1)."""

    support = Correlation()

    def _logp(self, x: Expr) -> Expr:
        return (self.eta - 1) * _log_det(x) - self._log_volume()

    def _mean(self) -> Any:
        return np.eye(self.n)

    def _draw(self, draw: Draw) -> Any:
        return np.where(np.eye(self.n, dtype=bool), 1.0, gram(self._factor(draw)))


class Covariances(Family):
    """A family of positive definite matrices, with `df` degrees of freedom and a `scale` matrix."""

    rules: ClassVar = {"df": FINITE, "scale": FINITE}
    ranks: ClassVar = {"df": 0}
    event_ndim = 2
    support = PositiveDefinite()
    df: Expr
    scale: Expr

    def __init__(self, df: Any, *, scale: Any) -> None:
        self._set(df=df, scale=scale)

    def _event_shape(self) -> Shape:
        return self.scale.shape[-2:]

    def _relations(self) -> list[Relation]:
        n, m = self._event_shape()
        if n != m:
            raise ModelError(f"{type(self).__name__}'s scale must be square, not {n} by {m}.")
        [definite] = self.support.conditions(self.scale)
        return [
            (self.df > n - 1, "df", f"above {n - 1}, as the matrix has {n} rows"),
            (definite, "scale", "symmetric and positive definite"),
        ]

    def _density(self, top: Expr, bottom: Expr, x: Expr) -> Expr:
        """Both densities have (|top| / |bottom|)^(df / 2) exp(-tr(bottom⁻¹ top) / 2) in them."""
        n, half = x.shape[-1], 0.5 * self.df
        ratio = linalg.solve_triangular(linalg.cholesky(bottom), linalg.cholesky(top))
        log_gamma = ops.gammaln(half[..., None] - np.arange(n) / 2).sum(-1)
        rest = -0.5 * (n + 1) * _log_det(x) - log_gamma - n * (n - 1) / 4 * LOG_PI
        log_ratio = _log_det(top) - _log_det(bottom) - n * LOG_2
        return half * log_ratio - 0.5 * ops.square(ratio).sum((-2, -1)) + rest

    def _factor(self, draw: Draw) -> Any:
        """The Cholesky factor of a Wishart draw whose scale is the identity."""
        return _bartlett(draw, self.df[..., None] - np.arange(self.scale.shape[-1]))


class Wishart(Covariances):
    """The sum of `df` outer products of MvNormal(0, cov=scale) vectors. Its mean is df * scale."""

    def _logp(self, x: Expr) -> Expr:
        return self._density(x, self.scale, x)

    def _mean(self) -> Any:
        return self.df[..., None, None] * self.scale

    def _draw(self, draw: Draw) -> Any:
        return gram(np.linalg.cholesky(self.scale) @ self._factor(draw))


class InverseWishart(Covariances):
    """The inverse of a Wishart(df, scale=inv(scale)) matrix."""

    def _logp(self, x: Expr) -> Expr:
        return self._density(self.scale, x, x)

    def _mean(self) -> Any:
        spare = self.df[..., None, None] - (self.scale.shape[-1] + 1)
        return ops.where(spare > 0, self.scale / spare, np.nan)

    def _draw(self, draw: Draw) -> Any:
        inverse = np.matrix_transpose(np.linalg.inv(self._factor(draw)))
        return gram(np.linalg.cholesky(self.scale) @ inverse)


def _log_det(x: Expr) -> Expr:
    return 2 * ops.log(diagonal(linalg.cholesky(x))).sum(-1)
