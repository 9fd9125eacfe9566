"""The change of variables itself: u = L⁻ᵀ (L⁻¹ b + z), where L Lᵀ = Q and b is the linear term."""

from collections.abc import Sequence

import numpy as np

from ppl.graph import (
    Expr,
    add_all,
    broadcast,
    const,
    gradient,
    ops,
    scatter,
    substitute,
    take,
    total,
)
from ppl.graph.analysis.pieces import joined, parted
from ppl.target.gaussian.approximation import Plan
from ppl.target.gaussian.precision import Assembly
from ppl.target.gaussian.pseudo_data import PseudoData

SLACK = 1e-8  # added to a long sum's precision, since only its constraint may pin it down
RESOLUTION = 1e14  # past this ratio of magnitudes, a float has too few digits left


class Transport:
    """Between a plan's variables and one vector z. `free` are all the variables before the change.

    Each long sum adds a column and a constraint. L⁻¹ b + z is then kept to the subspace that the
    constraints allow: reflections turn the directions that they forbid into the first axes.
    """

    def __init__(self, plan: Plan, free: Sequence[Expr]) -> None:
        approximation, layout = plan.approximation, plan.layout
        self.variables, self.linear = approximation.variables, approximation.linear
        self.position, n, size = layout.position, layout.position.size, self.linear.size
        exact = Assembly(plan.exact, self.linear.factors, layout)
        parts = [exact.expressions(const(exact.values(plan.exact.rows.value)))]
        self.learner, self.has_exact_data = None, bool(plan.exact.offsets.i.size)
        if approximation.learned:
            self.learner = PseudoData(
                free, approximation.predictors, self.linear, plan.learned, plan.labels, layout
            )
            parts.append(self.learner.expressions())

        entries = add_all((part[0] for part in parts), (layout.size,))
        if n > size:
            sums = np.arange(size, n)
            entries *= 1 + SLACK * np.isin(np.arange(layout.size), layout.place(sums, sums))
        self.factor = layout.factor(entries, *(product for part in parts for product in part[2]))

        slopes = gradient(approximation.form.linear, self.variables)
        slopes = substitute(slopes, {x: broadcast(0.0, x.shape) for x in self.variables})
        terms = [part[1] for part in parts]
        if any(x.value is None or x.value.any() for x in slopes):
            terms.append(scatter([(joined(slopes), self.position[:size])], (n,)))
        self.white_mean = self.factor.solve(add_all(terms, (n,)))

        self.mirrors: list[Expr] = []
        self.log_jacobian = -self.factor.log_determinant
        for j in range(n - size):
            self._forbid(j)

    def log_volume(self, integrated: bool) -> Expr:
        """The log Jacobian, or -inf where rounding would decide the density.

        That is where a scale is some 10⁷ times smaller than the spread of what it acts on. There,
        z can be lost beside the mean, and an optimiser would take that for endless mass.
        """
        resolved = self.factor.cancellation < RESOLUTION
        if not integrated and self.has_exact_data:
            resolved &= total(ops.square(self.white_mean)) < RESOLUTION**2
        return ops.where(resolved, self.log_jacobian, -np.inf)

    def _forbid(self, j: int) -> None:
        """Add the Householder reflection for the j-th constraint: a sum less its terms is 0."""
        terms, axes = self.linear.sums[j], np.arange(self.position.size)
        values = self.linear.factors.gather(terms.factor) * -terms.value
        own = const(1.0), self.position[self.linear.size + j]
        constraint = scatter([(values, self.position[terms.column]), own], axes.shape)
        direction = ops.where(axes >= j, _reflected(self.factor.solve(constraint), self.mirrors), 0)
        length = ops.sqrt(total(ops.square(direction)))
        self.mirrors.append(direction + length * (axes == j))
        self.log_jacobian -= ops.log(length)

    def to_variables(self, z: Expr) -> list[Expr]:
        white = _reflected(self.white_mean, self.mirrors)[len(self.mirrors) :] + z
        white = _reflected(joined([const(np.zeros(len(self.mirrors))), white]), self.mirrors[::-1])
        u = take(self.factor.solve_transposed(white), self.position)
        return parted(u, self.variables)

    def to_coordinates(self) -> Expr:
        columns = joined(self.linear.columns.starts)
        white = self.factor.times_transposed(take(columns, np.argsort(self.position)))
        return _reflected(white - self.white_mean, self.mirrors)[len(self.mirrors) :]


def _reflected(x: Expr, mirrors: Sequence[Expr]) -> Expr:
    for mirror in mirrors:
        x = x - mirror * (2 * total(mirror * x) / total(ops.square(mirror)))
    return x
