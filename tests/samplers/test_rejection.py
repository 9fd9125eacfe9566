"""Rejection sampling, against closed forms."""

import gc
import importlib
import os
import re
import signal
import threading

import numpy as np
import pytest
from independent_cases import CASES, Case, correlated, density, of
from scipy import integrate, stats

import ppl
import ppl_samplers.rejection
from models.peak import peak
from ppl_samplers.rejection.envelope import Prober, Worst

LAPLACE = {"x": ppl.Laplace(1, 3)}


def rejection(model, seed=0, draws=5000, **options):
    return ppl.sample(model, "rejection", seed=seed, draws=draws, **options)


def assert_evidence(trace, exact):
    error = trace.attrs["log_evidence_error"]
    assert error < 0.01
    assert trace.attrs["log_evidence"] == pytest.approx(exact, abs=4.5 * error + 1e-6)


def assert_peak(trace):
    x = trace.posterior.x.values
    assert x.mean() == pytest.approx(0.269624, abs=4 * 3.1475 / np.sqrt(x.size))
    squares = (x - 0.269624) ** 2
    assert squares.mean() == pytest.approx(3.147503**2, abs=4 * squares.std() / np.sqrt(x.size))
    assert_evidence(trace, 1.913860)


@pytest.mark.parametrize("name", [*CASES, "six"])
def test_automatic_envelope(name):
    case = correlated(6, 0.9) if name == "six" else CASES[name]()
    trace = rejection(case.model)
    case.check(trace)
    # The envelope of a curved ridge is poor on about one seed in eight.
    again = [ppl.sample(case.model, "rejection", seed=s) for s in (2, 3) if name == "banana"]
    assert np.median([each.attrs["efficiency"] for each in (trace, *again)]) > 0.02
    if case.log_evidence is None:
        assert "log_evidence" not in trace.attrs
    else:
        assert_evidence(trace, case.log_evidence)


@pytest.mark.parametrize("keep_rejected", [False, True])
def test_peak_under_laplace(keep_rejected):
    trace = rejection(
        peak(), draws=100_000, proposal=LAPLACE, bound=12.5, keep_rejected=keep_rejected
    )
    assert_peak(trace)
    spread = 4 * 0.5 / np.sqrt(trace.attrs["proposed"])
    assert trace.attrs["efficiency"] == pytest.approx(0.5423, abs=spread)
    if keep_rejected:
        rejected = trace["rejected"].x.values
        assert 400_000 / (400_000 + rejected.size) == pytest.approx(0.5423, abs=spread)
        every = np.concatenate([rejected, trace.posterior.x.values.ravel()])
        assert stats.kstest(every, stats.laplace(1, 3).cdf).pvalue > 1e-4


def test_the_least_bound_is_found():
    trace = rejection(peak(), proposal=LAPLACE)
    assert 12.461 <= np.exp(trace.attrs["log_bound"]) < 12.48


def test_a_low_bound_is_refused_with_one_that_works():
    with pytest.raises(ppl.SamplingError, match=r"above it at x = 0\.6667") as caught:
        rejection(peak(), proposal=LAPLACE, bound=12.45)
    bound = float(re.search(r"bound=([\d.]+)", str(caught.value))[1])
    assert_peak(rejection(peak(), proposal=LAPLACE, bound=bound))


def test_the_popular_normal_envelope_is_refused_with_the_place():
    with pytest.raises(ppl.SamplingError, match=r"x = -13\.97\. No bound works"):
        rejection(peak(), proposal={"x": ppl.Normal(1, 4)}, bound=75)


@pytest.mark.parametrize(
    ("prior", "proposal"),
    [
        (ppl.Normal(0, 1), ppl.Normal(0, 0.99)),
        (ppl.Normal(0, 1), ppl.Normal(0.1, 1)),
        (ppl.Normal(0, 1), ppl.Uniform(-8, 8)),
        (ppl.Cauchy(0, 1), ppl.StudentT(2, 0, 10)),
        (ppl.Beta(0.5, 1), ppl.Uniform(0, 1)),
        (ppl.Exponential(rate=1), ppl.LogNormal(0, 2)),
        (ppl.Poisson(3), ppl.DiscreteUniform(0, 20)),
    ],
)
@pytest.mark.parametrize("bound", [None, 1000])
def test_tails_that_no_bound_covers(prior, proposal, bound):
    with pytest.raises(ppl.SamplingError, match=r"No bound works|it never proposes"):
        rejection(of(lambda: ppl.prior("x", prior)), proposal={"x": proposal}, bound=bound)


