"""Linear algebra on unknowns: against NumPy and finite differences, evaluated and compiled."""

import numpy as np
import pytest

from ppl.errors import ModelError
from ppl.graph import evaluate, gradient, variable
from ppl.graph.functions import linalg
from ppl.native import Kernel

la = np.linalg


def swap(a):
    return np.swapaxes(a, -1, -2)


def spd(a):
    return (a + swap(a)) / 2 + (2 + a.shape[-1]) * np.eye(a.shape[-1])


def inverse_by_cholesky(a):
    return la.inv(a) if isinstance(a, np.ndarray) else linalg.cholesky_inverse(la.cholesky(a))


def substitution(a, b):
    return la.solve(np.tril(a), b) if isinstance(a, np.ndarray) else linalg.solve_triangular(a, b)


FUNCTIONS = {
    "substitution for a stack": lambda a, b: substitution(spd(a), np.stack([b, b**2])[:, None]),
    "cholesky": lambda a, b: la.cholesky(spd(a)),
    "upper cholesky": lambda a, b: la.cholesky(spd(a), upper=True),
    "cholesky inverse": lambda a, b: inverse_by_cholesky(spd(a)),
    "solve": lambda a, b: la.solve(a, b),
    "solve vector": lambda a, b: la.solve(a, b[:, 0]),
    "solve triangle": lambda a, b: la.solve(la.cholesky(spd(a)), b),
    "solve triangle vector": lambda a, b: la.solve(la.cholesky(spd(a)), b[:, 0]),
    "inv": lambda a, b: la.inv(a),
    "inv triangle": lambda a, b: la.inv(la.cholesky(spd(a))),
    "slogdet": lambda a, b: la.slogdet(a).logabsdet * la.slogdet(a)[0],
    "det": lambda a, b: la.det(a / np.sqrt(a.shape[-1])),
    "product": lambda a, b: a @ b,
    "product by a stack": lambda a, b: b.T @ a,
    "product with data": lambda a, b: np.arange(3.0 * len(b)).reshape(3, -1) @ a @ b[:, 0],
}


@pytest.mark.parametrize(
    "shape", [(1, 1), (3, 3), (2, 2, 2), (6, 6), (3, 11, 11), (2, 33, 33), (2, 65, 65)]
)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_gradient(name, shape):
    rng, function = np.random.default_rng(0), FUNCTIONS[name]
    values = [rng.normal(size=shape), rng.normal(size=(shape[-1], 5))]
    inputs = [variable(name, value.shape) for name, value in zip("ab", values, strict=True)]
    result, expected = function(*inputs), function(*values)
    assert result.shape == np.shape(expected)
    weights = rng.normal(size=result.shape)
    outputs = [result, *gradient(result * weights, inputs)]
    found, *slopes = evaluate(outputs, dict(zip(inputs, values, strict=True)))
    np.testing.assert_allclose(found, expected, 1e-9, 1e-12)

    for i, slope in enumerate(slopes):
        step = [1e-7 * rng.normal(size=v.shape) * (i == j) for j, v in enumerate(values)]
        up, down = (function(values[0] + s * step[0], values[1] + s * step[1]) for s in (1, -1))
        change = ((up - down) * weights).sum() / 2
        assert (slope * step[i]).sum() == pytest.approx(change, rel=1e-5, abs=1e-13)

    point = np.concatenate([value.ravel() for value in values])
    native = Kernel(inputs, outputs)(np.stack([2 * point, point]))[1][1]  # on a used workspace
    flat = np.concatenate([np.ravel(x) for x in (found, *slopes)])
    np.testing.assert_allclose(native, flat, 1e-8, 1e-11)


@pytest.mark.parametrize("shape", [(6, 6), (2, 20, 20)])
def test_a_factor_has_second_derivatives(shape):
    rng, a = np.random.default_rng(0), variable("a", shape)
    value, weights, step = rng.normal(size=(3, *shape))
    [slope] = gradient(np.sin(la.cholesky(spd(a))), [a])
    [bend] = evaluate(gradient(slope * weights, [a]), {a: value})
    up, down = (evaluate([slope], {a: value + x * step})[0] for x in (1e-6, -1e-6))
    assert (bend * step).sum() == pytest.approx(((up - down) * weights).sum() / 2e-6, rel=1e-6)


def both_ways(a, outputs, value):
    numpy = np.concatenate([x.ravel() for x in evaluate(outputs, {a: value})])
    return numpy, Kernel([a], outputs)(value.ravel())[1]


@pytest.mark.parametrize("n", [2, 6, 33, 65])
@pytest.mark.parametrize("entry", [(0, 0), (-1, -1), (-1, 0)])
@pytest.mark.parametrize("bad", [-9.0, np.nan, np.inf])
def test_a_matrix_with_no_factor_gives_nan_and_spares_its_neighbour(n, entry, bad):
    a, value = variable("a", (2, n, n)), np.stack([np.eye(n), np.eye(n)])
    value[0][entry] = value[0].T[entry] = bad
    factor = la.cholesky(a)
    for result in both_ways(a, [factor, *gradient(factor[1], [a])], value):
        factors, slopes = result.reshape(2, 2, n, n)
        assert np.isnan(factors[0]).all()
        np.testing.assert_array_equal(factors[1], np.eye(n))
        assert not slopes[0].any()


@pytest.mark.parametrize("n", [2, 6, 33, 65])
def test_asymmetric_and_singular_matrices(n):
    a = variable("a", (n, n))
    for result in both_ways(a, [la.cholesky(a)], np.eye(n) + 0.1 * np.eye(n, k=1)):
        assert np.isnan(result).all()
    for result in both_ways(a, [*la.slogdet(a), la.det(a), la.inv(a)], np.ones((n, n))):
        assert list(result[:3]) == [0, -np.inf, 0]
        assert np.isnan(result[3:]).all()


def test_unused_rows_of_data_stay_out_of_a_large_products_gradient():
    data, b = np.ones((40, 6)), variable("b", (6, 5))
    data[0] = np.nan
    for result in both_ways(b, gradient((data @ b)[1:], [b]), np.ones(b.shape)):
        np.testing.assert_array_equal(result, 39)


def test_shapes_are_checked():
    with pytest.raises(ModelError, match="square"):
        la.cholesky(variable("a", (2, 3)))
    with pytest.raises(ModelError, match=r"\(3, 3\) and \(2,\)"):
        la.solve(variable("a", (3, 3)), np.ones(2))
