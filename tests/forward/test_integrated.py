"""The pointwise log likelihood and predictions of models with discrete unknowns."""

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import observe, prior


def fit(model):
    return ppl.sample(model, draws=50, tune=50, chains=1, seed=1, check=False, progress=False)


def pointwise(model):
    trace = ppl.log_likelihood(model, fit(model))
    return {k: v.values[0] for k, v in trace.posterior.items()}, trace.log_likelihood.y.values[0]


@ppl.model
def mixture(x, y=None):
    w, gap = prior("w", ppl.Beta(2, 2)), prior("gap", ppl.Normal(2, 1))
    observe("y", ppl.Normal(x + gap * prior("z", ppl.Bernoulli(w), shape=len(x)), 1), y)


def test_a_row_is_summed_over_its_label():
    x, y = np.arange(5.0), np.array([-1.2, np.nan, 4.5, 1.9, 6.0])
    draws, found = pointwise(mixture(x, y))
    w, gap, r = draws["w"][:, None], draws["gap"][:, None], (y - x)[~np.isnan(y)]
    assert found == pytest.approx(np.log(w * stats.norm.pdf(r - gap) + (1 - w) * stats.norm.pdf(r)))


@pytest.mark.parametrize("sites", [1, 3])
def test_what_rows_share_stays_at_its_draws(sites):
    y = np.array([[0, 0, 0], [2, 0, 1]])[:, :sites]

    def model():
        w = prior("w", ppl.Bernoulli(0.6), shape=(2, 1))
        z = prior("z", ppl.Bernoulli(w * prior("psi", ppl.Beta(2, 2))), shape=y.shape)
        observe("y", ppl.Binomial(3, 0.4 * z), y)

    draws, found = pointwise(ppl.model(model)())
    there = draws["psi"][:, None, None] * (0.6 if sites == 1 else draws["w"])
    expected = there * stats.binom.pmf(y, 3, 0.4) + (1 - there) * (y == 0)
    assert np.exp(found) == pytest.approx(np.broadcast_to(expected, found.shape))


def test_a_row_is_summed_over_its_unbounded_count():
    y = np.array([3, 0, 20])

    def model():
        n = prior("n", ppl.Poisson(prior("rate", ppl.Gamma(20, rate=1))), shape=3)
        observe("y", ppl.Binomial(n, 0.3), y)

    draws, found = pointwise(ppl.model(model)())
    assert found == pytest.approx(stats.poisson.logpmf(y, 0.3 * draws["rate"][:, None]))


def test_the_states_of_a_chain_stay_at_their_draws():
    y = np.array([0.1, 2.2, 1.9, -0.4, 0.3])

    def model():
        z = prior("z", ppl.MarkovChain([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]]), shape=5)
        observe("y", ppl.Normal(2 * z, prior("sd", ppl.HalfNormal(1))), y)

    draws, found = pointwise(ppl.model(model)())
    assert found == pytest.approx(stats.norm.logpdf(y, 2 * draws["z"], draws["sd"][:, None]))


def test_replicates_use_the_drawn_labels():
    model = mixture(np.zeros(200), np.repeat([0.0, 9.0], 100))
    trace = ppl.predict(model, fit(model), seed=1)
    errors = trace.posterior_predictive.y.values - (trace.posterior.gap * trace.posterior.z).values
    assert stats.kstest(errors.ravel(), special.ndtr).pvalue > 1e-4
