"""Every univariate distribution, against SciPy, finite differences and its own draws."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import differences, native_draws
from scipy import integrate, special, stats

import ppl
import ppl.distributions as d
from ppl.distributions.ordinal import Ordinal
from ppl.distributions.real import Located
from ppl.errors import ModelError
from ppl.graph import as_expr, const, evaluate, gradient, substitute, variable
from ppl.graph.expr import named
from ppl.native import Kernel
from ppl_samplers.rejection.variates import from_uniforms


class Law:
    """A reference made of SciPy's plain probabilities, good away from the far tails."""

    def __init__(self, density, cdf):
        self.density, self.cdf = density, cdf

    def logpdf(self, x):
        return np.log(self.density(x))

    def logcdf(self, x):
        return np.log(self.cdf(x))

    def logsf(self, x):
        return np.log1p(-np.minimum(self.cdf(x), 1))


def density(law, x):
    return np.exp(law.logpmf(x) if hasattr(law, "logpmf") else law.logpdf(x))


def table(p):
    return stats.rv_discrete(values=(np.arange(len(p)), p))


def half(law):
    return truncated(law, 0, np.inf)


def below(law, x):
    return law.cdf(np.ceil(x) - 1 if hasattr(law, "pmf") else x)


def truncated(law, lower, upper):
    mass = law.cdf(upper) - below(law, lower)
    return Law(
        lambda x: density(law, x) * ((lower <= x) & (x <= upper)) / mass,
        lambda x: np.clip((law.cdf(x) - below(law, lower)) / mass, 0, 1),
    )


def censored(law, lower, upper):
    return Law(
        lambda x: np.select(
            [x == lower, x == upper, (lower < x) & (x < upper)],
            [law.cdf(lower), 1 - below(law, upper), density(law, x)],
        ),
        lambda x: np.select([x >= upper, x >= lower], [1, law.cdf(x)]),
    )


def mixture(weights, laws):
    pairs = list(zip(weights, laws, strict=True))
    return Law(
        lambda x: sum(w * density(law, x) for w, law in pairs),
        lambda x: sum(w * law.cdf(x) for w, law in pairs),
    )


def hurdle(law, p):
    return Law(
        lambda x: np.where(x == 0, p, (1 - p) * density(law, x)),
        lambda x: p * (x >= 0) + (1 - p) * law.cdf(x),
    )


def integrated(law, lower, upper):
    """From the density alone, where SciPy's distribution function has too few digits."""
    xs = np.linspace(lower, upper, 201)
    nodes, weights = np.polynomial.legendre.leggauss(16)

    def area(a, b):
        return law.pdf(a[..., None] + (b - a)[..., None] * (nodes + 1) / 2) @ weights * (b - a) / 2

    def cdf(x):
        x = np.asarray(np.clip(x, lower, upper))
        piece = np.searchsorted(xs, x, side="right") - 1
        return np.append(0, area(xs[:-1], xs[1:]).cumsum())[piece] + area(np.asarray(xs[piece]), x)

    return Law(lambda x: law.pdf(x) * ((lower <= x) & (x <= upper)), cdf)


def asymmetric_laplace(loc, scale, q):
    return stats.laplace_asymmetric((q / (1 - q)) ** 0.5, loc, scale / (q * (1 - q)) ** 0.5)


class OwnGumbel(d.Distribution):
    """A user's own."""

    def __init__(self, loc, scale):
        self.loc, self.scale = loc, scale

    def logp(self, x):
        z = (x - self.loc) / self.scale
        return -z - np.exp(-z) - np.log(self.scale)

    def logcdf(self, x):
        return -np.exp(-(x - self.loc) / self.scale)

    def logsf(self, x):
        return np.log(-np.expm1(self.logcdf(x)))

    def sample(self, rng, shape=None):
        return rng.gumbel(self.loc, self.scale, shape)


@dataclass
class Case:
    make: object
    values: tuple
    truth: object

    @property
    def dist(self):
        return self.make(*self.values)


