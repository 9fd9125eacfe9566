"""Labels that choose a prior or a model, and change points, against sums over every case."""

import itertools

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import ppl
from ppl import Normal, observe, prior
from ppl.target import stepwise

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")


def assert_means(draws, truths):
    draws = np.asarray(draws, float).reshape(4, 1000, -1)
    for column, truth in zip(np.moveaxis(draws, -1, 0), np.ravel(truths), strict=True):
        assert abs(column.mean() - truth) < 4.5 * array_stats.mcse(column, method="mean")


@pytest.mark.parametrize(
    "group", [np.arange(4), np.array([0, 0, 1, 1]), np.zeros(4, int)], ids=["own", "pairs", "one"]
)
@pytest.mark.parametrize("separate", [True, False], ids=["means", "regression"])
def test_a_narrow_spike_has_its_true_share(group, separate):
    rng = np.random.default_rng(0)
    design = 2 * np.eye(4) if separate else rng.normal(size=(8, 4))
    y, count = design @ [1, 0.5, 0, 0.7] + rng.normal(size=len(design)), group.max() + 1

    def body():
        z = prior("z", ppl.Bernoulli(0.4), shape=count)[group]
        b = prior("b", Normal(0.3 * z, np.where(z, 1, 1e-4)))
        observe("y", Normal(2 * b if separate else design @ b, 1), y)

    def log_mass(z):
        cov = np.eye(y.size) + design * np.where(z[group], 1, 1e-8) @ design.T
        law = stats.multivariate_normal(design @ (0.3 * z[group]), cov)
        return law.logpdf(y) + stats.bernoulli(0.4).logpmf(z).sum()

    cases = np.array(list(itertools.product([0, 1], repeat=count)))
    trace = ppl.sample(ppl.model(body)(), seed=0)
    assert_means(trace.posterior["z"], special.softmax([log_mass(z) for z in cases]) @ cases)


def test_labels_that_take_turns_keep_the_law_of_lognormal_effects():
    """The outcome ties 20 labels of three values together, and says next to nothing."""
    chances, centres = np.array([0.2, 0.3, 0.5]), np.array([-3.0, 0, 2])

    def body():
        z = prior("z", ppl.Categorical(chances), shape=20)
        x = prior("x", ppl.LogNormal(ppl.constant(centres)[z], ppl.constant([0.01, 0.1, 0.03])[z]))
        observe("y", Normal(x.sum(), 1e6), 0)

    found = ppl.sample(ppl.model(body)(), seed=0).posterior
    z, x = found["z"].values, np.log(found["x"].values)
    assert_means((z[..., None] == [0, 1, 2]).mean(2), chances)
    assert_means(((x - centres[z]) ** 2).mean(2), chances @ [1e-4, 1e-2, 9e-4])


@pytest.mark.parametrize("count", [1, 2, 20])
def test_an_indicator_times_a_coefficient_with_a_vague_prior(count):
    rng = np.random.default_rng(0)
    design = 10 * np.linalg.qr(rng.normal(size=(60, count)))[0]
    t = np.resize([4.4, 3.2], count)

    def body():
        z = prior("z", ppl.Bernoulli(0.5), shape=count)
        observe("y", Normal(design @ (z * prior("b", Normal(0, 100), shape=count)), 1), y)

    y = design @ t / 10
    found = ppl.sample(ppl.model(body)(), seed=0).posterior["z"][..., :2]
    assert_means(found, special.expit(t[:2] ** 2 / 2 / (1 + 1e-6) - np.log1p(1e6) / 2))


def test_a_choice_between_two_models_with_vague_priors():
    y, grid = np.array([0, 0, 1, 0, 2, 5, 1, 0, 3, 4, 0, 1]), np.arange(-8, 8, 0.01)

    def body():
        rate, odds = prior("rate", ppl.LogNormal(0, 30)), prior("odds", Normal(0, 50))
        choices = ppl.Poisson(rate).logp(y), ppl.Binomial(8, logits=odds).logp(y)
        ppl.factor("y", np.where(prior("m", ppl.Bernoulli(0.8)), *choices[::-1]))

    poisson = stats.poisson(np.exp(grid)).pmf(y[:, None]).prod(0) @ stats.norm(0, 30).pdf(grid)
    binomial = stats.binom(8, special.expit(grid)).pmf(y[:, None]).prod(0)
    binomial = binomial @ stats.norm(0, 50).pdf(grid)
    trace = ppl.sample(ppl.model(body)(), seed=0)
    assert_means(trace.posterior["m"], 0.8 * binomial / (0.8 * binomial + 0.2 * poisson))


