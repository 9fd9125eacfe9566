"""A narrow pulse in the forcing is integrated, however it is written."""

import numpy as np
import pytest
from helpers import assert_like_numpy
from scipy.integrate import quad
from scipy.special import erf, expit

import ppl

A, W, K, END = 37.3, 0.01, 0.02, 100.0

PULSES = {
    "a cusp": lambda t: np.exp(-np.abs(t - A) / W),
    "an expit window": lambda t: expit((t - A) / W) * expit((A + 3 * W - t) / W),
    "a tanh window on a trend": lambda t: t / 9 + np.tanh((t - A) / W) - np.tanh((t - A) / W - 3),
    "an erf window": lambda t: erf((t - A) / W) - erf((t - A) / W - 3),
    "logistic by hand": lambda t: 1 / (1 + np.exp((A - t) / W)) / (1 + np.exp((t - A) / W - 3)),
    "a table": lambda t: np.interp(t, [0, A - W, A, A + W, END], [0, 0, 1, 0, 0]),
    "a product of comparisons": lambda t: 1.0 * (t > A) * (t < A + W),
    "a comparison of a product": lambda t: 1.0 * ((t - A) * (t - A - W) < 0),
    "comparisons of squares": lambda t: 1.0 * (t**2 > A**2) * (t**2 < (A + W) ** 2),
    "the crest of a wave": lambda t: 1.0 * (np.cos((t - A) / 15) > np.cos(W / 15)),
    "a bell multiplied out": lambda t: np.exp(-(t * t - 2 * A * t + A * A) / (10 * W) ** 2),
    "a flat top": lambda t: np.exp(-(((t - A) / W) ** 8)),
    "a bell in log time": lambda t: np.exp(-((np.log(t / A) * A / W) ** 2)),
    "a periodic bell": lambda t: np.exp((np.cos((t - A) / 15) - 1) * (15 / W) ** 2),
    "a power of a wave": lambda t: np.abs(np.cos((t - A) / 25)) ** 1e6,
    "a power of ten": lambda t: 10.0 ** -(((t - A) / W) ** 2),
    "a secant": lambda t: 1 / np.cosh((t - A) / W) ** 2,
    "a rational peak": lambda t: 1 / (1 + ((t - A) / W) ** 12),
    "a negative power": lambda t: (1 + ((t - A) / W) ** 2) ** -7.5,
    "a rise and a fall": lambda t: np.maximum(t - A, 0) / W * np.exp(-np.maximum(t - A, 0) / W),
    "a Hill window": lambda t: 1 / (1 + (t / A) ** 600) - 1 / (1 + (t / (A - W)) ** 600),
    "two bells in one": lambda t: np.exp(-(((t - A + 20) * (t - A) / (20 * W)) ** 2)),
}


@pytest.mark.parametrize("name", PULSES)
def test_a_narrow_pulse_is_found(name):
    def decayed(t):
        with np.errstate(all="ignore"):
            return PULSES[name](np.float64(t)) * np.exp(-K * (END - t))

    around = W * np.array([-300, -30, -3, -1, 0, 1, 3, 30, 300])
    exact = quad(decayed, 0, END, points=[*(A - 20 + around), *(A + around)], limit=500)[0]
    found = ppl.solve_ode(lambda t, y: PULSES[name](t) - K * y, 0, 0, END, rtol=1e-8)
    np.testing.assert_allclose(found, exact, rtol=2e-6)


@pytest.mark.parametrize("k", [K, 1e5])
def test_a_pulse_at_the_start_is_found_in_a_stiff_system_too(k):
    def f(t, y):
        return [t / W**2 * np.exp(-t / W) - k * y[0], k * y[0]]

    np.testing.assert_allclose(ppl.solve_ode(f, 0, [0, 0], END).sum(), 1, rtol=1e-5)


def test_a_train_of_pulses_has_a_gradient_in_its_times_and_width():
    def solution(centres, w):
        def f(t, y):
            return np.sum(expit((t - centres) / w) * expit((centres - t) / w)) / w - K * y

        return ppl.solve_ode(f, 0, 0, END, rtol=1e-10)

    def exact(centres, w):  # the logistic distribution's generating function
        return np.exp(-K * (END - centres)).sum() / np.sinc(K * w)

    assert_like_numpy(solution, np.array([11.0, 37, 64]), 0.3, oracle=exact, rtol=1e-6)


BENIGN = {
    "a decay": lambda t: np.exp(-50 * t),
    "a root from zero": lambda t: t**0.7,
    "a saturating effect": lambda t: (c := np.exp(-t / 9) - np.exp(-t / 8.999)) / (1e-5 + c),
    "a wave that has died": lambda t: np.sin(500 * t) * np.exp(-200 * t),
    "a clipped curve": lambda t: np.maximum(1 - expit(t - 9), 0),
    "a steep denominator": lambda t: 3 / (2 + np.exp(7 * (50 - t))),
    "a season": lambda t: np.exp(np.sin(t / 5)),
}


@pytest.mark.parametrize("name", BENIGN)
def test_a_plain_forcing_needs_few_steps(name):
    exact = quad(BENIGN[name], 0, END, points=[0.1, 1, 10], limit=500)[0]
    found = ppl.solve_ode(lambda t, y: BENIGN[name](t), 0, 0, END, max_steps=150)
    np.testing.assert_allclose(found, exact, rtol=2e-5)