@pytest.mark.parametrize(
    ("law", "exact"),
    [
        (ppl.Normal(1, 2), stats.norm(1, 2)),
        (ppl.StudentT(3, 1, 2), stats.t(3, 1, 2)),
        (ppl.StudentT(1e15, 1, 2), stats.norm(1, 2)),
        (ppl.Cauchy(1, 2), stats.cauchy(1, 2)),
        (ppl.Laplace(1, 2), stats.laplace(1, 2)),
        (ppl.Logistic(1, 2), stats.logistic(1, 2)),
        (ppl.HalfNormal(2), stats.halfnorm(0, 2)),
        (ppl.HalfCauchy(2), stats.halfcauchy(0, 2)),
        (ppl.HalfStudentT(1, 2), stats.halfcauchy(0, 2)),
        (ppl.LogNormal(1, 2), stats.lognorm(2, scale=np.e)),
        (ppl.Exponential(rate=2), stats.expon(0, 0.5)),
        (ppl.Uniform(1, 3), stats.uniform(1, 2)),
        (ppl.Gamma(0.5, rate=2), stats.gamma(0.5, scale=0.5)),
        (ppl.Bernoulli(0.3), stats.bernoulli(0.3)),
        (ppl.DiscreteUniform(-1, 3), stats.randint(-1, 4)),
    ],
    ids=lambda law: type(law).__name__,
)
def test_an_envelope_may_touch_and_each_proposal_has_its_law(law, exact):
    model = of(lambda: ppl.prior("x", law))
    trace = rejection(model, draws=25_000, proposal={"x": law}, bound=1)
    assert trace.attrs["efficiency"] == 1
    Case(model, 0, [("x", exact)]).check(trace)


@pytest.mark.parametrize(
    ("name", "proposal"),
    [
        ("dependent_bounds", {"a": ppl.Uniform(0, 1), "b": lambda a: ppl.Uniform(0, 2 * a)}),
        ("dependent_bounds", {"a": ppl.Beta(1, 1), "b": lambda a: ppl.Uniform(0, 2 * a)}),
        ("simplex", {"p": ppl.Dirichlet([1, 1, 0.5])}),
        ("ordered", {"x": ppl.Cauchy(0, [1, 2])}),
        ("correlation_factor", {"L": ppl.LKJCholesky(3, 1)}),
        ("count_and_chance", {"n": ppl.Poisson(30), "p": ppl.Uniform(0, 1)}),
    ],
)
def test_proposals_on_constrained_and_discrete_unknowns(name, proposal):
    case = CASES[name]()
    trace = rejection(case.model, proposal=proposal)
    case.check(trace)
    assert_evidence(trace, case.log_evidence)


def test_the_prior_of_a_hierarchy_as_the_proposal():
    def body():
        tau = ppl.prior("tau", ppl.HalfNormal(1))
        ppl.observe("y", ppl.Normal(ppl.prior("a", ppl.Normal(0, tau), shape=3), 1), [1, -1, 0.5])

    def integrand(tau):
        return 2 * stats.norm.pdf(tau) * stats.norm(0, np.hypot(tau, 1)).pdf([1, -1, 0.5]).prod()

    proposal = {"tau": ppl.HalfNormal(1), "a": lambda tau: ppl.Normal(0, tau)}
    trace = rejection(of(body), proposal=proposal, bound=(2 * np.pi) ** -1.5)
    assert_evidence(trace, np.log(integrate.quad(integrand, 0, 10)[0]))


def blind(monkeypatch):
    """Until drawing starts, make probes underrate the ratio, as if they had missed a spike."""
    worst, attempt = Prober.worst, ppl_samplers.rejection._attempt

    def too_low(self, *args):
        found = worst(self, *args)
        return Worst(found.x, found.log_ratio - 0.5, False)

    def restoring(*args):
        monkeypatch.undo()
        return attempt(*args)

    monkeypatch.setattr(Prober, "worst", too_low)
    monkeypatch.setattr(ppl_samplers.rejection, "_attempt", restoring)


