"""Distributions of vectors and matrices, with and without batch axes."""

import warnings

import arviz as az
import numpy as np
import pytest
import test_distributions
import test_structured
from helpers import native_draws
from scipy import integrate, special, stats

import ppl
import ppl.distributions as d
from ppl.errors import ModelError
from ppl.graph import evaluate, gradient, softmax, variable
from ppl.native import Kernel


def covariance(a):
    return a @ np.swapaxes(a, -1, -2) + np.eye(a.shape[-1])


def check_gradient(function, *values):
    """Value and gradient, evaluated and compiled, against the numbers and their differences."""
    rng, point = np.random.default_rng(1), np.concatenate([np.ravel(v) for v in values])
    inputs = [variable(i, np.shape(value)) for i, value in enumerate(values)]
    weights = rng.uniform(size=np.shape(function(*values)))
    total = (function(*inputs) * weights).sum()
    outputs = [total, *gradient(total, inputs)]
    found = evaluate(outputs, dict(zip(inputs, values, strict=True)))
    assert found[0] == pytest.approx(np.sum(function(*values) * weights), rel=1e-12)
    for i, slope in enumerate(found[1:]):
        h = 1e-6 * rng.normal(size=slope.shape)
        up, down = (function(*values[:i], values[i] + s, *values[i + 1 :]) for s in (h, -h))
        assert (slope * h).sum() == pytest.approx(np.sum((up - down) * weights) / 2, rel=1e-5)
    flat = np.concatenate([x.ravel() for x in found])
    np.testing.assert_allclose(Kernel(inputs, outputs)(point)[1], flat, 1e-8, 1e-10)


FORMS = {
    "cov": lambda loc, a: d.MvNormal(loc, cov=covariance(a)),
    "chol": lambda loc, a: d.MvNormal(
        loc, chol=np.tril(a, -1) / 9 + np.eye(a.shape[-1]) * a**2 * 9
    ),
    "cholesky": lambda loc, a: d.MvNormal(loc, chol=np.linalg.cholesky(covariance(a))),
}


@pytest.mark.parametrize(("form", "n"), [*((f, n) for f in FORMS for n in (2, 5)), ("cov", 30)])
@pytest.mark.parametrize(
    ("locs", "matrices", "rows"),
    [((), (), ()), ((), (), (20,)), ((2, 1), (3,), ()), ((), (1,), (4,))],
)
def test_mvnormal(form, n, locs, matrices, rows):
    rng = np.random.default_rng(0)
    loc, x = rng.normal(size=(*locs, n)), rng.normal(size=(*rows, n))
    a = rng.uniform(0.5, 1, size=(*matrices, n, n))
    dist = FORMS[form](loc, a)
    reference = np.vectorize(stats.multivariate_normal.logpdf, signature="(n),(n),(n,n)->()")
    factor = dist.chol.value
    np.testing.assert_allclose(
        dist.logp(x), reference(x, loc, factor @ factor.mT), 1e-11, strict=True
    )
    check_gradient(lambda loc, a, x: FORMS[form](loc, a).logp(x), loc, a, x)


@pytest.mark.parametrize("n", [1, 3, 5, 30])
@pytest.mark.parametrize("form", ["cov", "chol"])
def test_an_invalid_matrix_is_refused_if_known_and_impossible_if_not(n, form):
    unknown = variable("a", (n, n))
    logp = d.MvNormal(0, **{form: unknown}).logp(np.ones(n))
    kernel, lopsided = Kernel([unknown], [logp]), np.eye(n) + 0.1 * np.eye(n, k=1)
    for bad in [-np.eye(n), np.zeros((n, n)), np.full((n, n), np.nan)] + [lopsided] * (n > 1):
        assert evaluate([logp], {unknown: bad})[0] == kernel(bad.ravel())[1] == -np.inf
        with pytest.raises(ModelError, match=f"MvNormal's {form} must be"):
            d.MvNormal(0, **{form: bad})


def test_dirichlet():
    rng = np.random.default_rng(0)
    alpha, x = rng.uniform(0.3, 4, (2, 1, 4)), rng.dirichlet(np.ones(4), 3)
    reference = np.vectorize(stats.dirichlet.logpdf, signature="(n),(n)->()")
    np.testing.assert_allclose(d.Dirichlet(alpha).logp(x), reference(x, alpha), 1e-12)
    check_gradient(lambda a, z: d.Dirichlet(a).logp(softmax(z)), alpha, x)
    edges = d.Dirichlet([1, 2]).logp([[0, 1], [1, 0], [0.5, 0.6], [-1, 2], [np.inf, 0]])
    np.testing.assert_allclose(edges, [np.log(2)] + [-np.inf] * 4)


