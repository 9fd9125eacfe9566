"""Dimensions of equal length are not mistaken for each other, and correct models are left alone."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppl

N = ppl.Normal(0, 1)
SITES, YEARS, BOTH = ["p", "q", "r"], [2019, 2020, 2021], ("site", "year")
Y = np.arange(9.0).reshape(3, 3)
TABLE = xr.DataArray(Y, {"site": SITES, "year": YEARS})
FRAME = pd.DataFrame(Y, SITES, YEARS)
AREA = pd.Series([1.0, 5, 2], SITES)


def built(statements):
    @ppl.model
    def model():
        ppl.dim("site", SITES)
        ppl.dim("year", YEARS)
        statements(SimpleNamespace(a=unknown("a", "site"), b=unknown("b", "year")))

    return model()


def unknown(name="m", dims=BOTH, dist=N):
    return ppl.prior(name, dist, dims=dims)


def record(value, dims=BOTH):
    ppl.deterministic("d", value, dims=dims)


def observe(mean, data=Y, dims=BOTH):
    ppl.observe("y", ppl.Normal(mean, 1), data, dims=dims)


def rows(site, year):
    return ppl.index("site", list(site)), ppl.index("year", [YEARS[i] for i in year])


WRONG = {
    "transposed": lambda u: record(u.a[:, None] + u.b, BOTH[::-1]),
    "transposed unknown": lambda u: record(unknown().T),
    "no new axis": lambda u: observe(u.a + u.b),
    "along the wrong axis": lambda u: observe(np.exp(u.a)),
    "to predict": lambda u: observe(u.a, None),
    "with gaps": lambda u: observe(u.a, np.where(Y > 6, np.nan, Y)),
    "against a matrix": lambda u: record(unknown() + u.a, None),
    "prior": lambda u: unknown(dist=ppl.Normal(u.a, 1)),
    "factor": lambda u: ppl.factor("f", unknown() * u.a),
    "wrong sum": lambda u: record(unknown().sum(0), "site"),
    "wrong slice": lambda u: record(unknown()[0], "site"),
    "no keepdims": lambda u: record((m := unknown()) - m.mean(1)),
    "wrong product": lambda u: record(unknown() @ u.a, None),
    "xarray outcome": lambda u: observe(u.a[:, None] + u.b, TABLE.T, None),
    "xarray predictor": lambda u: observe(u.b * TABLE.T),
    "xarray without labels": lambda u: record(u.a * xr.DataArray(Y, dims=BOTH), None),
    "frame": lambda u: observe(0, FRAME.T),
    "series": lambda u: observe(AREA * ppl.prior("c", N)),
    "long table": lambda u: (rows("ppqr", [0, 1, 2, 2]), record(u.a + u.b, "site")),
    "components": lambda u: ppl.observe(
        "y", ppl.Categorical(logits=u.b[:, None] * unknown().T), [0, 1, 2], dims="site"
    ),
    "location": lambda u: unknown(dist=ppl.MvNormal(u.a, cov=np.eye(3))),
    "running sum": lambda u: observe(np.cumsum(u.a)),
    "running sum of a table": lambda u: record(unknown().cumsum(1), BOTH[::-1]),
    "short sum": lambda u: record(np.prod(unknown(), 0), "site"),
    "linear system": lambda u: record(np.linalg.solve(unknown(), u.b), "year"),
    "event": lambda u: ppl.observe("y", ppl.Multinomial(1, ppl.softmax(u.a)), np.eye(3), dims=BOTH),
}


@pytest.mark.parametrize("statements", WRONG.values(), ids=WRONG)
def test_crossed_dimensions_on_one_axis_are_refused(statements):
    with pytest.raises(
        ppl.ModelError, match=r"^[dfmy]\b.* pairs .*'(site|year)' and '(site|year)'"
    ):
        built(statements)


def covariance(u, labels):
    if labels is not None:
        ppl.dim("other", labels)
    dims = ("site", "other")
    corr = ppl.prior("corr", N, shape=(3, 3), dims=dims)
    record(u.a[:, None] * (corr + corr.T) * u.a, dims)


def one_row_each(u):
    site, year = rows("pqr", [0, 1, 2])
    observe(u.a[site] + np.take(u.b, year) + unknown()[site, year], Y[0], "site")


def one_to_one(u):
    ppl.dim("manager", ["Ann", "Bo", "Cy"])
    observe(u.a + unknown("skill", "manager"), AREA, "manager")


class Chain(ppl.Distribution):
    event_ndim = 1

    def __init__(self, start):
        self.start = start

    def logp(self, x):
        return self.start[np.asarray(x, int)[0]]


RIGHT = {
    "a density that needs numbers": lambda u: ppl.observe("y", Chain(u.a), [0, 1, 2], dims="site"),
    "outer": lambda u: observe(u.a[:, None] + u.b),
    "transposed": lambda u: record((u.a[:, None] + u.b).T + unknown().T, BOTH[::-1]),
    "sums": lambda u: record((m := unknown()).sum(1) + m @ u.b + m[:, 0] + u.a, "site"),
    "keepdims": lambda u: record(ppl.softmax(m := unknown()) - m.mean(1, keepdims=True)),
    "einsum": lambda u: record(np.einsum("sy,s->y", unknown(), u.a), "year"),
    "diagonal": lambda u: record(np.diag(unknown()) + u.a, "site"),
    "xarray by name": lambda u: observe(u.a[:, None] + u.b, TABLE.T),
    "frame": lambda u: observe(u.a[:, None] * FRAME + u.b, FRAME),
    "equal arrays": lambda u: observe((u.a * (AREA * 0 + 2))[:, None] + u.b * np.full(3, 2)),
    "equal indicators": lambda u: observe(
        (u.a * pd.Series([0, 0, 1], SITES))[:, None] + u.b * np.array([0, 0, 1])
    ),
    "categories": lambda u: ppl.observe(
        "y", ppl.Categorical(logits=unknown() + u.b), [0, 1, 2], dims="site"
    ),
    "mixture": lambda u: ppl.observe(
        "y",
        ppl.Mixture(ppl.softmax(u.a), ppl.MvNormal(unknown(), cov=np.eye(3))),
        Y[0],
        dims="year",
    ),
    "the same labels": lambda u: covariance(u, SITES),
    "no labels": lambda u: covariance(u, None),
    "a square": lambda u: (
        ppl.dim("other", ["p_", "q_", "r_"]),
        record((m := unknown()) @ m.T, ("site", "other")),
    ),
    "a linear system": lambda u: record(np.linalg.solve(unknown(), u.a), "year"),
    "a dot of scalars": lambda u: record(np.dot(u.a[0], u.b[0]), None),
    "a running sum": lambda u: observe(u.a[:, None] + np.cumsum(u.b)),
    "one row each": one_row_each,
    "one to one": one_to_one,
    "on purpose": lambda u: observe(u.a[np.arange(3)]),
}


@pytest.mark.parametrize("statements", RIGHT.values(), ids=RIGHT)
def test_correct_models_are_not_refused(statements):
    assert built(statements).variables.keys() & {"d", "y"}


@pytest.mark.parametrize(
    "mean",
    [
        lambda u, site, year: u.a[year],
        lambda u, site, year: np.take(2 * u.b, site),
        lambda u, site, year: unknown()[year, site],
        lambda u, site, year: unknown()[..., site].sum(0),
    ],
)
def test_the_codes_of_another_dimension_are_refused(mean):
    with pytest.raises(ppl.ModelError, match=r"indexed along '(site|year)' by the codes of"):
        built(lambda u: observe(mean(u, *rows("ppqr", [0, 1, 2, 2])), np.zeros(4), None))


SHUFFLED = ["r", "p", "q"]
GROUPS = pd.DataFrame({"name": SHUFFLED, "area": [2.5, 1, 5]})
COVARIANCE = pd.DataFrame([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]], SHUFFLED, SHUFFLED)


def by_group(location, data, declared=None):
    @ppl.model
    def model(data):
        if declared:
            ppl.dim("site", declared)
        site = ppl.index("site", list("ppqqrr"))
        observe(unknown("a", "site", location(data))[site], np.zeros(6), None)

    return model(data)


def correlated(matrix):
    return ppl.MvNormal(np.zeros(3), chol=np.linalg.cholesky(matrix))


@pytest.mark.parametrize(
    ("law", "data", "declared"),
    [
        (lambda x: ppl.Normal(x.area, 1), GROUPS, SHUFFLED),
        (lambda x: ppl.Normal(x, 1), AREA.set_axis(["q", "r", "s"]), None),
        (correlated, COVARIANCE, SHUFFLED),
        (correlated, xr.DataArray(COVARIANCE), SHUFFLED),
    ],
)
def test_data_whose_labels_disagree_with_the_groups_is_refused(law, data, declared):
    with pytest.raises(ppl.ModelError, match=r"pairs the labels of|in another order"):
        by_group(law, data)
    if declared:
        assert list(by_group(law, data, declared).coords["site"].values) == declared


def test_a_table_in_order_may_name_the_groups_again_in_another_column():
    table = GROUPS.assign(upstream=["p", "q", "r"])
    model = by_group(lambda x: ppl.Normal(x.area, 1), table, SHUFFLED)
    np.testing.assert_array_equal(model.unknowns["a"].dist.loc, GROUPS.area)


def test_a_column_named_as_the_dimension_must_be_in_order_whatever_the_others_are():
    table = GROUPS.rename(columns={"name": "site"}).assign(upstream=SITES)
    with pytest.raises(ppl.ModelError, match="pairs the labels of"):
        by_group(lambda x: ppl.Normal(x.area, 1), table)


def test_data_that_is_put_in_order_inside_the_function_is_accepted():
    model = by_group(lambda x: ppl.Normal(x.set_index("name").area.loc[SITES], 1), GROUPS)
    np.testing.assert_array_equal(model.unknowns["a"].dist.loc, [1, 5, 2.5])
    model = by_group(lambda x: correlated(np.sqrt(x**2).loc[SITES, SITES]), COVARIANCE)
    assert model.unknowns["a"].dist.parameters["chol"].value[2, 0] == 0.5


@pytest.mark.parametrize(
    "matrix", [np.linalg.cholesky(COVARIANCE), np.eye(3)[[1, 2, 0]], np.arange(9.0).reshape(3, 3)]
)
def test_an_asymmetric_matrix_without_labels_needs_a_known_order(matrix):
    @ppl.model
    def model(links, order=()):
        if order:
            ppl.dim("site", order)
        site = ppl.index("site", SHUFFLED * 2)
        observe((links @ unknown("z", "site"))[site] + (later if order else 0), np.zeros(6), None)

    with pytest.raises(ppl.ModelError, match="links has no labels"):
        model(matrix)
    later = 0  # until here its cell was empty
    assert model(matrix, SHUFFLED).unknowns["z"].shape == (3,)
