"""Everyday models with false peaks. For any seed, every chain must start by the simulated truth."""

import numpy as np
import pytest
from scipy import sparse
from scipy.signal import lfilter

import ppl
from ppl import HalfNormal, Normal, observe, prior
from ppl.optimise.search import COSTLY, Search
from ppl.optimise.survey import survey


def starts(body, seeds, most=4):
    """The natural values at the top of each basin that a chain would start in."""
    for seed in range(seeds):
        target = ppl.model(body)().compile(centring=True)
        found = survey(target, np.random.default_rng(seed), [], True, [])
        yield from (target.constrain(basin.x) for basin in found.basins[:most])


@pytest.mark.parametrize("guess", [[1.5, 4, 0], [1, 0.5, -2]], ids=["near", "at the false peak"])
def test_an_oral_dose_whose_rates_can_swap_in_every_subject(guess):
    """Swapped rates fit as well, but are correlated, which costs them about 70 of log mass."""
    rng, t = np.random.default_rng(0), np.array([[0.25, 0.5, 1, 2, 4, 8, 12, 24, 36]]).T

    def level(logs):
        clearance, volume, ka = np.exp(logs.T)
        ke = clearance / volume
        return 320 * ka / (volume * (ka - ke)) * (np.exp(-ke * t) - np.exp(-ka * t))

    truth = rng.normal(np.log([3, 32, 1.4]), [0.3, 0.2, 0.5], (40, 3))
    y = rng.normal(level(truth), 0.3)

    def body():
        law = Normal(prior("mu", Normal(guess, 2)), prior("sd", HalfNormal(0.5), shape=3))
        observe("y", Normal(level(prior("logs", law, shape=(40, 3))), prior("s", HalfNormal(1))), y)

    for point in starts(body, 6):  # the modes are 2.8 apart
        np.testing.assert_allclose(point["logs"].mean(0), truth.mean(0), atol=0.2)


def test_an_arma_model_that_explodes_at_most_draws_of_its_prior():
    y = 579 + lfilter([1, 0.4, 0.2], [1, -1, 0.35], np.random.default_rng(0).normal(0, 0.7, 400))

    def body():
        mu, s = prior("mu", Normal(500, 200)), prior("s", HalfNormal(5))
        phi, theta = (prior(name, Normal(0, 1), shape=2) for name in ("phi", "theta"))

        def step(past, value):
            mean = (
                mu + phi[0] * past[0] + phi[1] * past[1] + theta[0] * past[2] + theta[1] * past[3]
            )
            return (value - mu, past[0], value - mean, past[2]), mean

        observe("y", Normal(ppl.scan(step, (0.0,) * 4, y)[1], s), y)

    assert all(abs(point["s"] - 0.7) < 0.1 for point in starts(body, 30))  # 4 standard errors


def test_a_mixture_whose_scale_can_collapse_onto_a_point():
    rng = np.random.default_rng(0)
    x, z = rng.uniform(40, 250, 400), rng.choice(3, 400, p=[0.55, 0.38, 0.07])
    y = rng.normal(np.choose(z, [5e4 + 1500 * x, 2e4 + 3200 * x, 4e5]), np.take([2e4, 3e4, 3e5], z))

    def body():
        a, s = prior("a", Normal(0, 2e5), shape=2), prior("s", HalfNormal(1e5), shape=2)
        b = prior("b", Normal(0, 5000), shape=2, ordered=True)
        parts = [*(Normal(a[k] + b[k] * x, s[k]) for k in range(2)), Normal(4e5, 3e5)]
        observe("y", ppl.Mixture(prior("w", ppl.Dirichlet([5, 5, 1])), parts), y)

    for point in starts(body, 40):
        np.testing.assert_allclose(point["b"], [1500, 3200], atol=200)  # 5 standard errors


def test_a_spike_is_no_basin():
    def body():
        x = prior("x", Normal(0, 1))
        ppl.factor("f", np.where(x == 0.5, 100, 0))

    target = ppl.model(body)().compile()
    search = ppl.optimise.search.Search(target, np.random.default_rng(0), [{"x": 0.5}], True)
    assert [abs(basin.x[0]) < 0.01 for basin in search.run()] == [True]


