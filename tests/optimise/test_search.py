"""Starts and modes under default settings, against quadrature and closed forms."""

import dataclasses
import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from optimise.multimodal import CASES
from scipy import special

import ppl
from ppl.optimise.survey import survey

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")
sample = functools.partial(ppl.sample, progress=False, seed=0)


def model_of(body):
    return ppl.model(body)()


def signs():
    ppl.observe("y", ppl.Normal(ppl.prior("x", ppl.Normal(2, 3)) ** 2, 1), [9, 9.5, 8.5])


def share_of_positive_sign():
    x = np.linspace(-6, 6, 4001)
    return special.softmax(-((x - 2) ** 2) / 18 - 1.5 * (x * x - 9) ** 2)[x > 0].sum()


@pytest.mark.parametrize("sampler", ["nuts", "mh", "gibbs"])
@pytest.mark.parametrize("init", [None, {"x": 3.0}])
def test_two_signs_get_their_shares(sampler, init):
    trace = sample(model_of(signs), sampler, init=init, chains=2)
    assert (trace.posterior.x > 0).mean() == pytest.approx(share_of_positive_sign(), abs=0.045)
    assert trace.attrs["modes"] == 2


@pytest.mark.parametrize("name", ["1d_3_needle", "2d_4_tilted", "10d_2", "positive_4d_2"])
def test_modes_of_unequal_weight_and_width(name):
    case = CASES[name]()
    assert case.error(sample(case.model, chains=2)) < 0.05


def test_jumps_are_exact_between_modes_that_are_far_from_gaussian():
    def body():
        x = ppl.prior("x", ppl.Normal(0, 30))
        skewed, heavy = ppl.Gamma(1.5, rate=1).logp(x - 10), ppl.StudentT(3, -20, 0.3).logp(x)
        flattened = np.logaddexp(np.log(0.7) + skewed, np.log(0.3) + heavy) + x**2 / 1800
        ppl.factor("f", flattened)

    x = sample(model_of(body), "mh", draws=2000).posterior.x.values
    assert (x > 10).mean() == pytest.approx(0.7, abs=0.03)
    assert x[x > 10].mean() == pytest.approx(11.5, abs=0.1)


def test_two_modes_under_a_flat_prior_are_not_called_improper():
    law = ppl.Mixture([0.3, 0.7], ppl.Normal([-4, 4], 0.5))
    model = model_of(lambda: ppl.factor("f", law.logp(ppl.prior("x", ppl.Flat()))))
    assert (sample(model, "mh", chains=2).posterior.x > 0).mean() == pytest.approx(0.7, abs=0.045)


def test_jumps_resume_exactly_and_ignore_cores_and_executors():
    run = functools.partial(sample, model_of(signs), tune=50, check=False)
    whole = run(draws=40, cores=3).posterior
    with ThreadPoolExecutor(2) as pool:
        assert whole.equals(run(draws=40, executor=pool).posterior)
    assert whole.equals(run(draws=25, resume=run(draws=15, cores=1)).posterior)


def test_chains_that_cannot_jump_start_apart_so_that_the_check_sees_it():
    with pytest.warns(ppl.ConvergenceWarning):
        sample(model_of(signs), "mh", proposal={"x": lambda x: ppl.Normal(x, 0.2)})


@pytest.mark.parametrize("unit", [1e-3, 1, 100])
def test_a_prior_far_from_the_data(unit):
    """A lower peak near mu = 39 blames the distance on the noise, and has the wider basin."""
    y = unit * np.random.default_rng(0).normal(170, 1, 50)

    def body():
        mu = ppl.prior("mu", ppl.Normal(0, 10 * unit))
        ppl.observe("y", ppl.Normal(mu, ppl.prior("s", ppl.HalfCauchy(5 * unit))), y)

    model = model_of(body)
    assert ppl.find_map(model)["mu"] == pytest.approx(y.mean(), abs=0.1 * unit)
    for seed in range(5):
        found = sample(model, seed=seed).posterior.mu.mean()
        assert found == pytest.approx(y.mean(), abs=0.1 * unit)


