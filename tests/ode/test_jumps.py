"""Right-hand sides that jump: no pulse is missed, and a jump's time has a gradient."""

import numpy as np
import pytest
from helpers import assert_like_numpy
from scipy.special import expit

import ppl

TIMES = np.array([1.0, 24, 30, 100])


def infused(starts, length, k, times=TIMES):
    """The solution of y' = 1 - k y during each infusion, and y' = -k y between them."""
    on, off = (np.maximum(times[:, None] - starts - delay, 0) for delay in (0, length))
    return (np.exp(-k * off) - np.exp(-k * on)).sum(1) / k


def solution(forcing, k, t0=0.0):
    return ppl.solve_ode(lambda t, y: forcing(t) - k * y, t0, 0, t0 + TIMES, rtol=1e-10)


PULSES = {
    "two comparisons": (lambda t, a, d: (t > a) & (t <= a + d), [0]),
    "a distance": (lambda t, a, d: np.where(abs(t - a - d / 2) < d / 2, 1, 0), [0]),
    "signs": (lambda t, a, d: (np.sign(t - a) - np.sign(t - a - d)) / 2, [0]),
    "a far origin": (lambda t, a, d: 1.0 * (t + 2000 >= a + 2000) - (t >= a + d), [0]),
    "a remainder": (lambda t, a, d: (t - a) % 24 < d, 24 * np.arange(5)),
    "floors": (lambda t, a, d: (t - a) // 24 - np.floor((t - a - d) / 24), 24 * np.arange(5)),
    "a list": (
        lambda t, a, d: ((t >= a + 7 * np.arange(12)) & (t < a + d + 7 * np.arange(12))).sum(),
        7 * np.arange(12),
    ),
}


@pytest.mark.parametrize("name", PULSES)
def test_a_short_pulse_is_found_and_has_a_gradient_in_its_times(name):
    forcing, offsets = PULSES[name]
    assert_like_numpy(
        lambda a, d, k: solution(lambda t: forcing(t, a, d), k),
        *(5.3, 0.01, 0.05),
        oracle=lambda a, d, k: infused(a + np.array(offsets), d, k),
        rtol=1e-7,
    )


@pytest.mark.parametrize("k", [0.2, 1e6])
@pytest.mark.parametrize("t0", [0.0, -48.0, 24e4])
def test_jumps_at_the_start_and_at_output_times(k, t0):
    found = solution(lambda t: (t % 24 > 0) & (t % 24 < 7), k, t0)
    blur = 1e-12 * (abs(t0) + 100)
    np.testing.assert_allclose(found, infused(24 * np.arange(5), 7, k), rtol=1e-7, atol=blur)


def test_a_rate_for_each_week():
    def summed(rates):
        return ppl.solve_ode(lambda t, y: -rates[np.floor(t / 7)] * y, 0, 1, TIMES, rtol=1e-10)

    days = np.clip(TIMES[:, None] - 7 * np.arange(15), 0, 7)
    rates = np.random.default_rng(0).uniform(0, 0.05, 15)
    assert_like_numpy(summed, rates, oracle=lambda rates: np.exp(-days @ rates), rtol=1e-8)


def test_a_pulse_with_corners_is_found():
    peak = solution(lambda t: np.maximum(0, 1 - abs(t - 50) / 0.01), 0)
    np.testing.assert_allclose(peak, [0, 0, 0, 0.01], rtol=1e-8)


def test_a_condition_that_is_not_linear_in_time():
    assert_like_numpy(
        lambda w, k: solution(lambda t: np.sin(w * t) > 0, k),
        *(0.4, 0.5),
        oracle=lambda w, k: infused(2 * np.pi / w * np.arange(8), np.pi / w, k),
        rtol=1e-7,
    )


def test_a_switch_on_the_state():
    def exact(k, level, y0):
        return np.minimum(y0 * np.exp(k * TIMES), level * (y0 * np.exp(k * TIMES) / level) ** 0.1)

    assert_like_numpy(
        lambda k, level, y0: ppl.solve_ode(
            lambda t, y: np.where(y < level, k, k / 10) * y, 0, y0, TIMES, rtol=1e-10
        ),
        *(0.1, 14.0, 1.0),
        oracle=exact,
        rtol=1e-7,
    )


def test_a_tank_that_drains_stays_empty():
    found = ppl.solve_ode(lambda t, y: np.where(y > 0, -0.2, 0), 0, 5, TIMES)
    np.testing.assert_allclose(found, [4.8, 0.2, 0, 0], atol=1e-9)


def test_a_guard_that_is_never_reached_does_no_harm():
    found = ppl.solve_ode(lambda t, y: np.where(y > 0, -1e4 * y, 0), 0, 1, TIMES)
    np.testing.assert_allclose(found, 0, atol=1e-11)


def test_a_steep_smooth_change_needs_no_help():
    found = solution(lambda t: expit(1e3 * (t - 27)), 0)
    np.testing.assert_allclose(found, [0, 0, 3, 73], atol=1e-7)


@pytest.mark.parametrize("width", [0.3, 1e-3])
def test_a_narrow_bell_is_found(width):
    def bell(t, centre):
        return np.exp(-0.5 * ((t - centre) / width) ** 2) / (width * np.sqrt(2 * np.pi))

    assert_like_numpy(
        lambda centre, k: solution(lambda t: bell(t, centre), k)[-1],
        *(37.0, 0.02),
        oracle=lambda centre, k: np.exp(-k * (100 - centre) + (k * width) ** 2 / 2),
        rtol=1e-6,
    )
