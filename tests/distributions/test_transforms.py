"""Every support's map from unconstrained numbers: its range, inverse, Jacobian and gradient."""

import numpy as np
import pytest

from ppl.distributions.supports import (
    Correlation,
    CorrelationFactor,
    PositiveDefinite,
    Simplex,
    Support,
    ZeroSum,
)
from ppl.errors import ModelError
from ppl.graph import evaluate, gradient, variable
from ppl.native import Kernel

INF = np.inf
CASES = [
    (Support(), (2,)),
    (Support(0), ()),
    (Support(upper=-3), (2, 2)),
    (Support(-1, 4), (3,)),
    (Support([-INF, 1, -INF, 2], [INF, INF, 0, 5]), (2, 4)),
    *[(Simplex(), shape) for shape in [(1,), (2,), (5,), (2, 3), (20, 4)]],
    *[(CorrelationFactor(), shape) for shape in [(1, 1), (2, 2), (4, 4), (2, 3, 3), (9, 9)]],
    *[
        (base.ordered(), shape)
        for base in (Support(), Support(1), Support(upper=2), Support(-1, [[3], [4]]))
        for shape in [(2, 1), (2, 2), (2, 5)]
    ],
    *[
        (kind(), shape)
        for kind in (Correlation, PositiveDefinite)
        for shape in [(1, 1), (2, 3, 3), (5, 5)]
    ],
    *[(ZeroSum(), shape) for shape in [(2,), (5,), (2, 3)]],
    *[(ZeroSum(components=np.array([0, 1, 0, 1, 1])), shape) for shape in [(5,), (2, 5)]],
    (Support().ordered(), (3,)),
    (Support(np.zeros(3)).ordered(), (3,)),
]
each_case = pytest.mark.parametrize(("support", "shape"), CASES, ids=repr)


def free_entries(support, x):
    """The coordinates that densities are with respect to."""
    if isinstance(support, CorrelationFactor | Correlation):
        return x[(..., *np.tril_indices(x.shape[-1], -1))]
    if isinstance(support, PositiveDefinite):
        return x[(..., *np.tril_indices(x.shape[-1]))]
    return x[..., :-1] if isinstance(support, Simplex) else x


def jacobian(function, u):
    steps = 1e-6 * np.eye(u.size).reshape(u.size, *u.shape)
    return np.array([np.ravel(function(u + h) - function(u - h)) / 2e-6 for h in steps])


@each_case
def test_range_inverse_and_log_determinant(support, shape):
    u = np.random.default_rng(0).normal(size=support.free_shape(shape))
    x, log_jacobian = support.constrain(u, shape)
    assert np.shape(x) == shape
    for scale in (0, 1, 3 if isinstance(support, PositiveDefinite) else 10):  # squares lose digits
        assert np.all(support.contains(support.constrain(scale * u, shape)[0]))
    np.testing.assert_allclose(support.unconstrain(x), u, 1e-9)
    slopes = jacobian(lambda u: free_entries(support, support.constrain(u, shape)[0]), u)
    expected = np.log(np.linalg.svdvals(np.atleast_2d(slopes))).sum()
    assert np.sum(log_jacobian) == pytest.approx(expected, abs=1e-5)


@each_case
def test_native_gradient(support, shape):
    rng = np.random.default_rng(0)
    value, weights = rng.normal(size=support.free_shape(shape)), rng.normal(size=shape)

    def objective(u):
        x, log_jacobian = support.constrain(u, shape)
        return np.sum(x * weights) + np.sum(log_jacobian)

    u = variable("u", value.shape)
    found = Kernel([u], [objective(u), *gradient(objective(u), [u])])(value.ravel())[1]
    np.testing.assert_allclose(
        found, [objective(value), *jacobian(objective, value).flat], 1e-6, 1e-7
    )


def test_bounds_that_depend_on_an_unknown_and_may_be_infinite():
    a, u = variable("a"), variable("u", (2,))
    x, log_jacobian = Support(0, np.where([True, False], a, INF)).constrain(u, (2,))
    outputs = [x, log_jacobian, *gradient(x + log_jacobian, [a])]
    found = evaluate(outputs, {a: 3.0, u: np.zeros(2)})
    np.testing.assert_allclose(np.hstack(found), [1.5, 1, np.log(0.75), 0, 0.5 + 1 / 3])


def test_zero_is_a_central_point():
    np.testing.assert_allclose(Simplex().constrain(np.zeros(3), (4,))[0], 0.25)
    np.testing.assert_allclose(CorrelationFactor().constrain(np.zeros(3), (3, 3))[0], np.eye(3))
    np.testing.assert_allclose(Support().ordered().constrain(np.zeros(3), (3,))[0], [-1, 0, 1])


@pytest.mark.parametrize(
    ("support", "outside"),
    [
        (Support(0, 1), [-0.1, 1.1, np.nan]),
        (Support(), [INF, -INF, np.nan]),
        (Support(0, discrete=True), [-1, 0.5, INF]),
        (Simplex(), [[0.5, 0.6], [-0.1, 1.1], [np.nan, 1]]),
        (Support(0).ordered(), [[2, 1], [-1, 1], [1, INF]]),
        (CorrelationFactor(), [[[1, 0], [0.6, -0.8]], [[1, 0], [1, 1]], [[0.6, 0.8], [0, 1]]]),
    ],
)
def test_what_lies_outside(support, outside):
    assert support.contains(outside).tolist() == [False] * 3


@pytest.mark.parametrize("support", [Support(discrete=True), Simplex(), Support([0, 1, 2])])
def test_what_cannot_be_ordered(support):
    with pytest.raises(ModelError, match="ordered=True needs"):
        support.ordered()
