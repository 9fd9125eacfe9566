"""Eigenvalues and the matrix exponential, against NumPy and SciPy."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from helpers import assert_like_numpy, native

import ppl
from ppl.graph import evaluate, gradient, total, variable


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def both_ways(outputs, x, value):
    return evaluate(outputs, {x: value}), native([x], outputs, [value])


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 4, 4), (9, 9)])
@pytest.mark.parametrize("triangle", "LU")
def test_eigenvalues_and_vectors_read_one_triangle(shape, triangle):
    assert_like_numpy(lambda a: np.linalg.eigvalsh(a, triangle), random(*shape))
    assert_like_numpy(lambda a: np.linalg.eigh(a, UPLO=triangle).eigenvalues, random(*shape))
    assert_like_numpy(lambda a: np.linalg.eigh(a, triangle)[1] ** 2, random(*shape), rtol=1e-9)


def rotated(values):
    q = np.linalg.qr(random(len(values), len(values)))[0]
    return (q * values) @ q.T


REPEATED = [np.eye(4), np.zeros((3, 3)), rotated([-1, -1, 2, 2, 2]), rotated([0.5, 0.5 + 1e-13, 3])]


@pytest.mark.parametrize("a", REPEATED)
def test_a_matrix_function_has_its_gradient_at_repeated_eigenvalues(a):
    x, weights = variable("x", a.shape), random(*a.shape)
    values, vectors = np.linalg.eigh((x + x.T) / 2)
    result = (vectors * np.exp(values)) @ vectors.T
    exact = scipy.linalg.expm_frechet(a, (weights + weights.T) / 2)
    for found in both_ways([result, *gradient(total(result * weights), [x])], x, a):
        np.testing.assert_allclose(found[0], exact[0], atol=1e-6)
        np.testing.assert_allclose(found[1], exact[1], atol=1e-5)


def test_eigenvalues_alone_are_exact_where_they_repeat():
    assert_like_numpy(lambda a: np.log(np.linalg.eigvalsh(a)).sum(), rotated([2, 2, 2, 5]))


def test_a_kronecker_density_whose_factors_are_the_identity_and_nearly_singular():
    y, gaps = random(3, 14), np.subtract.outer(*[np.linspace(0, 1, 14)] * 2)

    def factors(root, width):
        return root @ root.T, np.exp(-width * gaps**2) + 1e-8 * np.eye(14)

    def by_eigenvalues(root, width):
        (r, rows), (c, columns) = map(np.linalg.eigh, factors(root, width))
        variance = np.outer(r, c) + 0.3
        return ((rows.T @ y @ columns) ** 2 / variance + np.log(variance)).sum()

    def dense(root, width):
        cov = np.kron(*factors(root, width)) + 0.3 * np.eye(y.size)
        return y.ravel() @ np.linalg.solve(cov, y.ravel()) + np.linalg.slogdet(cov)[1]

    assert_like_numpy(by_eigenvalues, np.eye(3), 0.7, oracle=dense, rtol=1e-7)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (2, 3, 3, 3), (8, 8)])
@pytest.mark.parametrize("scale", [0, 0.05, 2])
def test_expm(shape, scale):
    assert_like_numpy(ppl.expm, scale * random(*shape), oracle=scipy.linalg.expm)


HARD = [
    [[1, 1e8], [0, -1]],
    [[-49, 24], [-64, 31]],
    [[-1e4, 1e4, 0], [0, -1e-2, 1e-2], [0, 0, 0]],
    [[-60, 60], [0, -70]],
    [[0, 50], [-50, 0]],
    [[0, 1e9], [0, 0]],
]


@pytest.mark.parametrize("a", HARD)
@pytest.mark.parametrize("weight", [1e-30, 1e30])
def test_expm_keeps_small_entries_and_badly_scaled_adjoints(a, weight):
    a = np.array(a, float)
    x, weights = variable("x", a.shape), random(*a.shape)
    result = ppl.expm(x)
    value, slope = native([x], [result, *gradient(total(result * (weight * weights)), [x])], [a])
    np.testing.assert_allclose(value, scipy.linalg.expm(a), rtol=1e-10)
    with mpmath.workdps(60):
        block = mpmath.matrix(np.block([[a.T, weights], [0 * a, a.T]]))
        exact = np.array(mpmath.expm(block).tolist(), float)[: len(a), len(a) :]
    np.testing.assert_allclose(slope / weight, exact, rtol=1e-8)


@pytest.mark.parametrize("function", [ppl.expm, np.linalg.eigvalsh, lambda a: np.linalg.eigh(a)[1]])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_spoils_only_its_own_result(function, bad):
    a, x = random(2, 3, 3), variable("x", (2, 3, 3))
    a[0, 2, 0] = bad
    result = function(x)
    for value, slope in both_ways([result, *gradient(total(result[1]), [x])], x, a):
        assert np.isnan(value[0]).all() and np.isfinite(value[1]).all()
        assert not slope[0].any() and np.isfinite(slope).all()


def test_expm_of_numbers_is_an_array():
    np.testing.assert_allclose(
        ppl.expm([[0, 2], [0, 0]]), np.array([[1.0, 2], [0, 1]]), strict=True
    )


@pytest.mark.parametrize("function", [ppl.expm, np.linalg.eigh, np.linalg.eigvalsh])
def test_a_matrix_must_be_square(function):
    with pytest.raises(ppl.ModelError, match=r"shape \(2, 3\), where a square matrix"):
        function(variable("x", (2, 3)))
