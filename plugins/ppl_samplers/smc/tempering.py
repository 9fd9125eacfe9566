"""Particles, with the two parts of their log density and of its gradient."""

from dataclasses import dataclass
from typing import Any

import numpy as np

import ppl
from ppl import graph
from ppl.graph import Array


@dataclass(frozen=True)
class Cloud:
    """A row for each particle. `parts` has the prior's and then the likelihood's log density, each
    followed by any gradient."""

    x: Array
    parts: Array

    def __getitem__(self, rows: Any) -> "Cloud":
        return Cloud(self.x[rows], self.parts[rows])

    @property
    def log_likelihood(self) -> Array:
        return self.parts[:, 1, 0]

    def logp(self, beta: float) -> Array:
        return self.parts[:, 0, 0] + beta * self.parts[:, 1, 0]

    def gradient(self, beta: float) -> Array:
        return self.parts[:, 0, 1:] + beta * self.parts[:, 1, 1:]


class Tempered:
    """A run's target in two parts: the priors that can be drawn from, and all the rest."""

    def __init__(self, run: ppl.Run) -> None:
        self.run, target = run, run.target
        variables, terms = target.expressions[0], target.posterior.prior
        prior = graph.add_all(terms[name] for name in target.names)
        factors = (term for name, term in terms.items() if name not in target.names)
        outputs = []
        for part in prior, graph.add_all([target.posterior.log_likelihood, *factors]):
            outputs += [part, *(graph.gradient(part, variables) if target.differentiable else ())]
        self.target = target.attach(target.kernel(outputs, inputs=variables))

    def at(self, x: Array) -> Cloud:
        """Particles at these points. Where a density is not finite, the likelihood is zero."""
        found = self.run.map_rows(lambda rows: self.target.evaluate(0, rows), x)
        parts = found.reshape(len(x), 2, -1)
        parts[~np.isfinite(parts[:, 0, 0] + parts[:, 1, 0]), :, 0] = 0, -np.inf
        return Cloud(x, parts)

    def from_prior(self, count: int) -> Cloud:
        run, target = self.run, self.run.target
        x = ppl.prior_points(target, run.rng, count)
        cloud = self.at(x + target.discrete * run.rng.uniform(-0.5, 0.5, x.shape))
        impossible = cloud.log_likelihood == -np.inf
        if impossible.any():
            target.logp(cloud.x[impossible])  # so that the run counts and reports any NaN
        if (possible := count - impossible.sum()) < 20:
            raise ppl.SamplingError(
                f"Only {possible} of {count:,} prior draws can give the data. Use more particles=, "
                "priors that allow for the data, or the sampler 'nuts'."
            )
        return cloud
