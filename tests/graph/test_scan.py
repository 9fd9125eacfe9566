"""Recurrences, against the same steps run by a Python loop."""

import numpy as np
import pytest
from helpers import assert_like_numpy, inputs_for, native
from scipy import special

import ppl
from ppl.graph import gradient, variable
from ppl.native import kernel

Y = np.random.default_rng(0).normal(size=41)


def loop(step, carry, xs):
    ys = []
    for x in zip(*xs, strict=True) if isinstance(xs, tuple) else xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, tuple(map(np.array, zip(*ys, strict=True))) if type(y) is tuple else np.array(ys)


def garch(scan, theta, y=Y):
    def step(variance, previous):
        variance = theta[0] + theta[1] * previous**2 + theta[2] * variance
        return variance, np.sqrt(variance)

    return scan(step, 1.0, y - theta[0])[1]


def arma(scan, theta):
    def step(error, pair):
        error = pair[1] - theta[0] - theta[1] * pair[0] - theta[2] * error
        return error, error

    return scan(step, theta[0], (Y[:-1], Y[1:]))[1]


def hidden_markov(scan, theta):
    moves = np.log(ppl.softmax(np.outer(theta, [1.0, -2.0, 0.5])))

    def step(alpha, emission):
        return ppl.logsumexp(alpha[:, None] + moves, axis=0) + emission, None

    return ppl.logsumexp(scan(step, np.zeros(3), -((Y[:, None] - theta) ** 2))[0])


def runge_kutta(scan, theta):
    def slope(u):
        return np.stack([(theta[0] - theta[1] * u[1]) * u[0], (theta[2] * u[0] - 1) * u[1]])

    def step(u, h):
        k1 = slope(u)
        k2 = slope(u + h / 2 * k1)
        k3 = slope(u + h / 2 * k2)
        u = u + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(u + h * k3))
        return u, u

    return scan(step, 1 + theta[:2], np.full(20, 0.1))[1]


def swapping(scan, theta):
    """Tuples of several shapes, with carries that trade places or are passed on unchanged."""

    def step(carry, x):
        a, b, vector = carry
        return (b, np.sin(a) + x * vector[0], vector), (a, vector * b, 2.0)

    (a, b, vector), (first, second, third) = scan(step, (theta[0], 0.5, theta), Y)
    return a - b + vector + first[:, None] * second * third[:, None]


def nested(scan, theta):
    def outer(level, row):
        last, path = scan(lambda c, x: (np.tanh(c * theta[0] + x * level), c), theta[1], row)
        return last + level * theta[2], path

    return scan(outer, theta[2], Y[:40].reshape(8, 5))[1]


def matrix_state(scan, theta):
    move = np.outer(theta, [0.3, -0.2, 0.5])
    return scan(lambda p, y: (move @ p @ move.T + y * np.eye(3), np.trace(p)), np.eye(3), Y)[1]


def filtered(scan, theta, states=2, y=Y):
    """The scaled forward algorithm, with the log likelihood summed in the carry."""
    moves = ppl.softmax(np.outer(theta[:states], [1.0, -2.0, 0.5][:states]))

    def step(carry, y):
        joint = carry[0] @ moves * np.exp(-((y - theta[:states]) ** 2))
        return (joint / joint.sum(), carry[1] + np.log(joint.sum())), joint[0] / joint.sum()

    (_, log_likelihood), chances = scan(step, (np.ones(states), 0.0), y)
    return log_likelihood + chances


def three_states(scan, theta):
    return filtered(scan, theta, 3)


def unlikely(scan, theta):
    """Eight steps together underflow, though no one step does."""
    return filtered(scan, theta, y=Y + 12)


def certain(scan, theta):
    """The first state is sure and the first y all but rules it out, so 1 - p must be exact."""

    def step(p, y):
        a, b = p * np.exp(-((y + theta[0]) ** 2) / 1.5), (1 - p) * np.exp(-((y - 6) ** 2) / 50)
        return (a * theta[2] + b * theta[1]) / (a + b), p

    return scan(step, 1.0, np.append(6, Y))[1]


def riccati(scan, theta):
    return scan(lambda p, y: (theta[0] + p * y**2 / (p + y**2), p), theta[1], Y)[1]


def unlikely_in_logs(scan, theta):
    return scan(
        lambda a, y: (np.logaddexp(a[::-1] - 1, a) - (y - theta[:2]) ** 2, a), theta[1:], Y + 12
    )[1]


def kalman(scan, theta):
    def step(carry, y):
        mean, variance = carry
        gain = variance / (variance + theta[0])
        return (mean + gain * (y - mean), variance * (1 - gain) + theta[1]), mean

    return scan(step, (theta[2], 10.0), Y)[1]


def second_order(scan, theta):
    def step(lags, x):
        new = np.where(x > 1, theta[2], theta[0] * lags[0] - lags[1] * theta[1] + x)
        return (new, lags[0]), new

    return scan(step, (theta[2], 0.0), Y)[1]


