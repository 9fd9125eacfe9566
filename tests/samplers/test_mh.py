"""Metropolis-Hastings, with its own moves and with the user's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import ppl
import ppl.testing
from ppl import observe, prior


def run(function, **options):
    settings = {"seed": 1, "check": False, "progress": False}
    return ppl.sample(ppl.model(function)(), "mh", **settings | options)


def assert_mean(draws, truth):
    draws = np.asarray(draws, float)
    assert array_stats.ess(draws, method="mean") > 200
    assert abs(draws.mean() - truth) < 4.5 * array_stats.mcse(draws, method="mean")


def assert_converged(trace):
    for values in trace.posterior.data_vars.values():
        draws = np.moveaxis(values.values.reshape(4, 1000, -1), 2, 0)
        assert array_stats.rhat(draws).max() <= 1.01
        assert array_stats.ess(draws).min() >= 400


def test_conformance():
    ppl.testing.check_sampler("mh", resumable=True)


@pytest.mark.parametrize("seed", range(3))
def test_twenty_badly_scaled_and_correlated_unknowns(seed):
    rng = np.random.default_rng(seed)
    design = (rng.normal(size=(200, 19)) + 4 * rng.normal(size=(200, 1))) * np.logspace(-3, 4, 19)
    design[:, 0], design[:, 1] = 1, rng.integers(2000, 2020, 200)
    y = 1e5 + design @ (100 / design.std(0).clip(1e-3)) + 50 * rng.normal(size=200)

    def model():
        b = prior("b", ppl.Flat(), shape=19)
        observe("y", ppl.Normal(design @ b, prior("sigma", ppl.HalfFlat())), y)

    trace = run(model, seed=seed)
    assert_converged(trace)
    best, [squares], *_ = np.linalg.lstsq(design / abs(design).max(0), y)
    assert_mean(trace.posterior.b[..., 1], best[1] / design[:, 1].max())
    assert_mean(trace.posterior.sigma**2, squares / (200 - 19 - 3))


@pytest.mark.parametrize("noise", [0.05, 20])
def test_a_hierarchy_with_much_or_little_data(noise):
    y = np.random.default_rng(0).normal(10, np.hypot(3, noise), 12)

    def model():
        effects = ppl.Normal(prior("mu", ppl.Normal(0, 20)), prior("tau", ppl.HalfNormal(5)))
        observe("y", ppl.Normal(prior("theta", effects, shape=12), noise), y)

    assert_converged(run(model))


def test_discrete_moves_are_not_in_lockstep():
    total = run(lambda: prior("z", ppl.Bernoulli(0.5), shape=2)).posterior.z.values.sum(-1)
    for chain in total:
        assert np.allclose(np.bincount(chain) / 1000, [0.25, 0.5, 0.25], atol=0.07)


def test_a_wide_discrete_unknown():
    k = run(lambda: prior("k", ppl.Poisson(1e6))).posterior.k
    assert_mean((k - 1e6) ** 2, 1e6)


def test_a_black_box_is_not_called_wastefully():
    calls = []

    def model():
        x = prior("x", ppl.Normal(0, 1), shape=2)
        box = ppl.blackbox(lambda x: calls.append(1) or x[0] + 2 * x[1])
        observe("y", ppl.Normal(box(x), 0.1), 1.0)

    trace = ppl.sample(ppl.model(model)(), seed=1, progress=False)
    assert trace.attrs["sampler"] == "mh"
    assert_mean(trace.posterior.x[..., 1], 2 / 5.01)
    assert len(calls) < 15 * array_stats.ess(trace.posterior.x.values[..., 1])


def test_the_peak_with_a_normal_proposal():
    def peak():
        d = prior("x", ppl.Flat()) - 1
        ppl.factor("f", np.where(d >= 0, np.logaddexp(-d / 2, -(d**2)), np.logaddexp(d / 3, d**3)))

    trace = run(peak, proposal={"x": lambda x: ppl.Normal(x, 4)}, draws=100_000)
    x = trace.posterior.x.values - 0.269624
    assert_mean(x, 0)
    assert_mean(x**2, 3.147503**2)
    assert_mean(trace.sample_stats.accepted, 0.4853)
    assert_mean(np.diff(x) ** 2 / (2 * 3.147503**2), 1 - 0.8070)


class Multiplied(ppl.Distribution):
    """A user's own proposal, which has no native draw."""

    support = ppl.Support(0.0)

    def __init__(self, x):
        self.x = x

    def logp(self, y):
        return -0.5 * np.log(y / self.x) ** 2 - np.log(y)

    def sample(self, rng, shape=None):
        return self.x * rng.lognormal(size=shape)


