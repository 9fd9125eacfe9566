"""Nonlinear, multilevel and sparse regressions."""

import numpy as np
from numpy.typing import NDArray as Array

import ppl
from benchmarks.inputs import Data


@ppl.model
def dugongs(d: Data) -> None:
    alpha, beta = (ppl.prior(n, ppl.Normal(0, 1000)) for n in ("alpha", "beta"))
    rate = ppl.prior("lambda", ppl.Uniform(0.5, 1))
    tau = ppl.prior("tau", ppl.Gamma(1e-4, rate=1e-4))
    ppl.observe("Y", ppl.Normal(alpha - beta * rate ** d["x"], precision=tau), d["Y"])


@ppl.model
def rats(d: Data) -> None:
    def effects(name: str) -> Array:
        mean = ppl.prior(f"mu_{name}", ppl.Normal(0, 100))
        scale = ppl.prior(f"sigma_{name}", ppl.HalfFlat())
        return ppl.prior(name, ppl.Normal(mean, scale), shape=d["N"])

    alpha, beta = effects("alpha"), effects("beta")
    rat = d["rat"] - 1
    weight = alpha[rat] + beta[rat] * (d["x"] - d["xbar"])
    ppl.observe("y", ppl.Normal(weight, ppl.prior("sigma_y", ppl.HalfFlat())), d["y"])


@ppl.model
def pilots(d: Data) -> None:
    mu_a, mu_b = (ppl.prior(n, ppl.Normal(0, 1)) for n in ("mu_a", "mu_b"))
    sigma_a, sigma_b, sigma_y = (ppl.prior(f"sigma_{n}", ppl.Uniform(0, 100)) for n in "aby")
    a = ppl.prior("a", ppl.Normal(10 * mu_a, sigma_a), shape=d["n_groups"])
    b = ppl.prior("b", ppl.Normal(10 * mu_b, sigma_b), shape=d["n_scenarios"])
    ppl.observe("y", ppl.Normal(a[d["group_id"] - 1] + b[d["scenario_id"] - 1], sigma_y), d["y"])


@ppl.model
def election88(d: Data) -> None:
    beta = ppl.prior("beta", ppl.Normal(0, 100), shape=5)
    black, female = d["black"], d["female"]
    eta = np.column_stack([np.ones(d["N"]), black, female, d["v_prev_full"], black * female]) @ beta
    groups = {"a": "age", "b": "edu", "c": "age_edu", "d": "state", "e": "region_full"}
    for name, group in groups.items():
        scale = ppl.prior(f"sigma_{name}", ppl.Uniform(0, 100))
        eta = eta + ppl.prior(name, ppl.Normal(0, scale), shape=d[f"n_{group}"])[d[group] - 1]
    ppl.observe("y", ppl.Bernoulli(logits=eta), d["y"])


@ppl.model
def hier_2pl(d: Data) -> None:
    mu = ppl.prior("mu", ppl.Normal(0, [1, 5]))
    tau = ppl.prior("tau", ppl.Exponential(rate=0.1), shape=2)
    chol = tau[:, None] * ppl.prior("L_Omega", ppl.LKJCholesky(2, 4))
    xi = ppl.prior("xi", ppl.MvNormal(mu, chol=chol), shape=(d["I"], 2))
    alpha, beta = np.exp(xi[:, 0]), xi[:, 1]
    theta = ppl.prior("theta", ppl.Normal(0, 1), shape=d["J"])
    item = d["ii"] - 1
    ppl.observe("y", ppl.Bernoulli(logits=alpha[item] * (theta[d["jj"] - 1] - beta[item])), d["y"])


@ppl.model
def ovarian(d: Data) -> None:
    tau = ppl.prior("tau", ppl.HalfStudentT(d["nu_global"], 2 * d["scale_global"]))
    local = ppl.prior("lambda", ppl.HalfStudentT(d["nu_local"], 1), shape=d["d"])
    caux = ppl.prior("caux", ppl.InverseGamma(d["slab_df"] / 2, scale=d["slab_df"] / 2))
    slab = d["slab_scale"] ** 2 * caux
    scale = tau * local * np.sqrt(slab / (slab + (tau * local) ** 2))
    beta = ppl.prior("beta", ppl.Normal(0, scale))
    beta0 = ppl.prior("beta0", ppl.Normal(0, d["scale_icept"]))
    ppl.observe("y", ppl.Bernoulli(logits=beta0 + d["x"] @ beta), d["y"])


@ppl.model
def prophet(d: Data) -> None:
    """The linear trend, which is the one that the data set asks for."""
    k, m = ppl.prior("k", ppl.Normal(0, 5)), ppl.prior("m", ppl.Normal(0, 5))
    delta = ppl.prior("delta", ppl.Laplace(0, d["tau"]), shape=d["S"])
    beta = ppl.prior("beta", ppl.Normal(0, d["sigmas"]))
    trend = m + k * d["t"] + np.maximum(d["t"][:, None] - d["t_change"], 0) @ delta
    mean = trend * (1 + d["X"] @ (beta * d["s_m"])) + d["X"] @ (beta * d["s_a"])
    ppl.observe("y", ppl.Normal(mean, ppl.prior("sigma_obs", ppl.HalfNormal(0.5))), d["y"])
