"""Traces of other releases. The first release saved the files: never make them again."""

import json
import shutil
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from released_models import COUNTS, DOSE, PLOTS, RESPONSE, change, farms, line
from scipy import special, stats

import ppl

PATH = Path(__file__).parent / "data" / "format_1.nc"
DAYS = pd.date_range("2021-10-30", periods=3, tz="Europe/Zurich")


@ppl.model
def towns(day, town, y=None):
    ppl.dim("day", day)
    town = ppl.index("town", town)
    level = ppl.prior("level", ppl.Normal(0, 1), dims="town")
    ppl.observe("y", ppl.Normal(level[town], 1), y, dims="day")


def test_it_opens_whole():
    trace = xr.load_datatree(PATH)
    shapes = {
        name: {key: x.shape for key, x in group.data_vars.items()}
        for name, group in trace.children.items()
    }
    assert shapes == {
        "posterior": {"level": (2, 8, 2)},
        "sample_stats": {"accepted": (2, 8), "n_steps": (2, 8)},
        "observed_data": {"y": (3,)},
        "constant_data": {"town_index": (3,)},
        "sampler_state": {"layout": (724,), "content": (256,)},
    }
    assert trace["posterior"]["town"].values.tolist() == ["Zürich", "東京"]
    day = trace["observed_data"]["day"]
    assert (day.to_index().tz_localize("UTC").tz_convert(day.attrs["time_zone"]) == DAYS).all()
    np.testing.assert_array_equal(trace["observed_data"]["y"], [1, 2, np.nan])
    assert trace.attrs["format_version"] == 1
    assert json.loads(trace.attrs["settings"])["seed"] == 2**70
    means = az.summary(trace, kind="stats", round_to="none")["mean"]
    assert means.tolist() == pytest.approx([0.343655696, 0.894677278])


def test_it_serves_for_new_data():
    trace = xr.load_datatree(PATH)
    found = ppl.log_likelihood(towns(DAYS[:1], ["東京"], [0.5]), trace)["log_likelihood"]["y"]
    exact = stats.norm(trace["posterior"]["level"][..., 1:], 1).logpdf(0.5)
    np.testing.assert_allclose(found, exact)


QUIET = {"progress": False, "check": False}


def mean_of_tau():
    tau = np.linspace(0.005, 10, 1000)
    together = PLOTS["farm"].to_numpy()[:, None] == PLOTS["farm"].to_numpy()
    laws = [stats.multivariate_normal(cov=np.eye(12) + t**2 * together) for t in tau]
    weights = stats.halfnorm.pdf(tau, scale=2) * [law.pdf(PLOTS["crop"]) for law in laws]
    return np.average(tau, weights=weights)


def mean_of_year():
    def evidence(counts):
        return special.gammaln(2 + counts.sum()) - (2 + counts.sum()) * np.log(1 + counts.size)

    logs = [evidence(COUNTS[:year]) + evidence(COUNTS[year:]) for year in range(10)]
    return special.softmax(logs) @ np.arange(10)


def mean_of_slope():
    return 4 * DOSE @ RESPONSE / (4 * DOSE @ DOSE + 1 / 9)


# The model, the draws that each of two chains has, a variable, and its posterior mean.
RELEASED = {
    "nuts": (farms(PLOTS), 20, "tau", mean_of_tau),
    "gibbs": (change(COUNTS), 20, "year", mean_of_year),
    "mh": (line(DOSE, RESPONSE), 20, "slope", mean_of_slope),
    "checkpoint": (farms(PLOTS), 278, "tau", mean_of_tau),
    "some_names": (farms(PLOTS), 20, "tau", mean_of_tau),
}


def released(name):
    return xr.load_datatree(PATH.with_name(f"format_1_{name}.nc"))


@pytest.mark.parametrize("name", ["nuts", "gibbs", "mh", "checkpoint"])
def test_a_released_trace_opens_whole_and_predicts(name):
    model, count, *_ = RELEASED[name]
    trace, (outcome,) = released(name), model.observed.values()
    assert {"posterior", "observed_data", "sampler_state"} <= trace.children.keys()
    for key in [*model.unknowns, *model.deterministics]:
        assert trace["posterior"][key].shape == (2, count, *model.variables[key].shape)
    np.testing.assert_array_equal(trace["observed_data"][outcome.name], outcome.data)
    assert np.isfinite(az.summary(trace, kind="stats", round_to="none")["mean"]).all()
    found = ppl.predict(model, trace, seed=1)["posterior_predictive"][outcome.name]
    assert found.shape == (2, count, *outcome.shape)


