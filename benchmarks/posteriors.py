"""The benchmark models in ppl, in the plain centred form that a statistician writes first."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray as Array

import ppl
from benchmarks.data import load, model_of


def build(name: str, folder: Path) -> ppl.Model:
    """The named model on its data."""
    return globals()[model_of(name)](**load(name, folder))


@ppl.model
def eight_schools(y: Array, sigma: Array) -> None:
    mu = ppl.prior("mu", ppl.Normal(0, 5))
    tau = ppl.prior("tau", ppl.HalfCauchy(5))
    theta = ppl.prior("theta", ppl.Normal(mu, tau), shape=len(y))
    ppl.observe("y", ppl.Normal(theta, sigma), y)


@ppl.model
def sunspots(y: Array) -> None:
    a = ppl.prior("a", ppl.HalfFlat())
    b = ppl.prior("b", ppl.HalfFlat())
    ppl.observe("y", ppl.Gamma(a, scale=b), y)


@ppl.model
def kidiq(X: Array, y: Array) -> None:
    beta = ppl.prior("beta", ppl.Flat(), shape=X.shape[1])
    sigma = ppl.prior("sigma", ppl.HalfCauchy(2.5))
    ppl.observe("y", ppl.Normal(X @ beta, sigma), y)


@ppl.model
def diamonds(X: Array, y: Array) -> None:
    b = ppl.prior("b", ppl.Normal(0, 1), shape=X.shape[1])
    intercept = ppl.prior("Intercept", ppl.StudentT(3, 8, 10))
    sigma = ppl.prior("sigma", ppl.HalfStudentT(3, 10))
    ppl.observe("y", ppl.Normal(intercept + X @ b, sigma), y)


@ppl.model
def ar5(X: Array, y: Array) -> None:
    alpha = ppl.prior("alpha", ppl.Normal(0, 10))
    beta = ppl.prior("beta", ppl.Normal(0, 10), shape=X.shape[1])
    sigma = ppl.prior("sigma", ppl.HalfCauchy(2.5))
    ppl.observe("y", ppl.Normal(alpha + X @ beta, sigma), y)


@ppl.model
def wells(X: Array, y: Array) -> None:
    alpha = ppl.prior("alpha", ppl.Flat())
    beta = ppl.prior("beta", ppl.Flat(), shape=X.shape[1])
    ppl.observe("y", ppl.Bernoulli(logits=alpha + X @ beta), y)


@ppl.model
def radon(county: Array, storey: Array, y: Array) -> None:
    mu_alpha = ppl.prior("mu_alpha", ppl.Normal(0, 10))
    beta = ppl.prior("beta", ppl.Normal(0, 10))
    sigma_alpha = ppl.prior("sigma_alpha", ppl.HalfNormal(1))
    sigma_y = ppl.prior("sigma_y", ppl.HalfNormal(1))
    alpha = ppl.prior("alpha", ppl.Normal(mu_alpha, sigma_alpha), shape=int(county.max()) + 1)
    ppl.observe("y", ppl.Normal(alpha[county] + beta * storey, sigma_y), y)


@ppl.model
def irt(y: Array) -> None:
    items, people = y.shape
    sigma_theta = ppl.prior("sigma_theta", ppl.HalfCauchy(2))
    sigma_a = ppl.prior("sigma_a", ppl.HalfCauchy(2))
    sigma_b = ppl.prior("sigma_b", ppl.HalfCauchy(2))
    mu_b = ppl.prior("mu_b", ppl.Normal(0, 5))
    theta = ppl.prior("theta", ppl.Normal(0, sigma_theta), shape=people)
    a = ppl.prior("a", ppl.LogNormal(0, sigma_a), shape=items)
    b = ppl.prior("b", ppl.Normal(mu_b, sigma_b), shape=items)
    ppl.observe("y", ppl.Bernoulli(logits=a[:, None] * (theta - b[:, None])), y)


@ppl.model
def mixture(y: Array) -> None:
    mu = ppl.prior("mu", ppl.Normal(0, 2), shape=2, ordered=True)
    sigma = ppl.prior("sigma", ppl.HalfNormal(2), shape=2)
    theta = ppl.prior("theta", ppl.Beta(5, 5))
    ppl.observe("y", ppl.Mixture([theta, 1 - theta], ppl.Normal(mu, sigma)), y)


@ppl.model
def garch(y: Array, sigma1: float) -> None:
    mu = ppl.prior("mu", ppl.Flat())
    alpha0 = ppl.prior("alpha0", ppl.HalfFlat())
    alpha1 = ppl.prior("alpha1", ppl.Uniform(0, 1))
    beta1 = ppl.prior("beta1", ppl.Uniform(0, 1 - alpha1))
    # The prior is constant on the triangle, so cancel beta1's density, 1 / (1 - alpha1).
    ppl.factor("triangle", np.log1p(-alpha1))

    def step(variance: Array, y_t: Array) -> tuple[Array, Array]:
        return alpha0 + alpha1 * (y_t - mu) ** 2 + beta1 * variance, variance

    _, variance = ppl.scan(step, sigma1**2, y)
    ppl.observe("y", ppl.Normal(mu, np.sqrt(variance)), y)


@ppl.model
def gp(x: Array, y: Array) -> None:
    rho = ppl.prior("rho", ppl.Gamma(25, rate=4))
    alpha = ppl.prior("alpha", ppl.HalfNormal(2))
    sigma = ppl.prior("sigma", ppl.HalfNormal(1))
    cov = alpha**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + sigma * np.eye(len(x))
    ppl.observe("y", ppl.MvNormal(np.zeros(len(x)), cov=cov), y)


@ppl.model
def hmm(y: Array) -> None:
    theta1 = ppl.prior("theta1", ppl.Dirichlet(np.ones(2)))
    theta2 = ppl.prior("theta2", ppl.Dirichlet(np.ones(2)))
    mu = ppl.prior("mu", ppl.Truncated(ppl.Normal([3.0, 10.0], 1), lower=0), ordered=True)

    def step(p0: Array, emission: Array) -> tuple[Array, Array]:
        """The scaled forward algorithm on the first state's chance, as PyMC and NumPyro have it."""
        joint0, joint1 = p0 * emission[0], (1 - p0) * emission[1]
        total = joint0 + joint1
        return (joint0 * theta1[0] + joint1 * theta2[0]) / total, total

    _, totals = ppl.scan(step, 0.5, np.exp(ppl.Normal(mu, 1).logp(y[:, None])))
    ppl.factor("y", np.log(totals))


