"""Exchanges between the coefficients of similar predictors."""

from collections import Counter

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import ppl
from ppl.optimise.exchanges import exchanges

rng = np.random.default_rng(0)
SIGNAL, OTHER = rng.normal(size=(2, 60))
NOISES = rng.normal(size=(60, 4)) * [0.1, 0.2, 0.4, 0.6]
X = np.column_stack([SIGNAL[:, None] * [1, -1, 1, 1] + NOISES, OTHER])
Y = rng.logistic(size=60) < 2 * SIGNAL


def centred(n):
    local = ppl.prior("local", ppl.HalfCauchy(1), shape=n)
    return ppl.prior("b", ppl.Normal(0, ppl.prior("tau", ppl.HalfNormal(0.1)) * local))


def by_hand(n):
    local = ppl.prior("local", ppl.HalfCauchy(1), shape=n)
    return ppl.prior("b", ppl.Normal(0, 1), shape=n) * (0.1 * local / np.hypot(1, 0.05 * local))


def in_two_parts(n):
    b = ppl.prior("b", ppl.Normal(0, 1), shape=n) * ppl.prior("local", ppl.HalfNormal(1), shape=n)
    return 0.1 * b / np.sqrt(ppl.prior("precision", ppl.Gamma(0.5, rate=0.5), shape=n))


def one_scale(n):
    ppl.prior("unrelated", ppl.HalfNormal(1), shape=n)
    return ppl.prior("b", ppl.Normal(0, ppl.prior("tau", ppl.HalfNormal(1))), shape=n)


@ppl.model
def logistic(prior, x=X):
    ppl.observe("y", ppl.Bernoulli(logits=x @ prior(x.shape[1])), Y)


@pytest.mark.parametrize("prior", [centred, by_hand, in_two_parts])
def test_similar_predictors_are_partners_however_the_prior_is_written(prior):
    [found] = exchanges(logistic(prior))
    assert found.coefficients == "b"
    assert found.scales == {"local": 1} | ({"precision": -1} if prior is in_two_parts else {})
    assert [(j, np.sign(p)) for j, p in found.chances[0].items()] == [(1, -1), (2, 1), (3, 1)]
    assert found.chances[4] == {}


def test_there_are_none_without_local_scales_or_without_similar_predictors():
    assert exchanges(logistic(one_scale)) == []
    assert exchanges(logistic(centred, X[:, 3:]))[0].chances == [{}, {}]


def test_the_amplitudes_and_phases_of_waves_are_not_local_scales():
    def waves():
        size, phase, rate = (ppl.prior(n, ppl.Normal(0, 3), shape=2) for n in ("a", "phase", "w"))
        angles = SIGNAL[:, None] * rate
        mean = np.cos(angles) @ (size * np.cos(phase)) + np.sin(angles) @ (size * np.sin(phase))
        ppl.observe("y", ppl.Normal(mean, 1), OTHER)

    assert exchanges(ppl.model(waves)()) == []


def test_exchanges_visit_each_arrangement_in_proportion_to_its_density():
    model = logistic(by_hand)
    target, [found], rng = model.compile(), exchanges(model), np.random.default_rng(1)
    x, visits = np.array([3, 2, 0, -1, 0, 0.6, -0.4, 0.3, 1, 0.2]), Counter()
    for _ in range(3000):
        for _ in range(5):  # by which time the last arrangement is forgotten
            found.move(target, x, rng)
        visits[tuple(x)] += 1
    assert len(visits) == 24
    expected = 3000 * ppl.softmax(target.logp(np.array([*visits])))
    assert expected.max() > 2 * expected.min()
    assert stats.chisquare([*visits.values()], expected).pvalue > 1e-4


@ppl.model
def twins():
    """Either of two equal predictors explains the data, and the prior all but forbids both."""
    b = ppl.prior("b", ppl.Normal(0, 1e-4 * ppl.prior("local", ppl.HalfCauchy(1), shape=2)))
    ppl.observe("y", ppl.Normal(SIGNAL[:, None] * [1, -1] @ b, 1), 2 * SIGNAL + NOISES[:, 3])


@pytest.mark.parametrize("sampler", ["nuts", "gibbs"])
def test_twins_share_the_posterior_equally(sampler):
    options = {"init": {"local": [2e4, 1], "b": [2, 0]}, "tune": 400, "thin": 20, "check": False}
    b = ppl.sample(twins(), sampler, seed=1, **options).posterior.b.values
    first = 1.0 * (abs(b[..., 0]) > abs(b[..., 1]))
    assert (np.diff(first) != 0).sum() > 300
    assert abs(first.mean() - 0.5) < 4 * array_stats.mcse(first, chain_axis=0, draw_axis=1)


def test_a_run_with_exchanges_resumes_exactly_on_any_cores():
    model, options = logistic(centred), {"tune": 150, "seed": 1, "check": False}
    whole = ppl.sample(model, draws=200, cores=8, **options)
    part = ppl.sample(model, draws=37, cores=1, **options)
    rest = ppl.sample(model, resume=part, draws=163, check=False)
    np.testing.assert_array_equal(rest.posterior.b, whole.posterior.b)