def test_a_released_trace_predicts_new_rows():
    trace, farm = released("nuts"), list("dcba") * 10
    new = farms(pd.DataFrame({"farm": farm, "crop": np.nan}))
    found = ppl.predict(new, trace, seed=1)["posterior_predictive"]["crop"].values
    noise = found - trace["posterior"]["effect"].sel(farm=farm).values
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-4


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_trace_keeps_its_draws_and_warms_up_again(name, caplog, tmp_path):
    model, count, variable, truth = RELEASED[name]
    old = released(name)
    trace = ppl.sample(model, resume=old, draws=1000, **QUIET)
    assert "warms up again" in caplog.text
    for group in {"posterior", "sample_stats"} & old.children.keys():
        for key, values in old[group].data_vars.items():
            np.testing.assert_array_equal(trace[group][key][:, :count], values)
    new = trace["posterior"][variable].values[:, count:]
    assert new.shape == (2, 1000)
    assert abs(new.mean() - truth()) < 4 * az.mcse(new.astype(float))
    caplog.clear()
    trace.to_netcdf(tmp_path / "longer.nc")
    again = ppl.sample(model, resume=tmp_path / "longer.nc", draws=5, **QUIET)
    assert again["posterior"].sizes["draw"] == count + 1005
    assert "warms up again" not in caplog.text


def test_a_released_checkpoint_is_finished_in_place(tmp_path):
    path = shutil.copy(PATH.with_name("format_1_checkpoint.nc"), tmp_path)
    trace = ppl.sample(farms(PLOTS), seed=1, checkpoint=path, resume=path, **QUIET)
    assert trace["posterior"].sizes["draw"] == 1000
    assert xr.load_datatree(path)["posterior"].equals(trace["posterior"])


def test_chains_start_again_where_they_were_with_other_statistics():
    def mh(chain):
        while True:
            yield chain.start, {"flag": True, "size": 2}

    old = released("mh")
    trace = ppl.sample(line(DOSE, RESPONSE), mh, resume=old, draws=3, **QUIET)
    np.testing.assert_allclose(trace["posterior"]["slope"][:, -1], old["posterior"]["slope"][:, -1])
    found = trace["sample_stats"].isel(chain=0)
    assert found["flag"].values.tolist() == [False] * 20 + [True] * 3
    np.testing.assert_array_equal(found["size"], [np.nan] * 20 + [2] * 3)
    assert np.isnan(found["n_steps"][20:]).all()


def test_a_released_trace_refuses_another_model():
    @ppl.model
    def wider(dose, response):
        slope = ppl.prior("slope", ppl.Normal(0, 4))
        ppl.observe("response", ppl.Normal(slope * dose, 0.5), response)

    cases = [
        ("nuts", farms(PLOTS, 2.0), "the argument noise"),
        ("nuts", farms(PLOTS.assign(crop=PLOTS["crop"] + 0.01)), "the data of crop"),
        ("nuts", farms(PLOTS.assign(farm=list("aabbbbcccddd"))), "the argument plots.farm"),
        ("nuts", change(COUNTS), "the distribution of tau"),
        ("mh", line(2 * DOSE, RESPONSE), "the argument dose"),
    ]
    if sys.version_info[:2] == (3, 12):  # a digest of code holds for one version of Python
        cases.append(("mh", wider(DOSE, RESPONSE), "the code of wider"))
    for name, model, why in cases:
        with pytest.raises(ppl.ModelError, match=f"{why} has changed"):
            ppl.sample(model, resume=released(name))


def test_a_later_release_sees_a_changed_global_but_not_a_changed_graph(caplog):
    scale = 1.0

    @ppl.model
    def spread():
        ppl.prior("x", ppl.Normal(0, scale))

    trace = ppl.sample(spread(), "mh", draws=5, **QUIET)
    settings = json.loads(trace.attrs["settings"])
    settings["versions"]["ppl"], settings["fingerprint"] = "0.0.1", "of another graph"
    trace.attrs["settings"] = json.dumps(settings)
    assert ppl.sample(spread(), resume=trace, draws=5, **QUIET)["posterior"].sizes["draw"] == 10
    assert "warms up again" in caplog.text
    scale = 1.5
    with pytest.raises(ppl.ModelError, match="the value of x at the first draw"):
        ppl.sample(spread(), resume=trace)
