"""What does not reach the result must not reach its gradient, be it infinite or NaN."""

import numpy as np
import pytest
from helpers import differences, native

import ppl
from ppl.graph import evaluate, gradient, variable

GAPS = np.array([np.inf, 1.0, 0.5, 2.0])
SIZES = np.array([3.0, 0.1, 0.2, 0.3])  # the first takes 0.7 * size out of a unit interval
MATRICES = np.stack([-np.eye(4), np.eye(4) + 0.5])
root = ppl.blackbox(
    lambda x: np.where(x < 0, np.nan, abs(x) ** 0.5), lambda x: np.diag(0.5 / abs(x) ** 0.5), 2
)


def series(step, init, xs):
    return ppl.scan(lambda carry, x: (step(carry, x),) * 2, init, xs)[1]


CASES = {
    "infinite data": lambda b: np.exp(-b * GAPS),
    "a guard below exp": lambda b: np.exp(np.where(b * SIZES < 1, b * SIZES, -np.inf)),
    "a guard below logsumexp": lambda b: ppl.logsumexp(np.where(b * SIZES < 1, b**2, -np.inf)),
    "a guard that is sliced off": lambda b: np.where(b * SIZES < 1, b * SIZES, -np.inf)[1:],
    "log": lambda b: (b * np.log(1 - b * SIZES))[1:],
    "arcsin": lambda b: np.arcsin(b * SIZES)[1:],
    "arccos": lambda b: np.arccos(b * SIZES)[1:],
    "arctanh": lambda b: (b * np.arctanh(b * SIZES))[1:],
    "arccosh": lambda b: np.arccosh(b / SIZES)[1:],
    "arctan2": lambda b: np.arctan2(b - 0.7 + np.arange(4), b * np.arange(4))[1:],
    "fmod": lambda b: (b * np.fmod(b, np.arange(4)))[1:],
    "cholesky": lambda b: (np.linalg.cholesky(b * MATRICES) ** 2)[1],
    "blackbox": lambda b: (b * root(b * np.array([-1.0, 1.0])))[1:],
    "an infinite gap in a scan": lambda b: series(lambda c, t: np.exp(-b * t) * (c + 1), 0.0, GAPS),
    "an infinite start": lambda b: series(lambda c, x: np.logaddexp(b * c, x), -np.inf, SIZES),
    "an infinite running sum": lambda b: np.exp(-b * np.cumsum(GAPS[::-1] * b)),
    "a quotient in a scan": lambda b: ppl.scan(lambda c, x: (c + x, b / c), 0.0, SIZES)[1][1:],
    "a last carry that divides by zero": lambda b: ppl.scan(
        lambda c, x: ((c + b) / x, c), 1.0, np.arange(30.0)[::-1]
    )[1],
    "arcsin in a scan": lambda b: series(lambda c, x: np.arcsin(b * x), 0.0, SIZES)[1:],
}


@pytest.mark.parametrize("name", CASES)
def test_unused_infinities_and_nans_leave_the_gradient_alone(name):
    b, at = variable("b"), np.array(0.7)
    output = CASES[name](b).sum()
    (expected,) = differences(lambda value: evaluate([output], {b: value})[0], at[None])
    assert np.isfinite(expected)
    slopes = gradient(output, [b])
    np.testing.assert_allclose(evaluate(slopes, {b: at})[0], expected, rtol=1e-6)
    np.testing.assert_allclose(native([b], slopes, [at])[0], expected, rtol=1e-6)
