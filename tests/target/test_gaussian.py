"""Gaussian coordinates are a bijection whatever they have learned, and make the effects easy."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.special import expit

import ppl
from ppl import Normal, observe, prior
from ppl.process import one_blas_thread
from ppl.target.pipeline import AUTOMATIC, with_budget

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")


@pytest.fixture(autouse=True)
def as_in_a_run():
    with one_blas_thread():
        yield


RNG = np.random.default_rng(0)
N = 90
A, B, X = RNG.integers(9, size=N), RNG.integers(5, size=N), RNG.normal(size=(N, 3))
TIME = np.arange(N)
WIDE = np.random.default_rng(1).normal(size=(N, 200)) / 14
KINSHIP = WIDE @ WIDE.T


def scale(name="s", **shape):
    return prior(name, ppl.LogNormal(-0.5, 0.5), **shape)


def kernel(n):
    return np.exp(
        -0.5 * (np.subtract.outer(TIME[:n], TIME[:n]) / 4 / scale()) ** 2
    ) + 1e-2 * np.eye(n)


def ring(n):
    one = sparse.eye_array(n, k=1) + sparse.eye_array(n, k=n - 1)
    return one + one.T


def crossed():
    a, b = (prior(k, Normal(0, scale(f"s{k}")), shape=n) for k, n in (("a", 9), ("b", 5)))
    return X @ prior("beta", Normal(0, 2), shape=3) + a[A] + b[B]


def slopes():
    factor = scale(shape=2)[:, None] * prior("L", ppl.LKJCholesky(2, 2))
    u = prior("u", ppl.MvNormal(prior("mu", Normal(0, 1), shape=2), chol=factor), shape=(9, 2))
    return u[A, 0] + u[A, 1] * X[:, 0]


def nested():
    top = prior("top", Normal(prior("mu", Normal(0, 1)), scale()), shape=3)
    return prior("a", Normal(top[np.arange(9) // 3], scale("t")), shape=9)[A]


def in_a_loop():
    mu, s = prior("mu", Normal(0, 1)), scale()
    return np.stack([prior(f"a{i}", Normal(mu, s)) for i in range(9)])[A]


def chained():
    s, x = scale(), [prior("x0", Normal(0, 1))]
    for t in range(1, 12):
        x.append(prior(f"x{t}", Normal(x[-1], s)))
    return np.stack(x)[TIME % 12]


def trend():
    slope = np.cumsum(prior("d", Normal(0, scale("t") / 50), shape=N))
    return np.cumsum(slope + scale() / 5 * prior("e", Normal(0, 1), shape=N))


def second_order():
    phi, e = prior("phi", ppl.Uniform(0, 0.4), shape=2), prior("e", Normal(0, scale()), shape=N)

    def step(lags, shock):
        new = phi[0] * lags[0] + phi[1] * lags[1] + shock
        return (new, lags[0]), new

    return ppl.scan(step, (0.0, 0.0), e)[1]


def penalised(dist):
    x = prior("x", dist, shape=N)
    ppl.factor("smooth", Normal(0, scale()).logp(np.diff(x)), prior=True)
    return x


def scales_of_scales():
    logs = prior("logs", Normal(prior("mu", Normal(-1, 0.3)), scale() / 3), shape=9)
    return prior("a", Normal(0, np.exp(logs)[TIME % 9]))


def panel(kind):
    """Six series, whose scales have a hierarchy of their own."""
    scales = prior("t", ppl.LogNormal(prior("mu", Normal(-1.5, 0.3)), scale() / 3), shape=(6, 1))
    if kind == "walks":
        return prior("x", ppl.RandomWalk(scales, start=Normal(0, 1)), shape=(6, 15)).ravel()
    return np.cumsum(scales * prior("e", Normal(0, 1), shape=(6, 15)), axis=1).ravel()


def correlated_steps(n):
    factor = scale(shape=(n, 1)) / 3 * prior("L", ppl.LKJCholesky(n, 9))
    return prior("e", ppl.MvNormal(np.zeros(n), chol=factor), shape=(N // n, n))


PREDICTORS = {
    "a panel of walks": (lambda: panel("walks"), "sparse"),
    "a panel of sums": (lambda: panel("sums"), "sparse"),
    "two correlated walks": (lambda: np.cumsum(correlated_steps(2), 0).ravel(), "sparse"),
    "five correlated walks": (lambda: np.cumsum(correlated_steps(5), 0).ravel(), "sparse"),
    "centred": (
        lambda: prior("a", Normal(prior("mu", Normal(0, 1)), scale()), shape=9)[A],
        "diagonal",
    ),
    "by hand": (lambda: (scale() * prior("z", Normal(0, 1), shape=9))[A], "diagonal"),
    "by hand, in logs": (
        lambda: np.exp(prior("log", Normal(0, 0.5))) * prior("z", Normal(0, 1), shape=9)[A],
        "diagonal",
    ),
    "heavy tails": (lambda: prior("a", ppl.StudentT(9, 0, scale()), shape=9)[A], "diagonal"),
    "in a loop": (in_a_loop, "diagonal"),
    "slopes": (slopes, "blocks of 2"),
    "crossed": (crossed, "sparse"),
    "nested": (nested, "sparse|blocks"),
    "horseshoe": (lambda: X @ prior("b", Normal(0, scale() * scale("t", shape=3))), "blocks of 3"),
    "a walk": (lambda: prior("x", ppl.RandomWalk(scale(), start=Normal(0, 1)), shape=N), "sparse"),
    "cumsum": (
        lambda: np.cumsum(np.append(0, prior("e", Normal(0, scale() / 5), shape=N - 1))),
        "sparse",
    ),
    "a chain of priors": (chained, "sparse"),
    "a trend": (trend, "sparse"),
    "second order": (second_order, "sparse"),
    "flat, with a factor": (lambda: penalised(ppl.Flat()), "sparse"),
    "between walls": (lambda: penalised(ppl.Uniform(-9, 9)), "sparse"),
    "zero sum": (lambda: prior("a", ppl.ZeroSumNormal(scale()), shape=9)[A], "sparse"),
    "areas": (lambda: prior("mu", Normal(0, 3)) + prior("x", ppl.ICAR(ring(N), scale())), "sparse"),
    "a small GP": (lambda: prior("f", ppl.MvNormal(np.zeros(9), cov=kernel(9)))[A], "sparse"),
    "curves, most of them alike": (
        lambda: prior("f", ppl.MvNormal(np.zeros(7), cov=kernel(7)), shape=(13, 7)).ravel()[:N],
        "sparse",
    ),
    "a GP": (lambda: np.linalg.cholesky(kernel(N)) @ prior("z", Normal(0, 1), shape=N), "dense"),
    "twice summed": (
        lambda: np.cumsum(np.cumsum(prior("d", Normal(0, scale() / 200), shape=N))),
        "sparse",
    ),
    "relatives": (
        lambda: prior("u", ppl.MvNormal(np.zeros(N), cov=scale() ** 2 * KINSHIP / scale("t"))),
        "diagonal",
    ),
    "scales of scales": (scales_of_scales, "diagonal"),
}
Y = np.sin(TIME / 9) + RNG.normal(size=9)[A]


def model_of(name, outcome):
    @ppl.model
    def model():
        eta = PREDICTORS[name][0]()
        if outcome == "normal":
            observe("y", Normal(eta, 0.7), Y)
        else:
            observe("y", ppl.Binomial(8, expit(eta)), np.rint(8 * expit(Y)))

    return model()


def plain_point(target, plain, x):
    return plain.unconstrain(target.constrain(x))


@pytest.mark.parametrize("name", PREDICTORS)
def test_the_density_is_the_plain_one_with_a_jacobian(name):
    model = model_of(name, "binomial")
    target, plain = model.compile(centring=True), model.compile()
    assert target.posterior.plan[0].startswith("Gaussian coordinates")
    assert any(kind in target.posterior.plan[0] for kind in PREDICTORS[name][1].split("|"))

    @settings(max_examples=settings().max_examples // 15)
    @given(st.integers(0, 2**32))
    def check(seed):
        rng = np.random.default_rng(seed)
        draws = rng.normal(0, rng.uniform(0.1, 1), (rng.integers(1, 6), target.dim))
        before = plain_point(target, plain, draws)
        moved = target.adapt(draws)  # to parameters that suit these points, and not the posterior
        np.testing.assert_allclose(plain_point(target, plain, moved), before, atol=1e-6)

        x, steps = moved[0], 1e-5 * np.eye(target.dim)
        ahead, behind = (plain_point(target, plain, x + sign * steps) for sign in (1, -1))
        log_determinant = np.linalg.slogdet((ahead - behind) / 2e-5)[1]
        logp, slopes = target.logp_and_grad(x)
        assert logp == pytest.approx(plain.logp(before[0]) + log_determinant, abs=2e-3)
        differences = np.subtract(*(target.logp_and_grad(x + s * steps)[0] for s in (1, -1))) / 2e-5
        np.testing.assert_allclose(slopes, differences, rtol=1e-3, atol=1e-5 * abs(slopes).max())
        np.testing.assert_allclose(target.unconstrain(target.constrain(x)), x, atol=1e-5)

    check()


NOT_INTEGRATED = ("heavy tails", "between walls", "areas", "scales of scales")
NOT_INTEGRATED += ("a panel of walks", "a panel of sums")  # or not alone


@pytest.mark.parametrize("name", [name for name in PREDICTORS if name not in NOT_INTEGRATED])
def test_gaussian_effects_are_integrated_out_and_drawn_from_their_conditional(name):
    assert_integrated_out(model_of(name, "normal"))


@pytest.mark.parametrize(
    ("columns", "local", "plan"),
    [
        (40, False, "diagonal"),
        (89, False, "diagonal"),
        (200, False, "diagonal"),
        (200, True, "rank"),
    ],
)
@pytest.mark.parametrize("noise", ["unknown", "by row"])
def test_a_dense_design_needs_no_dense_precision(columns, local, plan, noise):
    @ppl.model
    def shrinkage():
        spread = scale() * (scale("local", shape=columns) if local else 1)
        mean = WIDE[:, :columns] @ prior("b", Normal(0, spread), shape=columns)
        mean += X @ prior("beta", Normal(0, 2), shape=3)
        sd = scale("noise") if noise == "unknown" else 1 + TIME / N
        ppl.deterministic("misfit", ((Y - mean) / sd) ** 2)
        observe("y", Normal(mean, sd), Y)

    model = shrinkage()
    target = assert_integrated_out(model, with_budget(AUTOMATIC, 1e7 * local))
    assert plan in target.posterior.plan[0]
    x = np.full(target.dim, 0.1)
    point = target.constrain(x)
    mean = WIDE[:, :columns] @ point["b"] + X @ point["beta"]
    misfit = target.kernel([model.deterministics["misfit"].value])(x)[1]
    np.testing.assert_allclose(misfit, ((Y - mean) / point.get("noise", 1 + TIME / N)) ** 2)


def test_turned_effects_that_are_sampled_keep_their_density():
    @ppl.model
    def two_outcomes():
        observe("y", Normal(WIDE @ prior("b", Normal(0, scale()), shape=200), 1), Y)
        observe("k", ppl.Poisson(log_rate=prior("a", Normal(0, scale("t")), shape=9)), TIME[:9])

    target, plain = two_outcomes().compile(centring=True), two_outcomes().compile()
    x, steps = RNG.normal(0, 0.5, target.dim), 1e-5 * np.eye(target.dim)
    ahead, behind = (plain_point(target, plain, x + sign * steps) for sign in (1, -1))
    expected = plain.logp(plain_point(target, plain, x)) + np.linalg.slogdet(ahead - behind)[1]
    assert target.logp(x) == pytest.approx(expected - target.dim * np.log(2e-5), abs=1e-4)
    np.testing.assert_allclose(target.unconstrain(target.constrain(x)), x, atol=1e-8)


@pytest.mark.parametrize("name", ["a panel of walks", "a panel of sums"])
def test_series_are_integrated_out_before_their_scales_are_whitened(name):
    target = model_of(name, "normal").compile(centring=True)
    assert [line.split()[0] for line in target.posterior.plan] == ["Integrated", "Gaussian"]
    points = np.zeros((3, target.dim))
    points[:, target.slices["t"]] = RNG.normal(size=(3, 6))
    shared, errors = np.minimum.outer(TIME[:15], TIME[:15]), []
    for x in points:
        at = target.constrain(x)
        exact = stats.norm(at["mu"], at["s"] / 3).logpdf(np.log(at["t"])).sum()
        for t, y in zip(at["t"], Y.reshape(6, 15), strict=True):
            cov = t**2 * shared + (1 if "walks" in name else t**2) + 0.7**2 * np.eye(15)
            exact += stats.multivariate_normal(cov=cov).logpdf(y)
        errors.append(target.logp(x) - exact)
    assert np.ptp(errors) < 1e-8


def assert_integrated_out(model, passes=AUTOMATIC):
    target, plain, rng = model.compile(passes=passes), model.compile(), np.random.default_rng(1)
    assert target.posterior.plan[0].startswith("Integrated out") and not target.adaptive
    x = rng.normal(0, 0.5, target.dim)
    mode = plain_point(target, plain, x)
    gone = np.ones(plain.dim, bool)
    for kept in target.names:
        gone[plain.slices[kept]] = False
    logp, slopes = plain.logp_and_grad(mode)
    precision = (slopes - plain.logp_and_grad(mode + np.eye(plain.dim)[gone])[1])[:, gone]
    np.testing.assert_allclose(slopes[gone], 0, atol=1e-6 * abs(precision).max())
    found, slopes = target.logp_and_grad(x)
    assert found == pytest.approx(
        logp - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2, abs=1e-5
    )
    ahead, behind = (target.logp_and_grad(x + s * np.eye(x.size))[0] for s in (1e-4, -1e-4))
    np.testing.assert_allclose(slopes, (ahead - behind) / 2e-4, rtol=1e-4, atol=1e-4)

    draws = plain.unconstrain(target.recover(np.tile(x, (400, 1)), rng))
    white = (draws - mode)[:, gone] @ np.linalg.cholesky((precision + precision.T) / 2)
    assert stats.kstest(np.square(white).sum(1), stats.chi2(gone.sum()).cdf).pvalue > 1e-5
    return target


@pytest.mark.parametrize("name", ["crossed", "cumsum", "areas", "slopes"])
def test_few_steps_give_many_effective_draws(name):
    model = model_of(name, "binomial")
    trace = ppl.sample(model, seed=0)
    assert trace.sample_stats["n_steps"].mean() < 16
    assert trace.sample_stats["diverging"].sum() <= 4
    assert (
        array_stats.ess(
            trace.posterior[next(iter(model.unknowns))].values, chain_axis=0, draw_axis=1
        ).min()
        > 1000
    )


@pytest.mark.parametrize("outcome", ["normal", "binomial"])
def test_resuming_is_exact(outcome):
    model = model_of("crossed", outcome)
    parts = ppl.sample(model, resume=ppl.sample(model, draws=7, seed=0, cores=1), draws=43)
    assert parts.posterior.equals(ppl.sample(model, draws=50, seed=0, cores=8).posterior)


def test_a_scale_may_underflow():
    frequency = np.arange(1.0, 21)
    y = RNG.normal(0, np.hypot(np.exp(-((0.2 * frequency) ** 2) / 4), 0.1))

    @ppl.model
    def spectral():
        length = prior("length", ppl.InverseGamma(1.1, scale=0.02))
        observe(
            "y", Normal(prior("w", Normal(0, np.exp(-((length * frequency) ** 2) / 4))), 0.1), y
        )

    logs = np.array([[-3.0], [0], [5]])
    spread = np.hypot(np.exp(-((np.exp(logs) * frequency) ** 2) / 4), 0.1)
    expected = stats.norm.logpdf(y, 0, spread).sum(1)
    expected += stats.invgamma.logpdf(np.exp(logs[:, 0]), 1.1, scale=0.02) + logs[:, 0]
    np.testing.assert_allclose(spectral().compile(centring=True).logp(logs), expected)


def test_a_factor_that_is_not_a_penalty_cuts_no_mass_off():
    @ppl.model
    def wells():
        x, depth = prior("x", ppl.Flat(), shape=30), prior("depth", Normal(0, 3))
        ppl.factor("wells", depth * x**2 - x**4 + 40 * x * np.roll(x, 1))

    points = RNG.normal(0, 3, (50, 31))
    assert np.isfinite(wells().compile(centring=True).logp_and_grad(points)[0]).all()


def test_a_model_with_no_effects_is_left_alone():
    @ppl.model
    def regression():
        eta = X @ prior("beta", Normal(0, 2), shape=3)
        observe("y", ppl.Logistic(eta, scale()), Y)

    assert not regression().compile(centring=True).posterior.plan


@pytest.mark.parametrize("prior_of", [Normal, lambda *both: ppl.StudentT(5, *both)])
def test_rounding_makes_no_mass_where_the_noise_vanishes(prior_of):
    @ppl.model
    def saturated():
        level = prior("level", ppl.RandomWalk(scale(), start=Normal(0, 9)), shape=N)
        season = prior("season", prior_of(0, scale("t")), shape=9)
        observe("y", Normal(level + season[A], prior("noise", ppl.HalfNormal(1))), Y)

    target = saturated().compile(centring=True)
    points = np.zeros((40, target.dim))
    points[:, target.slices["noise"]] = -np.arange(5, 85, 2)[:, None]
    logp = target.logp(points)
    known = np.isfinite(logp)
    np.testing.assert_allclose(np.diff(logp[known]), -2, atol=0.3)  # the Jacobian of the log
    assert known[:5].all() and not known[15:].any()


def test_collinear_coefficients_stay_out():
    years = np.vander(1950.0 + TIME, 5)

    @ppl.model
    def trend():
        a = prior("a", Normal(0, scale()), shape=5)
        observe("y", Normal(a[B] + years @ prior("beta", ppl.Flat(), shape=5), 1), Y)

    assert trend().compile(centring=True).names == ("s", "beta")


def test_a_large_field_follows_its_scale():
    side, rng = 30, np.random.default_rng(2)
    line = sparse.diags_array([np.ones(side - 1)] * 2, offsets=[1, -1])
    grid = sparse.kronsum(line, line)
    counts = rng.poisson(10 * np.exp(ppl.ICAR(grid, 0.4).sample(rng)))

    @ppl.model
    def field():
        x = prior("x", ppl.ICAR(grid, scale()))
        observe("y", ppl.Poisson(10 * np.exp(prior("mu", Normal(0, 2)) + x)), counts)

    trace = ppl.sample(field(), tune=400, thin=1, seed=0)
    assert "diagonal" in trace.attrs["plan"]
    draws = trace.posterior["s"].values
    assert array_stats.ess(draws) > 1000  # and about 300 without the shear
    assert abs(draws.mean() - 0.4) < 4 * draws.std()


def test_a_large_field_is_paired_with_each_area_s_own_effect():
    side, rng = 40, np.random.default_rng(2)
    line = sparse.diags_array([np.ones(side - 1)] * 2, offsets=[1, -1])
    grid = sparse.kronsum(line, line)
    counts = rng.poisson(200 * np.exp(rng.normal(ppl.ICAR(grid, 0.4).sample(rng), 0.3)))

    @ppl.model
    def field():
        own = prior("own", Normal(0, scale("t")), shape=side**2)
        observe("y", ppl.Poisson(200 * np.exp(prior("x", ppl.ICAR(grid, scale())) + own)), counts)

    trace = ppl.sample(field(), draws=100, tune=200, thin=1, chains=1, seed=0)
    assert "blocks of 2" in trace.attrs["plan"]
    assert trace.sample_stats["n_steps"].mean() < 64


def test_correlated_effects_that_are_no_steps_are_still_standardised():
    @ppl.model
    def rising():
        observe("y", Normal(np.cumsum(np.exp(correlated_steps(2)), 0).ravel(), 1), TIME / 2)

    assert "e" in rising().compile(centring=True).posterior.standardised


def test_many_walks_keep_their_bands_where_a_row_reads_them_all():
    rng = np.random.default_rng(0)
    team, week = rng.integers(20, size=400), rng.integers(19, size=400)

    @ppl.model
    def league(goals):
        x = ppl.prior("x", ppl.RandomWalk(0.1 * scale(), start=ppl.Normal(0, 1)), shape=(20, 19))
        ppl.observe("goals", ppl.Poisson(np.exp((x - x.mean(0))[team, week])), goals)

    model = league(rng.poisson(1, 400))
    trace = ppl.sample(model, draws=50, tune=150, chains=1, seed=0, check=False, progress=False)
    assert trace["sample_stats"]["n_steps"].mean() < 40  # a diagonal Q takes hundreds


def test_effects_under_a_black_box_with_no_gradient():
    @ppl.model
    def opaque():
        a = prior("a", Normal(0, scale()), shape=5)
        observe("y", Normal(ppl.blackbox(np.tanh, shape=5)(a)[B], 1), Y)

    trace = ppl.sample(opaque(), draws=5, tune=5, chains=1, seed=0)
    assert (trace.attrs["sampler"], trace.attrs["plan"]) == ("mh", "Non-centred a.")


def test_a_factor_that_cancels_in_a_ratio_does_not_shape_the_coordinates():
    rng, dose = np.random.default_rng(0), np.array([[1.0, 5, 15, 50, 150, 400]]).T

    def response(top, middle, h):
        return top * dose**h / (middle**h + dose**h)

    y = rng.normal(response(rng.normal(35, 6, 20), rng.lognormal(4, 0.5, 20), 1.4), 3)

    def body():
        top = prior("top", Normal(prior("mean", Normal(0, 100)), 10 * scale("a")), shape=20)
        middle = prior("middle", ppl.LogNormal(prior("log", Normal(4, 2)), scale("b")), shape=20)
        observe("y", Normal(response(top, middle, prior("h", ppl.LogNormal(0, 0.7))), 3), y)

    trace = ppl.sample(ppl.model(body)(), tune=400, thin=1, seed=0)
    assert array_stats.ess(trace.posterior["h"].values) > 400
