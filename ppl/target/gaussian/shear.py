"""Let effects follow the few other unknowns, where Q is too rough to do that itself.

If Q leaves couplings out, the mean of z still moves with t, in a direction of thousands of
dimensions that no metric can learn from a few hundred draws. The curvature gives it at once:
dz/dt = -H(z, z)⁻¹ H(z, t). The sampler moves z less that slope times t.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl.graph import Array, Expr, add_all, gradient, variable
from ppl.graph.analysis.pieces import Pieces, joined
from ppl.target.posterior import Compile, Posterior

FEWEST_EFFECTS = 500  # with fewer, the metric learns the direction, and t is too wide for a line
MOST_LEADERS = 16  # numbers to follow; each costs a pass over the effects
FEWEST_DRAWS = 8  # before which the chain is still on its way to the posterior
ITERATIONS = 40  # of conjugate gradients, which finds the stiff directions that matter first
STEP = 1e-4  # of the differences that give the curvature


def sheared(posterior: Posterior, names: Sequence[str]) -> Posterior:
    """Shear these unknowns along the smallest of the others."""
    free, tag = posterior.free, len(posterior.changes)
    others = sorted((n for n in free if n not in names), key=lambda n: free[n].size)
    others = [n for n in others if not posterior.unknowns[n].support.discrete]
    counts = np.cumsum([free[name].size for name in others])
    leaders = [free[n] for n, count in zip(others, counts, strict=True) if count <= MOST_LEADERS]
    t = [x for leader in leaders for x in leader.ravel()]
    if not t or sum(free[name].size for name in names) < FEWEST_EFFECTS:
        return posterior
    old = [free[name] for name in names]
    new = [variable(("sheared", name), free[name].shape) for name in names]
    slopes = [
        [variable(("slope", tag, i, name), free[name].shape) for name in names]
        for i in range(len(t))
    ]
    shifts = [
        add_all(row[k] * x for row, x in zip(slopes, t, strict=True)) for k in range(len(old))
    ]
    return posterior.changed(
        dict(zip(names, new, strict=True)),
        {x: y + shift for x, y, shift in zip(old, new, shifts, strict=True)},
        lambda: {y: x - shift for x, y, shift in zip(old, new, shifts, strict=True)},
        learner=_Slopes(
            [x for row in slopes for x in row],
            [*free.values()],
            joined(gradient(posterior.log_density, old)),
            *(_slots(posterior, each) for each in (old, leaders)),
        ),
    )


def _slots(posterior: Posterior, variables: Sequence[Expr]) -> Array:
    starts = Pieces(posterior.free.values()).starts
    return np.concatenate([starts[x] + np.arange(x.size) for x in variables])


@dataclass(frozen=True, eq=False)
class _Slopes:
    parameters: Sequence[Expr]
    variables: Sequence[Expr]
    gradient: Expr  # in z
    followers: Array
    leaders: Array

    def learn(self, points: Array, compile: Compile) -> Array:
        slopes = np.zeros((self.leaders.size, self.followers.size))
        if len(points) < FEWEST_DRAWS:
            return slopes.ravel()
        run, centre = compile([self.gradient], self.variables), points.mean(0)
        at_centre = run(centre)

        def curvature(slots: Array, directions: Array) -> Array:
            sizes = STEP / abs(directions).max(1, keepdims=True)
            moved = np.tile(centre, (len(directions), 1))
            moved[:, slots] += sizes * directions
            return np.asarray((at_centre - run(moved)) / sizes)

        residual = direction = -curvature(self.leaders, np.eye(self.leaders.size))
        for _ in range(ITERATIONS):
            bent, before = curvature(self.followers, direction), np.vecdot(residual, residual)
            step = (before / np.vecdot(direction, bent))[:, None]
            going = (step > 0) & (step < np.inf)
            slopes += np.where(going, step * direction, 0)
            residual = np.where(going, residual - step * bent, 0)
            direction = residual + (np.vecdot(residual, residual) / before)[:, None] * direction
            direction = np.where(going, direction, 0)
        return slopes.ravel()
