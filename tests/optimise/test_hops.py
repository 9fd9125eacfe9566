"""Effects with modes of their own, against quadrature."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import ppl
from ppl import HalfNormal, Normal, StudentT, observe, prior
from ppl.optimise.conditionals import candidates
from ppl.optimise.hops import hops

GROUP, BAD, NOISE = np.repeat(np.arange(30), 2), [0, 10, 20], 0.1
RNG = np.random.default_rng(0)
Y = RNG.normal(RNG.normal(10, 1.5, 30)[GROUP], NOISE)
Y[2 * np.array(BAD)] += [3, -2.5, 2]


def centred(tau):
    return prior("effect", Normal(10, tau), shape=30)


def by_hand(tau):
    return 10 + tau * prior("z", Normal(0, 1), shape=30)


def on_logs(tau):
    return np.exp(prior("log", Normal(2.3, tau / 10), shape=30))


def heavy(mean):
    observe("y", StudentT(4, mean, NOISE), Y)


def labelled(mean):
    observe("y", Normal(mean, np.where(prior("bad", ppl.Bernoulli(0.05), shape=60), 3, NOISE)), Y)


@ppl.model
def assays(effects=centred, errors=heavy):
    errors(ppl.deterministic("a", effects(prior("tau", HalfNormal(3))))[GROUP])


def upper_shares(effects, errors):
    """The chance that each sample with a bad reading lies nearer the higher one."""
    a, tau, y = np.linspace(2, 20, 3601)[:, None], np.linspace(0.5, 4, 100), Y.reshape(30, 2, 1, 1)
    if errors is heavy:
        likelihood = stats.t(4, a, NOISE).pdf(y)
    else:
        likelihood = 0.95 * stats.norm(a, NOISE).pdf(y) + 0.05 * stats.norm(a, 3).pdf(y)
    law = stats.lognorm(tau / 10, scale=np.exp(2.3)) if effects is on_logs else stats.norm(10, tau)
    joint = likelihood.prod(1) * law.pdf(a)
    weights = special.softmax(np.log(joint.sum(1)).sum(0) + stats.halfnorm(0, 3).logpdf(tau))
    return ((joint * (a > y.mean(1))).sum(1) / joint.sum(1) @ weights)[BAD]


@pytest.mark.parametrize(
    ("effects", "errors", "sampler"),
    [
        (centred, heavy, "auto"),
        (by_hand, heavy, "auto"),
        (on_logs, heavy, "auto"),
        (centred, labelled, "auto"),
        (centred, heavy, "gibbs"),
    ],
)
def test_each_sample_lies_at_either_reading_in_its_true_share(effects, errors, sampler):
    trace = ppl.sample(assays(effects, errors), sampler, tune=400, thin=1, seed=0, check=False)
    for i, truth in zip(BAD, upper_shares(effects, errors), strict=True):
        upper = 1.0 * (trace.posterior["a"].values[..., i] > Y[2 * i : 2 * i + 2].mean())
        assert (ess := array_stats.ess(upper, method="mean")) > 400
        assert abs(upper.mean() - truth) < 4.5 * np.sqrt(truth * (1 - truth) / ess)


def test_hops_keep_an_exact_sample_exact_where_neighbours_share_terms():
    y, grid = np.array([[-2, 2.5], [2, -2.5], [1, -3]]), np.linspace(-6, 6, 201)
    rng = np.random.default_rng(0)

    def body():
        level = prior("level", ppl.RandomWalk(2, start=Normal(0, 2)), shape=3)
        observe("y", StudentT(3, level[:, None], 0.2), y)

    a, b, c = np.meshgrid(grid, grid, grid, indexing="ij", sparse=True)
    own = stats.t(3, grid, 0.2).logpdf(y[..., None]).sum(1)
    steps = a**2 + (b - a) ** 2 + (c - b) ** 2
    weights = special.softmax(sum(np.meshgrid(*own, indexing="ij", sparse=True)) - steps / 8)
    cells = np.unravel_index(rng.choice(weights.size, 24_000, p=weights.ravel()), weights.shape)
    exact = grid[np.transpose(cells)] + rng.uniform(-0.5, 0.5, (24_000, 3)) * np.ptp(grid[:2])
    vectors = candidates(ppl.model(body)(), ())
    moves = hops(vectors, y[:, 0])
    moved = exact[:4000].copy()
    for x in moved:
        for move in moves:
            move.move(x, rng)
    assert len(moves) == 2 and (abs(moved - exact[:4000]) > 0.5).any(1).mean() > 0.2
    for direction in *np.eye(3), *np.diff(np.eye(3)).T:
        assert stats.ks_2samp(moved @ direction, exact[4000:] @ direction).pvalue > 1e-3


GRID, TIMES, BLIP = np.linspace(-3, 7, 1001), 40, 20


def by_differences(count):
    level = prior("x", Normal(0, 30), shape=(TIMES, count))
    ppl.factor("steps", StudentT(3, 0, 0.1).logp(np.diff(level, axis=0)))
    return level


def by_steps(count):
    steps = 0.1 * prior("z", StudentT(3, 0, 1), shape=(TIMES, count))
    return prior("start", Normal(0, 30), shape=count) + np.cumsum(steps, axis=0)


def share_that_follows(y, error):
    """The chance that the level is up at the blip, by the forward and backward filters."""
    move, seen = (
        stats.t(3, 0, 0.1).pdf(GRID[:, None] - GRID),
        stats.t(3, GRID, error).pdf(y[:, None]),
    )
    before = after = np.ones(GRID.size)
    for t in range(BLIP):
        before = move @ (before * seen[t])
    for t in range(TIMES - 1, BLIP, -1):
        after = move @ (after * seen[t])
    return np.average(GRID > 2, weights=before * seen[BLIP] * after)


@pytest.mark.parametrize(
    ("level", "length", "error", "count"),
    [(by_differences, 2, 0.12, 2), (by_steps, 2, 0.12, 1), (by_steps, 3, 0.3, 2)],
)
def test_a_blip_is_outliers_or_two_steps_in_its_true_share(level, length, error, count):
    y = np.random.default_rng(0).normal(0, 0.1, (TIMES, count))
    y[BLIP : BLIP + length, 0] += 4

    def body():
        observe("y", StudentT(3, ppl.deterministic("level", level(count)), error), y)

    trace = ppl.sample(ppl.model(body)(), tune=400, thin=1, seed=0, check=False)
    follows = 1.0 * (trace.posterior["level"].values[..., BLIP, 0] > 2)
    assert 0.1 < (truth := share_that_follows(y[:, 0], error)) < 0.9
    assert (ess := array_stats.ess(follows, method="mean")) > 400
    assert abs(follows.mean() - truth) < 4.5 * np.sqrt(truth * (1 - truth) / ess)


def test_hops_resume_exactly_and_ignore_cores_and_executors():
    model, options = assays(), {"tune": 50, "thin": 1, "seed": 3, "check": False}
    whole = ppl.sample(model, draws=40, cores=4, **options)
    with ThreadPoolExecutor(2) as pool:
        part = ppl.sample(model, draws=15, executor=pool, **options)
    assert ppl.sample(model, resume=part, draws=25, check=False).posterior.equals(whole.posterior)
    natural = np.append(1.5, Y[::2])
    [move] = pickle.loads(pickle.dumps(hops(candidates(model, ()), natural)))
    assert {*BAD} <= {*move.runs[0]}


def test_effects_with_one_mode_get_no_hops():
    def body():
        observe("y", StudentT(4, centred(2)[GROUP], 3), Y)

    assert not hops(candidates(ppl.model(body)(), ()), Y.reshape(30, 2).mean(1))
    assert not candidates(assays(errors=lambda mean: observe("y", Normal(mean, NOISE), Y)), ())


@pytest.mark.parametrize("kind", ["mixture", "t"])
def test_a_vague_outlier_lies_in_the_spike_or_on_the_shelf_in_its_true_share(kind):
    y, error = np.append(np.zeros(9), 11 if kind == "mixture" else 16), np.append([0.1] * 9, 3)
    grid = np.arange(-20, 50, 0.005)
    law, density = StudentT(3, 0, 0.1), stats.t(3, 0, 0.1).pdf(grid)
    if kind == "mixture":
        law = ppl.Mixture([0.98, 0.02], Normal(0, [0.1, 5]))
        density = stats.norm(0, [0.1, 5]).pdf(grid[:, None]) @ [0.98, 0.02]

    def body():
        observe("y", Normal(prior("effect", law, shape=10), error), y)

    trace = ppl.sample(ppl.model(body)(), tune=400, thin=1, seed=0, check=False)
    apart = 1.0 * (trace.posterior["effect"].values[..., -1] > 3)
    truth = np.average(grid > 3, weights=density * stats.norm(y[-1], 3).pdf(grid))
    assert 0.1 < truth < 0.9 and (ess := array_stats.ess(apart, method="mean")) > 400
    assert abs(apart.mean() - truth) < 4.5 * np.sqrt(truth * (1 - truth) / ess)
