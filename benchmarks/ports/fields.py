"""Spatial fields and Gaussian processes."""

import numpy as np
from numpy.typing import NDArray as Array

import ppl
from benchmarks.inputs import Data


@ppl.model
def bym2(d: Data) -> None:
    """Stan's `phi` sums to nearly zero, where that of `ppl.ICAR` does so exactly."""
    beta0, sigma = ppl.prior("beta0", ppl.Normal(0, 1)), ppl.prior("sigma", ppl.HalfNormal(1))
    rho = ppl.prior("rho", ppl.Beta(0.5, 0.5))
    theta = ppl.prior("theta", ppl.Normal(0, 1), shape=d["N"])
    phi = ppl.prior("phi", ppl.Flat(), shape=d["N"])
    ppl.factor("neighbours", -0.5 * (phi[d["node1"] - 1] - phi[d["node2"] - 1]) ** 2)
    ppl.factor("level", ppl.Normal(0, 0.001).logp(phi.mean()))
    area = np.sqrt(1 - rho) * theta + np.sqrt(rho / d["scaling_factor"]) * phi
    ppl.observe("y", ppl.Poisson(log_rate=np.log(d["E"]) + beta0 + sigma * area), d["y"])


@ppl.model
def gp_pois_regr(d: Data) -> None:
    rho, alpha = ppl.prior("rho", ppl.Gamma(25, rate=4)), ppl.prior("alpha", ppl.HalfNormal(2))
    cov = alpha**2 * np.exp(-0.5 * ((d["x"][:, None] - d["x"]) / rho) ** 2) + 1e-10 * np.eye(d["N"])
    f_tilde = ppl.prior("f_tilde", ppl.Normal(0, 1), shape=d["N"])
    f = ppl.deterministic("f", np.linalg.cholesky(cov) @ f_tilde)
    ppl.observe("k", ppl.Poisson(log_rate=f), d["k"])


@ppl.model
def accel_gp(d: Data) -> None:
    """The weights `gp_*` are centred: Stan's `zgp_*` are these over their scales."""

    def smooth(tag: str) -> Array:
        sd = ppl.prior(f"sdgp_{tag}", ppl.HalfStudentT(3, 36))
        length = ppl.prior(f"lscale_{tag}", ppl.InverseGamma(1.124909, scale=0.0177))
        frequency = d[f"slambda_{tag}"][:, 0]
        scale = sd * np.sqrt(np.sqrt(2 * np.pi) * length) * np.exp(-((length * frequency) ** 2) / 4)
        return d[f"Xgp_{tag}"] @ ppl.prior(f"gp_{tag}", ppl.Normal(0, scale))

    mean = ppl.prior("Intercept", ppl.StudentT(3, -13, 36)) + smooth("1")
    log_sd = ppl.prior("Intercept_sigma", ppl.StudentT(3, 0, 10)) + smooth("sigma_1")
    ppl.observe("Y", ppl.Normal(mean, np.exp(log_sd)), d["Y"])


@ppl.model
def hierarchical_gp(d: Data) -> None:
    """`GP_region` and `GP_state` have years on the last axis, the transpose of Stan's."""
    year, state, region = (d[f"{n}_ind"] - 1 for n in ("year", "state", "region"))
    gaps = np.subtract.outer(*[np.arange(d["N_years"])] * 2)
    total = 17 * ppl.prior("tot_var", ppl.Gamma(3, rate=3))
    var = total * ppl.prior("prop_var", ppl.Dirichlet(np.full(17, 2)))
    sd = np.sqrt(var)

    def curves(level: str, count: int, var_long: Array, var_short: Array) -> Array:
        cov = 1e-6 * np.eye(len(gaps))
        for span, typical, v in [("long", 8, var_long), ("short", 3, var_short)]:
            length = ppl.prior(f"length_GP_{level}_{span}", ppl.Weibull(30, scale=typical))
            cov = cov + v * np.exp(-0.5 * (gaps / length) ** 2)
        curve = ppl.MvNormal(np.zeros(len(gaps)), cov=cov)
        return ppl.prior(f"GP_{level}", curve, shape=(count, len(gaps)))

    mean = (
        ppl.prior("mu", ppl.Normal(0.5, 0.5))
        + ppl.prior("year_re", ppl.Normal(0, sd[0]), shape=d["N_years_obs"])[year]
        + ppl.prior("region_re", ppl.Normal(0, sd[1]), shape=d["N_regions"])[region]
        + ppl.prior("state_re", ppl.Normal(0, sd[2:12][d["state_region_ind"] - 1]))[state]
        + curves("region", d["N_regions"], var[12], var[14])[region, year]
        + curves("state", d["N_states"], var[13], var[15])[state, year]
    )
    ppl.observe("y", ppl.Normal(mean, sd[16]), d["y"])


@ppl.model
def kronecker_gp(d: Data) -> None:
    var1 = ppl.prior("var1", ppl.LogNormal(0, 1))
    bw1 = ppl.prior("bw1", ppl.HalfCauchy(2.5))
    sigma1 = ppl.prior("sigma1", ppl.Truncated(ppl.LogNormal(0, 1), lower=1e-5))
    L = ppl.prior("L", ppl.LKJCholesky(d["n2"], 2))
    gaps = np.subtract.outer(d["x1"], d["x1"])
    r, R = np.linalg.eigh(L @ L.T)
    c, C = np.linalg.eigh(var1 * np.exp(-bw1 * gaps**2) + 1e-5 * np.eye(d["n1"]))
    var = np.outer(r, c) + sigma1
    ppl.factor("y", -0.5 * ((R.T @ d["y"] @ C) ** 2 / var + np.log(var)))