@pytest.mark.parametrize("discrete", [False, True])
def test_two_change_points_visit_each_pair_of_three_changes(discrete):
    y, t = np.repeat([4, 12, 4, 12], 15), np.arange(60) + 0.5

    def body():
        if discrete:
            first = prior("first", ppl.DiscreteUniform(1, 58))
            second = prior("second", ppl.DiscreteUniform(first + 1, 59))
        else:
            first, second = prior("at", ppl.Uniform(0, 60), shape=2, ordered=True)
        rates = prior("rates", ppl.Gamma(2, rate=0.25), shape=3)
        rate = np.where(t < first, rates[0], np.where(t < second, rates[1], rates[2]))
        observe("y", ppl.Poisson(rate), y)
        ppl.deterministic("outer", np.stack([first > 22.5, second < 37.5]))

    def segment(a, b):
        shape = 2 + np.append(0, y.cumsum())[b] - np.append(0, y.cumsum())[a]
        return special.gammaln(shape) - shape * np.log(0.25 + b - a)

    i, j = np.array(np.triu_indices(59, 1)) + 1
    masses = segment(0, i) + segment(i, j) + segment(j, 60) - discrete * np.log(59 - i)
    trace = ppl.sample(ppl.model(body)(), "gibbs", seed=0, thin=8, check=False)
    assert_means(trace.posterior["outer"], np.array([i > 22, j < 38]) @ special.softmax(masses))


YEARS = np.arange(1950, 2020.0)
FLOW = np.where(YEARS > 1987, 1.2, 0) + np.random.default_rng(1).normal(size=70)


@ppl.model
def change(jump):
    at, slope = prior("at", ppl.Uniform(1950, 2019)), prior("slope", Normal(0, 0.05))
    after = slope * (YEARS - at) + (prior("jump", Normal(0, 1)) if jump else 0)
    observe("y", Normal(np.where(at < YEARS, after, 0), 1), FLOW)


def test_a_change_point_with_a_jump_and_a_slope():
    grid = np.arange(1950.05, 2019, 0.1)
    designs = ((at < YEARS) * np.array([np.ones(70), 0.05 * (YEARS - at)]) for at in grid)
    masses = [stats.multivariate_normal(cov=np.eye(70) + x.T @ x).logpdf(FLOW) for x in designs]
    trace = ppl.sample(change(True), seed=0)
    assert trace.attrs["sampler"] == "gibbs"
    assert_means(trace.posterior["at"], special.softmax(masses) @ grid)


def test_a_hinge_keeps_its_gradient_and_so_does_a_run_with_options_for_nuts():
    assert not stepwise(change(False))
    trace = ppl.sample(change(True), max_treedepth=3, tune=5, draws=5, check=False)
    assert trace.attrs["sampler"] == "nuts"


@pytest.mark.parametrize(
    ("law", "means"), [(ppl.Uniform(0, 21), [7, 14]), (ppl.Exponential(rate=0.1), [5, 15])]
)
def test_rows_of_ordered_change_points_keep_their_prior_if_the_data_say_nothing(law, means):
    def body():
        at = prior("at", law, shape=(2, 2), ordered=True)
        passed = (at[..., None] < np.arange(20)).sum((0, 1))
        observe("y", Normal(prior("b", Normal(0, 1)) * passed, 1e6), np.zeros(20))

    trace = ppl.sample(ppl.model(body)(), seed=0)
    assert "refit" in trace.attrs["plan"]
    assert_means(trace.posterior["at"], means * 2)


def test_a_black_box_is_not_called_outside_the_prior():
    table = ppl.blackbox(lambda k: [1.0, 2.0, 4.0][int(k)])

    def body():
        factor = table(prior("k", ppl.DiscreteUniform(0, 2)))
        observe("y", Normal(factor * prior("b", Normal(0, 1)), 1), 2.0)

    trace = ppl.sample(ppl.model(body)(), "gibbs", tune=20, draws=20, seed=0, check=False)
    assert "refit" in trace.attrs["plan"]


@pytest.mark.parametrize("centred", [False, True])
def test_effects_for_each_row_with_a_learned_scale_stay_with_nuts(centred):
    def body():
        z, scale = prior("z", ppl.Bernoulli(0.5), shape=9), prior("scale", ppl.HalfNormal(1))
        effect = prior("effect", Normal(0, scale if centred else 1), shape=9)
        observe("y", ppl.Poisson(z * np.exp(effect if centred else scale * effect)), np.arange(9))

    assert ppl.sample(ppl.model(body)(), tune=5, draws=5, check=False).attrs["sampler"] == "nuts"
