"""Data as users hold it gives the answer of a clean float array, or an error that says why."""

import operator
from collections import OrderedDict, namedtuple
from dataclasses import make_dataclass

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import stats

import ppl

X, Y = np.array([200.0, 3, 120, 0]), np.array([1.0, 0, 100, 7])
KINDS = {
    "list": lambda v: v.tolist(),
    "uint8": lambda v: v.astype(np.uint8),
    "int16": lambda v: v.astype(np.int16),
    "uint64": lambda v: v.astype(np.uint64),
    "float16": lambda v: v.astype(np.float16),
    "float32": lambda v: v.astype(np.float32),
    "big-endian": lambda v: v.astype(">f8"),
    "objects": lambda v: v.astype(object),
    "strided": lambda v: np.repeat(v[::-1], 2)[::-2],
    "masked": lambda v: np.ma.array(v.astype(np.uint8)),
    "Series": lambda v: pd.Series(v, list("wxyz"), np.uint8),
    "Index": lambda v: pd.Index(v.astype(np.uint8)),
    "nullable": lambda v: pd.Series(v, dtype="UInt8"),
    "nullable float": lambda v: pd.Series(v, dtype="Float32"),
    "extension array": lambda v: pd.array(v, dtype="UInt8"),
    "polars": lambda v: pl.Series(v).cast(pl.UInt8),
    "polars uint64": lambda v: pl.Series(v).cast(pl.UInt64),
    "polars float32": lambda v: pl.Series(v).cast(pl.Float32),
    "xarray": lambda v: xr.DataArray(v.astype(np.uint8), dims="row"),
}


@ppl.model
def curve(x, y):
    """Its arithmetic on data wraps round in small integers, and rounds in float32."""
    b = ppl.prior("b", ppl.Normal(0, 1))
    ppl.observe("y", ppl.Normal(x * x / 7 * b + b * (y - x) - (2 * x + b), 3), y)


@ppl.model
def line(x, y):
    b = ppl.prior("b", ppl.Normal(0, 1))
    ppl.observe("y", ppl.Normal(x * b + b * x, 1), y)


def expected(x=X, y=Y, b=0.01):
    return pytest.approx(
        stats.norm(x * x / 7 * b + b * (y - x) - (2 * x + b), 3).logpdf(y).sum(), rel=1e-13
    )


@pytest.mark.parametrize("kind", KINDS)
def test_columns(kind):
    assert curve(KINDS[kind](X), KINDS[kind](Y)).log_likelihood({"b": 0.01}) == expected()


@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        lambda v: v.astype(bool),
        lambda v: pd.Series(v, dtype="boolean"),
        lambda v: pd.Series(pd.Categorical(v, [1, 0])),
        lambda v: pd.Categorical(v, [1, 0]),
        lambda v: pl.Series(v > 0),
    ],
)
def test_booleans_and_categories(convert):
    x, y = np.array([1.0, 0, 1]), np.array([0.0, 0, 1])
    assert line(convert(x), convert(y)).logp({"b": 0.3}) == line(x, y).logp({"b": 0.3})


TABLES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "dict": dict,
    "ordered dict": OrderedDict,
    "named tuple": lambda columns: namedtuple("Table", columns)(**columns),
    "dataclass": lambda columns: make_dataclass("Table", columns, frozen=True)(**columns),
    "xarray": lambda columns: xr.Dataset({k: ("row", v) for k, v in columns.items()}),
    "records": lambda columns: np.rec.fromarrays(columns.values(), names=list(columns)),
}


@pytest.mark.parametrize("kind", TABLES)
def test_tables(kind):
    table = TABLES[kind]({"x": X.astype(np.uint8), "y": Y.astype(np.uint8)})
    get = getattr if kind in ("named tuple", "dataclass") else operator.getitem
    model = ppl.model(lambda table: curve.__wrapped__(get(table, "x"), get(table, "y")))(table)
    assert model.log_likelihood({"b": 0.01}) == expected()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_frame_times_coefficients(frame):
    @ppl.model
    def model(df):
        beta = ppl.prior("beta", ppl.Normal(0, 1), shape=2)
        ppl.factor("f", df[["u", "v"]] @ beta)

    before = pd.DataFrame.__matmul__
    slopes = model(frame({"v": X, "u": Y > 1})).grad({"beta": [0, 0]})["beta"]
    np.testing.assert_allclose(slopes, [2, X.sum()])
    assert pd.DataFrame.__matmul__ is before


@pytest.mark.parametrize(
    "convert", [np.array, list, pd.Series, pd.array, xr.DataArray, np.ma.array]
)
def test_changing_the_data_later_does_not_change_the_model(convert):
    x, y = convert(X.copy()), convert(Y.copy())
    model = curve(x, y)
    x[0] = y[0] = 5
    assert model.log_likelihood({"b": 0.01}) == expected()
    np.testing.assert_array_equal(model.constant_data["x"], X)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (pd.Series(X, [3, 2, 1, 0]), pd.Series(Y), "indexes that disagree"),
        (pd.Series(X, [1, 2, 3, 4]), pd.Series(Y), "indexes that disagree"),
        (xr.DataArray(X, {"t": [1, 0, 2, 3]}), xr.DataArray(Y, {"t": [0, 1, 2, 3]}), "disagree"),
        (xr.DataArray(X, dims="row"), xr.DataArray(Y, dims="column"), "pairs the dimensions"),
        (pd.Series(["1", "2", "3", "4"]), Y, "'1', a str"),
        (X, pl.Series(["1", "2", "3", "4"]), r"y\[0\] is '1', a str"),
        (pd.Series([1, None, 3, 4], dtype="Int64"), Y, r"NaN in it: x\[1\]"),
        (pl.Series([1, None, 3, 4]), Y, r"NaN in it: x\[1\]"),
        (np.ma.masked_equal(X, 3), Y, r"NaN in it: x\[1\]"),
        (np.arange(4).astype("datetime64[D]"), Y, "datetime64"),
        (pd.DataFrame({"x": X}), Y, r"shape \(4,\).*\(4, 1\)"),
    ],
)
def test_data_that_is_refused(x, y, message):
    with pytest.raises(ppl.ModelError, match=message):
        line(x, y)


def test_a_shuffled_frame_is_fine():
    frame = pd.DataFrame({"x": X, "y": Y}).iloc[[2, 0, 3, 1]]
    assert curve(frame.x, frame.y).log_likelihood({"b": 0.01}) == expected()


def test_xarray_data_is_put_in_the_order_of_its_dims():
    @ppl.model
    def model(y):
        mean = ppl.prior("mean", ppl.Flat(), shape=(2, 2))
        ppl.observe("y", ppl.Normal(mean, 1), y, dims=("row", "column"))

    y = xr.DataArray([[1, 2], [3, 4]], dims=("column", "row"))
    np.testing.assert_allclose(model(y).grad({"mean": 0})["mean"], [[1, 3], [2, 4]])
