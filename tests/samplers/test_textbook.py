"""The textbook samplers against known answers, and the fast ones against the textbook's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from independent_cases import CASES, of
from scipy import stats

import ppl
from models.peak import peak
from models.two_rates import two_rates
from ppl_samplers.gibbs.textbook import gibbs
from ppl_samplers.grid.textbook import grid
from ppl_samplers.mh.textbook import metropolis
from ppl_samplers.rejection.textbook import rejection

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
Y = np.array([1.0, 2.5, 0.2, 4.0, 3.1])


def sample(model, sampler, seed=0, **options):
    return ppl.sample(model, sampler, seed=seed, check=False, **options)


def assert_same_mean(*sides):
    """Each side is an exact number, or draws."""
    sides = [np.asarray(side, float) for side in sides]
    errors = [array_stats.mcse(side, method="mean") if side.ndim else 0 for side in sides]
    assert abs(sides[0].mean() - sides[1].mean()) < 4.5 * np.hypot(*errors)


@ppl.model
def normal():
    mu, tau = ppl.prior("mu", ppl.Normal(0, 2)), ppl.prior("tau", ppl.Gamma(2, rate=1))
    ppl.observe("y", ppl.Normal(mu, precision=tau), Y)


def test_a_random_walk_on_a_normal_accepts_as_theory_says():
    model = ppl.density(lambda x: -(x**2) / 2)
    for sampler in (metropolis, "mh"):
        trace = sample(model, sampler, scale=3, draws=5000)
        assert_same_mean(trace.posterior.x**2, 1)
        for name in ("accepted", "acceptance_rate"):
            assert_same_mean(trace.sample_stats[name], 2 / np.pi * np.arctan(2 / 3))


def test_mh_with_a_scale_is_the_textbooks_chain():
    options = {"scale": 0.7, "init": {"mu": 2, "tau": 1}, "tune": 0, "draws": 300}
    plain, fast = (sample(normal(), each, **options) for each in (metropolis, "mh"))
    for name in ("mu", "tau"):
        np.testing.assert_allclose(fast.posterior[name], plain.posterior[name], atol=1e-9)
    np.testing.assert_allclose(*(t.sample_stats.acceptance_rate for t in (plain, fast)), atol=1e-9)


def test_gibbs_and_learned_moves_agree_with_conditionals_by_hand():
    conditionals = {
        "mu": lambda tau: ppl.Normal(tau * Y.sum() / (5 * tau + 0.25), precision=5 * tau + 0.25),
        "tau": lambda mu: ppl.Gamma(4.5, rate=1 + ((Y - mu) ** 2).sum() / 2),
    }
    plain = sample(normal(), gibbs, conditionals=conditionals, tune=20, draws=500).posterior
    for sampler in ("gibbs", "mh", gibbs):
        other = sample(normal(), sampler, seed=1).posterior
        for statistic in (lambda d: d.mu, lambda d: d.tau, lambda d: d.tau * (d.mu - 2) ** 2):
            assert_same_mean(statistic(plain), statistic(other))


@pytest.mark.parametrize(
    ("sampler", "options"),
    [(metropolis, {}), (gibbs, {}), ("mh", {"scale": {"k": 1.5, "x": [1, 2]}})],
)
def test_whole_numbers_and_vectors(sampler, options):
    model = of(lambda: (ppl.prior("k", ppl.Poisson(2)), ppl.prior("x", ppl.HalfNormal([1, 2]))))
    draws = sample(model, sampler, draws=3000, **options).posterior
    assert_same_mean(draws.k == 0, np.exp(-2))
    assert_same_mean(draws.x[..., 1] ** 2, 4)


def test_rejection_agrees_with_the_textbooks():
    options = {"proposal": {"x": ppl.Laplace(1, 3)}, "bound": 12.5, "draws": 10_000}
    plain, fast = sample(peak(), rejection, **options), sample(peak(), "rejection", 1, **options)
    assert stats.ks_2samp(*(t.posterior.x.values.ravel() for t in (plain, fast))).pvalue > 1e-4
    error = np.sqrt((1 - 0.5423) / 40_000)
    assert plain.attrs["log_evidence"] == pytest.approx(1.913860, abs=4.5 * error)
    assert fast.attrs["efficiency"] == pytest.approx(plain.attrs["efficiency"], rel=6.4 * error)


def test_textbook_rejection_of_several_unknowns():
    case, laws = CASES["count_and_chance"](), {"p": ppl.Beta(2, 3), "n": ppl.Poisson(30)}
    case.check(sample(case.model, rejection, proposal=laws, bound=1))


def test_the_grid_agrees_with_the_textbooks():
    axes = {"rate2": np.arange(0.025, 5, 0.05), "rate1": np.arange(0.01, 5, 0.02)}
    plain, fast = (sample(two_rates(), each, axes=axes) for each in (grid, "grid"))
    for name in ("log_prior", "log_likelihood", "posterior"):
        np.testing.assert_allclose(fast["grid"][name], plain["grid"][name], rtol=1e-9)
    assert plain.attrs["log_evidence"] == pytest.approx(-33.65266, abs=1e-4)
    assert stats.kstest(plain.posterior.rate1.values.ravel(), "gamma", (11, 0, 0.1)).pvalue > 1e-4


@pytest.mark.parametrize(
    ("sampler", "options", "message"),
    [
        ("mh", {"scale": 0}, "scale of x must be a positive number"),
        ("mh", {"scale": [1, 2]}, r"of shape \(\)"),
        ("mh", {"scale": "wide"}, "scale of x"),
        ("mh", {"scale": {"y": 1}}, r"each of \['x'\]"),
        ("mh", {"scale": 1, "proposal": {"x": ppl.Normal(0, 1)}}, "not both"),
        (metropolis, {"scale": 0}, "scale must be"),
        (gibbs, {"conditionals": {"y": lambda x: ppl.Normal(x, 1)}}, r"has \['y'\]"),
        (gibbs, {"conditionals": {"x": lambda z: ppl.Normal(z, 1)}}, r"has \['z'\]"),
        (grid, {}, "missing.*'axes'"),
        (grid, {"axes": {"x": [0, 1, 3]}}, "equal steps"),
        (rejection, {"proposal": {"x": ppl.Laplace(1, 3)}, "bound": 6}, "times the envelope"),
        (rejection, {"proposal": {"x": ppl.Laplace(1, 3)}, "bound": -1}, "positive"),
    ],
)
def test_refusals(sampler, options, message):
    with pytest.raises((ppl.ModelError, ppl.SamplingError), match=message):
        sample(peak(), sampler, **options)


@pytest.mark.parametrize(
    ("sampler", "options"), [("mh", {"scale": 1}), (metropolis, {}), (gibbs, {})]
)
def test_a_walk_on_a_simplex_is_refused(sampler, options):
    with pytest.raises(ppl.SamplingError, match=r"elements of w.*tied together"):
        sample(of(lambda: ppl.prior("w", ppl.Dirichlet([1, 1]))), sampler, **options)
