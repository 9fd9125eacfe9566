"""The random part of a `Move`, natively. Importing this module loads Numba."""

import math

import numpy as np

from ppl.caching import jit
from ppl.distributions.variates import variates
from ppl.dsl import Target
from ppl.errors import SamplingError
from ppl.graph import Array

_variates = jit(variates)


@jit
def draw(rng: np.random.Generator, kind: int, a: float, b: float, c: float) -> float:
    """One primitive draw, or NaN unless its parameters are finite."""
    if not (math.isfinite(a) and math.isfinite(b) and math.isfinite(c)):
        return math.nan
    return float(_variates(rng, None, kind, a, b, c))


@jit(inline=True)
def draw_noise(target: Target, rng: np.random.Generator, out: Array) -> None:
    """Fill `out` with a native move's noise. The target's first kernel is `move.kernel(target)`."""
    n = out.size
    table = np.empty(4 * n)
    target.evaluate(0, table[:0], table)
    for i in range(n):
        out[i] = draw(rng, int(table[i]), table[n + i], table[2 * n + i], table[3 * n + i])
        if np.isnan(out[i]):
            raise SamplingError(
                "A proposal or conditional has invalid parameters at the chain's current values. "
                "Look for a scale or rate that is not positive, or an improper posterior."
            )
