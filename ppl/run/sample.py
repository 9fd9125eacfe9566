"""`ppl.sample`: from a model to a trace."""

from __future__ import annotations

import os
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.dsl.models import require_model
from ppl.errors import ConvergenceWarning, ModelError, listed, require_count, say
from ppl.native.link import meanwhile
from ppl.native.shards import assistants
from ppl.ode import failure_advice
from ppl.optimise.feasibility import covariance_advice
from ppl.run.groups import groups_of
from ppl.run.independent import run_independent
from ppl.run.job import Job, as_seed
from ppl.run.machine import as_cores
from ppl.run.progress import Progress
from ppl.run.records import Result
from ppl.run.registry import registry
from ppl.run.stages import Stages, left_open
from ppl.target import AUTOMATIC, Summed, stepwise
from ppl.target.summing import TooNarrow
from ppl.target.switches import has_shelves
from ppl.trace import building, convergence
from ppl.trace.fitted_data import record
from ppl.trace.resuming import Earlier
from ppl.trace.sameness import log_densities
from ppl.trace.saving import Checkpoint

if TYPE_CHECKING:
    import xarray as xr


def sample(
    model: Model,
    sampler: str | Callable[..., Any] = "auto",
    *,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    thin: int | None = None,
    seed: Any = None,
    init: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    cores: int | None = None,
    progress: bool | None = None,
    check: bool = True,
    save_warmup: bool = False,
    var_names: str | Sequence[str] | None = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    resume: xr.DataTree | str | os.PathLike[str] | None = None,
    **options: Any,
) -> xr.DataTree:
    """Draw from a model's posterior, and return a trace for ArviZ.

    By default: 4 `chains` of 1,000 `draws`, each after the sampler's own number of `tune` draws,
    on all `cores`. Chains that mix slowly get a longer `tune` and a `thin`, unless those are given.
    `sampler` is a registered name or a sampler function, and takes the `options`.
    `thin=k` keeps every k-th draw, and `var_names` only some variables. `init` gives natural values
    for some or all unknowns, as one dict or one for each chain. One `seed` fixes the run.

    `resume` is a trace or its file, to extend by `draws`; without `draws`, an unfinished run is
    finished. `checkpoint` is a file to save to as the run goes. `executor` runs each chain as a
    task. Ctrl-C returns the draws so far. `check=False` skips the convergence check.
    """
    require_model(model, "sample")
    if checkpoint is not None and executor is not None:
        raise ModelError(
            "Tasks on an executor cannot share a checkpoint. Run in parts with resume=."
        )
    cores = as_cores(cores)
    earlier = None if resume is None else Earlier(resume, model)
    given = {
        "options": options,
        "draws": draws,
        "tune": tune,
        "chains": chains,
        "thin": thin,
        "seed": seed,
        "init": init,
        "save_warmup": bool(save_warmup),
        "var_names": [var_names] if isinstance(var_names, str) else var_names,
    }
    again = earlier is not None and earlier.is_started_by(checkpoint, draws)
    given |= {"draws": None} if again else {}
    widening = earlier.settings.get("widening", 1) if earlier else 1
    job, settings = _settle(model, sampler, given, earlier, widening)
    if earlier and again and not earlier.left:
        say(f"The run in {resume} is finished. For more draws, give its trace as resume=.")
        return _checked(model, earlier.trace) if check else earlier.trace
    saver = None if checkpoint is None else Checkpoint(checkpoint, earlier)
    if model.observed and not any(item.present.any() for item in model.observed.values()):
        law = "the prior and the factors" if model.factors else "the prior"
        say(f"No data was given for {listed(model.observed)}, so these draws follow only {law}.")
    while True:
        try:
            tree, nan_count, problems = _run(
                job, settings, earlier, saver, cores, executor, progress
            )
            break
        except TooNarrow:  # a sum over an unbounded count stopped too soon, so start again
            job, settings = _settle(model, sampler, given, earlier, 2 * job.widening)
    if nan_count:
        warnings.warn(
            f"The density was NaN at {nan_count:,} points, which were rejected. If they are "
            "not meant to be impossible, look for a log, root or ratio outside its range."
            + covariance_advice(model)
            + failure_advice(item.log_density for item in model.terms),
            RuntimeWarning,
            stacklevel=2,
        )
    if check and job.sampler.markov:
        return _checked(model, tree, problems)
    if check and problems:
        warnings.warn("\n".join(problems), ConvergenceWarning, stacklevel=2)
    return tree


