"""Deterministics and outcomes take the dimensions of what they are built from."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import ppl

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, 12))
SITE = list("abc") * 4


def dims(model):
    tree = ppl.sample_prior(model, 2)
    groups = (tree[name].data_vars for name in ("prior", "prior_predictive") if name in tree)
    return {name: x.dims[2:] for group in groups for name, x in group.items()}


def test_dimensions_follow_the_maths():
    @ppl.model
    def model():
        ppl.dim("site", list("abc"))
        ppl.dim("year", range(2001, 2013))
        a = ppl.prior("a", ppl.Normal(0, 1), dims="site")
        b = ppl.prior("b", ppl.Normal(0, 1), dims="year")
        table = ppl.deterministic("table", np.exp(a[:, None] + b))
        ppl.deterministic("turned", table.T)
        ppl.deterministic("by_site", table.sum(1))
        ppl.deterministic("level", np.cumsum(b))
        ppl.deterministic("gaps", a[:, None] - a)
        ppl.deterministic("backwards", a[::-1])
        ppl.deterministic("steps", np.diff(np.cumsum(b)))
        ppl.observe("y", ppl.Normal(table, 1), None)

    assert dims(model()) == {
        "a": ("site",),
        "b": ("year",),
        "table": ("site", "year"),
        "turned": ("year", "site"),
        "by_site": ("site",),
        "level": ("year",),
        "gaps": ("site", "gaps_dim_1"),
        "backwards": ("backwards_dim_0",),
        "steps": ("steps_dim_0",),
        "y": ("site", "year"),
    }


@ppl.model
def rows(site, x, y=None):
    site = ppl.index("site", site)
    a, b = ppl.prior("a", ppl.Normal(0, 1), dims="site"), ppl.prior("b", ppl.Normal(0, 1))
    ppl.deterministic("curve", b * np.linspace(0, 1, 12))
    ppl.observe("y", ppl.Normal(ppl.deterministic("mu", a[site] + b * x), 1), y)


def test_axes_keep_their_names_where_no_label_is_known():
    @ppl.model
    def schools(y):
        theta = ppl.deterministic("theta", 2 * ppl.prior("z", ppl.Normal(0, 1), shape=12))
        ppl.observe("y", ppl.Normal(theta, 1), y)

    assert dims(schools(Y)) == {name: (f"{name}_dim_0",) for name in ("z", "theta", "y")}
    found = dims(rows(SITE, X, pd.Series(Y, np.arange(12) + 5000)))
    assert (found["y"], found["mu"], found["curve"]) == (
        ("y_dim_0",),
        ("y_dim_0",),
        ("curve_dim_0",),
    )


@pytest.fixture(scope="module")
def dated():
    df = pd.DataFrame(
        {"site": SITE, "x": X, "y": Y}, pd.date_range("2020-01-01", periods=12, name="day")
    )
    df.loc["2020-01-03", "y"] = np.nan
    model = rows(df.site, df.x, df.y)
    return df, model, ppl.sample(model, draws=50, tune=50, seed=1, check=False, progress=False)


def test_dates_that_index_the_data_label_its_rows(dated):
    df, model, trace = dated
    mu = trace["posterior"]["mu"].sel(day="2020-01-05")
    later = df[4:5].shift(30, freq="D")
    found = ppl.predict(rows(later.site, later.x), trace, var_names=["mu", "y"])["predictions"]
    np.testing.assert_allclose(found["mu"].sel(day="2020-02-04"), mu)
    scored = ppl.log_likelihood(model, trace)["log_likelihood"]["y"]
    assert scored["day"].to_index().equals(df.dropna().index)


def test_a_fitted_line_can_be_plotted(dated):
    _, model, trace = dated
    az.plot_lm(ppl.predict(model, trace), x="x", y="mu", y_obs="y", group="posterior")
    assert trace["posterior"]["mu"].dims[2:] == trace["constant_data"]["x"].dims == ("day",)
    plt.close("all")
