"""Which jobs each suite needs, and the order in which to run them."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.data import POSTERIORDB
from benchmarks.job import WARM_UP, Job, Record
from benchmarks.results import best, rows
from benchmarks.runner import Runner

SUITES = ("nuts", "accuracy", "gradient", "classic", "workflow")
ENGINES = ("ppl", "nutpie", "numpyro", "cmdstan", "jags", "emcee", "numpy", "pymc")

NUTS_MODELS = ("eight_schools", "sunspots", "wells", "radon", "irt", "mixture", "diamonds")
GRADIENT_MODELS = ("wells", "mixture", "garch", "gp", "hmm", "gp500")
OTHER_MODELS = ("radon_gibbs", "mixture_gibbs", "peak", "logistic", "regression")
MODELS = tuple(dict.fromkeys([*NUTS_MODELS, *POSTERIORDB, *GRADIENT_MODELS, *OTHER_MODELS]))
NUTS_METHODS = {
    "ppl": ("nuts",),
    "nutpie": ("diag", "low_rank"),
    "numpyro": ("",),
    "cmdstan": ("",),
}
FIT, GRADIENT, CLASSIC = "chains.fit", "chains.gradient", "chains.classic"


def _nuts_jobs(suites: list[str]) -> Iterator[Job]:
    """The first three suites share their runs, so that a peer compiles each model once."""
    for model in MODELS:
        for engine, methods in NUTS_METHODS.items():
            gradient = "gradient" in suites and model in GRADIENT_MODELS
            fit = (
                ("nuts" in suites and model in NUTS_MODELS)
                or ("accuracy" in suites and model in POSTERIORDB and engine in ("ppl", "nutpie"))
                or (
                    gradient and model in POSTERIORDB
                )  # a gradient counts if its posterior is right
            )
            # A peer needs a warm interpreter only where its time to a trace is reported.
            fitting = (WARM_UP, FIT) if engine == "ppl" or model in NUTS_MODELS else (FIT,)
            if fit and gradient and engine != "ppl":
                yield Job(engine, model, (*fitting, GRADIENT), methods)
                continue
            if fit:
                yield Job(engine, model, fitting, methods)
            if gradient:  # alone, for a clean compile time and for BLAS to stay on one core
                tasks = (WARM_UP, GRADIENT) if engine == "ppl" else (GRADIENT,)
                yield Job(engine, model, tasks, methods, one_core=True)


def _classic_jobs(seeds: int) -> Iterator[Job]:
    for model in "radon_gibbs", "mixture_gibbs":
        yield Job("ppl", model, (WARM_UP, CLASSIC), ("gibbs",), one_core=True)
        yield Job("jags", model, (CLASSIC,), one_core=True)
    yield Job("ppl", "sunspots", (WARM_UP, CLASSIC), ("mh",), one_core=True)
    yield Job("emcee", "sunspots", (CLASSIC,), ("pointwise", "reduced"), one_core=True)
    for engine in "ppl", "numpy":
        for seed in range(1, seeds + 1):
            yield Job(engine, "peak", ("independent.rejection",), one_core=True, first_seed=seed)
        yield Job(engine, "logistic", ("independent.grid",), one_core=True)


def _workflow_jobs() -> Iterator[Job]:
    yield Job("ppl", "radon", ("workflow.pointwise",))
    yield Job("pymc", "radon", ("workflow.pointwise",))
    yield Job("ppl", "regression", ("workflow.small_fits",))


def _scripts(runner: Runner, model: str, fits: list[Record]) -> Iterator[Record]:
    """Whole scripts: ours, and each peer that could still be the quickest."""
    if rows(fits, "fit", model, "ppl", "nuts"):
        yield from runner.run(Job("ppl", model, ("chains.script",), ("defaults",)))
    peers = [name for name in NUTS_METHODS if name != "ppl"]
    contenders = [best(rows(fits, "fit", model, name), "to_trace") for name in peers]
    quickest = float("inf")
    for peer in sorted(filter(None, contenders), key=lambda peer: peer.value):
        if peer.value < quickest:
            for record in runner.run(Job(peer.engine, model, ("chains.script",), (peer.method,))):
                quickest = min(quickest, record["seconds"]) if record["ok"] else quickest
                yield record


def run(
    runner: Runner, suites: list[str], models: list[str] | None, engines: list[str]
) -> Iterator[Record]:
    jobs = list(_nuts_jobs(suites))
    jobs += _classic_jobs(runner.seeds) if "classic" in suites else []
    jobs += _workflow_jobs() if "workflow" in suites else []
    jobs = [job for job in jobs if job.engine in engines and (not models or job.model in models)]

    for job in {
        replace(job, model="tiny", tasks=(WARM_UP,)) for job in jobs if WARM_UP in job.tasks
    }:
        runner.prime(job)
    records: list[Record] = []
    for job in jobs:
        records += (new := runner.run(job))
        yield from new
    for model in NUTS_MODELS if "nuts" in suites else ():
        yield from _scripts(runner, model, records)
