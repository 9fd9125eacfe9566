"""scipy.sparse data beside unknowns, and the sparse Cholesky factor, against dense algebra."""

import numpy as np
import pytest
from helpers import assert_like_numpy
from scipy import sparse, stats

import ppl
from ppl.dsl.deferring import containers_defer
from ppl.graph import const, scatter
from ppl.graph.functions.sparse_cholesky import SparsePattern

RNG = np.random.default_rng(0)
A, B = (sparse.random_array((6, 6), density=0.4, rng=RNG) for _ in range(2))
FORMS = [sparse.csr_array, sparse.csc_matrix, sparse.coo_array, sparse.dia_array, sparse.lil_matrix]


def lattice(side):
    path = sparse.diags_array([np.ones(side - 1)] * 2, offsets=[1, -1])
    return sparse.csr_array(sparse.kronsum(path, path))


def whole(x):
    return x.toarray() if hasattr(x, "toarray") else x


CODE = {
    "product": lambda a, b, x: a @ x,
    "dot": lambda a, b, x: a.dot(x),
    "from the left": lambda a, b, x: x @ a,
    "two columns": lambda a, b, x: a @ np.stack([x, x**2], 1),
    "two rows": lambda a, b, x: np.stack([x, x**2]) @ a,
    "scaled": lambda a, b, x: x[0] * (b - x[1] * a) / x[2],
    "scaled, then data": lambda a, b, x: (a * x[0] + b) @ np.arange(6.0),
    "data, then scaled": lambda a, b, x: np.arange(6.0) @ (a / x[0] - b),
    "squared": lambda a, b, x: (b - x[0] * a).T @ (b - x[0] * a),
    "data times it": lambda a, b, x: b @ (x[0] * a),
    "plus dense": lambda a, b, x: a + np.outer(x, x),
    "by columns": lambda a, b, x: a.multiply(x),
    "star": lambda a, b, x: a * x,  # elementwise for an array, and a product for a matrix
    "star from the left": lambda a, b, x: x * a,
    "diagonal": lambda a, b, x: (x[0] * a).diagonal(),
}


@pytest.mark.parametrize("name", CODE)
def test_sparse_code_means_what_it_does_on_numbers(name):
    for form in FORMS:

        def function(x, form=form):
            with containers_defer():
                found = whole(CODE[name](form(A), form(B), x))
            return np.asarray(found) if isinstance(found, np.matrix) else found

        assert_like_numpy(function, RNG.uniform(1, 2, 6))


@pytest.mark.parametrize("graph", [lattice(4), lattice(9), 1 - np.eye(19), lattice(2)])
def test_the_factor_and_its_solves_with_their_gradients(graph):
    n = graph.shape[0]
    links = sparse.tril(sparse.coo_array(graph) + sparse.eye_array(n)).tocoo()
    pattern = SparsePattern.of(links.row, links.col, n)
    order, places = np.argsort(pattern.position), pattern.place(links.row, links.col)
    values = np.where(links.row == links.col, n + 1, RNG.uniform(-1, 1, links.nnz))

    def ours(values, b):
        factor = pattern.cholesky(scatter([(values, places)], pattern.rows.shape))
        found = [pattern.solve(factor, b), pattern.solve(factor, b, transposed=True)]
        found += [pattern.times_transposed(factor, b), pattern.half_log_determinant(factor)[None]]
        return np.concatenate(found)

    def dense(values, b):
        lower = sparse.coo_array((values, links.coords)).toarray()
        factor = np.linalg.cholesky((lower + np.tril(lower, -1).T)[order][:, order])
        found = [np.linalg.solve(factor, b), np.linalg.solve(factor.T, b), factor.T @ b]
        return np.concatenate([*found, [np.log(np.diag(factor)).sum()]])

    assert_like_numpy(ours, values, RNG.normal(size=n), oracle=dense)
    indefinite = pattern.cholesky(scatter([(const(values - n - 0.5), places)], pattern.rows.shape))
    assert np.isnan(pattern.half_log_determinant(indefinite).value)


