"""One module per engine, each with the same few functions.

- `prepare(name, data)` builds and compiles a model.
- `sample(prepared, method, seed)` returns a `Fit`.
- `time_gradients(prepared, n)` returns the seconds that n gradients take in a native loop.

A worker's current directory is scratch space, and it imports only the engine that it measures.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray as Array

CHAINS, DRAWS = 4, 1000
GIBBS_TUNE = 500
GIBBS_KEPT = {
    "radon_gibbs": ["mu_alpha", "beta", "tau_alpha", "tau_y"],
    "mixture_gibbs": ["mu", "tau", "weight"],
}
TIMEOUT = float(os.environ.get("BENCHMARK_TIMEOUT", 15))  # seconds for one run of a peer


@dataclass(frozen=True)
class Fit:
    draws: dict[str, Array]  # (chain, draw, ...)
    seconds: float  # running the chains: with warm-up, without compiling
    divergences: int = 0
    gradients: Callable[[], int] | None = None  # counts them, with warm-up, after the timing


def cores() -> int:
    return len(os.sched_getaffinity(0))


def points(n: int, dim: int) -> Array:
    """Unconstrained points at which to time a gradient."""
    return np.random.default_rng(0).uniform(-0.5, 0.5, (n, dim))
