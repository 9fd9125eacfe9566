"""Far tails, limits and edges, against mpmath; and what is refused, with which message."""

import mpmath as mp
import numpy as np
import pytest
from scipy import special, stats

import ppl.distributions as d
from ppl.errors import ModelError
from ppl.graph import const, evaluate, gradient, ops, variable, walk
from ppl.native import Kernel

INF = np.inf


def beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def gamma_below(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def gamma_above(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True)


def student(df, z):
    outside = beta(df / 2, 0.5, df / (df + z**2)) / 2
    return outside if z < 0 else 1 - outside


def negative_binomial(k, m, r):
    return mp.rf(r, k) / mp.factorial(k) * (r / (r + m)) ** r * (m / (r + m)) ** k


def beta_binomial(k, a, b):
    return mp.binomial(40, k) * mp.rf(a, k) * mp.rf(b, 40 - k) / mp.rf(a + b, 40)


def skew_normal(x, m, s, a):
    """By Owen's T, whose integrand is stretched to its own width."""
    z = (x - m) / s
    with mp.workdps(40):
        width = 1 / (1 + abs(z) + z**2 * abs(a))

        def beyond(u):
            t = abs(a) + u * width
            return mp.exp(-(z**2) * (t**2 - a**2) / 2) / (1 + t**2)

        area = mp.quad(beyond, [0, 1, 10, 100, mp.inf]) * width / mp.pi
    thin = area * mp.exp(-(z**2) * (1 + a**2) / 2)
    outer = thin if a * z < 0 else 2 * mp.ncdf(-abs(z)) - thin
    return outer if z < 0 else 1 - outer


def von_mises(x, m, k):
    """By its Fourier series, with the ratios of Bessel functions by backward recurrence."""
    ratios = [mp.mpf(0)]
    for j in range(1500, 0, -1):
        ratios.append(1 / (2 * j / k + ratios[-1]))
    total, weight = (x + mp.pi) / 2, 1
    for j, ratio in enumerate(ratios[:0:-1], 1):
        weight *= ratio
        total += weight * (mp.sin(j * (x - m)) + mp.sin(j * (mp.pi + m))) / j
    return total / mp.pi


def ex_gaussian(x, m, s, r):
    z, k = (x - m) / s, r * s
    return mp.ncdf(z) - mp.exp(k**2 / 2 - k * z) * mp.ncdf(z - k)


def inverse_gaussian(x, m, k):
    root = mp.sqrt(k / x)
    return mp.ncdf(root * (x / m - 1)) + mp.exp(2 * k / m) * mp.ncdf(-root * (x / m + 1))


def nb(m, r):
    return d.NegativeBinomial(mean=m, concentration=r)


def gamma(a, r):
    return d.Gamma(a, rate=r)


# The family, its distribution function, and rows of (x, *parameters).
TAILS = [
    (d.Normal, mp.ncdf, [(-40, 1, 1), (30, 1, 1)]),
    (
        d.StudentT,
        lambda x, df, m, s: student(df, (x - m) / s),
        [
            (-1e30, 3, 1, 2),
            (30, 1e4, 1, 1),
            (2, 1e12, 1, 1),
            (1e5, 0.01, 1, 1),
            (1 + 1e-9, 3, 1, 1),
        ],
    ),
    (d.Cauchy, lambda x, m, s: 0.5 + mp.atan((x - m) / s) / mp.pi, [(-1e30, 1, 2), (1e30, 1, 2)]),
    (d.Laplace, lambda x, m, s: mp.exp((x - m) / s) / 2, [(-900, 1, 2)]),
    (d.Logistic, lambda x, m, s: mp.sigmoid((x - m) / s), [(-900, 1, 2), (900, 1, 2)]),
    (
        d.SkewNormal,
        skew_normal,
        [(-9, 1, 1, 3), (31, 1, 1, 3), (-9, 1, 1, -0.1), (1.001, 1, 1, 200)],
    ),
    (
        lambda m, s, r: d.ExGaussian(m, s, rate=r),
        ex_gaussian,
        [(-30, 1, 1, 2), (400, 1, 1, 2), (5, 1, 1, 300), (2, 1, 1e-3, 1)],
    ),
    (
        lambda m, s, q: d.AsymmetricLaplace(m, s, quantile=q),
        lambda x, m, s, q: q * mp.exp((1 - q) * (x - m) / s),
        [(-900, 1, 1, 0.1)],
    ),
    (d.Gumbel, lambda x, m, s: mp.exp(-mp.exp((m - x) / s)), [(-12, 1, 2), (900, 1, 2)]),
    (
        lambda m, s, xi: d.GenExtreme(m, s, xi=xi),
        lambda x, m, s, xi: mp.exp(-((1 + xi * (x - m) / s) ** (-1 / xi))),
        [
            (1e30, 1, 2, 0.5),
            (-2.8, 1, 2, 0.5),
            (4.99, 1, 2, -0.5),
            (9, 1, 2, 1e-4),
            (9, 1, 2, -1e-12),
        ],
    ),
    (d.VonMises, von_mises, [(-1, 1, 200), (0.1, -3, 200), (3, 1, 50), (1.01, 1, 300)]),
    (
        lambda m, k: d.InverseGaussian(mean=m, shape=k),
        inverse_gaussian,
        [(2e-3, 2, 3), (2000, 2, 3), (2.1, 2, 1e4)],
    ),
    (
        lambda eta, c: d.OrderedProbit(eta, [-1, c]),
        lambda k, eta, c: mp.ncdf(c - eta),
        [(1, 40, 2), (1, -30, 2)],
    ),
    (d.HalfNormal, lambda x, s: mp.erf(x / s / mp.sqrt(2)), [(1e-200, 2), (80, 2)]),
    (d.HalfCauchy, lambda x, s: 2 * mp.atan(x / s) / mp.pi, [(1e-100, 2), (1e100, 2)]),
    (d.HalfStudentT, lambda x, df, s: 2 * student(df, x / s) - 1, [(1e-30, 3, 2), (1e30, 3, 2)]),
    (d.LogNormal, lambda x, m, s: mp.ncdf(mp.log(x), m, s), [(1e-30, 1, 2), (1e30, 1, 2)]),
    (lambda r: d.Exponential(rate=r), lambda x, r: -mp.expm1(-x * r), [(1e-200, 2), (400, 2)]),
    (
        gamma,
        lambda x, a, r: gamma_below(a, x * r),
        [
            (1e-100, 5, 2),
            (400, 3, 2),
            (1e-3, 1e-3, 2),
            (3, 2, 1),
            (5, 1e-3, 2),
            (1010, 1e3, 1),
            (9, 900, 1),
        ],
    ),
    (
        lambda a, s: d.InverseGamma(a, scale=s),
        lambda x, a, s: gamma_above(a, s / x),
        [(2e-3, 3, 2), (1e100, 3, 2)],
    ),
    (
        lambda a, s: d.Weibull(a, scale=s),
        lambda x, a, s: -mp.expm1(-((x / s) ** a)),
        [(1e-100, 4, 2), (11, 4, 2)],
    ),
    (
        d.Beta,
        lambda x, a, b: beta(a, b, x),
        [(1e-100, 4, 2), (1 - 1e-12, 2, 30), (0.3, 1e-3, 2e-3), (0.41, 400, 600)],
    ),
    (lambda t: d.Bernoulli(logits=t), lambda x, t: mp.sigmoid(-t), [(0, 800), (0, -800)]),
    (
        lambda p: d.Binomial(1000, p),
        lambda k, p: beta(1000 - k, k + 1, 1 - p),
        [(3, 0.6), (900, 0.3), (300, 0.3), (2, 1e-30)],
    ),
    (d.Poisson, lambda k, r: gamma_above(k + 1, r), [(2, 900), (200, 2), (0, 1e-30), (900, 901)]),
    (
        nb,
        lambda k, m, r: mp.fsum(negative_binomial(j, m, r) for j in range(int(k) + 1)),
        [(5, 3, 1e17), (1, 3, 1e17), (200, 0.1, 2), (1, 1e9, 50), (3, 2, 1e-4)],
    ),
    (
        lambda a, b: d.BetaBinomial(40, a, b),
        lambda k, a, b: mp.fsum(beta_binomial(j, a, b) for j in range(int(k) + 1)),
        [(2, 1e17, 1e14), (38, 2, 1e9)],
    ),
    (
        lambda eta, c: d.OrderedLogistic(eta, [-1, c]),
        lambda k, eta, c: mp.sigmoid(c - eta),
        [(1, 800, 2), (1, -800, 2)],
    ),
]


def assert_matches(outputs, unknowns, row, exact, floor=0.0, digits=450):
    """Values, and slopes in the log of each parameter, both evaluated and compiled."""
    x, *values = row
    outputs = [np.append(out, gradient(out, [unknowns])[0] * unknowns) for out in outputs]
    numpy = evaluate(outputs, {unknowns: np.array(values, float)})
    native = Kernel([unknowns], outputs)(values)[1].reshape(len(outputs), -1)
    with mp.workdps(digits):
        x, values, h = mp.mpf(x), [mp.mpf(v) for v in values], mp.mpf(10) ** -15
        moved = [[v * (1 + h * (i == j)) for j, v in enumerate(values)] for i in range(len(values))]
        centre, *others = (exact(x, *point) for point in (values, *moved))
        for i, value in enumerate(centre):
            slopes = [float((other[i] - value) / h) for other in others]
            for found in (numpy[i], native[i]):
                assert found[0] == pytest.approx(float(value), rel=1e-10, abs=1e-300 + floor)
                scale = max(map(abs, slopes))
                assert found[1:] == pytest.approx(
                    slopes, rel=1e-8, abs=1e-11 * scale + 1e-300 + floor
                )


@pytest.mark.parametrize(
    ("family", "cdf", "row"), [(family, cdf, row) for family, cdf, rows in TAILS for row in rows]
)
def test_both_tails_and_their_slopes(family, cdf, row):
    unknowns = variable("theta", (len(row) - 1,))
    dist = family(*unknowns)

    def exact(*args):
        p = cdf(*args)
        return mp.log(p), mp.log1p(-p)

    floor = 1e-12 if isinstance(dist, d.BetaBinomial) else 0  # a sum that is near 1
    assert_matches([dist.logcdf(row[0]), dist.logsf(row[0])], unknowns, row, exact, floor)


def student_density(x, df):
    return (1 + x**2 / df) ** (-(df + 1) / 2) / mp.sqrt(df) / mp.beta(0.5, df / 2)


@pytest.mark.parametrize("size", [1e-8, 49, 51, 1e6, 1e17, 1e100])
def test_limits_of_families(size):
    for family, density, row in [
        (nb, negative_binomial, (5, 3, size)),
        (lambda a, b: d.BetaBinomial(40, a, b), beta_binomial, (9, size, 2 * size)),
        (lambda df: d.StudentT(df, 0, 1), student_density, (1.5, size)),
    ]:
        unknowns = variable("theta", (len(row) - 1,))
        logp = family(*unknowns).logp(row[0])
        assert_matches([logp], unknowns, row, lambda *a, f=density: [mp.log(f(*a))], 1e-11, 150)


def test_truncation_far_into_a_tail():
    rng = np.random.default_rng(0)
    for sign, lower, upper in ((-1, -50, -40), (1, 40, 50), (1, 40, None)):
        dist = d.Truncated(d.Normal(0, 1), lower=lower, upper=upper)
        assert dist.logp(sign * 40.5) == pytest.approx(-16.43549652, abs=1e-8)
        x = sign * dist.sample(rng, 4000)
        assert x.min() >= 40
        assert x.mean() == pytest.approx(40.02497, abs=4 * 0.025 / 4000**0.5)
    x = d.Truncated(d.Poisson([1e-9, 1.0]), lower=[1, 200]).sample(rng, (4000, 2))
    assert (x[:, 0] == 1).all()
    assert stats.binomtest(int((x[:, 1] > 200).sum()), 4000, 1 / 201).pvalue > 1e-4
    x = d.Truncated(gamma(1, 1), lower=2000).sample(rng, 2000)
    assert stats.kstest(x - 2000, "expon").pvalue > 1e-4


def test_means_of_truncated_distributions():
    a, b = np.array([-INF, 40, -1e-3, -1e6]), np.array([-3, INF, 2e-3, 1e6])
    found = d.Truncated(d.Normal(0, 1), lower=a, upper=b).mean()
    np.testing.assert_allclose(found, stats.truncnorm(a, b).mean(), 1e-8, 1e-10)
    heavy = d.Truncated(d.StudentT([1, 1.5, 1], 0, 1e-9), lower=[0, 0, -INF], upper=[INF, INF, 0])
    np.testing.assert_allclose(heavy.mean(), [INF, d.HalfStudentT(1.5, 1e-9).mean(), -INF], 1e-8)
    for dist in (d.InverseGamma(1, scale=1), d.HalfStudentT(0.5, 1), d.GenExtreme(0, 1, xi=1)):
        assert dist.mean() == INF


def test_a_quantile_at_the_height_of_a_step_is_that_step():
    dist, k = d.Binomial(20, [[0.5], [0.1]]), np.arange(12)
    assert (dist.quantile(stats.binom(20, [[0.5], [0.1]]).cdf(k)) == k).all()


@pytest.mark.parametrize(
    ("family", "cdf"), [(d.OrderedLogistic, special.expit), (d.OrderedProbit, special.ndtr)]
)
def test_probabilities_of_ragged_categories(family, cdf):
    eta, cutpoints = np.array([[0.5], [-1], [2]]), np.array([[-1, 0, 1], [0.3, INF, INF]])
    expected = np.diff(cdf(cutpoints - eta[..., None]), prepend=0, append=1)
    np.testing.assert_allclose(family(eta, cutpoints).p, expected, 1e-12, strict=True)
    unknown = variable("eta", eta.shape)
    np.testing.assert_allclose(
        evaluate([family(unknown, cutpoints).p], {unknown: eta})[0], expected
    )


def value_and_slopes(function, *values):
    unknowns = variable("theta", (len(values),))
    total = function(*unknowns).sum()
    return Kernel([unknowns], [total, *gradient(total, [unknowns])])(values)[1]


def test_censoring_far_into_a_tail():
    found = value_and_slopes(lambda mu: d.Censored(d.Normal(mu, 1), upper=40).logp(40), 0)
    np.testing.assert_allclose(found, [-804.6084420, 40.02496885], 1e-9)


@pytest.mark.parametrize(
    ("family", "law"),
    [
        (lambda a, s: d.Weibull(a, scale=s), lambda a, s: stats.weibull_min(a, 0, s)),
        (lambda a, s: d.Gamma(a, scale=s), lambda a, s: stats.gamma(a, 0, s)),
        (d.LogNormal, lambda m, s: stats.lognorm(s, 0, np.exp(m))),
    ],
)
def test_survival_times_with_infinite_bounds(family, law):
    time, event = np.array([0.5, 2, 3, 0]), np.array([True, False, True, False])

    def censored(a, s):
        return d.Censored(family(a, s), upper=np.where(event, INF, time))

    def exact(a, s):
        return law(a, s).logpdf(time[event]).sum() + law(a, s).logsf(time[~event]).sum()

    censored(variable("a"), 1).check("time", time)
    slopes = [
        (exact(*np.add([1.5, 2], h)) - exact(*np.subtract([1.5, 2], h))) / 2e-6
        for h in 1e-6 * np.eye(2)
    ]
    found = value_and_slopes(lambda a, s: censored(a, s).logp(time), 1.5, 2)
    np.testing.assert_allclose(found, [exact(1.5, 2), *slopes], 1e-7)


def test_an_unused_branch_leaves_the_gradient_alone():
    y = np.array([0.0, 3])
    for logp in (
        lambda a, r: np.log(0.5) + np.where(y == 0, 0, gamma(a, r).logp(y)),
        lambda a, r: d.ZeroInflated(gamma(a, r), 0.5).logp(y),
    ):
        np.testing.assert_allclose(value_and_slopes(logp, 2, 1), [-3.287682072, 0.6758279536, -1])


@pytest.mark.parametrize(
    ("family", "value", "x", "expected"),
    [
        (lambda p: d.Binomial([1, 5, 0], p), 1, [1, 0, 0], [0, -INF, 0]),
        (lambda p: d.Binomial(5, p), 0, [0, 1], [0, -INF]),
        (lambda t: d.Binomial(5, logits=t), INF, [5, 4], [0, -INF]),
        (d.Bernoulli, 0, [0, 1], [0, -INF]),
        (d.Bernoulli, 1, [0, 1], [-INF, 0]),
        (lambda t: d.Bernoulli(logits=t), -INF, [0, 1], [0, -INF]),
        (d.Poisson, 0, [0, 1], [0, -INF]),
        (lambda m: nb(m, 2), 0, [0, 1], [0, -INF]),
        (lambda p: d.Categorical([p, 1 - p]), 0, [0, 1], [-INF, 0]),
        (lambda t: d.Categorical(logits=[t, 0, t]), -INF, [0, 1], [-INF, 0]),
        (lambda a: gamma(a, 2), 1, [0], [np.log(2)]),
        (lambda a: d.Weibull(a, scale=0.5), 1, [0], [np.log(2)]),
        (lambda a: d.Beta(a, a), 1, [0, 1], [0, 0]),
        (lambda p: d.ZeroInflated(d.Poisson(2), p), 1, [0, 1], [0, -INF]),
        (lambda p: d.ZeroInflated(d.Poisson(2), p), 0, [0], [-2]),
        (lambda w: d.Mixture([w, 1 - w], d.Uniform([0, 2], [1, 3])), 0, [0.5, 2.5], [-INF, 0]),
        (lambda t: d.OrderedLogistic(t, [-1, 1]), 800, [1], [-799 + np.log1p(-np.exp(-2))]),
    ],
)
def test_edges_of_supports_and_parameters(family, value, x, expected):
    a = variable("a")
    np.testing.assert_allclose(family(value).logp(x), expected, atol=1e-15)
    np.testing.assert_allclose(Kernel([a], [family(a).logp(x)])([value])[1], expected, atol=1e-15)
    np.testing.assert_allclose(
        np.logaddexp(family(value).logcdf(x), family(value).logsf(x)), 0, 0, 1e-15
    )


@pytest.mark.parametrize("count", [3, 12])
def test_rows_of_probabilities_with_an_unknown_label(count):
    logits = np.random.default_rng(0).normal(size=(4, count))
    log_p, label = special.log_softmax(logits, axis=1), variable("label", (4,))
    for dist in (d.Categorical(np.exp(log_p)), d.Categorical(logits=logits)):
        found = Kernel([label], [dist.logp(label)])([2, 0, 1e9, -1])[1]
        np.testing.assert_allclose(found, [log_p[0, 2], log_p[1, 0], -INF, -INF])
        draws = dist.sample(np.random.default_rng(0), (20_000, 4))[:, 3]
        assert stats.chisquare(np.bincount(draws), 20_000 * np.exp(log_p[3])).pvalue > 1e-4


def test_beta_binomial_tails_with_an_unknown_number_of_trials():
    n = variable("n")
    found = evaluate([d.BetaBinomial(n, 2, 3).logsf([1, 4, 9])], {n: 6.0})[0]
    np.testing.assert_allclose(found, stats.betabinom(6, 2, 3).logsf([1, 4, 9]))


def test_logistic_regression_is_one_softplus():
    eta, y = variable("eta", (3,)), [0, 1, 1]
    for dist in (d.Bernoulli(logits=eta), d.Bernoulli(special.expit(eta))):
        assert [n.op for n in walk([dist.logp(y)]) if n.args] == [
            ops.multiply,
            ops.softplus,
            ops.negative,
        ]


A = variable("a")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: d.Normal(0, [1, -2]), r"scale must be positive and finite, but scale\[1\] is -2"),
        (lambda: d.Normal(0), "exactly one of scale and precision"),
        (lambda: d.Normal(np.zeros(2), np.ones(3)), r"\(2,\) and \(3,\)"),
        (lambda: d.Normal(d.Normal(0, 1), 1), "ppl.prior"),
        (lambda: d.Normal(["a"], 1), "Normal's loc"),
        (lambda: d.Gamma(1, rate=1, scale=1), "exactly one of rate and scale"),
        (lambda: d.Uniform([0, 2], 1), r"upper must be above lower, but upper\[1\] is 1"),
        (lambda: d.Binomial(2.5, 0.5), "n must be a whole number"),
        (lambda: d.Categorical([[0.5, 0.5], [0.5, 0.6]]), r"sum to 1.*p\[1\] is \[0.5 0.6\]"),
        (lambda: d.Categorical(0.5), "p must be a vector"),
        (lambda: d.Categorical(logits=[-INF, -INF]), "not all -inf"),
        (lambda: d.OrderedLogistic(0, [1, 0]), "increasing"),
        (lambda: d.MvNormal([0, 0, 0], cov=np.eye(2)), r"\(3,\) and \(2, 2\)"),
        (lambda: d.LKJCholesky(2.5, 1), "positive integer"),
        (lambda: d.Dirichlet([1, 1]).logp([0.2, 0.3, 0.5]), r"ends in \(2,\)"),
        (lambda: d.Dirichlet([1, 1]).logcdf([0.5, 0.5]), "no distribution function"),
        (lambda: d.Mixture([0.5, 0.6], d.Normal([0, 1], 1)), "weights must be"),
        (lambda: d.Mixture([0.5, 0.5], d.Normal([0, 1, 2], 1)), "2 weights but 3 components"),
        (lambda: d.Mixture([0.5, 0.5], [d.Normal(0, 1), d.Poisson(1)]), "all discrete or all"),
        (lambda: d.Mixture([0.5, 0.5], [d.Normal(0, 1), d.Flat()]), "must be proper"),
        (lambda: d.Truncated(d.Normal(0, 1)), "needs lower="),
        (lambda: d.Truncated(d.Normal(A, 1), lower=1, upper=0), "above lower"),
        (lambda: d.Truncated(d.Poisson(A), lower=3, upper=2), "at least lower"),
        (lambda: d.Truncated(d.HalfNormal(1), upper=-1), "no probability"),
        (lambda: d.Truncated(d.Dirichlet([1, 1]), lower=0), "univariate"),
        (lambda: d.Censored(d.Poisson(1), upper=2.5), "whole number"),
        (lambda: d.Beta(1, concentration=2), "either alpha and beta, or mean= and concentration="),
        (lambda: d.Beta(mean=[0.5, 1], concentration=2), r"mean must be above 0.*mean\[1\] is 1"),
        (lambda: d.InverseGaussian(mean=1, shape=0), "'s shape must be positive"),
        (lambda: d.AsymmetricLaplace(0, 1, quantile=50), "quantile must be above 0 and below 1"),
        (lambda: d.Poisson(1, log_rate=0), "exactly one of rate and log_rate"),
        (lambda: d.Wishart(1, scale=np.eye(2)), "df must be above 1"),
        (lambda: d.Wishart(3, scale=np.ones((2, 3))), "square"),
        (lambda: d.InverseWishart(3, scale=np.ones((2, 2))), "positive definite"),
        (lambda: d.MvStudentT(0, 0, cov=np.eye(2)), "df must be positive"),
        (lambda: d.PointMass(A), "depends on an unknown"),
        (lambda: d.Mixture([0.5, 0.5], [d.PointMass(0.5), d.Poisson(1)]), "all discrete or all"),
        (lambda: d.Normal(0, 1).quantile([0.5, 95]), r"p\[1\] is 95"),
        (lambda: d.Dirichlet([1, 1]).quantile(0.5), "no quantiles"),
        (lambda: d.Flat().mean(), "no mean"),
        (lambda: d.Flat().sample(np.random.default_rng(0)), "improper"),
        (lambda: d.Normal(A, 1).sample(np.random.default_rng(0)), "loc depends on an unknown"),
        (lambda: d.Normal([0, 1], 1).sample(np.random.default_rng(0), 3), "does not broadcast"),
        (lambda: d.Normal([0, 1], 1).sample(np.random.default_rng(0), ()), "does not broadcast"),
        (lambda: d.Truncated(Pareto(A), lower=2).logp(3), "Pareto has no method logsf"),
        (lambda: Pareto(2).sample(np.random.default_rng(0)), "Pareto has no method sample"),
    ],
)
def test_mistakes_in_building(build, message):
    with pytest.raises(ModelError, match=message):
        build()