def test_the_order_keeps_the_factor_small():
    def entries(matrix):
        return SparsePattern.of(*matrix.nonzero(), matrix.shape[0]).rows.size

    n = 3000
    star = sparse.coo_array((np.ones(n), (np.arange(n), np.zeros(n, int))), (n, n))
    assert entries(star) == 2 * n - 1  # and n²/2 as it is numbered
    assert entries(lattice(60)) < 3600 * 60 / 3  # a band has 60 in each column
    assert SparsePattern.of(*lattice(60).nonzero(), 3600, most_products=1000) is None


W = lattice(3)
D = sparse.diags_array(W.sum(1))
PRECISIONS = {
    "CAR": lambda t, r: t * (D - r * W),
    "scaled": lambda t, r: (D - 0.5 * W) / t,
    "SAR": lambda t, r: t * (sparse.eye_array(9) - r * W / 4).T @ (sparse.eye_array(9) - r * W / 4),
}


@pytest.mark.parametrize("name", PRECISIONS)
def test_a_sparse_precision(name):
    def logp(t, r, x):
        with containers_defer():
            return ppl.MvNormal(r, precision=PRECISIONS[name](t, r)).logp(x)

    def law(t, r):
        return stats.multivariate_normal([r] * 9, np.linalg.inv(whole(PRECISIONS[name](t, r))))

    x = RNG.normal(size=(2, 9))
    assert_like_numpy(logp, 1.5, 0.6, x, oracle=lambda t, r, x: law(t, r).logpdf(x))
    dist, cov = ppl.MvNormal(0.6, precision=PRECISIONS[name](1.5, 0.6)), law(1.5, 0.6).cov
    squares = np.square(
        np.linalg.solve(np.linalg.cholesky(cov), dist.sample(RNG, (500, 9)).T - 0.6)
    )
    assert stats.kstest(squares.sum(0), stats.chi2(9).cdf).pvalue > 1e-5

    known, dense = np.arange(9) % 3 > 0, ppl.MvNormal(0.6, cov=cov)
    for method in (
        lambda d: d.given(const(x), known).logp(x[:, ~known]),
        lambda d: d.leave_one_out(const(x)),
    ):
        np.testing.assert_allclose(np.asarray(method(dist)), np.asarray(method(dense)))


@pytest.mark.parametrize(
    ("precision", "message"),
    [
        (D - 2 * W, "positive definite"),
        (D - sparse.tril(W) / 2, "symmetric"),
        (D - sparse.tril(W) / 2 - sparse.triu(W) / 4, "symmetric"),
        (-W, "positive diagonal"),
        (W[:4], r"shape \(n, n\)"),
    ],
)
def test_a_bad_precision_is_named(precision, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.MvNormal(0, precision=precision)


def test_a_model_on_sparse_data_is_the_dense_one():
    @ppl.model
    def field(design, neighbours, y):
        rho = ppl.prior("rho", ppl.Uniform(0, 1))
        x = ppl.prior(
            "x",
            ppl.MvNormal(0, precision=D.toarray() - rho * neighbours)
            if isinstance(design, np.ndarray)
            else ppl.MvNormal(0, precision=D - rho * neighbours),
        )
        ppl.observe("y", ppl.Normal(design @ x, 0.5), y)

    design, y = sparse.random_array((40, 9), density=0.2, rng=RNG), RNG.normal(size=40)
    ours, dense = field(design, W, y), field(design.toarray(), W.toarray(), y)
    x = RNG.normal(size=(3, 1))
    for a, b in zip(
        *(m.compile(centring=True).logp_and_grad(x) for m in (ours, dense)), strict=True
    ):
        np.testing.assert_allclose(a, b)
    trace = ppl.sample(ours, draws=50, tune=50, check=False, seed=0)
    assert ppl.predict(ours, trace, seed=0)["posterior_predictive"]["y"].shape == (4, 50, 40)
