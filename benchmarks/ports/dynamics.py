"""A state-space model, differential equations and a renewal equation."""

import numpy as np
from numpy.typing import NDArray as Array

import ppl
from benchmarks.inputs import Data


@ppl.model
def uk_drivers(d: Data) -> None:
    """Stan bounds the level, so it is not a plain `RandomWalk`."""
    y, n = d["y"], d["n"]
    sigma = ppl.prior("sigma", ppl.HalfStudentT(4, 1), shape=3, ordered=True)
    reach = 3 * y.std(ddof=1)
    mu = ppl.prior("mu", ppl.Uniform(y.mean() - reach, y.mean() + reach), shape=n)
    seasonal = ppl.prior("seasonal", ppl.Flat(), shape=n)
    years = seasonal[np.arange(n - 11)[:, None] + np.arange(12)].sum(axis=1)
    ppl.factor("level", ppl.Normal(0, sigma[1]).logp(np.diff(mu)))
    ppl.factor("season", ppl.Normal(0, sigma[0]).logp(years))
    effects = ppl.prior("beta", ppl.Flat()) * d["x"] + ppl.prior("lambda", ppl.Flat()) * d["w"]
    ppl.observe("y", ppl.Normal(mu + seasonal + effects, sigma[2]), y)


@ppl.model
def lotka_volterra(d: Data) -> None:
    rates = ppl.Normal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05])
    theta = ppl.prior("theta", ppl.Truncated(rates, lower=0))
    z_init = ppl.prior("z_init", ppl.LogNormal(np.log(10), 1), shape=2)
    sigma = ppl.prior("sigma", ppl.LogNormal(-1, 1), shape=2)

    def rhs(t: float, z: Array) -> list[Array]:
        hare, lynx = z
        return [(theta[0] - theta[1] * lynx) * hare, (theta[3] * hare - theta[2]) * lynx]

    z = ppl.solve_ode(rhs, 0, z_init, d["ts"])
    ppl.observe("y_init", ppl.LogNormal(np.log(z_init), sigma), d["y_init"])
    ppl.observe("y", ppl.LogNormal(np.log(z), sigma), d["y"])


@ppl.model
def sir(d: Data) -> None:
    scales = {"beta": 2.5, "gamma": 1, "xi": 25, "delta": 1}
    beta, gamma, xi, delta = (ppl.prior(n, ppl.HalfCauchy(s)) for n, s in scales.items())

    def rhs(t: float, y: Array) -> list[Array]:
        caught = beta * y[0] * y[3] / (y[3] + 1e6)
        return [-caught, caught - gamma * y[1], gamma * y[1], xi * y[1] - delta * y[3]]

    y = ppl.solve_ode(rhs, 0, d["y0"], d["t"])
    ppl.observe("stoi_hat", ppl.Poisson(-np.diff(np.append(d["y0"][0], y[:, 0]))), d["stoi_hat"])
    ppl.observe("B_hat", ppl.LogNormal(np.log(y[:, 3]), 0.15), d["B_hat"])


@ppl.model
def soil_incubation(d: Data) -> None:
    names = "k1", "k2", "alpha21", "alpha12"
    k1, k2, alpha21, alpha12 = (ppl.prior(n, ppl.HalfNormal(1)) for n in names)
    gamma = ppl.prior("gamma", ppl.Beta(10, 1))
    sigma = ppl.prior("sigma", ppl.HalfCauchy(1))

    def rhs(t: float, c: Array) -> list[Array]:
        return [alpha12 * k2 * c[1] - k1 * c[0], alpha21 * k1 * c[0] - k2 * c[1]]

    start = d["totalC_t0"] * np.stack([gamma, 1 - gamma])
    pools = ppl.solve_ode(rhs, d["t0"], start, d["ts"])
    ppl.observe("eCO2mean", ppl.Normal(d["totalC_t0"] - pools.sum(axis=1), sigma), d["eCO2mean"])


@ppl.model
def covid19imperial(d: Data) -> None:
    countries, days, seeded = d["M"], d["N2"], d["N0"]
    tau = ppl.prior("tau", ppl.Exponential(rate=0.03))
    y = ppl.prior("y", ppl.Exponential(scale=tau), shape=countries)
    phi, kappa = ppl.prior("phi", ppl.HalfNormal(5)), ppl.prior("kappa", ppl.HalfNormal(0.5))
    mu = ppl.prior("mu", ppl.Truncated(ppl.Normal(3.28, kappa), lower=0), shape=countries)
    # Stan's prior on mu is cut at zero without being normalised.
    ppl.factor("unnormalised", countries * ppl.Normal(3.28, kappa).logsf(0))
    alpha = ppl.prior("alpha_hier", ppl.Gamma(0.1667, rate=1), shape=d["P"]) - np.log(1.05) / 6
    ifr_noise = ppl.prior("ifr_noise", ppl.Truncated(ppl.Normal(1, 0.1), lower=0), shape=countries)
    rate = mu * np.exp(-d["X"] @ alpha).T

    def step(carry: tuple[Array, Array], rate_now: Array) -> tuple[tuple[Array, Array], Array]:
        history, total = carry  # the latest day first
        total = total + history[0]
        new = (1 - total / d["pop"]) * rate_now * (d["SI"] @ history)
        return (np.concatenate([new[None], history[:-1]]), total), new

    history = (np.arange(days) < seeded)[:, None] * y
    _, later = ppl.scan(step, (history, (seeded - 1) * y), rate[seeded:])
    infections = np.concatenate([history[:seeded], later])
    day = np.arange(days)[:, None]
    lag = day - day.T - 1
    expected = ifr_noise * np.einsum("tsm,sm->tm", d["f"][lag] * (lag >= 0)[..., None], infections)
    seen = (day >= d["EpidemicStart"] - 1) & (day < d["N"])
    deaths = ppl.NegativeBinomial(mean=expected[seen], concentration=phi)
    ppl.observe("deaths", deaths, d["deaths"][seen])