TWELVE = np.linspace(0, 1, 12)
CASES = [
    Case(d.Normal, (0.3, 1.7), stats.norm(0.3, 1.7)),
    Case(lambda m, t: d.Normal(m, precision=t), (0.3, 0.25), stats.norm(0.3, 2)),
    Case(d.StudentT, (3.5, 1.0, 1.7), stats.t(3.5, 1, 1.7)),
    Case(d.StudentT, (300.0, 0.3, 1.7), stats.t(300, 0.3, 1.7)),
    Case(d.Cauchy, (1.0, 1.7), stats.cauchy(1, 1.7)),
    Case(d.Laplace, (0.3, 1.7), stats.laplace(0.3, 1.7)),
    Case(d.Logistic, (1.0, 1.7), stats.logistic(1, 1.7)),
    Case(d.SkewNormal, (0.3, 1.7, 2.0), integrated(stats.skewnorm(2, 0.3, 1.7), -30, 30)),
    Case(d.SkewNormal, (0.5, 2.5, -0.7), integrated(stats.skewnorm(-0.7, 0.5, 2.5), -30, 30)),
    Case(lambda m, s, r: d.ExGaussian(m, s, rate=r), (0.3, 2, 0.4), stats.exponnorm(1.25, 0.3, 2)),
    Case(
        lambda m, s, q: d.AsymmetricLaplace(m, s, quantile=q),
        (0.3, 1.7, 0.2),
        asymmetric_laplace(0.3, 1.7, 0.2),
    ),
    Case(d.Gumbel, (0.3, 1.7), stats.gumbel_r(0.3, 1.7)),
    *[
        Case(
            lambda m, s, xi: d.GenExtreme(m, s, xi=xi),
            (2.3, 1.7, xi),
            stats.genextreme(-xi, 2.3, 1.7),
        )
        for xi in (-0.4, 0.0, 0.4)
    ],
    Case(d.VonMises, (0.0, 1.7), integrated(stats.vonmises(1.7), -np.pi, np.pi)),
    Case(d.VonMises, (8.5, 0.6), integrated(stats.vonmises(0.6, 8.5), -np.pi, np.pi)),
    Case(lambda m, k: d.InverseGaussian(mean=m, shape=k), (2.0, 4.0), stats.invgauss(0.5, 0, 4)),
    Case(lambda m, k: d.Beta(mean=m, concentration=k), (0.4, 5.0), stats.beta(2, 3)),
    Case(lambda t: d.Poisson(log_rate=t), (0.7,), stats.poisson(np.exp(0.7))),
    Case(lambda: d.PointMass(2), (), stats.randint(2, 3)),
    Case(d.HalfNormal, (1.7,), stats.halfnorm(0, 1.7)),
    Case(d.HalfCauchy, (1.7,), stats.halfcauchy(0, 1.7)),
    Case(d.HalfStudentT, (3.5, 1.7), half(stats.t(3.5, 0, 1.7))),
    Case(d.LogNormal, (0.3, 0.8), stats.lognorm(0.8, scale=np.exp(0.3))),
    Case(lambda r: d.Exponential(rate=r), (0.5,), stats.expon(0, 2)),
    Case(lambda s: d.Exponential(scale=s), (1.7,), stats.expon(0, 1.7)),
    Case(lambda a, r: d.Gamma(a, rate=r), (2.0, 0.5), stats.gamma(2, 0, 2)),
    Case(lambda a, s: d.Gamma(a, scale=s), (0.4, 1.7), stats.gamma(0.4, 0, 1.7)),
    Case(lambda a, s: d.InverseGamma(a, scale=s), (2.5, 1.7), stats.invgamma(2.5, 0, 1.7)),
    Case(lambda a, s: d.Weibull(a, scale=s), (1.4, 2.7), stats.weibull_min(1.4, 0, 2.7)),
    Case(d.Uniform, (-0.5, 2.2), stats.uniform(-0.5, 2.7)),
    Case(d.Beta, (2.0, 3.0), stats.beta(2, 3)),
    Case(d.Beta, (0.3, 0.6), stats.beta(0.3, 0.6)),
    Case(d.Bernoulli, (0.3,), stats.bernoulli(0.3)),
    Case(lambda t: d.Bernoulli(logits=t), (0.3,), stats.bernoulli(special.expit(0.3))),
    Case(lambda t: d.Bernoulli(special.expit(t)), (0.3,), stats.bernoulli(special.expit(0.3))),
    Case(lambda t: d.Bernoulli(special.ndtr(t)), (0.3,), stats.bernoulli(special.ndtr(0.3))),
    Case(lambda p: d.Binomial(6, p), (0.3,), stats.binom(6, 0.3)),
    Case(lambda p: d.Binomial(200, p), (0.7,), stats.binom(200, 0.7)),
    Case(lambda t: d.Binomial(6, logits=t), (0.3,), stats.binom(6, special.expit(0.3))),
    Case(d.Poisson, (2.7,), stats.poisson(2.7)),
    Case(d.Poisson, (27.0,), stats.poisson(27)),
    Case(lambda m, r: d.NegativeBinomial(mean=m, concentration=r), (3, 1), stats.nbinom(1, 0.25)),
    Case(lambda m, r: d.NegativeBinomial(mean=m, concentration=r), (4, 96), stats.nbinom(96, 0.96)),
    Case(lambda a, b: d.BetaBinomial(6, a, b), (0.7, 2.0), stats.betabinom(6, 0.7, 2)),
    Case(lambda a, b: d.BetaBinomial(6, a, b), (70.0, 20.0), stats.betabinom(6, 70, 20)),
    Case(lambda: d.DiscreteUniform(-1, 3), (), stats.randint(-1, 4)),
    Case(lambda p: d.Categorical([p, 0.5, 0.5 - p]), (0.2,), table([0.2, 0.5, 0.3])),
    Case(lambda t: d.Categorical(logits=[t, 0, 1]), (0.2,), table(special.softmax([0.2, 0, 1]))),
    Case(lambda t: d.Categorical(logits=t * TWELVE), (2.0,), table(special.softmax(2 * TWELVE))),
    Case(
        lambda eta, a, b: d.OrderedLogistic(eta, [a, b, 2]),
        (0.5, -1.0, 0.2),
        table(np.diff(special.expit([-np.inf, -1.5, -0.3, 1.5, np.inf]))),
    ),
    Case(
        lambda eta, a, b: d.OrderedLogistic(eta, [a, b, np.inf, np.inf]),
        (0.5, -1.0, 0.2),
        table(np.diff(special.expit([-np.inf, -1.5, -0.3, np.inf]))),
    ),
    Case(
        lambda eta, a, b: d.OrderedProbit(eta, [a, b, 2, np.inf, np.inf]),
        (0.5, -1.0, 0.2),
        table(np.diff(special.ndtr([-np.inf, -1.5, -0.3, 1.5, np.inf]))),
    ),
    Case(
        lambda w, a: d.Mixture([w, 0.5 - w, 0.5], [d.PointMass(0), d.PointMass(1), d.Beta(a, 2)]),
        (0.2, 0.6),
        Law(
            lambda x: np.select([x == 0, x == 1], [0.2, 0.3], 0.5 * stats.beta(0.6, 2).pdf(x)),
            lambda x: 0.2 * (x >= 0) + 0.3 * (x >= 1) + 0.5 * stats.beta(0.6, 2).cdf(x),
        ),
    ),
    Case(
        lambda w, r: d.Mixture([w, 1 - w], [d.PointMass(3), d.Poisson(r)]),
        (0.2, 1.5),
        mixture([0.2, 0.8], [stats.randint(3, 4), stats.poisson(1.5)]),
    ),
    Case(
        lambda m, s, a, b: d.Truncated(d.Normal(m, s), lower=a, upper=b),
        (0.3, 1.7, 0.4, 2.2),
        truncated(stats.norm(0.3, 1.7), 0.4, 2.2),
    ),
    Case(
        lambda a, r, b: d.Truncated(d.Gamma(a, rate=r), upper=b),
        (9.0, 1.0, 2.2),
        truncated(stats.gamma(9), 0, 2.2),
    ),
    Case(
        lambda r: d.Truncated(d.Poisson(r), lower=1), (0.7,), truncated(stats.poisson(0.7), 1, 99)
    ),
    Case(
        lambda r: d.Truncated(d.Poisson(r), lower=0.5, upper=3),
        (11.0,),
        truncated(stats.poisson(11), 1, 3),
    ),
    Case(
        lambda m, s: d.Truncated(OwnGumbel(m, s), lower=-0.5, upper=np.inf),
        (0.3, 1.7),
        truncated(stats.gumbel_r(0.3, 1.7), -0.5, np.inf),
    ),
    Case(
        lambda m, s: d.Censored(d.StudentT(4, m, s), lower=-1, upper=2),
        (0.3, 1.7),
        censored(stats.t(4, 0.3, 1.7), -1, 2),
    ),
    Case(
        lambda r: d.Censored(d.Poisson(r), lower=1, upper=3),
        (2.7,),
        censored(stats.poisson(2.7), 1, 3),
    ),
    Case(
        lambda w, m, s: d.Mixture([w, 1 - w], d.Normal([m, 2], s)),
        (0.3, -1.0, 0.8),
        mixture([0.3, 0.7], [stats.norm(-1, 0.8), stats.norm(2, 0.8)]),
    ),
    Case(
        lambda m, s: d.Mixture([0.2, 0.3, 0.5], [OwnGumbel(m, 1), d.LogNormal(m, s), d.Beta(2, s)]),
        (0.3, 1.7),
        mixture(
            [0.2, 0.3, 0.5],
            [stats.gumbel_r(0.3), stats.lognorm(1.7, scale=np.exp(0.3)), stats.beta(2, 1.7)],
        ),
    ),
    Case(
        lambda r: d.Mixture(np.full(12, 1 / 12), d.Poisson(r + TWELVE)),
        (1.5,),
        mixture(np.full(12, 1 / 12), map(stats.poisson, 1.5 + TWELVE)),
    ),
    Case(
        lambda r, p: d.ZeroInflated(d.Poisson(r), p),
        (1.5, 0.3),
        mixture([0.3, 0.7], [stats.poisson(0), stats.poisson(1.5)]),
    ),
    Case(
        lambda a, p: d.ZeroInflated(d.Gamma(a, rate=1), p),
        (0.6, 0.3),
        hurdle(stats.gamma(0.6), 0.3),
    ),
    Case(
        lambda m, p: d.Censored(d.ZeroInflated(d.Logistic(m, 1), p), upper=2),
        (0.6, 0.3),
        censored(hurdle(stats.logistic(0.6), 0.3), -np.inf, 2),
    ),
    Case(
        lambda m, p: d.ZeroInflated(d.Censored(d.Normal(m, 1), lower=0), p),
        (0.6, 0.3),
        hurdle(censored(stats.norm(0.6), 0, np.inf), 0.3),
    ),
]
CASES[-1].truth.density = lambda x: (
    0.3 * (x == 0) + 0.7 * (censored(stats.norm(0.6), 0, np.inf).density(x))
)
POINTS = np.array([-3, -1, -0.2, 0, 0.05, 0.5, 0.9, 1, 1.5, 2, 3, 6, 7, 11.0])
METHODS = ("logp", "logcdf", "logsf")
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: repr(case.dist))


