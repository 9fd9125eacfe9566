"""Gibbs against quadrature, enumeration and closed forms, and the plans that it makes."""

import itertools
import re

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import ppl
import ppl.testing
from ppl import observe, prior
from ppl_samplers.gibbs.conjugacy import Family
from ppl_samplers.gibbs.interweaving import interweave
from ppl_samplers.gibbs.slicing import slice_step


def run(function, *data, **options):
    settings = {"seed": 1, "tune": 200, "draws": 2000, "check": False, "progress": False}
    return ppl.sample(ppl.model(function)(*data), "gibbs", **settings | options)


def plan(trace):
    """Each row's step by its block."""
    rows = (re.split(r"\s\s+", line) for line in trace.attrs["plan"].splitlines()[1:])
    return {row[0]: row[1] for row in rows}


def assert_mean(draws, truth):
    draws = np.asarray(draws, float)
    assert array_stats.ess(draws, method="mean") > 300
    assert abs(draws.mean() - truth) < 4.5 * array_stats.mcse(draws, method="mean")


def assert_law(draws, values, log_weights):
    weights = special.softmax(log_weights)
    mean = np.sum(weights * values)
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, np.sum(weights * (values - mean) ** 2))


def test_gaps_in_a_count_series_that_depends_on_its_past():
    def series(y):
        b = prior("b", ppl.Uniform(0, 1))
        observe("y", lambda y: ppl.Poisson(2 + b * np.append(0, y[:-1])), y)

    trace = run(series, np.array([4, np.nan, np.nan, 9, 6]))
    b, first, second = np.meshgrid((np.arange(200) + 0.5) / 200, *[np.arange(50)] * 2)
    pairs = itertools.pairwise([4, first, second, 9, 6])
    log_weights = sum(stats.poisson(2 + b * before).logpmf(after) for before, after in pairs)
    assert_law(trace.posterior["b"], b, log_weights)
    assert_law(trace.posterior["y_missing"][..., 1], second, log_weights)


