"""Series, effects that sum to zero and precision matrices, against their dense covariances."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_like_numpy
from scipy import linalg, sparse, stats

import ppl
from ppl.graph import const, evaluate, variable

N = 7
TIMES = np.linspace(0.5, 2, N)
PATH = np.eye(N, k=1) + np.eye(N, k=-1)
PARTS = np.zeros((N, N))  # two components, interleaved, with weights
PARTS[[0, 2, 0, 1, 3, 5], [2, 4, 4, 3, 5, 6]] = [1, 2, 0.5, 1, 3, 1]
PARTS += PARTS.T
START = np.array([[2.0, 0.5], [0.5, 1]])


def series(coefficients, scale, first):
    """The covariance of a series, given that of its first values."""
    p = len(coefficients)
    lags = sum(c * np.eye(N, k=-1 - j) for j, c in enumerate(coefficients))
    lags[:p] = 0
    inverse = np.linalg.inv(np.eye(N) - lags)
    return inverse @ linalg.block_diag(first, np.diag((scale * np.ones(N))[p:] ** 2)) @ inverse.T


def stationary(coefficients, scale):
    p = len(coefficients)
    companion = np.vstack([coefficients, np.eye(p)[:-1]])
    first = linalg.solve_discrete_lyapunov(companion, np.diag(np.eye(p)[0]) * scale**2)
    return series(coefficients, scale, first)


def intrinsic(adjacency):
    return np.linalg.pinv(np.diag(adjacency.sum(1)) - adjacency, hermitian=True)


# A distribution as a function of a scale, its mean, and its covariance at that scale.
CASES = {
    "zero sum": (ppl.ZeroSumNormal, 0, lambda s: s**2 * (np.eye(N) - 1 / N)),
    "path": (lambda s: ppl.ICAR(PATH, s), 0, lambda s: s**2 * intrinsic(PATH)),
    "parts": (
        lambda s: ppl.ICAR(sparse.coo_matrix(PARTS), s),
        0,
        lambda s: s**2 * intrinsic(PARTS),
    ),
    "walk": (
        lambda s: ppl.RandomWalk(s, start=ppl.Normal(3, 2)),
        3,
        lambda s: 4 + s**2 * np.minimum.outer(np.arange(N), np.arange(N)),
    ),
    "uneven walk": (
        lambda s: ppl.RandomWalk(s * TIMES, start=ppl.Normal(0, 2)),
        0,
        lambda s: series([1], s * TIMES, 4),
    ),
    "AR(1)": (
        lambda s: ppl.AR(0.6 * s, s, TIMES),
        TIMES,
        lambda s: linalg.toeplitz((0.6 * s) ** np.arange(N)) * s**2 / (1 - 0.36 * s**2),
    ),
    "AR(3)": (
        lambda s: ppl.AR(s * np.array([0.9, -0.5, 0.2]), s, 1),
        1,
        lambda s: stationary(s * np.array([0.9, -0.5, 0.2]), s),
    ),
    "explosive": (
        lambda s: ppl.AR(1.2, s, 1, start=ppl.Normal(2, 3)),
        1 + 1.2 ** np.arange(N),
        lambda s: series([1.2], s, 9),
    ),
    "AR(2), each": (
        lambda s: ppl.AR([1, 0.3], s, start=ppl.Normal(0, s * np.array([1, 2]))),
        0,
        lambda s: series([1, 0.3], s, s**2 * np.diag([1, 4])),
    ),
    "AR(2), jointly": (
        lambda s: ppl.AR([1, 0.3], s, start=ppl.MvNormal(0, cov=START)),
        0,
        lambda s: series([1, 0.3], s, START),
    ),
    "precision": (
        lambda s: ppl.MvNormal(TIMES, precision=(3 * np.eye(N) - PATH) / np.expand_dims(s, -1)),
        TIMES,
        lambda s: s * np.linalg.inv(3 * np.eye(N) - PATH),
    ),
}
each_case = pytest.mark.parametrize(("make", "mean", "cov"), CASES.values(), ids=CASES)
SCALES = np.array([0.7, 1.3])


@each_case
def test_density_of_one_and_of_a_batch(make, mean, cov):
    laws = [
        stats.multivariate_normal(mean * np.ones(N), cov(s), allow_singular=True) for s in SCALES
    ]
    x = pickle.loads(pickle.dumps(make(1.0))).sample(np.random.default_rng(0), (3, 2, N))
    expected = np.stack([law.logpdf(x[:, k]) for k, law in enumerate(laws)], -1)
    np.testing.assert_allclose(make(SCALES[0]).logp(x[0, 0]), expected[0, 0], 1e-10, strict=True)
    batch = make(SCALES[:, None])
    np.testing.assert_allclose(batch.logp(x), expected, 1e-10, strict=True)
    np.testing.assert_allclose(batch.select((3, 2), np.array([1])).logp(x[0, 1:]), expected[0, 1:])


@each_case
def test_gradient_and_an_invalid_scale(make, mean, cov):
    support, scale = make(1.0).support, variable("scale", (2, 1))
    u = np.random.default_rng(0).normal(size=support.free_shape((2, N)))
    assert_like_numpy(
        lambda s, u: make(s).logp(support.constrain(u, (2, N))[0]), SCALES[:, None], u
    )
    logp = make(scale).logp(support.constrain(u, (2, N))[0])
    assert (evaluate([logp], {scale: np.array([[1.0], [-1]])})[0] > -np.inf).tolist() == [
        True,
        False,
    ]


@each_case
def test_prior_draws_use_each_draws_own_scale(make, mean, cov):
    @ppl.model
    def prior():
        ppl.prior("x", make(0.7 + 0.6 * ppl.prior("k", ppl.Bernoulli(0.5))), shape=(2, N))

    draws = ppl.sample_prior(prior(), draws=8000, seed=0).prior
    for k, scale in enumerate(SCALES):
        x, truth = draws.x.values[draws.k.values == k].reshape(-1, N) - mean, cov(scale)
        assert np.all(make(scale).support.contains(x))
        error = np.sqrt((truth**2 + np.outer(np.diag(truth), np.diag(truth))) / len(x))
        assert (abs(x.T @ x / len(x) - truth) < 4.5 * error).all()


@pytest.mark.parametrize("name", ["parts", "AR(3)", "precision"])
def test_the_posterior_under_normal_noise(name):
    make, mean, cov = CASES[name]
    y = np.sin(np.arange(N))

    @ppl.model
    def noisy():
        ppl.observe("y", ppl.Normal(ppl.prior("x", make(1.0), shape=N), 1), y)

    gain = cov(1.0) @ np.linalg.inv(cov(1.0) + np.eye(N))
    x = ppl.sample(noisy(), seed=0, progress=False).posterior.x.values.reshape(-1, N)
    sd = np.sqrt(np.diag(gain))
    assert (abs(x.mean(0) - mean - gain @ (y - mean)) < 4.5 * sd / np.sqrt(1000)).all()
    np.testing.assert_allclose(x.std(0), sd, rtol=4.5 / np.sqrt(2 * 1000))


SERIES = ["uneven walk", "AR(1)", "AR(3)", "explosive", "AR(2), jointly"]


@pytest.mark.parametrize("name", SERIES)
@pytest.mark.parametrize("pattern", ["1111000", "1111110"])
def test_a_forecast_is_the_conditional_of_the_whole_series(name, pattern):
    make, mean, cov = CASES[name]
    known, x, rng = np.array([*pattern]) == "1", np.cos(np.arange(N)), np.random.default_rng(0)
    dist, mean, cov = make(SCALES[:, None]), mean * np.ones(N), cov(SCALES[1])
    gain = cov[~known][:, known] @ np.linalg.inv(cov[known][:, known])
    centre = mean[~known] + gain @ (x - mean)[known]
    spread = cov[~known][:, ~known] - gain @ cov[known][:, ~known]
    given = dist.given(const(np.where(known, x, np.nan)), known)
    expected = stats.multivariate_normal(centre, spread).logpdf(x[~known])
    assert given.logp(x[~known])[1] == pytest.approx(expected)
    errors = given.sample(rng, (4000, 2, len(centre)))[:, 1] - centre
    distances = (errors @ np.linalg.inv(spread) * errors).sum(-1)
    assert stats.kstest(distances, stats.chi2(len(centre)).cdf).pvalue > 1e-4
    assert dist.marginal(known).logp(x[known])[1] == pytest.approx(dist.logp(x)[1] - expected)
    assert dist.marginal(known[::-1]) is None


@pytest.mark.parametrize("name", SERIES)
def test_each_entry_of_a_series_given_all_the_others(name):
    make, mean, cov = CASES[name]
    x, precision = np.cos(np.arange(N)), np.linalg.inv(cov(0.7))
    variance = 1 / np.diag(precision)
    expected = stats.norm(0, variance**0.5).logpdf(precision @ (x - mean) * variance)
    np.testing.assert_allclose(make(0.7).leave_one_out(const(x)), expected)


def test_a_walk_with_no_start_has_the_density_of_its_steps():
    walk = ppl.RandomWalk(2)
    assert not walk.proper
    assert walk.logp(1e3 + TIMES) == pytest.approx(stats.norm(0, 2).logpdf(np.diff(TIMES)).sum())


def test_a_series_that_is_not_stationary_is_impossible_without_a_start():
    c = variable("c", (2,))
    logp = ppl.AR(c, 1).logp(TIMES)
    for values, stable in [
        ([1.5, -0.6], True),
        ([0.6, 0.5], False),
        ([0, -1], False),
        ([3, 2], False),
    ]:
        found = evaluate([logp], {c: np.array(values, float)})[0]
        assert np.isfinite(found) if stable else found == -np.inf


def test_fifty_thousand_areas_stay_in_their_support():
    n = 50_000
    ring = sparse.eye_array(n, k=1) + sparse.eye_array(n, k=n - 1)
    dist, u = ppl.ICAR(ring + ring.T, 1), np.random.default_rng(0).normal(size=n - 1)
    for free in (0 * u, 1e-9 * u, 1e9 * (u + 1)):
        assert np.isfinite(dist.logp(dist.support.constrain(free, (n,))[0]))
    assert dist.logp(np.zeros(n)) == pytest.approx(np.log(n) - (n - 1) / 2 * np.log(2 * np.pi))
    assert dist.logp(np.eye(1, n)[0]) == -np.inf


def declared(dist, data=None, **options):
    verb = ppl.prior if data is None else lambda *args: ppl.observe(*args, data)
    return ppl.model(lambda: verb("x", dist, **options))()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ppl.ICAR(np.triu(PATH), 1), r"symmetric, but \[0, 1\] is 1 and \[1, 0\] is 0"),
        (lambda: ppl.ICAR(linalg.block_diag(PATH, 1), 1), "Area 7 has no neighbours"),
        (lambda: ppl.ICAR(-PATH, 1), r"adjacency\[0, 1\] is -1"),
        (lambda: ppl.ICAR(np.where(PATH, 1, np.nan), 1), r"adjacency\[0, 0\] is nan"),
        (lambda: ppl.ICAR([[0, 1], [1, 2], [2, 3]], 1), "From pairs of neighbours"),
        (lambda: ppl.ICAR(PATH * variable("w"), 1), "depends on an unknown"),
        (lambda: ppl.ZeroSumNormal([1, 2]), r"scale\[:, None\]"),
        (lambda: ppl.AR(1, 1), "stationary series, unless it has a start="),
        (lambda: ppl.AR([0.6, 0.5], 1), "stationary"),
        (lambda: ppl.AR([0.1, 0.2], 1, start=ppl.Normal(np.zeros(3), 1)), "first 2"),
        (lambda: ppl.RandomWalk(1).given(const(TIMES), TIMES != 1), "only at its end"),
        (lambda: ppl.RandomWalk(1, start=0), r"start=ppl.Normal\(c, scale\)"),
        (lambda: ppl.RandomWalk(1, start=ppl.HalfNormal(1)), "whole real line"),
        (lambda: ppl.RandomWalk(1).sample(np.random.default_rng(0), N), "improper"),
        (lambda: ppl.MvNormal(0, precision=PATH), "symmetric and positive definite"),
        (lambda: declared(ppl.RandomWalk(1)), "shape= or dims="),
        (lambda: declared(ppl.ZeroSumNormal(1)), "shape= or dims="),
        (lambda: declared(ppl.RandomWalk([1, 2]), shape=(2, N)), r"scale\[:, None\]"),
        (lambda: declared(ppl.ICAR(PATH, 1), shape=N + 1), r"has shape \(7,\)"),
        (lambda: declared(ppl.ZeroSumNormal(1), TIMES), "Subtract its mean"),
    ],
)
def test_mistakes(build, message):
    with pytest.raises(ppl.ModelError, match=message):
        build()


FIELDS = {
    "adjacency": lambda links: ppl.ICAR(links, 1),
    "precision": lambda links: ppl.MvNormal(0, precision=3 * sparse.eye_array(N) - links),
    "covariance": lambda links: ppl.MvNormal(np.zeros(N), cov=3 * np.eye(N) + links),
}
LETTERS, NUMBERED = list("abcdefg"), [f"r{i}" for i in range(5, 5 + N)]


def on_a_map(field="adjacency", declared=None):
    @ppl.model
    def areas(area, links, y):
        if declared:
            ppl.dim("area", declared)
        area = ppl.index("area", area)
        u = ppl.prior("u", FIELDS[field](links), dims="area")
        ppl.observe("y", ppl.Normal(ppl.deterministic("mean", u[area]), 1), y)

    return areas


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("labels", [NUMBERED, sorted(NUMBERED), LETTERS[::-1]])
def test_a_matrix_without_labels_is_not_paired_with_labels_that_were_sorted(field, kind, labels):
    with pytest.raises(ppl.ModelError, match=r"links has no labels.*ppl.dim\('area', labels\)"):
        on_a_map(field)(labels, kind(PATH), TIMES)
    assert list(on_a_map(field, labels)(labels, kind(PATH), TIMES).coords["area"].values) == labels


def test_a_matrix_from_outside_the_function_needs_a_known_order_too():
    with pytest.raises(ppl.ModelError, match="PATH has no labels"):
        ppl.model(lambda: ppl.prior("u", ppl.ICAR(PATH, 1))[ppl.index("area", NUMBERED)])()


@pytest.mark.parametrize(
    ("labels", "links"),
    [
        (LETTERS * 2, PATH),
        (np.arange(N)[::-1], PATH),
        (pd.Categorical(NUMBERED[::-1], NUMBERED), PATH),
        (LETTERS[::-1], pd.DataFrame(PATH, LETTERS, LETTERS)),
        (NUMBERED, 1 - np.eye(N)),
    ],
)
def test_a_matrix_whose_order_is_plain_is_accepted(labels, links):
    assert on_a_map()(labels, links, np.zeros(len(labels))).unknowns["u"].shape == (N,)


def test_rows_to_predict_on_a_map_may_come_in_any_order():
    areas = on_a_map()
    trace = ppl.sample(areas(LETTERS, PATH, TIMES), draws=5, tune=5, seed=1, check=False)
    found = ppl.predict(areas(LETTERS[::-1], PATH, None), trace, var_names="mean")
    np.testing.assert_allclose(found["predictions"]["mean"], trace["posterior"]["u"][..., ::-1])
