"""Prediction, pointwise log-likelihoods, and many small fits."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array

from benchmarks.cases import OURS, RADON
from benchmarks.engines import CHAINS, DRAWS, cores
from benchmarks.inputs import Data, Sources
from benchmarks.job import Job, Record
from benchmarks.tasks import stopwatch
from benchmarks.tasks.fits import warm_up

type Calls = tuple[Any, dict[str, Callable[[], Any]]]  # a trace, and what can be asked of it

SMALL_FITS, FEWEST_ROWS, MOST_ROWS = 200, 15, 120


def _ppl_calls(name: str, data: Data) -> Calls:
    import ppl
    from benchmarks import ports

    model = ports.find(name)(data)
    trace = ppl.sample(model, seed=1, progress=False, check=False)
    return trace, {
        "predict": lambda: ppl.predict(model, trace, seed=1)["posterior_predictive"]["y"],
        "log_likelihood": lambda: ppl.log_likelihood(model, trace)["log_likelihood"]["y"],
    }


def _pymc_calls(name: str, data: Data) -> Calls:
    import nutpie
    import pymc as pm

    from benchmarks.engines.nutpie import build

    model = build(name, data)
    trace = nutpie.sample(nutpie.compile_pymc_model(model), chains=4, seed=1, progress_bar=False)
    options = {"model": model, "progressbar": False, "extend_inferencedata": False}

    def predict() -> Any:
        result = pm.sample_posterior_predictive(trace, random_seed=1, **options)
        return result["posterior_predictive"]["y"]

    return trace, {
        "predict": predict,
        "log_likelihood": lambda: pm.compute_log_likelihood(trace, **options)["y"],
    }


@cache
def _radon_calls(library: str, sources: Sources) -> Calls:
    calls_for = _ppl_calls if library == OURS else _pymc_calls
    for call in calls_for("tiny", sources.inputs("tiny").data)[1].values():
        call()
    return calls_for("radon", sources.inputs(RADON).data)


def pointwise(job: Job) -> Record:
    """The first call on radon, compiling included, after the same call on a tiny model."""
    trace, calls = _radon_calls(job.library, job.sources)
    with stopwatch(job) as record:
        values = calls[job.case.name]().values

    d = job.inputs().data
    alpha, beta, sigma = (  # the last 100 draws of each chain are checked
        np.atleast_3d(trace["posterior"][name].values[:, -100:])
        for name in ("alpha", "beta", "sigma_y")
    )
    mean = alpha[..., d["county_idx"] - 1] + beta * d["floor_measure"]
    if job.case.name == "predict":
        z = (values[:, -100:] - mean) / sigma
        ok = max(abs(z.mean()), abs(z.std() - 1)) < 5 / np.sqrt(z.size)
    else:
        z = (d["log_radon"] - mean) / sigma
        ok = np.allclose(values[:, -100:], -(z**2) / 2 - np.log(sigma * np.sqrt(2 * np.pi)))
    return record | {"ok": bool(ok) and values.shape == (CHAINS, DRAWS, d["N"])}


def _ppl_slopes(sets: list[Data], seed: int) -> list[Array]:
    import ppl
    from benchmarks.ports.easy import regression

    traces = (
        ppl.sample(regression(d), seed=seed * len(sets) + i, progress=False)
        for i, d in enumerate(sets)
    )
    return [trace["posterior"]["slope"].values for trace in traces]


def _rustmc_slopes(sets: list[Data], seed: int) -> list[Array]:
    import rustmc

    model = rustmc.ModelBuilder()
    level, slope = (model.normal_prior(name, 0.0, 10.0) for name in ("level", "slope"))
    model.normal_likelihood("y", level + slope * "x", model.half_normal_prior("noise", 2.0), "y")
    options = {"chains": CHAINS, "warmup": 1000, "draws": DRAWS, "show_progress": False}
    batch = model.compile().sample_batch(sets, seed=seed, threads=cores(), **options)
    batch.flagged()  # its convergence check
    return [batch[i].get_samples()["slope"] for i in range(len(sets))]


def small_fits(job: Job) -> Record:
    """One regression on data sets of differing sizes, each checked by least squares."""
    rng = np.random.default_rng(0)
    xs = [rng.normal(size=n) for n in rng.integers(FEWEST_ROWS, MOST_ROWS + 1, SMALL_FITS)]
    sets = [{"x": x, "y": rng.normal(rng.normal() + rng.normal() * x)} for x in xs]
    if job.library == OURS:
        warm_up(OURS)
        slopes = _ppl_slopes
    else:
        slopes = _rustmc_slopes
        slopes(sets[:1], 0)
    with stopwatch(job) as record:
        found = slopes(sets, job.seed)
    errors = [
        (draws.mean() - np.polyfit(d["x"], d["y"], 1)[0]) / draws.std()
        for d, draws in zip(sets, found, strict=True)
    ]
    return record | {"ok": bool(np.abs(errors).max() < 0.15)}
