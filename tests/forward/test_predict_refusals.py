"""The silent mistakes of prediction are refused, and their harmless neighbours are not."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import ppl

RNG = np.random.default_rng(0)


def fit(model):
    return ppl.sample(model, draws=5, tune=20, chains=2, seed=1, check=False, progress=False)


def means(model, trace):
    return ppl.predict(model, trace, var_names="m")["predictions"]["m"].values


def right_or_refused(model, trace, feature, old, new, why):
    """New rows get what they would have after the fitted ones, if those stay as they were."""
    both = np.asarray(feature(pd.concat([old, new], ignore_index=True)))
    before, posterior = np.asarray(feature(old)), trace["posterior"]
    a = posterior["a" if "a" in posterior else "b"].values
    applies = both.shape[1:] == before.shape[1:] and np.allclose(both[: len(old)], before)
    if not applies or (a.ndim == 3 and both.ndim == 1 and both.max() >= a.shape[2]):
        with pytest.raises(ppl.ModelError, match=why):
            ppl.predict(model(new), trace)
        return
    x = both[len(old) :]
    exact = a[..., None] * x if a.ndim == 2 else a @ x.T if x.ndim > 1 else a[..., x]
    np.testing.assert_allclose(means(model(new), trace), exact)


def frame(n):
    return pd.DataFrame(
        {
            "x": RNG.uniform(1, 3, n),
            "k": RNG.integers(1, 9, n),
            "g": np.resize(list("abc"), n),
            "day": pd.date_range("2020-01-01", periods=n)
            + pd.Timedelta(days=int(RNG.integers(99))),
            "y": RNG.normal(size=n),
        }
    )


def regression(feature):
    @ppl.model
    def model(df):
        x = np.asarray(feature(df), float)
        m = ppl.deterministic("m", ppl.prior("b", ppl.Normal(0, 1)) * x)
        ppl.observe("y", ppl.Normal(m, 1), df["y"])

    return model


OLD = frame(12)
FORECAST = pd.concat(
    [OLD, frame(3).assign(x=[0.5, 7, 9], k=[0, 20, 30], y=np.nan)], ignore_index=True
)
SCALED = {
    "centred": lambda df: df.x - df.x.mean(),
    "z-score": lambda df: (df.x.values - np.mean(df.x.values)) / (np.std(df.x.values) + 1e-9),
    "length": lambda df: df.x / len(df),
    "maximum": lambda df: df.k / df.k.max(),
    "minimum": lambda df: np.log(df.x) - np.log(df.x).min(),
    "rank": lambda df: df.x.rank(),
    "median": lambda df: df.x - df.x.median(),
    "within groups": lambda df: df.x - df.groupby("g").x.transform("mean"),
}
HARMLESS = {
    "plain": lambda df: np.log(df.x) + df.k,
    "lag": lambda df: df.x.shift(1).fillna(0),
    "running sum": lambda df: df.x.cumsum(),
    "rolling mean": lambda df: df.x.rolling(3, min_periods=1).mean(),
    "trend": lambda df: np.arange(len(df)),
    "by row": lambda df: df[["x", "k"]].mean(axis=1),
    "lookup": lambda df: df.g.map({"a": 1, "b": 5, "c": 2}),
    "month": lambda df: df.day.dt.month,
}
NEW = {"one row": frame(1), "fewer": frame(5), "as many": frame(12), "forecast": FORECAST}


@pytest.mark.parametrize("name", SCALED)
def test_scaling_by_the_rows_is_refused(name):
    model = regression(SCALED[name])
    trace = fit(model(OLD))
    for key, new in NEW.items():
        if name in ("maximum", "minimum") and key != "forecast":
            right_or_refused(model, trace, SCALED[name], OLD, new, "outside the function")
        elif (name, key) != ("length", "as many"):
            for call in (ppl.predict, ppl.log_likelihood):
                with pytest.raises(ppl.ModelError, match="outside the function"):
                    call(model(new), trace)
    for same in (OLD, OLD.assign(y=np.nan), OLD.assign(y=OLD.y + 1), OLD.assign(note="text")):
        assert ppl.predict(model(same), trace)["posterior_predictive"]["y"].shape == (2, 5, 12)


@pytest.mark.parametrize("name", HARMLESS)
def test_lags_and_running_sums_are_left_alone(name, caplog):
    model = regression(HARMLESS[name])
    trace = fit(model(OLD))
    for new in NEW.values():
        assert ppl.predict(model(new), trace)["posterior_predictive"]["y"].shape[2] == len(new)
    assert "Could not check" not in caplog.text
    assert ("new series" in caplog.text) == (
        name in ("lag", "running sum", "rolling mean", "trend")
    )


def test_time_from_the_first_day_counts_from_the_fitted_one():
    model = regression(lambda df: (df.day - df.day.min()).dt.days)
    trace, later = fit(model(OLD)), frame(3).assign(day=OLD.day.max() + pd.Timedelta(days=1))
    assert "posterior_predictive" in ppl.predict(model(pd.concat([OLD, later])), trace)
    np.testing.assert_allclose(means(model(later), trace)[..., 0], 12 * trace["posterior"]["b"])
    with pytest.raises(ppl.ModelError, match=r"df\.day"):
        ppl.predict(model(later.assign(day=OLD.day.min() - pd.Timedelta(days=1))), trace)


@pytest.mark.parametrize(
    "kind",
    [
        lambda df: {key: df[key].to_numpy() for key in "xy"},
        lambda df: {key: df[key].tolist() for key in "xy"},
        lambda df: {key: df[key] for key in "xy"},
        lambda df: pl.DataFrame({key: df[key].to_numpy() for key in "xy"}),
        lambda df: xr.Dataset({key: ("row", df[key].to_numpy()) for key in "xy"}),
    ],
)
def test_scaling_is_found_in_every_container(kind):
    model = regression(lambda data: data["x"] / data["x"].max())
    trace, new = fit(model(kind(OLD))), frame(2).assign(x=[0.5, 1])
    exact = trace["posterior"]["b"].values[..., None] * new.x.values / OLD.x.max()
    np.testing.assert_allclose(means(model(kind(new)), trace), exact)
    with pytest.raises(ppl.ModelError, match="outside the function"):
        ppl.predict(model(kind(new.assign(x=[1, 7.0]))), trace)


def test_a_function_may_sort_its_rows_or_take_their_number():
    @ppl.model
    def sorting(df, n):
        df = df.sort_values("x")
        mean = ppl.prior("b", ppl.Normal(df.y.mean(), 1)) * df.x + np.zeros(n)
        ppl.observe("y", ppl.Normal(mean, 1), df.y)

    trace = fit(sorting(OLD, 12))
    for new in NEW.values():
        assert "posterior_predictive" in ppl.predict(sorting(new, len(new)), trace)


def test_changing_one_column_leaves_the_statistics_of_the_others():
    model = regression(lambda df: df.x - df.x.mean() + df.k)
    assert "posterior_predictive" in ppl.predict(model(OLD.assign(k=1)), fit(model(OLD)))


@pytest.mark.parametrize("size", [len, lambda x: 12])
def test_a_per_row_unknown_is_not_paired_with_other_rows(size):
    @ppl.model
    def noisy(x, y=None):
        noise = ppl.prior("noise", ppl.Normal(0, 1), shape=size(x))
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", x + noise), 1), y)

    trace = fit(noisy(OLD.x, OLD.y))
    np.testing.assert_allclose(means(noisy(OLD.x.tolist()), trace), trace["posterior"]["m"])
    for x in (frame(12).x, OLD.x[::-1].to_numpy(), *[frame(n).x for n in (5, 20) if size is len]):
        if size is len:
            noise = means(noisy(x), trace) - np.asarray(x)
            fitted = trace["posterior"]["noise"].values[:, :, None]
            assert np.abs(noise[..., None] - fitted).min() > 1e-13  # a reused one is off by 1e-15
        else:
            with pytest.raises(ppl.ModelError, match=r"noise has .* use ppl\.index"):
                ppl.predict(noisy(x), trace)


def test_coefficients_as_many_as_the_rows_are_not_per_row():
    @ppl.model
    def linear(x, y=None):
        ppl.observe("y", ppl.Normal(x @ ppl.prior("b", ppl.Normal(0, 1), shape=x.shape[1]), 1), y)

    trace = fit(linear(np.eye(3), np.ones(3)))
    assert "predictions" in ppl.predict(linear(RNG.normal(size=(3, 3))), trace)
    for columns in (2, 4):
        with pytest.raises(ppl.ModelError, match="the fitted columns"):
            ppl.predict(linear(np.ones((3, columns))), trace)


def test_dummies_keep_the_fitted_categories():
    @ppl.model
    def dummies(g, y=None):
        x = pd.get_dummies(g).to_numpy(float)
        b = ppl.prior("b", ppl.Normal(0, 1), shape=x.shape[1])
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", x @ b), 1), y)

    trace = fit(dummies(OLD.g, OLD.y))
    b = trace["posterior"]["b"].values
    np.testing.assert_allclose(means(dummies(list("cabc")), trace), b[..., [2, 0, 1, 2]])
    np.testing.assert_allclose(
        means(dummies(pd.Categorical(["c"], list("abc"))), trace), b[..., 2:]
    )
    for g in ("bc", "bcd"):
        np.testing.assert_allclose(means(dummies(list(g)), trace)[..., :2], b[..., 1:])
    with pytest.raises(ppl.ModelError, match=r"ppl\.index"):
        ppl.predict(dummies(["A", "b"]), trace)


def test_codes_made_by_first_appearance_keep_their_fitted_order():
    @ppl.model
    def coded(g, y=None):
        codes, found = pd.factorize(np.array(g))
        a = ppl.prior("a", ppl.Normal(0, 1), shape=len(found))
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", a[codes]), 1), y)

    trace = fit(coded(OLD.g, OLD.y))
    assert "predictions" in ppl.predict(coded(OLD.g), trace)
    a = trace["posterior"]["a"]
    np.testing.assert_allclose(means(coded(list("cbab")), trace), a[..., [2, 1, 0, 1]])


def test_integer_codes_may_be_any_subset():
    @ppl.model
    def coded(g, y=None):
        a = ppl.prior("a", ppl.Normal(0, 1), shape=g.max() + 1)
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", (a - a.mean())[g]), 1), y)

    trace = fit(coded([0, 1, 2, 3], np.ones(4)))
    np.testing.assert_allclose(means(coded([3, 1]), trace), trace["posterior"]["m"][..., [3, 1]])


def test_integer_codes_that_set_the_size_act_as_labels():
    @ppl.model
    def coded(g, y=None):
        a = ppl.prior("a", ppl.Normal(0, 1), shape=g.max())
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", a[g - 1]), 1), y)

    trace = fit(coded([1, 2, 3], np.ones(3)))
    a = trace["posterior"]["a"].values
    np.testing.assert_allclose(means(coded([2]), trace), a[..., [1]])
    found = means(coded([5, 1]), trace)
    np.testing.assert_allclose(found[..., 1], a[..., 0])
    assert not np.isin(found[..., 0], a).any()


def grouped(effects):
    @ppl.model
    def model(g, y=None):
        g = ppl.index("g", g)
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", effects()[g]), 1), y)

    return model


def normal(**options):
    return ppl.prior("a", ppl.Normal(0, 1), dims="g", **options)


def penalised():
    ppl.factor("soft", -((a := normal()).sum() ** 2))
    return a


@pytest.mark.parametrize(
    "effects",
    [
        lambda: (a := normal()) - a.mean(),
        lambda: (a := normal()) - a.max(),
        lambda: (a := normal()) - a[-1],
        lambda: ppl.softmax(normal()),
        lambda: normal(ordered=True),
        penalised,
    ],
)
@pytest.mark.parametrize("labels", ["abcd", [10, 20, 30, 40]])
def test_a_reduction_keeps_its_meaning_and_refuses_new_labels(effects, labels):
    model, (a, b, c, new) = grouped(effects), labels
    trace = fit(model([a, b, c], np.ones(3)))
    m = trace["posterior"]["m"].values
    np.testing.assert_allclose(means(model([c, a]), trace), m[..., [2, 0]])
    np.testing.assert_allclose(means(model([b]), trace), m[..., [1]])
    for rows in ([new], [a, b, c, new]):
        with pytest.raises(ppl.ModelError, match="Fit the model with them declared"):
            ppl.predict(model(rows), trace)


def test_a_step_inserted_into_a_series_is_refused():
    model = grouped(lambda: np.cumsum(normal()))
    trace = fit(model([1, 2, 4], np.ones(3)))
    for rows in ([3], [1, 2, 3, 4]):
        with pytest.raises(ppl.ModelError, match="order"):
            ppl.predict(model(rows), trace)


def test_labels_of_another_type_are_not_taken_as_unseen():
    model = grouped(normal)
    with pytest.raises(ppl.ModelError, match="same type"):
        ppl.predict(model(["1", "2"]), fit(model([1, 2], np.ones(2))))


def test_two_effects_in_one_row_allow_a_new_label():
    @ppl.model
    def league(home, away, y=None):
        ppl.dim("team", sorted({*home, *away}))
        skill = ppl.prior("skill", ppl.Normal(0, 1), dims="team")
        gap = skill[ppl.index("team", home)] - skill[ppl.index("team", away)]
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", gap), 1), y)

    trace = fit(league(list("bcd"), list("cdb"), np.ones(3)))
    found = means(league(["a", "d"], ["b", "b"]), trace)
    np.testing.assert_allclose(found[..., 1], trace["posterior"]["m"][..., 2])


@pytest.mark.parametrize("names", ["db", "c", "dcb", "abcd", "bcde", "de"])
def test_data_about_the_groups_stays_with_its_labels(names):
    @ppl.model
    def counties(names, u, g, y=None):
        ppl.dim("county", names)
        a = ppl.prior("a", ppl.Normal(0, 1), dims="county") + 100 * u
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", a[ppl.index("county", g)]), 1), y)

    def call(names, y=None):
        return counties(list(names), ["abcde".index(x) for x in names], list(names * 2), y)

    trace = fit(call("bcd", np.tile([100, 200, 300], 2)))
    for name, found in zip(names, np.moveaxis(means(call(names), trace), -1, 0), strict=False):
        a = found - 100 * "abcde".index(name)
        assert abs(a).max() < 10
        if name in "bcd":
            np.testing.assert_allclose(a, trace["posterior"]["a"].sel(county=name))


def test_a_trace_of_another_model_is_refused():
    @ppl.model
    def line(x, y=None):
        ppl.observe("y", ppl.Normal(ppl.prior("b", ppl.Normal(0, 1)) * x, 1), y)

    @ppl.model
    def renamed(x, y=None):
        ppl.observe(  # only the layout differs
            "y", ppl.Normal(ppl.prior("b", ppl.Normal(0, 1)) * x, 1), y
        )

    @ppl.model
    def curve(x, y=None):
        ppl.observe("y", ppl.Normal(ppl.prior("b", ppl.Normal(0, 1)) * np.log(x), 1), y)

    @ppl.model
    def heavy(x, y=None):
        ppl.observe("y", ppl.Cauchy(ppl.prior("b", ppl.Normal(0, 1)) * x, 1), y)

    @ppl.model
    def larger(x, y=None):
        b = ppl.prior("b", ppl.Normal(0, 1))
        ppl.observe("y", ppl.Normal(b * x, ppl.prior("s", ppl.HalfNormal(1))), y)

    trace = fit(line(OLD.x, OLD.y))
    assert "predictions" in ppl.predict(renamed([2.0]), trace)
    assert "predictions" in ppl.predict(curve([2.0]), trace, check=False)
    for other, why in [(curve, "code"), (heavy, "Cauchy"), (larger, "s is absent")]:
        for model in (other([2.0]), other(OLD.x, OLD.y)):
            with pytest.raises(ppl.ModelError, match=f"another model.*{why}"):
                ppl.predict(model, trace)
    with pytest.raises(ppl.ModelError, match="another model"):
        ppl.predict(line([2.0]), fit(larger(OLD.x, OLD.y)), check=False)


def test_a_changed_outside_value_is_another_model():
    def power(p):
        return regression(lambda df: df.x**p)(OLD)

    with pytest.raises(ppl.ModelError, match="another model"):
        ppl.predict(power(2), fit(power(1)))


def test_wrong_arguments_say_what_is_wanted():
    model = regression(HARMLESS["plain"])
    trace = fit(model(OLD))
    for args, why in [
        ((model, trace), "must be a model"),
        ((trace, model(OLD)), "must be a model"),
        ((model(OLD), ppl.sample_prior(model(OLD), 2)), "posterior group"),
    ]:
        with pytest.raises(ppl.ModelError, match=why):
            ppl.predict(*args)
    with pytest.raises(ppl.ModelError, match="has no"):
        ppl.predict(model(OLD), trace, var_names="z")


def three_effects(code):
    @ppl.model
    def model(df):
        a = ppl.prior("a", ppl.Normal(0, 1), shape=3)
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", a[code(df)]), 1), df.get("y"))

    return model


NUMBERED = {
    "unique": lambda df: np.unique(df.g, return_inverse=True)[1],
    "factorize": lambda df: pd.factorize(df.g)[0],
    "codes": lambda df: df.g.astype("category").cat.codes,
    "ngroup": lambda df: df.groupby("g", observed=True).ngroup(),
    "index without dims": lambda df: ppl.index("g", df.g),
}


@pytest.mark.parametrize("code", NUMBERED.values(), ids=NUMBERED)
@pytest.mark.parametrize("new", [["c"], ["c", "b"], list("bcd"), pd.Categorical(["c", "b"])])
def test_numbered_categories_are_right_or_refused_with_a_literal_shape(code, new):
    model = three_effects(code)
    new, trace = pd.DataFrame({"g": new}), fit(model(OLD))
    right_or_refused(model, trace, NUMBERED["unique"], OLD, new, r"ppl\.index")


DAYS = pd.to_datetime(["2019-03-01", "2020-03-01", "2021-03-01", "2022-03-01"])
LEVELS = {
    "text": pd.Index(list("abcd")),
    "years": pd.Index([2019.0, 2020, 2021, 2022]),
    "doses": pd.array([0.1, 0.25, 0.5, 0.75], "Float64"),
    "instants": DAYS,
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "periods": DAYS.to_period("M"),
    "dates": pd.Index(DAYS.date),
    "durations": DAYS - DAYS[0],
}


def effects(design, size=None):
    """A model with a coefficient for each code, or for each column of a matrix."""

    @ppl.model
    def model(df):
        x = np.asarray(design(df))
        n = size or (x.shape[1] if x.ndim > 1 else x.max() + 1)
        a = ppl.prior("a", ppl.Normal(0, 1), shape=n)
        m = ppl.deterministic("m", x @ a if x.ndim > 1 else a[x])
        ppl.observe("y", ppl.Normal(m, 1), df.get("y"))

    return model


@pytest.mark.parametrize("levels", LEVELS.values(), ids=LEVELS)
@pytest.mark.parametrize(
    ("design", "size"),
    [
        (NUMBERED["factorize"], 3),
        (NUMBERED["unique"], None),
        (NUMBERED["codes"], 3),
        (lambda df: pd.get_dummies(df.g), 3),
    ],
    ids=["factorize", "unique", "codes", "dummies"],
)
def test_numbered_categories_of_any_type_are_right_or_refused(levels, design, size):
    model = effects(design, size)
    trace = fit(model(OLD.assign(g=levels[np.arange(12) % 3])))
    a, unseen = trace["posterior"]["a"], model(pd.DataFrame({"g": levels[[1, 2, 3]]}))
    if size:
        with pytest.raises(ppl.ModelError, match=r"df\.g.*ppl\.index"):
            ppl.predict(unseen, trace)
    else:
        np.testing.assert_allclose(means(unseen, trace)[..., :2], a[..., 1:])
    found = means(model(pd.DataFrame({"g": levels[[2, 0, 1]]})), trace)
    np.testing.assert_allclose(found, a[..., [2, 0, 1]])


@pytest.mark.parametrize(
    ("design", "old", "new"),
    [
        (lambda df: pd.factorize(df.g)[0], [True, False], [False, True]),
        (lambda df: pd.factorize(df.g > 0)[0], [1.5, -0.5], [-2.5, 0.7]),
        (lambda df: pd.factorize(df.g.dt.year)[0], DAYS[:2], pd.date_range(DAYS[1], periods=2)),
        (lambda df: pd.factorize(df.g.dt.day_of_week > 4)[0], DAYS[:2], DAYS[1:3]),
        (lambda df: pd.get_dummies(df.g.dt.year), DAYS[:2], DAYS[1:3]),
    ],
)
def test_categories_made_from_a_column_are_right_or_refused(design, old, new):
    model = effects(design, 2)
    old, new = pd.DataFrame({"g": old, "y": 1.0}), pd.DataFrame({"g": new})
    right_or_refused(model, fit(model(old)), design, old, new, r"ppl\.index")


def test_a_numbered_column_that_is_also_a_trend_keeps_its_codes():
    @ppl.model
    def model(year, y=None):
        a, b = ppl.prior("a", ppl.Normal(0, 1), shape=3), ppl.prior("b", ppl.Normal(0, 1))
        m = ppl.deterministic("m", a[pd.factorize(year)[0]] + b * (year - 2020))
        ppl.observe("y", ppl.Normal(m, 1), y)

    trace = fit(model([2019.0, 2020, 2021], np.ones(3)))
    np.testing.assert_allclose(
        means(model([2021.0, 2020]), trace), trace["posterior"]["m"][..., :0:-1]
    )


CONTINUOUS = {
    "powers": lambda df: np.c_[df.x, np.log(df.x), df.x**2],
    "steps": lambda df: np.c_[df.x > 2, np.floor(df.x)],
    "fixed bins": lambda df: pd.get_dummies(pd.cut(df.x, [0, 1.5, 2, 9])),
    "both sides": lambda df: pd.get_dummies(df.x > 2),
    "series": lambda df: np.c_[df.x.cummax(), df.x.cummin(), df.x.diff().fillna(0)],
    "running maximum": lambda df: np.c_[df.x.cummax()],
    "first value": lambda df: np.full((len(df), 1), df.x.iloc[0]),
    "days": lambda df: np.c_[(df.day - DAYS[0]).dt.days / 365],
    "given codes": lambda df: df.day.dt.day_of_week,
    "every weekday": lambda df: pd.get_dummies(df.day.dt.day_of_week),
    "and a trend": lambda df: np.c_[pd.get_dummies(df.day.dt.day_of_week), np.arange(len(df))],
}


@pytest.mark.parametrize("design", CONTINUOUS.values(), ids=CONTINUOUS)
def test_new_values_of_a_continuous_predictor_are_not_refused(design):
    model = effects(design)
    new = OLD[:8].assign(x=np.linspace(2.9, 1.1, 8), day=pd.date_range("2023-05-03", periods=8))
    trace = fit(model(OLD))
    a, x = trace["posterior"]["a"].values, np.asarray(design(new))
    np.testing.assert_allclose(means(model(new), trace), a @ x.T if x.ndim > 1 else a[..., x])


@pytest.mark.parametrize(
    "new",
    [
        np.array([np.inf, np.nan, 1]),
        np.arange("2020-01", "2020-04", dtype="M8[M]"),
        [date.max] * 3,
        [(1, 2), (3, 4), (1, 2)],
        pd.array([True, None, False]),
    ],
)
def test_an_awkward_column_does_not_stop_prediction(new):
    @ppl.model
    def model(note, y=None):
        ppl.observe("y", ppl.Normal(ppl.prior("b", ppl.Normal(0, 1)) * np.ones(len(note)), 1), y)

    assert "predictions" in ppl.predict(model(new), fit(model(["a", "b"], np.ones(2))))


def test_outcomes_with_a_bound_for_each_row_are_not_taken_as_categories():
    @ppl.model
    def trials(n, y):
        ppl.observe("y", ppl.Binomial(n, ppl.prior("p", ppl.Beta(1, 1))), y)

    trace = fit(trials([5, 6], [1, 2]))
    assert "log_likelihood" in ppl.log_likelihood(trials([50, 9, 2], [7, 3, 1]), trace)


def test_the_codes_of_a_categorical_serve_with_the_fitted_categories():
    old, new = (
        OLD.astype({"g": "category"}),
        pd.DataFrame({"g": pd.Categorical(["c", "b"], [*"abc"])}),
    )
    model = three_effects(lambda df: df.g.cat.codes)
    trace = fit(model(old))
    np.testing.assert_allclose(means(model(new), trace), trace["posterior"]["a"][..., [2, 1]])
    model = three_effects(NUMBERED["unique"])
    trace = fit(model(old))
    np.testing.assert_allclose(means(model(new), trace), trace["posterior"]["a"][..., [2, 1]])


@pytest.mark.parametrize(
    "code",
    [
        lambda df: df.g,
        lambda df: df.g.shift(1, fill_value=0),
        lambda df: df.g.cumsum() % 3,
        lambda df: df.groupby("g").cumcount() % 3,
        lambda df: (df.g != df.g.shift()).astype(int),
    ],
)
def test_codes_that_are_given_lagged_or_summed_are_not_refused(code):
    model, new = three_effects(code), pd.DataFrame({"g": [2, 1, 1]})
    trace = fit(model(OLD.assign(g=np.arange(12) % 3)))
    np.testing.assert_allclose(
        means(model(new), trace), trace["posterior"]["a"][..., list(code(new))]
    )


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame])
def test_a_frame_used_as_a_matrix_needs_the_fitted_columns(table):
    @ppl.model
    def linear(X, by_name, y=None):
        b = ppl.prior("b", ppl.Normal(0, 1), shape=2)
        m = ppl.deterministic("m", (X[["x", "z"]] if by_name else X) @ b)
        ppl.observe("y", ppl.Normal(m, 1), y)

    old = table({"x": OLD.x.values, "z": OLD.x.values**2})
    trace = fit(linear(old, False, OLD.y))
    found = means(linear(table({"z": [0.0], "x": [1.0]}), False), trace)
    np.testing.assert_allclose(found, trace["posterior"]["b"][..., :1])
    with pytest.raises(ppl.ModelError, match="the fitted columns"):
        ppl.predict(linear(table({"x": [1.0], "w": [0.0]}), False), trace)
    trace = fit(linear(old, True, OLD.y))
    found = means(linear(table({"w": [5.0], "z": [0.0], "x": [1.0]}), True), trace)
    np.testing.assert_allclose(found, trace["posterior"]["b"][..., :1])


def test_a_table_of_all_groups_needs_its_labels_declared(caplog):
    @ppl.model
    def levels(g, u, declared, y=None):
        if declared:
            ppl.dim("g", u.index)
        g = ppl.index("g", g)
        a = ppl.prior("a", ppl.Normal(u, 1), dims="g")
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", a[g]), 1), y)

    u = pd.Series([0.0, 1, 2], list("abc"))
    with pytest.raises(ppl.ModelError, match=r"only the labels in these rows.*ppl\.dim"):
        levels(["c", "b"], u, False)
    trace = fit(levels(OLD.g, u, True, OLD.y))
    found = means(levels(["c", "b"], u, True), trace)
    np.testing.assert_allclose(found, trace["posterior"]["a"][..., [2, 1]])
    assert not caplog.text


def test_a_group_level_predictor_is_not_called_a_series(caplog):
    @ppl.model
    def levels(g, u, y=None):
        g = ppl.index("g", g)
        a, c = ppl.prior("a", ppl.Normal(0, 1), dims="g"), ppl.prior("c", ppl.Normal(0, 1))
        ppl.observe("y", ppl.Normal(a[g] + (c * u)[g], 1), y)

    u = pd.Series([0.0, 1, 2], list("abc"))
    ppl.predict(levels(["c", "b"], u[["b", "c"]]), fit(levels(OLD.g, u, OLD.y)))
    assert "series" not in caplog.text


def test_a_new_row_is_not_predicted_as_if_it_had_no_measurement():
    @ppl.model
    def measured(w, y=None):
        x = ppl.prior("x", ppl.Normal(0, 1), shape=len(w))
        ppl.observe("w", ppl.Normal(x, 0.3), w)
        ppl.observe("y", ppl.Normal(ppl.prior("b", ppl.Normal(0, 5)) * x, 0.5), y)

    trace, w = fit(measured(OLD.x.values, OLD.y.values)), np.array([-2.0, 2.0])
    with pytest.raises(ppl.ModelError, match=r"new entries of x, .* the data for w"):
        ppl.predict(measured(w), trace)
    assert "predictions" in ppl.predict(measured(w), trace, check=False)
    assert "predictions" in ppl.predict(measured(OLD.x.values), trace)
    assert "posterior_predictive" in ppl.predict(measured(w, w), trace)
    appended = np.append(OLD.x, w), np.append(OLD.y, [np.nan, 0])
    for model in measured(w, [np.nan, np.nan]), measured(*appended):
        with pytest.raises(ppl.ModelError, match=r"new entries of x, .* the data for w"):
            ppl.predict(model, trace)


def test_nor_is_a_gap_in_a_new_row_as_if_the_rest_of_the_row_were_missing_too():
    @ppl.model
    def scored(y):
        score = ppl.prior("score", ppl.Normal(0, 1), shape=len(y))
        ppl.observe("y", ppl.Normal(score[:, None], ppl.prior("s", ppl.HalfNormal(1))), y)

    trace = fit(scored(np.column_stack([OLD.x, OLD.y])))
    with pytest.raises(ppl.ModelError, match=r"new entries of score, .* the data for y"):
        ppl.predict(scored(np.array([[np.nan, 2]])), trace)
    assert "posterior_predictive" in ppl.predict(scored(np.array([[np.nan] * 2, [1, 2]])), trace)
