"""Terms that are not quadratic in the effects, stood in for by Normal pseudo-observations.

Such a term reads the effects through *predictors*: affine expressions that go on into something
that is not affine, as a logit does. Each element η of one gets the quadratic b η - W η² / 2 that
matches the term's average gradient and curvature over some draws.
"""

from collections.abc import Sequence

import numpy as np

from ppl.errors import ModelError
from ppl.graph import Array, Expr, add_all, dependants, gradient, ops, variable, walk
from ppl.graph.analysis.affine import Linearisation, affine_nodes, stacked
from ppl.graph.analysis.dependence import summands
from ppl.graph.analysis.pieces import numbered
from ppl.graph.arrays import TAKE
from ppl.graph.simplify import is_truth
from ppl.graph.traversal import with_args
from ppl.target.gaussian.factors import Layout, Product
from ppl.target.gaussian.precision import Assembly, Rows, Terms, vector_sum
from ppl.target.posterior import Compile

MOST_DRAWS, FEWEST_DRAWS = 16, 4  # to average over; each costs two gradients
MOST_NUMBERS = 2_000_000  # draws times rows, past which fewer draws do
MOST_OFFSETS = 32  # elements of another unknown that an effect's mean follows, on average
NUDGE = 1e-4  # the step of a difference where the draws themselves do not differ
LEAST_SHARE = 1e-9  # of the largest curvature, that any row has: Q must stay positive definite


class Predictors:
    """The predictors of a term, and its gradient in each when they are all shifted."""

    def __init__(self, term: Expr, variables: Sequence[Expr]) -> None:
        affine, moving = affine_nodes([term], variables), dependants([term], variables)
        affine -= _cancelling(affine, moving)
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
        self.mixed = _mixes(new[term], [*self.shifts.values()])
        try:
            self.gradients, self.differentiable = gradient(new[term], [*self.shifts.values()]), True
        except ModelError:  # a black box
            self.gradients, self.differentiable = [], False


def _cancelling(affine: set[Expr], moving: set[Expr]) -> set[Expr]:
    """Numerators with a factor that their denominator has too, as in a dʰ / (bʰ + dʰ).

    As a predictor, a dʰ would make Q follow h steeply, where the true curvature hardly does.
    """
    found: set[Expr] = set()
    for ratio in (node for node in moving if node.op is ops.divide and node not in affine):
        below = {x for x in walk([ratio.args[1]]) if x.value is None and x.size > 1} - moving
        rows = (x for x in walk(ratio.args[:1]) if x.shape == ratio.shape and x.op is ops.multiply)
        found |= dependants(ratio.args[:1], [x for x in rows if not below.isdisjoint(x.args)])
    return found


def _mixes(term: Expr, shifts: Sequence[Expr]) -> bool:
    """Whether some summand may read several elements of the predictors. That of a GLM does not."""
    reads = {x: x for x in shifts}  # for each node, the array whose elements it follows
    for node in walk(summands(term, shifts), skip=reads):
        if followed := {reads[x] for x in node.args if x in reads}:
            if len(followed) > 1 or not (node.op.elementwise or node.op is TAKE):
                return True
            reads[node] = followed.pop() if node.op.elementwise else node
    return False


def rows_of(predictor: Expr, linear: Linearisation) -> Rows:
    """A predictor's rows. Offsets that are known, or crossed with it, go to the linear term."""
    (own, offsets), factors = linear.entries(predictor), linear.factors
    column = np.zeros(predictor.size, np.intp)
    column[own.row] = own.column
    distinct = stacked([x.where(numbered(x.factor, column[x.row])[1]) for x in offsets])
    pairs = distinct.factor[numbered(distinct.factor, column[distinct.row])[1]]
    counts = np.bincount(factors.piece_of(pairs), minlength=len(factors.starts))
    followed = counts <= MOST_OFFSETS * linear.size
    followed[0] = False
    by_factor = followed.repeat([x.size for x in factors.starts])
    offsets = [kept for x in offsets if (kept := x.where(by_factor[x.factor])).row.size]
    return Rows(own, own, offsets, np.zeros(predictor.size, np.intp), np.ones(predictor.size))


