"""The checks in `ppl.testing` pass what is right, and catch what is subtly wrong."""

import numpy as np
import pytest
from helpers import random_walk
from scipy import stats

import ppl
from ppl.testing import Known, calibrate, check_sampler, check_step
from ppl.testing.__main__ import MODELS, main

BUILT_IN = ["nuts", "mh", "gibbs", "grid", "rejection", "smc", "laplace", "pathfinder"]


def test_the_list_of_built_in_samplers_is_whole():
    assert {e.name for e in ppl.samplers().values() if e.package == "pluggable-ppl"} == {
        *BUILT_IN,
        "exact",
    }


@pytest.mark.parametrize("sampler", BUILT_IN)
def test_built_in_samplers_conform(sampler):
    errors = check_sampler(sampler, resumable=ppl.samplers()[sampler].markov)
    assert len(errors) >= 7


@ppl.jit
def walk(target, x, rng, count, drift, power, keep_rejections):
    draws, logp, done = np.empty((count, x.size)), target.logp(x), 0
    while done < count:
        y = x + drift + rng.standard_normal(x.size)
        logp_y = target.logp(y)
        accepted = np.log(rng.random()) < power * (logp_y - logp)
        if accepted:
            x[:], logp = y, logp_y
        draws[done] = x
        done += accepted or keep_rejections
    return draws


def metropolis(chain, *, drift=0.0, power=1.0, keep_rejections=True):
    """Right by default. A drift makes the proposal asymmetric, with no Hastings term."""
    while True:
        yield walk(chain.target, chain.start, chain.rng, chain.room, drift, power, keep_rejections)


def no_jacobian(chain):
    x, target, natural = chain.start, chain.target, chain.model.compile(transform=False)
    value, current = np.empty(natural.dim), -np.inf
    while True:
        target.constrain(y := x + chain.rng.standard_normal(x.size), value)
        if (logp := natural.logp(value)) > current - chain.rng.exponential():
            x, current = y, logp
        yield x


def global_randomness(chain):
    chain.rng = np.random.default_rng()
    yield from metropolis(chain)


def own_seed(chain):
    chain.rng, chain.start = np.random.default_rng(0), np.zeros(2)
    yield from metropolis(chain)


def batch_dependent(chain):
    for batch in metropolis(chain):
        chain.rng.random()
        yield batch


def forgetful(chain):
    for age, batch in enumerate(random_walk(chain)):
        chain.rng.random(int(age == 0))
        yield batch


def stuck(chain):
    while True:
        yield np.tile(chain.start, (chain.room, 1))


def lockstep(chain):
    """Flips both coins or neither, so their sum keeps its parity."""
    while True:
        flips = chain.rng.random((chain.room, 1)) < 0.5
        yield np.logical_xor(chain.start > 0.5, flips) * 1.0


def test_a_correct_sampler_passes_on_every_posterior():
    checked = check_sampler(metropolis, resumable=True)
    assert checked.keys() == ppl.testing.known_posteriors().keys() - {"two_modes"}
    assert check_sampler(random_walk, posteriors=["skewed"], ess=500, scale=1.5)["skewed"] < 4


@pytest.mark.parametrize(
    ("sampler", "options", "message"),
    [
        (metropolis, {"drift": 0.05}, r"biased.\nx: its location is off by \+.*tenths"),
        (metropolis, {"power": 0.8}, "its spread is off"),
        (metropolis, {"keep_rejections": False}, "biased"),
        (no_jacobian, {"posteriors": ["skewed"], "ess": 500}, "rate: its location is off by -"),
        (global_randomness, {}, "other draws for the same seed"),
        (own_seed, {}, "ignores the seed"),
        (batch_dependent, {}, "chain.room"),
        (forgetful, {"resumable": True}, "other draws when resumed"),
        (stuck, {}, "biased|too slowly"),
        (lockstep, {"posteriors": ["coins"]}, "biased|too slowly"),
    ],
)
def test_faulty_samplers_fail(sampler, options, message):
    with pytest.raises(AssertionError, match=message):
        check_sampler(sampler, **options)


@pytest.mark.parametrize("name", ppl.testing.known_posteriors())
def test_a_sampler_that_ignores_the_likelihood_fails_everywhere(name):
    def from_prior(run):
        return ppl.Draws(ppl.prior_points(run.target, run.rng, run.draws))

    with pytest.raises(AssertionError, match="biased"):
        check_sampler(from_prior, posteriors=[name], ess=1000)


