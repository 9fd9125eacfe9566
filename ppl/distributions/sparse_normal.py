"""A Gaussian Markov random field: what `MvNormal` gives for a sparse precision."""

import functools
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.family import FINITE, Family
from ppl.distributions.special import LOG_ROOT_2PI
from ppl.errors import ModelError
from ppl.graph import (
    Array,
    Expr,
    Shape,
    as_expr,
    broadcast,
    const,
    evaluate,
    ops,
    scatter,
    take,
    variable,
)
from ppl.graph.functions.linalg import SYMMETRY
from ppl.graph.functions.sparse import SparseMatrix
from ppl.graph.functions.sparse_cholesky import SparsePattern

MOST_PRODUCTS = 2e10  # in one factorisation, which would then take several seconds


class _Structure:
    """Where a symmetric matrix has entries."""

    def __init__(self, matrix: SparseMatrix) -> None:
        self.rows, self.columns, self.shape = matrix.rows, matrix.columns, matrix.shape
        self.mirror = np.lexsort([self.rows, self.columns])

    def holding(self, values: Expr) -> SparseMatrix:
        return SparseMatrix(self.rows, self.columns, values, self.shape)

    @functools.cached_property
    def pattern(self) -> SparsePattern:
        if found := SparsePattern.of(self.rows, self.columns, self.shape[0], MOST_PRODUCTS):
            return found
        raise ModelError(
            f"The Cholesky factor of this sparse precision takes over {MOST_PRODUCTS:.0e} "
            "multiplications. Use fewer neighbours, or ppl.ICAR, which needs no factor."
        )

    def factor(self, values: Expr) -> Expr:
        (lower,) = np.nonzero(self.rows >= self.columns)
        places = self.pattern.place(self.rows[lower], self.columns[lower])
        stored = scatter([(take(values, lower), places)], self.pattern.rows.shape)
        return self.pattern.cholesky(stored)

    def __repr__(self) -> str:
        return f"{self.rows.size:,} entries"


class SparseMvNormal(Family):
    """The parameter `precision` holds only the matrix's entries, which all of a batch share."""

    rules: ClassVar = dict.fromkeys(("loc", "precision"), FINITE)
    settings: ClassVar = ("structure",)
    event_ndim = 1
    loc: Expr
    precision: Expr

    def __init__(self, loc: Any, precision: Any) -> None:
        matrix, loc = SparseMatrix.of(precision), as_expr(loc, "MvNormal's loc")
        n = matrix.shape[0]
        if matrix.shape != (n, n) or loc.shape[-1:] not in ((), (1,), (n,)):
            raise ModelError(
                "MvNormal needs a loc of shape (..., n) and a precision of shape (n, n), not "
                f"{loc.shape} and {matrix.shape}."
            )
        if matrix.diagonal().value is not None and not np.all(np.asarray(matrix.diagonal()) > 0):
            raise ModelError("MvNormal's precision must have a positive diagonal.")
        mirrored = matrix.T
        if not (
            np.array_equal(mirrored.rows, matrix.rows)
            and np.array_equal(mirrored.columns, matrix.columns)
        ):
            raise ModelError(
                "MvNormal's precision must be symmetric, but has an entry with no mirror image."
            )
        self.structure = _Structure(matrix)
        self._set(loc=broadcast(loc, (*loc.shape[:-1], n)), precision=matrix.values)
        if any(test.value is not None and not test.value for test in self._valid()):
            raise ModelError(
                "MvNormal's precision must be symmetric and positive definite. For the singular "
                "one of an intrinsic field, use ppl.ICAR or ppl.RandomWalk."
            )

    def _event_shape(self) -> Shape:
        return self.structure.shape[:1]

    def _parts(self) -> tuple[Expr, Expr]:
        """The precision as a scalar times a matrix, which is factorised once if it is known."""
        values = self.precision
        for scalar, rest in (values.args, values.args[::-1]) if values.op is ops.multiply else ():
            if not scalar.shape and rest.value is not None and rest.value[0] > 0:
                return scalar, rest
        if (
            values.op is ops.divide
            and not values.args[1].shape
            and values.args[0].value is not None
        ):
            return 1 / values.args[1], values.args[0]
        return const(1.0), values

    def _half_log_determinant(self) -> Expr:
        scalar, values = self._parts()
        rest = self.structure.pattern.half_log_determinant(self.structure.factor(values))
        return 0.5 * self.structure.shape[0] * ops.log(scalar) + rest

    def _valid(self) -> list[Expr]:
        values = self._parts()[1]
        skew = abs(values - take(values, self.structure.mirror)) * SYMMETRY
        return [(skew <= abs(values)).all(), abs(self._half_log_determinant()) < np.inf]

    def _logp(self, x: Expr) -> Expr:
        (scalar, values), structure, r = self._parts(), self.structure, x - self.loc
        (lower,) = np.nonzero(structure.rows >= structure.columns)
        i, j = structure.rows[lower], structure.columns[lower]
        terms = take(values, lower) * np.where(i == j, -0.5, -1.0) * (r[..., i] * r[..., j])
        constant = self._half_log_determinant() - x.shape[-1] * LOG_ROOT_2PI
        return scalar * terms.sum(-1) + constant

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        pattern, x = self.structure.pattern, rng.standard_normal(shape)
        values = np.broadcast_to(self.precision, (*shape[:-1], self.structure.rows.size))
        entries, z = variable("entries", values.shape[-1:]), variable("z", shape[-1:])
        draw = take(pattern.solve(self.structure.factor(entries), z, True), pattern.position)
        for at in np.ndindex(shape[:-1]):
            [x[at]] = evaluate([draw], {entries: values[at], z: x[at]})
        return np.asarray(x + self.loc)

    def given(self, x: Expr, known: Array) -> "SparseMvNormal":
        matrix, rest = self.structure.holding(self.precision.reshape(-1)), ~known
        own = SparseMvNormal(0, matrix.block(rest, rest))
        pulls = (x - self.loc)[..., known] @ matrix.block(known, rest)
        pattern, factor = own.structure.pattern, own.structure.factor(own.precision)
        shifts = [
            pattern.solve(
                factor, pattern.solve(factor, take(row, np.argsort(pattern.position))), True
            )
            for row in pulls.reshape(-1, int(rest.sum()))
        ]
        shift = as_expr(np.stack(shifts))[:, pattern.position].reshape(pulls.shape)
        vars(own)["loc"] = self.loc[..., rest] - shift
        return own

    def leave_one_out(self, x: Expr) -> Expr:
        matrix = self.structure.holding(self.precision)
        slope, own = (x - self.loc) @ matrix, matrix.diagonal()
        return 0.5 * (ops.log(own) - ops.square(slope) / own) - LOG_ROOT_2PI

    def __repr__(self) -> str:
        return f"MvNormal({as_expr(self.loc)}, precision=sparse({self.structure}))"
