"""What counts as prior, what as likelihood, and what as neither."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

import ppl

Y = [5.0, 6, 7]


@ppl.model
def shrunk(y, **role):
    mu = ppl.prior("mu", ppl.Flat())
    ppl.factor("pull", ppl.Normal(0, 1).logp(mu), **role)
    ppl.observe("y", ppl.Normal(mu, 1), y)


def fit(model, **options):
    trace = ppl.sample(model, seed=1, check=False, progress=False, **options)
    return ppl.log_likelihood(model, trace)


@pytest.mark.parametrize("prior", [True, False, None])
def test_pointwise_terms_go_to_their_own_group(prior):
    trace = fit(shrunk(Y, prior=prior), draws=10)
    home, other = ("log_prior", "log_likelihood")[:: 1 if prior else -1]
    np.testing.assert_allclose(trace[home]["pull"], stats.norm.logpdf(trace["posterior"]["mu"]))
    assert "pull" not in trace[other]


def test_the_two_parts_of_the_density():
    prior, data = stats.norm.logpdf(2), stats.norm.logpdf(Y, 2).sum()
    model = shrunk(Y, prior=True)
    for parts, point in (model, {"mu": 2.0}), (model.compile(), [2.0]):
        assert (parts.log_prior(point), parts.log_likelihood(point)) == pytest.approx((prior, data))


def test_maximum_likelihood_leaves_out_a_prior_and_refuses_to_guess():
    assert ppl.find_mle(shrunk(Y, prior=True))["mu"] == pytest.approx(6)
    assert ppl.find_mle(shrunk(Y, prior=False))["mu"] == pytest.approx(4.5)
    assert ppl.find_map(shrunk(Y))["mu"] == pytest.approx(4.5)
    assert ppl.find_mle(shrunk(None))["mu"] == pytest.approx(0, abs=1e-6)
    with pytest.raises(ppl.ModelError, match=r"factor .?pull.*prior=True"):
        ppl.find_mle(shrunk(Y))


def test_the_law_of_a_gap_in_a_series_is_prior():
    @ppl.model
    def series(y):
        rho = ppl.prior("rho", ppl.Normal(0, 1))
        ppl.observe("y", lambda y: ppl.Normal(rho * np.append(0, y[:-1]), 1), y)

    model = series([2, np.nan, 3])
    model.require_declared_factors("this test")
    exact = stats.norm.logpdf([0.5, 1.5 - 0.5 * 2]).sum()
    assert model.log_prior({"rho": 0.5, "y_missing": [1.5]}) == pytest.approx(exact)


@pytest.mark.parametrize("sampler", ["grid", "rejection"])
def test_evidence_is_given_only_where_the_prior_is_as_written(sampler):
    @ppl.model
    def reweighted():
        mu = ppl.prior("mu", ppl.Normal(0, 1))
        ppl.factor("tilt", mu, prior=True)
        ppl.observe("y", ppl.Normal(mu, 1), Y)

    exact = stats.multivariate_normal(np.zeros(3), np.eye(3) + 1).logpdf(Y)
    attrs = ppl.sample(shrunk(Y, prior=True), sampler, seed=1).attrs
    error = attrs.get("log_evidence_error", 1e-3)
    assert attrs["log_evidence"] == pytest.approx(exact, abs=4 * error)
    assert "log_evidence" not in ppl.sample(reweighted(), sampler, seed=1).attrs


def test_prior_draws_never_skip_part_of_the_prior():
    with pytest.raises(ppl.ModelError, match=r"factor pull.*ppl\.sample and ppl\.predict"):
        ppl.sample_prior(shrunk(Y, prior=True))
    blank = shrunk(None, prior=True)
    trace = ppl.predict(blank, ppl.sample(blank, seed=1), seed=1)
    assert trace["predictions"]["y"].var() == pytest.approx(2, abs=0.25)


def test_prior_must_be_true_or_false():
    with pytest.raises(ppl.ModelError, match="prior=True or prior=False"):
        shrunk(Y, prior=ppl.Normal(0, 1))


@ppl.model
def farms(farm, y, centred, spread_scale):
    farm = ppl.index("farm", farm)
    typical = ppl.prior("typical", ppl.Normal(5, 100))
    spread = ppl.prior("spread", ppl.HalfNormal(spread_scale))
    law = ppl.Normal(typical, spread) if centred else ppl.Normal(0, 1)
    effect = ppl.prior("effect", law, dims="farm")[farm]
    mean = effect if centred else typical + spread * effect
    ppl.observe("y", ppl.Normal(mean, ppl.prior("noise", ppl.HalfNormal(100))), y)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("spread_scale", "blamed"), [(100, False), (0.2, True)])
def test_psense_blames_only_a_tight_prior_of_a_hierarchy(centred, spread_scale, blamed):
    rng = np.random.default_rng(0)
    farm = np.arange(120) % 12
    y = rng.normal(5, 1, 12)[farm] + rng.normal(0, 0.6, 120)
    trace = fit(farms(farm, y, centred, spread_scale))
    assert list(trace["log_latent"].data_vars) == ["effect"]
    assert (az.psense_summary(trace, var_names=["spread"])["prior"].item() > 0.05) == blamed


def test_coefficients_keep_their_place_in_the_prior():
    @ppl.model
    def regressions(X):
        noise = ppl.prior("noise", ppl.HalfNormal(1))
        conjugate = ppl.prior("conjugate", ppl.Normal(0, 2 * noise), shape=2)
        plain, linked = (ppl.prior(name, ppl.Normal(0, 1), shape=2) for name in ("plain", "linked"))
        mean = X @ conjugate + X @ plain + noise * np.exp(X @ linked)
        ppl.observe("y", ppl.Normal(mean, noise), Y)

    trace = fit(regressions(np.arange(6.0).reshape(3, 2)), draws=10, tune=10)
    assert list(trace["log_prior"].data_vars) == ["noise", "conjugate", "plain", "linked"]