def test_multinomial():
    p, x = np.array([0.2, 0.3, 0.5]), np.array([[1, 0, 4], [0, 0, 0], [3, 3, 3]])
    expected = stats.multinomial.logpmf(x, x.sum(1), p)
    np.testing.assert_allclose(d.Multinomial(x.sum(1), p).logp(x), expected, 1e-12)
    check_gradient(lambda z: d.Multinomial(x.sum(1), softmax(z)).logp(x), p)
    edges = d.Multinomial(2, [0, 1]).logp([[0, 2], [1, 1], [0, 3], [-1, 3], [0.5, 1.5]])
    assert edges.tolist() == [0] + [-np.inf] * 4


@pytest.mark.parametrize("eta", [0.6, 1.0, 4.0])
def test_lkj_is_normalised_and_proportional_to_a_power_of_the_determinant(eta):
    r = 0.3
    expected = stats.beta(eta, eta, -1, 2).logpdf(r)
    assert d.LKJCholesky(2, eta).logp([[1, 0], [r, np.sqrt(1 - r**2)]]) == pytest.approx(expected)

    dist, grid = d.LKJCholesky(3, eta), np.linspace(-12, 12, 61)
    u = np.stack(np.meshgrid(grid, grid, grid), -1)
    x, log_jacobian = dist.support.constrain(u, (*u.shape[:-1], 3, 3))
    mass = np.exp(dist.logp(x) + log_jacobian.sum(-1))
    for _ in range(3):
        mass = integrate.trapezoid(mass, grid)
    assert mass == pytest.approx(1, abs=1e-4)

    x = d.LKJCholesky(4, 1).sample(np.random.default_rng(0), (5, 4, 4))
    log_jacobian = np.log(np.diagonal(x, 0, 1, 2)) @ [3, 2, 1, 0]  # from L to L Lᵀ
    rest = (
        d.LKJCholesky(4, eta).logp(x) - log_jacobian - (eta - 1) * np.log(np.linalg.det(x @ x.mT))
    )
    assert np.ptp(rest) < 1e-9
    check_gradient(
        lambda eta, u: d.LKJCholesky(4, eta).logp(dist.support.constrain(u, (2, 4, 4))[0]),
        np.array([eta, 2]),
        np.linspace(-1, 1, 12).reshape(2, 6),
    )


def assert_fits(draws, law):
    assert stats.kstest(draws, law.cdf).pvalue > 1e-4


def test_draws_with_batch_axes():
    rng, count = np.random.default_rng(0), 20_000
    cov, loc = covariance(rng.normal(size=(2, 4, 4))), np.arange(4.0)
    for dist, k in ((d.MvNormal(loc, cov=cov), 1), (d.MvNormal(loc, cov=cov[0]), 0)):
        r = dist.sample(rng, (count, 2, 4))[:, 1] - loc
        assert_fits((r @ np.linalg.inv(cov[k]) * r).sum(1), stats.chi2(4))
    for small in (0.05, 0.5):
        x = d.Dirichlet([[1, 1, 1], [small, 2, 3]]).sample(rng, (count, 2, 3))
        assert_fits(x[:, 1, 0], stats.beta(small, 5))
    x = d.LKJCholesky(4, [1, 2.5]).sample(rng, (count, 2, 4, 4))[:, 1]
    for i, j in ((1, 0), (3, 0), (3, 2)):
        assert_fits((x @ x.mT)[:, i, j], stats.beta(3.5, 3.5, -1, 2))
    x = d.Multinomial([3, 10], [0.2, 0.3, 0.5]).sample(rng, (count, 2, 3))
    assert x.dtype == np.int64
    assert (x.sum(-1) == [3, 10]).all()
    assert stats.binomtest(x[:, 1, 0].sum(), 10 * count, 0.2).pvalue > 1e-4


