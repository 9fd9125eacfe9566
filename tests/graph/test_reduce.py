"""Data reduction keeps the answer and cuts the work."""

import mpmath
import numpy as np
import pytest
from scipy.special import gammaln

import ppl
from ppl.graph import evaluate, gradient, ops, total, variable, variables, walk
from ppl.graph.rewrites import rows
from ppl.graph.rewrites.data_reduction import reduced_sum

N, GROUPS = 2000, 12
rng = np.random.default_rng(0)
g, h = rng.integers(GROUPS - 2, size=N), rng.integers(3, size=N)  # two groups are empty
x, y, wide = rng.normal(size=N), rng.normal(size=N), rng.normal(size=(N, 20))
positive, counts = rng.gamma(2, size=N), rng.poisson(2, N).astype(float)
flag, dose = rng.integers(2, size=N) * 1.0, rng.integers(5, size=N) * 1.0
one_hot, gaps = np.eye(20)[g], np.where(flag == 1, y, np.nan)
m, k, s = variable("m"), variable("k"), variable("s")
a, c, t = variable("a", (GROUPS,)), variable("c", (3,)), variable("t", (GROUPS,))
b, latent = variable("b", (20,)), variable("latent", (N,))
SCALES = {s, t}


def normal(value, loc, scale):
    density = -0.5 * ((value - loc) / scale) ** 2 - np.log(scale) - 0.5 * np.log(2 * np.pi)
    return ops.where(ops.less(0, scale), density, -np.inf)


def gamma(value, alpha, scale):
    density = ops.times(alpha - 1, ops.log(value)) - value / scale - alpha * np.log(scale)
    return ops.where((alpha > 0) & (scale > 0), density - gammaln(alpha), -np.inf)


def poisson(value, rate):
    density = ops.times(value, np.log(rate)) - rate - gammaln(value + 1)
    return ops.where(rate >= 0, density, -np.inf)


def negative_binomial(value, mean, r):
    choose = gammaln(value + r) - gammaln(r) - gammaln(value + 1)
    return choose + r * np.log(r) + value * np.log(mean) - (value + r) * np.log(r + mean)


def bernoulli(value, logits):
    return value * logits - ops.softplus(logits)


def work(node):
    """The size of the largest array that is computed."""
    return max((n.size for n in walk([node]) if n.value is None), default=0)


def random_point(term, rng):
    return {
        v: rng.uniform(0.5, 2, v.shape) if v in SCALES else rng.normal(size=v.shape) / 2
        for v in variables([term])
    }


def assert_same(term, point, reduced=None):
    reduced = reduced_sum(term) if reduced is None else reduced
    assert reduced.shape == ()
    (pointwise,), (value,) = evaluate([term], point), evaluate([reduced], point)
    if not np.isfinite(pointwise).all():
        assert value == pointwise.sum()
        return
    assert value == pytest.approx(pointwise.sum(), abs=1e-11 * (1 + np.abs(pointwise).sum()))
    slopes = [evaluate(gradient(f, list(point)), point) for f in (term, reduced)]
    scale = 1 + np.abs(pointwise).sum() + max((np.abs(d).max() for d in slopes[0]), default=0)
    for expected, found in zip(*slopes, strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-11 * scale, equal_nan=False)


