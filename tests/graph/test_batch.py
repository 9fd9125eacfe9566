"""A large batch, which runs as vector loops over points, equals one point at a time."""

import numpy as np
import pytest
from independent_cases import CASES, of

import ppl
from ppl.graph import batched, evaluate, variable

TABLE = np.array([[1.0, 2, 3], [4, 5, 6]])
GRAPHS = [
    lambda a, m: a * m + TABLE[0],
    lambda a, m: m.sum(0) * m.max(1)[:, None],
    lambda a, m: ppl.logsumexp(m * a, None),
    lambda a, m: np.concatenate([m[0, ::-1], TABLE[0], np.stack([a, a])]),
    lambda a, m: ppl.constant(TABLE)[np.floor(abs(a)) % 2],
    lambda a, m: m.T[np.floor(abs(a)) % 3],
    lambda a, m: np.where(m > 0, np.exp(a) + np.log(abs(m)), np.exp(m[0]) + np.log(a**2)),
    lambda a, m: np.where(TABLE > 2, a / 2, m / 3),
    lambda a, m: ppl.graph.as_expr(TABLE),
    lambda a, m: ppl.graph.gradient((m[:, [0, 0, 2]] ** 2).sum() * a, [m])[0],
]


@pytest.mark.parametrize("make", GRAPHS)
def test_the_graph_means_the_same(make):
    a, m, rng = variable("a"), variable("m", (2, 3)), np.random.default_rng(0)
    root, values = make(a, m), [3 * rng.normal(size=5), rng.normal(size=(2, 3, 5))]
    inputs, roots = batched([a, m], [root], 5)
    each = [evaluate([root], {a: values[0][i], m: values[1][..., i]})[0] for i in range(5)]
    together = evaluate(roots, dict(zip(inputs, values, strict=True)))[0]
    np.testing.assert_allclose(together, np.stack(each, -1), rtol=1e-14)


@pytest.mark.parametrize("name", ["simplex", "switch", "funnel", "modes_in_a_plane", "ordered"])
def test_a_target_gives_the_same(name):
    target, plain = (CASES[name]().model.compile() for _ in range(2))
    plain.vectorise = False
    x = np.random.default_rng(0).normal(size=(3, 3001, target.dim))
    for found, exact in zip(target.logp_and_grad(x), plain.logp_and_grad(x), strict=True):
        np.testing.assert_allclose(found, exact, rtol=1e-11, atol=1e-11)
    for key, value in plain.constrain(x).items():
        np.testing.assert_allclose(target.constrain(x)[key], value, rtol=1e-12, atol=1e-15)


def test_nan_is_counted_once_for_each_point():
    target = of(lambda: ppl.factor("f", np.log(ppl.prior("x", ppl.Normal(0, 1))))).compile()
    x = np.linspace(-1, 3, 10_002)[:, None]
    assert (target.logp(x) == -np.inf).sum() == target.nan_count == (x < 0).sum()


def test_a_markov_chain_does_not_depend_on_its_batches():
    def stride(chain, *, most):
        while True:
            x = chain.rng.normal(size=(min(chain.room, most), 1))
            yield x, {"lp": chain.target.logp(x)}

    model = of(lambda: ppl.prior("x", ppl.LogNormal(0, 1)))
    options = {"draws": 60_000, "tune": 0, "chains": 1, "seed": 0, "check": False}
    small, large = (ppl.sample(model, stride, most=most, **options) for most in (1000, 10**6))
    np.testing.assert_array_equal(small.posterior.x, large.posterior.x)
    np.testing.assert_array_equal(small.sample_stats.lp, large.sample_stats.lp)
