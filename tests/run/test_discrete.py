"""Models with discrete unknowns under the default settings, against sums and quadrature."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import ppl
import ppl.testing
from ppl import observe, prior


def run(function, *data, sampler="auto", **options):
    return ppl.sample(ppl.model(function)(*data), sampler, seed=1, progress=False, **options)


def assert_mean(draws, truth):
    draws = np.asarray(draws, float)
    assert array_stats.ess(draws, method="mean") > 400
    assert abs(draws.mean() - truth) < 4.5 * array_stats.mcse(draws, method="mean")


def asia():
    visit, smoke = prior("visit", ppl.Bernoulli(0.01)), prior("smoke", ppl.Bernoulli(0.5))
    tub = prior("tub", ppl.Bernoulli(np.where(visit, 0.05, 0.01)))
    lung = prior("lung", ppl.Bernoulli(np.where(smoke, 0.1, 0.01)))
    either = prior("either", ppl.Bernoulli(np.maximum(tub, lung)))
    observe("xray", ppl.Bernoulli(np.where(either, 0.98, 0.05)), 1)


def asia_by_lung():
    """The chance of the X-ray together with each value of `lung`."""
    tub, lung = 0.01 * 0.05 + 0.99 * 0.01, 0.055
    return np.array([(1 - lung) * (0.98 * tub + 0.05 * (1 - tub)), lung * 0.98])


def zero_inflated():
    observe(
        "y",
        ppl.Binomial(prior("n", ppl.ZeroInflated(ppl.Poisson(60), 0.05), shape=2), 0.05),
        [0, 3],
    )


def test_only_discrete_unknowns_get_exact_independent_draws():
    trace, joint = run(asia), asia_by_lung()
    assert trace.attrs["sampler"] == "exact"
    assert trace.attrs["log_evidence"] == pytest.approx(np.log(joint.sum()))
    lung = trace.posterior.lung.values
    assert lung.dtype == np.int64
    assert_mean(lung, joint[1] / joint.sum())
    assert_mean(lung[:, 1:] * lung[:, :-1], (joint[1] / joint.sum()) ** 2)


def test_exact_draws_need_no_check(recwarn):
    run(asia, draws=5)
    assert not recwarn


def test_gibbs_moves_a_logical_node_with_its_parents():
    assert_mean(run(asia, sampler="gibbs").posterior.lung, asia_by_lung()[1] / asia_by_lung().sum())


@pytest.mark.parametrize("sampler", ["auto", "gibbs"])
def test_a_point_mass_far_from_the_rest_is_found(sampler):
    n = run(zero_inflated, sampler=sampler, draws=2000).posterior.n
    assert_mean(n[..., 0] == 0, 0.05 / (0.05 + 0.95 * np.exp(-3)))
    assert_mean(n[..., 1], 3 + 57)


@pytest.mark.parametrize(
    ("function", "steps", "start"),
    [
        (
            asia,
            dict.fromkeys(["tub", "lung", "either"], "enumerate"),
            {"tub": 0, "lung": 0, "either": 0},
        ),
        (zero_inflated, {"n": "slice"}, {"n": 60}),
    ],
)
def test_the_check_notices_values_that_no_chain_reaches(function, steps, start):
    with pytest.warns(ppl.ConvergenceWarning, match=r"(lung|n\[0\]).* never took values"):
        run(function, steps=steps, init=start)


def test_an_n_mixture_is_summed_as_far_as_its_mass_goes():
    y = np.random.default_rng(2).binomial([[90], [110], [100], [85]], 0.1, (4, 3))

    def model():
        rate, p = prior("rate", ppl.Gamma(100, rate=1)), prior("p", ppl.Beta(2, 10))
        n = prior("n", ppl.Poisson(rate), shape=4)
        observe("y", ppl.Binomial(n[:, None], p), y)
        ppl.deterministic("total", n.sum())

    trace = run(model)
    assert trace.attrs["sampler"] == "nuts" and trace.posterior.n.max() > 4 * y.max()
    rate, p, n = np.linspace(55, 160, 100), np.linspace(0.03, 0.25, 100), np.arange(250)
    weights, total = np.outer(stats.gamma.pdf(rate, 100), stats.beta.pdf(p, 2, 10)), 0
    for row in y:
        joint = stats.poisson.pmf(n, rate[:, None, None]) * stats.binom.pmf(
            row[:, None, None], n, p[:, None]
        ).prod(0)
        weights, total = weights * joint.sum(-1), total + joint @ n / joint.sum(-1)
    assert_mean(trace.posterior.p, np.average(p, weights=weights.sum(0)))
    assert_mean(trace.posterior.total, np.average(total, weights=weights))


def test_each_count_is_summed_from_the_most_that_was_seen():
    def model():
        n = prior("n", ppl.Poisson([5, 40, 5]))
        observe("y", ppl.Binomial(n[:, None], 0.8), [[0, np.nan], [np.nan, 35], [np.nan, np.nan]])

    trace = run(model)
    assert "up to 105," in trace.attrs["plan"]
    for i, mean in enumerate([5 * 0.2, 35 + 40 * 0.2, 5]):
        assert_mean(trace.posterior.n[..., i], mean)


def test_a_far_component_is_not_cut_off():
    def model():
        n = prior("n", ppl.Mixture([0.5, 0.5], ppl.Poisson([3, 500])))
        observe("y", ppl.Normal(n, 300), 250)

    n = np.arange(1000)
    weights = stats.poisson.pmf(n, [[3], [500]]).sum(0) * stats.norm.pdf(250, n, 300)
    assert_mean(run(model).posterior.n, np.average(n, weights=weights))


def test_a_count_whose_small_values_are_impossible():
    def model():
        ppl.factor("enough", np.where(prior("n", ppl.Poisson(100)) >= 110, 0, -np.inf))

    assert_mean(run(model).posterior.n, stats.poisson(100).expect(lb=110, conditional=True))


def lattice():
    z = prior("z", ppl.Bernoulli(0.5), shape=(30, 30))
    ppl.factor("ising", 0.2 * (np.sum(z[1:] == z[:-1]) + np.sum(z[:, 1:] == z[:, :-1])))


def huge_count():
    observe("y", ppl.Binomial(prior("n", ppl.Poisson(1e5)), 0.5), 50_000)


def spike_and_slab():
    observe("y", ppl.Normal(prior("b", ppl.Normal(0, 0.1 + prior("g", ppl.Bernoulli(0.5)))), 1), 1)


@pytest.mark.parametrize(
    ("function", "reason"),
    [(lattice, "tied together"), (huge_count, "too large"), (spike_and_slab, "prior of b")],
)
def test_what_cannot_be_summed_goes_to_gibbs(function, reason):
    assert run(function, tune=5, draws=5, check=False).attrs["sampler"] == "gibbs"
    with pytest.raises(ppl.SamplingError, match=reason):
        run(function, sampler="nuts")


Y = np.array([-1.2, 0.3, 2.5, 1.9, np.nan, 0.8])


def mixture(y, labels=True):
    w, mu = prior("w", ppl.Beta(2, 2)), np.array([0, 2]) + prior("shift", ppl.Normal(0, 1))
    if labels:
        observe("y", ppl.Normal(mu[prior("z", ppl.Bernoulli(w), shape=len(y))], 1), y)
    else:
        observe("y", ppl.Mixture([1 - w, w], ppl.Normal(mu, 1)), y)


def test_draws_do_not_depend_on_how_the_run_is_divided():
    whole = run(mixture, Y, draws=100, check=False)
    resumed = run(mixture, Y, draws=60, check=False, resume=run(mixture, Y, draws=40, check=False))
    with ThreadPoolExecutor(2) as executor:
        remote = run(mixture, Y, draws=100, check=False, executor=executor)
    assert resumed.posterior.equals(whole.posterior) and remote.posterior.equals(whole.posterior)


def test_a_sum_that_was_widened_stays_so_in_a_resumed_run():
    def model():
        n = prior("n", ppl.Poisson(prior("rate", ppl.Gamma(4, rate=0.25))))
        observe("y", ppl.Binomial(n, 0.1), [1, 2])

    whole, parts = (run(model, draws=n, chains=2, check=False) for n in (40, 30))
    for _ in range(5):
        parts = run(model, draws=2, check=False, resume=parts)
        assert parts.attrs["plan"] == whole.attrs["plan"] and "up to 34," not in parts.attrs["plan"]
    assert parts.posterior.equals(whole.posterior)


@pytest.mark.parametrize("labels", [False, True])
def test_a_sum_reaches_past_a_gap_in_the_prior(labels):
    y = np.array([[3, 4, 2], [1, 5, 2], [6, 1, 4], [0, 4, 1], [3, 2, 5], [2, 1, 6]])

    def model():
        law = ppl.Mixture([0.3, 0.7], ppl.Poisson([5, 150]))
        if labels:
            law = ppl.Poisson(np.where(prior("z", ppl.Bernoulli(0.7), shape=6), 150, 5))
        n = prior("n", law, shape=6)
        observe("y", ppl.Binomial(n[:, None], prior("p", ppl.Beta(1, 1))), y)

    n, p = np.arange(300), np.arange(0.001, 1, 0.002)
    chances = stats.poisson([5, 150]).pmf(n[:, None]) @ [0.3, 0.7]
    masses = (stats.binom.pmf(y[..., None], n, p[:, None, None, None]).prod(2) @ chances).prod(1)
    assert_mean(run(model).posterior["p"], np.average(p, weights=masses))


def test_weights_on_rows_with_labels_of_their_own_are_explained(caplog):
    def model(weights):
        z = prior("z", ppl.Bernoulli(0.5), shape=3)
        observe("y", ppl.Binomial(4, 0.5 * z), [0, 1, 2], weights=weights)

    ppl.model(model)([1, 0, 1])
    assert not caplog.text
    ppl.model(model)([60, 6, 14])
    assert "share one value of z" in caplog.text


def test_calibration():
    def model(y=None):
        stay, gap = prior("stay", ppl.Beta(4, 2)), prior("gap", ppl.Normal(2, 0.5))
        z = prior("z", ppl.MarkovChain([0.5, 0.5], [[stay, 1 - stay], [0.3, 0.7]]), shape=8)
        ppl.dim("time", 8)
        observe("y", ppl.Normal(gap * z, 1), y, dims="time")

    ppl.testing.calibrate(ppl.model(model), replications=60, tune=150, draws=200)


@pytest.mark.parametrize("states", [2, 12, "chain"])
@pytest.mark.parametrize("free", [True, False])
def test_a_nan_at_one_summed_value_is_impossible_and_reported(states, free):
    def model():
        if states == "chain":
            z = prior("z", ppl.MarkovChain([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]]), shape=12)
        else:
            z = prior("z", ppl.DiscreteUniform(0, states - 1), shape=12)
        variance = prior("v", ppl.Uniform(0.2, 0.8)) if free else 0.5
        observe("y", ppl.Normal(0, np.sqrt(variance - z)), np.linspace(-1, 1, 12))

    with pytest.warns(RuntimeWarning, match="was NaN at"):
        trace = run(model, draws=20, check=False)
    assert not trace["posterior"]["z"].any()