# Each term, and the most elements that any one operation may still compute.
CASES = {
    "gamma": (lambda: gamma(positive, s, np.exp(m)), 1),
    "gamma by group": (lambda: gamma(positive, t[g], np.exp(a)[g]), GROUPS),
    "group factor": (lambda: t[g] * (np.log(positive) - a[g]), GROUPS),
    "exposure": (lambda: poisson(counts, positive * t[g]), GROUPS),
    "mean": (lambda: normal(y, m, s), 1),
    "regression": (lambda: normal(y, m + wide[:, :3] @ c, s), 4),
    "wide regression": (lambda: normal(y, m + wide @ b, s), 21 * 20),
    "collinear": (lambda: normal(y, m + one_hot @ b + k * x + c[0] * (2 * x), s), 23 * 20),
    "intercepts": (lambda: normal(y, a[g] + k * x, s), GROUPS),
    "slopes": (lambda: normal(y, a[g] + t[g] * x + k * flag, s), GROUPS),
    "constant within groups": (lambda: normal(y, a[g] + t[g] * (g % 2), s), GROUPS),
    "wide with groups": (lambda: normal(y, a[g] + wide @ b, s), 21 * 20),
    "crossed": (lambda: normal(y, a[g] + c[h] + k * x, s), 3 * GROUPS),
    "known scale": (lambda: normal(y, a[g] + k * x, positive), GROUPS),
    "scaled known scale": (lambda: normal(y, m, s * np.sqrt(positive)), 4),
    "group scale": (lambda: normal(y, m + k * x, t[g]), 2 * GROUPS),
    "wide group scale": (lambda: normal(y, wide @ b, t[h]), 3 * 21 * 20),
    "precision": (lambda: 0.5 * (np.log(t[g]) - t[g] * (y - a[g]) ** 2), GROUPS),
    "weighted precision": (lambda: (s * positive) * (y - a[g]) ** 2, GROUPS),
    "extreme known scale": (lambda: normal(1e200 * y, m, 1e200 * positive), N),
    "lognormal": (lambda: normal(np.log(positive), m, s) - np.log(positive), 1),
    "autoregression": (lambda: normal(y[2:], m + c[0] * y[1:-1] + c[1] * y[:-2], s), 3),
    "shifted predictor": (lambda: normal(y, k * (x - m), s), 2),
    "curve with replicates": (lambda: normal(y, m * np.exp(-k * dose), s), 5),
    "table": (lambda: normal(wide, b, s), 20),
    "logistic": (lambda: bernoulli(flag, m + k * dose), 5),
    "signed logistic": (lambda: -ops.softplus((1 - 2 * flag) * (c[h] + k * dose)), 30),
    "wide logistic": (lambda: bernoulli(flag, one_hot @ b), GROUPS * 20),
    "poisson": (lambda: poisson(counts, np.exp(a[g] + k * flag)), 2 * GROUPS),
    "negative binomial": (lambda: negative_binomial(counts, np.exp(m + k * dose), s), 12),
    "bound": (lambda: ops.where((positive < 20 * s) & (-s <= positive), -np.log(s), -np.inf), 1),
    "missing": (lambda: normal(gaps, a[g], s)[flag == 1], GROUPS),
    "masked": (lambda: np.where(flag == 1, normal(gaps, m, s), k), 1),
    "zero weights": (lambda: counts * normal(y, a[g] + k * x, s), GROUPS),
    "negative weights": (lambda: -positive * normal(y, m, s), 1),
    "mixed weights": (lambda: x * normal(dose, m, s), N),
    "tempered": (lambda: t[0] * normal(y, m, s), GROUPS),
    "scalar choice": (lambda: np.where(m > 0, normal(y, m, s), gamma(positive, s, s)), 1),
    "summed by hand": (lambda: -0.5 * np.sum((y - m - k * x) ** 2) / s, 2),
    "distinct rows": (lambda: bernoulli(flag, a[np.sort(g)] + k * x), N),
    "distinct with gaps": (lambda: np.log1p((gaps - a[g]) ** 2)[flag == 1], flag.sum()),
    "latent": (lambda: normal(latent[1:], k * latent[:-1], s), N),
    "latent with gaps": (lambda: normal(gaps, latent, s)[flag == 1], N),
}


@pytest.mark.parametrize("name", CASES)
def test_same_answer_for_less_work(name):
    build, limit = CASES[name]
    term = build()
    reduced = reduced_sum(term)
    assert work(reduced) <= limit
    rng = np.random.default_rng(1)
    for _ in range(3):
        assert_same(term, random_point(term, rng), reduced)


@pytest.mark.parametrize("bad", [0.0, -1.0])
@pytest.mark.parametrize(
    "name", ["gamma", "mean", "gamma by group", "group scale", "bound", "missing", "tempered"]
)
def test_outside_the_support(name, bad):
    term = CASES[name][0]()
    point = random_point(term, np.random.default_rng(2))
    point |= {s: bad} if s in point else {t: np.where(np.arange(GROUPS) == 4, bad, 1.0)}
    assert evaluate([reduced_sum(term)], point)[0] == -np.inf


def test_a_group_without_rows_is_not_guarded():
    term = normal(y, a[g], t[g])
    point = {a: np.r_[np.zeros(GROUPS - 1), np.inf], t: np.r_[np.ones(GROUPS - 1), -1]}
    assert np.isfinite(evaluate([reduced_sum(term)], point)[0])
    assert_same(term, point)