def test_a_chain_starts_close_to_a_climb_that_ended_on_a_tail():
    rng = np.random.default_rng(0)
    found = survey(
        model_of(lambda: ppl.prior("x", ppl.Normal(0, 100))).compile(), rng, [], True, []
    )
    [peak] = found.basins
    around, short = (
        np.std([found.start(basin, rng) for _ in range(50)])
        for basin in (peak, dataclasses.replace(peak, peak=False))
    )
    assert short < 2 < 50 < around


def mirrored(handicap):
    def body():
        x = ppl.prior("x", ppl.Flat(), shape=300)
        sides = [ppl.Normal(centre, 1).logp(x).sum() for centre in (-1, 1)]
        ppl.factor("f", np.logaddexp(sides[0] - handicap, sides[1]))

    return model_of(body)


@pytest.mark.parametrize(("handicap", "share"), [(0, 0.5), (20, 1)])
def test_jumps_in_many_dimensions_empty_a_light_mode_and_resume_exactly(handicap, share):
    run = functools.partial(sample, mirrored(handicap), tune=100, thin=1, check=False)
    whole = run(draws=250)
    assert whole.attrs["modes"] == 2
    right = whole.posterior.x.values.mean(2) > 0
    assert right.mean() == pytest.approx(share, abs=4 * np.sqrt(share * (1 - share) / right.size))
    assert whole.posterior.equals(run(draws=237, resume=run(draws=13, cores=1)).posterior)


@pytest.mark.parametrize(("handicap", "empty"), [(0, False), (40, True)])
def test_a_mirror_image_in_many_dimensions_counts_only_if_it_is_as_high(handicap, empty):
    rng = np.random.default_rng(0)
    draws = rng.normal([[-1], [1]], 1, (2, 300))
    found = survey(mirrored(handicap).compile(), rng, [], True, [])
    assert found.lack_mass(draws, rng).tolist() == [empty, False]


def test_an_init_far_below_the_mass_is_left():
    def hills():
        x = ppl.prior("x", ppl.Flat())
        ppl.factor("hills", 2 * abs(x) - x**2 / np.where(x > 0, 200, 30))

    for init in None, {"x": -30}:
        assert sample(model_of(hills), init=init).posterior.x.mean() == pytest.approx(200, abs=1.5)


@pytest.mark.parametrize("sampler", ["nuts", "grid", "rejection"])
def test_one_peak_among_a_thousand(sampler):
    rng = np.random.default_rng(1)
    t = rng.uniform(0, 1000, 100)
    y = np.sin(5.3 * t) + rng.normal(0, 0.7, 100)

    def body():
        ppl.observe("y", ppl.Normal(np.sin(ppl.prior("w", ppl.Uniform(0, 10)) * t), 0.7), y)

    assert abs(sample(model_of(body), sampler).posterior.w - 5.3).max() < 0.002


def test_a_wide_peak_that_many_climbs_reach_does_not_end_the_search_for_a_narrow_one():
    """A frequency of zero fits better than most, and is easy to find."""
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 1000, 100))
    y = np.sin(5.3 * t) + rng.normal(0, 0.7, 100)

    def body():
        ppl.observe("y", ppl.Normal(np.sin(ppl.prior("w", ppl.Uniform(0, 10)) * t), 0.7), y)

    target = model_of(body).compile()
    for seed in range(8):
        best = ppl.find_modes(target, np.random.default_rng(seed))[0]
        assert target.constrain(best.x)["w"] == pytest.approx(5.3, abs=0.002)


def test_more_modes_than_can_be_mapped_are_reported():
    def body():
        x = ppl.prior("x", ppl.Uniform(0, 1))
        ppl.factor("f", 20 * np.cos(2000 * x))

    with pytest.warns(ppl.ConvergenceWarning, match="more separate modes"):
        sample(model_of(body), tune=50, draws=50, chains=1)


def test_relabellings_are_named_unless_order_or_init_picks_one():
    y = np.random.default_rng(2).normal(np.repeat([-3, 3], [30, 70]), 1)

    @ppl.model
    def mixture(ordered):
        w = ppl.prior("w", ppl.Uniform(0, 1))
        mu = ppl.prior("mu", ppl.Normal(0, 10), shape=2, ordered=ordered)
        ppl.observe("y", ppl.Mixture([w, 1 - w], ppl.Normal(mu, 1)), y)

    with pytest.warns(ppl.ConvergenceWarning, match="labels switch.* of mu,.*ordered=True"):
        sample(mixture(False), chains=2)
    for trace in sample(mixture(True)), sample(mixture(False), init={"mu": [-3, 3]}):
        assert trace.posterior.w.mean() == pytest.approx(0.3, abs=0.02)


