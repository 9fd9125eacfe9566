"""smc, laplace and pathfinder, against closed forms. test_testing.py checks their conformance."""

import functools

import numpy as np
import pytest
from optimise.multimodal import CASES
from scipy import integrate, special, stats

import ppl

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")
sample = functools.partial(ppl.sample, progress=False, seed=0)
ALL = ["smc", "laplace", "pathfinder"]


def model_of(body):
    return ppl.model(body)()


def assert_evidence(trace, truth, most=0.15):
    error = trace.attrs["log_evidence_error"]
    assert error < most and abs(trace.attrs["log_evidence"] - truth) < 4 * error + 1e-6


@functools.cache
def regression(size):
    """The model, its posterior's mean and standard deviations, and its log evidence."""
    rng = np.random.default_rng(size)
    X = rng.normal(0.5, 1, (60, size)) * np.geomspace(0.1, 10, size)
    y = X @ rng.normal(size=size) + rng.normal(size=60)

    def body():
        ppl.observe("y", ppl.Normal(X @ ppl.prior("b", ppl.Normal(0, 2), shape=size), 1), y)

    cov = np.linalg.inv(X.T @ X + np.eye(size) / 4)
    evidence = stats.multivariate_normal(cov=4 * X @ X.T + np.eye(60)).logpdf(y)
    return model_of(body), cov @ X.T @ y, np.sqrt(np.diag(cov)), evidence


@pytest.mark.parametrize("sampler", ALL)
def test_a_correlated_regression_and_its_evidence(sampler):
    model, mean, sd, evidence = regression(8)
    trace = sample(model, sampler)
    z = (trace.posterior.b.values.reshape(-1, 8) - mean) / sd
    assert abs(z.mean(0)).max() < 0.1 and abs(z.std(0) - 1).max() < 0.08
    assert_evidence(trace, evidence)


def test_the_stated_error_of_smc_is_its_real_one():
    model, *_, evidence = regression(3)
    runs = [sample(model, "smc", particles=500, draws=50, seed=seed).attrs for seed in range(30)]
    z = np.array([(run["log_evidence"] - evidence) / run["log_evidence_error"] for run in runs])
    assert abs(z.mean()) < 0.75 and 0.5 < z.std() < 1.5


@pytest.mark.parametrize("sampler", ALL)
def test_modes_get_their_weights(sampler):
    case = CASES["3d_3"]()  # with 4,000 particles, the error of its evidence is about 0.3
    trace = sample(case.model, sampler, **({"particles": 200_000} if sampler == "smc" else {}))
    assert case.error(trace) < 0.08
    assert_evidence(trace, case.log_evidence, 0.25)


@pytest.mark.parametrize("sampler", ["laplace", "pathfinder"])
def test_a_logistic_hierarchy_with_many_groups(sampler):
    rng = np.random.default_rng(0)
    y = rng.binomial(400, special.expit(rng.normal(0, 0.7, 100)))

    def body():
        effects = ppl.prior("u", ppl.Normal(0, ppl.prior("tau", ppl.HalfNormal(1))), shape=100)
        ppl.observe("y", ppl.Binomial(400, logits=effects), y)

    u, tau = np.linspace(-5, 5, 1001), np.linspace(0.3, 1.3, 201)
    groups = stats.binom.pmf(y[:, None], 400, special.expit(u)) @ stats.norm.pdf(u[:, None], 0, tau)
    joint = np.log(groups * (u[1] - u[0])).sum(0) + stats.halfnorm.logpdf(tau)
    trace = sample(model_of(body), sampler)
    assert trace.attrs["pareto_k"] < 0.7
    assert trace.posterior.tau.mean() == pytest.approx(special.softmax(joint) @ tau, abs=0.006)
    assert_evidence(trace, special.logsumexp(joint) + np.log(tau[1] - tau[0]))


def test_laplace_on_a_hierarchy_under_a_softmax():
    rng = np.random.default_rng(0)
    logits = np.insert(rng.normal(0, 0.5, (20, 2)), 0, 0, axis=1)
    counts = rng.multinomial(150, special.softmax(logits, 1))
    group, y = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), 3)

    def body():
        u = ppl.prior("u", ppl.Normal(0, ppl.prior("tau", ppl.HalfNormal(1))), shape=(20, 2))
        ppl.observe("y", ppl.Categorical(logits=np.hstack([np.zeros((3000, 1)), u[group]])), y)

    grid, tau = np.linspace(-3, 3, 121), np.linspace(0.2, 1.2, 101)
    u = np.stack(np.meshgrid(0, grid, grid)).reshape(3, -1)
    heights = counts @ special.log_softmax(u, 0)
    groups = special.softmax(heights, 1) @ stats.norm.pdf(u[1:, :, None], 0, tau).prod(0)
    truth = special.softmax(np.log(groups).sum(0) + stats.halfnorm.logpdf(tau)) @ tau
    trace = sample(model_of(body), "laplace")
    error = trace.posterior.tau.std() / np.sqrt(min(trace.attrs["weights_ess"], 4000) / 2)
    assert abs(trace.posterior.tau.mean() - truth) < 4.5 * error