@each_case
def test_matches_scipy(case):
    dist, truth = case.dist, case.truth
    with np.errstate(divide="ignore"):
        expected = np.log(density(truth, POINTS)), truth.logcdf(POINTS), truth.logsf(POINTS)
    for method, values in zip(METHODS, expected, strict=True):
        found = getattr(dist, method)(POINTS)
        if isinstance(truth, Law) and method == "logsf":  # which it finds by subtraction
            found, values = np.exp(found), np.exp(values)
        np.testing.assert_allclose(found, values, 1e-12, 1e-13)
    assert isinstance(dist.logp(1), float)


@each_case
def test_infinity_and_nan(case):
    x = np.array([-np.inf, np.inf, np.nan])
    logp, logcdf, logsf = (getattr(case.dist, method)(x) for method in METHODS)
    assert [*logp[:2], *logcdf[:2], *logsf[:2]] == [-np.inf, -np.inf, -np.inf, 0, 0, -np.inf]
    assert not any(values[2] > -np.inf for values in (logp, logcdf, logsf))


@each_case
def test_gradients_and_native_code(case):
    """Points where the value is infinite sit in an unused branch, and must leave no trace."""
    theta, x = variable("theta", (len(case.values),)), variable("x", POINTS.shape)
    dist, start = case.make(*theta), np.array(case.values, float)
    smooth = (np.round(POINTS) != POINTS) & (not dist.support.discrete)
    outputs, expected = [], []
    for method in METHODS:
        value = getattr(case.dist, method)(POINTS)
        used = np.isfinite(value)
        for points in (const(POINTS), x):
            total = np.where(used, getattr(dist, method)(points), 0).sum()
            outputs += [total, *gradient(total, [theta])]
        outputs.append(np.where(smooth, gradient(total, [x])[0], 0))

        def at(values, shift, method=method, used=used):
            return np.where(used, getattr(case.make(*values), method)(POINTS + shift), 0)

        steps = 1e-6 * np.diag(np.maximum(start, 1))
        slopes = [(at(start + h, 0) - at(start - h, 0)).sum() / (2 * h.sum()) for h in steps]
        by_x = (at(start, 1e-7 * smooth) - at(start, -1e-7 * smooth)) / 2e-7
        expected += [[value[used].sum()], slopes] * 2 + [by_x]
    numpy = np.concatenate([v.ravel() for v in evaluate(outputs, {theta: start, x: POINTS})])
    native = Kernel([theta, x], outputs)(np.concatenate([start, POINTS]))[1]
    np.testing.assert_allclose(numpy, np.concatenate(expected), 2e-6, 1e-6)
    np.testing.assert_allclose(native, numpy, 1e-10, 1e-12)


