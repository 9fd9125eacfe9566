"""Random variates as expressions of uniform numbers, so that they compile to vector loops."""

import math
from collections.abc import Callable
from typing import Any

import ppl
from ppl.graph import Expr, as_expr, ops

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


# The primitive draws that have such a formula.
FORMULAS: dict[str, Callable[..., Expr]] = {
    "NORMAL": lambda uniform, loc, scale: _normal(uniform) * scale + loc,
    "UNIFORM": lambda uniform: uniform(),
    "EXPONENTIAL": lambda uniform: -ops.log(uniform()),
    "CAUCHY": lambda uniform: _cauchy(uniform()),
    "STUDENT_T": _student,
}


def from_uniforms(dist: ppl.Distribution, uniform: Uniform) -> Expr | None:
    """A draw as an expression of the numbers that `uniform()` gives, if there is a formula."""

    def draw(kind: Any, *parameters: Any, per_row: bool = False) -> Expr:
        if per_row or kind.name not in FORMULAS:
            raise NotImplementedError
        return FORMULAS[kind.name](uniform, *map(as_expr, parameters))

    try:
        return dist.recipe(draw)
    except NotImplementedError:
        return None
