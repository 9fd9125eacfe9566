"""Beta chances of binomial data are integrated out, against closed forms and quadrature."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import ppl
from ppl.target import NATURAL
from ppl.target.collapsing import collapsed

GROUP, HITS = np.array([0, 0, 2, 2, 2]), np.array([1, 4, 0, np.nan, 2])


@ppl.model
def groups(chance=lambda p: p[GROUP], **options):
    p = ppl.prior("p", ppl.Beta(ppl.prior("a", ppl.Exponential(rate=1)), 2), shape=3)
    ppl.observe("y", ppl.Binomial(5, chance(p)), HITS, **options)
    ppl.observe("last", ppl.Bernoulli(p[2]), 1)


def test_the_density_and_the_draws_are_exact():
    target = groups().compile(passes=[collapsed, *NATURAL])
    alpha, beta = 0.7 + np.array([5, 0, 3]), 2 + np.array([5, 0, 8])
    ways = np.nansum(np.log(special.binom(5, HITS)))
    expected = -0.7 + ways + (special.betaln(alpha, beta) - special.betaln(0.7, 2)).sum()
    assert target.logp([0.7]) == pytest.approx(expected)
    draws = target.recover(np.full((2000, 1), 0.7), np.random.default_rng(0))[:, 1:]
    assert stats.kstest(stats.beta(alpha, beta).cdf(draws).ravel(), "uniform").pvalue > 1e-4


@pytest.mark.parametrize("options", [{"chance": lambda p: p[GROUP] / 2}, {"weights": 0.5}])
def test_other_children_leave_it_in(options):
    assert groups(**options).compile(passes=[collapsed]).names == ("a", "p")


@pytest.mark.parametrize("discrete", [False, True])
def test_all_or_nothing_groups(discrete):
    k = np.array([0, 15] * 9 + [15, 14])

    def model():
        c = ppl.prior("c", ppl.Exponential(rate=1))
        ppl.observe("k", ppl.Binomial(15, ppl.prior("p", ppl.Beta(c / 2, c / 2), shape=20)), k)
        if discrete:
            ppl.prior("z", ppl.Bernoulli(special.expit(c)))

    draws = ppl.sample(ppl.model(model)(), seed=1, progress=False).posterior.c.values
    c = np.geomspace(1e-4, 5, 500)
    log_weights = np.log(c) - c + stats.betabinom.logpmf(k, 15, *[c[:, None] / 2] * 2).sum(1)
    assert array_stats.ess(draws) > 400
    error = draws.mean() - special.softmax(log_weights) @ c
    assert abs(error) < 4.5 * array_stats.mcse(draws, method="mean")