@pytest.mark.parametrize(
    ("term", "point"),
    [
        (normal(y, m + k * x, s), {m: 0, k: np.inf, s: 1}),
        (normal(y, m, s), {m: 0, s: 1e-200}),
        (normal(y, m, np.exp(a)[g]), {m: 0, a: np.full(GROUPS, -800)}),
        (normal(np.where(g == 3, np.inf, y), m, s), {m: 0, s: 1}),
        (normal(np.where(g == 3, 1e200, y), a[g], s), {a: np.zeros(GROUPS), s: 1}),
        (gamma(positive * flag, s, t[0]), {s: 2, t: np.ones(GROUPS)}),
        (gamma(positive * flag, t[g], s), {s: 2, t: np.full(GROUPS, 2)}),
        (poisson(counts, t[g]), {t: np.arange(GROUPS)}),
        ((positive + s) * np.log(t[g]), {s: 1, t: np.arange(GROUPS)}),
    ],
)
def test_minus_infinity_stays(term, point):
    assert evaluate([total(term), reduced_sum(term)], point) == [-np.inf, -np.inf]


def test_zero_log_zero():
    term = poisson(counts * (g > 0), t[g])
    point = {t: np.arange(GROUPS)}
    assert np.isfinite(evaluate([total(term)], point)[0])
    assert_same(term, point)


def exact_squares(data, columns, coefficients, weights):
    """The weighted sum of squared residuals, and its gradient, to 50 digits."""
    with mpmath.workdps(50):
        exact = np.frompyfunc(mpmath.mpf, 1, 1)
        residual = exact(data) - exact(columns) @ exact(coefficients)
        weighted = exact(weights) * residual
        return float(weighted @ residual), (-2 * weighted @ exact(columns)).astype(float)


@pytest.mark.parametrize(
    ("offsets", "noise"),
    [
        (np.full(3, 1e9), 1.0),
        (np.array([1e9, 0, -1e9]), 1.0),
        (np.array([1e9, 0, 5]), 1e-3),
    ],
)
def test_large_offsets_lose_nothing(offsets, noise):
    data, weights = offsets[h] + noise * y, np.where(counts == 0, 1e-30, positive)
    data[counts == 0] += 1e12  # outliers of almost no weight
    at = offsets + noise / 4
    reduced = reduced_sum(weights * (data - c[h]) ** 2)
    assert work(reduced) == 3
    value, slope = evaluate([reduced, *gradient(reduced, [c])], {c: at})
    expected = exact_squares(data, np.eye(3)[h], at, weights)
    assert value == pytest.approx(expected[0], rel=1e-12)
    np.testing.assert_allclose(slope, expected[1], rtol=1e-12)


def test_large_offsets_in_a_linear_term():
    data, at = 1e9 + y, 1e9 + 0.1
    for term in ((data - m) / s, t[h] * (data - m), (data - a[g]) / s):
        point = {m: at, a: np.full(GROUPS, at), s: 1, t: np.ones(GROUPS)}
        assert evaluate([reduced_sum(term)], point)[0] == pytest.approx(sum(data - at), rel=1e-12)


@pytest.mark.parametrize(
    ("columns", "truth", "noise"),
    [
        (np.c_[np.ones(N), x, flag], [1.0, 2.0, 3.0], 1e-9),
        (np.c_[np.ones(N), 1e9 + x, flag], [-2e9, 2.0, 3.0], 1.0),
        (np.c_[np.ones(N), x, x + 1e-9 * dose], [1.0, 1e6, -1e6], 1e-3),
        (np.c_[np.ones(N), x, x], [1.0, 2.0, 3.0], 1e-6),
    ],
)
@pytest.mark.parametrize("scale", [s, t[h]])
def test_ill_conditioned_regression(columns, truth, noise, scale):
    data, truth = columns @ truth + noise * y, np.array(truth)
    reduced = reduced_sum(((data - columns @ c) / scale) ** 2)
    assert work(reduced) <= 12
    point = {c: truth, s: 1, t: np.ones(GROUPS)}
    value, slope = evaluate([reduced, *gradient(reduced, [c])], point)
    expected = exact_squares(data, columns, truth, np.ones(N))
    # What one rounding in each row's prediction can do, as in the unreduced graph.
    rounding = 4 * np.finfo(float).eps * (np.abs(columns) @ np.abs(truth)).max()
    assert abs(value - expected[0]) < 2 * np.sqrt(N) * noise * rounding
    assert (np.abs(slope - expected[1]) < 2 * rounding * np.abs(columns).sum(0)).all()


def count(node, op):
    return sum(n.size for n in walk([node]) if n.op is op)


def test_shared_work_is_done_once():
    rate = np.exp(a[np.sort(g)] + k * x)
    reduced = reduced_sum(negative_binomial(counts, rate + 1, s))
    assert count(reduced, ops.exp) == N
    assert count(reduced, ops.gammaln) == len(set(counts)) + 1


