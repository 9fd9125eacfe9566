"""Models with discrete unknowns, which their Stan programs sum out by hand."""

import numpy as np
from scipy.special import expit, logit

import ppl
from benchmarks.inputs import Data


@ppl.model
def hmm_drive_1(d: Data) -> None:
    move = np.stack([ppl.prior(f"theta{k + 1}", ppl.Dirichlet(d["alpha"][k])) for k in range(2)])
    phi, lam = (ppl.prior(n, ppl.Normal([0, 3], 1), ordered=True) for n in ("phi", "lambda"))
    state = ppl.prior("state", ppl.MarkovChain([0.5, 0.5], move), shape=d["N"])
    ppl.observe("u", ppl.Normal(phi[state], d["tau"]), d["u"])
    ppl.observe("v", ppl.Normal(lam[state], d["rho"]), d["v"])


@ppl.model
def mh(d: Data) -> None:
    mean_p, omega = (ppl.prior(name, ppl.Uniform(0, 1)) for name in ("mean_p", "omega"))
    sigma = ppl.prior("sigma", ppl.Uniform(0, 5))
    eps = ppl.prior("eps", ppl.Normal(logit(mean_p), sigma), shape=d["M"])
    z = ppl.prior("z", ppl.Bernoulli(omega), shape=d["M"])
    ppl.deterministic("N", z.sum())
    ppl.observe("y", ppl.Binomial(d["T"], z * expit(eps)), d["y"])


@ppl.model
def survey(d: Data) -> None:
    n = ppl.prior("n", ppl.DiscreteUniform(1, d["nmax"]))
    ppl.observe("k", ppl.Binomial(n, ppl.prior("theta", ppl.Uniform(0, 1))), d["k"])


@ppl.model
def occupancy(d: Data) -> None:
    alpha, beta = (ppl.prior(name, ppl.Cauchy(0, 2.5)) for name in ("alpha", "beta"))
    sigma = ppl.prior("sigma_uv", ppl.HalfCauchy(2.5), shape=2)
    rho = ppl.deterministic("rho_uv", 2 * ppl.prior("rho_unit", ppl.Beta(2, 2)) - 1)
    cov = np.outer(sigma, sigma) * np.where(np.eye(2), 1, rho)
    uv = ppl.prior("uv", ppl.MvNormal(np.zeros(2), cov=cov), shape=(d["S"], 2))
    counts = np.pad(d["X"], [(0, d["S"] - d["n"]), (0, 0)])  # with the species never seen
    w = ppl.prior("w", ppl.Bernoulli(ppl.prior("Omega", ppl.Beta(2, 2))), shape=d["S"])
    z = ppl.prior("z", ppl.Bernoulli(w[:, None] * expit(alpha + uv[:, :1])), shape=counts.shape)
    ppl.deterministic("E_N_2", w.sum())
    ppl.observe("X", ppl.Binomial(d["K"], z * expit(beta + uv[:, 1:])), counts)


@ppl.model
def normal_mixture(d: Data) -> None:
    """The labels can switch, so this one is not identified."""
    theta = ppl.prior("theta", ppl.Uniform(0, 1))
    mu = ppl.prior("mu", ppl.Normal(0, 10), shape=2)
    ppl.observe("y", ppl.Mixture([theta, 1 - theta], ppl.Normal(mu, 1)), d["y"])
