"""Where a value rounds to the edge of its support, its log is still exact."""

import arviz as az
import numpy as np
import pytest
from scipy import special

import ppl

TINY = 0.002  # a fifth of the mass of Gamma(TINY) is below the smallest float


@ppl.model
def rate(shape):
    x = ppl.prior("x", ppl.Gamma(shape, rate=1))
    ppl.deterministic("log", np.log(x))
    ppl.observe("y", ppl.Poisson(x * np.array([1.0, 2])), [0, 0])


@ppl.model
def chance(shape):
    x = ppl.prior("x", ppl.Beta(shape, shape), shape=1)
    ppl.deterministic("log", np.log(1 - x[0]))
    ppl.observe("y", ppl.Binomial(5, x[[0, 0]]), [5, 5])


@ppl.model
def shares(shape):
    x = ppl.prior("x", ppl.Dirichlet([shape, shape]))
    ppl.deterministic("log", np.log(x[1]))
    ppl.observe("y", ppl.Multinomial(10, x), [10, 0])


@pytest.mark.parametrize("model", [rate, chance, shares])
def test_the_tail_keeps_its_slope_far_beyond_underflow(model):
    target = model(TINY).compile()
    points = np.array([[1e3], [5e3]]) * (-1 if model is rate else 1)
    logp, slopes = target.logp_and_grad(points)
    kernel = target.kernel([target.model.deterministics["log"].value])
    logs = target.attach(kernel).evaluate(0, points)[:, 0]
    assert logs.max() < -900
    assert np.diff(logp) == pytest.approx(TINY * np.diff(logs))
    assert slopes[:, 0] == pytest.approx(TINY * logs / points[:, 0], rel=1e-6)


@pytest.mark.parametrize("sampler", ["nuts", "mh"])
@pytest.mark.parametrize("model", [rate, chance, shares])
def test_the_mean_of_the_log_is_unbiased(model, sampler):
    shape = 0.002 if model is rate else 0.02  # half of a Beta's draws then round to 1
    rest = np.log(4) if model is rate else special.psi(10 + 2 * shape)
    trace = ppl.sample(model(shape), sampler, draws=5000, seed=1, check=False)
    logs = trace["posterior"]["log"].values
    assert az.ess(logs) > 200
    assert logs.mean() == pytest.approx(special.psi(shape) - rest, abs=4 * az.mcse(logs))
