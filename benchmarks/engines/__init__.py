"""One module for each engine. Its `fit(case, inputs, seed)` goes from a model's text to a `Fit`.

A worker's current directory is scratch space, and it imports only the engine that it measures.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass

from numpy.typing import NDArray as Array

CHAINS, DRAWS = 4, 1000
GIBBS_TUNE = 500


@dataclass(frozen=True)
class Fit:
    draws: Callable[[str], Array]  # a variable's, as (chain, draw, ...); called after the timing
    divergences: int = 0
    in_chains: float | None = None  # ppl's seconds without compiling or the convergence check
    warning: str = ""


def cores() -> int:
    return len(os.sched_getaffinity(0))
