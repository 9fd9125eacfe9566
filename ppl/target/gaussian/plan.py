"""The Gaussian approximation to some unknowns given the rest, as expressions, and its cost."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.graph import (
    Array,
    Expr,
    add_all,
    as_expr,
    broadcast,
    const,
    gradient,
    scatter,
    substitute,
    take,
    variable,
)
from ppl.graph.analysis.affine import Entries, Linearisation
from ppl.graph.analysis.pieces import joined
from ppl.graph.analysis.quadratic import QuadraticForm
from ppl.graph.functions.sparse_cholesky import STEP, SparsePattern
from ppl.target.gaussian import factors
from ppl.target.gaussian.precision import BLAS_GAIN, Gram, Rows, Sum
from ppl.target.gaussian.pseudo_data import LinearTerms, Predictors, PseudoData, rows_of

LONGEST_SUM = 64  # a longer sum of effects is held by a constraint, so that Q stays sparse
SLACK = 1e-8  # added to such a sum's precision, which only its constraint may pin down
TERM = 20  # the cost of a gathered term of Q, with its reverse pass
DENSE_FROM = 48  # below this order, a call to LAPACK costs more than it saves


class Approximation:
    """The quadratic part of a density in some variables, and pseudo-data for the rest of it."""

    def __init__(self, form: QuadraticForm, variables: Sequence[Expr]) -> None:
        self.form, self.variables = form, variables
        self.linear = linear = Linearisation(variables, LONGEST_SUM)
        self.predictors = Predictors(form.rest, variables)
        self.learned = [rows_of(predictor, linear) for predictor in self.predictors.shifts]
        self.exact = []
        for weight, *sides in form.products:
            shape = np.broadcast_shapes(weight.shape, *(side.shape for side in sides))
            a, b = (linear.entries(broadcast(side, shape)) for side in sides)
            factor, value = linear.weights(weight, shape)
            if sides[0] is sides[1]:
                self.exact.append(Rows(a, a, factor, -2 * value))
            else:
                self.exact += [Rows(a, b, factor, -value), Rows(b, a, factor, -value)]

    def plan(self, labels: Array | None, most: float) -> "Plan | None":
        """The plan that couples columns with equal labels, or all; None if it costs over `most`."""
        n, exact, learned = self.linear.columns.size, self.exact, self.learned
        if labels is not None:
            n, (exact, learned) = (
                labels.size,
                ([_within(x, labels.size) for x in parts] for parts in (exact, learned)),
            )
        whole = labels is None and not self.linear.sums
        if labels is None:
            labels = np.zeros(n, np.intp)
            longest = max(_longest_row(part.left) for part in (*exact, *learned))
            if longest**3 / BLAS_GAIN > most:
                return None
        by_blas = [[whole and part.suits_blas(n) for part in parts] for parts in (exact, learned)]
        rows, grams, cost = [], [], 0.0
        for parts, flags in zip((exact, learned), by_blas, strict=True):
            cost += (
                sum(x.value.size * n * n * flag for x, flag in zip(parts, flags, strict=True))
                * TERM
                / BLAS_GAIN
            )
            rows.append(Rows.joined(parts))
            paired = Rows.joined(
                [_emptied(x) if flag else x for x, flag in zip(parts, flags, strict=True)]
            )
            grams.append((Gram(paired, labels), Gram(rows[-1], None)))
        i, j = (np.concatenate([getattr(pair[0], side) for pair in grams]) for side in "ij")
        blas = any(map(any, by_blas))
        if not blas and np.unique(i[i == j]).size < n:
            return None
        layout, cost = self._layout(i, j, n, blas, cost, most)
        return Plan(self, layout, labels, rows, grams, by_blas, cost) if layout else None

    def _layout(
        self, i: Array, j: Array, n: int, blas: bool, cost: float, most: float
    ) -> tuple[factors.Layout | None, float]:
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        if not blas and n == self.linear.size:
            blocks = np.arange(n)
            if (i != j).any():
                links = sparse.csr_array((np.ones(i.size), (i, j)), (n, n))
                blocks = connected_components(links, directed=False)[1]
            if np.bincount(blocks).max() <= factors.LARGEST_BLOCK:
                return factors.blocks(blocks, self.linear.columns.piece_of(np.arange(n))), 0.0
        cost += TERM * i.size
        dense = 3 * n**3 * TERM / BLAS_GAIN + TERM * n * n if blas or n >= DENSE_FROM else np.inf
        products = (min(most - cost, dense) - 400 * n) / (2.5 * STEP)
        pattern = None if blas or products < 0 else SparsePattern.of(i, j, n, products)
        if pattern:
            return factors.sparse(pattern), cost + 400 * n + 2.5 * STEP * pattern.sizes.products
        return factors.dense(n) if cost + dense <= most else None, cost + dense


def _longest_row(entries: Entries) -> float:
    """The most columns in one row, judged by the row with the most entries."""
    row = np.bincount(entries.row, minlength=1).argmax()
    return float(np.unique(entries.column[entries.row == row]).size)


def _within(rows: Rows, n: int) -> Rows:
    """Without the long sums."""
    left, right = (side.where(side.column < n) for side in (rows.left, rows.right))
    return rows._replace(left=left, right=right)


def _emptied(rows: Rows) -> Rows:
    return rows._replace(left=rows.left.where(np.zeros(0, np.intp)))


@dataclass(frozen=True, eq=False)
class Plan:
    """A layout for Q, and its terms. Each pair has the exact rows' part, then the learned rows'."""

    approximation: Approximation
    layout: factors.Layout
    labels: Array
    rows: Sequence[Rows]
    grams: Sequence[tuple[Gram, Gram]]
    by_blas: Sequence[Sequence[bool]]
    cost: float

    def transport(self, before: Sequence[Expr], tag: int) -> "Transport":
        """The change of variables. `tag` keeps its parameters apart from those of other changes."""
        approximation, layout = self.approximation, self.layout
        linear, n = approximation.linear, layout.position.size
        terms = LinearTerms(self.rows[1].left)

        def into_vector(which: Sequence[Array], columns: Array) -> Sum:
            return Sum(linear.factors, which, layout.position[columns], n, layout.vector_runs)

        sums = [
            (
                Sum(
                    linear.factors,
                    gram.factors,
                    layout.place(gram.i, gram.j),
                    layout.size,
                    layout.runs,
                ),
                into_vector(offsets.factors, offsets.i),
            )
            for gram, offsets in self.grams
        ]
        learned = [*sums[1], into_vector([terms.factors], terms.columns)]
        by_blas = np.flatnonzero(
            np.repeat(self.by_blas[1], [x.value.size for x in approximation.learned])
        )
        sizes = [*(each.order.size for each in learned), by_blas.size]
        parameters = [variable(("pseudo-data", tag, k), (size,)) for k, size in enumerate(sizes)]
        known = [
            const(gram.values(self.rows[0].value)[each.order])
            for gram, each in zip(self.grams[0], sums[0], strict=True)
        ]
        entries = add_all([sums[0][0].of(known[0]), learned[0].of(parameters[0])], (layout.size,))
        rhs = [
            sums[0][1].of(-known[1]),
            learned[1].of(-parameters[1]),
            learned[2].of(parameters[2]),
        ]
        slopes = gradient(approximation.form.linear, approximation.variables)
        slopes = substitute(slopes, {x: broadcast(0.0, x.shape) for x in approximation.variables})
        if any(x.value is None or x.value.any() for x in slopes):
            rhs.append(scatter([(joined(slopes), layout.position[: linear.size])], (n,)))

        products = []
        for parts, flags, values in zip(
            (approximation.exact, approximation.learned),
            self.by_blas,
            (None, parameters[3]),
            strict=True,
        ):
            if any(flags):
                rows = Rows.joined([x for x, flag in zip(parts, flags, strict=True) if flag])
                products.append(
                    rows.by_blas(linear.factors, n, const(rows.value) if values is None else values)
                )
        if products:
            layout = factors.dense(n, add_all(products))
        if n > linear.size:
            slack, held = np.ones(layout.size), np.arange(linear.size, n)
            slack[layout.place(held, held)] += SLACK
            entries = entries * slack
        learner = None
        if approximation.learned:
            orders = [each.order for each in learned]
            parameters = [x for x in parameters if x.size]
            learner = PseudoData(
                before,
                approximation.predictors,
                linear,
                self.rows[1],
                self.labels,
                self.grams[1],
                terms,
                orders,
                by_blas,
                parameters,
            )
        return Transport(linear, layout, layout.factor(entries), add_all(rhs, (n,)), learner)


@dataclass(frozen=True, eq=False)
class Transport:
    """u = L⁻ᵀ (L⁻¹ b + z), where L Lᵀ = Q and b is the linear term.

    Each long sum adds a column and a constraint. L⁻¹ b + z is then kept to the subspace that the
    constraints allow, by a rotation that turns the directions that they forbid into the first axes.
    """

    linear: Linearisation
    layout: factors.Layout
    factor: factors.Factor
    linear_term: Expr
    learner: PseudoData | None

    @cached_property
    def _rotation(self) -> tuple[factors.Rotation, Expr]:
        position, forbidden = self.layout.position, []
        for column, terms in zip(
            range(self.linear.size, position.size), self.linear.sums, strict=False
        ):
            values = self.linear.factors.gather(terms.factor) * -terms.value
            parts = [(values, position[terms.column]), (as_expr(1.0), position[column])]
            forbidden.append(self.factor.solve(scatter(parts, position.shape)))
        return factors.orthogonal_to(forbidden)

    @property
    def log_jacobian(self) -> Expr:
        return -self.factor.log_determinant - self._rotation[1]

    def to_variables(self, z: Expr) -> list[Expr]:
        """The variables, from one vector of standard coordinates."""
        rotate, n = self._rotation[0], self.layout.position.size
        white = rotate(self.factor.solve(self.linear_term), False)
        if held := n - z.size:
            white = scatter([(white[held:] + z, np.arange(held, n))], (n,))
        u = self.factor.solve_transposed(rotate(white, True) if held else white + z)
        starts = [*self.linear.columns.starts.items()][
            : len(self.linear.columns.starts) - len(self.linear.sums)
        ]
        return [
            take(u, self.layout.position[at : at + x.size].reshape(x.shape)) for x, at in starts
        ]

    def to_coordinates(self) -> Expr:
        """That vector, in terms of the variables."""
        position = self.layout.position
        u = take(joined(self.linear.columns.starts), np.argsort(position))
        white = self.factor.times_transposed(u) - self.factor.solve(self.linear_term)
        return self._rotation[0](white, False)[position.size - self.linear.size :]
