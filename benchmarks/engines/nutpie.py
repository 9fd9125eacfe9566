"""PyMC with nutpie, compiled through Numba, and the easy models in their best forms."""

import nutpie
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

from benchmarks.cases import Case
from benchmarks.engines import CHAINS, DRAWS, Fit, cores
from benchmarks.inputs import Data, Inputs, diamonds_predictors, wells_predictors


def build(name: str, data: Data) -> pm.Model:
    with pm.Model(check_bounds=False) as model:
        globals()[name](data)
    return model


def fit(case: Case, inputs: Inputs, seed: int) -> Fit:
    trace = nutpie.sample(
        nutpie.compile_pymc_model(build(case.model, inputs.data)),
        draws=DRAWS,
        chains=CHAINS,
        cores=cores(),
        seed=seed,
        adaptation="low_rank" if case.dense else "diag",
        progress_bar=False,
    )
    divergences = int(trace["sample_stats"]["diverging"].sum())
    return Fit(lambda name: trace["posterior"][name].values, divergences)


def tiny(d: Data) -> None:
    effect = pm.Normal("effect", 0, pm.HalfNormal("scale", 1), shape=3)
    pm.Normal("y", effect[d["group"]] + d["X"] @ pm.Normal("slope", shape=2), 1, observed=d["y"])


def eight_schools(d: Data) -> None:
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("theta_z", shape=d["J"]))
    pm.Normal("y", theta, d["sigma"], observed=d["y"])


def sunspots(d: Data) -> None:
    pm.Gamma("y", alpha=pm.HalfFlat("a"), beta=1 / pm.HalfFlat("b"), observed=d["y"])


def diamonds(d: Data) -> None:
    X = diamonds_predictors(d)
    mean = pm.StudentT("Intercept", nu=3, mu=8, sigma=10) + X @ pm.Normal("b", shape=X.shape[1])
    pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=d["Y"])


def wells(d: Data) -> None:
    logits = pm.Flat("alpha") + wells_predictors(d) @ pm.Flat("beta", shape=3)
    pm.Bernoulli("y", logit_p=logits, observed=d["switched"])


def radon(d: Data) -> None:
    mu_alpha, beta = pm.Normal("mu_alpha", 0, 10), pm.Normal("beta", 0, 10)
    sigma_alpha, sigma_y = pm.HalfNormal("sigma_alpha", 1), pm.HalfNormal("sigma_y", 1)
    alpha = pm.Normal("alpha", mu_alpha, sigma_alpha, shape=d["J"])
    mean = alpha[d["county_idx"] - 1] + beta * d["floor_measure"]
    pm.Normal("y", mean, sigma_y, observed=d["log_radon"])


def irt(d: Data) -> None:
    sigma_theta, sigma_a, sigma_b = (pm.HalfCauchy(f"sigma_{v}", 2) for v in ("theta", "a", "b"))
    theta = pm.Deterministic("theta", sigma_theta * pm.Normal("theta_z", shape=d["J"]))
    a = pm.Deterministic("a", pt.exp(sigma_a * pm.Normal("a_z", shape=d["I"])))
    b = pm.Normal("b", pm.Normal("mu_b", 0, 5), sigma_b, shape=d["I"])
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=d["y"])


def mixture(d: Data) -> None:
    mu = pm.Normal("mu", 0, 2, shape=2, transform=transforms.ordered, initval=[-1, 1])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    first, second = (pm.logp(pm.Normal.dist(mu[k], sigma[k]), d["y"]) for k in range(2))
    pm.Potential("y", pt.logaddexp(pt.log(theta) + first, pt.log1p(-theta) + second))