def _run(
    job: Job,
    settings: dict[str, Any],
    earlier: Earlier | None,
    saver: Checkpoint | None,
    cores: int,
    executor: Executor | None,
    progress: bool | None,
) -> tuple[xr.DataTree, int, Sequence[str]]:
    """The trace, how many densities were NaN, and the problems that are known without a check."""
    model = job.model
    with assistants(cores - 1):
        with meanwhile(lambda: settings.update(provenance=record(model, job.var_names))):
            job.prepare()
        began = time.perf_counter()
        job = job.surveyed(cores)

    def build(result: Result) -> xr.DataTree:
        totals = {"sampling_time": time.perf_counter() - began, "nan_count": result.nan_count}
        groups = groups_of(job, result)
        if earlier and earlier.count:
            groups = earlier.extended(groups)
            totals = {key: value + earlier.trace.attrs[key] for key, value in totals.items()}
        posterior = groups["posterior"]
        reached: dict[str, Any] = {
            "finished": posterior.sizes["draw"],
            "budget": job.budget,
            **result.chosen,
        }
        steps = replace(job, budget=reached["budget"]).target().posterior.plan
        plan = {"plan": "\n".join(steps)} if steps else {}
        if job.sampler.markov:
            reached["log_densities"] = log_densities(model, posterior)
        about = building.attributes(model, **(settings | reached))
        return building.tree(
            groups, plan | result.attrs | {"sampler": job.sampler.name} | totals | about
        )

    def save(so_far: Callable[[], Result]) -> None:
        if saver:
            saver.update(lambda: build(so_far()))

    snapshots = earlier.snapshots() if earlier else []
    bar = Progress(job.sampler.name, job.chains * job.length, progress)
    problems = job.survey.problems if job.survey else ()
    if not job.sampler.markov:
        result, problems = run_independent(job, cores, bar)
    else:
        result = Stages(cores, executor, bar, save).run(job, snapshots)
    tree = build(result)
    if saver:
        saver.update(lambda: tree, force=True)
    return tree, result.nan_count, problems


def _checked(model: Model, tree: xr.DataTree, known: Sequence[str] = ()) -> xr.DataTree:
    if tree["posterior"].sizes["draw"] and (
        problems := [*known, *convergence.problems(model, tree)]
    ):
        warnings.warn("\n".join(problems), ConvergenceWarning, stacklevel=3)
    return tree


def _automatic(model: Model, options: Mapping[str, Any], widening: int) -> str:
    """The default sampler: NUTS if a gradient can guide all that is left after summing out."""
    open_to_gibbs = options.keys() <= {"steps", "explain", "target_accept"}
    if open_to_gibbs and (stepwise(model) or has_shelves(model)):
        return "gibbs"
    if not any(unknown.support.discrete for unknown in model.unknowns.values()):
        return "nuts" if model.compile(centring=True).differentiable else "mh"
    if {"steps", "explain"} & options.keys():
        return "gibbs"
    summed = model.compile(passes=[Summed(widening)])
    if summed.discrete.any():
        return "gibbs"
    if not summed.dim:
        return "gibbs" if options else "exact"
    whole = model.compile(passes=[Summed(widening), *AUTOMATIC])
    return "nuts" if whole.differentiable else "gibbs"


def _settle(
    model: Model, sampler: Any, given: dict[str, Any], earlier: Earlier | None, widening: int
) -> tuple[Job, dict[str, Any]]:
    """Fill in the defaults, or the earlier run's values. Also return the settings to save."""
    if isinstance(sampler, int | np.integer):
        raise ModelError(f"The second argument of ppl.sample is a sampler. Write draws={sampler}.")
    if sampler == "auto":
        sampler = (
            earlier.settings["sampler"]
            if earlier
            else _automatic(model, given["options"], widening)
        )
    entry = registry().find("sampler", sampler)
    if given["draws"] is not None:
        require_count("draws", given["draws"], 1)
    if earlier:
        given = earlier.arguments(entry.name, given)
    entry.require_options(given["options"])
    tune = entry.tune(model, given["options"]) if callable(entry.tune) else entry.tune
    defaults: dict[str, Any] = {"draws": 1000, "chains": 4, "thin": 1}
    defaults["tune"] = tune if entry.markov else 0
    defaults["var_names"] = [*model.unknowns, *model.deterministics]
    settings = given | {name: value for name, value in defaults.items() if given[name] is None}
    settings["seed"] = as_seed(given["seed"])
    job = Job(model, entry, widening=widening, **settings)
    if earlier and earlier.count:
        if not entry.markov:
            raise ModelError(f"{entry.name!r} has no chain to extend. Run it with more draws.")
        job = replace(job, **earlier.onward(tune))
        settings["draws"] += earlier.count
    else:
        job = replace(job, automatic=left_open(job, given))
        settings["automatic"] = job.automatic
    about = {"sampler": entry.name, "widening": widening, "fingerprint": model.fingerprint}
    return job, settings | about
