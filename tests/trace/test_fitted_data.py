"""A trace holds the columns that its model uses, and nothing of the others."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import ppl

RNG = np.random.default_rng(0)
N = 12
NUMBERS = 7_000_123 + RNG.permutation(N)
NAMES = [f"Secret {letter}" for letter in "abcdefghijkl"]
COLUMNS = {"patient": NUMBERS, "dose": RNG.uniform(1, 2, N), "name": NAMES, "y": RNG.normal(size=N)}


def fit(model, **options):
    return ppl.sample(
        model, "mh", draws=3, tune=5, chains=1, seed=1, check=False, progress=False, **options
    )


def leaks(trace):
    """Whether the file has a name or a patient number, as an integer, a float or a digest."""
    content = bytes(trace.to_netcdf(engine="h5netcdf"))
    digests = json.loads(trace.attrs["settings"]).get("provenance", {}).get("columns", {})
    signs = [b"Secret", NUMBERS[0].tobytes(), np.float64(NUMBERS[0]).tobytes()]
    found = any(sign in content for sign in signs)
    return found or any(key.endswith(("patient", "name")) for key in digests)


def line(x, y):
    ppl.observe("y", ppl.Normal(ppl.deterministic("m", ppl.prior("b", ppl.Normal(0, 1)) * x), 1), y)


@dataclass
class Record:
    patient: np.ndarray
    dose: np.ndarray
    name: list
    y: np.ndarray

    def __getitem__(self, key):
        return getattr(self, key)


HOLDERS = {
    "pandas": pd.DataFrame,
    "indexed": lambda columns: pd.DataFrame(columns).set_index(["patient", "name"]),
    "series": lambda columns: dict(pd.DataFrame(columns).set_index("name").items()),
    "polars": pl.DataFrame,
    "dict": dict,
    "dataclass": lambda columns: Record(**columns),
    "records": lambda columns: pd.DataFrame(columns).astype({"name": "S9"}).to_records(index=False),
    "xarray": lambda columns: pd.DataFrame(columns).set_index("name").to_xarray(),
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_unused_columns_reach_no_group(holder, tmp_path, caplog):
    model = ppl.model(
        lambda data: line(np.log(data["dose"]) - np.log(data["dose"].max()), data["y"])
    )
    trace = fit(model(holder(COLUMNS)))
    trace.to_netcdf(tmp_path / "trace.nc")
    trace = xr.load_datatree(tmp_path / "trace.nc")
    new = model(holder({key: x[:2] for key, x in COLUMNS.items()} | {"dose": np.array([0.5, 1])}))
    tree = ppl.log_likelihood(new, ppl.predict(new, trace, var_names=["m", "y"]))
    exact = trace["posterior"]["b"].values[..., None] * np.log([0.5, 1] / COLUMNS["dose"].max())
    np.testing.assert_allclose(tree["predictions"]["m"], exact)
    assert not caplog.text
    assert not any(map(leaks, [trace, tree, ppl.sample_prior(model(holder(COLUMNS)), 2)]))


def test_a_column_that_is_named_only_to_drop_it_is_unused():
    @ppl.model
    def model(df):
        X = df.dropna().drop(columns=["patient", "name", "y"])
        line(X.to_numpy()[:, 0] + np.arange(len(X)), df.y)

    trace = fit(model(pd.DataFrame(COLUMNS | {"patient": np.sort(NUMBERS)})))
    assert not leaks(trace)
    np.testing.assert_array_equal(trace["constant_data"]["dose"], COLUMNS["dose"])


@pytest.mark.parametrize("column", ["name", "patient"])
def test_labels_that_var_names_leaves_out_are_not_kept(column):
    @ppl.model
    def model(df):
        who = ppl.index("who", df[column])
        line(df.dose + ppl.prior("a", ppl.Normal(0, 1), dims="who")[who], df.y)

    df = pd.DataFrame({key: np.resize(x, 2 * N) for key, x in COLUMNS.items()})
    assert leaks(fit(model(df)))
    assert not leaks(fit(model(df), var_names="b"))


DAYS = pd.date_range("2021-03-26", periods=N, tz="Europe/Oslo")
KINDS = {
    "zoned": (DAYS, lambda x: x.dt.hour + x.dt.day),
    "dates": (DAYS.date, lambda x: x.map(lambda day: day.weekday())),
    "periods": (DAYS.tz_localize(None).to_period("D"), lambda x: x.dt.day),
    "durations": (DAYS - DAYS[0], lambda x: x.dt.total_seconds() / 1e5),
    "text with gaps": (["a", None, "é"] * 4, lambda x: x.isna() + 2 * (x == "é")),
    "ordered": (
        pd.Categorical(list("cab") * 4, list("cba"), True),
        lambda x: (x > "c") + x.cat.codes,
    ),
    "bins": (pd.cut(np.arange(N), 3), lambda x: x.cat.codes),
    "nullable": (pd.array([1, None, 3] * 4), lambda x: x.fillna(2)),
    "truth": (pd.array([True, False] * 6), lambda x: ~x),
}


@pytest.mark.parametrize(("column", "feature"), KINDS.values(), ids=KINDS)
def test_columns_of_every_type_come_back_from_a_file(column, feature, tmp_path, caplog):
    model = ppl.model(lambda df: line(feature(df.x).to_numpy(float), df.y))
    df = pd.DataFrame({"x": column, "y": COLUMNS["y"]})
    fit(model(df)).to_netcdf(tmp_path / "trace.nc")
    trace = xr.load_datatree(tmp_path / "trace.nc")
    found = ppl.predict(model(df[4:9]), trace, var_names="m")["predictions"]["m"]
    np.testing.assert_allclose(found, trace["posterior"]["m"][..., 4:9])
    assert not caplog.text


def test_a_known_scale_costs_no_further_call():
    calls = []

    @ppl.model
    def measured(y, errors):
        calls.append(1)
        ppl.observe("y", ppl.Normal(ppl.prior("mu", ppl.Normal(0, 1)), errors), y)

    trace = fit(measured(COLUMNS["y"], COLUMNS["dose"]))
    assert len(calls) == 1
    np.testing.assert_array_equal(trace["constant_data"]["errors"], COLUMNS["dose"])


def test_codes_from_one_cost_no_further_call_and_a_shifted_copy_is_not_kept():
    calls = []

    @ppl.model
    def grouped(d):
        calls.append(d.pop("patient", None))
        a = ppl.prior("a", ppl.Normal(0, 1), shape=N)
        ppl.observe("y", ppl.Normal(a[d["code"] - 1], 1), d["y"])

    data = {"code": NUMBERS - NUMBERS.min() + 1, "y": COLUMNS["y"]}
    assert "code" in fit(grouped(data))["constant_data"]
    assert len(calls) == 1
    assert not leaks(fit(grouped(data | {"patient": NUMBERS})))


def test_a_wide_frame_costs_few_calls():
    calls = []

    @ppl.model
    def model(df):
        calls.append(None)
        X = df.drop(columns=["y", "patient"])
        b = ppl.prior("b", ppl.Normal(0, 1), shape=100)
        ppl.observe("y", ppl.Normal(((X - X.mean()) / X.std()) @ b, 1), df.y)

    df = pd.DataFrame(RNG.normal(size=(N, 100))).assign(patient=NUMBERS, y=COLUMNS["y"])
    assert not leaks(fit(model(df)))
    assert len(calls) <= 3


@pytest.mark.parametrize(
    ("feature", "why"),
    [
        (lambda df: df.dose - df.dose.mean(), "outside the function"),
        (lambda df: pd.factorize(df.name)[0], "may number the values of df.name"),
        (lambda df: (df.day - df.day.min()).dt.days, "from the fitted df.day"),
        (lambda df: df.dose / df.dose.max() + (df.name == NAMES[5]), None),
    ],
)
def test_format_1_is_joined_from_the_columns_that_it_has(feature, why):
    model = ppl.model(lambda df: line(np.asarray(feature(df), float), df.y))
    df = pd.DataFrame(COLUMNS | {"day": DAYS.tz_localize(None)})
    trace = fit(model(df)).drop_nodes("fitted_data")
    if why:
        with pytest.raises(ppl.ModelError, match=why):
            ppl.predict(model(df[4:7]), trace)
    else:
        found = ppl.predict(model(df[4:7]), trace, var_names="m")["predictions"]["m"]
        np.testing.assert_allclose(found, trace["posterior"]["m"][..., 4:7])


def test_a_trace_without_its_data_still_predicts_and_says_so(caplog):
    model = ppl.model(lambda x, y=None: line(x, y))
    trace = fit(model(COLUMNS["dose"], COLUMNS["y"])).drop_nodes(
        ["fitted_data", "constant_data", "observed_data"]
    )
    found = ppl.predict(model([1.0]), trace, var_names="m")["predictions"]["m"]
    np.testing.assert_allclose(found[..., 0], trace["posterior"]["b"])
    assert "not checked" in caplog.text


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_column_with_infinite_ends_is_kept_without_a_warning():
    @ppl.model
    def censored(lower, upper):
        rate = ppl.prior("rate", ppl.HalfNormal(1))
        ppl.observe("t", ppl.Exponential(rate=rate), ppl.Between(lower, upper))

    model = censored(np.arange(5.0), np.array([1, np.inf, np.inf, 5, np.inf]))
    assert ppl.predict(model, fit(model))["posterior_predictive"]["t"].shape == (1, 3, 5)