def test_loadings_that_change_sign_are_no_relabelling():
    rng = np.random.default_rng(0)
    y = rng.normal(np.outer(rng.normal(size=300), [0.8, 0.7, 0.9, 0.6, 0.7]), 0.6)

    def body():
        z, loadings = (ppl.prior(k, ppl.Normal(0, 1), shape=n) for k, n in (("z", 300), ("l", 5)))
        ppl.observe("y", ppl.Normal(np.outer(z, loadings), ppl.prior("s", ppl.HalfNormal(1))), y)

    for seed in range(4):
        target = model_of(body).compile(centring=True)
        found = survey(target, np.random.default_rng(seed), [], True, [])
        assert len(found.jumps.centres) == 2 and not found.problems


def test_unscaled_predictors_that_overflow_the_link():
    rng = np.random.default_rng(6)
    heat = rng.normal(4000, 400, 150)
    X, mean = np.column_stack([heat**0, heat, heat**2]), special.expit((heat - 5000) / 900)
    y = rng.beta(300 * mean, 300 * (1 - mean))

    def body():
        mu = ppl.deterministic("mu", special.expit(X @ ppl.prior("b", ppl.Flat(), shape=3)))
        ppl.observe("y", ppl.Beta(300 * mu, 300 * (1 - mu)), y)

    assert abs(sample(model_of(body)).posterior.mu.mean(("chain", "draw")) - mean).max() < 0.03


def test_a_continuous_change_point_is_sliced():
    y = np.random.default_rng(3).normal(np.repeat([0, 1.5], [35, 25]), 1)

    def body():
        at, mu = ppl.prior("at", ppl.Uniform(0, 59)), ppl.prior("mu", ppl.Normal(0, 2))
        ppl.observe("y", ppl.Normal(np.where(np.arange(60) < at, 0, mu), 1), y)

    first = np.arange(1, 60)  # after the change; mu integrates out
    precision, total = 60 - first + 1 / 4, np.array([y[k:].sum() for k in first])
    mean = special.softmax(total**2 / precision / 2 - np.log(precision) / 2) @ (first - 0.5)
    trace = sample(model_of(body))
    assert "by jumps" in trace.attrs["plan"]
    assert trace.posterior["at"].mean() == pytest.approx(mean, abs=0.25)


def test_effects_that_multiply_do_not_start_at_their_empty_mode():
    """The density keeps rising as abilities shrink and discriminations grow."""
    rng = np.random.default_rng(0)
    y = rng.random((15, 60)) < special.expit(
        rng.lognormal(0, 0.4, (15, 1)) * rng.normal(0, 1.5, 60)
    )

    def body():
        spread, range_ = (ppl.prior(name, ppl.HalfCauchy(2)) for name in ("spread", "range"))
        ability = ppl.prior("ability", ppl.Normal(0, spread), shape=60)
        sharpness = ppl.prior("sharpness", ppl.LogNormal(0, range_), shape=(15, 1))
        ppl.observe("y", ppl.Bernoulli(logits=sharpness * ability), y)

    first = sample(model_of(body), tune=0, draws=1, check=False).posterior
    assert first["spread"].median() > 0.05


def normal_funnel():
    effects = ppl.prior("a", ppl.Normal(0, ppl.prior("spread", ppl.HalfNormal(1))), shape=300)
    ppl.observe("y", ppl.Normal(effects, 1), np.linspace(-2, 2, 300))


def beta_funnel():
    k, rng = ppl.prior("spread", ppl.HalfCauchy(5)), np.random.default_rng(0)
    chances = ppl.prior("p", ppl.Beta(k, 2 * k), shape=200)
    ppl.observe("y", ppl.Binomial(10, chances), rng.binomial(10, rng.beta(4, 8, 200)))


def funnel_in_a_factor():
    spread, x = ppl.prior("spread", ppl.LogNormal(0, 1.5)), ppl.prior("x", ppl.Flat(), shape=9)
    ppl.factor("f", ppl.Normal(0, spread).logp(x))


