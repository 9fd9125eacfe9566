"""From rows of a quadratic, -½ Σ weight × left × right, to its precision matrix and linear term.

The sum over the rows is done here, ahead of time. What is left for each entry is a few products of
a known number with three factors: the weight's, and one from each side.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.graph import Array, Expr, broadcast, scatter, take
from ppl.graph.analysis.affine import OFFSET, Entries, stacked
from ppl.graph.analysis.pieces import Pieces, numbered
from ppl.target.gaussian.factors import Layout, Product
from ppl.target.gaussian.sums import Sum

BLAS_GAIN = 30  # how many multiplications of a matrix product take as long as one gathered term


class Rows(NamedTuple):
    """Both sides of each row, the right one's offsets, and the factor and value of its weight."""

    left: Entries
    right: Entries
    offsets: Sequence[Entries]
    factor: Array
    value: Array

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        starts = np.cumsum([0, *(part.value.size for part in parts)])

        def moved(sides: Iterable[Sequence[Entries]]) -> list[Entries]:
            pairs = zip(sides, starts, strict=False)
            return [x._replace(row=x.row + start) for chunks, start in pairs for x in chunks]

        if len(parts) == 1:
            return parts[0]
        left, right = (stacked(moved([getattr(x, k)] for x in parts)) for k in ("left", "right"))
        weights = (np.concatenate([np.zeros(0, int), *(part[i] for part in parts)]) for i in (3, 4))
        return cls(left, right, moved(part.offsets for part in parts), *weights)

    def within(self, n: int) -> "Rows":
        """Without the columns from n on, which are long sums."""
        if all(side.column.max(initial=0) < n for side in (self.left, self.right)):
            return self
        left, right = (side.where(side.column < n) for side in (self.left, self.right))
        return self._replace(left=left, right=right)

    def term_bound(self) -> float:
        """At most this many terms come from pairing the sides."""
        sides = self.left, self.right
        lengths = [np.bincount(side.row, minlength=self.value.size) for side in sides]
        kinds = [numbered(side.column, side.factor)[1].size for side in sides]
        weights = numbered(self.factor)[1].size
        return min(float(lengths[0] @ lengths[1]), float(kinds[0]) * kinds[1] * weights) / 2

    def is_long(self) -> bool:
        """Whether its rows read several columns each."""
        return self.left.row.size > 2 * self.value.size

    def suits_blas(self, n: int) -> bool:
        """Whether a matrix product is cheaper, as it is when each entry has its own factor."""
        return self.term_bound() > max(5000, self.value.size * n * n / BLAS_GAIN)

    def product(self, factors: Pieces, n: int, values: Expr) -> Product:
        """The rows as whole matrices, with these values of the weights."""

        def matrix(side: Entries) -> Expr:
            by_column, shape = np.zeros(n, np.intp), (self.value.size, n)
            by_column[side.column] = side.factor
            if (by_column[side.column] == side.factor).all():
                return factors.gather(by_column) * side.dense(shape)
            places = side.row * n + side.column
            return scatter([(factors.gather(side.factor) * side.value, places)], shape)

        weights = broadcast(values * factors.gather(self.factor), self.value.shape)
        return Product(matrix(self.left), weights, matrix(self.right))


class Gram:
    """The terms `value × factors[0] × factors[1] × factors[2]` of the entries at (i, j), i ≥ j.

    Only columns with the same label are paired. With no labels, the left side is paired with the
    right side's offsets instead, which gives the linear term with its sign changed.
    """

    def __init__(self, rows: Rows, labels: Array | None) -> None:
        left, right = rows.left, rows.right
        self.i = self.j = np.zeros(0, np.intp)
        self.factors: Sequence[Array] = [self.i]
        if not (left.row.size and (rows.offsets if labels is None else right.row.size)):
            return
        keys, self.rows = [left.row, right.row], np.arange(rows.value.size)
        if labels is not None and labels.any():  # each label's part of a row is a row of its own
            both = stacked([left, right])
            code, places = numbered(both.row, labels[both.column])
            keys, self.rows = np.split(code, [left.row.size]), both.row[places]
        weight = rows.factor[left.row]
        code, a = numbered(left.column, left.factor, weight)
        self._left = _matrix([(code, keys[0], left.value)], a.size, self.rows.size)
        if labels is None:
            chunks = [(x.row, x.factor, x.value) for x in rows.offsets]
            factor = np.arange(max(x.factor.max() for x in rows.offsets) + 1)
            column = np.broadcast_to(OFFSET, factor.shape)
        else:
            code, b = numbered(right.column, right.factor)
            chunks, column, factor = (
                [(keys[1], code, right.value)],
                right.column[b],
                right.factor[b],
            )
        self.right = _matrix(chunks, self.rows.size, factor.size)
        pattern = self._product(np.nan).tocoo()  # in which nothing cancels
        lower = left.column[a[pattern.row]] >= column[pattern.col]
        self._at = pattern.row[lower], pattern.col[lower]
        a, b = a[self._at[0]], self._at[1]
        self.i, self.j = left.column[a], column[b]
        self.factors = weight[a], left.factor[a], factor[b]

    def values(self, weights: Array) -> Array:
        """Each term's value, given that of each row's weight."""
        if not self.i.size:
            return np.zeros(0)
        product = self._product(weights[self.rows[self._left.indices]])
        product.sort_indices()
        return np.asarray(product[self._at])

    def _product(self, weights: Array | float) -> Any:
        weighted = copy.copy(self._left)
        weighted.data = weighted.data * weights
        return weighted @ self.right


