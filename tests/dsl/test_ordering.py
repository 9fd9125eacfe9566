"""Text in alphabetical order must not pass for the order of time, or of a scale."""

import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import Normal, observe, prior

DATES = pd.date_range("2019-01-01", periods=24, freq="MS")
Y = np.cumsum(np.random.default_rng(0).normal(size=24))
WEEKS = [f"week {i + 1}" for i in range(24)]


def penalised(t, n):
    level = prior("level", Normal(0, 10), shape=n)
    ppl.factor("smooth", -(np.diff(level) ** 2), prior=True)
    return level[t]


SERIES = {
    "walk": lambda t, n: prior("x", ppl.RandomWalk(1), dims="when")[t],
    "unlabelled": lambda t, n: (2 * prior("x", ppl.AR([0.5], 1), shape=n))[t],
    "states": lambda t, n: prior("x", ppl.MarkovChain([0.5] * 2, np.eye(2) / 2 + 0.25), shape=n)[t],
    "increasing": lambda t, n: prior("x", Normal(0, 1), dims="when", ordered=True)[t],
    "sum": lambda t, n: np.append(0, np.cumsum(prior("x", Normal(0, 1), shape=n - 1)))[t],
    "panel": lambda t, n: prior("x", Normal(0, 1), shape=(3, n)).cumsum(1)[0 * t, t],
    "scan": lambda t, n: ppl.scan(
        lambda c, x: (np.tanh(c) + x, c), 0.0, prior("x", Normal(0, 1), dims="when")
    )[1][t],
    "differences": penalised,
    "trend": lambda t, n: prior("slope", Normal(0, 1)) * t,
}


@ppl.model
def series(when, y=None, kind="walk"):
    t = ppl.index("when", when)
    observe("y", Normal(SERIES[kind](t, t.max() + 1), 0.1), y)


@pytest.mark.parametrize("kind", SERIES)
def test_any_series_over_text_dates_is_refused(kind):
    with pytest.raises(ppl.ModelError, match=r"sorted 'when' as text.*pd\.to_datetime"):
        series(DATES.strftime("%m/%d/%Y"), Y, kind).compile()
    series(DATES, Y, kind).compile()


@pytest.mark.parametrize(
    "labels",
    [
        DATES.strftime("%b %Y"),
        DATES.strftime("%d.%m.%y"),
        sorted(DATES.strftime("%b")),  # as `groupby` leaves them
        pd.Series(WEEKS).astype("category"),
        [f"{2019 + i // 12}-{i % 12 + 1}" for i in range(24)],
        [f"Q{i % 4 + 1} {2019 + i // 4}" for i in range(24)],
        [f"{5 * i}-{5 * i + 4}" for i in range(12)] * 2,
    ],
)
def test_text_that_does_not_sort(labels):
    with pytest.raises(ppl.ModelError, match="as text"):
        series(labels, Y).compile()


@pytest.mark.parametrize(
    "labels",
    [
        DATES.strftime("%Y-%m-%d"),
        DATES.to_period("M"),
        pd.Categorical(WEEKS, WEEKS),
        [f"{2019 + i // 4}Q{i % 4 + 1}" for i in range(24)],
        [f"week {i + 1:02}" for i in range(24)],
        [*(f"{10 + 3 * i}-{12 + 3 * i}" for i in range(23)), "79+"],
        list("ABCDEFGHIJKLMNOPQRSTUVWX"),
    ],
)
def test_labels_that_sort_give_the_density_of_real_dates(labels):
    shuffled, point = np.random.default_rng(0).permutation(24), {"x": Y + 0.1}
    found = series(pd.Series(labels)[shuffled], Y[shuffled]).logp(point)
    assert found == pytest.approx(series(DATES, Y).logp(point))


def test_groups_beside_a_series_of_their_length_may_be_any_text():
    @ppl.model
    def panel(site, date, y):
        site, date = ppl.index("site", site), ppl.index("date", date)
        level = prior("level", ppl.RandomWalk(1), dims=("site", "date"))
        observe("y", Normal(level[site, date] + prior("a", Normal(0, 1), dims="site")[site], 1), y)

    assert panel(WEEKS, DATES, Y).compile().dim == 24 * 25


def test_an_ordinal_outcome_needs_its_order():
    @ppl.model
    def survey(answers):
        cuts = prior("cuts", Normal(0, 2), shape=2, ordered=True)
        observe("y", ppl.OrderedLogistic(0, cuts), ppl.index("answer", answers))

    answers = ["disagree", "neutral", "agree"]
    with pytest.raises(ppl.ModelError, match="and y depends on that order"):
        survey(answers).compile()
    assert survey(pd.Categorical(answers, answers)).observed["y"].data.tolist() == [0, 1, 2]


def test_only_the_new_labels_of_a_forecast_are_in_doubt():
    trace = ppl.sample(series(pd.Categorical(WEEKS, WEEKS), Y), seed=0)
    known = ppl.predict(series(WEEKS[7:12]), trace, seed=0)["predictions"]["y"]
    np.testing.assert_allclose(known.mean(("chain", "draw")), Y[7:12], atol=0.1)
    ahead = ppl.predict(series(["week 25", "week 26", "week 27"]), trace, seed=0)["predictions"]
    np.testing.assert_allclose(ahead["y"].var(("chain", "draw")), [1, 2, 3], rtol=0.15)
    with pytest.raises(ppl.ModelError, match="as text"):
        ppl.predict(series(["week 99", "week 100"]), trace)


@pytest.mark.parametrize(
    ("labels", "skip"),
    [
        (DATES, None),
        (pd.bdate_range("2019-01-01", periods=24), None),
        (pd.date_range("2019-03-20", periods=24, tz="Europe/Paris"), None),
        (DATES.delete(5), "2019-05-01 to 2019-07-01"),
        (DATES.delete(5).to_period("M"), "2019-05 to 2019-07"),
        (np.delete(np.arange(1990, 2014), [3, 4]), "1992 to 1995"),
    ],
)
def test_a_step_over_missing_dates_is_reported(labels, skip, caplog):
    series(labels, Y[: len(labels)])
    assert f"so also from {skip}." in caplog.text if skip else not caplog.text