def assert_fits(draws, truth, dist):
    """Kolmogorov's distance at 200 points, at a level of about 1e-5 (less, if discrete)."""
    assert dist.support.contains(draws).all()
    assert np.isfinite(dist.logp(draws)).all()
    points = np.quantile(draws, np.linspace(0, 1, 200), method="lower")
    observed = np.searchsorted(np.sort(draws), points, side="right") / draws.size
    assert abs(observed - truth.cdf(points)).max() < 2.5 / np.sqrt(draws.size)


@each_case
def test_draws(case):
    rng = np.random.default_rng(0)
    draws = case.dist.sample(rng, 20_000)
    assert draws.dtype == (np.int64 if case.dist.support.discrete else np.float64)
    assert_fits(draws, case.truth, case.dist)
    assert np.isscalar(case.dist.sample(rng))
    assert case.dist.sample(rng, (0, 2)).shape == (0, 2)


@each_case
def test_native_draws(case):
    in_python = d.VonMises, d.PointMass, d.Truncated, d.Censored, d.Mixture, d.ZeroInflated
    if isinstance(case.dist, in_python):
        assert case.dist.recipe(None) is None
    else:
        assert_fits(native_draws(case.dist, (50_000,)), case.truth, case.dist)


@each_case
def test_draws_from_uniforms(case):
    rng = np.random.default_rng(0)
    draws = from_uniforms(case.dist, lambda: const(rng.random(100_000)))
    if isinstance(case.dist, Located | d.HalfStudentT | d.Uniform | d.Bernoulli):
        assert draws is not None
    if draws is not None:
        assert_fits(draws.value, case.truth, case.dist)