def wide(scan, theta):
    rates = np.outer(theta, [1, 0.5, 0.2, -1]).ravel()
    return scan(lambda c, x: (np.tanh(c * rates + x), c), rates, Y)[1]


def chained(scan, theta):
    return garch(scan, theta, special.expit(arma(scan, theta)))


RECURRENCES = [garch, arma, hidden_markov, runge_kutta, swapping, nested, matrix_state, chained]
RECURRENCES += [filtered, three_states, unlikely, certain, riccati, unlikely_in_logs]
RECURRENCES += [kalman, second_order, wide]


@pytest.mark.parametrize("lanes", [4, 8])
@pytest.mark.parametrize("recurrence", RECURRENCES)
def test_value_and_gradient(recurrence, lanes, monkeypatch):
    monkeypatch.setattr(kernel, "host_lanes", lambda: lanes)
    assert_like_numpy(
        lambda theta: recurrence(ppl.scan, theta),
        np.array([0.3, 0.2, 0.6]),
        oracle=lambda theta: recurrence(loop, theta),
    )


def test_code_does_not_grow_with_the_series():
    theta, lines = variable("theta", (3,)), set()
    for length in (1024, 131_072):
        density = garch(ppl.scan, theta, np.sin(np.arange(length))).sum()
        text, _ = kernel.write([theta], gradient(density, [theta]), density, [], lanes=4)
        lines.add(text.count("\n"))
    assert max(lines) < 1.1 * min(lines)


@pytest.mark.parametrize("steps", [0, 1, 2, 8, 9, 16, 17, 23, 24, 25])
def test_short_series(steps):
    assert_like_numpy(
        lambda a: ppl.scan(lambda c, x: (c * a + x, c), a, np.ones(steps))[0],
        0.7,
        oracle=lambda a: a ** (steps + 1) + sum(a**k for k in range(steps)),
    )


@pytest.mark.parametrize("odd", [0.0, np.inf, -np.inf, np.nan, 1e200])
def test_a_linear_step_keeps_the_meaning_of_infinities_and_nan(odd):
    x, series = variable("x", Y.shape), np.where(np.isin(np.arange(Y.size), [5, 6, 39]), odd, Y)
    series[3:5] = 1e-150

    def results(scan, x):
        restarted = scan(lambda c, x: (np.where(x < -0.5, 1, c + x), c), 0.0, x)[1]
        return [np.cumsum(x), np.cumprod(x), restarted]

    with np.errstate(all="ignore"):
        exact = results(loop, series)
    np.testing.assert_allclose(native([x], results(ppl.scan, x), [series]), exact, rtol=1e-12)


def test_the_step_may_index_an_unknown_by_its_data():
    codes = np.array([2, 0, 1, 1, 2])

    @ppl.model
    def model(codes):
        a = ppl.prior("a", ppl.Flat(), shape=3)
        ppl.factor("f", ppl.scan(lambda c, k: (c / 2 + a[k], None), 0.0, codes)[0])

    weights = np.bincount(codes, 0.5 ** np.arange(5)[::-1])
    np.testing.assert_allclose(model(codes).grad({"a": np.ones(3)})["a"], weights)
    with pytest.raises(ppl.ModelError, match="range from 1 to 3"):
        model(codes + 1)


@pytest.mark.parametrize(
    ("step", "xs", "message"),
    [
        (lambda c, x: c + x, Y, "must return a pair"),
        (lambda c, x: (c + x, None), np.ones((4, 2)), r"starts with shapes \[\(\)\]"),
        (lambda c, x: (c, None), (Y, Y[1:]), "one length"),
        (lambda c, x: (c, None), 5, "one length"),
    ],
)
def test_mistakes(step, xs, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.scan(step, variable("a"), xs)


def test_a_statement_inside_the_step_is_refused():
    """The step is traced once, so one draw would silently serve every time point."""

    @ppl.model
    def model():
        ppl.scan(lambda c, x: (c + ppl.prior("shock", ppl.Normal(0, 1)), c), 0.0, Y)

    with pytest.raises(ppl.ModelError, match=r"shock.*inside.*scan"):
        model()


def test_the_cost_of_a_target_counts_the_work_inside_each_step():
    steps, width = len(Y), 1000
    grid = np.linspace(0, 1, width)

    @ppl.model
    def wide_steps():
        a = ppl.prior("a", ppl.Normal(0, 1))
        last, _ = ppl.scan(lambda level, y: (np.sin(level * grid + y).mean(), None), a, Y)
        ppl.observe("y", ppl.Normal(last, 1), 0.3)

    sines = steps * width * ppl.graph.ops.sin.cost
    assert sines < wide_steps().compile().cost < 10 * sines


def test_factors_whose_product_underflows():
    factors = np.tile([1e-200, 1e-200, 1e200, 1e200], 20)
    [x] = inputs_for([factors])
    _, states = ppl.scan(lambda c, a: (c * a, c * a), 1e300, x)
    np.testing.assert_allclose(
        native([x], [states], [factors])[0], np.cumprod([1e300, *factors])[1:]
    )
