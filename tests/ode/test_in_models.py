"""A solution works wherever an expression does."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from helpers import assert_like_numpy, output_of, start_python

import ppl
from ppl.graph import fingerprint

TIMES = np.linspace(0.5, 9, 12)


def exact(k, times):
    return 10 / (1 + 9 * np.exp(-np.multiply.outer(k, times)))


LEVELS = exact(0.7, TIMES) + np.random.default_rng(0).normal(0, 0.5, 12)


@ppl.model
def growth(times, y=None):
    k = ppl.prior("k", ppl.Uniform(0.1, 2))
    path = ppl.solve_ode(lambda t, y: np.where(t < 50, k, 0) * y * (1 - y / 10), 0, 1, times)
    ppl.observe("y", ppl.Normal(ppl.deterministic("path", path), 0.5), y)


@pytest.fixture(scope="module")
def trace():
    return ppl.sample(growth(TIMES, LEVELS), seed=1, chains=8, cores=8)


def assert_paths(found, k, times):
    np.testing.assert_allclose(found, exact(k.values, times), rtol=1e-5)


def test_the_posterior_matches_quadrature(trace):
    grid = np.linspace(0.1, 2, 2000)
    weights = np.exp(-2 * ((exact(grid, TIMES) - LEVELS) ** 2).sum(1))
    mean = np.average(grid, weights=weights)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    k = trace.posterior["k"]
    assert float(k.mean()) == pytest.approx(mean, abs=4 * sd / np.sqrt(2000))
    assert float(k.std()) == pytest.approx(sd, rel=4 / np.sqrt(2 * 2000))
    assert_paths(trace.posterior["path"], k, TIMES)


@pytest.mark.parametrize("times", [np.linspace(0, 14, 50), TIMES + 0.1, np.array([20.0, 3.3])])
def test_prediction_at_new_times(trace, times):
    found = ppl.predict(growth(times), trace, var_names=["path", "y"], seed=1).predictions
    assert_paths(found["path"], trace.posterior["k"], times)


def test_prior_draws():
    prior = ppl.sample_prior(growth(TIMES), seed=1).prior
    assert_paths(prior["path"], prior["k"], TIMES)


def test_threads_share_a_target_and_a_copy_agrees():
    target = growth(TIMES, LEVELS).compile()
    points = np.random.default_rng(0).normal(size=(16, 200, 1))
    with ThreadPoolExecutor(8) as pool:
        found = [slopes for _, slopes in pool.map(target.logp_and_grad, points)]
    copy = pickle.loads(cloudpickle.dumps(target))
    np.testing.assert_array_equal(found, copy.logp_and_grad(points)[1])


def digest(times=TIMES):
    return fingerprint([term.log_density for term in growth(times, LEVELS).terms])


def test_another_process_has_the_same_fingerprint():
    here = Path(__file__).parent
    code = "import sys; sys.path += sys.argv[1:]; import test_in_models as t; print(t.digest())"
    assert output_of(start_python(code, here, here.parent))[0].strip() == digest()
    assert digest(TIMES + 1) != digest()


def test_f_may_call_a_black_box():
    @ppl.model
    def model():
        k = ppl.prior("k", ppl.Normal(0, 1))
        rate = ppl.blackbox(lambda k, y: k * y * (1 - y / 10))
        ppl.factor("end", ppl.solve_ode(lambda t, y: rate(k, y), 0, 1, 2.0), prior=False)

    target = model().compile()
    assert not target.differentiable
    assert target.log_likelihood([0.7]) == pytest.approx(exact(0.7, 2.0), rel=1e-5)


def test_the_recipe_for_repeated_doses_matches_superposition():
    page = (Path(__file__).parents[2] / "docs" / "odes.md").read_text()
    names = {"np": np, "ppl": ppl}
    exec("def concentration" + page.split("def concentration")[1].split("@ppl.model")[0], names)
    doses, times = np.array([0, 12, 24, 60]), np.array([30, 1, 11, 13.5, 48])

    def superposed(ka, ke, lag, amounts):
        since = np.maximum(times[:, None] - doses - lag, 0)
        return ka / (ka - ke) * (np.exp(-ke * since) - np.exp(-ka * since)) @ amounts

    assert_like_numpy(
        lambda ka, ke, lag, amounts: names["concentration"](ka, ke, doses + lag, amounts, times),
        *(1.1, 0.15, 0.4, np.array([20.0, 10, 5, 10])),
        oracle=superposed,
        rtol=1e-5,
    )
