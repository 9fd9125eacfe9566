"""The elementwise operations, one row each: NumPy meaning, native code, derivatives.

A row is found by NumPy and SciPy under its name. Truth values are 0.0 and 1.0.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.graph.expr import NUMPY, Expr, Op, as_expr, linear_in

type Pullback = Callable[..., Expr] | None

INLINE_COST = 20  # of an exponential or a logarithm, which are vectorised
LIBRARY_COSTS = {"libm": 100, "scipy": 150}  # of a call for each element


def elementwise(
    name: str,
    native: Any,
    *pullbacks: Pullback,
    evaluate: Any = None,
    expand: Any = None,
    **facts: Any,
) -> Op:
    """Add a row. A pullback maps (adjoint, result, *arguments) to one argument's adjoint.

    None stands for a zero derivative. Without `evaluate`, the meaning is the function of this
    name in NumPy or scipy.special. Without a `cost` among the `facts`, it is its library's.
    """

    def run(node: Expr, *values: Any) -> Any:
        function = evaluate or getattr(np, name, None)
        return (function or getattr(importlib.import_module("scipy.special"), name))(*values)

    def gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr | None]:
        return [
            pullback(adjoint, node, *node.args) if want and pullback else None
            for pullback, want in zip(pullbacks, wanted, strict=True)
        ]

    facts.setdefault("cost", LIBRARY_COSTS.get(str(native).partition(".")[0], 1))
    op = NUMPY[name] = Op(name, run, gradient, native, expand, elementwise=True, **facts)
    return op


def slope(partial: Callable[..., Any]) -> Pullback:
    """The pullback for a partial derivative, given as a function of (result, *arguments)."""

    def rule(adjoint: Expr, *rest: Expr) -> Expr:
        found = as_expr(partial(*rest))
        return found if adjoint is as_expr(1.0) else times(adjoint, found)  # no copy of data

    return rule


def _same(adjoint: Expr, *_: Expr) -> Expr:
    return adjoint


def _opposite(adjoint: Expr, *_: Expr) -> Expr:
    return -adjoint


# Rows that derivatives name before they are defined.
where: Op
sign: Op
floor: Op
rint: Op
exp: Op
log: Op
expit: Op
cos: Op
cosh: Op
psi: Op
i1e: Op

# Arithmetic.
add = elementwise("add", "fadd", _same, _same, linear=linear_in([0, 1]))
subtract = elementwise("subtract", "fsub", _same, _opposite, linear=linear_in([0, 1]))
negative = elementwise("negative", "fneg", _opposite, linear=linear_in([0]))
multiply = elementwise(
    "multiply",
    "fmul",
    slope(lambda y, a, b: b),
    slope(lambda y, a, b: a),
    linear=linear_in([0], [1]),
)
divide = elementwise(
    "divide",
    "fdiv",
    slope(lambda y, a, b: 1 / b),
    slope(lambda y, a, b: -y * (1 / b)),
    linear=linear_in([0]),
    cost=4,
)
# a * b, but zero wherever a is, even against inf or NaN. It gives 0 log 0 its usual meaning, and
# keeps the derivative of a branch that was not taken out of the gradient.
times = elementwise(
    "times",
    None,
    slope(lambda y, a, b: b),
    slope(lambda y, a, b: a),
    evaluate=lambda a, b: np.where(a == 0, 0.0, a * b),
    expand=lambda a, b: where(a == 0, 0, a * b),
    linear=linear_in([0], [1]),
)
square = elementwise("square", None, slope(lambda y, x: 2 * x), expand=lambda x: x * x)
# A root's infinite slope at 0 counts as 0. What is exactly 0 there is data, such as a zero dose or
# a point's distance from itself, and its own zero derivative would turn inf into NaN.
sqrt = elementwise("sqrt", "llvm.sqrt", slope(lambda y, x: where(y == 0, 0, 0.5 / y)), cost=4)
power = elementwise(
    "power",
    "libm.pow",
    slope(lambda y, a, b: where((a == 0) & (b < 1), 0, times(b, a ** (b - 1)))),
    slope(lambda y, a, b: times(y, log(a))),
)
# A power of a known whole number above 1. It is exact for whole exponents, unlike exp(x log base).
whole_power = elementwise(
    "whole_power",
    None,
    None,
    slope(lambda y, base, x: y * log(base)),
    evaluate=np.power,
    expand=lambda base, x: where((x > 0) & (x == floor(x)), rint(y := exp(x * log(base))), y),
    cost=INLINE_COST,
)
cbrt = elementwise("cbrt", "libm.cbrt", slope(lambda y, x: where(y == 0, 0, 1 / (3 * y**2))))
hypot = elementwise(
    "hypot",
    "libm.hypot",
    slope(lambda y, a, b: where(y == 0, 0, a / y)),
    slope(lambda y, a, b: where(y == 0, 0, b / y)),
)
absolute = elementwise("absolute", "llvm.fabs", slope(lambda y, x: sign(x)))

# Choices and steps.
where = elementwise(
    "where",
    "select",
    None,
    lambda g, y, test, a, b: where(test, g, 0),
    lambda g, y, test, a, b: where(test, 0, g),
    linear=linear_in([1, 2]),
)
maximum = elementwise(
    "maximum",
    "llvm.maximum",
    lambda g, y, a, b: where(a >= b, g, 0),
    lambda g, y, a, b: where(a >= b, 0, g),
)
minimum = elementwise(
    "minimum",
    "llvm.minimum",
    lambda g, y, a, b: where(a <= b, g, 0),
    lambda g, y, a, b: where(a <= b, 0, g),
)
sign = elementwise("sign", None, None, expand=lambda x: where(x > 0, 1, where(x < 0, -1, x)))
floor = elementwise("floor", "llvm.floor", None)
ceil = elementwise("ceil", "llvm.ceil", None)
rint = elementwise("rint", "llvm.rint", None)
fmod = elementwise("fmod", "libm.fmod", _same, slope(lambda y, a, b: rint((y - a) / b)))
less = elementwise("less", "fcmp olt", None, None)
less_equal = elementwise("less_equal", "fcmp ole", None, None)
equal = elementwise("equal", "fcmp oeq", None, None)
not_equal = elementwise("not_equal", "fcmp une", None, None)
logical_and = elementwise("logical_and", "and", None, None)
logical_or = elementwise("logical_or", "or", None, None)
# Its argument, with no derivative.
fixed = elementwise("fixed", None, None, evaluate=lambda x: x, expand=lambda x: x)
# An index into an axis of length n. It is clamped, so native code never reads outside an array.
position = elementwise(
    "position",
    None,
    None,
    None,
    evaluate=lambda i, n: np.where(i > 0, np.minimum(np.floor(i), n - 1), 0),
    expand=lambda i, n: where(i > 0, where(i < n, floor(i), n - 1), 0),
)

# Exponentials and logarithms. The last three share exp(-|x|) with their derivatives.
exp = elementwise("exp", "libm.exp", slope(lambda y, x: y), cost=INLINE_COST)
expm1 = elementwise("expm1", "libm.expm1", slope(lambda y, x: exp(x)), cost=INLINE_COST)
log = elementwise("log", "libm.log", slope(lambda y, x: 1 / x), cost=INLINE_COST)
log1p = elementwise("log1p", "libm.log1p", slope(lambda y, x: 1 / (1 + x)), cost=INLINE_COST)
log2 = elementwise("log2", "libm.log2", slope(lambda y, x: 1 / math.log(2) / x))
log10 = elementwise("log10", "libm.log10", slope(lambda y, x: 1 / math.log(10) / x))
expit = elementwise(
    "expit",
    None,
    slope(lambda y, x: y * expit(-x)),
    expand=lambda x: where(x > 0, 1, decay(x)) * (1 / (1 + decay(x))),
    cost=INLINE_COST,
)
softplus = elementwise(
    "softplus",
    None,
    lambda g, y, x: times(g, expit(x)),
    evaluate=lambda x: np.logaddexp(0, x),
    expand=lambda x: where(x < 0, 0, x) + log1p(decay(x)),
    cost=INLINE_COST,
)
logaddexp = elementwise(
    "logaddexp",
    None,
    slope(lambda y, a, b: expit(_gap(a, b))),
    slope(lambda y, a, b: expit(-_gap(a, b))),
    expand=lambda a, b: where(a < b, b, a) + log1p(decay(_gap(a, b))),
    cost=INLINE_COST,
)


def decay(x: Expr) -> Expr:
    return exp(-abs(x))


def _gap(a: Expr, b: Expr) -> Expr:
    return where(a == b, 0, a - b)  # zero between equal infinities too


# Trigonometry.
sin = elementwise("sin", "libm.sin", slope(lambda y, x: cos(x)))
cos = elementwise("cos", "libm.cos", slope(lambda y, x: -sin(x)))
tan = elementwise("tan", "libm.tan", slope(lambda y, x: 1 + y**2))
arcsin = elementwise("arcsin", "libm.asin", slope(lambda y, x: 1 / sqrt(1 - x**2)))
arccos = elementwise("arccos", "libm.acos", slope(lambda y, x: -1 / sqrt(1 - x**2)))
arctan = elementwise("arctan", "libm.atan", slope(lambda y, x: 1 / (1 + x**2)))
arctan2 = elementwise(
    "arctan2",
    "libm.atan2",
    slope(lambda y, a, b: b / (a**2 + b**2)),
    slope(lambda y, a, b: -a / (a**2 + b**2)),
)
sinh = elementwise("sinh", "libm.sinh", slope(lambda y, x: cosh(x)))
cosh = elementwise("cosh", "libm.cosh", slope(lambda y, x: sinh(x)))
tanh = elementwise("tanh", "libm.tanh", slope(lambda y, x: 4 * expit(2 * x) * expit(-2 * x)))
arcsinh = elementwise("arcsinh", "libm.asinh", slope(lambda y, x: 1 / sqrt(x**2 + 1)))
arccosh = elementwise("arccosh", "libm.acosh", slope(lambda y, x: 1 / sqrt(x**2 - 1)))
arctanh = elementwise("arctanh", "libm.atanh", slope(lambda y, x: 1 / (1 - x**2)))

# Special functions.
_ROOT_PI, _LOG_ROOT_2PI = math.sqrt(math.pi), 0.5 * math.log(2 * math.pi)
gammaln = elementwise("gammaln", "scipy.gammaln", slope(lambda y, x: psi(x)), cost=3 * INLINE_COST)
gamma = elementwise("gamma", "scipy.gamma", slope(lambda y, x: y * psi(x)))
psi = elementwise("psi", "scipy.psi", slope(lambda y, x: _trigamma(x)), cost=2 * INLINE_COST)
betaln = elementwise(
    "betaln",
    "scipy.betaln",
    slope(lambda y, a, b: psi(a) - psi(a + b)),
    slope(lambda y, a, b: psi(b) - psi(a + b)),
    cost=9 * INLINE_COST,
)
beta = elementwise(
    "beta",
    "scipy.beta",
    slope(lambda y, a, b: y * (psi(a) - psi(a + b))),
    slope(lambda y, a, b: y * (psi(b) - psi(a + b))),
)
erf = elementwise("erf", "scipy.erf", slope(lambda y, x: 2 / _ROOT_PI * exp(-(x**2))))
erfc = elementwise("erfc", "scipy.erfc", slope(lambda y, x: -2 / _ROOT_PI * exp(-(x**2))))
erfcx = elementwise("erfcx", "scipy.erfcx", slope(lambda y, x: 2 * x * y - 2 / _ROOT_PI))
ndtr = elementwise("ndtr", "scipy.ndtr", slope(lambda y, x: exp(-0.5 * x**2 - _LOG_ROOT_2PI)))
ndtri = elementwise("ndtri", "scipy.ndtri", slope(lambda y, x: exp(0.5 * y**2 + _LOG_ROOT_2PI)))
log_ndtr = elementwise(
    "log_ndtr",
    "scipy.log_ndtr",
    slope(lambda y, x: math.sqrt(2 / math.pi) / erfcx(-x / math.sqrt(2))),
)
i0e = elementwise("i0e", "scipy.i0e", slope(lambda y, x: i1e(x) - sign(x) * y))
i1e = elementwise(
    "i1e", "scipy.i1e", slope(lambda y, x: where(x == 0, 0.5, i0e(x) - y * (sign(x) + 1 / x)))
)


def _trigamma(x: Expr) -> Expr:
    """Reflect to a positive argument, recur up by 10, then use the asymptotic series."""
    z = where(x < 0, 1 - x, x)
    r = 1 / (z + 10)
    series: Any = 0.0
    for bernoulli in (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = (series + bernoulli) * r**2
    value = sum((1 / (z + k) ** 2 for k in range(10)), r * (1 + r / 2 + series))
    return where(x < 0, (math.pi / sin(math.pi * x)) ** 2 - value, value)