@ppl.model
def radon_gibbs(county: Array, storey: Array, y: Array) -> None:
    mu_alpha = ppl.prior("mu_alpha", ppl.Normal(0, 10))
    beta = ppl.prior("beta", ppl.Normal(0, 10))
    tau_alpha = ppl.prior("tau_alpha", ppl.Gamma(1, rate=1))
    tau_y = ppl.prior("tau_y", ppl.Gamma(1, rate=1))
    counties = int(county.max()) + 1
    alpha = ppl.prior("alpha", ppl.Normal(mu_alpha, precision=tau_alpha), shape=counties)
    ppl.observe("y", ppl.Normal(alpha[county] + beta * storey, precision=tau_y), y)


@ppl.model
def mixture_gibbs(y: Array) -> None:
    mu = ppl.prior("mu", ppl.Normal([-2.0, 2.0], 2))
    tau = ppl.prior("tau", ppl.Gamma(1, rate=1), shape=2)
    weight = ppl.prior("weight", ppl.Beta(5, 5))
    z = ppl.prior("z", ppl.Bernoulli(weight), shape=len(y))
    ppl.observe("y", ppl.Normal(mu[z], precision=tau[z]), y)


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
def tiny(X: Array, group: Array, y: Array) -> None:
    """Warms an interpreter up. Its shapes and structure are those of no timed model."""
    scale = ppl.prior("scale", ppl.HalfNormal(1))
    effect = ppl.prior("effect", ppl.Normal(0, scale), shape=3)
    slope = ppl.prior("slope", ppl.Normal(0, 1), shape=2)
    ppl.observe("y", ppl.Normal(effect[group] + X @ slope, 1), y)


@ppl.model
def tiny_gibbs(y: Array) -> None:
    """Warms up the Normal, Gamma, Beta and enumeration steps."""
    shift = ppl.prior("shift", ppl.Normal(0, 1))
    tau = ppl.prior("tau", ppl.Gamma(2, rate=2))
    share = ppl.prior("share", ppl.Beta(2, 2))
    shifted = ppl.prior("shifted", ppl.Bernoulli(share), shape=len(y))
    ppl.observe("y", ppl.Normal(shift * shifted, precision=tau), y)


@ppl.model
def line(x: Array, y: Array) -> None:
    """Warms up the samplers of independent draws."""
    ppl.observe("y", ppl.Normal(ppl.prior("slope", ppl.Normal(0, 1)) * x, 1), y)