def _matrix(chunks: Sequence[tuple[Array, Array, Array]], *shape: int) -> Any:
    """A sparse matrix from some (rows, columns, values)."""
    from scipy import sparse

    (rows, columns, values), every = zip(*chunks, strict=True), np.arange(shape[0] + 1)
    kind = np.int32 if max(*shape, sum(x.size for x in rows)) < 2**31 else np.int64
    if all(np.array_equal(x, every[:-1]) for x in rows):  # as in X @ b: there is nothing to sort
        j, data = np.stack(columns, 1, dtype=kind), np.stack(values, 1, dtype=float)
        matrix = sparse.csr_array(
            (data.ravel(), j.ravel(), (len(rows) * every).astype(kind)), shape
        )
    else:
        i, j = (np.concatenate(x, dtype=kind) for x in (rows, columns))
        matrix = sparse.csr_array((np.concatenate(values, dtype=float), (i, j)), shape)
    matrix.eliminate_zeros()
    return matrix


class Terms:
    """All that some rows add to the `matrix` Q, and through their `offsets` to the linear term.

    The parts that `is_dense` picks are left out of `matrix`, and marked in `by_blas`.
    """

    def __init__(
        self, parts: Sequence[Rows], labels: Array, is_dense: Callable[[Rows], bool]
    ) -> None:
        flags = [is_dense(part) for part in parts]
        self.rows = rows = Rows.joined(parts)
        self.by_blas = np.repeat(np.array(flags, bool), [part.value.size for part in parts])
        self.dense = Rows.joined([part for part, flag in zip(parts, flags, strict=True) if flag])
        listed = rows.left.where(~self.by_blas[rows.left.row]) if any(flags) else rows.left
        self.matrix = Gram(rows._replace(left=listed), labels)
        self.offsets = Gram(rows, None)

    def offsets_at(self, factors: Array) -> Array:
        """Each row's offset, given the value of every factor."""
        if not self.offsets.i.size:
            return np.zeros(self.rows.value.size)
        return np.asarray(self.offsets.right @ factors[: self.offsets.right.shape[1]])


class Assembly:
    """Those terms, sorted for a layout. Their values are one vector, known or to be learned."""

    def __init__(self, terms: Terms, factors: Pieces, layout: Layout) -> None:
        self.terms, self.factors, self.n = terms, factors, layout.position.size
        places = layout.place(terms.matrix.i, terms.matrix.j)
        self.matrix = Sum(factors, terms.matrix.factors, places, layout.size, layout.runs)
        self.offsets = vector_sum(factors, terms.offsets.factors, terms.offsets.i, layout)
        self.ends = np.cumsum(
            [self.matrix.order.size, self.offsets.order.size, terms.dense.value.size]
        )

    def values(self, weights: Array) -> Array:
        """That vector, given the value of each row's weight."""
        matrix = self.terms.matrix.values(weights)[self.matrix.order]
        offsets = -self.terms.offsets.values(weights)[self.offsets.order]
        return np.concatenate([matrix, offsets, weights[self.terms.by_blas]])

    def expressions(self, values: Expr) -> tuple[Expr, Expr, list[Product]]:
        """The stored entries of Q, the linear term, and any part of Q that goes through BLAS."""
        matrix, offsets, weights = (
            take(values, at) for at in np.split(np.arange(values.size), self.ends[:-1])
        )
        whole = [self.terms.dense.product(self.factors, self.n, weights)] if weights.size else []
        return self.matrix.of(matrix), self.offsets.of(offsets), whole


def vector_sum(pieces: Pieces, factors: Sequence[Array], columns: Array, layout: Layout) -> Sum:
    """Terms of the linear term."""
    return Sum(pieces, factors, layout.position[columns], layout.position.size, layout.vector_runs)
