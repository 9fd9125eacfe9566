"""Censored and weighted outcomes."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from arviz_stats.survival import kaplan_meier
from helpers import differences
from scipy import integrate, stats

import ppl
from ppl.graph import evaluate, walk

INF, NAN = np.inf, np.nan
LOWER = np.array([2, 1, -INF, 3, NAN, 0, 4, -INF, 30])
UPPER = np.array([2, INF, 2, 5, NAN, 1, 4, INF, 31])
WEIGHTS = np.array([0.5, 2, 0, 1.25, NAN, 3, 1, 1, 0.1])
SEEN = [0, 1, 2, 3, 5, 6, 8]


@ppl.model
def one(law, data, weights=None, prior=None):
    ppl.observe("y", law(ppl.prior("a", prior or ppl.HalfFlat())), data, weights=weights)


def log_likelihood(law, lower, upper):
    if hasattr(law, "pmf"):
        return np.log(law.sf(lower - 1) - law.sf(upper))
    with np.errstate(divide="ignore"):
        return np.where(lower == upper, law.logpdf(lower), np.log(law.sf(lower) - law.sf(upper)))


@pytest.mark.parametrize("copies", [1, 20])  # the larger is reduced
@pytest.mark.parametrize(
    ("law", "truth"),
    [
        (lambda a, x: ppl.Normal(a * x, 2), lambda a, x: stats.norm(a * x, 2)),
        (lambda a, x: ppl.Weibull(a, scale=9 * x), lambda a, x: stats.weibull_min(a, 0, 9 * x)),
        (lambda a, x: ppl.Gamma(a, scale=x), lambda a, x: stats.gamma(a, 0, x)),
        (lambda a, x: ppl.Poisson(a * x), lambda a, x: stats.poisson(a * x)),
    ],
)
def test_each_kind_of_censoring_with_weights(law, truth, copies):
    lower, upper, weights, x = (
        np.tile(v, copies) for v in (LOWER, UPPER, WEIGHTS, 1 + np.arange(9) / 9)
    )
    seen = np.tile(np.isin(np.arange(9), SEEN), copies)

    def exact(a):
        return weights[seen] * log_likelihood(truth(a, x[seen]), lower[seen], upper[seen])

    model = one(lambda a: law(a, x), ppl.Between(pd.Series(lower), list(upper)), weights)
    pointwise = evaluate([model.observed["y"].log_density], {model.unknowns["a"].value: 1.5})[0]
    np.testing.assert_allclose(pointwise, exact(1.5), 1e-9)
    logp, slope = model.compile(False).logp_and_grad(np.array([1.5]))
    assert logp == pytest.approx(exact(1.5).sum(), rel=1e-9)
    np.testing.assert_allclose(slope, differences(lambda a: exact(a).sum(), np.array([1.5])), 1e-6)


def test_rows_of_a_table_may_be_censored_below_one_limit():
    y = np.array([[0.3, 1.2], [2.0, 0.3]])
    model = one(lambda a: ppl.LogNormal([0, a], 1), ppl.Between(np.where(y > 0.3, y, 0), y))
    law = stats.lognorm(1, 0, np.exp([0, 1.5]))
    found = evaluate([model.observed["y"].log_density], {model.unknowns["a"].value: 1.5})[0]
    np.testing.assert_allclose(found, np.where(y > 0.3, law.logpdf(y), law.logcdf(y)), strict=True)


def test_weights_and_censoring_leave_sufficient_statistics():
    rng = np.random.default_rng(0)
    y, weights = rng.normal(size=1000), rng.integers(0, 3, 1000) / 2
    data = ppl.Between(np.minimum(y, 1), np.where(y > 1, INF, y))
    total = one(lambda a: ppl.Normal(a, a), data, weights).observed["y"].total
    assert max(node.size for node in walk([total])) < 32


def test_a_weight_of_zero_hides_an_impossible_row():
    target = one(lambda a: ppl.Uniform(0, a), [1, 9], [2, 0]).compile(False)
    assert target.logp(np.array([2.0])) == pytest.approx(-2 * np.log(2))


def test_a_weight_belongs_to_a_whole_vector():
    y = np.array([[1.0, 2], [0, 1], [NAN, NAN]])
    model = one(lambda a: ppl.MvNormal(0, cov=a * np.eye(2)), y, [2, 0.5, 1])
    expected = stats.norm(0, 2).logpdf(y[:2]).sum(1) @ [2, 0.5]
    assert model.compile(False).logp(np.array([4.0])) == pytest.approx(expected)


def assert_follows(draws, log_density, upper):
    grid = np.linspace(1e-9, upper - 1e-9, 4001)
    cdf = integrate.cumulative_trapezoid(np.exp([log_density(a) for a in grid]), grid, initial=0)
    thinned = draws.values.ravel()[::10]
    assert stats.kstest(thinned, lambda x: np.interp(x, grid, cdf / cdf[-1])).pvalue > 1e-4


def test_gibbs_keeps_fractional_counts():
    y, weights = np.array([1, 0, 1]), np.array([0.2, 0.4, 0.2])
    trace = ppl.sample(
        one(ppl.Bernoulli, y, weights, ppl.Beta(1, 1)), "gibbs", draws=10_000, seed=0
    )
    assert "conjugate" in trace.attrs["plan"]
    assert stats.kstest(trace.posterior.a.values.ravel(), stats.beta(1.4, 1.4).cdf).pvalue > 1e-4


def test_gibbs_does_not_take_a_censored_outcome_for_a_conjugate_one():
    data = ppl.Between([0, 0, 0, 1], [1, 2, 0.5, 1])
    model = one(lambda a: ppl.Exponential(rate=a), data, prior=ppl.Gamma(2, rate=1))
    trace, ends = ppl.sample(model, "gibbs", draws=5000, seed=0), np.array(data.upper[:3])
    assert_follows(
        trace.posterior.a, lambda a: 2 * (np.log(a) - a) + np.log(-np.expm1(-a * ends)).sum(), 15
    )


def test_weights_stay_when_labels_are_summed_out():
    y, weights = np.array([-1.0, 0.5, 3]), np.array([2.5, 0.3, 1.5])

    @ppl.model
    def labelled():
        z = ppl.prior("z", ppl.Bernoulli(ppl.prior("a", ppl.Beta(1, 1))), shape=3)
        ppl.observe("y", ppl.Normal(2 * z, 1), y, weights=weights)

    low, high = (stats.norm(m).pdf(y) ** weights for m in (0, 2))
    trace = ppl.sample(labelled(), draws=5000, seed=0)
    assert_follows(trace.posterior.a, lambda a: np.log((1 - a) * low + a * high).sum(), 1)


def test_predictions_are_uncensored_and_match_the_kaplan_meier_curve():
    rng = np.random.default_rng(0)
    lifetime, followed = rng.exponential(10, 1000), rng.uniform(0, 15, 1000)
    time, event = np.minimum(lifetime, followed), lifetime < followed

    @ppl.model
    def survival(time, event):
        dist = ppl.Exponential(scale=ppl.prior("a", ppl.LogNormal(0, 3)))
        ppl.observe("time", dist, ppl.Between(time, np.where(event, time, INF)))

    model = survival(time, event)
    trace = ppl.sample(model, draws=500, seed=0)
    check = ppl.predict(model, trace, seed=0)
    times, surviving = kaplan_meier(check, "time")["time"].values
    predicted = check.posterior_predictive.time.values
    assert abs((predicted > 8).mean() - np.interp(8, times, surviving)) < 0.06  # 3 standard errors
    assert predicted.mean() == pytest.approx(time.sum() / event.sum(), rel=0.01)
    az.plot_ppc_censored(check, num_samples=2, backend="none")
    new = ppl.predict(survival(np.full(3, NAN), np.ones(3, bool)), trace, seed=0)
    assert new.posterior_predictive.time.shape == (4, 500, 3)
    assert ppl.predict(survival(None, None), trace, seed=0).predictions.time.shape == (4, 500)
    assert ppl.sample_prior(model, draws=5).prior_predictive.time.shape == (1, 5, 1000)
    a = trace.posterior.a.values[..., None]
    pointwise = ppl.log_likelihood(model, trace).log_likelihood.time
    np.testing.assert_allclose(pointwise, -time / a - event * np.log(a))


@pytest.mark.parametrize(
    ("law", "data", "weights", "message"),
    [
        (ppl.HalfNormal, ppl.Between([1, 3], [2, 2]), None, r"y\[1\] is between 3 and 2.*order"),
        (ppl.HalfNormal, ppl.Between([1, 3], [1, NAN]), None, r"y\[1\].*only one end.*np.inf"),
        (ppl.HalfNormal, ppl.Between([1, 2], [1, 2, 3]), None, r"shapes \(2,\) and \(3,\)"),
        (ppl.HalfNormal, ppl.Between(-INF, [1, 0]), None, r"y\[1\].*no values there"),
        (ppl.HalfNormal, ppl.Between([1, INF], INF), None, r"y\[1\].*infinite"),
        (ppl.HalfNormal, ppl.Between([1, -1], [2, -1]), None, r"y\[1\] is -1.*below"),
        (ppl.HalfNormal, ppl.Between(["<2"], 3), None, "not a number"),
        (ppl.Poisson, ppl.Between(1.2, 1.8), None, "no values there"),
        (lambda a: ppl.Dirichlet([a, 1]), ppl.Between([0, 0], 1), None, "univariate"),
        (lambda a: lambda y: ppl.Normal(a, 1), ppl.Between([0, 0], 1), None, "own past"),
        (lambda a: ppl.Normal([a, a, a], 1), ppl.Between([0, 0], 1), None, r"shape \(2,\)"),
        (ppl.HalfNormal, [1, 2], [1, -1], r"weight of y\[1\] is -1"),
        (ppl.HalfNormal, [1, 2], [NAN, 1], r"weight of y\[0\] is nan"),
        (ppl.HalfNormal, [1, 2], [[1], [1]], r"weights of shape \(2, 1\)"),
        (ppl.HalfNormal, [1, 2], [1, ppl.graph.variable("w")], "weights depends on an unknown"),
        (ppl.HalfNormal, ppl.Between(ppl.graph.variable("w"), 1), None, "depends on an unknown"),
    ],
)
def test_mistakes(law, data, weights, message):
    with pytest.raises(ppl.ModelError, match=message):
        one(law, data, weights)


def test_censored_data_is_no_predictor():
    with pytest.raises(ppl.ModelError, match="censored predictor"):
        one(lambda a: ppl.Normal(a * ppl.observe("x", ppl.Normal(0, 1), ppl.Between(0, 1)), 1), 0)


@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_rows_of_weight_zero_are_left_out_of_cross_validation(shape):
    y, weights = np.array([0.1, NAN, 0.7, -0.4, 9, 0.3]), np.array([1, 1, 0, 2, 0, 1])
    model = one(lambda a: ppl.Normal(a, 1), y.reshape(shape), weights.reshape(shape), ppl.Flat())
    trace = ppl.predict(model, ppl.log_likelihood(model, ppl.sample(model, seed=0)), seed=0)
    kept, a = [0, 3, 5], trace.posterior.a.values[..., None]
    exact = weights[kept] * stats.norm(a).logpdf(y[kept])
    np.testing.assert_allclose(trace.log_likelihood.y, exact)
    assert trace.observed_data.y.values.tolist() == y[kept].tolist()
    assert trace.posterior_predictive.y.shape == exact.shape
    assert az.loo(trace).n_data_points == 3


def test_blank_columns_that_no_user_gave_draw_no_warning(recwarn):
    @ppl.model
    def tobit(df):
        dist = ppl.Censored(ppl.Normal(ppl.prior("a", ppl.Normal(0, 1)), 1), lower=1)
        ppl.observe("y", dist, df.y.clip(lower=1))

    ppl.sample(tobit(pd.DataFrame({"y": [0.2, 1.5, 3]})), draws=10, check=False, seed=0)
    assert [str(warning.message) for warning in recwarn] == []
