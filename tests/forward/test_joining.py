"""New rows get the laws that they have after the fitted rows, or are refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

import ppl

RNG = np.random.default_rng(0)
X, Y = RNG.normal(10, 2, 20), RNG.normal(size=20)


def fit(model, draws=3, **options):
    return ppl.sample(
        model, "mh", draws=draws, tune=30, chains=2, seed=1, check=False, progress=False, **options
    )


def means(model, trace, name="m"):
    return ppl.predict(model, trace, seed=1, var_names=name)["predictions"][name].values


def line(x, y):
    ppl.observe("y", ppl.Normal(ppl.deterministic("m", ppl.prior("b", ppl.Normal(0, 1)) * x), 1), y)


def slopes(trace):
    return trace["posterior"]["b"].values[..., None]


@ppl.model
def centred(x, y=None, centre=0.0):
    line(x - centre, y)


def test_a_forgotten_argument_is_refused_and_a_changed_one_is_named(caplog):
    trace = fit(centred(X, Y, centre=10.0))
    for call, model in [(ppl.predict, centred([11.0])), (ppl.log_likelihood, centred(X, Y))]:
        with pytest.raises(ppl.ModelError, match=r"centre was 10\.0 .* its default, 0\.0"):
            call(model, trace)
    np.testing.assert_allclose(means(centred([11.0], centre=10), trace), slopes(trace))
    assert not caplog.text
    np.testing.assert_allclose(means(centred([11.0], centre=8.0), trace), 3 * slopes(trace))
    assert "centre was 10.0 in the fit, and is now 8.0" in caplog.text


class Settings:
    shift = 1.0


@pytest.mark.parametrize("part", [{}, {"draw": [2]}])
def test_a_changed_outside_value_is_refused_on_new_rows(part, monkeypatch):
    scale = 2.0

    @ppl.model
    def outside(x, y=None):
        line(x * scale - Settings.shift, y)

    trace = fit(outside(X, Y)).isel(part)
    np.testing.assert_allclose(means(outside([1.0]), trace), slopes(trace))
    scale = 3.0
    with pytest.raises(ppl.ModelError, match="another model"):
        ppl.predict(outside([1.0]), trace)
    scale = 2.0
    monkeypatch.setattr(Settings, "shift", 0.0)
    with pytest.raises(ppl.ModelError, match="another model"):
        ppl.predict(outside([1.0]), trace)


def test_a_median_of_tied_values_is_refused():
    model = ppl.model(lambda age, y=None: line(age - np.median(age), y))
    trace = fit(model(RNG.integers(20, 70, 20), Y))
    with pytest.raises(ppl.ModelError, match="outside the function"):
        ppl.predict(model([71, 72, 72, 72, 72, 73] * 4), trace)


@pytest.mark.parametrize("kind", ["dict", "array"])
def test_reordered_columns_keep_their_coefficients_or_are_refused(kind):
    @ppl.model
    def linear(X, y=None):
        X = np.column_stack(list(X.values())) if isinstance(X, dict) else X
        ppl.observe(
            "y",
            ppl.Normal(ppl.deterministic("m", X @ ppl.prior("b", ppl.Normal(0, 1), shape=3)), 1),
            y,
        )

    def held(values, names):
        if kind == "dict":
            return dict(zip(names, values.T, strict=True))
        return xr.DataArray(values, dims=("row", "feature"), coords={"feature": list(names)})

    trace = fit(linear(held(RNG.normal(size=(20, 3)), "abc"), Y))
    b = trace["posterior"]["b"].values
    np.testing.assert_allclose(means(linear(held(np.eye(3), "abc")), trace), b)
    np.testing.assert_allclose(means(linear(held(np.eye(3)[:, ::-1], "cba")), trace), b)


@ppl.model
def trial(df):
    arm = ppl.index("arm", df.arm)
    a = ppl.prior("a", ppl.Normal(0, 2), dims="arm")
    ppl.deterministic("lift", a[1] - a[0])
    age = (df.age - df.age.mean()) / df.age.std()
    m = ppl.deterministic("m", a[arm] + ppl.prior("b", ppl.Normal(0, 1)) * age)
    ppl.deterministic("average", m.mean())
    ppl.observe("y", ppl.Normal(m, 1), df.y)


def test_everyone_may_be_treated():
    df = pd.DataFrame({"arm": list("AB") * 10, "age": X, "y": Y})
    trace = fit(trial(df))
    treated, control = (means(trial(df.assign(arm=arm)), trace, "average") for arm in "BA")
    np.testing.assert_allclose(treated - control, trace["posterior"]["lift"])
    with pytest.raises(ppl.ModelError, match="Cannot index `a`"):
        ppl.sample(trial(df.assign(arm="B")))


def test_one_match_between_fitted_teams():
    @ppl.model
    def match(home, away, y=None):
        home, away = ppl.index("team", home), ppl.index("team", away)
        s = ppl.prior("s", ppl.Normal(0, 1), dims="team")
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", s[home] - s[away]), 1), y)

    trace = fit(match(list("ABC"), list("BCA"), [1, 1, 0]))
    np.testing.assert_allclose(
        means(match(["B"], ["C"]), trace)[..., 0], trace["posterior"]["m"][..., 1]
    )
    assert ppl.log_likelihood(match(["B"], ["C"], [1]), trace)["log_likelihood"]["y"].shape == (
        2,
        3,
        1,
    )
    away, at_home = means(match(["B"], ["D"]), trace), means(match(["D"], ["B"]), trace)
    np.testing.assert_allclose(away, -at_home)


def test_rows_may_lack_labels_that_a_statement_has_entries_for():
    @ppl.model
    def arms(arm, y=None):
        arm = ppl.index("arm", arm)
        effect = np.append(0, ppl.prior("b", ppl.Normal(0, 1), shape=2))
        effect = ppl.deterministic("effect", effect, dims="arm")
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", effect[arm]), 1), y)

    trace = fit(arms(list("abc"), [1, 1, 0]))
    np.testing.assert_allclose(means(arms(["c"]), trace), trace["posterior"]["b"][..., 1:])


def test_a_change_that_reaches_only_the_prior_of_fitted_effects_is_named(caplog):
    @ppl.model
    def areas(name, x, y=None):
        at = ppl.index("area", name)
        level = ppl.prior("level", ppl.Normal(ppl.prior("b", ppl.Normal(0, 1)) * x, 1), dims="area")
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", level[at]), 1), y)

    names = [f"area {i:02}" for i in range(21)]
    trace = fit(areas(names[:20], X, Y))
    for rows in slice(20), slice(20, 21):
        means(areas(names[rows], np.append(X, 1)[rows]), trace)
    assert "change the prior" not in caplog.text
    np.testing.assert_allclose(means(areas(names[:20], X + 1), trace), trace["posterior"]["m"])
    assert "change the prior of level" in caplog.text


@pytest.mark.parametrize("fitted", [range(20), range(1, 21), range(1, 41, 2)])
def test_an_index_that_counts_rows_names_no_fitted_row(fitted):
    @ppl.model
    def noisy(df):
        row = ppl.index("row", df.index)
        e = ppl.prior("e", ppl.Normal(0, 3), dims="row")
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", df.x + e[row]), 0.1), df.get("y"))

    trace = fit(noisy(pd.DataFrame({"x": X, "y": X + Y}, list(fitted))), 300)
    e = means(noisy(pd.DataFrame({"x": [5.0, 6]})), trace) - [5, 6]
    assert abs(e.std((0, 1)) - 3).max() < 4.5 * 3 / 1200**0.5


def test_a_column_that_counts_rows_is_refused():
    @ppl.model
    def noisy(row, x, y=None):
        row = ppl.index("row", row)
        ppl.observe("y", ppl.Normal(x + ppl.prior("e", ppl.Normal(0, 3), dims="row")[row], 1), y)

    trace = fit(noisy(np.arange(20), X, Y))
    with pytest.raises(ppl.ModelError, match="Number new rows on from 20"):
        ppl.predict(noisy([0, 1], [5.0, 6]), trace)
    for row, x in ([20, 21], [5.0, 6]), ([0, 1], X[:2]):
        assert "predictions" in ppl.predict(noisy(row, x), trace)


DATES = {freq: pd.date_range("2020-01-01", periods=30, freq=freq) for freq in ("D", "B", "MS")}
DATES |= {
    "months": DATES["MS"].to_period("M"),
    "weeks": pd.period_range("2020-01-01", periods=30, freq="W"),
    "text": DATES["D"].astype(str),
    "years": pd.Index(range(1990, 2020)),
}


@pytest.mark.parametrize("dates", DATES.values(), ids=DATES)
def test_a_running_sum_over_dates_with_a_gap_is_refused(dates):
    @ppl.model
    def walk(date, y=None):
        date = ppl.index("date", date)
        level = np.cumsum(ppl.prior("step", ppl.Normal(0, 1), dims="date"))
        ppl.observe("y", ppl.Normal(level[date], 0.1), y)

    trace = fit(walk(dates[:20], Y))
    assert "predictions" in ppl.predict(walk(dates[20:]), trace)
    for later in (dates[-1:], dates[21:], dates[20:].delete(3)):
        with pytest.raises(ppl.ModelError, match="one step for each label of 'date'"):
            ppl.predict(walk(later), trace)


def test_a_running_sum_that_scales_by_the_gaps_may_have_them():
    @ppl.model
    def walk(t, y):
        ppl.dim("time", t)
        steps = ppl.prior("step", ppl.Normal(0, 1), dims="time") * np.sqrt(np.diff(t, prepend=1.0))
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", np.cumsum(steps)), 0.1), y)

    t = np.arange(2.0, 22)
    trace = fit(walk(t, Y), 300)
    m = means(walk(np.append(t, 37), np.append(Y, np.nan)), trace)
    assert abs((m[..., -1] - m[..., -2]).std() - 4) < 4.5 * 4 / 1200**0.5


@pytest.mark.parametrize("names", ["a", "ca", "abcd"])
def test_a_predictor_from_groupby_stays_with_its_group(names):
    @ppl.model
    def counties(df):
        county, u = ppl.index("county", df.county), df.groupby("county").u.first()
        a = ppl.prior("a", ppl.Normal(100 * u, 1), dims="county")
        ppl.deterministic("total", a.sum())
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", a[county]), 1), df.y)

    def rows(names):
        u = np.array(["abcd".index(name) for name in names])
        return pd.DataFrame({"county": list(names), "u": u, "y": 100.0 * u})

    trace, new = fit(counties(rows("bcd" * 3)), 30), rows(names * 2)
    assert abs(means(counties(new), trace) - new.y.values).max() < 10
    np.testing.assert_allclose(
        means(counties(rows("cc")), trace, "total"), trace["posterior"]["total"]
    )


def test_a_new_series_has_its_own_baseline_and_may_not_renumber(caplog):
    growth = ppl.model(
        lambda t, y: line(y[0] * np.ones(len(t)) * ppl.prior("c", ppl.Uniform(1, 2)) ** t, y)
    )
    trace = fit(growth(np.arange(20.0) / 20, X))
    found = means(growth([0.0, 0.5], [7.0, np.nan]), trace)
    np.testing.assert_allclose(found[..., :1], 7 * slopes(trace))
    assert "new series" in caplog.text

    @ppl.model
    def lagged(g, x, y=None):
        line(ppl.prior("a", ppl.Normal(0, 1), shape=2)[pd.factorize(g)[0]] + np.cumsum(x), y)

    with pytest.raises(ppl.ModelError, match="as a new series they would not be"):
        ppl.predict(
            lagged(np.array([8, 7, 8]), X[:3] + 1), fit(lagged(np.resize([7, 8], 20), X, Y))
        )


def test_a_sparse_design_takes_new_rows():
    @ppl.model
    def linear(X, y=None):
        m = ppl.deterministic("m", X @ ppl.prior("b", ppl.Normal(0, 1), shape=3))
        ppl.observe("y", ppl.Normal(m, 1), y)

    trace = fit(linear(sparse.csr_array(RNG.integers(0, 2, (20, 3)) * 1.0), Y))
    found = means(linear(sparse.eye_array(3, format="csr")), trace)
    np.testing.assert_allclose(found, trace["posterior"]["b"])


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize("labels", ["abc", "b", "cz"])
def test_the_function_is_called_at_most_three_times(labels, lag):
    calls = []

    @ppl.model
    def counted(df):
        calls.append(len(df))
        g = ppl.index("g", df.g)
        a = ppl.prior("a", ppl.Normal(0, 1), dims="g")
        ppl.observe("y", ppl.Normal(a[g] + np.log(df.x).shift(lag, fill_value=0), 1), df.y)

    df = pd.DataFrame({"g": np.resize(list("abc"), 20), "x": X, "id": np.arange(20), "y": Y})
    trace, model = fit(counted(df)), counted(df[5:9].assign(g=np.resize(list(labels), 4)))
    calls.clear()
    ppl.predict(model, trace)
    assert len(calls) == 2 + lag


ROW_WISE = [
    lambda df, x: np.log1p(x**2),
    lambda df, x: x * df.k,
    lambda df, x: x + df.g.map({"a": 1, "b": 5, "c": 2, "d": -1}),
    lambda df, x: x.clip(-1, 1) + df.z,
    lambda df, x: x.where(df.k > 2, df.z),
]
OF_THE_WHOLE = [
    lambda df, x: x - x.mean(),
    lambda df, x: x - x.median(),
    lambda df, x: x / (1 + x.abs().max()),
    lambda df, x: x - df.k.min(),
    lambda df, x: x * len(df),
    lambda df, x: x / (1 + df.z.std(ddof=0)),
    lambda df, x: x.rank(),
    lambda df, x: x + (df.k > df.k.quantile(0.5)),
    lambda df, x: x - x.groupby(df.g).transform("mean"),
    lambda df, x: x * df.groupby("g").g.transform("size"),
    lambda df, x: x + pd.factorize(df.g)[0],
    lambda df, x: x * np.unique(df.k, return_inverse=True)[1],
    lambda df, x: x - x.iloc[0],
    lambda df, x: x - x.iloc[-1],
]
SERIES = [
    lambda df, x: x.shift(1, fill_value=0),
    lambda df, x: x.cumsum(),
    lambda df, x: x + np.arange(len(df)),
    lambda df, x: x.groupby(df.g).cumsum(),
]


def random_rows(rng, n):
    columns = {"x": rng.integers(-3, 4, n) / 2, "z": rng.normal(size=n), "k": rng.integers(1, 6, n)}
    return pd.DataFrame(columns | {"g": rng.choice(list("abcd"), n), "y": rng.normal(size=n)})


@pytest.mark.parametrize("seed", [*range(24), 97, 161, 226, 5000, 5098, 6445, 7264])
def test_no_random_function_is_silently_wrong(seed, caplog):
    rng = np.random.default_rng(seed)
    pool = [ROW_WISE, ROW_WISE + OF_THE_WHOLE, ROW_WISE + OF_THE_WHOLE + SERIES][seed % 3]
    steps = [pool[i] for i in rng.integers(len(pool), size=rng.integers(1, 4))]

    def feature(df):
        x = df.x
        for step in steps:
            x = step(df, x)
        return x.to_numpy(float)

    model, old = ppl.model(lambda df: line(feature(df), df.y)), random_rows(rng, 12)
    trace = fit(model(old))

    def among_the_fitted(row, place):
        """In its own place; or if the others need the row there, as a category, in the next."""
        for i in np.roll(np.arange(12), -place):
            found = feature(pd.concat([old[:i], row, old[i + 1 :]]))
            if np.allclose(np.delete(found - feature(old), i), 0):
                return found[i]
        return np.nan

    tried = [random_rows(rng, n) for n in (1, 3, 12)]
    tried += [
        old.assign(k=2),
        old[3:6],
        pd.concat([old, tried[1].assign(y=np.nan)], ignore_index=True),
    ]
    for new in tried:
        caplog.clear()
        try:
            found = (means(model(new), trace) / slopes(trace))[0, 0]
        except ppl.ModelError:
            assert not all(step in ROW_WISE for step in steps)
            continue
        both = feature(pd.concat([old, new], ignore_index=True))
        history = len(new) > 12 or np.array_equal(feature(new), feature(old))
        if history or np.allclose(both[:12], feature(old)):
            exact = feature(new) if history or "new series" in caplog.text else both[12:]
            assert np.allclose(feature(new)[:12] if history else both[:12], feature(old))
        else:  # only in the fitted rows' place, where each is as it would be if it alone changed
            assert len(new) == 12
            exact = [among_the_fitted(new[i : i + 1], i) for i in range(12)]
        np.testing.assert_allclose(found, exact, atol=1e-9)
