"""Gamma effects whose shape is unknown, against the negative binomial that they make."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import ppl
from ppl.target import AUTOMATIC

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")
COUNTS = np.random.default_rng(1).poisson(7 * np.random.default_rng(2).gamma(20, 1 / 20, 100))


def direct(v):
    return ppl.prior("w", ppl.Gamma(1 / v, rate=1 / v), shape=COUNTS.size)


def inverse(v):
    return 1 / ppl.prior("w", ppl.InverseGamma(1 / v, scale=1 / v), shape=COUNTS.size)


@ppl.model
def counts(frailty):
    ppl.observe("y", ppl.Poisson(7 * frailty(ppl.prior("v", ppl.Exponential(rate=1)))), COUNTS)


@pytest.mark.parametrize("frailty", [direct, inverse])
def test_a_small_variance_with_its_tails(frailty):
    v = np.geomspace(1e-7, 2, 4000)
    heights = stats.nbinom.logpmf(COUNTS[:, None], 1 / v, 1 / (1 + 7 * v)).sum(0) - v + np.log(v)
    draws = ppl.sample(counts(frailty), seed=0, thin=1).posterior["v"].values
    for share in 0.01, 0.1, 0.5, 0.9:
        below = 1.0 * (draws < np.interp(share, special.softmax(heights).cumsum(), v))
        assert (ess := array_stats.ess(below, method="mean")) > 400
        assert abs(below.mean() - share) < 4.5 * np.sqrt(share * (1 - share) / ess)


@pytest.mark.parametrize("frailty", [direct, inverse])
def test_they_are_standard_normal_however_small_the_variance(frailty):
    target, z = counts(frailty).compile(passes=AUTOMATIC), np.linspace(-2, 2, COUNTS.size)
    for log_v in -40, -80, -300:
        fall = target.logp(np.append(log_v, 0 * z)) - target.logp(np.append(log_v, z))
        assert fall == pytest.approx(z @ z / 2, rel=1e-6)
