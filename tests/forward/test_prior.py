"""Draws from the prior and the prior predictive distribution."""

import numpy as np
import pytest
from helpers import native_draws
from scipy import stats

import ppl

N = 20_000


def follows(draws, law):
    return stats.kstest(np.ravel(draws), law.cdf).pvalue > 1e-4


def drawn(function, *args, draws=N, **options):
    return ppl.sample_prior(ppl.model(function)(*args), draws, seed=1, **options)


def test_a_hierarchy_has_its_marginals_and_labels():
    def groups(g, y):
        g = ppl.index("group", g)
        a = ppl.prior("a", ppl.Normal(ppl.prior("mu", ppl.Normal(1, 2)), 1), dims="group")
        ppl.deterministic("twice", 2 * a, dims="group")
        ppl.observe("y", ppl.Normal(a[g], 2), y)

    tree = drawn(groups, ["b", "a", "b"], [0.0, 1.0, 2.0])
    y = tree["prior_predictive"]["y"].values[0]
    assert tree["prior"]["group"].values.tolist() == ["a", "b"]
    assert np.array_equal(tree["prior"]["twice"], 2 * tree["prior"]["a"])
    assert follows(y[:, 0], stats.norm(1, 3))
    assert follows(y[:, 0] - tree["prior"]["a"].values[0, :, 1], stats.norm(0, 2))
    assert tree["observed_data"]["y"].values.tolist() == [0, 1, 2]
    for cores in (1, 3):
        assert tree.equals(drawn(groups, ["b", "a", "b"], [0.0, 1.0, 2.0], cores=cores))


@pytest.mark.parametrize("x", [[50.0, 60.0], [50.0, np.nan]])
def test_a_later_statement_sees_the_simulated_outcome(x):
    def chained(x, y):
        x = ppl.observe("x", ppl.Normal(ppl.prior("mu", ppl.Normal(0, 3)), 4), x)
        ppl.observe("y", ppl.Normal(x, 1), y)

    tree = drawn(chained, x, [0.0, 0.0])
    simulated = tree["prior_predictive"]
    assert follows(simulated["x"][..., 0], stats.norm(0, 5))
    assert follows(simulated["y"] - simulated["x"].values, stats.norm())
    if np.isnan(x).any():
        assert np.array_equal(tree["prior"]["x_missing"][..., 0], simulated["x"][..., 1])


def test_whole_numbers_too_large_for_integers_stay_floats():
    class Power(ppl.Distribution):
        support = ppl.Poisson(1).support

        def __init__(self, k):
            self.k = k

        def logp(self, x):
            return np.where(x == 2**self.k, 0, -np.inf)

        def sample(self, rng, shape=None):
            return np.broadcast_to(2.0**self.k, shape)

    def powers():
        ppl.observe("y", Power(ppl.prior("k", ppl.DiscreteUniform(0, 99))), None)

    tree = drawn(powers)
    assert tree["prior"]["k"].dtype == np.int64
    np.testing.assert_array_equal(tree["prior_predictive"]["y"], 2.0 ** tree["prior"]["k"])


COUNTS = {
    "Poisson": ppl.Poisson,
    "negative binomial": lambda rate: ppl.NegativeBinomial(mean=rate, concentration=3),
    "zero-inflated": lambda rate: ppl.ZeroInflated(ppl.Poisson(rate), 0.3),
    "censored": lambda rate: ppl.Censored(ppl.Poisson(rate), lower=1),
    "truncated": lambda rate: ppl.Truncated(ppl.Poisson(rate + 1), lower=1),
    "mixture": lambda rate: ppl.Mixture([0.5, 0.5], [ppl.Poisson(rate), ppl.Poisson(0)]),
}


