"""Seven everyday models, and two small ones for warming up and for many fits."""

import ppl
from benchmarks.inputs import Data, diamonds_predictors, wells_predictors


@ppl.model
def eight_schools(d: Data) -> None:
    mu = ppl.prior("mu", ppl.Normal(0, 5))
    tau = ppl.prior("tau", ppl.HalfCauchy(5))
    theta = ppl.prior("theta", ppl.Normal(mu, tau), shape=d["J"])
    ppl.observe("y", ppl.Normal(theta, d["sigma"]), d["y"])


@ppl.model
def sunspots(d: Data) -> None:
    a = ppl.prior("a", ppl.HalfFlat())
    b = ppl.prior("b", ppl.HalfFlat())
    ppl.observe("y", ppl.Gamma(a, scale=b), d["y"])


@ppl.model
def wells(d: Data) -> None:
    alpha = ppl.prior("alpha", ppl.Flat())
    beta = ppl.prior("beta", ppl.Flat(), shape=3)
    ppl.observe("y", ppl.Bernoulli(logits=alpha + wells_predictors(d) @ beta), d["switched"])


@ppl.model
def radon(d: Data) -> None:
    mu_alpha = ppl.prior("mu_alpha", ppl.Normal(0, 10))
    beta = ppl.prior("beta", ppl.Normal(0, 10))
    sigma_alpha = ppl.prior("sigma_alpha", ppl.HalfNormal(1))
    sigma_y = ppl.prior("sigma_y", ppl.HalfNormal(1))
    alpha = ppl.prior("alpha", ppl.Normal(mu_alpha, sigma_alpha), shape=d["J"])
    mean = alpha[d["county_idx"] - 1] + beta * d["floor_measure"]
    ppl.observe("y", ppl.Normal(mean, sigma_y), d["log_radon"])


@ppl.model
def irt(d: Data) -> None:
    sigma_theta = ppl.prior("sigma_theta", ppl.HalfCauchy(2))
    sigma_a = ppl.prior("sigma_a", ppl.HalfCauchy(2))
    sigma_b = ppl.prior("sigma_b", ppl.HalfCauchy(2))
    mu_b = ppl.prior("mu_b", ppl.Normal(0, 5))
    theta = ppl.prior("theta", ppl.Normal(0, sigma_theta), shape=d["J"])
    a = ppl.prior("a", ppl.LogNormal(0, sigma_a), shape=d["I"])
    b = ppl.prior("b", ppl.Normal(mu_b, sigma_b), shape=d["I"])
    ppl.observe("y", ppl.Bernoulli(logits=a[:, None] * (theta - b[:, None])), d["y"])


@ppl.model
def mixture(d: Data) -> None:
    mu = ppl.prior("mu", ppl.Normal(0, 2), shape=2, ordered=True)
    sigma = ppl.prior("sigma", ppl.HalfNormal(2), shape=2)
    theta = ppl.prior("theta", ppl.Beta(5, 5))
    ppl.observe("y", ppl.Mixture([theta, 1 - theta], ppl.Normal(mu, sigma)), d["y"])


@ppl.model
def diamonds(d: Data) -> None:
    X = diamonds_predictors(d)
    b = ppl.prior("b", ppl.Normal(0, 1), shape=X.shape[1])
    intercept = ppl.prior("Intercept", ppl.StudentT(3, 8, 10))
    sigma = ppl.prior("sigma", ppl.HalfStudentT(3, 10))
    ppl.observe("y", ppl.Normal(intercept + X @ b, sigma), d["Y"])


@ppl.model
def tiny(d: Data) -> None:
    """Warms an interpreter up. Its shapes and structure are those of no timed model."""
    scale = ppl.prior("scale", ppl.HalfNormal(1))
    effect = ppl.prior("effect", ppl.Normal(0, scale), shape=3)
    slope = ppl.prior("slope", ppl.Normal(0, 1), shape=2)
    ppl.observe("y", ppl.Normal(effect[d["group"]] + d["X"] @ slope, 1), d["y"])


@ppl.model
def regression(d: Data) -> None:
    level = ppl.prior("level", ppl.Normal(0, 10))
    slope = ppl.prior("slope", ppl.Normal(0, 10))
    noise = ppl.prior("noise", ppl.HalfNormal(2))
    ppl.observe("y", ppl.Normal(level + slope * d["x"], noise), d["y"])
