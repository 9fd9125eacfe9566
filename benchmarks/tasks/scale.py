"""Many groups and many rows, on simulated data. Only ppl runs these."""

import numpy as np
from numpy.typing import NDArray as Array
from scipy.special import expit

import ppl
from benchmarks.engines import cores
from benchmarks.job import Job, Record
from benchmarks.tasks import peak_megabytes, stopwatch
from benchmarks.tasks.fits import warm_up


@ppl.model
def mixed(group: Array, y: Array) -> None:
    codes, scale = ppl.index("g", group), ppl.prior("g_sd", ppl.HalfNormal(1))
    effect = ppl.prior("g_effect", ppl.Normal(0, scale), dims="g")
    ppl.observe("y", ppl.Normal(effect[codes], ppl.prior("sigma", ppl.HalfNormal(2))), y)


@ppl.model
def logistic(X: Array, y: Array) -> None:
    beta = ppl.prior("beta", ppl.Normal(0, 1), shape=X.shape[1])
    ppl.observe("y", ppl.Bernoulli(logits=ppl.prior("alpha", ppl.Normal(0, 2)) + X @ beta), y)


def groups(job: Job) -> Record:
    """Default settings. The data was simulated with both scales at 1."""
    warm_up(job.library)
    rng, count = np.random.default_rng(0), int(job.case.name.removeprefix("groups_"))
    group = np.repeat(np.arange(count), 4)
    y = rng.normal(rng.normal(size=count)[group])
    with stopwatch(job) as record:
        trace = ppl.sample(mixed(group, y), seed=job.seed, progress=False)
    scales = [trace["posterior"][name].values for name in ("g_sd", "sigma")]
    ok = all(abs(x.mean() - 1) < 5 * x.std() < 0.1 for x in scales)
    return record | {"ok": ok, "note": f"{peak_megabytes():,.0f} MB"}


def million_rows(job: Job) -> Record:
    """Seconds in the chain on all cores. It is right if one core gives the same draws."""
    warm_up(job.library)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_000_000, 3))
    model = logistic(X, rng.random(len(X)) < expit(0.5 + X @ rng.normal(0, 0.5 / np.sqrt(3), 3)))
    options = {"chains": 1, "seed": job.seed, "progress": False, "check": False}
    with stopwatch(job) as record:
        one, every = (ppl.sample(model, cores=count, **options) for count in (1, cores()))
    alone, together = (float(trace.attrs["sampling_time"]) for trace in (one, every))
    return record | {
        "seconds": together,
        "ok": np.array_equal(one["posterior"]["beta"], every["posterior"]["beta"]),
        "note": f"{cores()} cores give {alone / together:.2f}x one",
    }