@pytest.mark.parametrize("options", [{}, {"proposal": LAPLACE}])
def test_a_violation_seen_while_drawing_is_mended(monkeypatch, options):
    blind(monkeypatch)
    assert_peak(rejection(peak(), draws=100_000, **options))


@pytest.mark.parametrize("keep_rejected", [False, True])
def test_a_violation_seen_while_drawing_refuses_the_users_bound(monkeypatch, keep_rejected):
    blind(monkeypatch)
    with pytest.raises(ppl.SamplingError, match="not an envelope"):
        rejection(peak(), proposal=LAPLACE, bound=12.45, keep_rejected=keep_rejected)


@pytest.mark.parametrize("proposal", [None, {"x": ppl.Cauchy(0, 1)}])
def test_nan_is_rejected_counted_and_reported(proposal):
    model = of(lambda: ppl.factor("f", np.log(1 - ppl.prior("x", ppl.Normal(0, 1)))))
    with pytest.warns(RuntimeWarning, match="NaN"):
        trace = rejection(model, proposal=proposal)
    assert trace.posterior.x.max() < 1
    assert_evidence(trace, np.log(stats.norm.cdf(1) + stats.norm.pdf(1)))


@pytest.mark.parametrize(
    ("law", "options", "message"),
    [
        (ppl.Normal(np.zeros(30), 1), {}, "1 to 10 unknown numbers.*'nuts'"),
        (ppl.Normal(0, 1e-7), {"proposal": {"x": ppl.Cauchy(0, 10)}}, "hopeless.*'nuts'"),
        (ppl.Multinomial(3, [0.5, 0.5]), {}, "cannot move x"),
        (ppl.Normal(0, 1), {"proposal": {"x": ppl.Uniform(-8, 8)}}, "never proposes x = -?8.*e-14"),
        (ppl.Normal(0, 1), {"bound": 3}, "belongs to a proposal"),
        (ppl.Normal(0, 1), {"proposal": LAPLACE, "bound": -1}, "positive"),
        (ppl.Normal(0, 1), {"proposal": {"y": ppl.Cauchy(0, 1)}}, r"each of \['x'\]"),
        (ppl.Normal(0, 1), {"proposal": {"x": ppl.Flat()}}, "proper"),
        (ppl.Normal(0, 1), {"proposal": {"x": ppl.Cauchy([0, 1], 1)}}, "does not fit"),
        (ppl.Normal(0, 1), {"proposal": {"x": lambda x: ppl.Normal(x, 1)}}, "no current values"),
        (ppl.Poisson(1), {"proposal": LAPLACE}, "proposal for x.*same kind"),
        (ppl.Dirichlet([1, 1]), {"proposal": {"x": ppl.Uniform(0, 1)}}, "same kind"),
    ],
)
def test_refusals(law, options, message):
    with pytest.raises((ppl.ModelError, ppl.SamplingError), match=message):
        rejection(of(lambda: ppl.prior("x", law)), **options)


@pytest.mark.parametrize("options", [{}, {"proposal": LAPLACE}])
def test_cores_do_not_matter(options):
    one, two = (rejection(peak(), draws=50_000, cores=n, **options).posterior.x for n in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert len(np.unique(one)) == one.size


@pytest.mark.parametrize("sampler", ["grid", "rejection"])
def test_ctrl_c_stops_a_long_run(sampler):
    x = np.random.default_rng(0).normal(size=200_000)
    model = of(lambda: ppl.factor("f", -1e-6 * np.logaddexp(x, ppl.prior("a", ppl.Normal(0, 1)))))
    options = {"axes": {"a": np.linspace(-5, 5, 10**6)}} if sampler == "grid" else {"draws": 10**6}
    importlib.import_module("polars")  # it changes how SIGINT is delivered
    gc.collect()  # Python drops a KeyboardInterrupt that lands in a finaliser of earlier garbage
    timer = threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT])
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            ppl.sample(model, sampler, cores=2, **options)
    finally:
        timer.cancel()


def test_a_far_narrow_mode_is_probed_before_drawing():
    law = ppl.Mixture([0.999, 0.001], ppl.Normal([0, 300], [1, 0.01]))
    with pytest.raises(ppl.SamplingError, match="x = 300"):
        rejection(density(law), draws=1, proposal={"x": ppl.Cauchy(0, 1)}, bound=2)
