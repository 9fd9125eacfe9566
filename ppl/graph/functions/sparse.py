"""What `scipy.sparse` data becomes when it meets an unknown."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from ppl.errors import ModelError
from ppl.graph.analysis.pieces import numbered
from ppl.graph.arrays import broadcast, broadcast_positions, positions, scatter, take
from ppl.graph.data import Array, as_array
from ppl.graph.expr import Expr, as_expr, const, is_sparse


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """The `values` at some `rows` and `columns`, in row-major order. Its operators are SciPy's."""

    rows: Array
    columns: Array
    values: Expr
    shape: tuple[int, int]
    ndim = 2

    @classmethod
    def of(cls, matrix: Any) -> SparseMatrix:
        if isinstance(matrix, SparseMatrix):
            return matrix
        if matrix.ndim != 2:
            raise ModelError(f"Sparse data must be a matrix, not of shape {matrix.shape}.")
        found = matrix.tocsr().astype(float)  # a copy, with the caller's left as it is
        found.sum_duplicates()
        found = found.tocoo()
        rows, columns = (x.astype(np.intp) for x in (found.row, found.col))
        return cls(rows, columns, const(as_array(found.data)), found.shape)

    def toarray(self) -> Expr:
        """The whole matrix."""
        return scatter([(self.values, self.rows * self.shape[1] + self.columns)], self.shape)

    def diagonal(self) -> Expr:
        (on,) = np.nonzero(self.rows == self.columns)
        return scatter([(take(self.values, on), self.rows[on])], (min(self.shape),))

    def block(self, rows: Array, columns: Array) -> SparseMatrix:
        """The part that two masks choose."""
        (kept,) = np.nonzero(rows[self.rows] & columns[self.columns])
        i, j = np.cumsum(rows)[self.rows[kept]] - 1, np.cumsum(columns)[self.columns[kept]] - 1
        return SparseMatrix(i, j, take(self.values, kept), (int(rows.sum()), int(columns.sum())))

    @property
    def T(self) -> SparseMatrix:
        return _summed(self.shape[::-1], self.columns, self.rows, self.values)

    def __neg__(self) -> SparseMatrix:
        return replace(self, values=-self.values)

    def __add__(self, other: Any) -> Any:
        if not is_sparse(other):
            return self.toarray() + other
        other = SparseMatrix.of(other)
        if other.shape != self.shape:
            raise ModelError(f"Sparse shapes {self.shape} and {other.shape} do not match.")
        rows, columns = np.append(self.rows, other.rows), np.append(self.columns, other.columns)
        return _summed(self.shape, rows, columns, self.values, other.values)

    def __sub__(self, other: Any) -> Any:
        return self + (-SparseMatrix.of(other) if is_sparse(other) else -as_expr(other))

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, other: Any) -> SparseMatrix:
        return replace(self, values=self.values * self._at_entries(other))

    def __truediv__(self, other: Any) -> SparseMatrix:
        return replace(self, values=self.values / self._at_entries(other))

    def __matmul__(self, other: Any) -> Any:
        inner = other.shape if is_sparse(other) else (other := as_expr(other)).shape
        if len(inner) not in (1, 2) or inner[0] != self.shape[1]:
            raise ModelError(f"Shapes {self.shape} and {inner} do not match in a matrix product.")
        shape = (self.shape[0], *inner[1:])
        if is_sparse(other):
            return self._times_sparse(SparseMatrix.of(other))
        values = self.values.reshape(-1, *[1] * (len(inner) - 1))
        terms = values * take(other, positions(inner)[self.columns])
        return scatter([(terms, positions(shape)[self.rows])], shape)

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return SparseMatrix.of(other) @ self
        x = as_expr(other)
        rows = x.reshape(math.prod(x.shape[:-1]), -1) if x.ndim > 2 else x
        return (self.T @ rows.T).T.reshape(*x.shape[:-1], self.shape[1])

    __radd__, __rmul__, multiply, dot = __add__, __mul__, __mul__, __matmul__
    __array_ufunc__ = None  # so that an array on the left defers to these operators

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise ModelError(
            "A sparse matrix with an unknown in it has +, -, *, / and @, and can be an MvNormal's "
            "precision. For anything else, call its .toarray() first."
        )

    def _at_entries(self, other: Any) -> Expr:
        """An elementwise operand, where this matrix has entries."""
        if is_sparse(other):
            raise ModelError("Between sparse matrices with an unknown, write @ for the product.")
        if not (x := as_expr(other)).shape:
            return x
        broadcast(x, self.shape)  # which refuses other shapes
        return take(x, broadcast_positions(x.shape, self.shape)[self.rows, self.columns])

    def _times_sparse(self, other: SparseMatrix) -> SparseMatrix:
        starts = np.searchsorted(other.rows, np.arange(other.shape[0] + 1))
        counts = np.diff(starts)[self.columns]
        left = np.repeat(np.arange(counts.size), counts)
        right = np.arange(left.size) + (starts[self.columns] - np.cumsum(counts) + counts)[left]
        terms, shape = (
            take(self.values, left) * take(other.values, right),
            (self.shape[0], other.shape[1]),
        )
        return _summed(shape, self.rows[left], other.columns[right], terms)

    def __repr__(self) -> str:
        return f"sparse({self.values})"


def _summed(shape: tuple[int, int], rows: Array, columns: Array, *values: Expr) -> SparseMatrix:
    """The matrix with these values, end to end, added up at these places."""
    code, places = numbered(rows, columns)
    parts = np.split(code, np.cumsum([x.size for x in values])[:-1])
    total = scatter(zip(values, parts, strict=True), places.shape)
    return SparseMatrix(rows[places], columns[places], total, shape)
