"""NumPyro in float64 with a device for each chain, and the easy models in their best forms."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints
from numpyro.infer import MCMC, NUTS

from benchmarks.cases import Case
from benchmarks.engines import CHAINS, DRAWS, Fit
from benchmarks.inputs import Data, Inputs, diamonds_predictors, wells_predictors

numpyro.enable_x64()
numpyro.enable_validation(False)
numpyro.set_host_device_count(CHAINS)


def fit(case: Case, inputs: Inputs, seed: int) -> Fit:
    def chain(key: Array) -> tuple[dict, Array]:
        kernel = NUTS(partial(globals()[case.model], inputs.data), dense_mass=case.dense)
        mcmc = MCMC(kernel, num_warmup=1000, num_samples=DRAWS, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"]

    keys = jax.random.split(jax.random.PRNGKey(seed), CHAINS)
    draws, diverging = jax.tree.map(np.asarray, jax.pmap(chain)(keys))
    return Fit(draws.__getitem__, int(diverging.sum()))


def _flat(name: str, support: constraints.Constraint, *shape: int) -> Array:
    return sample(name, dist.ImproperUniform(support, (), shape))


def _standard(name: str, size: int) -> Array:
    return sample(name, dist.Normal().expand([size]))


def tiny(d: Data) -> None:
    effect = sample("scale", dist.HalfNormal(1)) * _standard("effect", 3)
    sample("y", dist.Normal(effect[d["group"]] + d["X"] @ _standard("slope", 2), 1), obs=d["y"])


def eight_schools(d: Data) -> None:
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    theta = deterministic("theta", mu + tau * _standard("theta_z", d["J"]))
    sample("y", dist.Normal(theta, d["sigma"]), obs=d["y"])


def sunspots(d: Data) -> None:
    a, b = _flat("a", constraints.positive), _flat("b", constraints.positive)
    sample("y", dist.Gamma(a, 1 / b), obs=d["y"])


def diamonds(d: Data) -> None:
    X = diamonds_predictors(d)
    mean = sample("Intercept", dist.StudentT(3, 8, 10)) + X @ _standard("b", X.shape[1])
    sigma = _flat("sigma", constraints.positive)
    factor("sigma_prior", dist.StudentT(3, 0, 10).log_prob(sigma))
    sample("y", dist.Normal(mean, sigma), obs=d["Y"])


def wells(d: Data) -> None:
    alpha, beta = _flat("alpha", constraints.real), _flat("beta", constraints.real, 3)
    sample("y", dist.Bernoulli(logits=alpha + wells_predictors(d) @ beta), obs=d["switched"])


def radon(d: Data) -> None:
    mu_alpha, beta = (sample(name, dist.Normal(0, 10)) for name in ("mu_alpha", "beta"))
    sigma_alpha, sigma_y = (sample(name, dist.HalfNormal(1)) for name in ("sigma_alpha", "sigma_y"))
    alpha = sample("alpha", dist.Normal(mu_alpha, sigma_alpha).expand([d["J"]]))
    mean = alpha[d["county_idx"] - 1] + beta * d["floor_measure"]
    sample("y", dist.Normal(mean, sigma_y), obs=d["log_radon"])


def irt(d: Data) -> None:
    sigma = {name: sample(f"sigma_{name}", dist.HalfCauchy(2)) for name in ("theta", "a", "b")}
    theta = deterministic("theta", sigma["theta"] * _standard("theta_z", d["J"]))
    a = deterministic("a", jnp.exp(sigma["a"] * _standard("a_z", d["I"])))
    b = sample("b", dist.Normal(sample("mu_b", dist.Normal(0, 5)), sigma["b"]).expand([d["I"]]))
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=d["y"])


def mixture(d: Data) -> None:
    mu = _flat("mu", constraints.ordered_vector, 2)
    factor("mu_prior", dist.Normal(0, 2).log_prob(mu))
    sigma, theta = sample("sigma", dist.HalfNormal(2).expand([2])), sample("theta", dist.Beta(5, 5))
    first, second = (dist.Normal(mu[k], sigma[k]).log_prob(d["y"]) for k in range(2))
    factor("y", jnp.logaddexp(jnp.log(theta) + first, jnp.log1p(-theta) + second))
