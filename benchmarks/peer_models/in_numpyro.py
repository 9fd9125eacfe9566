"""The models in NumPyro."""

import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints


def _flat(name: str, support: constraints.Constraint, *shape: int) -> Array:
    return sample(name, dist.ImproperUniform(support, (), shape))


def _standard(name: str, size: int) -> Array:
    return sample(name, dist.Normal().expand([size]))


def tiny(X: Array, group: Array, y: Array) -> None:
    effect = sample("scale", dist.HalfNormal(1)) * _standard("effect", 3)
    sample("y", dist.Normal(effect[group] + X @ _standard("slope", 2), 1), obs=y)


def eight_schools(y: Array, sigma: Array) -> None:
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfCauchy(5))
    theta = deterministic("theta", mu + tau * _standard("theta_z", len(y)))
    sample("y", dist.Normal(theta, sigma), obs=y)


def sunspots(y: Array) -> None:
    a, b = _flat("a", constraints.positive), _flat("b", constraints.positive)
    sample("y", dist.Gamma(a, 1 / b), obs=y)


def diamonds(X: Array, y: Array) -> None:
    mean = sample("Intercept", dist.StudentT(3, 8, 10)) + X @ _standard("b", X.shape[1])
    sigma = _flat("sigma", constraints.positive)
    factor("sigma_prior", dist.StudentT(3, 0, 10).log_prob(sigma))
    sample("y", dist.Normal(mean, sigma), obs=y)


def wells(X: Array, y: Array) -> None:
    logits = _flat("alpha", constraints.real) + X @ _flat("beta", constraints.real, 3)
    sample("y", dist.Bernoulli(logits=logits), obs=y)


def radon(county: Array, storey: Array, y: Array) -> None:
    mu_alpha, beta = (sample(name, dist.Normal(0, 10)) for name in ("mu_alpha", "beta"))
    sigma_alpha, sigma_y = (sample(name, dist.HalfNormal(1)) for name in ("sigma_alpha", "sigma_y"))
    alpha = sample("alpha", dist.Normal(mu_alpha, sigma_alpha).expand([int(county.max()) + 1]))
    sample("y", dist.Normal(alpha[county] + beta * storey, sigma_y), obs=y)


def irt(y: Array) -> None:
    items, people = y.shape
    sigma = {name: sample(f"sigma_{name}", dist.HalfCauchy(2)) for name in ("theta", "a", "b")}
    theta = deterministic("theta", sigma["theta"] * _standard("theta_z", people))
    a = deterministic("a", jnp.exp(sigma["a"] * _standard("a_z", items)))
    b = sample("b", dist.Normal(sample("mu_b", dist.Normal(0, 5)), sigma["b"]).expand([items]))
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=y)


def mixture(y: Array) -> None:
    mu = _flat("mu", constraints.ordered_vector, 2)
    factor("mu_prior", dist.Normal(0, 2).log_prob(mu))
    sigma, theta = sample("sigma", dist.HalfNormal(2).expand([2])), sample("theta", dist.Beta(5, 5))
    first, second = (dist.Normal(mu[k], sigma[k]).log_prob(y) for k in range(2))
    factor("y", jnp.logaddexp(jnp.log(theta) + first, jnp.log1p(-theta) + second))


def garch(y: Array, sigma1: float) -> None:
    mu, alpha0 = _flat("mu", constraints.real), _flat("alpha0", constraints.positive)
    alpha1 = sample("alpha1", dist.Uniform(0, 1))
    beta1 = sample("beta1", dist.Uniform(0, 1 - alpha1))
    factor("triangle", jnp.log1p(-alpha1))
    shocks = alpha0 + alpha1 * (y - mu) ** 2
    _, variance = lax.scan(lambda v, shock: (shock + beta1 * v, v), sigma1**2, shocks)
    sample("y", dist.Normal(mu, jnp.sqrt(variance)), obs=y)


def gp(x: Array, y: Array) -> None:
    rho = sample("rho", dist.Gamma(25, 4))
    alpha, sigma = sample("alpha", dist.HalfNormal(2)), sample("sigma", dist.HalfNormal(1))
    cov = alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + sigma * jnp.eye(len(x))
    sample("y", dist.MultivariateNormal(jnp.zeros(len(x)), cov), obs=y)


def hmm(y: Array) -> None:
    theta1, theta2 = (sample(name, dist.Dirichlet(jnp.ones(2))) for name in ("theta1", "theta2"))
    mu = _flat("mu", constraints.positive_ordered_vector, 2)
    factor("mu_prior", dist.Normal(jnp.array([3.0, 10.0]), 1).log_prob(mu))

    def step(p0: Array, emission: Array) -> tuple[Array, Array]:
        joint0, joint1 = p0 * emission[0], (1 - p0) * emission[1]
        total = joint0 + joint1
        return (joint0 * theta1[0] + joint1 * theta2[0]) / total, total

    _, totals = lax.scan(step, 0.5, jnp.exp(-0.5 * (y[:, None] - mu) ** 2))
    factor("y", jnp.log(totals))
