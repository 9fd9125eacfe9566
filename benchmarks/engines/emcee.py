"""emcee on the sunspots, with a NumPy likelihood that takes all walkers at once."""

from time import perf_counter

import emcee
import numpy as np
from numpy.typing import NDArray as Array
from scipy.special import gammaln

from benchmarks.data import Data
from benchmarks.engines import Fit

WALKERS, TUNE, STEPS = 32, 300, 3000


def prepare(name: str, data: Data) -> Array:
    return data["y"]


def sample(y: Array, method: str, seed: int) -> Fit:
    """`pointwise` sums the density over the data; `reduced` has the sums worked out by hand."""
    log_y = np.log(y)
    sum_log_y, sum_y = log_y.sum(), y.sum()

    def log_density(points: Array) -> Array:
        a, b = np.abs(points.T)
        if method == "reduced":
            kernel = (a - 1) * sum_log_y - sum_y / b
        else:
            kernel = np.sum((a - 1)[:, None] * log_y - (1 / b)[:, None] * y, axis=1)
        logp = kernel - len(y) * (gammaln(a) + a * np.log(b))
        return np.where((points > 0).all(axis=1), logp, -np.inf)

    moments = np.array([y.mean() ** 2 / y.var(), y.var() / y.mean()])
    walkers = moments * np.random.default_rng(seed).lognormal(0, 0.1, (WALKERS, 2))
    state = emcee.State(walkers, random_state=np.random.RandomState(seed).get_state())
    sampler = emcee.EnsembleSampler(WALKERS, 2, log_density, vectorize=True)
    start = perf_counter()
    sampler.run_mcmc(state, TUNE + STEPS)
    seconds = perf_counter() - start
    a, b = sampler.get_chain(discard=TUNE).T
    return Fit({"a": a, "b": b}, seconds)
