"""Point estimates and modes, against closed forms and SciPy."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

import ppl


def model_of(body):
    return ppl.model(body)()


def regression(X, y, prior=ppl.Flat):
    def body():
        beta, sigma = ppl.prior("beta", prior(), shape=X.shape[1]), ppl.prior("s", ppl.HalfFlat())
        ppl.observe("y", ppl.Normal(X @ beta, sigma), y)

    return model_of(body)


def coin(heads, tosses, prior):
    return model_of(lambda: ppl.observe("y", ppl.Binomial(tosses, ppl.prior("p", prior)), heads))


def test_there_is_no_jacobian_and_the_mle_ignores_the_prior():
    model = coin(3, 10, ppl.Beta(4, 2))
    assert ppl.find_map(model)["p"] == pytest.approx(6 / 14, rel=1e-6)
    assert ppl.find_mle(model)["p"] == pytest.approx(0.3, rel=1e-6)


def test_gamma_fit_matches_scipy():
    y = np.random.default_rng(0).gamma(1.1, 75, 3000)

    def body():
        a, b = ppl.prior("a", ppl.HalfFlat()), ppl.prior("b", ppl.HalfFlat())
        ppl.observe("y", ppl.Gamma(a, scale=b), y)

    a, _, b = stats.gamma.fit(y, floc=0)
    assert ppl.find_mle(model_of(body)) == pytest.approx({"a": a, "b": b}, rel=1e-6)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e9])
def test_badly_scaled_regression(unit):
    rng, year = np.random.default_rng(1), np.arange(1950.0, 2020)
    X = np.column_stack([year**0, year, year**2, 1e-6 * rng.normal(size=70)])
    y = unit * (X @ [1e5, -3, 1e-3, 1e6] + rng.normal(size=70))
    Q, R = np.linalg.qr(X)
    found = ppl.find_mle(regression(X, y))
    sigma = np.std(y - Q @ (Q.T @ y))
    assert abs(R @ found["beta"] - Q.T @ y).max() < 1e-3 * sigma
    assert found["s"] == pytest.approx(sigma, rel=1e-5)


def test_many_unknowns():
    rng = np.random.default_rng(2)
    X, y = rng.normal(size=(300, 60)), rng.normal(size=300)
    found = ppl.find_mle(regression(X, y))
    np.testing.assert_allclose(found["beta"], np.linalg.lstsq(X, y)[0], atol=1e-6)


@pytest.mark.parametrize("heads", [0, 10])
def test_a_maximum_on_a_bound(heads):
    assert ppl.find_mle(coin(heads, 10, ppl.Uniform(0, 1)))["p"] == pytest.approx(
        heads / 10, abs=1e-9
    )


@pytest.mark.parametrize("find", [ppl.find_map, ppl.find_mle])
def test_a_maximum_at_zero_on_a_half_line(find):
    def mean():
        ppl.observe("y", ppl.Normal(ppl.prior("b", ppl.HalfNormal(1)), 1), [-0.5, 0.1])

    def alike():
        mu, tau = ppl.prior("mu", ppl.Flat()), ppl.prior("tau", ppl.HalfNormal(1))
        ppl.observe("y", ppl.Normal(mu, np.hypot(tau, 0.2)), [0.1, 0.2, 0.15])

    assert find(model_of(mean)) == pytest.approx({"b": 0}, abs=1e-9)
    assert find(model_of(alike)) == pytest.approx({"mu": 0.15, "tau": 0}, abs=1e-6)


def test_latent_scores_that_fit_one_column_exactly_are_named_as_having_no_maximum():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(size=(200, 1)), 1, (200, 4))

    def body():
        score = ppl.prior("score", ppl.Normal(0, 1), shape=(200, 1))
        loading = ppl.prior("loading", ppl.Normal(0, 1), shape=4)
        noise = ppl.prior("noise", ppl.HalfNormal(1), shape=4)
        ppl.observe("y", ppl.Normal(score * loading, noise), y)

    with pytest.raises(ppl.SamplingError, match="grows without limit at noise"):
        ppl.find_map(model_of(body))


def test_maxima_on_constraints_of_vectors():
    def counts():
        p = ppl.prior("p", ppl.Dirichlet(np.ones(3)))
        ppl.observe("y", ppl.Multinomial(10, p), [7, 0, 3])

    def means():
        mu = ppl.prior("mu", ppl.Flat(), shape=3, ordered=True)
        ppl.observe("y", ppl.Normal(mu, 1), [0, 3, 2])

    np.testing.assert_allclose(ppl.find_mle(model_of(counts))["p"], [0.7, 0, 0.3], atol=1e-5)
    np.testing.assert_allclose(ppl.find_mle(model_of(means))["mu"], [0, 2.5, 2.5], atol=1e-5)


def test_a_maximum_at_a_cliff():
    def body():
        ppl.observe("y", ppl.Uniform(0, ppl.prior("top", ppl.HalfFlat())), [1.0, 37.5, 4.0])

    assert ppl.find_mle(model_of(body))["top"] == pytest.approx(37.5, rel=1e-7)


def test_kinks_match_linear_programming():
    rng = np.random.default_rng(3)
    X = np.column_stack([np.ones(31), rng.normal(3, 1, (31, 2))])
    y = X @ [1, 2, -1] + rng.laplace(size=31)

    def body():
        ppl.observe("y", ppl.Laplace(X @ ppl.prior("beta", ppl.Flat(), shape=3), 1), y)

    least = -optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(3), bounds=(-1, 1)).fun
    assert abs(y - X @ ppl.find_mle(model_of(body))["beta"]).sum() == pytest.approx(least, abs=1e-5)


def test_a_black_box_without_a_gradient():
    box = ppl.blackbox(lambda a, b: -math.hypot(1, (a - 1e4) / 100) - (b - a * 1e-7) ** 2 * 1e8)

    def body():
        ppl.factor("f", box(ppl.prior("a", ppl.Flat()), ppl.prior("b", ppl.Uniform(0, 1))))

    assert ppl.find_map(model_of(body)) == pytest.approx({"a": 1e4, "b": 1e-3}, rel=1e-5)


def three_peaks():
    law = ppl.Mixture([0.3, 0.5, 0.2], ppl.Normal([-40, 100, 0], [0.1, 0.1, 2]))
    ppl.factor("f", law.logp(ppl.prior("x", ppl.Flat())))


def test_the_highest_peak_wins_unless_init_says_where():
    assert ppl.find_map(model_of(three_peaks))["x"] == pytest.approx(100)
    assert ppl.find_map(model_of(three_peaks), init={"x": 1})["x"] == pytest.approx(0, abs=1e-5)


def test_modes_come_with_their_widths():
    modes = ppl.find_modes(model_of(three_peaks).compile(), np.random.default_rng(0))
    np.testing.assert_allclose([mode.x[0] for mode in modes], [100, -40, 0], atol=1e-5)
    np.testing.assert_allclose([mode.scale[0, 0] for mode in modes], [0.1, 0.1, 2], rtol=1e-3)


def test_polishing_does_not_hop_to_a_higher_peak():
    model = ppl.testing.known_posteriors()["two_modes"].model
    assert ppl.find_map(model, init={"x": -3})["x"] == pytest.approx(-2.9604, abs=1e-4)
    assert len(ppl.find_modes(model.compile(), np.random.default_rng(0))) == 2


def separated(y):
    X = np.column_stack([np.ones(6), [1, 2, 3, 3, 5, 6]])
    beta = ppl.prior("beta", ppl.Normal(0, 1), shape=2)
    ppl.observe("y", ppl.Bernoulli(logits=X @ beta), y)


def funnel():
    tau = ppl.prior("tau", ppl.HalfNormal(1))
    ppl.observe("y", ppl.Normal(ppl.prior("a", ppl.Normal(0, tau), shape=3), 1), [0.5, -0.3, 0.1])


def counts_that_vary_too_little():
    law = ppl.NegativeBinomial(mean=3, concentration=ppl.prior("k", ppl.HalfFlat()))
    ppl.observe("y", law, [3, 3, 2, 4])


@pytest.mark.parametrize(
    ("find", "make", "name"),
    [
        (ppl.find_mle, lambda: ppl.model(separated)([0, 0, 0, 0, 1, 1]), "beta"),
        (ppl.find_mle, lambda: ppl.model(separated)([0, 0, 0, 1, 1, 1]), "beta"),
        (ppl.find_mle, lambda: regression(np.ones((1, 1)), [2.0]), "s"),
        (ppl.find_mle, lambda: regression(np.ones((3, 2)), [1.0, 2, 4]), "beta"),
        (ppl.find_mle, lambda: model_of(counts_that_vary_too_little), "k"),
        (ppl.find_map, lambda: coin(0, 5, ppl.Beta(0.5, 0.5)), "p"),
        (ppl.find_map, lambda: coin(5, 5, ppl.Beta(0.5, 0.5)), "p"),
        (ppl.find_map, lambda: model_of(funnel), "tau"),
        (ppl.find_map, lambda: model_of(lambda: ppl.factor("f", ppl.prior("x", ppl.Flat()))), "x"),
    ],
)
def test_no_finite_maximum_is_an_error_that_names_the_unknown(find, make, name):
    with pytest.raises(ppl.SamplingError, match=rf"No finite maximum.*\b{name} ="):
        find(make())


def test_refusals_by_name():
    with pytest.raises(ppl.ModelError, match="discrete n"):
        ppl.find_map(model_of(lambda: ppl.prior("n", ppl.Poisson(3))))
    with pytest.raises(ppl.ModelError, match="does not depend on tau"):
        ppl.find_mle(model_of(funnel))


def test_discrete_unknowns_are_summed_out():
    seen = np.array([0, 0, 3, 1, 0, 2, 0, 4, 2, 0, 0, 1])

    def occupancy():
        psi, p = ppl.prior("psi", ppl.Beta(9, 1)), ppl.prior("p", ppl.Beta(1, 9))
        present = ppl.prior("present", ppl.Bernoulli(psi), shape=len(seen))
        ppl.observe("seen", ppl.Binomial(4, present * p), seen)

    p = optimize.brentq(lambda p: 4 * p / (1 - (1 - p) ** 4) - seen[seen > 0].mean(), 0.01, 0.99)
    exact = {"psi": seen.mean() / (4 * p), "p": p}
    assert ppl.find_mle(model_of(occupancy)) == pytest.approx(exact, rel=1e-5)


def groups(spread, noise, unit=1.0):
    rng = np.random.default_rng(0)
    y = unit * rng.normal(rng.normal(3, spread, (40, 1)), noise, (40, 5))

    def body():
        mu, tau = ppl.prior("mu", ppl.Flat()), ppl.prior("tau", ppl.HalfFlat())
        a = ppl.prior("a", ppl.Normal(mu, tau), shape=(40, 1))
        ppl.observe("y", ppl.Normal(a, unit * noise), y)

    return model_of(body), y


def correlated_slopes():
    rng = np.random.default_rng(0)
    chol = ppl.prior("s", ppl.HalfNormal(1), shape=2)[:, None] * ppl.prior(
        "L", ppl.LKJCholesky(2, 2)
    )
    mean = ppl.prior("m", ppl.Normal(0, 2), shape=2)
    u = ppl.prior("u", ppl.MvNormal(mean, chol=chol), shape=(30, 2))
    ppl.observe("y", ppl.Normal(u, 1), rng.normal(1, 1.05, (30, 2)))


@pytest.mark.parametrize("make", [lambda: groups(0.1, 1)[0], lambda: model_of(correlated_slopes)])
def test_a_funnel_that_only_rounding_ends_has_no_maximum(make):
    with pytest.raises(ppl.SamplingError, match=r"grows without limit at (tau|s|L) ="):
        ppl.find_map(make())


@pytest.mark.parametrize("unit", [1e-8, 1, 1e9])
def test_the_local_peak_of_a_hierarchy(unit):
    model, y = groups(2, 1, unit)
    means, error = y.mean(1, keepdims=True), unit**2 / 5
    found = ppl.find_map(model, init={"a": means, "mu": means.mean(), "tau": means.std()})
    # At the peak, tau is the standard deviation of the shrunken means.
    tau = (means.std() + np.sqrt(means.var() - 4 * error)) / 2
    assert found["tau"] == pytest.approx(tau, rel=1e-5)


@pytest.mark.parametrize("fault", ["collinear", "separated"])
def test_a_flat_direction_among_many_unknowns(fault):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 15)), rng.random(200) < 0.5
    X[:, 0] = X[:, 1] + (X[:, 2] if fault == "collinear" else y * (X[:, 2] > 1))

    def body():
        ppl.observe("y", ppl.Bernoulli(logits=X @ ppl.prior("beta", ppl.Flat(), shape=15)), y)

    with pytest.raises(ppl.SamplingError, match=r"No finite maximum.*beta ="):
        ppl.find_mle(model_of(body))


def test_a_known_covariance_times_an_unknown_variance():
    rng = np.random.default_rng(0)
    K = 0.7 ** abs(np.arange(30)[:, None] - np.arange(30))
    y = rng.multivariate_normal(np.zeros(30), 4 * K)

    def body():
        ppl.observe("y", ppl.MvNormal(np.zeros(30), cov=ppl.prior("v", ppl.HalfFlat()) * K), y)

    assert ppl.find_mle(model_of(body))["v"] == pytest.approx(y @ np.linalg.solve(K, y) / 30)


@pytest.mark.parametrize("find", [ppl.find_mle, ppl.find_map])
def test_gaussian_gaps_are_integrated_out(find):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    y, gaps = 2 * x + rng.normal(size=200), rng.random(200) < 0.4

    def body():
        filled = ppl.observe("x", ppl.Normal(0, 1), np.where(gaps, np.nan, x))
        slope, scale = ppl.prior("b", ppl.Flat()), ppl.prior("s", ppl.HalfFlat())
        ppl.observe("y", ppl.Normal(slope * filled, scale), y)

    def loss(point):
        b, s = point
        return -stats.norm(b * x * ~gaps, np.hypot(s, b * gaps)).logpdf(y).sum()

    b, s = optimize.minimize(loss, [2, 1]).x
    found = find(model_of(body))
    assert [found["b"], found["s"]] == pytest.approx([b, s], rel=1e-5)
    assert found["x_missing"] == pytest.approx(b * y[gaps] / (b * b + s * s), rel=1e-4)


def test_other_gaps_are_warned_of():
    def body():
        x = ppl.observe("x", ppl.Normal(0, 1), [0.5, np.nan, -1, 2])
        ppl.observe("y", ppl.Poisson(log_rate=ppl.prior("b", ppl.Flat()) * x), [2, 3, 0, 9])

    with pytest.warns(RuntimeWarning, match="maximises over x_missing"):
        ppl.find_mle(model_of(body))


def test_a_ridge_that_bends_has_no_single_maximum():
    def body():
        psi, p = (ppl.prior(name, ppl.Beta(1, 1)) for name in ("psi", "p"))
        ppl.observe("y", ppl.Binomial(50, psi * p), 20)

    with pytest.raises(ppl.SamplingError, match="never falls off"):
        ppl.find_mle(model_of(body))
