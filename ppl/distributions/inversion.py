"""Random variates as expressions of uniform numbers, so that they compile to vector loops."""

import math
from collections.abc import Callable
from typing import Any

from ppl.distributions.variates import Code
from ppl.graph import Expr, ops

type Uniform = Callable[[], Expr]  # each call gives new numbers, strictly between 0 and 1


def _sine(u: Expr) -> Expr:
    """sin(π (u - 1/2)) by its series, which vectorises where libm does not."""
    x = math.pi * (u - 0.5)
    series: Any = 0.0
    for n in range(10, -1, -1):
        series = series * (x * x) + (-1) ** n / math.factorial(2 * n + 1)
    return ops.multiply(x, series)


def _normal(uniform: Uniform) -> Expr:
    """Box and Muller (1958)."""
    return ops.sqrt(-2 * ops.log(uniform())) * _sine(uniform())


def _student(uniform: Uniform, df: Expr) -> Expr:
    """Bailey (1994). A large df would lose its digits in exp(y) - 1."""
    y = -2 / df * ops.log(uniform())
    few = df.value is not None and df.value.max() < 1000
    return ops.sqrt(df * (ops.exp(y) - 1 if few else ops.expm1(y))) * _sine(uniform())


def _cauchy(u: Expr) -> Expr:
    return _sine(u) / _sine(1 - abs(u - 0.5))  # tan(π (u - 1/2))


def _laplace(u: Expr) -> Expr:
    return ops.log(2 * ops.where(u < 0.5, u, 1 - u)) * ops.where(u < 0.5, 1, -1)


# By the codes and parameters of `variates`.
FROM_UNIFORMS: dict[int, Callable[..., Expr]] = {
    Code.NORMAL: lambda u, a, b: _normal(u) * b + a,
    Code.STUDENT_T: lambda u, a, b, c: _student(u, c) * b + a,
    Code.CAUCHY: lambda u, a, b: _cauchy(u()) * b + a,
    Code.HALF_CAUCHY: lambda u, a: abs(_cauchy(u())) * a,
    Code.LAPLACE: lambda u, a, b: _laplace(u()) * b + a,
    Code.LOGISTIC: lambda u, a, b: ops.log((p := u()) / (1 - p)) * b + a,
    Code.HALF_NORMAL: lambda u, a: abs(_normal(u)) * a,
    Code.HALF_STUDENT_T: lambda u, a, b: abs(_student(u, b)) * a,
    Code.LOG_NORMAL: lambda u, a, b: ops.exp(_normal(u) * b + a),
    Code.EXPONENTIAL: lambda u, a: -ops.log(u()) / a,
    Code.UNIFORM: lambda u, a, b: u() * (b - a) + a,
    Code.BERNOULLI: lambda u, a: ops.where(u() < a, 1, 0),
    Code.DISCRETE_UNIFORM: lambda u, a, b: ops.floor(u() * (b - a + 1)) + a,
}
