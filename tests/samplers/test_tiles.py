"""A lattice that is evaluated in tiles equals one point at a time."""

import itertools

import numpy as np
import pytest
from independent_cases import of
from scipy import special, stats

import ppl
from ppl.graph import evaluate
from ppl.native import Kernel
from ppl_samplers.grid import tiles
from ppl_samplers.grid.separable import tiled

RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(2, 1027))
SUCCESS, COUNT, GROUP = (
    RNG.random(1027) < special.expit(X),
    RNG.poisson(2, 1027),
    RNG.integers(2, size=1027),
)

LIKELIHOODS = {
    "logistic": lambda a, b: (ppl.Bernoulli(logits=a + b * X), SUCCESS),
    "no intercept": lambda a, b: (ppl.Bernoulli(special.expit(a * Z - b * X)), SUCCESS),
    "threshold": lambda a, b: (ppl.Bernoulli(logits=b * (X - a) / 2), SUCCESS),
    "poisson": lambda a, b: (ppl.Poisson(np.exp(a + b * X)), COUNT),
    "two slopes": lambda a, b: (ppl.Poisson(np.exp(a * Z + b * X)), COUNT),
    "curve": lambda a, b: (ppl.Normal(np.sin(b * X), np.exp(a)), Z),
    "by group": lambda a, b: (
        ppl.Cauchy(np.stack([np.sin(a * X), np.tanh(b * Z)])[GROUP, np.arange(1027)], 1),
        Z,
    ),
    "a table": lambda a, b: (
        ppl.Normal(np.sin(a * X[:40, None]) + np.cos(b * Z[:9]), 1),
        np.ones((40, 9)),
    ),
    "impossible": lambda a, b: (ppl.Gamma(a, rate=np.exp(np.sin(b * X))), np.exp(Z)),
}


def model_for(name):
    def body():
        a, b = ppl.prior("beta", ppl.StudentT(3, 0, 2), shape=2)
        ppl.observe("y", *LIKELIHOODS[name](a, b))

    return of(body)


@pytest.mark.parametrize("name", LIKELIHOODS)
@pytest.mark.parametrize("shape", [(24, 17), (40, 1)])
def test_a_tile_means_the_same(name, shape):
    inputs, *roots = model_for(name).compile().expressions
    if (found := tiled(inputs, roots, [shape, shape[::-1]])) is None:
        assert shape == (40, 1) and name in ("no intercept", "two slopes", "by group", "a table")
        return
    axes = [RNG.uniform(-2, 2, x.size) for x in found[0]]
    exact = [evaluate(roots, {inputs[0]: np.array(x)}) for x in itertools.product(*axes)]
    native = Kernel(*found)(np.concatenate(axes))[1]
    np.testing.assert_allclose(native.reshape(2, -1).T, exact, rtol=1e-12)


@pytest.mark.filterwarnings("ignore:The grid's axis")
@pytest.mark.parametrize("reach", [3, 200, 2000])
def test_a_grid_is_exact_however_large_the_logits(reach, monkeypatch):
    monkeypatch.setattr(tiles, "LEAST_WORK", 0)
    monkeypatch.setattr(tiles, "MOST_POINTS", 30)
    a, b = (np.sinh(np.linspace(-1, 1, n) * np.arcsinh(100 * reach)) / 100 for n in (101, 93))
    trace = ppl.sample(model_for("logistic"), "grid", axes={"beta[0]": a, "beta[1]": b}, seed=0)
    logits = (2 * SUCCESS - 1) * (a[:, None, None] + b[:, None] * X)
    prior = stats.t(3, 0, 2).logpdf
    np.testing.assert_allclose(trace.grid.log_likelihood, special.log_expit(logits).sum(-1), 1e-12)
    np.testing.assert_allclose(trace.grid.log_prior, prior(a)[:, None] + prior(b), 1e-12)


@pytest.mark.parametrize("name", ["logistic", "poisson", "impossible"])
def test_an_automatic_grid_is_the_same_in_tiles(name, monkeypatch):
    grids = []
    for least in (0, np.inf):
        monkeypatch.setattr(tiles, "LEAST_WORK", least)
        grids.append(ppl.sample(model_for(name), "grid", seed=0).grid)
    np.testing.assert_allclose(grids[0].log_likelihood, grids[1].log_likelihood, 1e-12)
