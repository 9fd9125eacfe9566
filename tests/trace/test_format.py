"""A trace of format 1, saved by the first release. Never make the file again: it must open."""

import json
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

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