def test_a_native_draw_with_invalid_parameters_is_refused():
    with pytest.raises(ppl.SamplingError, match="invalid parameters"):
        native_draws(d.Laplace(0, named("x") - 1), ())


CHANCES = np.array([1e-6, 0.013, 0.31, 0.52, 0.77, 0.999])


@each_case
def test_cdf_and_quantiles(case):
    dist, cdf = case.dist, case.truth.cdf
    np.testing.assert_allclose(dist.cdf(POINTS), cdf(POINTS), 1e-11, 1e-13)
    lowest, highest, *x = dist.quantile([0, 1, *CHANCES])
    assert (lowest, highest) == (float(dist.support.lower), float(dist.support.upper))
    step = 1e-7 * np.abs(x) + 1e-300
    assert (cdf(x - step) < CHANCES).all()
    assert (cdf(x + step) >= CHANCES).all()


@each_case
def test_mean(case):
    dist, truth = case.dist, case.truth
    if isinstance(dist, d.VonMises):
        expected = np.angle(np.exp(1j * case.values[0]))
    elif hasattr(truth, "mean"):
        expected = truth.mean()
    elif dist.support.discrete:
        expected = np.arange(99) @ truth.density(np.arange(99))
    elif isinstance(dist, d.HalfStudentT):
        expected = stats.t(3.5, 0, 1.7).expect(abs)
    else:
        pieces = [-40, -1, -0.5, 0, 0.4, 1, 2, 2.2, 50, 1e3, 1e4, 1e5, 1e6]
        area = integrate.quad(lambda x: (x > 0) - truth.cdf(x), -40, 1e7, points=pieces, limit=200)
        expected = area[0]
    assert dist.mean() == pytest.approx(expected, rel=1e-7, abs=1e-12, nan_ok=True)


NO_FORMULA_FOR_THE_MEAN = (
    "Truncated(Gamma",
    "Censored(Student",
    "Censored(Poisson",
    "Censored(Zero",
    "OwnGumbel",
)
QUANTILE_FORMULAS = (
    *(d.Normal, d.Cauchy, d.Laplace, d.Logistic, d.AsymmetricLaplace, d.Gumbel, d.Uniform),
    *(d.HalfNormal, d.HalfCauchy, d.LogNormal, d.Exponential, d.Weibull, d.PointMass),
)