def test_tiny_concentrations_give_valid_draws():
    rng, count = np.random.default_rng(0), 40_000
    dist = d.Dirichlet([1e-5, 2e-5, 7e-5])
    x = dist.sample(rng, (count, 3))
    assert np.isfinite(dist.logp(x)).all()
    np.testing.assert_allclose(x.mean(0), [0.1, 0.2, 0.7], atol=4 * 0.5 / count**0.5)
    x = d.Beta(1e-5, 3e-5).sample(rng, count)
    assert x.mean() == pytest.approx(0.25, abs=4 * 0.5 / count**0.5)
    tiny = d.Gamma(1e-3, rate=1e-3), d.InverseGamma(1e-3, scale=1e-3), d.Beta(1e-5, 1e-5)
    for dist in (*tiny, d.LKJCholesky(3, 1e-5)):
        assert np.isfinite(dist.logp(dist.sample(rng, (100, 3, 3)))).all()


@pytest.mark.parametrize("count", [2, 12])
@pytest.mark.parametrize("n", [2, 4])
def test_a_mixture_of_vectors(count, n):
    rng = np.random.default_rng(0)
    loc, a = rng.normal(size=(count, n)), rng.normal(size=(count, n, n))
    weights, x = rng.dirichlet(np.ones(count), 3), rng.normal(size=(3, n))
    parts = [d.MvNormal(m, cov=c) for m, c in zip(loc, covariance(a), strict=True)]
    expected = special.logsumexp([p.logp(x) for p in parts], axis=0, b=weights.T)
    for components in (parts, d.MvNormal(loc, cov=covariance(a))):
        dist = d.Mixture(weights, components)
        assert dist.shape == (3, n)
        dist.check("y", x)
        np.testing.assert_allclose(dist.logp(x), expected)
        np.testing.assert_allclose(dist.select((3,), np.array([2])).logp(x[2:]), expected[2:])
        draws = dist.sample(rng, (4000, 3, n))
        assert (abs(draws.mean(0) - weights @ loc) < 4.5 * draws.std(0) / 4000**0.5).all()
    check_gradient(lambda m, a: d.Mixture(weights, FORMS["cov"](m, a)).logp(x), loc, a)


def test_drawing_for_each_of_several_parameter_values():
    loc, scale = variable("loc", (2,)), variable("scale")
    dist = d.MvNormal(loc, cov=scale * np.eye(2))
    assert dist.parameter_ranks == {"loc": 1, "cov": 2}
    locs = np.arange(6.0).reshape(3, 2)

    def values(p):
        return np.stack([evaluate([p], {loc: m, scale: 1e-12})[0] for m in locs])

    draws = dist.over_draws(values, (3, 2)).sample(np.random.default_rng(0), (3, 3, 2))
    np.testing.assert_allclose(draws, np.broadcast_to(locs[:, None], (3, 3, 2)), atol=1e-4)


def correlation_density(x, eta):
    """From the partial correlations of a vine, each a stretched Beta variate (Joe, 2006)."""
    n = len(x)
    sizes = [(n - k, eta + (n - k - 1) / 2) for k in range(1, n)]
    log_volume = sum(m * (special.betaln(b, b) + (2 * b - 1) * np.log(2)) for m, b in sizes)
    return (eta - 1) * np.linalg.slogdet(x)[1] - log_volume


def matrix(s, n):
    return (np.eye(n) + 0.3 * np.outer(np.arange(n), np.arange(n))) * np.reshape(
        s, (*np.shape(s), 1, 1)
    )


def vector(s):
    return np.expand_dims(s, -1) * np.array([0.3, 1, 2])


