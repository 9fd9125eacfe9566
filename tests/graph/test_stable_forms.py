"""Forms that users write by hand keep their value and gradient where exp overflows."""

import mpmath
import numpy as np
import pytest
from helpers import assert_like_numpy, inputs_for, native
from numpy import exp, log
from scipy import special, stats

import ppl
from ppl.graph import gradient, variables

FORMS = {
    "logistic": lambda x: exp(x[0]) / (1 + exp(x[0])),
    "its log": lambda x: log(exp(x[0]) / (exp(x[0]) + 1)),
    "its complement": lambda x: log(1 - exp(x[0]) / (1 + exp(x[0]))),
    "its mirror": lambda x: log(exp(-x[0]) / (1 + exp(-x[0]))),
    "scaled": lambda x: x[2] * exp(x[0]) / (1 + exp(x[0])),
    "growth": lambda x: x[2] / (1 + exp(-x[0])),
    "dose response": lambda x: log(1 / (1 + 10 ** (x[0] / 3))),
    "density": lambda x: log(exp(-x[0]) / (1 + exp(-x[0])) ** 2),
    "two choices": lambda x: log(exp(x[0]) / (exp(x[0]) + exp(x[1]))),
    "a baseline": lambda x: log(1 / (1 + exp(x[0]) + exp(x[1]))),
    "softmax": lambda x: log((exp(x) / exp(x).sum())[1]),
    "softmax by row": lambda x: (exp(rows(x)) / exp(rows(x)).sum(1, keepdims=True))[7, 0],
    "softmax by column": lambda x: (exp(rows(x).T) / exp(rows(x).T).sum(0)[None])[1, 7],
    "stacked": lambda x: (lambda e: e / e.sum())(np.stack([1, exp(x[0]), exp(x[1])]))[1],
    "log-sum-exp": lambda x: log(np.sum(exp(x))),
    "log-mean-exp": lambda x: log(np.mean(exp(x))),
    "two terms": lambda x: log(0.3 * exp(x[0]) + exp(x[1])),
    "mixture": lambda x: log(x[2] * exp(x[0]) + (1 - x[2]) * exp(x[1])),
    "mixture by row": lambda x: log((x[2] * exp(rows(x)[:, :2])).sum(-1))[3],
    "long mixture": lambda x: log(np.sum(x[2] * exp(rows(x)[:, :2]))),
    "complementary log-log": lambda x: log(1 - (1 - exp(-abs(x[0])))),
}


def rows(x):
    return np.linspace(0.9, 1.1, 20)[:, None] * x


@pytest.mark.parametrize("name", FORMS)
def test_against_exact_arithmetic(name, monkeypatch):
    form, [x] = FORMS[name], inputs_for([np.zeros(3)])
    outputs = [form(x), *gradient(form(x), [x])]
    assert_like_numpy(form, np.array([0.7, -1.1, 0.3]))
    monkeypatch.setitem(globals(), "exp", np.frompyfunc(mpmath.exp, 1, 1))
    monkeypatch.setitem(globals(), "log", np.frompyfunc(mpmath.log, 1, 1))
    for point in [800.0, 801.5, 0.3], [-800.0, -801.5, 0.3]:
        value, slopes = native([x], outputs, [point])
        with mpmath.workdps(400):
            at, step = np.array([*map(mpmath.mpf, point)]), mpmath.mpf(2) ** -50
            exact = form(at)
            differences = [(form(at + step * unit) - exact) / step for unit in np.eye(3)]
        expected = [float(exact), *map(float, differences)]
        np.testing.assert_allclose([value, *slopes], expected, rtol=1e-9, atol=1e-11)


def test_a_separated_logistic_regression_keeps_its_tail():
    x = np.array([-410.0, -35, 20, 520])

    @ppl.model
    def separated():
        eta = ppl.prior("b", ppl.Normal(0, 2.5)) * x
        ppl.observe("y", ppl.Bernoulli(exp(eta) / (1 + exp(eta))), x > 0)

    exact = stats.norm.logpdf(4, 0, 2.5) + special.log_expit(4 * abs(x)).sum()
    assert separated().logp({"b": 4.0}) == pytest.approx(exact)


def test_a_term_that_known_zeros_multiply_is_dropped():
    a, b = inputs_for([np.zeros(50), np.zeros(20)])
    X = np.random.default_rng(0).normal(size=(50, 20))
    assert variables([a * (1 + X @ (b * np.zeros(20)))]) == [a]
