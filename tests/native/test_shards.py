"""Long sums cut into shards: the same values as NumPy's, and the same bits on any threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ppl
from ppl.graph.traversal import evaluate, walk
from ppl.native import shards

N = 10_007
rng = np.random.default_rng(0)
X, GROUP, COUNTS = rng.normal(size=(N, 20)), rng.integers(9, size=N), rng.integers(3, size=N)


def slopes(count):
    return ppl.prior("b", ppl.Normal(0, 1), shape=count)


def logistic():
    ppl.observe("y", ppl.Bernoulli(logits=X[:, :3] @ slopes(3)), COUNTS > 0)


def wide():
    ppl.observe("y", ppl.StudentT(4, X @ slopes(20), ppl.prior("s", ppl.HalfNormal(1))), X[:, 0])


def grouped():
    a = ppl.prior("a", ppl.Normal(0, ppl.prior("s", ppl.HalfNormal(1))), shape=9)
    ppl.observe("y", ppl.Poisson(np.exp(a[GROUP] + slopes(()) * X[:, 0])), COUNTS)


def two_outcomes():
    b = slopes(3)
    ppl.observe("y", ppl.Poisson(np.exp(X[:, :3] @ b)), COUNTS)
    ppl.observe("z", ppl.Cauchy(b[0] * X[:5000, 4], 1), X[:5000, 5])


def softmax():
    ppl.observe("y", ppl.Categorical(logits=X[:, :1] * slopes(3)), COUNTS)


def lagged():
    mean = np.tanh(X[:, :3] @ slopes(3))
    ppl.observe("y", ppl.Cauchy(mean - np.roll(mean, 1), 1), X[:, 4])


def normalised():
    mean = np.exp(X[:, :3] @ slopes(3))
    ppl.observe("y", ppl.Cauchy(mean / mean.mean(), 1), X[:, 4])


@pytest.fixture(autouse=True)
def short_sums_count(monkeypatch):
    monkeypatch.setattr(shards, "WORTHWHILE", 0)
    monkeypatch.setattr(shards, "LONG", 1000)


@pytest.mark.parametrize(
    "function", [logistic, wide, grouped, two_outcomes, softmax, lagged, normalised]
)
def test_a_sharded_gradient_is_the_whole_one(function):
    target = ppl.model(function)().compile()
    logp, gradients, free, *_ = target._kernels.differentiated
    is_cut = any(x.op is shards.SHARED for x in walk(shards.sharded([logp, *gradients])))
    assert is_cut == (function not in (lagged, normalised))
    x = np.random.default_rng(1).normal(0, 0.3, target.dim)
    parts = {v: x[at].reshape(v.shape) for v, at in zip(free, target.slices.values(), strict=True)}
    expected = np.hstack([np.ravel(v) for v in evaluate([logp, *gradients], parts)])
    np.testing.assert_allclose(np.hstack(target.logp_and_grad(x)), expected, rtol=1e-9)
    np.testing.assert_allclose(target.logp(x), expected[0], rtol=1e-12)


def test_more_callers_than_the_board_holds_get_their_own_results():
    target = ppl.model(logistic)().compile()
    points = np.random.default_rng(1).normal(size=(48, 40, 3))
    alone = [target.logp_and_grad(rows)[1] for rows in points]
    with shards.assistants(8), ThreadPoolExecutor(len(points)) as pool:
        together = list(pool.map(lambda rows: target.logp_and_grad(rows)[1], points))
    np.testing.assert_array_equal(together, alone)


def test_assistants_take_shards_and_end_with_their_block(monkeypatch):
    ppl.model(logistic)().compile().logp(np.zeros(3))
    seen, all_came = set(), threading.Event()

    def assist():
        seen.add(threading.current_thread())
        if len(seen) == 5:
            all_came.set()

    monkeypatch.setattr("ppl.native.jitted.sharing.assist", assist)
    with shards.assistants(5):
        assert all_came.wait(60)
    for thread in list(seen):
        thread.join(60)
        assert not thread.is_alive()


@pytest.mark.parametrize("function", [logistic, wide, grouped, two_outcomes, softmax])
def test_many_points_go_shard_by_shard_to_the_same_values(function, monkeypatch):
    monkeypatch.setattr(shards, "CACHED", 0)
    target = ppl.model(function)().compile(centring=True)
    points = np.random.default_rng(1).normal(0, 0.3, (2, 10, target.dim))
    points[1, 3] = np.nan
    alone = [target.logp_and_grad(x) for x in points.reshape(20, -1)]
    heights, slopes = target.logp_and_grad(points)
    assert target._kernels.method("logp_and_grad").stages
    assert target.nan_count == 2
    np.testing.assert_allclose(heights.ravel(), [x[0] for x in alone], rtol=1e-13)
    np.testing.assert_allclose(slopes.reshape(20, -1), [x[1] for x in alone], rtol=1e-10)
    np.testing.assert_allclose(target.logp(points), heights, rtol=1e-12)


def test_spare_cores_leave_the_draws_as_they_are():
    model = ppl.model(logistic)()
    options = {"chains": 1, "draws": 50, "tune": 50, "seed": 1, "check": False}
    one, many = (ppl.sample(model, cores=cores, **options).posterior.b for cores in (1, 8))
    np.testing.assert_array_equal(one, many)