# A family as a function of a positive number, its log density, and the law of some statistic.
TABLE = {
    **{
        f"{family.__name__} {n}": (
            lambda s, family=family, n=n: family(n + 3 * s, scale=matrix(s, n)),
            lambda x, s, law=law, n=n: law(n + 3 * s, matrix(s, n)).logpdf(x),
            lambda x, view=view: view(x).sum((-2, -1)),
            lambda s, view=view, n=n: stats.chi2(n + 3 * s, scale=view(matrix(s, n)).sum()),
        )
        for family, law, view in [
            (d.Wishart, stats.wishart, np.asarray),
            (d.InverseWishart, stats.invwishart, np.linalg.inv),
        ]
        for n in (2, 4)
    },
    **{
        f"LKJCorr {n}": (
            lambda s, n=n: d.LKJCorr(n, s),
            correlation_density,
            lambda x: x[..., -1, -2],
            lambda s, n=n: stats.beta(s - 1 + n / 2, s - 1 + n / 2, -1, 2),
        )
        for n in (2, 4)
    },
    "MvStudentT": (
        lambda s: d.MvStudentT(3 * s, vector(s), cov=matrix(s, 3)),
        lambda x, s: stats.multivariate_t(vector(s), matrix(s, 3), 3 * s).logpdf(x),
        lambda x: x.sum(-1),
        lambda s: stats.t(3 * s, vector(s).sum(), matrix(s, 3).sum() ** 0.5),
    ),
    "MvNormal": (
        lambda s: d.MvNormal(vector(s), cov=matrix(s, 3)),
        lambda x, s: stats.multivariate_normal(vector(s), matrix(s, 3)).logpdf(x),
        lambda x: x.sum(-1),
        lambda s: stats.norm(vector(s).sum(), matrix(s, 3).sum() ** 0.5),
    ),
    "Dirichlet": (
        lambda s: d.Dirichlet(vector(s)),
        lambda x, s: stats.dirichlet(vector(s)).logpdf(x),
        lambda x: x[..., 1],
        lambda s: stats.beta(s, 2.3 * s),
    ),
    "DirichletMultinomial": (
        lambda s: d.DirichletMultinomial(9, vector(s)),
        lambda x, s: stats.dirichlet_multinomial(vector(s), 9).logpmf(x),
        lambda x: x[..., 1],
        lambda s: stats.betabinom(9, s, 2.3 * s),
    ),
    "Multinomial": (
        lambda s: d.Multinomial(9, logits=vector(s)),
        lambda x, s: stats.multinomial(9, special.softmax(vector(s))).logpmf(x),
        lambda x: x[..., 1],
        lambda s: stats.binom(9, special.softmax(vector(s))[1]),
    ),
}
each_row = pytest.mark.parametrize(("make", "logp", "statistic", "law"), TABLE.values(), ids=TABLE)
PAIR = np.array([1.2, 2.0])


def test_every_public_family_is_in_a_table():
    dists = [case.dist for case in test_distributions.CASES]
    dists += [make(1.0) for make, *_ in (*TABLE.values(), *test_structured.CASES.values())]
    apart = {"Distribution", "Support", "Flat", "HalfFlat", "LKJCholesky", "MarkovChain"}
    assert {type(dist).__name__ for dist in dists} == set(d.__all__) - apart


@each_row
def test_density_and_gradient_of_a_batch(make, logp, statistic, law):
    dist = make(PAIR)
    x, support = dist.sample(np.random.default_rng(0), (3, *dist.shape)), dist.support
    expected = [[logp(value, s) for value, s in zip(row, PAIR, strict=True)] for row in x]
    np.testing.assert_allclose(dist.logp(x), expected, 1e-9, strict=True)
    check_gradient(lambda s: make(s).logp(x), PAIR)
    if not support.discrete:
        check_gradient(
            lambda u: dist.logp(support.constrain(u, x.shape)[0]), support.unconstrain(x)
        )
    s = variable("s", (2,))
    invalid = evaluate([make(s).logp(x[0])], {s: np.array([1.0, -1])})[0]
    assert np.isfinite(invalid).tolist() == [True, isinstance(dist, d.Multinomial)]


@each_row
def test_draws_and_means_of_a_batch(make, logp, statistic, law):
    dist, count = make(PAIR), 3000
    found = [dist.sample(np.random.default_rng(0), (count, *dist.shape))]
    if not dist.support.discrete:
        found.append(native_draws(dist, (count, *dist.shape)))
    for x in found:
        assert dist.support.contains(x).all()
        assert (abs(x.mean(0) - dist.mean()) <= 5 * x.std(0) / count**0.5).all()
        values = np.sort(statistic(x[:, 1]))
        observed = np.searchsorted(values, values, side="right") / count
        assert abs(observed - law(PAIR[1]).cdf(values)).max() < 2.5 / count**0.5


def test_a_summary_of_a_correlation_matrix_gives_no_warnings():
    with warnings.catch_warnings(record=True) as caught:
        warnings.resetwarnings()
        trace = ppl.sample_prior(ppl.model(lambda: ppl.prior("r", d.LKJCorr(3, 2)))(), seed=0)
        summary = az.summary(trace, group="prior")
    assert summary["sd"].iloc[0] == 0
    assert not [each for each in caught if each.category is RuntimeWarning]