Y, N, K = np.array([0.7, 2.1, 1.3, 3.4]), np.array([3, 0, 5, 2]), np.array([1, 0, 1, 1])
C = np.array([1.0, 2.0, 3.0, 0.5])
PRIORS = {
    "beta": (ppl.Beta(2, 3), stats.beta(2, 3)),
    "unit": (ppl.Uniform(0, 1), stats.uniform()),
    "half unit": (ppl.Uniform(0, 0.5), stats.uniform(0, 0.5)),
    "gamma": (ppl.Gamma(3, scale=0.5), stats.gamma(3, scale=0.5)),
    "exponential": (ppl.Exponential(rate=2), stats.expon(scale=0.5)),
    "inverse": (ppl.InverseGamma(6, scale=4), stats.invgamma(6, scale=4)),
    "normal": (ppl.Normal(1, 2), stats.norm(1, 2)),
    "flat": (ppl.Flat(), stats.uniform(-10, 20)),
}
# The prior, the child given x, its data, and the child again in SciPy.
PAIRS = [
    ("beta", lambda x: ppl.Bernoulli(x), K, lambda x: stats.bernoulli(x)),
    ("beta", lambda x: ppl.Bernoulli(1 - x), K, lambda x: stats.bernoulli(1 - x)),
    ("unit", lambda x: ppl.Binomial(6, x), N, lambda x: stats.binom(6, x)),
    ("unit", lambda x: ppl.Binomial(6, K * x), N, lambda x: stats.binom(6, K * x)),
    ("gamma", lambda x: ppl.Poisson(C * x), N, lambda x: stats.poisson(C * x)),
    ("exponential", lambda x: ppl.Poisson(K * x), N, lambda x: stats.poisson(K * x)),
    ("gamma", lambda x: ppl.Exponential(rate=x / C), Y, lambda x: stats.expon(scale=C / x)),
    ("gamma", lambda x: ppl.Gamma(C, rate=x), Y, lambda x: stats.gamma(C, scale=1 / x)),
    ("gamma", lambda x: ppl.Gamma(C, scale=2 / x), Y, lambda x: stats.gamma(C, scale=2 / x)),
    ("gamma", lambda x: ppl.InverseGamma(C, scale=x), Y, lambda x: stats.invgamma(C, scale=x)),
    (
        "gamma",
        lambda x: ppl.Normal(1, precision=C * x),
        Y,
        lambda x: stats.norm(1, (C * x) ** -0.5),
    ),
    ("gamma", lambda x: ppl.Normal(1, x**-0.5), Y, lambda x: stats.norm(1, x**-0.5)),
    ("gamma", lambda x: ppl.HalfNormal(x**-0.5), Y, lambda x: stats.halfnorm(0, x**-0.5)),
    ("inverse", lambda x: ppl.Normal(1, C * np.sqrt(x)), Y, lambda x: stats.norm(1, C * x**0.5)),
    ("inverse", lambda x: ppl.LogNormal(0, np.sqrt(x)), Y, lambda x: stats.lognorm(x**0.5)),
    ("inverse", lambda x: ppl.Exponential(scale=x), Y, lambda x: stats.expon(scale=x)),
    ("inverse", lambda x: ppl.Laplace(1, x), Y, lambda x: stats.laplace(1, x)),
    ("normal", lambda x: ppl.Normal(2 - C * x, 2), Y, lambda x: stats.norm(2 - C * x, 2)),
    ("normal", lambda x: ppl.LogNormal(x, 1), Y, lambda x: stats.lognorm(1, scale=np.exp(x))),
    ("flat", lambda x: ppl.Normal(x / C, precision=C), Y, lambda x: stats.norm(x / C, C**-0.5)),
]
NEAR_MISSES = [
    (
        "normal",
        lambda x: ppl.Truncated(ppl.Normal(x, 1), lower=0),
        Y,
        lambda x: stats.truncnorm(-x, np.inf, x),
    ),
    ("normal", lambda x: ppl.Normal(np.tanh(x), 1), Y, lambda x: stats.norm(np.tanh(x))),
    ("normal", lambda x: ppl.Normal(x * x, 9), Y, lambda x: stats.norm(x * x, 9)),
    ("normal", lambda x: ppl.Normal(x, np.exp(x / 4)), Y, lambda x: stats.norm(x, np.exp(x / 4))),
    ("normal", lambda x: ppl.Normal(np.where(x > 0, x, 0), 1), Y, lambda x: stats.norm(x.clip(0))),
    ("gamma", lambda x: ppl.Normal(x, precision=x), Y, lambda x: stats.norm(x, x**-0.5)),
    ("gamma", lambda x: ppl.Normal(1, x), Y, lambda x: stats.norm(1, x)),
    ("gamma", lambda x: ppl.Poisson(x + 1), N, lambda x: stats.poisson(x + 1)),
    ("gamma", lambda x: ppl.Gamma(x, rate=1), Y, lambda x: stats.gamma(x)),
    ("inverse", lambda x: ppl.Normal(1, x), Y, lambda x: stats.norm(1, x)),
    ("beta", lambda x: ppl.Bernoulli(x / 2), K, lambda x: stats.bernoulli(x / 2)),
    ("beta", lambda x: ppl.Bernoulli(logits=x), K, lambda x: stats.bernoulli(special.expit(x))),
    ("half unit", lambda x: ppl.Bernoulli(x), K, lambda x: stats.bernoulli(x)),
]


@pytest.mark.parametrize("case", range(len(PAIRS + NEAR_MISSES)))
def test_pairs_and_near_misses_match_quadrature(case):
    name, child, data, reference = (PAIRS + NEAR_MISSES)[case]
    dist, law = PRIORS[name]
    trace = run(lambda: observe("y", child(prior("x", dist)), data))
    assert plan(trace) == {"x": "conjugate" if case < len(PAIRS) else "nuts"}
    x = np.linspace(*law.ppf([1e-9, 1 - 1e-9]), 8001)
    x = (x[1:] + x[:-1]) / 2
    given = reference(x[:, None])
    log_likelihood = (given.logpmf if hasattr(given, "logpmf") else given.logpdf)(data).sum(1)
    assert_law(trace.posterior.x.values, x, law.logpdf(x) + log_likelihood)


