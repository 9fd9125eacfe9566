"""Effects with positive or multivariate t priors, against SciPy's densities and quadrature."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import ppl
from ppl.target import AUTOMATIC
from ppl.target.centring import centred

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


SHAPE = np.array([[1, 0.5], [0.5, 2]])
LAWS = {
    "gamma": (lambda s: ppl.Gamma(s, rate=2 * s**2), lambda s: stats.gamma(s, scale=0.5 / s**2)),
    "inverse": (lambda s: ppl.InverseGamma(s, scale=3), lambda s: stats.invgamma(s, scale=3)),
    "exponential": (lambda s: ppl.Exponential(rate=s), lambda s: stats.expon(0, 1 / s)),
    "half": (ppl.HalfNormal, lambda s: stats.halfnorm(0, s)),
    "t": (
        lambda s: ppl.MvStudentT(s, [1, -1], cov=s * SHAPE),
        lambda s: stats.multivariate_t([1, -1], s * SHAPE, df=s),
    ),
}


@pytest.mark.parametrize("s", [0.3, 4.0, 200.0])
@pytest.mark.parametrize(("ours", "theirs"), LAWS.values(), ids=LAWS)
def test_a_standardised_density_is_the_natural_one_times_the_jacobian(ours, theirs, s):
    model = ppl.model(lambda: ppl.prior("x", ours(ppl.prior("s", ppl.Flat())), shape=2))()
    target = model.compile(passes=[lambda posterior: centred(posterior, {"x": 0})])
    point, steps = np.array([s, 0.7, -1.2]), 1e-6 * np.eye(3)[1:]
    jacobian = (target.constrain(point + steps)["x"] - target.constrain(point - steps)["x"]) / 2e-6
    natural = target.constrain(point)
    truth = np.sum(theirs(s).logpdf(natural["x"])) + np.linalg.slogdet(jacobian)[1]
    assert target.logp(point) == pytest.approx(truth, abs=1e-6)
    np.testing.assert_allclose(target.unconstrain(natural), point)
