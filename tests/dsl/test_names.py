"""No name that a user can choose changes a result. HYPOTHESIS_PROFILE=long tries all our words."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import ppl
from ppl.dsl.tracing import RESERVED

ROOT = Path(__file__).parents[2]
SOURCE = "".join(
    p.read_text() for top in ("ppl", "plugins") for p in sorted((ROOT / top).rglob("*.py"))
)
WORDS = sorted(set(re.findall(r"[A-Za-z_]\w*", SOURCE)) - {*RESERVED})
INTERNAL = sorted(set(re.findall(r'variable\(\(?"([^"]+)"', SOURCE)) & {*WORDS})
DERIVED = ["an outcome_missing", "posterior", "log_prior", "axis_0"]
RNG = np.random.default_rng(0)


@ppl.model
def large(a, b, c, d, e, f, g, h):
    shift, spread = ppl.prior(a, ppl.Normal(2, 0.1)), ppl.prior(b, ppl.HalfNormal(1))
    effects = ppl.prior(c, ppl.Normal(0, spread), shape=3)
    ppl.observe("an outcome", ppl.Normal(effects + shift, 1), [2.3, 1.5, 2.1])
    one, other = ppl.prior(d, ppl.Gamma(50, rate=10)), ppl.prior(e, ppl.Gamma(2, rate=1))
    ppl.observe("some counts", ppl.Poisson(one * other * np.ones(3)), [9, 10, 12])
    levels = ppl.prior(f, ppl.StudentT(4, 0, 1), shape=3) * ppl.prior(g, ppl.Beta(2, 2))
    ppl.observe(
        "more counts", ppl.Poisson(np.exp(levels + ppl.prior(h, ppl.Laplace(0, 1)))), [0, 3, 1]
    )


@ppl.model
def small(a, b):
    mean = ppl.prior(a, ppl.Normal(0, 1))
    ppl.observe("an outcome", ppl.Normal(mean, 1 + ppl.prior(b, ppl.Bernoulli(0.5))), [0.3, 1.2])


def draws(model, sampler, names):
    markov = {"tune": 30} if model is large else {}
    options = {"draws": 5, "chains": 1, "seed": 1, "check": False, "progress": False, **markov}
    posterior = ppl.sample(model(*names), sampler, **options)["posterior"]
    return np.concatenate([posterior[name].values.ravel() for name in names])


@pytest.mark.parametrize(
    ("sampler", "model", "count"),
    [
        ("nuts", large, 8),
        ("gibbs", large, 8),
        ("mh", large, 8),
        ("grid", small, 2),
        ("rejection", small, 2),
    ],
)
def test_renaming_changes_no_draw(sampler, model, count):
    expected = draws(model, sampler, [f"unknown {i}" for i in range(count)])
    names = WORDS if os.environ.get("HYPOTHESIS_PROFILE") == "long" else RNG.choice(WORDS, 16)
    names = [*RNG.permutation(names).tolist(), *DERIVED, *(INTERNAL if model is large else ())]
    names = list(dict.fromkeys(names))
    for start in range(0, len(names), count):
        chosen = (names + names)[start : start + count]
        np.testing.assert_array_equal(draws(model, sampler, chosen), expected, err_msg=str(chosen))


@pytest.mark.parametrize(("place", "name"), [(0, "shift"), (3, "conjugate"), (4, "conjugate")])
def test_names_that_gibbs_once_used_itself(place, name):
    plain = [f"unknown {i}" for i in range(8)]
    renamed = [name if i == place else old for i, old in enumerate(plain)]
    np.testing.assert_array_equal(draws(large, "gibbs", renamed), draws(large, "gibbs", plain))


def test_no_variable_of_a_plugin_is_an_unknown():
    @ppl.model
    def everything():
        for word in WORDS:
            ppl.prior(word, ppl.Flat())

    unknowns = {unknown.value for unknown in everything().unknowns.values()}
    assert len(unknowns) == len(WORDS)
    assert unknowns.isdisjoint(map(ppl.graph.variable, WORDS))


@pytest.mark.parametrize("first", [True, False])
def test_an_indicator_may_have_the_name_of_an_outcomes_gaps(first):
    @ppl.model
    def model(y):
        def indicator():
            ppl.observe("y_missing", ppl.Bernoulli(0.25), np.isnan(y))

        if first:
            indicator()
        filled = ppl.observe("y", ppl.Normal(0, 1), y)
        if not first:
            indicator()
        ppl.observe("z", ppl.Normal(filled, 1), [1.0, 2.0])

    built = model([0.5, np.nan])
    assert list(built.unknowns) == ["y_missing_"]
    prior = ppl.sample_prior(built, 4000, seed=1)["prior_predictive"]
    assert prior["y_missing"].mean() == pytest.approx(0.25, abs=0.02)