def test_special_values_do_not_fool_conjugacy():
    c = np.array([1.0, 2.0, 3.0])
    b = run(lambda: observe("y", ppl.Normal(c * prior("b", ppl.Normal(0, 1)), 1), c)).posterior.b
    assert_mean(b, 14 / 15)
    assert_mean((b - 14 / 15) ** 2, 1 / 15)


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_conjugate_draws_do_not_depend_on_units(unit):
    y = np.random.default_rng(0).normal(1e6, 1, 200)

    def model():
        variance = prior("v", ppl.InverseGamma(2, scale=unit**2))
        observe("y", ppl.Normal(prior("mu", ppl.Flat()), np.sqrt(variance)), y * unit)

    posterior = run(model).posterior
    assert_mean(posterior.mu / unit - 1e6, y.mean() - 1e6)
    assert_mean(posterior.v / unit**2, (1 + 100 * y.var()) / (2 + 199 / 2 - 1))


def test_pairs_through_indexing_with_missing_data_and_an_empty_group():
    group = np.arange(60) % 3
    counts = np.random.default_rng(0).poisson(2 + group).astype(float)
    counts[:5] = np.nan

    def model():
        rate = prior("rate", ppl.Gamma(2, rate=1), shape=4)
        observe("y", ppl.Poisson(1.5 * rate[group]), counts)

    trace = run(model)
    assert plan(trace) == {"rate": "conjugate"}
    for g in range(4):
        seen = counts[5:][group[5:] == g]
        assert_mean(trace.posterior.rate[..., g], (2 + seen.sum()) / (1 + 1.5 * seen.size))


def test_dirichlet_with_categorical_and_multinomial():
    row, label = np.arange(50) % 2, np.arange(50) % 5 % 3

    def model():
        p = prior("p", ppl.Dirichlet([1.0, 2.0, 0.5]), shape=(2, 3))
        observe("label", ppl.Categorical(p[row]), label)
        observe("counts", ppl.Multinomial(9, p[1]), [0, 2, 7])

    alpha = np.array([[1, 2, 0.5], [1, 4, 7.5]])
    np.add.at(alpha, (row, label), 1)
    trace = run(model)
    assert plan(trace) == {"p": "conjugate"}
    for i, k in np.ndindex(2, 3):
        law = stats.beta(alpha[i, k], alpha[i].sum() - alpha[i, k])
        assert_mean(trace.posterior.p[..., i, k], law.mean())
        assert_mean(trace.posterior.p[..., i, k] ** 2, law.moment(2))


def test_dirichlet_with_tiny_concentrations():
    p = run(lambda: prior("p", ppl.Dirichlet([1e-5, 2e-5, 7e-5]))).posterior.p
    assert np.allclose(p.sum("p_dim_0"), 1)
    assert_mean(p[..., 2], 0.7)


@pytest.mark.parametrize("groups", [5, 80])
def test_coefficients_and_effects_are_drawn_jointly(groups):
    rng = np.random.default_rng(0)
    group, year = rng.integers(groups, size=400), rng.uniform(2000, 2020, 400)
    y = 0.3 * year + rng.normal(size=groups)[group] + rng.normal(size=400)

    def model():
        a, b = prior("a", ppl.Flat()), prior("b", ppl.Normal(0, 10))
        u = prior("u", ppl.Normal(0, 2), shape=groups)
        observe("y", ppl.Normal(a + b * year + u[group], 1.5), y)

    trace = run(model)
    assert plan(trace) == {"a, b, u": "conjugate"}
    design = np.column_stack([np.ones(400), year, np.eye(groups)[group]])
    cov = np.linalg.inv(design.T @ design / 1.5**2 + np.diag([0, 0.01] + [0.25] * groups))
    mean, posterior = cov @ design.T @ y / 1.5**2, trace.posterior
    errors = np.dstack([posterior.a, posterior.b, posterior.u]) - mean
    white = errors @ np.linalg.inv(np.linalg.cholesky(cov)).T
    assert_mean((white**2).mean(-1), 1)
    assert abs(white.mean((0, 1))).max() < 4.5 / np.sqrt(8000)


