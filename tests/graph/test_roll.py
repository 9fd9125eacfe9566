"""Scalars made in a Python loop are compiled as arrays, and keep their values and slopes."""

import numpy as np
import pytest
from helpers import native

import ppl
from ppl.graph import evaluate, gradient, variable, walk
from ppl.graph.rewrites.roll import rolled


@ppl.model
def looped(y, scales):
    mu = ppl.prior("mu", ppl.Normal(0, 1))
    rates = [ppl.prior(f"rate{i}", ppl.Gamma(2, scale=s)) for i, s in enumerate(scales)]
    ppl.observe("y", ppl.Poisson(np.stack(rates) * np.exp(mu)), y)


@ppl.model
def vectorised(y, scales):
    mu = ppl.prior("mu", ppl.Normal(0, 1))
    rates = ppl.prior("rate", ppl.Gamma(2, scale=scales))
    ppl.observe("y", ppl.Poisson(rates * np.exp(mu)), y)


def test_two_thousand_scalar_priors_match_their_vectorised_twin():
    rng = np.random.default_rng(0)
    data = rng.poisson(3, 2000), rng.uniform(0.5, 2, 2000)
    loop, twin = looped(*data).compile(), vectorised(*data).compile()
    x = rng.normal(size=(3, 2001))
    for found, expected in zip(loop.logp_and_grad(x), twin.logp_and_grad(x), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(loop.logp(x), twin.logp(x), rtol=1e-12)
    np.testing.assert_allclose(loop.log_likelihood(x), twin.log_likelihood(x), rtol=1e-12)


def neighbours(x, z, i):
    return (x[i] - 0.9 * x[i - 1]) ** 2


def unused_branch(x, z, i):
    return np.where(x[i] > 0, np.log(x[i]) * (i % 3), z * x[i])


def shared_and_unknown_indices(x, z, i):
    index = i if i % 20 else np.where(x[i] > z, i, 0)
    return np.exp(x[i % 7] * (i + 2)) / (1 + np.exp(x[index]))


def infinite_data(x, z, i):
    return np.exp(-np.exp(x[i]) * (np.inf if i % 5 == 0 else i / 100))


@pytest.mark.parametrize(
    "term", [neighbours, unused_branch, shared_and_unknown_indices, infinite_data]
)
def test_rolling_keeps_values_and_slopes(term):
    inputs = [variable("x", (400,)), variable("z")]
    values = [np.random.default_rng(1).normal(0, 0.01, 400), np.array(0.003)]
    terms = np.stack([term(*inputs, i) for i in range(400)])
    outputs = [terms, *gradient(terms, inputs)]
    expected = evaluate(outputs, dict(zip(inputs, values, strict=True)))
    assert all(np.isfinite(array).all() for array in expected)
    for found, array in zip(native(inputs, outputs, values), expected, strict=True):
        np.testing.assert_allclose(found, array, rtol=1e-10, atol=1e-13)

    (short,), _, (flat,) = rolled([terms], [], inputs)
    assert len(walk([short])) < len(walk([terms])) / 2
    (slope,) = evaluate(gradient(short, [flat]), {flat: np.append(*values)})
    np.testing.assert_allclose(slope, np.append(*expected[1:]), rtol=1e-10, atol=1e-13)
