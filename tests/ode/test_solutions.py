"""Solutions and gradients against closed forms and SciPy."""

import numpy as np
import pytest
from helpers import assert_like_numpy, native
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import ppl
from ppl.graph import gradient, total, variable
from ppl.ode import methods

TIGHT = {"rtol": 1e-11, "atol": 1e-14}


def solved(build, point, weights=None):
    """The solution at a point, and the gradient of its weighted sum."""
    x = variable("x", np.shape(point))
    y = build(x)
    weights = np.random.default_rng(0).uniform(0.5, 1.5, y.shape) if weights is None else weights
    return *native([x], [y, *gradient(total(y * weights), [x])], [point]), weights


def by_scipy(f, start, point, times, method):
    """The solution and its Jacobian, from the sensitivity equations by complex steps."""
    point, steps = np.array(point), 1e-30j * np.eye(len(point))
    n = len(start(point))

    def joint(t, z):
        y, rows = z[:n], z[n:].reshape(-1, n)
        moved = [f(point + h)(t, y + 1e-30j * row) for h, row in zip(steps, rows, strict=True)]
        return np.append(f(point)(t, y), np.imag(moved) * 1e30)

    z0 = np.append(start(point), np.imag([start(point + h) for h in steps]) * 1e30)
    z = solve_ivp(joint, (0, times[-1]), z0, method, times, rtol=1e-13, atol=1e-15).y.T
    return z[:, :n], z[:, n:].reshape(len(times), -1, n)


def predators(p):
    return lambda t, z: [(p[0] - p[1] * z[1]) * z[0], (p[3] * z[0] - p[2]) * z[1]]


def robertson(p):
    def f(t, y):
        a, b, c = 0.04 * p[0] * y[0], 1e4 * p[1] * y[1] * y[2], 3e7 * p[2] * y[1] ** 2
        return [b - a, a - b - c, c]

    return f


def van_der_pol(p):
    return lambda t, y: [y[1], 200 * p[0] * (1 - y[0] ** 2) * y[1] - y[0]]


def forced(p):
    return lambda t, y: [np.sin(p[0] * t) - p[1] * y[0] / (1 + y[0] ** 2)]


SYSTEMS = {
    predators: (lambda p: p[4:], [0.55, 0.028, 0.8, 0.024, 34, 5.9], np.arange(1.0, 21), "DOP853"),
    forced: (lambda p: p[2:], [2.0, 0.7, -0.3], np.array([0.1, 3, 9]), "DOP853"),
    robertson: (lambda p: [p[3], 0, 0], [1.0] * 4, np.logspace(-3, 6, 10), "LSODA"),
    van_der_pol: (lambda p: [p[1], 0], [1.0, 2.0], np.array([50.0, 150, 200, 250]), "LSODA"),
}


@pytest.mark.parametrize("f", SYSTEMS)
def test_solutions_and_gradients_match_scipy(f):
    start, point, times, method = SYSTEMS[f]
    expected, jacobian = by_scipy(f, start, point, times, method)
    # A relaxation magnifies errors in the gradient: SciPy's own is off by 2e4 times its tolerance.
    condition = 2e4 if f is van_der_pol else 1e3
    for options, allowed in [({"rtol": 1e-6}, 2e-4), (TIGHT, 2e-8)]:
        y, slopes, weights = solved(
            lambda p, options=options: ppl.solve_ode(f(p), 0, start(p), times, **options),
            point,
            1 / np.abs(expected).max(0),
        )
        np.testing.assert_allclose(y, expected, rtol=allowed, atol=1e-13)
        exact = np.einsum("tpn,n->p", jacobian, weights)
        np.testing.assert_allclose(slopes, exact, rtol=condition * options["rtol"])


@pytest.mark.parametrize("kind", [methods.EXPLICIT, methods.IMPLICIT])
def test_each_method_and_its_estimate_have_their_order(kind):
    a, c = np.array(methods.WEIGHTS[kind]), methods.NODES[kind]
    trees = [
        [(c**0, 1)],
        [(c, 2)],
        [(c**2, 3), (a @ c, 6)],
        [(c**3, 4), (c * (a @ c), 8), (a @ c**2, 12), (a @ a @ c, 24)],
        [(c**4, 5), (c**2 * (a @ c), 10), ((a @ c) ** 2, 20), (a @ c**3, 20), (a @ a @ a @ c, 120)],
    ]
    for order, conditions in enumerate(trees[: methods.ORDERS[kind]], 1):
        for product, count in conditions:
            assert a[-1] @ product == pytest.approx(1 / count, abs=1e-13)
            assert abs(methods.ERRORS[kind] @ product) < 1e-13 or order == methods.ORDERS[kind]