@pytest.mark.parametrize("n", [2, 15])
def test_multivariate_normal_prior_and_children(n):
    rng = np.random.default_rng(0)
    before, noise, y = np.eye(n) + 0.5, 2 * np.eye(n) - 1 / n, rng.normal(size=(6, n))
    trace = run(
        lambda: observe("y", ppl.MvNormal(prior("m", ppl.MvNormal(1, cov=before)), cov=noise), y)
    )
    assert plan(trace) == {"m": "conjugate"}
    cov = np.linalg.inv(np.linalg.inv(before) + 6 * np.linalg.inv(noise))
    mean = cov @ (np.linalg.solve(before, np.ones(n)) + np.linalg.solve(noise, y.sum(0)))
    errors = trace.posterior.m.values - mean
    assert_mean(errors[..., 0], 0)
    assert_mean(errors[..., 0] * errors[..., 1], cov[0, 1])


def test_a_scale_in_a_centred_hierarchy_mixes():
    y, sd = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])

    def model():
        theta = ppl.Normal(prior("mu", ppl.Normal(0, 5)), prior("tau", ppl.HalfNormal(5)))
        observe("y", ppl.Normal(prior("theta", theta, shape=8), sd), y)

    trace, log_tau = run(model), np.linspace(-12, 4, 400)
    assert plan(trace)["tau, theta"] == "interweave"
    marginal = [
        stats.multivariate_normal(cov=np.diag(sd**2 + t**2) + 25).logpdf(y) - t**2 / 50
        for t in np.exp(log_tau)
    ]
    assert_law(np.log(trace.posterior.tau.values), log_tau, marginal + log_tau)


def test_interweaving_keeps_the_prior_of_other_families():
    def model():
        h = prior("h", ppl.Uniform(1, 3))
        prior("t", ppl.StudentT(3 * h, h, 1 / h), shape=2)
        prior("s", ppl.LogNormal(h, h), shape=3)

    def sampler(chain):
        blocks = [ppl.Block(chain, names) for names in (("h", "t", "s"), ("t",), ("s",))]
        yield from ppl.sweep(chain, [interweave(blocks[0]), *map(slice_step, blocks[1:])])

    sampler.needs = "natural"
    trace = ppl.sample(ppl.model(model)(), sampler, seed=1, draws=4000, progress=False)
    h, t, s = (trace.posterior[name] for name in "hts")
    assert_mean(h, 2)
    assert_mean(((np.log(s[..., 0]) - h) / h) ** 2, 1)
    assert_mean(stats.t(3 * h).cdf((t[..., 0] - h) * h) ** 2, 1 / 3)


def test_nuts_moves_weakly_informed_effects_in_units_of_their_scale():
    def model():
        effects = prior("a", ppl.StudentT(8, 0, prior("tau", ppl.HalfNormal(1))), shape=10)
        observe("y", ppl.Normal(effects, 1000), np.zeros(10))

    trace = run(model, tune=1000, draws=1000)
    assert plan(trace) == {"tau, a": "nuts"}
    assert trace.sample_stats.diverging.mean() < 0.002
    assert_mean(np.log(trace.posterior.tau), -(np.euler_gamma + np.log(2)) / 2)
    resumed = run(model, tune=1000, draws=600, resume=run(model, tune=1000, draws=400))
    assert resumed.posterior.equals(trace.posterior)


