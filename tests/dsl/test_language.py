"""The model language: what a model means, and the mistakes that it refuses."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import random_walk
from scipy import stats

import ppl
from ppl.dsl import tracing

N = ppl.Normal(0, 1)
COUNTY, FLOOR, Y = ["b", "a", "b", "c"], np.array([0.0, 1, 1, 0]), np.array([1.0, 0.2, -0.5, 2])
POINT = {"tau": 0.7, "a": np.array([0.1, 0.5, -1]), "b": 0.3}


@ppl.model
def radon(county, floor, y=None):
    county = ppl.index("county", county)
    tau = ppl.prior("tau", ppl.HalfNormal(1))
    a = ppl.prior("a", ppl.Normal(0, tau), dims="county")
    mean = ppl.deterministic("mean", a[county] + ppl.prior("b", N) * floor)
    ppl.observe("y", ppl.Normal(mean, 2), y)
    ppl.factor("penalty", -(a**2))


def built(statements, shape=3):
    """The model of an unknown `a`, and whatever `statements(a)` adds."""
    return ppl.model(lambda: statements(ppl.prior("a", N, shape=shape)))()


def test_densities_and_gradient():
    model, (tau, a, b) = radon(COUNTY, FLOOR, Y), POINT.values()
    mean = a[[1, 0, 1, 2]] + b * FLOOR
    prior = stats.halfnorm.logpdf(tau) + stats.norm(0, tau).logpdf(a).sum() + stats.norm.logpdf(b)
    likelihood = stats.norm(mean, 2).logpdf(Y).sum() - a @ a
    assert model.log_prior(POINT) == pytest.approx(prior)
    assert model.log_likelihood(POINT) == pytest.approx(likelihood)
    assert model.logp(POINT) == pytest.approx(prior + likelihood)
    assert model.grad(POINT)["b"] == pytest.approx(-b + FLOOR @ (Y - mean) / 4)
    assert model.grad(POINT)["tau"] == pytest.approx(-tau - 3 / tau + a @ a / tau**3)
    assert model.logp(POINT | {"tau": -1}) == -np.inf


def test_a_model_prints_as_a_table():
    rows = [" ".join(row.split()) for row in str(radon(COUNTY, FLOOR, Y)).splitlines()]
    assert rows[0] == "Model radon"
    assert "a county: 3 prior Normal(0, tau)" in rows
    assert [row.split()[0] for row in rows[2:]] == ["tau", "a", "b", "mean", "y", "penalty"]


def test_a_model_is_immutable_and_pickles():
    model = radon(COUNTY, FLOOR, Y)
    with pytest.raises(TypeError):
        del model.unknowns["a"]
    with pytest.raises(ValueError, match="read-only"):
        model.observed["y"].data[0] = 0
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.logp(POINT), copy.fingerprint) == (model.logp(POINT), model.fingerprint)
    assert radon(COUNTY, FLOOR, Y + 1).fingerprint != model.fingerprint


def test_a_long_chain_of_operations_does_not_overflow_the_stack():
    model = built(lambda a: ppl.factor("f", sum(np.sin(a + i) for i in range(1200))), ())
    slope = pickle.loads(pickle.dumps(model)).grad({"a": 0.0})["a"]
    assert slope == pytest.approx(np.cos(np.arange(1200)).sum())


def test_a_list_of_unknowns_works_as_an_argument():
    model = built(lambda a: ppl.observe("y", ppl.Normal([[a, 1], [0, -a]], 1), np.eye(2)), ())
    assert model.log_likelihood({"a": 2}) == pytest.approx(stats.norm.logpdf([1, 1, 0, 3]).sum())


def test_an_unknown_can_be_an_index():
    table = np.arange(24.0).reshape(2, 3, 4)

    @ppl.model
    def model():
        z = ppl.prior("z", ppl.Categorical([0.2, 0.3, 0.5]), shape=2)
        k = ppl.prior("k", ppl.DiscreteUniform(-4, 3))
        ppl.factor("f", ppl.constant(table)[[1, 0], z, k] + ppl.constant(table)[1, z[0], :2])

    for z, k in [([0, 2], -4), ([2, 1], 3)]:
        expected = (table[[1, 0], z, k] + table[1, z[0], :2]).sum()
        assert model().log_likelihood({"z": z, "k": k}) == expected
    assert model().logp({"z": [10**9, -(10**9)], "k": 0}) == -np.inf


def test_a_known_index_may_hold_only_zeros_and_ones():
    model = built(lambda a: ppl.observe("y", ppl.Categorical(logits=a), [1, 1]), 2)
    assert model.log_likelihood({"a": [0, np.log(3)]}) == pytest.approx(2 * np.log(0.75))


def test_labels():
    @ppl.model
    def league(home, away):
        home, away = ppl.index("team", home), ppl.index("team", away)
        skill = ppl.prior("skill", N, dims="team")
        ppl.factor("f", skill[home] - 2 * skill[away])

    assert list(league(["z", "x"], ["x", "x"]).coords["team"].values) == ["x", "z"]
    model = league(pd.Categorical(["z", "x"], ["z", "y", "x"]), ["y", "z"])
    assert list(model.coords["team"].values) == ["z", "y", "x"]
    assert model.log_likelihood({"skill": [1, 10, 100]}) == 1 + 100 - 2 * (10 + 1)
    with pytest.raises(ppl.ModelError, match="'w' is not a label of dimension 'team'"):
        league(["z", "x"], ["w", "x"])
    with pytest.raises(ppl.ModelError, match="another order"):
        model.logp({"skill": pd.Series([1, 2, 3], ["x", "y", "z"])})


def by_group(values):
    ppl.dim("group", ["p", "q", "r"])
    ppl.observe("y", ppl.Normal(ppl.prior("b", N, dims="group"), 1), values, dims="group")


def assign(a):
    result = np.zeros(3)
    result[0] = a[0]


def accumulate(a):
    result = np.zeros(3)
    result += a


def indexed_by(dist):
    return lambda a: ppl.factor("f", a[ppl.prior("z", dist)])


MISTAKES = {
    "'chain' is taken": lambda a: ppl.prior("chain", N),
    "'draw' is taken": lambda a: ppl.dim("draw", 2),
    "'a/b' cannot be a name": lambda a: ppl.prior("a/b", N),
    "cannot be a name": lambda a: ppl.prior(N, "b"),
    "'a' is already a variable": lambda a: ppl.observe("a", N, 0),
    "'g' is already a dimension": lambda a: (ppl.dim("g", 2), ppl.prior("g", N)),
    "'a' is already a var": lambda a: ppl.index("a", [1]),
    "name of their own": lambda a: ppl.prior("g", N, shape=2, dims="g"),
    "'a_dim_0' is needed": lambda a: ppl.prior("a_dim_0", N),
    "needs a ppl distribution": lambda a: ppl.prior("b", stats.norm()),
    "b needs a ppl": lambda a: ppl.prior("b", ppl.Flat),
    r"shape \(3, 1\).*shape \(3,\)": lambda a: ppl.observe("y", ppl.Normal(a, 1), np.ones((3, 1))),
    r"shape \(3,\).*shape \(3, 3\)": lambda a: ppl.observe(
        "y", ppl.Normal(a + np.ones((3, 1)), 1), np.ones(3)
    ),
    r"\(3, 1\).*\(3, 3\)": lambda a: ppl.prior("b", ppl.Normal(a * np.eye(3), 1), shape=(3, 1)),
    r"Shapes \(3,\) and \(4,\)": lambda a: a * Y,
    "b.*shape=-1": lambda a: ppl.prior("b", N, shape=-1),
    "b.*shape='g'": lambda a: ppl.prior("b", N, shape="g"),
    "'g' has 2 labels": lambda a: (ppl.dim("g", 2), ppl.deterministic("d", a, dims="g")),
    "before it is declared": lambda a: ppl.prior("b", N, dims="g"),
    "label 'x' twice": lambda a: ppl.dim("g", ["x", "x"]),
    r"label g\[1\] is missing": lambda a: ppl.index("g", ["x", None]),
    "needs a vector": lambda a: ppl.prior("b", N, ordered=True),
    "index 3 is out of bounds": lambda a: a[[0, 1, 3]],
    r"index\[1\] is nan": lambda a: a[np.array([0, np.nan])],
    "range from 0 to 3": indexed_by(ppl.DiscreteUniform(0, 3)),
    "range from -4 to 0": indexed_by(ppl.DiscreteUniform(-4, 0)),
    "range from 0 to inf": indexed_by(ppl.Poisson(1)),
    r"y\[1\] is 2.7.*whole number": lambda a: ppl.observe("y", ppl.Poisson(2), [1.0, 2.7]),
    r"y\[0\] is -1.*lower bound": lambda a: ppl.observe("y", ppl.HalfNormal(np.exp(a[0])), [-1, 1]),
    r"y\[1\] is inf": lambda a: ppl.observe("y", ppl.Normal(a[0], 1), [0, np.inf]),
    r"y\[0\] is '1.5', a str": lambda a: ppl.observe("y", N, ["1.5"]),
    "complex": lambda a: ppl.observe("y", N, [1j]),
    "not a rectangular": lambda a: ppl.observe("y", N, [[1], [1, 2]]),
    "data of y depends on an unknown": lambda a: ppl.observe("y", N, Y[:3] - a),
    "f depends on data with NaN": lambda a: ppl.factor("f", a * [1, np.nan, 2]),
    "np.where": lambda a: 1 if a[0] > 0 else 2,
    "np.maximum": lambda a: max(a[0], 0),
    "np.exp, not math.exp": lambda a: math.exp(a[0]),
    r"cannot apply median\(\)": np.median,
    r"np.stack\(\[a, b\]\)": lambda a: np.sum([a[0], a[1]]),
    "np.stack": lambda a: np.ones((2, 2)) @ [a[0], a[1]],
    "Use NumPy's functions|np.stack": assign,
    r"a = a \+ b": accumulate,
    "changed in place": lambda a: a.__setitem__(0, 1),
    r"ppl.constant\(data\)\[z\]": lambda a: Y[ppl.prior("z", ppl.Bernoulli(0.5))],
    "ppl.blackbox": lambda a: stats.norm.logpdf(a),
    "called inside another": lambda a: radon(COUNTY, FLOOR),
    "Series has the labels of dimension 'group' in another order": lambda a: by_group(
        pd.Series([1, 2, 3], ["q", "p", "r"])
    ),
    "DataArray has the labels": lambda a: by_group(
        xr.DataArray([1, 2, 3], {"group": ["q", "p", "r"]})
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_refused_when_the_model_is_built(message):
    with pytest.raises(ppl.ModelError, match=message):
        built(MISTAKES[message])
    with pytest.raises(ppl.ModelError, match="only inside a function"):
        ppl.prior("left_over", N)


def test_nan_in_a_predictor_is_named():
    with pytest.raises(ppl.ModelError, match=r"floor\[2\]"):
        radon(COUNTY, [0, 1, np.nan, 0], Y)


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"tau": 1, "b": 0}, "no value for a"),
        (POINT | {"c": 0}, "c: not in this model"),
        (POINT | {"a": [0, 1]}, r"a has shape \(3,\)"),
        (np.zeros(5), "is a dict"),
    ],
)
def test_bad_points(point, message):
    with pytest.raises(ppl.ModelError, match=message):
        radon(COUNTY, FLOOR, Y).logp(point)


def test_the_size_of_a_graph_is_limited(monkeypatch):
    monkeypatch.setattr(tracing, "MAX_NODES", 100)
    with pytest.raises(ppl.ModelError, match=r"over 100 operations.*ppl.scan"):
        built(lambda a: [ppl.prior(f"b{i}", N) for i in range(10**9)])


@pytest.mark.parametrize(
    "y",
    [
        [1, np.nan, 3],
        [1, None, 3],
        pd.Series([1, pd.NA, 3], dtype="Int64"),
        np.ma.masked_equal([1, -99, 3], -99),
    ],
)
def test_missing_outcomes_are_left_out_and_reported(y, caplog):
    model = built(lambda a: ppl.observe("y", ppl.Normal(a, 1), y), ())
    assert caplog.messages == ["y: 1 of 3 values missing, left out of the likelihood."]
    assert list(model.unknowns) == ["a"]
    gap = model.logp({"a": 0.4}) - model.logp({"a": 0.0})
    assert gap == pytest.approx(np.diff(stats.norm(4 / 3, 3**-0.5).logpdf([0, 0.4]))[0])


def test_gaps_in_a_predictor_become_unknowns(caplog):
    @ppl.model
    def model(x):
        x = ppl.observe("x", ppl.Normal([0, 1, 0], 1), x)
        ppl.observe("y", ppl.Normal(x, 1), [0, 4, 0])

    trace = ppl.sample(model([1, np.nan, 3]), random_walk, scale=2, draws=2000, seed=0)
    assert "inferred as x_missing" in caplog.text
    assert np.isnan(trace.observed_data.x[1])
    draws = trace.posterior.x_missing.values  # about 1,500 effective draws of Normal(2.5, √½)
    assert (draws.mean(), draws.var()) == pytest.approx((2.5, 0.5), abs=0.08)


def test_a_missing_row_does_not_poison_the_gradient():
    def statements(a):
        ppl.observe("y", ppl.Poisson(a * np.array([1, -1, 2])), [1, np.nan, 3])

    assert built(statements, ()).grad({"a": 2.0})["a"] == pytest.approx(-2 + 4 / 2 - 3)