class Pareto(d.Distribution):
    support = d.Support(lower=1)

    def __init__(self, alpha):
        self.alpha, self.label = alpha, "not a parameter"

    def logp(self, x):
        return np.log(self.alpha) - (self.alpha + 1) * np.log(x)


@pytest.mark.parametrize(
    ("dist", "good", "bad", "message"),
    [
        (d.Poisson(A), 2, 2.7, r"is 2.7, which Poisson\(a\) cannot give \(2 of 4 values\).*whole"),
        (d.Normal(A, 1), 2, INF, "infinite"),
        (d.Binomial(3, A), 3, 4, "above the upper bound of the support, 3"),
        (d.Categorical([A, 1 - A]), 1, 2, "counts from 1"),
        (d.Categorical([A, 1 - A]), 0, 2, "above the upper"),
        (d.Uniform(0, A), 1e9, -1, "below the lower"),
        (d.Poisson(0), 0, 1, "not finite"),
        (gamma(A, 1), 1, 0, "ZeroInflated"),
        (gamma(1, A), 0, -1, "below"),
        (d.LogNormal(A, 1), 1, 0, "exactly 0"),
        (d.InverseGamma(1, scale=A), 1, 0, "exactly 0"),
        (d.Weibull(A, scale=1), 1, 0, "exactly 0"),
        (d.Beta(1, A), 0, 1, "exactly 1"),
        (d.Truncated(d.Uniform(0, A), upper=1), 1, 2, "truncation bound"),
        (d.Truncated(gamma(A, 1), upper=1), 1, 0, "exactly 0"),
        (d.Censored(d.Normal(A, 1), upper=1), 0, 2, "censoring bound"),
        (d.Censored(d.LogNormal(A, 1), lower=0), 1, 0, "exactly 0"),
        (d.ZeroInflated(d.Beta(A, A), A), 0, 1, "exactly 1"),
        (d.Mixture([A, 1 - A], d.Uniform([0, 2], [1, 3])), 1, 1.5, "no component"),
        (d.Mixture([A, 1 - A], [gamma(A, 1), d.LogNormal(0, 1)]), 1, 0, "no component"),
        (d.Dirichlet([2, 1]), [1, 0], [0, 1], "weight of 0"),
        (d.Dirichlet([A, 1]), [0.5, 0.5], [0.5, 0.6], "sum to 1"),
        (d.Multinomial(3, [A, 1 - A]), [1, 2], [1, 1], "sum to n"),
        (d.LKJCholesky(2, A), np.eye(2), np.ones((2, 2)), "Cholesky factor"),
        (d.VonMises(A, 1), 3, 90, "radians"),
        (d.InverseGaussian(mean=A, shape=1), 1, 0, "exactly 0"),
        (d.DirichletMultinomial(3, [A, 1]), [1, 2], [1, 1], "sum to n"),
        (d.LKJCorr(2, A), np.eye(2), 2 * np.eye(2), "correlation matrix"),
        (d.Wishart(A, scale=np.eye(2)), np.eye(2), np.ones((2, 2)), "positive definite"),
        (d.Mixture([0.5, 0.5], [d.PointMass(0), d.Beta(A, A)]), 0, 1, "no component"),
        (Pareto(A), 1, 0.5, r"Pareto\(a\).*below"),
    ],
    ids=str,
)
def test_impossible_data(dist, good, bad, message):
    missing = np.full(np.shape(good), np.nan)
    dist.check("y", np.array([good, missing]))
    with pytest.raises(ModelError, match=r"y\[2\].*" + message):
        dist.check("y", np.array([good, missing, bad, bad]))