def test_unknowns_that_trade_off_share_a_block():
    x, inner = np.linspace(0, 5, 400), np.arange(400) // 2

    def curve():
        a, c = prior("a", ppl.Normal(0, 5)), prior("c", ppl.HalfNormal(1))
        observe("y", ppl.Normal(a * np.exp(-c * x), 1), np.exp(-x))

    def nested():
        school, room = (prior(k, ppl.Normal(0, 1), shape=n) for k, n in (("s", 100), ("r", 200)))
        observe("y", ppl.Normal(school[inner // 2] + room[inner], 1), x)

    assert plan(run(curve, tune=0, draws=1)) == {"a, c": "nuts"}
    assert plan(run(nested, tune=0, draws=1)) == {"s, r": "nuts"}


def test_occupancy():
    seen = np.array([0] * 25 + [1] * 8 + [2] * 5 + [3] * 2)
    visits = (np.arange(3) < seen[:, None]).astype(int)

    def model():
        z = prior("z", ppl.Bernoulli(prior("psi", ppl.Uniform(0, 1))), shape=40)
        observe("y", ppl.Bernoulli(z[:, None] * prior("p", ppl.Beta(2, 2))), visits)

    trace = run(model)
    assert plan(trace) == {"z": "enumerate", "psi": "conjugate", "p": "conjugate"}
    assert "in 1 pass" in trace.attrs["plan"]
    psi, p = np.meshgrid(*[np.linspace(0.0025, 0.9975, 200)] * 2)
    log_weights = sum(np.log(psi * stats.binom.pmf(k, 3, p) + (1 - psi) * (k == 0)) for k in seen)
    for name, values in (("psi", psi), ("p", p)):
        assert_law(trace.posterior[name].values, values, log_weights + np.log(p * (1 - p)))


def test_missing_discrete_predictors():
    x, y = np.array([0, 1, np.nan, 1, np.nan, 0]), np.array([0.1, 2.2, 1.9, 1.4, 0.4, -0.5])

    def model():
        filled = observe("x", ppl.Bernoulli(0.4), x)
        observe("y", ppl.Normal(prior("b", ppl.Normal(0, 2)) * filled, 1), y)

    trace, b = run(model), np.linspace(-6, 8, 1000)[:, None]
    assert plan(trace) == {"x_missing": "enumerate", "b": "conjugate"}
    chance = np.nan_to_num(x, nan=0.4)
    rows = chance * stats.norm.pdf(y - b) + (1 - chance) * stats.norm.pdf(y)
    assert_law(trace.posterior.b.values, b[:, 0], np.log(rows).sum(1) - b[:, 0] ** 2 / 8)


@pytest.mark.parametrize("step", ["enumerate", "slice"])
def test_neighbours_are_not_updated_together(step):
    table, y = (
        np.log([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.3, 0.1, 0.6]]),
        np.array([0, 2, 1, 1, 2]),
    )

    def model():
        z = prior("z", ppl.DiscreteUniform(0, 2), shape=5)
        ppl.factor("links", ppl.constant(table)[z[:-1], z[1:]])
        observe("y", ppl.Normal(z, 1), y)

    trace = run(model, steps={"z": step})
    assert step == "slice" or "in 2 passes" in trace.attrs["plan"]
    paths = np.array(list(itertools.product(range(3), repeat=5)))
    log_weights = table[paths[:, :-1], paths[:, 1:]].sum(1) - ((paths - y) ** 2).sum(1) / 2
    z = trace.posterior.z.values
    assert_law(z[..., 1] * z[..., 2], paths[:, 1] * paths[:, 2], log_weights)


def test_elements_tied_by_a_sum():
    trace = run(
        lambda: observe("y", ppl.Normal(prior("z", ppl.Bernoulli(0.3), shape=20).sum(), 1), 12)
    )
    k = np.arange(21)
    log_weights = stats.binom.logpmf(k, 20, 0.3) + stats.norm.logpdf(12, k)
    assert_law(trace.posterior.z.values.sum(-1), k, log_weights)


@pytest.mark.parametrize("n", [2, 5])
def test_labels_of_multivariate_rows_take_one_pass(n):
    y, means = np.random.default_rng(0).normal(size=(30, n)), np.eye(n)[:2]

    def model():
        z = prior("z", ppl.Categorical([0.3, 0.7]), shape=30)
        observe("y", ppl.MvNormal(ppl.constant(means)[z], cov=np.eye(n) + 1), y)

    trace = run(model)
    assert "in 1 pass" in trace.attrs["plan"]
    odds = [stats.multivariate_normal(m, np.eye(n) + 1).pdf(y) for m in means] * np.c_[[0.3, 0.7]]
    assert_mean(trace.posterior.z.values.sum(-1), (odds[1] / odds.sum(0)).sum())


def test_unbounded_counts_are_sliced_together():
    caught = np.array([0, 3, 40])

    def model():
        observe("y", ppl.Binomial(prior("n", ppl.Poisson([2, 5, 90]), shape=3), 0.4), caught)

    trace = run(model)
    assert plan(trace) == {"n": "slice"}
    for i, rate in enumerate([2, 5, 90]):
        missed = trace.posterior.n[..., i] - caught[i]
        assert_mean(missed, 0.6 * rate)
        assert_mean((missed - 0.6 * rate) ** 2, 0.6 * rate)


def test_a_black_box_is_sliced_and_its_errors_arrive():
    def model(function):
        x = prior("x", ppl.Normal(0, 1))
        observe("y", ppl.Normal(ppl.blackbox(function)(x), 1), 2.0)

    trace = run(model, lambda x: x, draws=500)
    assert plan(trace) == {"x": "slice"}
    assert_mean(trace.posterior.x, 1)
    with pytest.raises(ZeroDivisionError):
        run(model, lambda x: x if x < 2.5 else 1 / 0)


def test_nan_densities_are_rejected_and_reported():
    def model():
        x = prior("x", ppl.Normal(0, 1), shape=3)
        ppl.factor("f", np.log(1 - x))

    with pytest.warns(RuntimeWarning, match="NaN"):
        assert run(model, steps={"x": "slice"}).posterior.x.max() < 1


def bivariate():
    x = prior("x", ppl.Normal(0, 1))
    prior("y", ppl.Normal(x / 2, 0.75**0.5))


def test_conditionals_by_hand():
    steps = {
        "x": lambda y: ppl.Normal(y / 2, 0.75**0.5),
        "y": lambda x: ppl.Normal(x / 2, 0.75**0.5),
    }
    x = run(bivariate, steps=steps, draws=10_000).posterior.x.values
    assert_mean(x[:, 1:] * x[:, :-1], 0.25)
    assert_mean(x**2, 1)


def test_a_conditional_without_a_native_draw():
    def model():
        observe("y", ppl.Normal(prior("x", ppl.HalfFlat()), 1), 0.5)

    trace = run(model, steps={"x": ppl.Truncated(ppl.Normal(0.5, 1), lower=0)}, draws=150, tune=0)
    assert_mean(trace.posterior.x, stats.truncnorm(-0.5, np.inf, 0.5).mean())


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"x": lambda y: ppl.Normal(y / 2, 0.75)}, "conditional of x.* is not the model's"),
        ({"x": lambda y: ppl.Normal(y, 0.75**0.5)}, "is not the model's"),
        ({"x": lambda y: ppl.Truncated(ppl.Normal(y / 2, 0.75**0.5), lower=0)}, "not the model's"),
        ({"x": lambda x: ppl.Normal(x, 1)}, "depends on x itself"),
        ({"x": lambda w: ppl.Normal(w, 1)}, "takes 'w'"),
        ({"x": lambda y: y}, "not a proper distribution"),
        ({"x": "slise"}, "No step is named 'slise'"),
        ({"w": "slice"}, "steps names 'w'"),
        ({"x": "slice", ("x", "y"): "slice"}, "'x' twice"),
        ({"x": "enumerate"}, "cannot update x: it is not discrete"),
        ("slice", "steps is a dict"),
    ],
)
def test_wrong_steps_are_refused(steps, message):
    with pytest.raises((ppl.ModelError, ppl.SamplingError), match=message):
        run(bivariate, steps=steps)


