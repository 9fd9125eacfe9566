"""The default run lengthens warm-up and thins, where and only where the chains need it."""

import json
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

import ppl
from ppl.run import stages, walker
from ppl.run.pilot import Mixing, Pilot, mixing


@ppl.model
def normal():
    ppl.prior("x", ppl.Normal(0, 1), shape=2)


@ppl.model
def banana():
    x, y = ppl.prior("x", ppl.Flat()), ppl.prior("y", ppl.Flat())
    ppl.factor("f", -(x**2) / 2 - (y - x**2) ** 2 / 0.5)


def autoregression(time, shift=0.0, frozen=None):
    """A sampler of a standard normal with this autocorrelation time."""
    rho = (time - 1) / (time + 1)

    def sampler(chain):
        x, offset = chain.start, shift * (chain.index == 0)
        while True:
            if not (chain.index == frozen and chain.tune == 1000):
                x[:] = offset + rho * (x - offset) + np.sqrt(1 - rho**2) * chain.rng.normal(size=2)
            yield x

    sampler.needs = ["stages"]
    return sampler


def run(model, sampler="auto", **options):
    return ppl.sample(model, sampler, **({"seed": 0, "progress": False, "check": False} | options))


def chosen(trace):
    settings = json.loads(trace.attrs["settings"])
    return settings["tune"], settings["thin"]


@pytest.mark.parametrize("time", [1, 4, 20])
def test_a_pilot_measures_a_known_autocorrelation_time(time):
    rng, rho = np.random.default_rng(0), (time - 1) / (time + 1)
    draws = rng.normal(size=(40, 1, 2000))
    for t in range(1, 2000):
        draws[..., t] = rho * draws[..., t - 1] + np.sqrt(1 - rho**2) * draws[..., t]
    assert 0.7 * time < mixing([Pilot([np.exp(5 * x)]) for x in draws]).time < 1.3 * time


@pytest.mark.parametrize(("sampler", "tune"), [("nuts", 400), ("mh", 500), ("gibbs", 1000)])
def test_an_easy_model_runs_as_if_both_were_given(sampler, tune, caplog):
    trace = run(normal(), sampler)
    assert chosen(trace) == (tune, 1) and not caplog.text
    assert trace.posterior.equals(run(normal(), sampler, tune=tune, thin=1).posterior)


def test_a_slow_chain_is_made_to_pass_the_check_and_the_run_says_so(caplog):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        trace = run(normal(), autoregression(16), check=True, save_warmup=True)
    tune, thin = chosen(trace)
    assert tune > 1000 and tune == trace.warmup_posterior.sizes["draw"] and thin >= 8
    assert caplog.text.count(f"thin={thin}") == 1


@pytest.mark.parametrize(
    ("every", "work", "thinned"), [(5, 1e12, True), (50, 1e12, False), (5, 0, False)]
)
def test_frequent_refinement_is_taken_for_slow_tails(every, work, thinned, monkeypatch):
    monkeypatch.setattr(stages, "WORK", work)

    def sampler(chain):
        for t, x in enumerate(autoregression(2)(chain)):
            yield x, {"n_refined": int(t % every == 0)}

    sampler.needs = ["stages"]
    assert (chosen(run(normal(), sampler, draws=5))[1] > 1) == thinned


def test_what_is_given_is_obeyed():
    tune, thin = chosen(run(normal(), autoregression(16), draws=5, tune=600))
    assert tune == 600 and thin > 1
    tune, thin = chosen(run(normal(), autoregression(16), draws=5, thin=1))
    assert tune > 1000 and thin == 1


def test_chains_in_separate_modes_are_not_run_for_long():
    assert chosen(run(normal(), autoregression(1, shift=20), draws=5)) == (3000, 1)


def test_chains_that_run_away_are_not_thinned():
    def sampler(chain):
        while True:
            points = chain.start + 1.0 + np.arange(chain.room)[:, None]
            chain.start[:] = points[-1]
            yield points

    sampler.needs = ["stages"]
    assert chosen(run(normal(), sampler, draws=5)) == (15_000, 1)


def test_a_costly_run_grows_only_fourfold(monkeypatch):
    monkeypatch.setattr(stages, "WORK", 0)
    tune, thin = chosen(run(normal(), autoregression(30), draws=5))
    assert 2 * 2000 < tune + 1000 * thin <= 4 * 2000


def test_a_stuck_chain_starts_again_from_another():
    seen = {}

    def sampler(chain):
        if chain.tune == 1000 and chain.index == 2:
            chain.start[:] = 50
        seen[chain.index, chain.tune] = chain.start.copy()
        yield from autoregression(1, frozen=2)(chain)

    sampler.needs = ["stages"]
    run(normal(), sampler, draws=5)
    assert abs(seen[2, 2000]).max() < 6