def test_each_branch_is_computed_on_its_own_rows():
    reduced = reduced_sum(np.where(flag == 1, np.sin(k * x), np.cos(k * x)))
    assert count(reduced, ops.sin) == flag.sum()
    assert count(reduced, ops.cos) == N - flag.sum()


def test_rows_are_sorted_by_group_and_softplus_stays_a_bare_sum():
    reduced = reduced_sum(bernoulli(flag, a[np.sort(g)] + k * x))
    nodes = walk([reduced])
    (index,) = [n.args[1].value for n in nodes if n.op.name == "take" and n.size == N]
    assert (np.diff(index) >= 0).all()
    assert any(n.op.name == "sum" and n.args[0].op is ops.softplus for n in nodes)


@pytest.mark.parametrize("n", [20, 50])
def test_small_data_sets_share_one_structure(n):
    def structure(seed):
        rng = np.random.default_rng(seed)
        x, y = rng.integers(4, size=n), rng.normal(size=n)
        terms = normal(y, m + k * x, s), bernoulli(rng.integers(2, size=n), m + k * x)
        return [(node.op, node.shape) for node in walk(map(reduced_sum, terms))]

    assert all(structure(seed) == structure(0) for seed in range(1, 6))


def test_a_hash_collision_merges_nothing(monkeypatch):
    monkeypatch.setattr(rows, "_hash", lambda columns: np.zeros(columns[0].size, np.uint64))
    assert_same(np.exp(k * dose), {k: 0.3})


def test_deep_shared_graphs_stay_linear():
    term = k * x[:40]
    for _ in range(1500):
        term = m * term + s * term
    reduced = reduced_sum(term)
    assert len(walk([reduced])) < 2 * len(walk([term]))
    assert_same(term, {k: 1.0, m: 0.25, s: 0.75}, reduced)


def random_term(rng, shape, depth):
    """Finite everywhere, apart from guards that sometimes fail."""

    def data(shape=shape):
        kind = rng.integers(3)
        return rng.normal(size=shape) if kind == 0 else rng.integers(-kind + 1, 2, shape) * 1.0

    def below(shape=shape):
        return random_term(rng, shape, depth - 1)

    def grouped(v):
        return v[np.resize(g if rng.random() < 0.7 else np.sort(h), shape) % v.size]

    leaves = [
        lambda: m,
        lambda: k * data(),
        lambda: data() - grouped(a),
        lambda: grouped(c),
        lambda: data(shape[-1:]) + m,
        lambda: data((*shape, 20)) @ b,
    ]
    branches = [
        lambda: below() + below(),
        lambda: below() - below(),
        lambda: below() * below(),
        lambda: -below() / (s if rng.random() < 0.5 else grouped(t)),
        lambda: below() / (1 + data() ** 2),
        lambda: data() / (1 + below() ** 2),
        lambda: ops.times(data(), below()),
        lambda: ops.times(below(), below()),
        lambda: (data() - below()) ** 2,
        lambda: (lambda u: u * np.sin(u) + u)(below()),
        lambda: np.where(data() > 0, below(), below()),
        lambda: np.where(below() > 0.1, below(), below()),
        lambda: np.broadcast_to(below((50,)), (50,))[rng.integers(40, size=shape)],
        lambda: total(np.broadcast_to(below((*shape, 2)), (*shape, 2)), [len(shape)]),
    ]
    options = branches if depth else leaves
    return options[rng.integers(len(options))]()


@pytest.mark.parametrize("shape", [(7,), (400,), (40, 10)])
def test_random_terms(shape):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        term = random_term(rng, shape, rng.integers(1, 4))
        if seed % 3 == 0:
            term = ops.where(random_term(rng, shape, 0) < 2, term, -np.inf)
        assert_same(term, random_point(term, rng))


@pytest.mark.parametrize("unit", [1e-170, 1e170])
def test_data_whose_squares_leave_the_range_of_a_float(unit):
    y = np.linspace(-1, 2, 100)

    @ppl.model
    def model():
        ppl.observe(
            "y", ppl.Normal(ppl.prior("m", ppl.Flat()), ppl.prior("s", ppl.HalfFlat())), unit * y
        )

    exact = -0.5 * np.sum((y - 1) ** 2) - 100 * np.log(unit * np.sqrt(2 * np.pi))
    assert model().logp({"m": unit, "s": unit}) == pytest.approx(exact, rel=1e-12)