def test_counts_with_an_unknown_total_are_refused_by_name():
    with pytest.raises(ppl.SamplingError, match="update split: its total is unknown too"):
        run(lambda: prior("split", ppl.Multinomial(prior("n", ppl.Poisson(5)), [0.5, 0.5])))


def test_an_improper_regression_says_so():
    def model():
        observe("y", ppl.Normal(prior("a", ppl.Flat()) + prior("b", ppl.Flat()), 1), Y)

    with pytest.raises(ppl.SamplingError, match="improper"):
        run(model)


def test_an_option_of_gibbs_picks_it_and_the_plan_is_printed_once(capsys):
    model = ppl.model(lambda: prior("k", ppl.Bernoulli(0.5)))()
    trace = ppl.sample(model, explain=True, seed=1, progress=False)
    assert trace.attrs["sampler"] == "gibbs"
    assert capsys.readouterr().out == trace.attrs["plan"] + "\n"


def test_conformance():
    ppl.testing.check_sampler("gibbs", resumable=True)


@pytest.mark.parametrize("step", ["conjugate", "enumerate", "slice"])
def test_conformance_of_steps(step):
    ppl.testing.check_step(step, resumable=True)


def test_a_hidden_chain_is_drawn_whole_and_its_matrix_is_conjugate():
    y = np.array([0.1, 1.2, 0.9, -0.3, 1.1, 0.8])

    def model():
        moves = prior("moves", ppl.Dirichlet(np.ones(2)), shape=(2, 2))
        observe("y", ppl.Normal(prior("z", ppl.MarkovChain([0.5, 0.5], moves), shape=6), 0.5), y)

    trace = run(model)
    assert plan(trace) == {"z": "joint", "moves": "conjugate"}
    paths = np.array(list(itertools.product(range(2), repeat=6)))
    pairs = 2 * paths[:, :-1] + paths[:, 1:]
    counts = 1 + (pairs[..., None] == np.arange(4)).sum(1).reshape(-1, 2, 2)
    log_weights = special.betaln(*counts.T).sum(0) - 2 * ((paths - y) ** 2).sum(1)
    assert_law(trace.posterior.z.values.sum(-1), paths.sum(1), log_weights)
    stays = counts[:, 1, 1] / counts[:, 1].sum(1)
    assert_mean(trace.posterior.moves[..., 1, 1], special.softmax(log_weights) @ stays)