def test_the_gradient_reaches_the_start_time_and_times_in_any_order():
    assert_like_numpy(
        lambda k, t0, y0, times: ppl.solve_ode(lambda t, y: -k * t * y, t0, y0, times, **TIGHT),
        *(0.7, 0.2, np.array([1.0, -2.0]), np.array([2.0, 0.5, 1.0, 0.5])),
        oracle=lambda k, t0, y0, times: np.exp(-k * (times[:, None] ** 2 - t0**2) / 2) * y0,
        rtol=1e-9,
    )


@pytest.mark.parametrize("times", [2.0, [], [3, 0, 1, 3], [[1, 2], [0.5, 1]]])
@pytest.mark.parametrize("y0", [2.0, [1, 2], np.ones((2, 3))])
def test_on_numbers_the_result_is_an_array_with_the_axes_of_times_and_state(times, y0):
    result = ppl.solve_ode(lambda t, y: -y, 0, y0, times)
    assert type(result) is np.ndarray
    expected = np.multiply.outer(np.exp(-np.array(times, float)), y0)
    np.testing.assert_allclose(result, expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize("rate", [0.3, 40.0, 1e7])
def test_a_state_at_rest_has_its_gradient(rate):
    """It shows no error, so error control alone would take steps far too long for the gradient."""
    times = np.array([1.0, 30, 200])
    y, slopes, weights = solved(
        lambda p: ppl.solve_ode(lambda t, y: rate * (p[0] - y), 0, p[1], times), [2.0, 2.0]
    )
    left = np.exp(-rate * times)
    assert (y == 2).all()
    np.testing.assert_allclose(slopes, [weights @ (1 - left), weights @ left], atol=1e-5)


def test_a_pendulum_at_rest_has_its_gradient():
    times = np.array([7.0, 40])
    _, slopes, weights = solved(
        lambda p: ppl.solve_ode(lambda t, y: [y[1], -4 * np.sin(y[0])], 0, p, times)[:, 0], [0.0, 0]
    )
    exact = [weights @ np.cos(2 * times), weights @ np.sin(2 * times) / 2]
    np.testing.assert_allclose(slopes, exact, atol=1e-3)


def absorbed(ka, ke, times):
    return ka / (ka - ke) * (np.exp(-ke * times) - np.exp(-ka * times))


@pytest.mark.parametrize("speed", [1, 1e6])
def test_subjects_side_by_side(speed):
    times = np.array([0.5, 2, 9])

    def levels(ka, ke):
        def f(t, y):
            return [-speed * ka * y[0], speed * ka * y[0] - ke * y[1]]

        return ppl.solve_ode(f, 0, [np.ones(11), np.zeros(11)], times, **TIGHT)[:, 1]

    assert_like_numpy(
        levels,
        *(np.linspace(1, 3, 11), np.linspace(0.1, 0.5, 11)),
        oracle=lambda ka, ke: absorbed(speed * ka, ke, times[:, None]),
        rtol=1e-8,
    )


def test_subjects_in_a_scan_each_have_their_own_times():
    times = np.random.default_rng(0).uniform(0, 9, (4, 3))

    def levels(ka, ke):
        def subject(_, own):
            def f(t, y):
                return [-own[0] * y[0], own[0] * y[0] - ke * y[1]]

            return None, ppl.solve_ode(f, 0, [1, 0], own[1], **TIGHT)[:, 1]

        return ppl.scan(subject, None, (ka, times))[1]

    assert_like_numpy(
        levels,
        *(np.linspace(1, 3, 4), 0.2),
        oracle=lambda ka, ke: absorbed(ka[:, None], ke, times),
        rtol=1e-8,
    )


def test_f_may_use_matrices_and_factorisations():
    rng = np.random.default_rng(0)
    a, y0 = np.eye(12) + 0.1 * rng.normal(size=(12, 12)), rng.normal(size=12)
    assert_like_numpy(
        lambda k: ppl.solve_ode(lambda t, y: -np.linalg.solve(k * a, y), 0, y0, 1.5, **TIGHT),
        0.8,
        oracle=lambda k: expm(-1.5 * np.linalg.inv(k * a)) @ y0,
        rtol=1e-8,
    )
