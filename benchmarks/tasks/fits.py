"""From a model's text to its trace, for any engine."""

from functools import cache
from importlib import import_module

import numpy as np
from numpy.typing import NDArray as Array

from benchmarks.cases import Case
from benchmarks.inputs import Sources
from benchmarks.job import Job, Record
from benchmarks.tasks import stopwatch


@cache
def warm_up(library: str, sampler: str = "auto") -> None:
    """Fit an unrelated model, which finishes the imports that any first fit makes."""
    import_module("scipy.special")
    engine = import_module(f"benchmarks.engines.{library}")
    if library not in ("jags", "emcee"):
        tiny = Case("tiny_gibbs" if sampler == "gibbs" else "tiny", sampler=sampler)
        engine.fit(tiny, Sources().inputs("tiny"), 0)


def fit(job: Job) -> Record:
    warm_up(job.library, job.case.sampler)
    engine, inputs = import_module(f"benchmarks.engines.{job.library}"), job.inputs()
    with stopwatch(job) as record:
        result = engine.fit(job.case, inputs, job.seed)
    draws = {name: np.asarray(result.draws(name)) for name in job.case.variables}
    return record | {
        "draws": _relabel(draws) if job.case.name == "mixture_gibbs" else draws,
        "divergences": result.divergences,
        "in_chains": result.in_chains,
        "warning": result.warning,
    }


def _relabel(draws: dict[str, Array]) -> dict[str, Array]:
    """A chain may settle with the two components exchanged; put the lower mean first."""
    swap = draws["mu"][..., :1] > draws["mu"][..., 1:]
    pairs = {key: np.where(swap, draws[key][..., ::-1], draws[key]) for key in ("mu", "tau")}
    return pairs | {"weight": np.where(swap[..., 0], 1 - draws["weight"], draws["weight"])}