@pytest.mark.parametrize(
    "proposal",
    [
        lambda x: ppl.LogNormal(np.log(x), 1),
        lambda x: ppl.Normal(x, 1 + x),  # it leaves the support, where its own scale is negative
        lambda x: ppl.Uniform(0, 3 * x),  # not every move can be undone
        ppl.Exponential(scale=3),
        lambda x: Multiplied(x),
    ],
)
def test_the_hastings_ratio(proposal):
    trace = run(lambda: prior("x", ppl.Gamma(3, rate=1)), proposal={"x": proposal}, tune=100)
    assert_mean(trace.posterior.x, 3)
    assert_mean(np.log(trace.posterior.x), stats.loggamma(3).mean())
    assert trace.attrs["nan_count"] == 0


def test_a_joint_move_of_several_kinds():
    def model():
        prior("w", ppl.Dirichlet([2, 3, 5]))
        prior("k", ppl.Categorical([0.2, 0.3, 0.5]))
        prior("v", ppl.Normal([1, -1], 1))

    proposal = {
        "w": lambda w: ppl.Dirichlet(1 + 10 * w),
        "k": lambda w: ppl.Categorical(w[::-1] / 2 + 1 / 6),
        "v": lambda v: ppl.MvNormal(v / 2, cov=[[1, 0.5], [0.5, 2]]),
    }
    posterior = run(model, proposal=proposal, draws=20_000).posterior
    assert_mean(posterior.w[..., 0], 0.2)
    assert_mean(posterior.k, 1.3)
    assert_mean(posterior.v[..., 0] * posterior.v[..., 1], -1)


def scale_model():
    observe("y", ppl.Normal(0, np.sqrt(prior("v", ppl.HalfNormal(2)))), [1.0, -2.0])


def test_a_rejection_repeats_the_draw_and_is_recorded():
    proposal = {"v": lambda v: ppl.Normal(v, 3)}
    trace = run(scale_model, proposal=proposal, keep_rejected=True, save_warmup=True)
    v, tried = trace.posterior.v.values, trace.proposals.v.values
    accepted = trace.sample_stats.accepted.values
    assert np.array_equal(v[:, 1:], np.where(accepted[:, 1:], tried[:, 1:], v[:, :-1]))
    assert (tried < 0).any() and v.min() > 0 and trace.attrs["nan_count"] == 0
    assert trace.warmup_proposals.v.shape == (4, 1000)
    assert "proposals" in run(scale_model, keep_rejected=True).children


def test_resume_with_a_proposal_is_exact():
    options = {"proposal": {"v": lambda v: ppl.Normal(v, 3)}}
    resumed = run(scale_model, resume=run(scale_model, draws=70, **options), draws=30, **options)
    assert resumed.posterior.equals(run(scale_model, draws=100, **options).posterior)


@pytest.mark.parametrize(
    ("proposal", "message"),
    [
        ({"x": ppl.Normal(0, 1)}, "nothing for w"),
        ({"x": ppl.Normal(0, 1), "w": lambda w: ppl.Normal(w, 0.1)}, "w takes values in a Simplex"),
        ({"x": ppl.Poisson(1)}, "gives whole numbers, but x takes real numbers"),
        ({"x": ppl.Normal([0, 0], 1)}, r"shape \(2,\)"),
        ({"z": ppl.Normal(0, 1)}, "'z' is not one of the unknowns"),
        ({"x": lambda x: ppl.Normal(x, -x * x), "w": ppl.Dirichlet([1, 1])}, "invalid parameters"),
        (lambda x: ppl.Normal(x, 1), "proposal is a dict"),
    ],
)
def test_wrong_proposals_are_refused(proposal, message):
    def model():
        prior("x", ppl.Normal(0, 1))
        prior("w", ppl.Dirichlet([1, 1]))

    with pytest.raises((ppl.ModelError, ppl.SamplingError), match=message):
        run(model, proposal=proposal)


def test_counts_with_a_fixed_total_are_refused_by_name():
    with pytest.raises(ppl.SamplingError, match="cannot move split"):
        run(lambda: prior("split", ppl.Multinomial(5, [0.5, 0.5])))


@pytest.mark.parametrize("tune", [0, 1, 7, 60])
def test_a_short_warm_up(tune):
    assert_mean(run(scale_model, tune=tune, draws=2000).posterior.v > 2, above_two())


def above_two():
    v = np.linspace(0.0005, 20, 20_000)
    weights = np.exp(-(v**2) / 8 - 2.5 / v) / v
    return weights[v > 2].sum() / weights.sum()


@pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")
@pytest.mark.parametrize("width", [0.5, 0.2])
def test_every_run_reaches_the_thin_ends_of_a_curved_ridge(width):
    def banana():
        x, y = prior("x", ppl.Flat()), prior("y", ppl.Flat())
        ppl.factor("f", -(x**2) / 2 - ((y - x**2) / width) ** 2 / 2)

    for seed in range(8):
        x = run(banana, seed=seed, check=True).posterior.x
        assert_mean(abs(x) > 2.5, 2 * stats.norm.sf(2.5))