@pytest.mark.parametrize(
    "dist",
    [
        d.Normal(0, A),
        d.Bernoulli(A),
        d.Uniform(0, A),
        d.Categorical([A, 1 - A]),
        d.MvNormal(0, cov=A * np.eye(2)),
        d.Censored(d.Normal(0, 1), lower=0, upper=A),
        d.Truncated(d.HalfNormal(1), upper=A),
        d.ZeroInflated(d.Exponential(rate=A), 0.5),
    ],
    ids=repr,
)
def test_no_draws_from_parameters_that_turn_out_invalid(dist):
    with pytest.raises(ModelError, match=r"must be|positive definite|no probability"):
        dist.map(lambda p: evaluate([p], {A: -1.0})[0]).sample(np.random.default_rng(0))


def test_data_that_is_all_censored_draws_a_warning():
    with pytest.warns(UserWarning, match="Every value of y is censored"):
        d.Censored(d.Normal(A, 1), upper=[1, 2, 3]).check("y", np.array([1, 2, np.nan]))


def test_a_users_distribution_inside_others():
    dist = d.Mixture([0.5, 0.5], [Pareto(A), d.Uniform(0, 1)])
    assert list(dist.parameters) == ["dist[0].alpha", "dist[1].lower", "dist[1].upper", "weights"]
    known = dist.map(lambda p: const(2.0) if p is A else p)
    np.testing.assert_allclose(np.exp(known.logp([-1, 0.5, 2])), [0, 0.5, 0.125])
    assert Pareto(np.ones(3)).shape == (3,)


def test_improper_and_mixed():
    assert d.HalfFlat().logp([-1, 5]).tolist() == [-INF, 0]
    assert d.Flat().logp([np.nan, 5]).tolist() == [-INF, 0]
    above = d.Truncated(d.Flat(), lower=1)
    assert (above.proper, above.logp([0, 2]).tolist()) == (False, [-INF, 0])
    for inner, mixed in ((d.Normal(0, 1), True), (d.Poisson(1), False)):
        assert d.Censored(inner, upper=1).mixed is d.ZeroInflated(inner, 0.5).mixed is mixed


@pytest.mark.parametrize(
    "dist",
    [d.Normal(1, precision=4), d.StudentT(3, 1, 2), d.SkewNormal(1, 2, 3), d.Gumbel(1, 2)]
    + [d.AsymmetricLaplace(1, 2, quantile=0.3)]
    + [family(1, 2) for family in (d.Normal, d.Cauchy, d.Laplace, d.Logistic, d.LogNormal)],
    ids=repr,
)
def test_location_and_scale(dist):
    form = dist.location_scale()
    z = ((np.log(3) if form.log else 3) - form.loc.value) / form.scale.value
    assert form.standard.logcdf(z) == pytest.approx(dist.logcdf(3))
