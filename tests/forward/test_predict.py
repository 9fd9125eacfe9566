"""Predictive draws and pointwise densities, against closed forms."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import ppl

NAN = np.nan
RNG = np.random.default_rng(0)


def fit(model, draws=1000, **options):
    return ppl.sample(model, draws=draws, tune=300, seed=1, check=False, progress=False, **options)


def follows(draws, law=stats.norm()):  # noqa: B008
    return stats.kstest(np.ravel(draws), law.cdf).pvalue > 1e-4


def flat(array):
    return array.values.reshape(-1, *array.shape[2:])


@ppl.model
def mean(y):
    ppl.observe("y", ppl.Normal(ppl.prior("mu", ppl.Normal(0, 1)), 1), y)


def test_predictions_match_the_conjugate_closed_form():
    trace = fit(model := mean([1.0, NAN, 3.0]), 5000, thin=3)
    before = trace.copy(deep=True)
    y = ppl.predict(model, trace, seed=1)["posterior_predictive"]["y"]
    assert all(follows(y[..., i], stats.norm(4 / 3, (4 / 3) ** 0.5)) for i in range(3))
    assert follows(y - trace["posterior"]["mu"])
    assert follows(
        ppl.predict(mean(None), trace, seed=1)["predictions"]["y"], stats.norm(4 / 3, 1.1547)
    )
    assert trace.identical(before)


def test_loo_matches_the_conjugate_closed_form():
    y = np.append(RNG.normal(1, 1, 20), NAN)
    tree = ppl.log_likelihood(model := mean(y), fit(model, 4000))
    mu, y = tree["posterior"]["mu"].values[..., None], y[:-1]
    np.testing.assert_allclose(tree["log_likelihood"]["y"], stats.norm(mu, 1).logpdf(y))
    np.testing.assert_allclose(tree["log_prior"]["mu"], stats.norm.logpdf(mu[..., 0]))
    exact = stats.norm((y.sum() - y) / 20, (1 + 1 / 20) ** 0.5).logpdf(y)
    # Each term's error is the sd of its log likelihood, |y - mu| / √21, over the root of the ESS.
    error = (abs(y - mu.mean()) + 0.2) / 21**0.5 / float(az.ess(tree)["mu"]) ** 0.5
    assert (abs(az.loo(tree, pointwise=True).elpd_i.values - exact) < 5 * error).all()


def test_missing_entries_keep_their_labels_and_factors_stay_pointwise():
    @ppl.model
    def table(a, b, c):
        ppl.dim("row", ["p", "q", "r"])
        mu = ppl.prior("mu", ppl.Normal(0, 1))
        ppl.observe("a", ppl.Normal(mu, 1), a, dims="row")
        ppl.observe("b", ppl.Normal(mu, 1), b, dims="row")
        ppl.observe("c", ppl.MvNormal(mu * np.ones(2), cov=np.eye(2)), c)
        ppl.factor("f", -(mu**2) * np.arange(4.0))

    model = table([1, NAN, 2], [1, 2, 3], [[0, 1], [NAN, NAN], [2, 2]])
    tree = ppl.log_likelihood(model, fit(model, 20))
    group = tree["log_likelihood"]
    assert [group[name].shape[2:] for name in "abcf"] == [(2,), (3,), (2,), (4,)]
    assert group["a_present"].values.tolist() == ["p", "r"]
    total = sum(group[name].values[1, 5].sum() for name in "abcf")
    assert total == pytest.approx(model.log_likelihood({"mu": tree["posterior"]["mu"][1, 5]}))


class Triangle(ppl.Distribution):
    def __init__(self, loc):
        self.loc = loc

    def logp(self, x):
        return np.log(np.maximum(1 - abs(x - self.loc), 0))

    def sample(self, rng, shape):
        return self.loc + rng.random(shape) - rng.random(shape)


def shares(s):
    return np.stack([s, 1 - s], axis=-1)


LAWS = {  # each of a vector s in (0, 1), with its mean
    "Normal": (lambda s: ppl.Normal(s, precision=4), lambda s: s),
    "StudentT": (lambda s: ppl.StudentT(9, s, 1), lambda s: s),
    "Laplace": (lambda s: ppl.Laplace(s, 1), lambda s: s),
    "Logistic": (lambda s: ppl.Logistic(s, s), lambda s: s),
    "Cauchy": (lambda s: ppl.Truncated(ppl.Cauchy(s, 1), lower=s - 1, upper=s + 1), lambda s: s),
    "HalfNormal": (ppl.HalfNormal, lambda s: s * (2 / np.pi) ** 0.5),
    "HalfStudentT": (lambda s: ppl.HalfStudentT(4, s), lambda s: s),
    "HalfCauchy": (
        lambda s: ppl.Truncated(ppl.HalfCauchy(s), upper=s),
        lambda s: s * np.log(4) / np.pi,
    ),
    "LogNormal": (lambda s: ppl.LogNormal(s, 0.5), lambda s: np.exp(s + 0.125)),
    "Exponential": (lambda s: ppl.Exponential(scale=s), lambda s: s),
    "Gamma": (lambda s: ppl.Gamma(3, rate=1 / s), lambda s: 3 * s),
    "InverseGamma": (lambda s: ppl.InverseGamma(6, scale=s), lambda s: s / 5),
    "Weibull": (lambda s: ppl.Weibull(2, scale=s), lambda s: s * np.pi**0.5 / 2),
    "Uniform": (lambda s: ppl.Uniform(0, s), lambda s: s / 2),
    "Beta": (lambda s: ppl.Beta(s, 1 - s), lambda s: s),
    "Bernoulli": (ppl.Bernoulli, lambda s: s),
    "Binomial": (lambda s: ppl.Binomial([1, 5, 9], s), lambda s: s * [1, 5, 9]),
    "Categorical": (lambda s: ppl.Categorical(shares(s)), lambda s: 1 - s),
    "Poisson": (ppl.Poisson, lambda s: s),
    "NegativeBinomial": (lambda s: ppl.NegativeBinomial(mean=s, concentration=2), lambda s: s),
    "BetaBinomial": (lambda s: ppl.BetaBinomial(4, s, 1 - s), lambda s: 4 * s),
    "DiscreteUniform": (
        lambda s: ppl.DiscreteUniform(0, np.ceil(4 * s)),
        lambda s: np.ceil(4 * s) / 2,
    ),
    "OrderedLogistic": (lambda s: ppl.OrderedLogistic(s, [0.0]), lambda s: 1 / (1 + np.exp(-s))),
    "MvNormal": (lambda s: ppl.MvNormal(s, cov=np.diag(s)), lambda s: s),
    "Dirichlet": (ppl.Dirichlet, lambda s: s / s.sum(-1, keepdims=True)),
    "Multinomial": (lambda s: ppl.Multinomial(5, shares(s)), lambda s: 5 * shares(s)),
    "Censored": (lambda s: ppl.Censored(ppl.Uniform(0, 1), upper=s), lambda s: s - s**2 / 2),
    "Mixture": (
        lambda s: ppl.Mixture(shares(s), [ppl.Normal(s, 1), ppl.Normal(0, 1)]),
        lambda s: s**2,
    ),
    "ZeroInflated": (lambda s: ppl.ZeroInflated(ppl.Poisson(s), s), lambda s: s * (1 - s)),
    "own": (Triangle, lambda s: s),
}


@pytest.mark.parametrize("name", LAWS)
def test_each_draw_uses_its_own_parameters(name):
    law, expected = LAWS[name]

    @ppl.model
    def one(y):
        ppl.observe("y", law(ppl.prior("s", ppl.Uniform(0.1, 0.9), shape=3)), y)

    s = np.random.default_rng(1).uniform(0.1, 0.9, (2, 4000, 3))
    trace = az.from_dict({"posterior": {"s": s}})
    y = ppl.predict(one(None), trace, seed=1)["predictions"]["y"].values
    residual, centre = y - expected(s), expected(s)
    for z in (residual, residual * (centre - centre.mean((0, 1)))):
        assert (abs(z.mean((0, 1))) < 4.5 * z.std((0, 1)) / 8000**0.5).all()
    found = ppl.log_likelihood(one(y[0, 0]), trace)["log_likelihood"]["y"].values[1, 7]
    exact = law(s[1, 7]).logp(y[0, 0])  # one joint outcome is scored by entry, here independent
    np.testing.assert_allclose(found.sum() if name == "MvNormal" else found, exact)


@ppl.model
def groups(g, x, y=None):
    g = ppl.index("group", g)
    mu, tau = ppl.prior("mu", ppl.Normal(0, 10)), ppl.prior("tau", ppl.HalfNormal(5))
    a = ppl.prior("a", ppl.Normal(mu, tau), dims="group")
    b = ppl.prior("b", ppl.Normal(0, 1))
    ppl.observe("y", ppl.Normal(ppl.deterministic("m", a[g] + b * x), 0.5), y)


G, X = np.repeat(list("bcde"), 5), RNG.normal(3, 1, 20)
Y = np.repeat([-4, 0, 3, 8], 5) + X + RNG.normal(0, 0.5, 20)


@pytest.fixture(scope="module")
def trace():
    return fit(groups(G, X, Y))


@pytest.mark.parametrize("labels", [["e", "b"], ["d"], ["e", "z", "a", "b", "z"], list("edcba")])
@pytest.mark.parametrize("kind", [list, pd.Series, lambda x: pd.Categorical(x, dict.fromkeys(x))])
def test_groups_are_matched_by_label_and_unseen_ones_drawn(trace, labels, kind):
    x, posterior = np.arange(len(labels)) + 1.0, trace["posterior"].dataset
    tree = ppl.predict(groups(kind(labels), x), trace, seed=2, var_names=["y", "m", "a"])
    found = tree["predictions"].dataset
    assert follows((found["y"].values - found["m"].values) / 0.5)
    assert found["group"].values[:4].tolist() == list("bcde")
    for i, label in enumerate(labels):
        a = found["m"][..., i] - posterior["b"] * x[i]
        np.testing.assert_allclose(a, found["a"].sel(group=label), atol=1e-9)
        if label in "bcde":
            np.testing.assert_allclose(a, posterior["a"].sel(group=label), atol=1e-9)
        else:
            assert follows((a - posterior["mu"]) / posterior["tau"])
    assert tree["predictions_constant_data"]["x"].values.tolist() == x.tolist()
    assert tree["observed_data"].equals(trace["observed_data"])


def test_a_seed_fixes_the_draws_on_any_cores(trace):
    model = groups(np.resize(G, 500), np.resize(X, 500))
    a, b, c = (ppl.predict(model, trace, seed=s, cores=n) for s, n in [(1, 1), (1, 3), (2, 1)])
    assert a.identical(b)
    assert not a.equals(c)
    assert len(np.unique(a["predictions"]["y"])) == 4000 * 500


@pytest.mark.parametrize("part", [{"draw": slice(3, None, 7)}, {"chain": 2}, {"chain": [3, 1]}])
def test_a_part_of_a_trace_keeps_its_coordinates(trace, part):
    tree = ppl.predict(groups(G, X, Y), trace.sel(part), var_names=["y", "m"])
    xr.testing.assert_allclose(tree["predictions"]["m"], tree["posterior"]["m"])
    assert tree["posterior"].sizes["draw"] == trace.sel(part)["posterior"].sizes["draw"]


def test_a_trace_cut_to_some_groups_is_refused(trace):
    with pytest.raises(ppl.ModelError, match="labels of 'group' in the trace"):
        ppl.predict(groups(G, X), trace.sel(group=["b", "c"]))


def test_a_dropped_unknown_is_an_error_only_if_it_is_needed():
    model = groups(G, X, Y)
    trace = fit(model, 10, var_names=["a", "b"])
    assert "y" in ppl.predict(groups(["c"], [1.0]), trace)["predictions"]
    assert list(ppl.log_likelihood(model, trace)["log_prior"].data_vars) == ["b"]
    with pytest.raises(ppl.ModelError, match="no draws of mu, tau"):
        ppl.predict(groups(["new"], [1.0]), trace)


def test_held_out_data_replaces_what_is_paired_with_the_old(trace):
    trace = ppl.predict(groups(G, X, Y), trace)
    tree = ppl.log_likelihood(groups(["d", "b"], [1.0, 2.0], [4.0, -2.0]), trace)
    posterior = trace["posterior"].dataset
    exact = stats.norm(posterior["a"].sel(group="d") + posterior["b"], 0.5).logpdf(4)
    np.testing.assert_allclose(tree["log_likelihood"]["y"][..., 0], exact)
    assert tree["observed_data"]["y"].values.tolist() == [4, -2]
    assert "posterior_predictive" not in tree
    assert "posterior_predictive" in ppl.log_likelihood(groups(G, X, Y), trace)


def test_inferred_gaps_fill_a_predictor_and_new_gaps_are_drawn():
    @ppl.model
    def gappy(x, y=None):
        x = ppl.observe("x", ppl.Normal(ppl.prior("mu", ppl.Normal(0, 1)), 3), x)
        ppl.observe("y", ppl.Normal(x, 0.1), y)

    trace = fit(model := gappy([1, NAN, 2], [1, 5, 2]))
    gap, found = trace["posterior"]["x_missing"].values[..., 0], ppl.predict(model, trace, seed=1)
    assert np.array_equal(found["posterior_predictive"]["x"][..., 1], gap)
    assert follows((found["posterior_predictive"]["y"][..., 1] - gap) / 0.1)
    assert follows((found["posterior_predictive"]["y"][..., 0] - 1) / 0.1)
    y = ppl.predict(gappy([7, NAN]), trace, seed=1)["predictions"]["y"]
    assert follows((y[..., 1] - trace["posterior"]["mu"]) / 9.01**0.5)


@pytest.mark.parametrize("added", [(0, 1), (1, 0), (2, 2)])
def test_inferred_gaps_keep_their_cells_when_a_table_grows(added):
    @ppl.model
    def table(x, y):
        x = ppl.observe("x", ppl.Normal(ppl.prior("mu", ppl.Normal(0, 1)), 5), x)
        ppl.observe("y", ppl.Normal(x, 0.1), y)

    data = np.array([[[1, NAN], [NAN, 2], [NAN, 0]], [[1, 7], [-7, 2], [3, 0]]])
    trace = fit(table(*data))
    grown = np.pad(data, [(0, 0), (0, added[0]), (0, added[1])], constant_values=NAN)
    x = ppl.predict(table(*grown), trace, seed=1)["posterior_predictive"]["x"].values
    assert np.array_equal(x[..., [0, 1, 2], [1, 0, 0]], trace["posterior"]["x_missing"])
    assert follows((x[..., -1, -1] - trace["posterior"]["mu"]) / 5)


def future(y, steps):
    return np.append(y, np.full(steps, NAN))


@ppl.model
def walk(y):
    steps = ppl.prior("steps", ppl.Normal(0, 1), shape=len(y))
    ppl.observe("y", ppl.Normal(np.cumsum(steps), 0.5), y)


@ppl.model
def dated_walk(day, y):
    ppl.dim("day", day)
    steps = ppl.prior("steps", ppl.Normal(0, 1), dims="day")
    level = ppl.scan(lambda level, step: (level + step, level + step), 0.0, steps)[1]
    ppl.observe("y", ppl.Normal(level, 0.5), y, dims="day")


@ppl.model
def indexed_walk(day, y):
    day = ppl.index("day", day)
    steps = ppl.prior("steps", ppl.Normal(0, 1), dims="day")
    ppl.observe("y", ppl.Normal(np.cumsum(steps)[day], 0.5), y)


DAYS = pd.date_range("2020-01-01", periods=40, tz="Asia/Tokyo")
SERIES = np.arange(1.0, 13)
WALKS = {
    "plain": lambda first, y: walk(y),
    "from one": lambda first, y: dated_walk(np.arange(len(y)) + 1, y),
    "dated": lambda first, y: dated_walk(DAYS[first : first + len(y)], y),
    "indexed": lambda first, y: indexed_walk(DAYS[first : first + len(y)], y),
}


@pytest.mark.parametrize("name", WALKS)
def test_a_forecast_continues_a_random_walk(name):
    build = WALKS[name]
    trace = fit(build(0, SERIES))
    last = flat(trace["posterior"]["steps"]).sum(1)
    y = flat(ppl.predict(build(0, future(SERIES, 4)), trace, seed=1)["posterior_predictive"]["y"])
    assert follows((y[:, -1] - last) / 4.25**0.5)
    for steps in (4, 12, 20):
        if name in ("indexed", "dated"):  # its labels place the new rows after the history
            tree = ppl.predict(build(12, future([], steps)), trace, seed=1)
            y = flat(tree["posterior_predictive"]["y"])
            assert follows((y[:, -1] - last) / (steps + 0.25) ** 0.5)
        else:
            with pytest.raises(ppl.ModelError, match="history followed by missing rows"):
                ppl.predict(build(12, future([], steps)), trace)


@ppl.model
def autoregression(y):
    rho = ppl.prior("rho", ppl.Uniform(-1, 1))
    ppl.observe("y", lambda y: ppl.Normal(rho * np.append(0, y[:-1]), 1), y)


def test_an_autoregression_is_forecast_many_steps_ahead(caplog):
    history = np.array([1, 2, 2, 3, 4, 3.0])
    trace = fit(autoregression(history))
    rho = flat(trace["posterior"]["rho"])
    tree = ppl.predict(autoregression(future(history, 3)), trace, seed=1)
    y = flat(tree["posterior_predictive"]["y"])
    assert follows((y[:, -1] - 3 * rho**3) / (1 + rho**2 + rho**4) ** 0.5)
    assert follows(y[:, 2] - 2 * rho)
    assert "factor" not in caplog.text
    assert "new series" not in caplog.text
    ppl.predict(autoregression(future([], 3)), trace)
    assert "new series" in caplog.text


def test_a_gap_inside_an_autoregression_is_inferred():
    trace = fit(model := autoregression([2, NAN, 3.0]), thin=5)
    rho, gap = (flat(trace["posterior"][name]).ravel() for name in ("rho", "y_missing"))
    assert follows((gap - 5 * rho / (1 + rho**2)) * (1 + rho**2) ** 0.5)
    tree = ppl.log_likelihood(model, trace)
    assert list(tree["log_likelihood"].data_vars) == ["y"]
    np.testing.assert_allclose(
        flat(tree["log_likelihood"]["y"])[:, 1], stats.norm.logpdf(3 - rho * gap)
    )
    np.testing.assert_allclose(
        flat(tree["log_latent"]["y_missing"])[:, 0], stats.norm.logpdf(gap - rho * 2)
    )


def test_garch_is_simulated_from_its_own_draws():
    @ppl.model
    def garch(y):
        alpha = ppl.prior("alpha", ppl.Uniform(0, 0.5))

        def law(y):
            variance = ppl.scan(lambda v, y: (0.1 + alpha * y**2 + 0.4 * v, v), 1.0, y)[1]
            return ppl.Normal(0, np.sqrt(variance))

        ppl.observe("y", law, y)

    tree = ppl.sample_prior(garch(np.full(8, 50.0)), 3000, seed=1)
    alpha, variance = flat(tree["prior"]["alpha"]), 1.0
    for y in flat(tree["prior_predictive"]["y"]).T:
        assert follows(y / variance**0.5)
        variance = 0.1 + alpha * y**2 + 0.4 * variance


def test_a_series_that_looks_ahead_cannot_be_drawn():
    model = ppl.model(lambda y: ppl.observe("y", lambda y: ppl.Normal(y.mean(), 1), y))
    with pytest.raises(ppl.ModelError, match="itself or a later row"):
        ppl.sample_prior(model(np.zeros(5)))


def test_a_forecast_may_take_a_horizon_or_add_columns():
    @ppl.model
    def horizon(y, ahead=0):
        level = np.cumsum(ppl.prior("steps", ppl.Normal(0, 1), shape=y.shape[1] + ahead))
        ppl.observe("y", ppl.Normal(level[: y.shape[1]], 0.5), y)
        ppl.observe("later", ppl.Normal(level[y.shape[1] :], 0.5), None)

    panel = np.stack([SERIES, SERIES + 0.3])
    trace = fit(horizon(panel))
    last = flat(trace["posterior"]["steps"]).sum(1)
    later = ppl.predict(horizon(panel, 4), trace, seed=1)["predictions"]["later"]
    wider = ppl.predict(horizon(np.c_[panel, np.full((2, 4), NAN)]), trace, seed=1)
    for y in (later, wider["posterior_predictive"]["y"][:, :, 1]):
        assert follows((flat(y)[:, -1] - last) / 4.25**0.5)


def test_new_dates_are_named_as_dates(caplog):
    @ppl.model
    def daily(day, y=None):
        day = ppl.index("day", day)
        ppl.observe("y", ppl.Normal(ppl.prior("a", ppl.Normal(0, 1), dims="day")[day], 1), y)

    days = np.arange("2020-01-01", "2020-01-05", dtype="M8[D]").astype("M8[us]")
    ppl.predict(daily(days[2:]), fit(daily(days[:2], [1, 2]), 20))
    assert "['2020-01-03', '2020-01-04']" in caplog.text
