"""Logarithms of special functions, in forms that stay accurate at extreme arguments."""

import importlib
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ppl.graph import Expr, as_expr, logsumexp, ops
from ppl.graph.expr import NUMPY, Gradient, Op, common_shape

LOG_2, LOG_PI, LOG_ROOT_2PI = math.log(2), math.log(math.pi), 0.5 * math.log(2 * math.pi)
NEGLIGIBLE = 40.0  # a density that has fallen so far in its log adds nothing to a float


def log1mexp(x: Expr) -> Expr:
    """log(1 - exp(x)), for x <= 0."""
    return ops.where(x > -LOG_2, ops.log(-ops.expm1(ops.minimum(x, 0))), ops.log1p(-ops.exp(x)))


def log_difference(a: Expr, b: Expr) -> Expr:
    """log(exp(a) - exp(b)), or -inf unless a > b."""
    return ops.where(a <= b, -np.inf, a + log1mexp(b - a))


def log_sum(terms: Sequence[Expr]) -> Expr:
    """log(sum(exp(terms))), elementwise, so that it joins the loop around it."""
    if len(terms) <= 2:
        return reduce(ops.logaddexp, terms)
    top = ops.fixed(reduce(ops.maximum, terms))
    mass = reduce(ops.add, (ops.exp(term - top) for term in terms))
    return ops.where(abs(top) == np.inf, top, ops.log(mass) + top)


def log_integral(log_f: Callable[[Expr], Expr], start: Expr, end: Expr) -> Expr:
    """The log of the integral of a smooth exp(log_f) that falls by about NEGLIGIBLE at most."""
    nodes, weights = np.polynomial.legendre.leggauss(32)
    column = (-1, *[1] * len(common_shape(log_f(start).shape, end.shape)))
    half = 0.5 * (end - start)
    terms = log_f(start + half * (nodes + 1).reshape(column)) + np.log(weights).reshape(column)
    return ops.where(half <= 0, -np.inf, logsumexp(terms, axis=0) + ops.log(half))


def log_mills(z: Expr) -> Expr:
    """log Φ(-z) + z² / 2, for z >= 0."""
    return ops.log(ops.erfcx(z * 0.5**0.5)) - LOG_2


def shifted_normal_tail(z: Expr, log_shift: Expr, upper: bool) -> Expr:
    """The log of Φ(z) + shift, or with `upper` of 1 less that."""
    below = ops.logaddexp(ops.log_ndtr(z), log_shift)
    above = log_difference(ops.log_ndtr(-z), log_shift)
    wanted, other = (above, below) if upper else (below, above)
    return ops.where(other < -LOG_2, log1mexp(other), wanted)


def log_rising(r: Expr, k: Any) -> Expr:
    """log(Γ(r + k) / (Γ(r) r^k)), which tends to zero as r grows."""
    direct = ops.gammaln(r + k) - ops.gammaln(r) - k * ops.log(r)
    series = (
        (r + k - 0.5) * ops.log1p(k * (1 / r)) - k + (stirling_error(r + k) - stirling_error(r))
    )
    return ops.where(r < 50, direct, series)


def stirling_error(z: Expr) -> Expr:
    """What Stirling's formula leaves out of log Γ(z)."""
    w = ops.square(1 / z)
    return (1 / 12 - w * (1 / 360 - w * (1 / 1260 - w * (1 / 1680)))) * (1 / z)


def log_choose(n: Expr, k: Expr) -> Expr:
    """The log of the binomial coefficient."""
    return ops.where((k == 0) | (k == n), 0, -ops.log1p(n) - ops.betaln(n - k + 1, k + 1))


def log_beta_tail(a: Any, b: Any, log_odds: Expr, upper: bool) -> Expr:
    """The log probability that a Beta(a, b) variate is below, or above, expit(log_odds).

    A continued fraction gives the tail on the side of the centre where the point lies. The other
    tail is then large, and is found as the complement.
    """
    a, b = as_expr(a), as_expr(b)
    above = log_odds > ops.log1p(a) - ops.log1p(b)
    small, large = ops.minimum(a, b), ops.where(a <= b, b, a)
    log_beta = ops.gammaln(small) - small * ops.log(large) - log_rising(large, small)
    front = -a * ops.softplus(-log_odds) - b * ops.softplus(log_odds) - log_beta
    mirrored = (ops.where(above, *pair) for pair in ((b, a), (a, b), (-log_odds, log_odds)))
    near = front + _FRACTION(*mirrored, 0)
    return ops.where(above == float(upper), near, log1mexp(near))


def log_gamma_tail(a: Expr, log_x: Expr, upper: bool) -> Expr:
    """The log probability that a Gamma(a) variate is below, or above, exp(log_x)."""
    b = 1e50  # b times the odds of a Beta(a, b) variate tends to Gamma(a), with error O(x / b)
    return log_beta_tail(a, b, log_x - math.log(b), upper)


def _incomplete_gamma(a: Any, x: Any, upper: bool) -> Expr:
    a, x = as_expr(a), as_expr(x)
    value = ops.where(x == 0, float(upper), ops.exp(log_gamma_tail(a, ops.log(x), upper)))
    value = ops.where((a == 0) | (x == np.inf), float(not upper), value)
    return ops.where((a >= 0) & (x >= 0) & (a + x > 0), value, np.nan)


def _incomplete_beta(a: Any, b: Any, x: Any, upper: bool) -> Expr:
    a, b, x = as_expr(a), as_expr(b), as_expr(x)
    value = ops.exp(log_beta_tail(a, b, ops.log(x) - ops.log1p(-x), upper))
    value = ops.where((x == 0) | (x == 1), x != float(upper), value)
    return ops.where((a > 0) & (b > 0) & (x >= 0) & (x <= 1), value, np.nan)


NUMPY.update(
    gammainc=partial(_incomplete_gamma, upper=False),
    gammaincc=partial(_incomplete_gamma, upper=True),
    betainc=partial(_incomplete_beta, upper=False),
    betaincc=partial(_incomplete_beta, upper=True),
)


def _compiled() -> Any:
    return importlib.import_module("ppl.distributions.fraction")


def _fraction_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr | None]:
    a, b, t, _ = node.args
    by_odds = ops.exp(-node) - (a * ops.expit(-t) - b * ops.expit(t))
    slopes = _FRACTION_SLOPE(a, b, t, 1), _FRACTION_SLOPE(a, b, t, 2), by_odds
    return [*(ops.times(adjoint, slope) for slope in slopes), None]


def _fraction_op(name: str, gradient: Gradient | None = None) -> Op:
    def evaluate(node: Expr, *args: Any) -> Any:
        return _compiled().evaluate(*args)

    return Op(name, evaluate, gradient, native=lambda: _compiled().address(), elementwise=True)


_FRACTION = _fraction_op("beta_fraction", _fraction_gradient)
_FRACTION_SLOPE = _fraction_op("beta_fraction_slope")
