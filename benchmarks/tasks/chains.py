"""Markov chain runs, whole scripts and single gradients, for any engine."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from importlib import import_module
from time import perf_counter, time
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from benchmarks.data import Data, load
from benchmarks.engines import Fit
from benchmarks.job import Job, Record
from benchmarks.tasks import peak_megabytes

PATIENCE = 5.0  # seconds of sampling after which a peer's configuration gets no further seed


def _engine(job: Job) -> ModuleType:
    return import_module(f"benchmarks.engines.{job.engine}")


@cache
def _prepare(job: Job) -> tuple[Any, float]:
    engine, data = _engine(job), load(job.model, job.folder)
    start = perf_counter()
    return engine.prepare(job.model, data), perf_counter() - start


def warm_up(job: Job) -> Iterator[Record]:
    """Fit an unrelated model: this fills an installation's caches and finishes lazy imports."""
    import_module("scipy.special")
    engine, data = _engine(job), load("tiny", job.folder)
    arguments: tuple[str, Data] = ("tiny", data)
    if "gibbs" in job.methods:
        arguments = ("tiny_gibbs", {"y": data["y"]})
    prepared = engine.prepare(*arguments)
    for method in job.methods:
        engine.sample(prepared, method, 0)
    if job.engine == "ppl" and "nuts" in job.methods:
        engine.time_gradients(prepared, 1)
    yield from ()


def fit(job: Job) -> Iterator[Record]:
    """Each method on each seed. `to_trace` is from model source to draws, compiling included."""
    prepared, preparing = _prepare(job)
    for method in job.methods:
        spent = 0.0
        for seed in range(1, job.seeds + 1):
            start = perf_counter()
            try:
                result = _engine(job).sample(prepared, method, seed)
            except TimeoutError:
                yield {"method": method, "ok": False, "error": "timed out"}
                break
            if seed == 1:  # later seeds reuse the compiled code, so they are charged this too
                overhead = preparing + perf_counter() - start - result.seconds
            timing = {"seconds": result.seconds, "to_trace": overhead + result.seconds}
            yield {"method": method, "seed": seed, **timing, **_judge(job, result)}
            spent += result.seconds
            if job.engine != "ppl" and spent > PATIENCE:
                break


classic = fit  # the same measurement, filed apart from the NUTS run on the same model


def script(job: Job) -> Iterator[Record]:
    """What a user's script does, timed from the launch of the interpreter."""
    import arviz as az

    (method,) = job.methods
    result = _engine(job).sample(_prepare(job)[0], method, 1)
    # The peers' non-centred helper variables are not theirs to pay for.
    draws = {key: x for key, x in result.draws.items() if not key.endswith(("_z", "__", "log_a"))}
    az.summary(az.from_dict({"posterior": draws}))
    cost = {"seconds": time() - job.launched, "megabytes": peak_megabytes()}
    yield {"method": method, **cost, **_judge(job, result)}


def gradient(job: Job) -> Iterator[Record]:
    """Seconds per value and gradient: the best of five batches of about 0.15 s."""
    engine, (prepared, preparing) = _engine(job), _prepare(job)
    start = perf_counter()
    engine.time_gradients(prepared, 1)
    compiling = preparing + perf_counter() - start
    n = 4
    while (seconds := engine.time_gradients(prepared, n)) < 0.02:
        n *= 8
    n = max(4, int(n * 0.15 / seconds))
    best = min(engine.time_gradients(prepared, n) for _ in range(5))
    yield {"ok": True, "seconds": best / n, "compile": compiling}


@cache
def _reference(job: Job) -> dict:
    from benchmarks.references import reference

    return reference(job.model, job.folder)


def _judge(job: Job, result: Fit) -> Record:
    from benchmarks.check import check  # imported late, to stay out of every timing

    draws = _relabel(result.draws) if job.model == "mixture_gibbs" else result.draws
    verdict = check(draws, _reference(job), result.divergences)
    return {"gradients": result.gradients and result.gradients(), **asdict(verdict)}


def _relabel(draws: dict[str, Array]) -> dict[str, Array]:
    """A chain may settle with the two components exchanged; put the lower mean first."""
    swap = draws["mu"][..., :1] > draws["mu"][..., 1:]
    pairs = {key: np.where(swap, draws[key][..., ::-1], draws[key]) for key in ("mu", "tau")}
    return pairs | {"weight": np.where(swap[..., 0], 1 - draws["weight"], draws["weight"])}
