"""Gaussian processes, series and areas: new points are drawn given the fitted ones."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import ppl

NAN = np.nan
X = np.linspace(0, 6, 12)
Y = 3 * np.sin(X) + np.random.default_rng(0).normal(0, 0.3, 12)
NEW = np.array([1.5, 1.9, 4.7, 9.0])


def fit(model, draws=500):
    return ppl.sample(model, draws=draws, tune=60, chains=2, seed=1, check=False, progress=False)


def flat(array):
    return array.values.reshape(-1, *array.shape[2:])


def kernel(x, length, noise=0.09):
    return 9 * np.exp(-0.5 * (x[:, None] - x) ** 2 / length**2) + noise * np.eye(len(x))


def conditional(loc, cov, known):
    """The mean and covariance of the last entries of a normal vector, given its first."""
    n = len(known)
    weights = np.linalg.solve(cov[:n, :n], cov[:n, n:]).T
    return loc[n:] + weights @ (known - loc[:n]), cov[n:, n:] - weights @ cov[:n, n:]


def assert_conditional(draws, laws):
    """Whitened by their own closed forms, the draws are independent standard normals."""
    z = np.array(
        [
            np.linalg.solve(np.linalg.cholesky(c), x - m)
            for x, (m, c) in zip(draws, laws, strict=True)
        ]
    )
    error = 4.5 / len(z) ** 0.5
    assert abs(z.mean(0)).max() < error
    assert abs(z.T @ z / len(z) - np.eye(z.shape[1])).max() < error * 2**0.5


@ppl.model
def marginal(x, y=None, form="cov", noise=0.09):
    cov = kernel(x, ppl.prior("length", ppl.LogNormal(0, 0.3)), noise)
    matrix = np.linalg.cholesky(cov) if form == "chol" else cov
    ppl.observe("y", ppl.MvNormal(ppl.prior("b", ppl.Normal(0, 1)) * x, **{form: matrix}), y)


def kriged(trace, x):
    both, posterior = np.append(X, x), trace["posterior"]
    pairs = zip(flat(posterior["length"]), flat(posterior["b"]), strict=True)
    return [conditional(b * both, kernel(both, length), Y) for length, b in pairs]


@pytest.fixture(scope="module")
def trace():
    return fit(marginal(X, Y))


@pytest.mark.parametrize("x", [NEW, NEW[:1], X, np.append(X, NEW), X + 0.2], ids=len)
def test_new_inputs_are_kriged(trace, x):
    found = ppl.predict(marginal(x), trace, seed=1)["predictions"]["y"]
    assert_conditional(flat(found), kriged(trace, x))


def test_a_cholesky_factor_serves_as_a_covariance():
    trace = fit(marginal(X, Y, "chol"))
    found = ppl.predict(marginal(NEW, None, "chol"), trace, seed=1)["predictions"]["y"]
    assert_conditional(flat(found), kriged(trace, NEW))


def test_missing_rows_after_the_history_are_kriged(trace):
    model = marginal(np.append(X, NEW), np.append(Y, NEW * NAN))
    found = ppl.predict(model, trace, seed=1)["posterior_predictive"]["y"]
    assert_conditional(flat(found)[:, 12:], kriged(trace, NEW))


def test_held_out_rows_are_scored_given_the_fitted_ones(trace):
    trace, y = trace.isel(draw=slice(5)), np.array([3.0, NAN, -3.0, 1.0])
    found = ppl.log_likelihood(marginal(NEW, y), trace)["log_likelihood"]["y"]
    exact = [stats.norm(m, np.diag(c) ** 0.5).logpdf(y)[[0, 2, 3]] for m, c in kriged(trace, NEW)]
    np.testing.assert_allclose(flat(found), exact)
    assert found["y_dim_0"].values.tolist() == [0, 2, 3]


def test_one_joint_outcome_is_left_out_point_by_point(trace):
    tree = ppl.log_likelihood(marginal(X, Y), trace)
    length, b = (flat(trace["posterior"][name])[7] for name in ("length", "b"))
    for i in range(12):
        order = np.r_[np.delete(np.arange(12), i), i]
        m, c = conditional(b * X[order], kernel(X[order], length), Y[order[:-1]])
        exact = stats.norm(m, c[0] ** 0.5).logpdf(Y[i])
        np.testing.assert_allclose(flat(tree["log_likelihood"]["y"])[7, i], exact)
    assert az.loo(tree, pointwise=True).elpd_i.shape == (12,)


def test_a_changed_covariance_cannot_be_conditioned_on(trace):
    with pytest.raises(ppl.ModelError, match="given its fitted rows"):
        ppl.predict(marginal(NEW, noise=1.0), trace)


def test_a_fine_grid_without_noise_is_drawn():
    @ppl.model
    def smooth(x, noise, y=None):
        cov = kernel(x, ppl.prior("length", ppl.Uniform(1, 1.5)), 0) + np.diag(noise)
        ppl.observe("y", ppl.MvNormal(np.zeros(len(x)), cov=cov), y)

    trace, grid = fit(smooth(X, X * 0 + 0.09, Y), 200), np.linspace(0, 6, 60)
    found = flat(ppl.predict(smooth(grid, 0 * grid), trace, seed=1)["predictions"]["y"])
    both = np.append(X, grid)
    noise = np.diag(np.append(X * 0 + 0.09, 0 * grid))
    laws = [
        conditional(0 * both, kernel(both, x, 0) + noise, Y)
        for x in flat(trace["posterior"]["length"])
    ]
    assert_conditional(found[:, ::15], [(m[::15], c[::15, ::15]) for m, c in laws])


def latent_process(form, jitter=1e-4):
    @ppl.model
    def model(x, y=None):
        cov = kernel(x, ppl.prior("length", ppl.Uniform(0.8, 1.2)), jitter)
        if form == "centred":
            f = ppl.prior("f", ppl.MvNormal(np.zeros(len(x)), cov=cov))
        else:
            z = ppl.prior("z", ppl.Normal(0, 1), shape=len(x))
            f = ppl.deterministic("f", np.linalg.cholesky(cov) @ z)
        ppl.observe("y", ppl.Normal(f, 0.3), y)

    return model


@pytest.mark.parametrize("form", ["centred", "whitened"])
def test_a_latent_process_goes_on_from_its_fitted_values(form):
    model = latent_process(form)
    trace, both = fit(model(X, Y)), np.append(X, NEW)
    pairs = zip(flat(trace["posterior"]["length"]), flat(trace["posterior"]["f"]), strict=True)
    laws = [conditional(0 * both, kernel(both, length, 1e-4), f) for length, f in pairs]
    found = ppl.predict(model(NEW), trace, seed=1, var_names=["f", "y"])["predictions"]
    assert_conditional(flat(found["f"]), laws)
    assert_conditional(flat(found["y"]), [(m, c + 0.09 * np.eye(4)) for m, c in laws])
    found = ppl.predict(model(both, np.append(Y, NEW * NAN)), trace, seed=1, var_names="f")
    assert_conditional(flat(found["predictions"]["f"])[:, 12:], laws)


def test_a_singular_factor_is_named():
    model = latent_process("whitened", 0)
    with pytest.raises(ppl.ModelError, match="to its diagonal"):
        ppl.predict(model(np.linspace(0, 6, 80)), fit(model(X[::2], Y[::2]), 5))


def test_sites_of_a_latent_process_go_by_label():
    @ppl.model
    def sites(places, site, y=None):
        ppl.dim("site", places.index)
        cov = kernel(places.to_numpy(), 1.0)
        f = ppl.prior("f", ppl.MvNormal(np.zeros(len(places)), cov=cov), dims="site")
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", f[ppl.index("site", site)]), 1), y)

    places = pd.Series([0.0, 1, 2, 0.5], list("bcda"))
    trace = fit(sites(places[:3], list("bcdbcd"), Y[:6]))
    f = flat(trace["posterior"]["f"])
    laws = [conditional(np.zeros(4), kernel(places.to_numpy(), 1.0), x) for x in f]
    for table in (places, places.sort_index(), places[["a", "c"]]):
        found = flat(
            ppl.predict(sites(table, ["a", "c"]), trace, seed=1, var_names="m")["predictions"]["m"]
        )
        assert_conditional(found[:, :1], laws)
        np.testing.assert_allclose(found[:, 1], f[:, 1])


def test_fitted_and_new_sites_may_come_together():
    @ppl.model
    def sites(site, x, y=None):
        ppl.dim("site", site)
        f = ppl.prior("f", ppl.MvNormal(0, cov=kernel(x, 1.0, 4.0)), dims="site")
        ppl.observe("y", ppl.Normal(f, 1), y)

    trace = fit(sites(list("abc"), X[:3], Y[:3]))
    f = flat(trace["posterior"]["f"])
    tree = ppl.predict(sites(list("zbc"), [0.7, *X[1:3]]), trace, seed=1, var_names="f")
    found, cov = flat(tree["predictions"]["f"]), kernel(np.append(X[:3], 0.7), 1.0, 4.0)
    assert_conditional(found[:, :1], [conditional(np.zeros(4), cov, x) for x in f])
    np.testing.assert_allclose(found[:, 1:], f[:, 1:])


def test_several_curves_of_one_process_are_each_kriged():
    @ppl.model
    def curves(x, y=None):
        loc = ppl.prior("b", ppl.Normal(0, 1)) * np.ones((2, len(x)))
        ppl.observe("y", ppl.MvNormal(loc, cov=kernel(x, 1.0)), y)

    trace, both = fit(curves(X, np.stack([-Y, Y]))), np.append(X, X + 0.2)
    laws = [conditional(b + 0 * both, kernel(both, 1.0), Y) for b in flat(trace["posterior"]["b"])]
    found = ppl.predict(curves(X + 0.2), trace, seed=1)["predictions"]["y"]
    assert_conditional(flat(found)[:, 1], laws)


def test_a_matrix_argument_must_begin_with_the_fitted_one():
    @ppl.model
    def given(cov, y=None):
        ppl.observe("y", ppl.MvNormal(ppl.prior("b", ppl.Normal(0, 1)), cov=cov), y)

    trace, cov = fit(given(kernel(X, 1.0), Y)), kernel(np.append(X, NEW), 1.0)
    tree = ppl.predict(given(cov, np.append(Y, NEW * NAN)), trace, seed=1)
    laws = [conditional(np.full(16, b), cov, Y) for b in flat(trace["posterior"]["b"])]
    assert_conditional(flat(tree["posterior_predictive"]["y"])[:, 12:], laws)
    for other in (kernel(NEW, 1.0), kernel(2 * X, 1.0), cov):
        with pytest.raises(ppl.ModelError, match="given its fitted rows"):
            ppl.predict(given(other), trace)


PAIRS = np.array([[1.0, 2.0, 0], [0.5, NAN, 1], [NAN, 3.0, NAN], [2.5, NAN, 2], [NAN, NAN, NAN]])
COV = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 2]])
FORMS = {"cov": COV, "chol": np.linalg.cholesky(COV), "precision": np.linalg.inv(COV)}


@pytest.mark.parametrize("form", FORMS)
def test_a_partly_missing_vector_has_its_marginal_density_and_is_filled_in(form):
    @ppl.model
    def pairs(y):
        mu = ppl.prior("mu", ppl.Normal(0, 3), shape=3)
        ppl.observe("y", ppl.MvNormal(mu, **{form: FORMS[form]}), y)

    model, mu = pairs(PAIRS), np.array([0.3, -1, 2])
    exact = [
        stats.multivariate_normal(mu[k], COV[k][:, k]).logpdf(y[k])
        for y, k in zip(PAIRS[:4], ~np.isnan(PAIRS), strict=False)
    ]
    assert model.log_likelihood({"mu": mu}) == pytest.approx(sum(exact))
    trace = az.from_dict({"posterior": {"mu": np.tile(mu, (1, 1000, 1))}})
    np.testing.assert_allclose(ppl.log_likelihood(model, trace)["log_likelihood"]["y"][0, 0], exact)
    found, order = flat(ppl.predict(model, trace, seed=1)["posterior_predictive"]["y"]), [1, 0, 2]
    assert_conditional(
        found[:, 2, ::2], [conditional(mu[order], COV[order][:, order], [3.0])] * 1000
    )
    assert_conditional(found[:, 4], [(mu, COV)] * 1000)


def test_the_gaps_of_a_vector_that_is_used_are_unknowns():
    @ppl.model
    def used(x, y):
        x = ppl.observe("x", ppl.MvNormal(ppl.prior("mu", ppl.Normal(0, 1)), cov=COV), x)
        ppl.observe("y", ppl.Normal(x.sum(1), 1), y)

    model, gaps = used(PAIRS, np.arange(5.0)), np.linspace(-1, 1, 7)
    whole = PAIRS.copy()
    whole[np.isnan(PAIRS)] = gaps
    expected = used(whole, np.arange(5.0)).logp({"mu": 0.4})
    assert model.logp({"mu": 0.4, "x_missing": gaps}) == pytest.approx(expected)
    trace = fit(model, 5)
    found = ppl.predict(model, trace)["posterior_predictive"]["x"].values
    np.testing.assert_array_equal(found[..., np.isnan(PAIRS)], trace["posterior"]["x_missing"])


def walked(starts, scales, steps):
    times = np.arange(steps) + 1
    return [
        (np.full(steps, x), s**2 * np.minimum.outer(times, times))
        for x, s in zip(starts, scales, strict=True)
    ]


@pytest.mark.parametrize("history", [Y, np.where(X[4] == X, NAN, Y)], ids=["whole", "gappy"])
def test_a_series_as_an_outcome_forecasts(history):
    @ppl.model
    def walk(y):
        ppl.observe("y", ppl.RandomWalk(ppl.prior("scale", ppl.HalfNormal(2))), y)

    trace = fit(walk(history))
    found = ppl.predict(walk(np.append(history, [NAN] * 3)), trace, seed=1)["posterior_predictive"]
    scales = flat(trace["posterior"]["scale"])
    assert_conditional(flat(found["y"])[:, 12:], walked(0 * scales + Y[-1], scales, 3))
    assert (
        ppl.log_likelihood(walk(history), trace)["log_likelihood"]["y"].shape[2]
        == (history == Y).sum()
    )


def test_a_series_as_a_prior_goes_on_at_later_dates():
    @ppl.model
    def level(day, y=None):
        day = ppl.index("day", day)
        x = ppl.prior("x", ppl.RandomWalk(ppl.prior("scale", ppl.HalfNormal(2))), dims="day")
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", x[day]), 0.3), y)

    days = pd.bdate_range("2024-01-01", periods=16)
    trace = fit(level(days[:12], Y))
    laws = walked(flat(trace["posterior"]["x"])[:, -1], flat(trace["posterior"]["scale"]), 4)
    found = ppl.predict(level(days[12:]), trace, seed=1, var_names="m")["predictions"]["m"]
    assert_conditional(flat(found), laws)
    found = ppl.predict(level(days[12:13]), trace, seed=1, var_names="m")["predictions"]["m"]
    assert_conditional(flat(found), [(m[:1], c[:1, :1]) for m, c in laws])
    with pytest.raises(ppl.ModelError, match="one step for each label"):
        ppl.predict(level(days[13:]), trace)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_new_areas_are_drawn_from_their_neighbours(kind):
    @ppl.model
    def areas(names, adjacency, area, y=None):
        ppl.dim("area", names)
        u = ppl.prior("u", ppl.ICAR(adjacency, ppl.prior("scale", ppl.HalfNormal(1))), dims="area")
        ppl.observe("y", ppl.Normal(u[ppl.index("area", area)], 1), y)

    links = np.zeros((6, 6))
    links[[0, 1, 2, 4, 4, 5], [1, 2, 3, 0, 3, 4]] = 1
    links += links.T
    trace = fit(areas(list("abcd"), kind(links[:4, :4]), list("abcdabcd"), Y[:8]))
    tree = ppl.predict(areas(list("abcdef"), kind(links), ["f"]), trace, seed=1, var_names="u")
    pairs = zip(flat(trace["posterior"]["u"]), flat(trace["posterior"]["scale"]), strict=True)
    laws = [
        (np.full(2, (u[0] + u[3]) / 2), s**2 * np.array([[0.5, 0.5], [0.5, 1.5]])) for u, s in pairs
    ]
    assert_conditional(flat(tree["predictions"]["u"])[:, 4:], laws)


def test_effects_that_sum_to_zero_serve_a_subset_and_refuse_a_new_level():
    @ppl.model
    def contrasts(g, y=None):
        g = ppl.index("g", g)
        a = ppl.prior("a", ppl.ZeroSumNormal(1), dims="g")
        ppl.observe("y", ppl.Normal(ppl.deterministic("m", a[g]), 1), y)

    trace = fit(contrasts(list("abc"), Y[:3]), 5)
    found = ppl.predict(contrasts(["b"]), trace, var_names="m")["predictions"]["m"]
    np.testing.assert_allclose(found[..., 0], trace["posterior"]["a"].sel(g="b"))
    for rows in (["d"], list("de"), list("abcd")):
        with pytest.raises(ppl.ModelError, match="joint prior"):
            ppl.predict(contrasts(rows), trace)


def test_scores_that_could_be_misread_are_explained(caplog):
    @ppl.model
    def noisy(x, y):
        true = ppl.prior("true", ppl.Normal(0, ppl.prior("s", ppl.HalfNormal(1))), shape=len(x))
        ppl.observe("x", ppl.Normal(true, 1), x)
        ppl.observe("y", ppl.Normal(true, 1), y)

    @ppl.model
    def series(y):
        ppl.observe("y", ppl.RandomWalk(ppl.prior("s", ppl.HalfNormal(1))), y)

    x, options = np.linspace(-1, 1, 5), {"draws": 5, "tune": 20, "check": False}
    trace = ppl.sample(noisy(x, -x), **options)
    ppl.log_likelihood(noisy(x, -x), trace)
    assert not caplog.text
    ppl.log_likelihood(noisy(x[:3] + 2, x[:3]), trace)
    assert "x and y share new entries of true" in caplog.text
    ppl.log_likelihood(series(x), ppl.sample(series(x), **options))
    assert "given the later ones too" in caplog.text
