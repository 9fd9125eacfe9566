"""Grid and rejection on hierarchies, in Gaussian coordinates, against quadrature."""

import numpy as np
import pytest
from independent_cases import of
from scipy import special, stats

import ppl

Y, SE = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
SAMPLERS = pytest.mark.parametrize("sampler", ["grid", "rejection"])


@ppl.model
def schools(centred=True):
    mu, tau = ppl.prior("mu", ppl.Normal(0, 5)), ppl.prior("tau", ppl.HalfCauchy(5))
    if centred:
        theta = ppl.prior("theta", ppl.Normal(mu, tau), shape=8)
    else:
        theta = ppl.deterministic("theta", mu + tau * ppl.prior("z", ppl.Normal(0, 1), shape=8))
    ppl.observe("y", ppl.Normal(theta, SE), Y)


def log_prior(mu, tau):
    return stats.norm(0, 5).logpdf(mu) + stats.halfcauchy(0, 5).logpdf(tau)


def log_likelihood(mu, tau):
    return stats.norm(mu[..., None], np.hypot(tau[..., None], SE)).logpdf(Y).sum(-1)


def assert_mean(draws, exact):
    draws = np.ravel(draws)
    assert draws.mean() == pytest.approx(exact, abs=4.5 * draws.std() / np.sqrt(draws.size))


def assert_evidence(trace, exact):
    error = 4.5 * trace.attrs.get("log_evidence_error", 0) + 1e-4
    assert trace.attrs["log_evidence"] == pytest.approx(exact, abs=error)


@SAMPLERS
@pytest.mark.parametrize("centred", [True, False])
def test_eight_schools(sampler, centred):
    mu, tau = np.meshgrid(np.arange(-30, 40, 0.5), np.exp(np.arange(-18, 8, 0.1)))
    mass = np.exp(log_prior(mu, tau) + log_likelihood(mu, tau)) * tau * 0.05
    variance = 1 / (1 / tau**2 + 1 / SE[0] ** 2)
    mean = variance * (mu / tau**2 + Y[0] / SE[0] ** 2)

    trace = ppl.sample(schools(centred), sampler, draws=5000, seed=0)
    assert_evidence(trace, np.log(mass.sum()))
    draws = trace.posterior
    assert_mean(draws.tau, np.average(tau, weights=mass))
    assert_mean(draws.theta[..., 0], np.average(mean, weights=mass))
    assert_mean(draws.theta[..., 0] ** 2, np.average(mean**2 + variance, weights=mass))


def test_the_table_has_the_marginal_likelihood_of_what_is_left():
    trace = ppl.sample(schools(), "grid", seed=0)
    table = trace["grid"].dataset
    assert table.posterior.dims == ("mu", "tau") and "Integrated out theta" in trace.attrs["plan"]
    mu, tau = np.meshgrid(table.mu, table.tau, indexing="ij")
    np.testing.assert_allclose(table.log_prior, log_prior(mu, tau), 1e-9)
    np.testing.assert_allclose(table.log_likelihood, log_likelihood(mu, tau), 1e-9)


@SAMPLERS
def test_effects_that_cannot_be_integrated_out(sampler):
    def body():
        effect = ppl.prior("u", ppl.Normal(0, ppl.prior("tau", ppl.HalfNormal(1))), shape=2)
        ppl.observe("y", ppl.Poisson(np.exp(effect)), [0, 4])

    tau, (z, weights) = np.arange(0.005, 7, 0.01), special.roots_hermitenorm(400)
    rates = np.exp(np.minimum(tau[:, None] * z, 50))
    each = [stats.poisson(rates).pmf(y) @ weights / weights.sum() for y in (0, 4)]
    mass = stats.halfnorm.pdf(tau) * each[0] * each[1] * 0.01
    trace = ppl.sample(of(body), sampler, seed=0)
    assert_evidence(trace, np.log(mass.sum()))
    assert_mean(trace.posterior.tau, np.average(tau, weights=mass))


@pytest.mark.parametrize("sampler", ["grid", "rejection", "mh"])
def test_discrete_bounds_stay_with_their_unknown_when_effects_are_removed(sampler):
    def body():
        z = ppl.prior("z", ppl.Normal(0, 1), shape=2)
        k = ppl.prior("k", ppl.DiscreteUniform(1, 3))
        tau, _ = ppl.prior("tau", ppl.LogNormal(0, 0.3)), ppl.prior("a", ppl.Logistic(-9, 1))
        ppl.observe("y", ppl.Normal(k * tau * z, 1), [1.0, -4.0])

    k, tau = np.arange(1, 4)[:, None], stats.lognorm(0.3).ppf(np.arange(0.0005, 1, 0.001))
    mass = np.prod([stats.norm(0, np.hypot(k * tau, 1)).pdf(y) for y in (1, -4)], 0).sum(1)
    draws = ppl.sample(of(body), sampler, seed=0, **{"thin": 10} if sampler == "mh" else {})
    assert_mean(draws.posterior.k, mass @ [1, 2, 3] / mass.sum())
    assert_mean(draws.posterior.a, -9)


def test_only_what_was_proposed_is_kept_as_rejected():
    trace = ppl.sample(schools(), "rejection", keep_rejected=True, seed=0)
    assert list(trace["rejected"].data_vars) == ["mu", "tau"]


@SAMPLERS
def test_an_improper_hierarchy_is_refused(sampler):
    def body():
        theta = ppl.prior("theta", ppl.Normal(0, np.exp(ppl.prior("log_tau", ppl.Flat()))), shape=8)
        ppl.observe("y", ppl.Normal(theta, SE), Y)

    with pytest.raises(ppl.SamplingError, match="improper"):
        ppl.sample(of(body), sampler, seed=0)


def test_a_refusal_counts_what_is_left():
    def body():
        scales = ppl.prior("scales", ppl.HalfNormal(1), shape=8)
        ppl.observe("y", ppl.Normal(ppl.prior("theta", ppl.Normal(0, scales)), SE), Y)

    with pytest.raises(ppl.SamplingError, match="has 16, or 8 with its effects integrated out"):
        ppl.sample(of(body), "grid")
