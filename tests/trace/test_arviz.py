"""ArviZ reads the traces of every sampler as they are, missing outcomes included."""

import functools

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from scipy import stats

import ppl

plt.switch_backend("agg")
SAMPLERS = ["nuts", "mh", "gibbs", "grid", "rejection"]
Y = np.array([2.1, 0.4, np.nan, 1.5, 2.8, 1.0, 0.9, 2.2, 1.7, 0.1, 1.3, 3.0])
SEEN = Y[~np.isnan(Y)]


@ppl.model
def normal(y, centre=0.0, width=2.0):
    mu = ppl.prior("mu", ppl.Normal(centre, width))
    ppl.observe("y", ppl.Normal(mu, ppl.prior("sigma", ppl.Uniform(0.3, 3))), y)


@functools.cache
def finished(sampler, *prior):
    model = normal(Y, *prior)
    trace = ppl.sample(model, sampler, seed=1, progress=False)
    return ppl.log_likelihood(model, ppl.predict(model, trace, seed=1))


def exact(y, quantity):
    """The posterior mean of a function of (mu, sigma), by quadrature."""
    mu, sigma = np.meshgrid(np.linspace(-3, 6, 200), np.linspace(0.3, 3, 200))
    weights = stats.norm(0, 2).pdf(mu) * stats.norm(mu, sigma).pdf(y[:, None, None]).prod(0)
    return np.average(quantity(mu, sigma), weights=weights)


@functools.cache
def exact_loo():
    return sum(
        np.log(exact(np.delete(SEEN, i), functools.partial(stats.norm.pdf, y)))
        for i, y in enumerate(SEEN)
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_tables(sampler, tmp_path):
    trace = finished(sampler)
    row = az.summary(trace, round_to="none").loc["mu"]
    assert abs(row["mean"] - exact(SEEN, lambda mu, sigma: mu)) < 4 * row["mcse_mean"]
    assert not az.diagnose(trace)
    loo = az.loo(trace)
    assert loo.n_data_points == len(SEEN)
    # By the delta method, LOO's Monte Carlo error is that of the sum of the relative weights.
    weights = np.exp(-trace["log_likelihood"]["y"].values)
    assert abs(loo.elpd - exact_loo()) < 4 * az.mcse((weights / weights.mean((0, 1))).sum(-1))
    ranks = az.compare({"wide": trace, "wrong": finished("nuts", -2.0, 0.3)})
    assert ranks.index.tolist() == ["wide", "wrong"]
    sensitivity = az.psense_summary(trace)
    assert sensitivity.loc["mu", "prior"] < 0.05 < sensitivity.loc["sigma", "likelihood"]
    trace.to_netcdf(tmp_path / "trace.nc")
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "trace.nc"), trace)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_the_pictures(sampler):
    plots = [az.plot_trace_dist, az.plot_pair, az.plot_forest, az.plot_ppc_dist]
    for plot in plots + [az.plot_energy] * (sampler == "nuts"):
        axes = plot(finished(sampler)).viz["figure"].item().axes
        lines = [line.get_ydata() for panel in axes for line in panel.lines]
        assert any(panel.lines or panel.collections for panel in axes)
        assert all(np.isfinite(np.asarray(y, float)).any() for y in lines)
        plt.close("all")


def test_counts_with_a_gap_are_checked_as_counts():
    @ppl.model
    def counts(y):
        ppl.observe("y", ppl.Poisson(ppl.prior("rate", ppl.HalfNormal(5))), y)

    model = counts([1, 4, np.nan, 2, 0, 3])
    trace = ppl.predict(model, ppl.sample(model, seed=1, progress=False), seed=1)
    assert trace["posterior_predictive"]["y"].dtype == np.int64
    (panel,) = az.plot_ppc_dist(trace, kind="ecdf").viz["figure"].item().axes
    assert np.isfinite(panel.lines[-1].get_xydata()).all()
    plt.close("all")


def test_a_missing_outcome_is_left_out_of_what_arviz_pairs():
    trace, model = finished("nuts"), normal(SEEN)
    without = trace.copy()
    without["observed_data"] = ppl.sample_prior(model, 1)["observed_data"]
    without["posterior_predictive"] = xr.Dataset(
        {"y": trace["all_posterior_predictive"]["y"][..., ~np.isnan(Y)]}
    ).assign_coords(y_dim_0=np.arange(len(SEEN)))
    without["log_likelihood"] = ppl.log_likelihood(model, trace, check=False)["log_likelihood"]
    np.testing.assert_allclose(az.loo_pit(trace)["y"], az.loo_pit(without)["y"])
    assert az.loo_score(trace) == pytest.approx(az.loo_score(without))
    assert az.loo_r2(trace, "y") == pytest.approx(az.loo_r2(without, "y"))
    again = ppl.predict(normal(Y), trace, seed=1)
    assert again.children.keys() == trace.children.keys()
    assert all(again[name].equals(group) for name, group in trace.children.items())


def test_missing_entries_of_tables_and_of_shared_axes_are_paired():
    @ppl.model
    def table(a, b, c):
        mu = ppl.prior("mu", ppl.Normal(0, 1))
        ppl.observe("a", ppl.Normal(mu + np.array([10, 20, 30]), 0.01), a, dims="row")
        ppl.observe("b", ppl.MvNormal(mu * np.ones(2), cov=np.eye(2)), b, dims=["row", "part"])
        ppl.observe("c", ppl.Normal(mu, 1), c)

    gaps = np.array([[0, 1], [np.nan, np.nan], [2, 3]])
    model = table([10, 20, np.nan], gaps, [[1, np.nan], [2, 3]])
    trace = ppl.log_likelihood(model, ppl.predict(model, ppl.sample(model, seed=1), seed=1))
    found = {name: x.values.tolist() for name, x in trace["observed_data"].items()}
    assert found == {"a": [10, 20], "b": [[0, 1], [2, 3]], "c": [1, 2, 3]}
    np.testing.assert_allclose(trace["posterior_predictive"]["a"][0, 0], [10, 20], atol=0.1)
    assert az.loo_pit(trace, ["a", "c"])["c"].shape == (3,)


def test_residual_r2_with_a_missing_outcome():
    @ppl.model
    def line(x, y):
        mu = ppl.deterministic("mu", ppl.prior("b", ppl.Normal(0, 1)) * x, dims="row")
        ppl.observe("y", ppl.Normal(mu, 1), y, dims="row")

    model = line(np.nan_to_num(Y).round(), Y)
    trace = ppl.log_likelihood(model, ppl.sample(model, seed=1))
    mu = trace["posterior"]["mu"].values[..., ~np.isnan(Y)]
    expected = np.mean(mu.var(-1) / (mu.var(-1) + (SEEN - mu).var(-1)))
    found = az.residual_r2(trace.sel(row=trace["observed_data"]["row"]), "mu", round_to="none")
    assert found.mean == pytest.approx(expected)