def test_logical_nodes_move_with_their_parents_in_a_tangled_model():
    def model():
        a, b = (prior(name, ppl.Bernoulli(0.2), shape=20) for name in "ab")
        either = prior("either", ppl.Bernoulli(np.maximum(a, b)))
        observe("y", ppl.Normal(either, 1), np.ones(20))
        observe("total", ppl.Normal(prior("other", ppl.Bernoulli(0.5), shape=20).sum(), 1), 9)

    trace = run(model, init={"a": 0, "b": 0, "either": 0})
    assert plan(trace) == {"a, either": "joint", "b, either": "joint", "other": "enumerate"}
    assert_mean(trace.posterior.either.values.mean(-1), 0.36 / (0.36 + 0.64 * np.exp(-0.5)))


@pytest.mark.parametrize("tied", [False, True])
def test_counts_with_a_fixed_total_move(tied):
    p, y = np.array([0.2, 0, 0.3, 0.5]), np.array([70, 50])

    def model():
        counts = prior("counts", ppl.Multinomial(300, p), shape=(2, 4))
        observe("y", ppl.Normal(counts[:, 0].sum() if tied else counts[:, 0], 5), y)

    trace = run(model)
    assert plan(trace) == {"counts": "transfer"}
    counts = trace.posterior.counts.values
    assert (counts.sum(-1) == 300).all()
    k, rows = np.arange(601), 1 + tied
    likelihood = stats.norm.logpdf(y[:rows, None], k, 5).sum(0)
    assert_law(
        counts[..., :rows, 0].sum(-1), k, stats.binom.logpmf(k, 300 * rows, 0.2) + likelihood
    )


def test_a_beta_draw_that_rounds_to_its_edge_does_not_bias_its_parents():
    k = np.array([0, 15] * 9 + [15, 14])

    def model():
        c = prior("c", ppl.Exponential(rate=1))
        observe("k", ppl.Binomial(15, prior("p", ppl.Beta(c / 2, c / 2), shape=20)), k)

    trace, log_c = run(model, draws=5000), np.linspace(-10, 2, 600)
    assert plan(trace)["p"] == "conjugate" and (trace.posterior.p > 1 - 2e-16).mean() > 0.05
    half = np.exp(log_c)[:, None] / 2
    log_weights = log_c - np.exp(log_c) + stats.betabinom.logpmf(k, 15, half, half).sum(1)
    assert_law(np.log(trace.posterior.c.values), log_c, log_weights)


