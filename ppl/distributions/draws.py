"""Random draws inside compiled samplers. Importing this module loads Numba."""

import math
from typing import Any

import numpy as np

from ppl.caching import jit
from ppl.distributions.variates import variates

_variates = jit(variates)


@jit
def draw(code: int, parameters: Any, rng: np.random.Generator) -> float:
    """One draw, given the code and the values of the parameters from `dist.native_draw()`.

    `parameters` is an array or a tuple of floats. Invalid parameters give NaN.
    """
    n = len(parameters)
    a, b, c = parameters[0], parameters[min(1, n - 1)], parameters[min(2, n - 1)]
    if not (math.isfinite(a) and math.isfinite(b) and math.isfinite(c)):
        return math.nan
    return float(_variates(code, a, b, c, rng, None))