def test_a_wrong_evidence_or_a_lost_mode_fails():
    def weighted(run, *, offset):
        points = ppl.prior_points(run.target, run.rng, 20 * run.draws)
        log_weights = run.target.log_likelihood(points)
        evidence = ppl.logsumexp(log_weights) - np.log(len(points)) + offset
        return ppl.Draws(points, attrs={"log_evidence": evidence}, log_weights=log_weights)

    check_sampler(weighted, posteriors=["vector"], offset=0)
    with pytest.raises(AssertionError, match="log evidence of"):
        check_sampler(weighted, posteriors=["vector"], offset=0.2)
    with pytest.raises(AssertionError, match=r"biased|too slowly"):
        check_sampler(metropolis, posteriors=["two_modes"], ess=500, init={"x": 3})


def test_an_independent_sampler_on_a_posterior_of_ones_own():
    model = ppl.model(lambda: ppl.prior("x", ppl.Normal(3, 1)))()
    own = [Known(model, lambda x: {"x": (x, stats.norm(3))})]

    def exact(run, *, df):
        return ppl.Draws(3 + run.rng.standard_t(df, (run.draws, 1)))

    check_sampler(exact, posteriors=own, df=1e9)
    with pytest.raises(AssertionError, match="biased"):
        check_sampler(exact, posteriors=own, df=5)


def test_a_step_passes_only_if_it_is_right():
    def step(power):
        def update(target, x, state, rng, tuning):
            y = x + 2 * rng.standard_normal(x.size)
            if np.log(rng.random()) < power * (target.logp(y) - target.logp(x)):
                x[:] = y

        return lambda block: ppl.Update(update, block.target()) if block.names == ("p",) else "no"

    assert list(check_step(step(1), posteriors=["correlated", "skewed"], ess=500)) == ["skewed"]
    with pytest.raises(AssertionError, match="p: its"):
        check_step(step(0.5), posteriors=["skewed"], ess=500)
    with pytest.raises(AssertionError, match="declined every block"):
        check_step(step(1), posteriors=["correlated"])


@pytest.mark.parametrize("sampler", BUILT_IN)
def test_built_in_samplers_are_calibrated(sampler):
    ranks = calibrate(MODELS[1], sampler, replications=40, draws=400)
    assert list(ranks) == ["rate", "p", "log likelihood"]
    assert all(rank.shape == (40,) and 0 < rank.min() < rank.max() < 1 for rank in ranks.values())


@pytest.mark.parametrize(("sampler", "options"), [(no_jacobian, {}), (metropolis, {"drift": -0.4})])
def test_calibration_catches_a_dropped_jacobian_or_hastings_term(sampler, options):
    with pytest.raises(AssertionError, match=r"p: its location is off by \+"):
        calibrate(MODELS[1], sampler, replications=60, tune=100, draws=300, **options)


def test_calibration_catches_a_sampler_that_ignores_the_data():
    """Prior draws rank every unknown uniformly. Only the likelihood's rank shows the fault."""

    def from_prior(run):
        return ppl.Draws(run.rng.standard_normal((run.draws, 2)) * [2, 0.7])

    with pytest.raises(AssertionError, match=r"uniform.\nlog likelihood: its \w+ is off"):
        calibrate(MODELS[0], from_prior, replications=40, draws=20)


def test_calibration_does_not_announce_each_long_run(caplog):
    def sticky(chain):
        yield from random_walk(chain, scale=0.2)

    sticky.needs = ["stages"]
    ppl.sample(MODELS[0](np.ones(4)), sticky, chains=1, draws=20, check=False, seed=0)
    assert caplog.text.count("mix slowly") == 1
    calibrate(MODELS[0], sticky, replications=2, draws=20)
    assert caplog.text.count("mix slowly") == 1


def test_calibration_needs_outcomes_to_simulate():
    with pytest.raises(ppl.ModelError, match="all None"):
        calibrate(lambda: MODELS[0](np.zeros(4)))


def test_the_command(capsys):
    assert main(["nuts", "exact", "--replications", "3"]) == 0
    results = [line.split()[4] for line in capsys.readouterr().out.splitlines()]
    assert results == ["passed"] * 3 + ["skipped:"] * 6 + ["passed"]
