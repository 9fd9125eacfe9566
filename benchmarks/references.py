"""Right answers: posteriordb's summaries, or ones computed here with none of the engines."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray as Array
from scipy.special import expit, gammaln

from benchmarks.data import load, read_posterior

type Reference = dict[str, dict[str, float]]  # element name -> mean, sd, q05, q95


def reference(name: str, folder: Path) -> Reference:
    if name == "sunspots":
        return _sunspots(**load(name, folder))
    if name in _SWEEPS:
        sweeps = _SWEEPS[name](np.random.default_rng(0), **load(name, folder))
        draws = list(islice(sweeps, 500, 20_500))
        return {key: _summarise(np.array([draw[key] for draw in draws])) for key in draws[0]}
    return read_posterior(name, folder)["reference"]


def _summarise(values: Array, weights: Array | None = None) -> dict[str, float]:
    mean = np.average(values, weights=weights)
    sd = np.average((values - mean) ** 2, weights=weights) ** 0.5
    q05, q95 = np.quantile(values, [0.05, 0.95], weights=weights, method="inverted_cdf")
    return {"mean": mean, "sd": sd, "q05": q05, "q95": q95}


def _sunspots(y: Array) -> Reference:
    """Quadrature, with 200 points to a standard deviation."""
    a, b = np.linspace(0.95, 1.26, 2600), np.linspace(62, 90, 2700)
    shape = a[:, None]
    logp = shape * np.log(y).sum() - y.sum() / b - len(y) * (gammaln(shape) + shape * np.log(b))
    mass = np.exp(logp - logp.max())
    return {"a": _summarise(a, mass.sum(axis=1)), "b": _summarise(b, mass.sum(axis=0))}


def _normal(rng: np.random.Generator, weighted_sum: Array, precision: Array) -> Array:
    return rng.normal(weighted_sum / precision, precision**-0.5)


def _precision(rng: np.random.Generator, count: Array | int, squares: Array) -> Array:
    return rng.gamma(1 + count / 2, 1 / (1 + squares / 2))


def _radon(rng: np.random.Generator, county: Array, storey: Array, y: Array) -> Iterator[dict]:
    count, sum_x, sum_y = (np.bincount(county, weights) for weights in (None, storey, y))
    mu, beta, tau_alpha, tau_y = 0.0, 0.0, 1.0, 1.0
    xx, xy = storey @ storey, storey @ y
    while True:
        evidence = tau_alpha * mu + tau_y * (sum_y - beta * sum_x)
        alpha = _normal(rng, evidence, tau_alpha + tau_y * count)
        beta = _normal(rng, tau_y * (xy - alpha @ sum_x), 0.01 + tau_y * xx)
        mu = _normal(rng, tau_alpha * alpha.sum(), 0.01 + tau_alpha * len(alpha))
        tau_alpha = _precision(rng, len(alpha), np.sum((alpha - mu) ** 2))
        tau_y = _precision(rng, len(y), np.sum((y - alpha[county] - beta * storey) ** 2))
        yield {"mu_alpha": mu, "beta": beta, "tau_alpha": tau_alpha, "tau_y": tau_y}


def _mixture(rng: np.random.Generator, y: Array) -> Iterator[dict]:
    prior_mean = np.array([-2.0, 2.0])
    mu, tau, weight = prior_mean, np.ones(2), 0.5
    while True:
        logp = 0.5 * (np.log(tau)[:, None] - tau[:, None] * (y - mu[:, None]) ** 2)
        log_odds = np.log(weight / (1 - weight)) + logp[1] - logp[0]
        z = (rng.random(len(y)) < expit(log_odds)).astype(int)
        count = np.bincount(z)
        mu = _normal(rng, prior_mean / 4 + tau * np.bincount(z, y), 1 / 4 + tau * count)
        tau = _precision(rng, count, np.bincount(z, (y - mu[z]) ** 2))
        weight = rng.beta(5 + count[1], 5 + count[0])
        yield {"mu[0]": mu[0], "mu[1]": mu[1], "tau[0]": tau[0], "tau[1]": tau[1], "weight": weight}


_SWEEPS = {"radon_gibbs": _radon, "mixture_gibbs": _mixture}
