"""Terms that are not quadratic in the effects, stood in for by Normal pseudo-observations.

Such a term reads the effects through *predictors*: affine expressions that go on into something
that is not affine, as a logit does. Each element η of one gets the quadratic b η - W η² / 2 that
matches the term's average gradient and curvature over some draws.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.graph import Array, Expr, broadcast, dependants, gradient, variable, walk
from ppl.graph.analysis.affine import OFFSET, Entries, Linearisation, affine_nodes
from ppl.graph.analysis.pieces import numbered
from ppl.graph.simplify import is_truth
from ppl.graph.traversal import with_args
from ppl.target.gaussian.precision import Gram, Rows
from ppl.target.posterior import Compile

MOST_DRAWS, FEWEST_DRAWS = 32, 4  # to average over; more than 32 did not improve the coordinates
MOST_NUMBERS = 2_000_000  # draws times rows, past which fewer draws do
NUDGE = 1e-4  # the step of a difference where the draws themselves do not differ
LEAST_SHARE = 1e-9  # of the largest curvature, that any row has: Q must stay positive definite


class Predictors:
    """The predictors of a term, and its gradient in each when they are all shifted."""

    def __init__(self, term: Expr, variables: Sequence[Expr]) -> None:
        affine, moving = affine_nodes([term], variables), dependants([term], variables)
        self.shifts: dict[Expr, Expr] = {}
        new: dict[Expr, Expr] = {}

        def below(node: Expr) -> Sequence[Expr]:
            return node.args if node in moving and node not in affine and not is_truth(node) else ()

        for node in walk([term], below=below):
            if node in affine:
                self.shifts[node] = variable(("shift", len(self.shifts)), node.shape)
                new[node] = node + self.shifts[node]
            else:
                new[node] = with_args(node, [new[x] for x in node.args]) if below(node) else node
        self.shifted = new[term]

    @cached_property
    def gradients(self) -> list[Expr]:
        return gradient(self.shifted, [*self.shifts.values()])


def rows_of(predictor: Expr, linear: Linearisation) -> Rows:
    """A predictor's rows. Its known offsets are left out, as the linear term takes them in."""
    found = linear.entries(predictor)
    found = found.where((found.column != OFFSET) | (found.factor != 0))
    return Rows(found, found, np.zeros(predictor.size, np.intp), np.ones(predictor.size))


class LinearTerms:
    """The distinct products of a factor and a column among some entries."""

    def __init__(self, entries: Entries) -> None:
        self.entries = entries.where(entries.column != OFFSET)
        self.code, examples = numbered(self.entries.column, self.entries.factor)
        self.columns, self.factors = self.entries.column[examples], self.entries.factor[examples]

    def values(self, by_row: Array) -> Array:
        terms = self.entries.value * by_row[self.entries.row]
        return np.bincount(self.code, terms, self.columns.size)


@dataclass(frozen=True, eq=False)
class PseudoData:
    """Learns the values of the terms of Q and of the linear term.

    `variables` are those of the points that it is given. The `parameters` are: the values of each
    of `grams` and then of `linear_terms`, each in its own one of `orders`; then the weights of the
    rows `by_blas`.
    """

    variables: Sequence[Expr]
    predictors: Predictors
    linear: Linearisation
    rows: Rows
    labels: Array
    grams: Sequence[Gram]
    linear_terms: LinearTerms
    orders: Sequence[Array]
    by_blas: Array
    parameters: Sequence[Expr]

    def learn(self, points: Array, compile: Compile) -> Array:
        count = np.clip(MOST_NUMBERS // self.rows.value.size, FEWEST_DRAWS, MOST_DRAWS)
        points = points[np.linspace(len(points) - 1, 0, min(count, len(points))).astype(int)]
        weights, gradients, factors, columns = self._averages(points, compile)

        # b = gradient + W η, over the part of η that is coupled to each column.
        side, terms = self.rows.left, self.linear_terms
        kinds, examples = numbered(side.column + 1, side.factor)
        means = np.mean(factors[:, side.factor[examples]] * columns[:, side.column[examples]], 0)
        parts, size = side.value * means[kinds], weights.size
        is_offset = side.column == OFFSET
        offsets = np.bincount(side.row[is_offset], parts[is_offset], size)
        coupled = np.bincount(self._couplings, parts[~is_offset])[self._couplings]
        own = terms.entries.value * weights[terms.entries.row] * coupled
        b = terms.values(gradients + weights * offsets) + np.bincount(
            terms.code, own, terms.columns.size
        )

        values = [*(gram.values(weights) for gram in self.grams), b]
        found = [each[order] for each, order in zip(values, self.orders, strict=True)]
        flat = np.concatenate([*found, weights[self.by_blas]])
        return np.where(np.isfinite(flat), flat, 0)

    @cached_property
    def _couplings(self) -> Array:
        entries = self.linear_terms.entries
        return numbered(entries.row, self.labels[entries.column])[0]

    def _averages(self, points: Array, compile: Compile) -> tuple[Array, Array, Array, Array]:
        """Each row's curvature and gradient; and at each point, the factors and the columns.

        The curvature is the slope of the gradient between one draw's predictors and another's, so
        it needs no second derivatives, and sees kinks.
        """
        shifts, size = self.predictors.shifts, self.rows.value.size
        outputs = [*shifts, *self.predictors.gradients, *self.linear.factors.starts]
        outputs += [*self.linear.columns.starts, broadcast(1.0, (1,))]  # the last is OFFSET
        run = compile(outputs, [*self.variables, *shifts.values()])
        found = run(np.hstack([points, np.zeros((len(points), size))]))
        ends = np.cumsum([size, size, self.linear.factors.size])
        predictors, gradients, factors, columns = np.split(found, ends, axis=1)
        steps = np.roll(predictors, len(points) // 2, 0) - predictors
        steps = np.where(abs(steps) > 0, steps, NUDGE)
        changes = run(np.hstack([points, steps]))[:, size : 2 * size] - gradients
        known = np.isfinite(changes)
        spread = np.where(known, steps**2, 0).sum(0)
        weights = np.nan_to_num(abs(np.where(known, changes * steps, 0).sum(0)) / spread, posinf=0)
        weights = np.maximum(weights, LEAST_SHARE * (weights.max() or 1))
        return weights, np.nan_to_num(gradients.mean(0), posinf=0, neginf=0), factors, columns
