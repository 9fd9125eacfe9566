"""Probabilistic models in plain Python, compiled to native code, with samplers as plugins."""

import importlib
from typing import Any

from ppl import distributions, graph, plots
from ppl.caching import jit
from ppl.distributions import *  # noqa: F403
from ppl.dsl import (
    Model,
    Observed,
    Target,
    Term,
    Unknown,
    constant,
    density,
    deterministic,
    dim,
    factor,
    index,
    model,
    observe,
    prior,
)
from ppl.errors import ConvergenceWarning, ModelError, SamplingError, require_count
from ppl.forward import log_likelihood, predict, prior_points, sample_prior
from ppl.graph import blackbox, expm, logsumexp, scan, softmax
from ppl.ode import solve_ode
from ppl.optimise.basins import Basin
from ppl.optimise.climbing import climb
from ppl.optimise.curvature import curvature
from ppl.optimise.estimates import Mode, find_map, find_mle, find_modes
from ppl.optimise.search import find_mass
from ppl.optimise.starts import find_start
from ppl.run.contract import Chain, Draws, Run
from ppl.run.moves import Move
from ppl.run.registry import hookimpl, samplers, steps, use
from ppl.run.sample import sample
from ppl.run.steps import Block, Update, as_sampler, sweep
from ppl.run.weights import resample
from ppl.statements import Between

__all__ = [
    "Basin",
    "Between",
    "Block",
    "Chain",
    "ConvergenceWarning",
    "Draws",
    "Mode",
    "Model",
    "ModelError",
    "Move",
    "Observed",
    "Run",
    "SamplingError",
    "Target",
    "Term",
    "Unknown",
    "Update",
    "as_sampler",
    "blackbox",
    "climb",
    "constant",
    "curvature",
    "density",
    "deterministic",
    "dim",
    "draw_noise",  # noqa: F405  (see __getattr__)
    "expm",
    "factor",
    "find_map",
    "find_mass",
    "find_mle",
    "find_modes",
    "find_start",
    "graph",
    "hookimpl",
    "index",
    "jit",
    "log_likelihood",
    "logsumexp",
    "model",
    "observe",
    "plots",
    "predict",
    "prior",
    "prior_points",
    "require_count",
    "resample",
    "sample",
    "sample_prior",
    "samplers",
    "scan",
    "softmax",
    "solve_ode",
    "steps",
    "sweep",
    "testing",  # noqa: F405
    "use",
]
__all__ += distributions.__all__


def __getattr__(name: str) -> Any:
    if name == "draw_noise":  # a Numba function, and Numba is slow to import
        from ppl.run.noise import draw_noise

        return draw_noise
    if name == "testing":  # it is written on the names above
        return importlib.import_module("ppl.testing")
    raise AttributeError(f"module 'ppl' has no attribute {name!r}")