@pytest.mark.parametrize("sampler", ["laplace", "pathfinder"])
def test_a_mixed_model_is_fitted_in_the_coordinates_that_the_search_learned(sampler):
    """With so many trials, the slope's posterior is that of its maximum likelihood estimate."""
    rng, x = np.random.default_rng(0), np.array([-1.0, 0, 1])
    y = rng.binomial(10_000, special.expit(rng.normal(0, 0.7, (60, 1)) + 1.5 * x))

    def body():
        u = ppl.prior("u", ppl.Normal(0, ppl.prior("tau", ppl.HalfNormal(1))), shape=(60, 1))
        slope = ppl.prior("slope", ppl.Normal(0, 2))
        ppl.observe("y", ppl.Binomial(10_000, logits=u + slope * x), y)

    trace = sample(model_of(body), sampler)
    assert trace.attrs["pareto_k"] < 0.7
    assert trace.posterior.slope.mean() == pytest.approx(1.5, abs=0.016)  # four standard errors


@pytest.mark.parametrize("sampler", ["laplace", "pathfinder"])
def test_a_poor_approximation_says_so(sampler):
    model = model_of(lambda: ppl.prior("x", ppl.Gamma(0.3, rate=1), shape=60))
    with pytest.warns(ppl.ConvergenceWarning, match="cannot be trusted"):
        sample(model, sampler)


@pytest.mark.parametrize("sampler", ["laplace", "pathfinder"])
def test_nans_that_only_the_search_meets_are_not_reported(sampler):
    def body():
        ppl.observe("y", ppl.Normal(np.sqrt(ppl.prior("x", ppl.Normal(0, 100))), 0.01), 3.0)

    trace = sample(model_of(body), sampler)
    assert trace.attrs["nan_count"] == 0
    assert trace.posterior.x.mean() == pytest.approx(9, abs=0.01)


def test_smc_without_a_gradient_and_with_impossible_prior_draws():
    box = ppl.blackbox(lambda x: -(abs(x - 1) ** 3))

    def body():
        x = ppl.prior("x", ppl.Normal(0, 2))
        ppl.factor("f", np.where(x > 0, box(x), -np.inf), prior=False)

    area = integrate.quad(lambda x: np.exp(-(abs(x - 1) ** 3)) * stats.norm.pdf(x, 0, 2), 0, 9)[0]
    trace = sample(model_of(body), "smc", particles=1000, draws=250)
    assert trace.posterior.x.min() > 0
    assert_evidence(trace, np.log(area))


def test_smc_sums_out_latent_indicators():
    y = np.array([0, 0, 3, 1, 0, 2, 0, 4])

    def body():
        psi, p = (ppl.prior(name, ppl.Uniform(0, 1)) for name in ("psi", "p"))
        ppl.observe("y", ppl.Binomial(4, ppl.prior("z", ppl.Bernoulli(psi), shape=8) * p), y)

    cells = (np.arange(200) + 0.5) / 200
    psi, p = cells[:, None, None], cells[:, None]
    evidence = (psi * stats.binom.pmf(y, 4, p) + (1 - psi) * (y == 0)).prod(-1).mean()
    trace = sample(model_of(body), "smc")
    assert_evidence(trace, np.log(evidence), most=0.04)
    assert trace.posterior.z[..., y > 0].min() == 1


def test_smc_counts_a_prior_factor():
    def body():
        x = ppl.prior("x", ppl.Normal(0, 1))
        ppl.factor("tilt", 2 * x, prior=True)
        ppl.observe("y", ppl.Normal(x, 1), 0.0)

    trace = sample(model_of(body), "smc")
    assert trace.posterior.x.mean() == pytest.approx(1, abs=0.05)
    assert "log_evidence" not in trace.attrs


def test_refusals():
    def ridge():
        ppl.observe("y", ppl.Normal(ppl.prior("a", ppl.Flat(), shape=2).sum(), 1), 0.0)

    with pytest.raises(ppl.ModelError, match=r"a ~ Flat.* is improper"):
        sample(model_of(ridge), "smc")
    with pytest.raises(ppl.SamplingError, match=r"no rounded peak.*along a"):
        sample(model_of(ridge), "laplace")
    for sampler, option in ("smc", "particles"), ("laplace", "pool"), ("pathfinder", "paths"):
        with pytest.raises(ppl.ModelError, match=f"{option} must be a whole number"):
            sample(regression(3)[0], sampler, **{option: 0})


def test_laplace_fits_its_coordinates_at_the_top():
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(3 + np.cumsum(rng.normal(0, 0.1, 80))))

    def body():
        walk = ppl.RandomWalk(ppl.prior("s", ppl.HalfNormal(1)), start=ppl.Normal(0, 5))
        mean, k = np.exp(ppl.prior("x", walk, shape=80)), ppl.prior("k", ppl.LogNormal(4, 1))
        ppl.observe("y", ppl.NegativeBinomial(mean=mean, concentration=k), y)

    exact = sample(model_of(body), cores=1).posterior.s
    for seed in range(3):
        found = sample(model_of(body), "laplace", seed=seed).posterior.s
        assert abs(found.mean() - exact.mean()) < 0.2 * exact.std()


def test_pathfinder_warns_unless_it_has_the_length_of_a_ridge():
    years = 2020 + np.arange(600) / 365
    y = 20 + 0.01 * np.arange(600) + np.random.default_rng(0).normal(0, 0.3, 600)

    def body():
        a, b = ppl.prior("a", ppl.Flat()), ppl.prior("b", ppl.Flat())
        ppl.observe("y", ppl.Normal(a + b * years, ppl.prior("s", ppl.HalfFlat())), y)

    model, narrow = model_of(body), 0
    for seed in range(12):
        try:
            slopes = sample(model, "pathfinder", seed=seed).posterior["b"]
        except ppl.ConvergenceWarning as warning:
            narrow += "too narrow" in str(warning)
        else:
            assert slopes.std() == pytest.approx(stats.linregress(years, y).stderr, rel=0.2)
    assert narrow