@pytest.mark.parametrize("name", COUNTS)
def test_a_vague_prior_gives_its_huge_counts(name):
    def vague(x):
        a, b = ppl.prior("a", ppl.Normal(0, 10)), ppl.prior("b", ppl.Normal(0, 10))
        ppl.observe("y", COUNTS[name](ppl.deterministic("rate", np.exp(a + b * x))), None)

    tree = drawn(vague, [0.0, 5.0, 50.0])
    y, rate = tree["prior_predictive"]["y"].values, tree["prior"]["rate"].values
    huge, endless = (rate > 1e19) & (rate < 1e300) & (y > 0), np.isinf(rate) & (y > 0)
    assert min(huge.sum(), endless.sum()) > 500
    assert np.all((y >= 0) & (y == np.floor(y)))
    assert np.isinf(y[endless]).all()
    if name == "negative binomial":
        assert follows(y[huge] / rate[huge], stats.gamma(3, scale=1 / 3))
    else:
        np.testing.assert_allclose(y[huge], rate[huge], rtol=1e-8)


@pytest.mark.parametrize("rate", [1e9, 2e9, 1e15, 1e18, 1e25])
def test_large_counts_have_the_right_spread(rate):
    rng, dist = np.random.default_rng(1), ppl.Poisson(rate)
    for y in (dist.sample(rng, 10 * N), native_draws(dist, (N,))):
        assert follows(y, stats.norm(rate, rate**0.5))


def test_bounds_may_depend_on_an_unknown():
    def nested():
        ppl.prior("b", ppl.Uniform(0, ppl.prior("a", ppl.Uniform(0, 1))))

    prior = drawn(nested)["prior"]
    assert follows(prior["b"] / prior["a"], stats.uniform())


def test_ordered_with_alike_elements_is_the_sorted_vector():
    def cuts():
        ppl.prior("c", ppl.Uniform(0, 1), shape=3, ordered=True)

    c = drawn(cuts)["prior"]["c"].values[0]
    assert all(follows(c[:, k], stats.beta(k + 1, 3 - k)) for k in range(3))


def test_ordered_with_unlike_elements_is_restricted_not_sorted():
    def cuts():
        ppl.prior("c", ppl.Normal([1, 0], 1), shape=(30, 2), ordered=True)

    gap = np.diff(drawn(cuts, draws=1000)["prior"]["c"].values)
    assert follows(gap, stats.truncnorm(0.5**0.5, np.inf, -1, 2**0.5))


def test_an_unnormalised_order_weighs_on_its_hyperparameter():
    def cuts():
        m = ppl.prior("m", ppl.Normal(0, 1))
        ppl.prior("c", ppl.Normal(m * np.array([0, 1]), 1), ordered=True)

    # The density of m is proportional to φ(m) Φ(m / √2).
    assert follows(drawn(cuts)["prior"]["m"], stats.skewnorm(0.5**0.5))


def test_an_order_that_never_comes_is_an_error():
    with pytest.raises(ppl.SamplingError, match="c from"):
        drawn(lambda: ppl.prior("c", ppl.Normal([50, 0], 1), ordered=True), draws=2)


def test_an_improper_prior_is_named():
    with pytest.raises(ppl.ModelError, match=r"slope ~ Flat\(\) is improper"):
        drawn(lambda: ppl.prior("slope", ppl.Flat()))


def test_a_parameter_out_of_range_is_named():
    with pytest.raises(ppl.ModelError, match=r"Cannot draw y.*out of range"):
        drawn(lambda: ppl.observe("y", ppl.Normal(0, ppl.prior("s", ppl.Normal(0, 1))), 1.0))


def test_a_skipped_factor_is_reported(caplog):
    drawn(lambda: ppl.factor("penalty", -(ppl.prior("x", ppl.Normal(0, 1)) ** 2)), draws=5)
    assert "skip the factor penalty" in caplog.text


def test_a_result_too_large_is_refused():
    with pytest.raises(ppl.ModelError, match=r"GB.*fewer draws"):
        drawn(lambda: ppl.prior("x", ppl.Normal(0, 1), shape=10_000), draws=10**9)


def test_a_beta_regression_has_draws_where_its_mean_rounds_to_one():
    def body():
        mean = 1 / (1 + np.exp(-ppl.prior("logit", ppl.Normal(50, 1))))
        ppl.observe("y", ppl.Beta(mean=mean, concentration=5), None)

    assert (ppl.sample_prior(ppl.model(body)(), seed=0)["prior_predictive"]["y"] > 0.999).all()
