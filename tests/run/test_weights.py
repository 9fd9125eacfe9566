"""Weighted draws: what the core makes of them, and when it warns."""

import arviz as az
import numpy as np
import pytest

import ppl


@ppl.model
def narrow(size):
    ppl.prior("x", ppl.Normal(1, 0.3), shape=size)


def importance(run, *, width=2.0, pool=20, by_hand=False):
    points = width * run.rng.standard_normal((pool * run.draws, run.target.dim))
    log_weights = run.target.logp(points) - ppl.Normal(0, width).logp(points).sum(1)
    if by_hand:
        return ppl.Draws(points[run.rng.choice(len(points), run.draws, p=ppl.softmax(log_weights))])
    return ppl.Draws(points, {"first": points[:, 0]}, log_weights=log_weights)


@pytest.mark.filterwarnings("error")
def test_good_weights_give_the_posterior_and_keep_each_points_statistics():
    trace = ppl.sample(narrow(1), importance, seed=0)
    x = trace.posterior.x.values[..., 0]
    assert (x.mean(), x.std()) == pytest.approx((1, 0.3), abs=0.02)
    np.testing.assert_array_equal(trace.sample_stats["first"], x)
    assert trace.attrs["pareto_k"] < 0.7 and trace.attrs["weights_ess"] > 4000


def test_poor_weights_warn_and_arviz_counts_copies_once():
    with pytest.warns(ppl.ConvergenceWarning, match="cannot be trusted.*Pareto k"):
        trace = ppl.sample(narrow(6), importance, seed=0)
    assert trace.attrs["pareto_k"] > 0.7
    assert az.ess(trace).x.max() < 100


def test_a_heavy_tail_of_weights_has_its_known_k():
    """For a normal proposal that is s times as wide as the target, k is 1 - s²."""

    def too_narrow(run):
        points = 1 + 0.3 * 0.75 * run.rng.standard_normal((400_000, 1))
        proposal = ppl.Normal(1, 0.3 * 0.75).logp(points[:, 0])
        return ppl.Draws(points, log_weights=run.target.logp(points) - proposal)

    found = ppl.sample(narrow(1), too_narrow, seed=0).attrs["pareto_k"]
    assert found == pytest.approx(1 - 0.75**2, abs=0.12)


def test_copies_made_by_hand_are_noticed():
    with pytest.warns(ppl.ConvergenceWarning, match=r"only \d+ distinct"):
        ppl.sample(narrow(6), importance, by_hand=True, seed=0)


@pytest.mark.parametrize(
    ("log_weights", "message"),
    [([0, np.nan], "log_weights"), ([0], "log_weights"), ([-np.inf] * 2, "no point")],
)
def test_unusable_weights_are_refused(log_weights, message):
    with pytest.raises(ppl.SamplingError, match=message):
        ppl.sample(narrow(1), lambda run: ppl.Draws(np.ones((2, 1)), log_weights=log_weights))


def test_an_independent_sampler_shows_its_progress(capsys):
    def halves(run):
        run.progress(0.5)
        return importance(run)

    ppl.sample(narrow(1), halves, progress=True)
    assert "2,000 of 4,000" in capsys.readouterr().err
