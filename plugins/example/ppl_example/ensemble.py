"""A Markov sampler with a native loop."""

from collections.abc import Iterator

import numpy as np

import ppl
from ppl.graph import Array


def ensemble(
    chain: ppl.Chain, *, walkers: int | None = None, stretch: float = 2.0
) -> Iterator[tuple[Array, dict[str, Array]]]:
    """The affine-invariant ensemble sampler (Goodman and Weare, 2010).

    A draw moves every walker once, and records the first. By default there are 2 dim + 8 walkers.
    """
    dim = chain.target.dim
    walkers = 2 * dim + 8 if walkers is None else walkers
    if walkers < dim + 2 or not stretch > 1:  # fewer walkers cannot reach the whole space
        raise ppl.ModelError(f"The ensemble needs walkers >= {dim + 2} and stretch > 1.")
    if "walkers" not in chain.state:  # it is there when a run resumes
        points = chain.start + 1e-3 * chain.rng.standard_normal((walkers, dim))
        points[0] = chain.start
        chain.state["walkers"] = points
    points = chain.state["walkers"]
    logps = chain.target.logp(points)
    while True:
        draws, rates = _sweeps(chain.target, points, logps, float(stretch), chain.room, chain.rng)
        yield draws, {"acceptance_rate": rates}


@ppl.jit
def _sweeps(
    target: ppl.Target,
    points: Array,
    logps: Array,
    stretch: float,
    count: int,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    walkers, dim = points.shape
    draws, rates, y = np.empty((count, dim)), np.zeros(count), np.empty(dim)
    for draw in range(count):
        for k in range(walkers):
            other = (k + 1 + int(rng.random() * (walkers - 1))) % walkers
            z = (1 + (stretch - 1) * rng.random()) ** 2 / stretch  # density ∝ 1 / √z
            for i in range(dim):
                y[i] = points[other, i] + z * (points[k, i] - points[other, i])
            logp = target.logp(y)
            if np.log(rng.random()) < (dim - 1) * np.log(z) + logp - logps[k]:
                points[k], logps[k] = y, logp
                rates[draw] += 1 / walkers
        draws[draw] = points[0]
    return draws, rates