@pytest.mark.parametrize("sampler", ["nuts", "mh", "gibbs"])
@pytest.mark.parametrize("strays", [1, 3])
def test_chains_in_a_basin_without_mass_warm_up_again_beside_another(sampler, strays, monkeypatch):
    @ppl.model
    def hills():
        law = ppl.Mixture([1 - 1e-9, 1e-9], ppl.Normal([0, 50], [1, 0.1]))
        ppl.factor("f", law.logp(ppl.prior("x", ppl.Flat())))

    def start_of(job, index, target, rng):
        return np.array([50.0 * (index < strays)])

    monkeypatch.setattr(walker, "start_of", start_of)
    trace = run(hills(), sampler, check=True, save_warmup=True)
    assert trace.warmup_posterior["x"][0, 100] == pytest.approx(50, abs=0.5)
    assert trace.posterior["x"].std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("sampler", ["nuts", "mh", "gibbs"])
def test_a_lengthened_run_is_the_same_on_any_threads_executor_or_parts(sampler, monkeypatch):
    monkeypatch.setattr(Mixing, "measured", property(lambda found: found.count > 500))
    monkeypatch.setattr(Mixing, "quick", False)
    options = {"draws": 40, "save_warmup": True}
    trace = run(banana(), sampler, cores=1, **options)
    assert chosen(trace)[0] > 1000 and chosen(trace)[1] > 1
    with ThreadPoolExecutor(3) as pool:
        others = [run(banana(), sampler, executor=pool, **options)]
    others.append(run(banana(), sampler, cores=7, var_names="y", **options))
    first = run(banana(), sampler, draws=15, save_warmup=True)
    others.append(run(banana(), sampler, resume=first, draws=25))
    for other in others:
        assert other.posterior["y"].equals(trace.posterior["y"])
        assert other.warmup_posterior["y"].equals(trace.warmup_posterior["y"])


def test_a_run_interrupted_in_a_later_warm_up_resumes_to_the_same_draws():
    interrupt = [True]

    def sampler(chain):
        if chain.tune == 2000 and interrupt:
            raise KeyboardInterrupt
        yield from autoregression(16)(chain)

    sampler.needs = ["stages"]
    stopped = run(normal(), sampler, draws=5)
    assert stopped.posterior.sizes["draw"] == 0
    interrupt.clear()
    whole = run(normal(), sampler, draws=5)
    assert run(normal(), sampler, resume=stopped).posterior.equals(whole.posterior)


@pytest.mark.parametrize("sampler", ["nuts", "mh"])
def test_a_banana_is_right_by_default(sampler):
    y = np.concatenate([run(banana(), sampler, seed=seed).posterior["y"] for seed in range(3)])
    assert array_stats.ess(y, method="bulk") > 1200
    assert abs(y.mean() - 1) < 4 * array_stats.mcse(y, method="mean")


@ppl.model
def age_period_cohort():
    rng, (age, period) = np.random.default_rng(0), np.divmod(np.arange(143), 11)

    def walk(name, size):
        scale = ppl.prior(f"{name}_scale", ppl.HalfNormal(0.5))
        return np.cumsum(ppl.prior(name, ppl.Normal(0, scale), shape=size))

    eta = np.cumsum(walk("age", 13))[age] + walk("period", 11)[period]
    eta += walk("cohort", 23)[period - age + 12] + ppl.prior("level", ppl.Normal(0, 10))
    ppl.observe("y", ppl.Poisson(log_rate=eta), rng.poisson(np.exp(4 + 0.3 * age - age**2 / 99)))


def test_slow_chains_get_fuller_coordinates_and_keep_them():
    model = age_period_cohort()
    assert "level" not in run(model, tune=10, draws=5).attrs["plan"]
    trace = run(model, draws=30, save_warmup=True)
    assert "level" in trace.attrs["plan"] and chosen(trace) == (400, 1)
    assert trace.warmup_posterior.sizes["draw"] == 400
    with ThreadPoolExecutor(8) as pool:
        begun = run(model, draws=7, executor=pool)
    for draws in (3, 20):
        begun = ppl.sample(model, resume=begun, draws=draws, check=False, progress=False)
    assert begun.posterior.equals(trace.posterior) and begun.attrs["plan"] == trace.attrs["plan"]


def test_fuller_coordinates_that_do_not_pay_are_dropped():
    tried = []

    def sampler(chain):
        tried.append(chain.target.cost)
        while True:
            chain.start[:] = 0.9 * chain.start + 0.01 * chain.rng.normal(size=chain.start.size)
            yield chain.start, {"n_steps": 1000}

    sampler.needs = ["stages", "centring"]
    trace = run(age_period_cohort(), sampler, tune=200, draws=5)
    assert max(tried) > min(tried) and "level" not in trace.attrs["plan"]


def test_a_slow_scale_does_not_hide_among_its_many_effects():
    noise = np.random.default_rng(0).normal(size=(30, 501, 500))
    draws = noise.copy()
    draws[:, 0] = lfilter([1], [1, -2 / 3], noise[:, 0])  # an autocorrelation time of 5
    assert mixing([Pilot([x], sizes=[1, 500]) for x in noise]).quick
    assert not mixing([Pilot([x], sizes=[1, 500]) for x in draws]).quick
    assert mixing([Pilot([x]) for x in draws]).quick
