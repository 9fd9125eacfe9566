"""Code whose meaning on numbers rests on labels or on shared memory is refused, and no other."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import ppl

VALUES = np.array([30.0, 20, 11])
DATA = {
    "shuffled": pd.Series(VALUES, index=[2, 1, 0]),
    "plain": pd.Series(VALUES + 1),
    "frame": pd.DataFrame({"p": [1.0, 2, 7], "q": [3.0, 4, 9]}),
    "long": pd.DataFrame(np.sqrt(np.arange(200)).reshape(100, 2), index=np.arange(100)[::-1]),
    "numbered": pd.DataFrame([[1.0, 2], [3, 5]]),
    "column": pl.Series(VALUES + 2),
    "table": pl.DataFrame({"p": [1.0, 5], "q": [3.0, 8]}),
    "cube": xr.DataArray([[1.0, 2], [3, 6]], dims=("u", "v")),
    "labelled": xr.DataArray(VALUES + 3, coords={"t": [2, 1, 0]}),
}


def on_numbers(function):
    return np.asarray(function(1.5), float)


def on_unknowns(function):
    @ppl.model
    def model():
        ppl.deterministic("d", function(ppl.prior("b", ppl.Flat())))

    built = model()
    point = {built.unknowns["b"].value: 1.5}
    return ppl.graph.evaluate([built.deterministics["d"].value], point)[0]


def of(code):
    return eval(f"lambda b: {code}", {"np": np, **DATA})


@pytest.mark.parametrize(
    ("code", "fix", "mended"),
    [
        ("(b * shuffled)[[0, 2]]", "np.take", "np.take(b * shuffled, [2, 0], axis=0)"),
        ("np.exp(shuffled / b)[0]", "np.take", "np.take(np.exp(shuffled / b), 2, axis=0)"),
        ("(long @ np.stack([b, b]))[3]", "np.take", "np.take(long @ np.stack([b, b]), 96, axis=0)"),
        ("(b * numbered)[0]", "np.take", "np.take(b * numbered, 0, axis=1)"),
        ("(b * plain).std()", "ddof=1", "(b * plain).std(ddof=1)"),
        ("(b + plain)[1:].var()", "ddof=1", "(b + plain)[1:].var(ddof=1)"),
        ("(long @ np.stack([b, b])).var()", "ddof=1", "(long @ np.stack([b, b])).var(ddof=1)"),
        ("(column * b).std()", "ddof=1", "(column * b).std(ddof=1)"),
        ("(b * frame).sum()", "axis=0", "(b * frame).sum(axis=0)"),
        ("(frame - b).T.mean()", "axis=0", "(frame - b).T.mean(axis=0)"),
        ("(b * frame).cumsum()", "axis=0", "(b * frame).cumsum(axis=0)"),
        ("(b * cube).cumsum()", "to_numpy", "(b * cube).cumsum(0).cumsum(1)"),
        ("(b * cube)[[0, 1], [1, 0]]", "to_numpy", "(b * cube.to_numpy())[np.ix_([0, 1], [1, 0])]"),
        ("cube @ (b * cube)", "to_numpy", "np.sum(b * cube * cube)"),
        ("(b * cube).dot(cube[:, 0])", "to_numpy", "(b * cube.to_numpy().T) @ cube[:, 0]"),
        ("(table * b).max()", "axis=0", "(table.to_numpy() * b).max(axis=0, keepdims=True)"),
    ],
)
def test_what_a_table_reads_otherwise_is_refused_with_a_fix_that_works(code, fix, mended):
    with pytest.raises(ppl.ModelError, match=fix):
        on_unknowns(of(code))
    np.testing.assert_allclose(on_unknowns(of(mended)), on_numbers(of(code)), strict=True)


@pytest.mark.parametrize(
    "code",
    [
        "(b * plain)[[2, 0]]",
        "(b * shuffled)[1:]",
        "(b * shuffled)[1]",
        "(b * shuffled)[shuffled > 15]",
        "[x for x in b * shuffled]",
        "(b * shuffled.to_numpy())[0]",
        "np.where(shuffled > 15, b, 0)[0]",
        "np.std(b * plain)",
        "(b * plain).sum()",
        "(b * frame).sum(axis=1)",
        "(b * column)[0]",
        "(b * cube).sum()",
        "cube @ (b * cube[0])",
        "(b * labelled)[0]",
        "(b * labelled).std()",
    ],
)
def test_what_all_read_alike_is_allowed(code):
    np.testing.assert_allclose(on_unknowns(of(code)), on_numbers(of(code)), strict=True)


def add(total, b):
    total += b
    return total


def by_a_helper(b):
    mu = b * VALUES
    add(mu, b)
    return mu


def by_another_name(b):
    base = b * VALUES
    eta = base
    eta *= 2
    return eta - base


def by_a_list(b):
    state, states = b * VALUES, []
    for _ in range(3):
        states.append(state)
        state -= 1
    return np.stack(states)


@pytest.mark.parametrize("function", [by_a_helper, by_another_name, by_a_list])
def test_a_change_that_numpy_would_share_is_refused(function):
    with pytest.raises(ppl.ModelError, match=r"a = a \+ b"):
        on_unknowns(function)


def accumulated(b):
    mu = b * VALUES
    spread = np.sqrt(mu)
    mu += b
    mu /= 2
    return mu + spread


def returned(b):
    mu = b * VALUES
    mu = add(mu, b)
    return add(mu, 1)


def scalar(b):
    total = b
    total += 1
    return total * b


@pytest.mark.parametrize("function", [accumulated, returned, scalar])
def test_a_change_that_nothing_else_sees_is_allowed(function):
    np.testing.assert_allclose(on_unknowns(function), on_numbers(function))