@each_case
def test_means_and_quantiles_of_unknowns(case):
    theta, start = variable("theta", (len(case.values),)), np.array(case.values, float)
    known_shape = "StudentT(4," in repr(case.dist)  # only its loc and scale are unknown
    for method, has_formula in [
        (lambda dist: dist.mean(), not any(x in repr(case.dist) for x in NO_FORMULA_FOR_THE_MEAN)),
        (
            lambda dist: dist.quantile(CHANCES),
            isinstance(case.dist, QUANTILE_FORMULAS) or known_shape,
        ),
    ]:
        if case.values and not has_formula:
            with pytest.raises(ModelError, match="no formula"):
                method(case.make(*theta))
        elif case.values and np.isfinite(expected := method(case.dist)).all():
            value = as_expr(method(case.make(*theta)))
            found, slopes = evaluate([value, *gradient(value.sum(), [theta])], {theta: start})
            np.testing.assert_allclose(found, expected, 1e-9, 1e-12)
            numerical = differences(lambda v, f=method: np.sum(f(case.make(*v))), start)
            np.testing.assert_allclose(slopes, numerical, 1e-4, 1e-4)


@each_case
def test_truncation(case):
    if "OwnGumbel" in repr(case.dist) or isinstance(case.dist, d.PointMass) or case.dist.mixed:
        lower, upper = -5, 2
    else:
        lower, upper = case.dist.sample(np.random.default_rng(1), 21).max() - 1, 1e4
    dist, truth = d.Truncated(case.dist, lower=lower, upper=upper), case.truth
    start = truth.cdf(np.ceil(lower) - 1 if dist.support.discrete else lower)
    law = Law(None, lambda x: (truth.cdf(x) - start) / (truth.cdf(upper) - start))
    assert_fits(dist.sample(np.random.default_rng(0), 1000), law, dist)


@each_case
def test_batches_selection_and_substitution(case):
    factors = np.array([[1.0, 0.9, 0.8], [0.95, 0.85, 0.75]])
    if not case.values or isinstance(case.dist, d.Mixture | d.Categorical | Ordinal):
        return check_over_draws(case, factors[0])
    unknown = variable("factors", factors.shape)
    dist = case.make(*(value * unknown for value in case.values))
    dist = pickle.loads(pickle.dumps(dist)).map(
        lambda p: substitute([p], {unknown: const(factors)})[0]
    )
    assert dist.shape == (2, 3)
    for method in METHODS:
        singles = [
            getattr(case.make(*np.multiply(case.values, f)), method)(1) for f in factors.flat
        ]
        np.testing.assert_allclose(getattr(dist, method)(1).ravel(), singles, 1e-12)
        chosen = dist.select((4, 2, 3), np.array([1, 11]))
        np.testing.assert_allclose(getattr(chosen, method)(np.ones(2)), singles[1::4], 1e-12)
    return check_over_draws(case, factors[0])


def check_over_draws(case, factors):
    unknown, shape = variable("factor"), (2, 1000)
    dist = case.make(*(value * unknown for value in case.values)).over_draws(
        lambda p: np.stack([evaluate([p], {unknown: f})[0] for f in factors]), shape
    )
    draws = dist.sample(np.random.default_rng(0), (len(factors), *shape))
    for row, factor in zip(draws, factors, strict=True):
        one = case.make(*np.multiply(case.values, factor))
        assert_fits(row.ravel(), Law(None, lambda x, one=one: np.exp(one.logcdf(x))), one)


@each_case
def test_invalid_parameters_are_refused_if_known_and_impossible_if_not(case):
    theta = variable("theta", (len(case.values),))
    outputs = [getattr(case.make(*theta), method)(const(POINTS)) for method in METHODS]
    if "OwnGumbel" in repr(case.dist):
        outputs = []  # a user's own parameters have no rules
    for i in range(len(case.values) * bool(outputs)):
        for bad in (-5.0, 0.0, 5.0):
            values = np.array(case.values, float)
            values[i] = bad
            results = np.array(evaluate(outputs, {theta: values}))
            try:
                known = case.make(*values)
            except ModelError:
                assert (results == -np.inf).all()
            else:
                assert not np.isnan(results).any()
                np.testing.assert_allclose(results[0], known.logp(POINTS), 1e-7, 1e-12)
        values[i] = np.nan
        with pytest.raises(ModelError, match="nan"):
            case.make(*values)
        assert not (evaluate(outputs[:1], {theta: values})[0][POINTS != 0] > -np.inf).any()