@pytest.mark.parametrize(
    "law",
    [
        lambda a: ppl.Gamma(a, rate=2),
        lambda a: ppl.InverseGamma(a, scale=2),
        lambda a: ppl.Dirichlet([a, a, 1]),
    ],
)
def test_draws_that_underflow_leave_their_shape_at_its_prior(law):
    trace = run(lambda: prior("x", law(prior("a", ppl.Uniform(0, 0.002)))))
    assert plan(trace)["x"] == "conjugate"
    assert_mean(trace.posterior.a, 0.001)


@pytest.mark.parametrize("n", [2, 4])
@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("form", ["cov", "precision"])
def test_wishart_priors_are_conjugate(n, inverse, form):
    y, scale = np.random.default_rng(0).normal(size=(9, n)), np.eye(n) + 0.5

    def model():
        w = prior("w", (ppl.InverseWishart if inverse else ppl.Wishart)(n + 3, scale=scale))
        matrix = w if inverse == (form == "cov") else np.linalg.inv(w)
        observe("y", ppl.MvNormal(np.zeros(n), **{form: matrix}), y)

    trace = run(model, tune=0, draws=500)
    assert plan(trace) == {"w": "conjugate"}
    if inverse:
        mean = stats.invwishart(n + 12, scale + y.T @ y).mean()
    else:
        mean = stats.wishart(n + 12, np.linalg.inv(np.linalg.inv(scale) + y.T @ y)).mean()
    assert_mean(trace.posterior.w[..., 0, 0], mean[0, 0])
    assert_mean(trace.posterior.w[..., 0, 1], mean[0, 1])


def test_matrices_of_a_stack_are_conjugate_but_parts_of_one_are_not():
    y, group = np.random.default_rng(0).normal(size=(9, 2)), np.arange(9) % 2

    def model(n, part):
        w = prior("w", ppl.InverseWishart(6, scale=np.eye(n)), shape=(2, n, n))
        observe("y", ppl.MvNormal(np.zeros(2), cov=part(w)), y)

    trace = run(model, 2, lambda w: w[group], tune=0, draws=500)
    assert plan(trace) == {"w": "conjugate"}
    assert_mean(trace.posterior.w[..., 1, 0, 1], y[1::2, 0] @ y[1::2, 1] / (6 + 4 - 3))
    assert plan(run(model, 3, lambda w: w[0, :2, :2], tune=0, draws=1)) == {"w": "nuts"}


def test_a_conjugate_pair_of_ones_own():
    def conditional(prior, gradient):  # the children add A log(r) - B r
        far = -gradient(1e30)
        return ppl.Gamma(prior.alpha + gradient(1.0) + far, rate=prior.rate + far)

    pair = Family("mine", [ppl.Gamma], {(ppl.Poisson, "rate"): lambda *_: True}, conditional)
    trace = run(
        lambda: observe("y", ppl.Poisson(prior("r", ppl.Gamma(2, rate=1))), N),
        steps={"r": pair.step},
    )
    assert "mine with Poisson children" in trace.attrs["plan"]
    assert_mean(trace.posterior.r, (2 + N.sum()) / 5)


def test_warm_up_does_not_dive_down_the_funnel_of_a_hierarchy():
    def model():
        effects = prior("e", ppl.Normal(0, prior("sd", ppl.Uniform(0, 5))), shape=385)
        exists = prior("z", ppl.Bernoulli(0.3), shape=385)
        observe("y", ppl.Binomial(5, exists * special.expit(effects)), np.arange(385) // 300)

    trace = run(model, tune=12, draws=1, chains=40, steps={("sd", "e"): "nuts"})
    assert trace.posterior.sd.min() > 1e-3
