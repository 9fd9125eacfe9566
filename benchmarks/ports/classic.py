"""Models for Gibbs, rejection and the grid."""

import numpy as np
from numpy.typing import NDArray as Array

import ppl
from benchmarks.inputs import Data


@ppl.model
def radon_gibbs(d: Data) -> None:
    mu_alpha = ppl.prior("mu_alpha", ppl.Normal(0, 10))
    beta = ppl.prior("beta", ppl.Normal(0, 10))
    tau_alpha = ppl.prior("tau_alpha", ppl.Gamma(1, rate=1))
    tau_y = ppl.prior("tau_y", ppl.Gamma(1, rate=1))
    alpha = ppl.prior("alpha", ppl.Normal(mu_alpha, precision=tau_alpha), shape=d["J"])
    mean = alpha[d["county_idx"] - 1] + beta * d["floor_measure"]
    ppl.observe("y", ppl.Normal(mean, precision=tau_y), d["log_radon"])


@ppl.model
def mixture_gibbs(d: Data) -> None:
    mu = ppl.prior("mu", ppl.Normal([-2.0, 2.0], 2))
    tau = ppl.prior("tau", ppl.Gamma(1, rate=1), shape=2)
    weight = ppl.prior("weight", ppl.Beta(5, 5))
    z = ppl.prior("z", ppl.Bernoulli(weight), shape=d["N"])
    ppl.observe("y", ppl.Normal(mu[z], precision=tau[z]), d["y"])


@ppl.model
def peak() -> None:
    d = ppl.prior("x", ppl.Flat()) - 1
    right = np.exp(-d / 2) + np.exp(-(d**2))
    left = np.exp(d / 3) + np.exp(d**3)
    ppl.factor("f", np.log(np.where(d >= 0, right, left)))


@ppl.model
def logistic(x: Array, y: Array) -> None:
    a = ppl.prior("a", ppl.Normal(0, 10))
    b = ppl.prior("b", ppl.Normal(0, 10))
    ppl.observe("y", ppl.Bernoulli(logits=a + b * x), y)


@ppl.model
def tiny_gibbs(d: Data) -> None:
    """Warms up the Normal, Gamma, Beta and enumeration steps."""
    shift = ppl.prior("shift", ppl.Normal(0, 1))
    tau = ppl.prior("tau", ppl.Gamma(2, rate=2))
    share = ppl.prior("share", ppl.Beta(2, 2))
    shifted = ppl.prior("shifted", ppl.Bernoulli(share), shape=len(d["y"]))
    ppl.observe("y", ppl.Normal(shift * shifted, precision=tau), d["y"])


@ppl.model
def line(x: Array, y: Array) -> None:
    """Warms up the samplers of independent draws."""
    ppl.observe("y", ppl.Normal(ppl.prior("slope", ppl.Normal(0, 1)) * x, 1), y)
