"""The models in PyMC. Call each inside `with pm.Model()`."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.typing import NDArray as Array
from pymc.distributions import transforms


def tiny(X: Array, group: Array, y: Array) -> None:
    effect = pm.Normal("effect", 0, pm.HalfNormal("scale", 1), shape=3)
    pm.Normal("y", effect[group] + X @ pm.Normal("slope", 0, 1, shape=2), 1, observed=y)


def eight_schools(y: Array, sigma: Array) -> None:
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
    theta = pm.Deterministic("theta", mu + tau * pm.Normal("theta_z", shape=len(y)))
    pm.Normal("y", theta, sigma, observed=y)


def sunspots(y: Array) -> None:
    pm.Gamma("y", alpha=pm.HalfFlat("a"), beta=1 / pm.HalfFlat("b"), observed=y)


def kidiq(X: Array, y: Array) -> None:
    pm.Normal("y", X @ pm.Flat("beta", shape=4), pm.HalfCauchy("sigma", 2.5), observed=y)


def diamonds(X: Array, y: Array) -> None:
    b = pm.Normal("b", 0, 1, shape=X.shape[1])
    intercept = pm.StudentT("Intercept", nu=3, mu=8, sigma=10)
    pm.Normal("y", intercept + X @ b, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=y)


def ar5(X: Array, y: Array) -> None:
    alpha, beta = pm.Normal("alpha", 0, 10), pm.Normal("beta", 0, 10, shape=5)
    pm.Normal("y", alpha + X @ beta, pm.HalfCauchy("sigma", 2.5), observed=y)


def wells(X: Array, y: Array) -> None:
    pm.Bernoulli("y", logit_p=pm.Flat("alpha") + X @ pm.Flat("beta", shape=3), observed=y)


def radon(county: Array, storey: Array, y: Array) -> None:
    mu_alpha, beta = pm.Normal("mu_alpha", 0, 10), pm.Normal("beta", 0, 10)
    sigma_alpha, sigma_y = pm.HalfNormal("sigma_alpha", 1), pm.HalfNormal("sigma_y", 1)
    alpha = pm.Normal("alpha", mu_alpha, sigma_alpha, shape=int(county.max()) + 1)
    pm.Normal("y", alpha[county] + beta * storey, sigma_y, observed=y)


def irt(y: Array) -> None:
    items, people = y.shape
    sigma_theta, sigma_a, sigma_b = (pm.HalfCauchy(f"sigma_{v}", 2) for v in ("theta", "a", "b"))
    theta = pm.Deterministic("theta", sigma_theta * pm.Normal("theta_z", shape=people))
    a = pm.Deterministic("a", pt.exp(sigma_a * pm.Normal("a_z", shape=items)))
    b = pm.Normal("b", pm.Normal("mu_b", 0, 5), sigma_b, shape=items)
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=y)


def mixture(y: Array) -> None:
    mu = pm.Normal("mu", 0, 2, shape=2, transform=transforms.ordered, initval=[-1, 1])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    first, second = (pm.logp(pm.Normal.dist(mu[k], sigma[k]), y) for k in range(2))
    pm.Potential("y", pt.logaddexp(pt.log(theta) + first, pt.log1p(-theta) + second))


def garch(y: Array, sigma1: float) -> None:
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Uniform("alpha1", 0, 1)
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("triangle", pt.log1p(-alpha1))
    first = pt.constant(sigma1**2, dtype="float64")
    rest = pytensor.scan(
        lambda shock, variance, beta1: shock + beta1 * variance,
        sequences=alpha0 + alpha1 * (y[:-1] - mu) ** 2,
        outputs_info=first,
        non_sequences=beta1,
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], rest])), observed=y)


def gp(x: Array, y: Array) -> None:
    rho, alpha, sigma = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2), pm.HalfNormal("sigma", 1)
    cov = alpha**2 * pt.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + sigma * np.eye(len(x))
    pm.MvNormal("y", np.zeros(len(x)), cov=cov, observed=y)


def hmm(y: Array) -> None:
    theta1, theta2 = pm.Dirichlet("theta1", np.ones(2)), pm.Dirichlet("theta2", np.ones(2))
    positive_ordered = transforms.Ordered(positive=True)
    mu = pm.Normal("mu", [3, 10], 1, transform=positive_ordered, initval=[3, 10])

    # Scalars, because a scan allocates at every step for an array state.
    def step(*arguments: pt.TensorVariable) -> tuple[pt.TensorVariable, pt.TensorVariable]:
        emit0, emit1, p0, stay, enter = arguments
        joint0, joint1 = p0 * emit0, (1 - p0) * emit1
        total = joint0 + joint1
        return (joint0 * stay + joint1 * enter) / total, total

    _, totals = pytensor.scan(
        step,
        sequences=[pt.exp(-0.5 * (y - mu[k]) ** 2) for k in range(2)],
        outputs_info=[pt.constant(0.5, dtype="float64"), None],
        non_sequences=[theta1[0], theta2[0]],
        return_updates=False,
    )
    pm.Potential("y", pt.log(totals))