class PseudoData:
    """Learns the values of the terms of Q and of the linear term, from points in `variables`."""

    def __init__(
        self,
        variables: Sequence[Expr],
        predictors: Predictors,
        linear: Linearisation,
        terms: Terms,
        labels: Array,
        layout: Layout,
    ) -> None:
        from scipy import sparse

        self.variables, self.predictors, self.linear = variables, predictors, linear
        self.assembly, self.size = Assembly(terms, linear.factors, layout), terms.rows.value.size
        # Each entry of a predictor is a number times one of a few *kinds*: a factor times a column.
        entries = terms.rows.left
        kind, examples = numbered(entries.column, entries.factor)
        self.kinds = entries.where(examples)
        self.pulls = vector_sum(linear.factors, [self.kinds.factor], self.kinds.column, layout)
        # A *part* of a row is its columns with one label.
        part, examples = numbered(entries.row, labels[entries.column])
        self.row_of_part = entries.row[examples]
        shape = examples.size, self.kinds.row.size
        self.design = sparse.csr_array((entries.value, (part, kind)), shape, float)
        sizes = self.assembly.ends[-1], self.pulls.order.size
        tag = next(iter(linear.columns.starts)).params
        self.parameters = [
            variable(("pseudo-data", tag, i), (int(n),)) for i, n in enumerate(sizes)
        ]

    def expressions(self) -> tuple[Expr, Expr, list[Product]]:
        """As for an `Assembly`."""
        entries, offsets, whole = self.assembly.expressions(self.parameters[0])
        return entries, add_all([offsets, self.pulls.of(self.parameters[1])], offsets.shape), whole

    def learn(self, points: Array, compile: Compile) -> Array:
        count = np.clip(MOST_NUMBERS // self.size, FEWEST_DRAWS, MOST_DRAWS)
        points = points[np.linspace(len(points) - 1, 0, min(count, len(points))).astype(int)]
        weights, gradients, factors, columns = self._averages(points, compile)

        # b = gradient + W η, with the part of the mean η that Q and the offsets couple to a column.
        kinds, row = self.kinds, self.row_of_part
        means = self.design @ (factors[:, kinds.factor] * columns[:, kinds.column]).mean(0)
        means += self.assembly.terms.offsets_at(factors.mean(0))[row]
        pulls = (gradients[row] + weights[row] * means) @ self.design
        return _finite(np.append(self.assembly.values(weights), pulls[self.pulls.order]))

    def _averages(self, points: Array, compile: Compile) -> tuple[Array, Array, Array, Array]:
        """Each row's curvature and gradient; and at each point, the factors and the columns.

        The curvature is the slope of the gradient between one draw's predictors and another's, so
        it needs no second derivatives, and sees kinks.
        """
        shifts, size = self.predictors.shifts, self.size
        outputs = [*shifts, *self.predictors.gradients, *self.linear.factors.starts]
        outputs += self.linear.columns.starts
        run = compile(outputs, [*self.variables, *shifts.values()])
        found = run(np.hstack([points, np.zeros((len(points), size))]))
        ends = np.cumsum([size, size, self.linear.factors.size])
        predictors, gradients, factors, columns = np.split(found, ends, axis=1)
        steps = np.roll(predictors, len(points) // 2, 0) - predictors
        signs = np.random.default_rng(0).choice([-1, 1], size)  # a softmax ignores equal steps
        steps = np.where(abs(steps) > 0, steps, NUDGE * signs)
        changes = run(np.hstack([points, steps]))[:, size : 2 * size] - gradients
        if (unknown := ~np.isfinite(changes)).any():
            changes[unknown] = steps[unknown] = 0
        weights = _finite(abs(np.einsum("ij,ij->j", changes, steps)) / np.square(steps).sum(0))
        weights = np.maximum(weights, LEAST_SHARE * (weights.max() or 1))
        return weights, _finite(gradients.mean(0)), factors, columns


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, 0)
