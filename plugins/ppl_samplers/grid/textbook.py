"""Grid approximation, written to be read (Gelman et al., Bayesian Data Analysis, section 10.3).

    trace = ppl.sample(model, textbook.grid, axes={"p": np.linspace(0.005, 0.995, 100)})

Cut the unknowns' range into equal cells, and take prior times likelihood at the middle of each.
Their sum, times a cell's volume, is the evidence. Each one's share of the sum is the posterior
probability of its cell. Whatever lies outside the axes is taken to be impossible.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

import ppl


def grid(run: ppl.Run, *, axes: Mapping[str, Any]) -> ppl.Draws:
    """`axes` has the evenly spaced middles of the cells, for each unknown."""
    target, rng, names = run.target, run.rng, run.target.names
    if set(axes) != set(names) or target.dim != len(names):
        raise ppl.ModelError(f"axes needs values for each of {names}, and each must be a scalar.")
    lines = {name: np.asarray(axes[name], float) for name in names}
    steps = [np.diff(line) for line in lines.values()]
    if not all(step.size and np.allclose(step, step[0], atol=0) and step[0] > 0 for step in steps):
        raise ppl.ModelError("Each axis must rise in equal steps, as from np.linspace.")
    widths = np.array([step[0] for step in steps])
    nodes = np.stack(np.meshgrid(*lines.values(), indexing="ij"), axis=-1)

    log_prior, log_likelihood = target.log_prior(nodes), target.log_likelihood(nodes)
    log_sum = np.logaddexp.reduce(log_prior + log_likelihood, axis=None)  # in logs, for tiny values
    if not np.isfinite(log_sum):
        raise ppl.SamplingError("The density is zero all over the grid, or infinite at a node.")
    posterior = np.exp(log_prior + log_likelihood - log_sum)

    # A draw picks a cell by its probability, then any place in that cell which the model allows.
    middles = rng.choice(nodes.reshape(-1, target.dim), run.draws, p=posterior.ravel())
    points = middles + widths * rng.uniform(-0.5, 0.5, middles.shape)
    points = np.where(target.logp(points)[:, None] > -np.inf, points, middles)

    arrays = {"log_prior": log_prior, "log_likelihood": log_likelihood, "posterior": posterior}
    table = xr.Dataset({key: (names, array) for key, array in arrays.items()}, lines)
    attrs = {"log_evidence": log_sum + np.log(widths).sum()}
    return ppl.Draws(points, groups={"grid": table}, attrs=attrs)


grid.needs = ["natural"]  # type: ignore[attr-defined]
