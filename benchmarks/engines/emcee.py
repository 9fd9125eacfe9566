"""emcee on the sunspots, with sufficient statistics and all walkers in one NumPy call."""

import emcee
import numpy as np
from numpy.typing import NDArray as Array
from scipy.special import gammaln

from benchmarks.cases import Case
from benchmarks.engines import Fit
from benchmarks.inputs import Inputs

WALKERS, TUNE, STEPS = 32, 300, 3000


def fit(case: Case, inputs: Inputs, seed: int) -> Fit:
    y = inputs.data["y"]
    sum_log_y, sum_y = np.log(y).sum(), y.sum()

    def log_density(points: Array) -> Array:
        a, b = np.abs(points.T)
        logp = (a - 1) * sum_log_y - sum_y / b - len(y) * (gammaln(a) + a * np.log(b))
        return np.where((points > 0).all(axis=1), logp, -np.inf)

    moments = np.array([y.mean() ** 2 / y.var(), y.var() / y.mean()])
    walkers = moments * np.random.default_rng(seed).lognormal(0, 0.1, (WALKERS, 2))
    state = emcee.State(walkers, random_state=np.random.RandomState(seed).get_state())
    sampler = emcee.EnsembleSampler(WALKERS, 2, log_density, vectorize=True)
    sampler.run_mcmc(state, TUNE + STEPS)
    a, b = sampler.get_chain(discard=TUNE).T
    return Fit({"a": a, "b": b}.__getitem__)