def test_ordered_lines_pass_one_another_to_find_a_weak_one():
    w, centres = np.linspace(400, 700, 150)[:, None], [425, 440, 546, 578, 650]

    def flux(heights, centres, widths):
        return (heights * np.exp(-(((w - centres) / widths) ** 2) / 2)).sum(1)

    y = np.random.default_rng(0).normal(flux(np.array([20, 100, 45, 20, 60]), centres, 2.5), 2)

    def body():
        mu = prior("mu", ppl.Uniform(400, 700), shape=5, ordered=True)
        mean = flux(
            prior("h", HalfNormal(100), shape=5), mu, prior("sd", ppl.LogNormal(1, 0.5), shape=5)
        )
        observe("y", Normal(mean, prior("s", HalfNormal(10))), y)

    for point in starts(body, 4):
        np.testing.assert_allclose(point["mu"], centres, atol=1.5)


def test_a_large_map_whose_intercept_is_far_from_zero():
    path = sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(250, 250))
    rng = np.random.default_rng(0)
    area = ppl.ICAR(neighbours := sparse.kronsum(path, path), 0.5).sample(rng)
    counts = rng.poisson(5 * np.exp(area))

    def body():
        field = prior("u", ppl.ICAR(neighbours, prior("s", HalfNormal(1))))
        observe("y", ppl.Poisson(log_rate=prior("a", Normal(0, 3)) + field), counts)

    for start in starts(body, 3, most=1):
        assert 0.25 < start["s"] < 1 and abs(start["a"] - np.log(5)) < 0.2


def test_costly_climbs_find_the_same_on_any_number_of_cores():
    times = np.random.default_rng(0).uniform(0, 30, 4000)
    y = np.random.default_rng(1).normal(np.sin(2 * times))

    def body():
        observe("y", Normal(np.sin(prior("frequency", ppl.Uniform(1, 3)) * times), 1), y)

    target = ppl.model(body)().compile()
    one, many = (Search(target, np.random.default_rng(0), [None], True, n).run() for n in (1, 8))
    assert target.cost > COSTLY and len(one) > 3
    assert [basin.x for basin in one] == [basin.x for basin in many]
    best = max(one, key=lambda basin: basin.log_mass)
    assert target.constrain(best.x)["frequency"] == pytest.approx(2, abs=0.01)


def test_survival_with_group_effects_and_a_raw_predictor():
    rng = np.random.default_rng(0)
    centre, age = rng.integers(100, size=3000), rng.normal(60, 10, 3000)
    times = np.exp(8 - 0.02 * age + rng.normal(0, 0.7, 100)[centre]) * rng.weibull(1.4, 3000)

    def body():
        shape, spread = prior("shape", ppl.LogNormal(0, 0.5)), prior("spread", HalfNormal(1))
        frailty = prior("frailty", ppl.LogNormal(0, spread), shape=100)[centre]
        scale = np.exp(prior("a", Normal(0, 20)) + prior("b", Normal(0, 1)) * age)
        observe("t", ppl.Weibull(shape, scale=scale * frailty ** (-1 / shape)), times)

    for start in starts(body, 10, most=1):
        assert abs(start["shape"] - 1.4) < 0.2 and abs(start["b"] + 0.02) < 0.01


def test_a_series_under_a_curve_whose_noise_could_shrink_to_nothing():
    rng = np.random.default_rng(0)
    level = 6 + np.cumsum(rng.normal(0, 0.03, 300))
    y = rng.normal(np.exp(level), 20)

    def body():
        walk = ppl.RandomWalk(prior("s", HalfNormal(1)), start=Normal(0, 10))
        observe("y", Normal(np.exp(prior("x", walk, shape=300)), prior("e", HalfNormal(100))), y)

    for start in starts(body, 8):
        assert start["e"] > 10 and abs(start["x"] - level).max() < 1
