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
def test_a_row_is_summed_over_a_label_and_the_one_above_it(sites):
    y = np.array([[0, 0, 0], [2, 0, 1]])[:, :sites]

    def model():
        w = prior("w", ppl.Bernoulli(0.6), shape=(2, 1))
        z = prior("z", ppl.Bernoulli(w * prior("psi", ppl.Beta(2, 2))), shape=y.shape)
        observe("y", ppl.Binomial(3, 0.4 * z), y)

    draws, found = pointwise(ppl.model(model)())
    psi = draws["psi"][:, None, None]
    present = psi * stats.binom.pmf(y, 3, 0.4) + (1 - psi) * (y == 0)
    whole = 0.6 * present.prod(-1, keepdims=True) + 0.4 * ~y.any(-1, keepdims=True)
    others = 0.6 * present.prod(-1, keepdims=True) / present + 0.4 * (y.sum(1)[:, None] == y)
    assert np.exp(found) == pytest.approx(whole / others)


def test_a_row_is_summed_over_its_unbounded_count():
    y = np.array([3, 0, 20])

    def model():
        n = prior("n", ppl.Poisson(prior("rate", ppl.Gamma(20, rate=1))), shape=3)
        observe("y", ppl.Binomial(n, 0.3), y)

    draws, found = pointwise(ppl.model(model)())
    assert found == pytest.approx(stats.poisson.logpmf(y, 0.3 * draws["rate"][:, None]))


def test_beside_held_out_rows_the_states_of_a_chain_stay_at_their_draws():
    y = np.array([0.1, 2.2, 1.9, -0.4, 0.3])

    @ppl.model
    def model(y):
        z = prior("z", ppl.MarkovChain([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]]), shape=len(y))
        observe("y", ppl.Normal(2 * z, prior("sd", ppl.HalfNormal(1))), y)

    trace = ppl.log_likelihood(model(y), fit(model(y[:4])))
    z, sd = trace.posterior["z"].values[0], trace.posterior["sd"].values[0, :, None]
    found = trace.log_likelihood.y.values[0, :, :4]
    assert found == pytest.approx(stats.norm.logpdf(y[:4], 2 * z, sd))


def test_replicates_use_the_drawn_labels():
    model = mixture(np.zeros(200), np.repeat([0.0, 9.0], 100))
    trace = ppl.predict(model, fit(model), seed=1)
    errors = trace.posterior_predictive.y.values - (trace.posterior.gap * trace.posterior.z).values
    assert stats.kstest(errors.ravel(), special.ndtr).pvalue > 1e-4


@pytest.mark.parametrize("chain", [False, True])
def test_a_shared_label_is_summed_out_given_the_other_rows(chain):
    y = np.array([[0, 1, 0, 0], [0, 0, 0, 0], [1, 0, np.nan, 1]])

    @ppl.model
    def survey(y):
        p = ppl.prior("p", ppl.Beta(2, 2))
        stay = 0.7 if chain else 1
        law = ppl.MarkovChain([0.4, 0.6], [[1, 0], [1 - stay, stay]])
        z = (
            ppl.prior("z", law, shape=(3, 4))
            if chain
            else ppl.prior("z", ppl.Bernoulli(0.6), shape=(3, 1))
        )
        ppl.observe("y", ppl.Bernoulli(z * p), y)

    def likelihood(row, p):
        """By the last occasion on which the site is occupied."""
        chances = 0.6 * np.array([0.3, 0.21, 0.147, 0.343]) if chain else [0, 0, 0, 0.6]
        seen = p * np.tri(5, 4, -1)
        terms = np.where(np.isnan(row), 1, np.where(row == 1, seen, 1 - seen))
        return np.append(0.4, chances) @ terms.prod(1)

    trace = ppl.sample(survey(y), draws=5, tune=50, chains=1, seed=0, check=False)
    found = ppl.log_likelihood(survey(y), trace)["log_likelihood"]["y"].values[0]
    for values, p in zip(found, trace.posterior["p"].values[0], strict=True):
        expected = [
            likelihood(y[i], p) / likelihood(np.where(np.arange(4) == j, np.nan, y[i]), p)
            for i, j in np.argwhere(~np.isnan(y))
        ]
        np.testing.assert_allclose(values, np.log(expected), atol=1e-9)


def test_beside_a_gross_outlier_a_shared_label_stays_at_its_draws():
    y = np.array([0, 0.1, 60])

    def model():
        mean = prior("shift", ppl.Normal(0, 0.01)) + 20 * prior("z", ppl.Bernoulli(0.5))
        observe("y", ppl.Normal(mean, 1), y)

    draws, found = pointwise(ppl.model(model)())
    assert found == pytest.approx(stats.norm.logpdf(y, (draws["shift"] + 20 * draws["z"])[:, None]))
