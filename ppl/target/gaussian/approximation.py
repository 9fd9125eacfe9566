"""The Gaussian approximation to some variables given the rest, and how best to factor it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl.graph import Array, Expr, broadcast
from ppl.graph.analysis.affine import Linearisation
from ppl.graph.analysis.pieces import numbered
from ppl.graph.analysis.quadratic import QuadraticForm
from ppl.graph.functions.sparse_cholesky import STEP, SparsePattern
from ppl.target.gaussian import factors
from ppl.target.gaussian.precision import BLAS_GAIN, Rows, Terms
from ppl.target.gaussian.pseudo_data import Predictors, rows_of

LONGEST_SUM = 64  # a longer sum of effects is held by a constraint, so that Q stays sparse
DENSE_FROM = 48  # below this order, a call to LAPACK costs more than it saves
LOW_RANK = 0.7  # with more rows than this for each column, a dense Q is cheaper

# Costs, in the units of `graph.cost`, with the reverse pass. They were fitted to timings.
TERM = 20  # a gathered term of Q
BLAS_PRODUCT = TERM / BLAS_GAIN
SPARSE_PRODUCT, SPARSE_COLUMN = 2.5 * STEP, 400


class Approximation:
    """The rows of a density's quadratic part, and of the pseudo-data for the rest of it."""

    def __init__(self, form: QuadraticForm, variables: Sequence[Expr]) -> None:
        self.form, self.variables = form, variables
        self.linear = linear = Linearisation(variables, LONGEST_SUM)
        self.predictors = Predictors(form.rest, variables)
        self.learned = [rows_of(predictor, linear) for predictor in self.predictors.shifts]
        self.exact = []
        for weight, *sides in form.products:
            shape = np.broadcast_shapes(weight.shape, *(side.shape for side in sides))
            (a, of_a), (b, of_b) = (linear.entries(broadcast(side, shape)) for side in sides)
            factor, value = linear.weights(weight, shape)
            if sides[0] is sides[1]:
                self.exact.append(Rows(a, a, of_a, factor, -2 * value))
            else:
                self.exact += [Rows(a, b, of_b, factor, -value), Rows(b, a, of_a, factor, -value)]

    def longest_row(self, labels: Array) -> int:
        """About the most columns with one label that a row reads. They make a dense part of Q."""
        found = 0
        for side in (part.left for part in (*self.exact, *self.learned) if part.left.row.size):
            columns = np.unique(side.column[side.row == np.bincount(side.row).argmax()])
            columns = columns[columns < labels.size]
            found = max(found, int(np.bincount(labels[columns]).max(initial=0)))
        return found

    def small_blocks(self) -> Array:
        """Labels that join the effects which share rows of data, wherever those are few."""
        size, read = self.linear.size, Rows.joined(self.learned).left
        read = read.where(read.column < size)
        labels = _sharing_rows(read.row, read.column, size)
        large = np.bincount(labels)[labels] > factors.LARGEST_BLOCK
        return numbered(labels, np.where(large, np.arange(size), 0))[0]

    def with_bands(self, labels: Array) -> Array:
        """These labels, joined along each series: a part with fewer coupling rows than labels."""
        read, size = Rows.joined(self.exact).left, self.linear.size
        read = read.where(read.column < size)
        read = read.where(numbered(read.row, labels[read.column])[1])
        parts = _sharing_rows(read.row, labels[read.column], size)
        coupling = read.where(np.bincount(read.row)[read.row] > 1)
        rows = parts[labels[coupling.column[numbered(coupling.row)[1]]]]
        thin = (np.bincount(rows, minlength=size) <= np.bincount(parts, minlength=size))[parts]
        return numbered(parts[labels], np.where(thin[labels], 0, labels))[0]

    def plan(self, labels: Array | None, most: float) -> "Plan | None":
        """The plan that couples columns with equal labels, or all; None if it costs over `most`."""
        whole = labels is None
        labels = np.zeros(self.linear.columns.size, np.intp) if labels is None else labels
        n, longest = labels.size, self.longest_row(labels)
        blas = whole and not self.linear.sums
        if blas and (plan := self._low_rank(labels, most)):
            return plan
        if longest > factors.LARGEST_BLOCK and longest**3 * BLAS_PRODUCT > most:
            return None
        exact, learned = (
            Terms([part.within(n) for part in parts], labels, lambda x: blas and x.suits_blas(n))
            for parts in (self.exact, self.learned)
        )
        i, j = (
            np.append(exact.matrix.i, learned.matrix.i),
            np.append(exact.matrix.j, learned.matrix.j),
        )
        layout = self._layout(i, j, n, exact.dense.value.size + learned.dense.value.size, most)
        return Plan(self, layout, labels, exact, learned) if layout else None

    def _low_rank(self, labels: Array, most: float) -> "Plan | None":
        """The plan for long rows that are fewer than the columns, if the rest of Q is diagonal.

        It is for Normal outcomes alone. With so little data, pseudo-data saves no steps.
        """
        if self.learned or labels.size < DENSE_FROM:
            return None
        n, long = labels.size, [part for part in self.exact if part.is_long()]
        rank = sum(part.value.size for part in long)
        squares = all(part.left is part.right and (part.value > 0).all() for part in long)
        work = 3 * BLAS_PRODUCT * rank**2 * (n + rank) + TERM * rank * n
        if not (squares and 0 < rank < LOW_RANK * n and work <= most):
            return None
        exact, learned = (Terms(x, labels, Rows.is_long) for x in (self.exact, self.learned))
        if (exact.matrix.i != exact.matrix.j).any() or np.unique(exact.matrix.i).size < n:
            return None
        return Plan(self, factors.low_rank(n, rank), labels, exact, learned)

    def _layout(
        self, i: Array, j: Array, n: int, dense_rows: int, most: float
    ) -> factors.Layout | None:
        """For a matrix with terms at (i, j), and some rows that go through BLAS."""
        most -= TERM * i.size + BLAS_PRODUCT * dense_rows * n * n
        dense = 3 * BLAS_PRODUCT * n**3 + TERM * n * n if dense_rows or n >= DENSE_FROM else np.inf
        if not dense_rows:
            if np.unique(i[i == j]).size < n:  # nothing holds some column in place
                return None
            blocks = _components(i, j, n)
            if n == self.linear.size and np.bincount(blocks).max() <= factors.LARGEST_BLOCK:
                return factors.blocks(blocks, self.linear.columns.piece_of(np.arange(n)))
            products = (min(most, dense) - SPARSE_COLUMN * n) / SPARSE_PRODUCT
            if products > 0 and (pattern := SparsePattern.of(i, j, n, products)):
                return factors.sparse(pattern)
        return factors.dense(n) if dense <= most else None


def _sharing_rows(rows: Array, columns: Array, n: int) -> Array:
    """Labels that join the columns of each row."""
    one_of_row = np.zeros(rows.max(initial=0) + 1, np.intp)
    one_of_row[rows] = columns
    return _components(columns, one_of_row[rows], n)


def _components(i: Array, j: Array, n: int) -> Array:
    if (i == j).all():
        return np.arange(n)
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    links = sparse.csr_array((np.ones(i.size), (i, j)), (n, n))
    return np.asarray(connected_components(links, directed=False)[1])


@dataclass(frozen=True, eq=False)
class Plan:
    """A layout for Q, the labels of the columns that it couples, and its terms."""

    approximation: Approximation
    layout: factors.Layout
    labels: Array
    exact: Terms
    learned: Terms
