"""Plain Python functions inside a model."""

import pickle
import time
import traceback

import numpy as np
import pytest
from helpers import assert_like_numpy, random_walk
from scipy import optimize, stats

import ppl


def root(a, power=3):
    """The x with x^power + x = a, by a solver and an `if`."""
    return 0.0 if a == 0 else optimize.brentq(lambda x: x**power + x - a, -9, 9, xtol=1e-15)


def root_slope(a, power=3):
    return 1 / (power * root(a, power) ** (power - 1) + 1)


@ppl.model
def through(function):
    ppl.observe("y", ppl.Normal(function(ppl.prior("a", ppl.Normal(0, 1))), 1), 0.5)


def test_value_and_gradient():
    box = ppl.blackbox(root, root_slope)
    assert box(2.0) == pytest.approx(1)
    assert_like_numpy(lambda a: np.sin(box(2 * a, power=5)), np.array(0.4))


def test_arrays_with_data_between_the_unknowns():
    t = np.linspace(0, 1, 4)
    box = ppl.blackbox(
        lambda w, t, k: w[0] + w[1] * np.exp(k * t),
        lambda w, t, k: (np.c_[t**0, np.exp(k * t)], None, w[1] * t * np.exp(k * t)),
        shape=4,
    )
    assert_like_numpy(lambda w, k: box(w, t, k) ** 2, np.array([0.3, -1.2]), np.array(0.7))


def test_inside_scan():
    box = ppl.blackbox(root, root_slope)
    assert_like_numpy(
        lambda a: ppl.scan(lambda c, x: (box(c + x), None), a, np.arange(2.0))[0],
        0.3,
        oracle=lambda a: root(root(a) + 1),
    )


def test_data_given_to_it_is_copied():
    data, box = np.ones(3), ppl.blackbox(lambda a, data: a * data.sum())
    model = through(lambda a: box(a, data))
    data[:] = 0
    assert model.log_likelihood({"a": 1}) == pytest.approx(stats.norm.logpdf(2.5))


def test_it_survives_pickling():
    model = through(ppl.blackbox(lambda a: root(a), lambda a: root_slope(a)))
    assert pickle.loads(pickle.dumps(model)).grad({"a": 2.0})["a"] == pytest.approx(-2.125)


@pytest.mark.parametrize(
    ("box", "message"),
    [
        (ppl.blackbox(root), "root has no gradient"),
        (ppl.blackbox(root, lambda a: 1.1 * root_slope(a)), "grad of root is wrong in argument 0"),
        (ppl.blackbox(root, lambda a: np.ones(2)), "one Jacobian for each argument"),
        (ppl.blackbox(lambda a: [a, a], np.ones_like), r"shape \(2,\).*shape="),
        (ppl.blackbox(lambda a: None, np.ones_like), "returned None"),
    ],
)
def test_mistakes(box, message):
    with pytest.raises(ppl.ModelError, match=message):
        through(box).grad({"a": 0.7})


def test_without_a_gradient_the_default_sampler_needs_none():
    trace = ppl.sample(through(ppl.blackbox(lambda a: a if a > 0 else a + 0)), seed=0, check=False)
    assert trace.attrs["sampler"] == "mh"
    assert float(trace.posterior.a.mean()) == pytest.approx(0.25, abs=0.15)


def test_calls_never_overlap():
    inside, counts = [], []

    def solver(a):
        inside.append(a)
        time.sleep(1e-3)
        counts.append(len(inside))
        return inside.pop()

    model = through(ppl.blackbox(solver))
    ppl.sample(model, random_walk, tune=0, draws=70, cores=4, seed=0, check=False)
    assert set(counts) == {1}


@pytest.mark.parametrize("sampler", [random_walk, "mh", "nuts"])
def test_an_exception_stops_the_run_with_its_own_traceback(sampler):
    calls = []

    def fragile(a):
        calls.append(a)
        if len(calls) == 300:
            raise ZeroDivisionError("the solver broke")
        return a

    with pytest.raises(ZeroDivisionError, match="the solver broke") as caught:
        ppl.sample(through(ppl.blackbox(fragile, np.ones_like)), sampler, cores=1, seed=0)
    assert traceback.extract_tb(caught.tb)[-1].name == "fragile"
    assert len(calls) == 300