@pytest.mark.parametrize("body", [normal_funnel, beta_funnel, funnel_in_a_factor])
def test_no_chain_starts_in_the_neck_of_a_funnel(body):
    def still(chain):
        while True:
            yield chain.start

    for seed in range(5):
        trace = sample(model_of(body), still, tune=0, draws=1, check=False, seed=seed)
        assert abs(np.log10(trace.posterior["spread"])).max() < 3


def test_a_covariance_that_is_singular_in_places_is_named():
    def body():
        t = np.linspace(0, 4, 15)
        cov = np.exp(-(((t[:, None] - t) / ppl.prior("length", ppl.LogNormal(0, 0.5))) ** 2))
        ppl.observe("x", ppl.MvNormal(np.zeros(15), cov=cov), np.sin(t))

    with pytest.warns(ppl.ConvergenceWarning, match=r"covariance of x is singular.*jitter"):
        sample(model_of(body), tune=50, draws=50)


def test_a_start_in_a_narrow_feasible_region():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    y = 1000 + 30 * x + rng.uniform(-0.5, 0.5, 60)

    def body():
        line = ppl.prior("a", ppl.Flat()) + ppl.prior("b", ppl.Normal(0, 100)) * x
        ppl.observe("y", ppl.Uniform(line - 0.5, line + 0.5), y)

    target = model_of(body).compile()
    for _ in range(5):
        assert ppl.find_start(target, rng) == pytest.approx([1000, 30], abs=0.1)


def test_no_start_names_the_parameter_or_the_singular_covariance():
    def negative():
        ppl.observe("y", ppl.Normal(0, -1 - ppl.prior("s", ppl.HalfNormal(1))), [1.0, 2])

    def singular():
        cov = ppl.prior("s", ppl.HalfNormal(1)) * np.diag([1.0] * 7 + [0])
        ppl.observe("y", ppl.MvNormal(np.zeros(8), cov=cov), np.arange(8.0))

    with pytest.raises(ppl.SamplingError, match=r"`0 <= .*s.*` does not hold"):
        sample(model_of(negative))
    with pytest.raises(ppl.SamplingError, match=r"covariance is singular.*jitter"):
        sample(model_of(singular))


@pytest.mark.parametrize("dim", [1, 5, 30])
def test_a_gaussian_has_its_own_scale_and_curvature(dim):
    rng = np.random.default_rng(0)
    root = rng.normal(size=(dim, dim))
    cov = root @ root.T / dim + 0.3 * np.eye(dim)
    target = model_of(lambda: ppl.prior("x", ppl.MvNormal(np.zeros(dim), cov=cov))).compile()
    [mode] = ppl.find_modes(target, rng)
    np.testing.assert_allclose(mode.scale @ mode.scale.T, cov, atol=1e-6)
    for gradient in True, False:
        found = ppl.curvature(target, rng.normal(size=dim), np.eye(dim), gradient=gradient)
        np.testing.assert_allclose(found, np.linalg.inv(cov), atol=1e-9)


def test_a_climb_that_rounding_stalls_is_no_mode():
    rng = np.random.default_rng(5)
    X = np.column_stack([np.ones(300), rng.normal(size=(300, 2))])
    slopes = 1 + np.cumsum(rng.normal(0, [0.1, 0.03, 0.001], (300, 3)), 0)
    y = (slopes * X).sum(1) + 0.5 * rng.standard_t(5, 300)

    def drifting():
        q = ppl.prior("q", ppl.HalfNormal(0.3), shape=3)
        B = ppl.prior("B", ppl.RandomWalk(q[:, None], start=ppl.Normal(0, 3)), shape=(3, 300))
        ppl.observe("y", ppl.StudentT(5, (B.T * X).sum(1), ppl.prior("s", ppl.HalfNormal(1))), y)

    model = model_of(drifting)
    for seed in range(3):
        found = survey(model.compile(centring=True), np.random.default_rng(seed), [], True, [])
        assert not found.problems
        assert found.basins[0].peak
        for top in (basin for basin in found.basins if basin.peak):  # in one, the walk is the noise
            assert abs(found.target.logp_and_grad(top.x)[1] * top.widths).max() < 0.01
        assert all(basin.x[:3].min() > -17 for basin in found.basins)
