"""The log-gamma function and its kin for vectors, which SciPy computes one number at a time.

A small argument is raised by eight, to where Stirling's series holds. The error is a few ulp of
the terms of that series: about 1e-14 near the functions' zeros, which no log density notices.
"""

import math
from collections.abc import Callable

from ppl.native.elementary import log, polynomial
from ppl.native.ir import Value

SHIFT = 8
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def _raised(x: Value) -> tuple[Value, Value, Value]:
    """A z of at least `SHIFT`, the product of the numbers from x up to below z, and its slope."""
    small, product, slope = x < float(SHIFT), x, x.like(1.0)
    for k in range(1, SHIFT):
        factor = x + float(k)
        product, slope = product * factor, slope * factor + product
    return small.choose(x + float(SHIFT), x), small.choose(product, 1.0), small.choose(slope, 0.0)


def gammaln(x: Value) -> Value:
    z, product, _ = _raised(x)
    r = 1.0 / z
    series = polynomial(r * r, [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)])
    rest = r * series + (math.log(2 * math.pi) - 1) / 2
    return (z - 0.5) * (log(z) - 1.0) - log(product) + rest  # type: ignore[no-any-return]


def psi(x: Value) -> Value:
    z, product, slope = _raised(x)
    r = 1.0 / z
    series = polynomial(r * r, [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)])
    return log(z) - slope / product - r * (r * series + 0.5)  # type: ignore[no-any-return]


def betaln(a: Value, b: Value) -> Value:
    return gammaln(a) + gammaln(b) - gammaln(a + b)  # type: ignore[no-any-return]


# Each holds for positive arguments below its limit. Past that of betaln, too many digits cancel.
POSITIVE_FORMS: dict[str, tuple[Callable[..., Value], float]] = {
    "scipy.gammaln": (gammaln, 1e300),
    "scipy.psi": (psi, 1e300),
    "scipy.betaln": (betaln, 1e5),
}
