"""`ppl.sample`: from a model to a trace."""

from __future__ import annotations

import logging
import os
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.errors import ConvergenceWarning, ModelError
from ppl.sampling import convergence, remote, trace
from ppl.sampling.contract import Draws, Run
from ppl.sampling.job import Job, as_cores, as_seed, require_count
from ppl.sampling.progress import Progress
from ppl.sampling.provenance import provenance
from ppl.sampling.registry import registry
from ppl.sampling.saving import Checkpoint, Earlier
from ppl.sampling.threads import Chains, Result, one_blas_thread
from ppl.sampling.walker import Record, checked, malformed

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
    on all `cores`. `sampler` is a registered name or a sampler function, and takes the `options`.
    `thin=k` keeps every k-th draw, and `var_names` only some variables. `init` gives natural values
    for some or all unknowns, as one dict or one for each chain. One `seed` fixes the run.

    `resume` is a trace or its file, to extend by `draws`; without `draws`, an unfinished run is
    finished. `checkpoint` is a file to save to as the run goes. `executor` runs each chain as a
    task. Ctrl-C returns the draws so far. `check=False` skips the convergence check.
    """
    if not isinstance(model, Model):
        raise ModelError(f"ppl.sample needs a model, not {model!r}. Call the @ppl.model function.")
    if checkpoint is not None and executor is not None:
        raise ModelError(
            "Tasks on an executor cannot share a checkpoint. Run in parts with resume=."
        )
    cores = as_cores(cores)
    earlier = None if resume is None else Earlier(resume, model)
    var_names = [var_names] if isinstance(var_names, str) else var_names
    given = {"tune": tune, "chains": chains, "thin": thin, "var_names": var_names, "init": init}
    job, settings = _settle(model, sampler, options, draws, seed, save_warmup, given, earlier)
    saver = None if checkpoint is None else Checkpoint(checkpoint, earlier)
    job.prepare()
    began = time.perf_counter()

    def build(result: Result) -> xr.DataTree:
        seconds, groups = time.perf_counter() - began, trace.groups_of(job, result)
        attrs = {
            "sampler": job.sampler.name,
            "sampling_time": seconds,
            "nan_count": result.nan_count,
        }
        if earlier and earlier.count:
            groups = earlier.extended(groups)
            attrs |= {
                key: attrs[key] + earlier.trace.attrs[key] for key in ("sampling_time", "nan_count")
            }
        finished = groups["posterior"].sizes["draw"]
        return trace.tree(
            groups, result.attrs | attrs | trace.attributes(model, **settings, finished=finished)
        )

    if job.sampler.markov:
        result = _run_chains(job, cores, executor, progress, earlier, saver, build)
    else:
        result = _run_independent(job, cores)
    tree = build(result)
    if saver:
        saver.update(lambda: tree, force=True)
    if result.nan_count:
        warnings.warn(
            f"The density was NaN at {result.nan_count:,} points, which were rejected. If they are "
            "not meant to be impossible, look for a log, root or ratio outside its range.",
            RuntimeWarning,
            stacklevel=2,
        )
    whole = job.sampler.markov and result.values.shape[1] == job.draws
    if check and whole and (problems := convergence.problems(model, tree)):
        warnings.warn("\n".join(problems), ConvergenceWarning, stacklevel=2)
    return tree


def _automatic(model: Model) -> str:
    target = model.compile(centring=True)
    if target.discrete.any():
        return "gibbs"
    return "nuts" if target.differentiable else "mh"


def _settle(
    model: Model,
    sampler: str | Callable[..., Any],
    options: dict[str, Any],
    draws: int | None,
    seed: Any,
    save_warmup: bool,
    given: dict[str, Any],
    earlier: Earlier | None,
) -> tuple[Job, dict[str, Any]]:
    """Fill in the defaults, or the earlier run's values. Also return the settings to save."""
    if sampler == "auto":
        sampler = earlier.settings["sampler"] if earlier else _automatic(model)
    entry, done = registry().find("sampler", sampler), earlier.count if earlier else 0
    if draws is not None:
        require_count("draws", draws, 1)
    if earlier:
        earlier.keep(sampler=entry.name, seed=seed if isinstance(seed, int | np.integer) else None)
        options, given, seed = (
            earlier.options(options),
            earlier.keep(**given),
            earlier.settings["seed"],
        )
        draws = draws or earlier.settings["draws"] - done or None
        save_warmup = save_warmup or earlier.settings["save_warmup"]
    entry.require_options(options)
    tune = entry.tune(model, options) if callable(entry.tune) else entry.tune
    defaults: dict[str, Any] = {"tune": tune * entry.markov, "chains": 4, "thin": 1, "init": None}
    defaults["var_names"] = [*model.unknowns, *model.deterministics]
    chosen = {name: defaults[name] if value is None else value for name, value in given.items()}
    chosen |= {"draws": draws or 1000, "seed": as_seed(seed), "save_warmup": bool(save_warmup)}
    job = Job(model, entry, options, **chosen)
    job = replace(job, tune=0) if done else job
    about = {"sampler": entry.name, "options": options, "fingerprint": model.fingerprint}
    about["provenance"] = provenance(model)
    return job, chosen | about | {"draws": done + job.draws}


def _run_chains(
    job: Job,
    cores: int,
    executor: Executor | None,
    progress: bool | None,
    earlier: Earlier | None,
    saver: Checkpoint | None,
    build: Callable[[Result], xr.DataTree],
) -> Result:
    snapshots = earlier.snapshots() if earlier else []
    total = job.chains * (job.tune + job.draws * job.thin)
    bar = Progress(job.sampler.name, total, progress)
    if executor is not None:
        result = remote.run_on(executor, job, snapshots, bar.update)
        bar.close(total)
        return result
    chains = Chains(job, range(job.chains), snapshots)

    def watch(done: int) -> None:
        bar.update(done)
        if saver:
            saver.update(lambda: build(chains.result()))

    try:
        watch(0)
        chains.run(cores, watch)
    except KeyboardInterrupt:
        logging.getLogger("ppl").warning(
            f"Interrupted with {chains.reached[0]} of {job.draws} draws a chain. resume= goes on."
        )
    finally:
        bar.close(sum(walker.done for walker in chains.walkers))
    return chains.result()


def _run_independent(job: Job, cores: int) -> Result:
    target, count = job.target(), job.chains * job.draws
    with one_blas_thread():
        run = Run(job.model, target, job.rng(0), count, cores, job.init_of(0))
        found = job.sampler.function(run, **job.options)
    if not isinstance(found, Draws):
        raise malformed(
            job, f"a {type(found).__name__}. It should yield points, or return ppl.Draws"
        )
    points, stats = checked(job, target.dim, found.points, found.stats)
    if len(points) != count:
        raise malformed(job, f"{len(points)} draws instead of {count}")
    natural = not (target.transform or target.discrete.any() or stats)
    if natural and list(job.var_names) == list(target.names):
        record = Record(points)  # there may be tens of millions, and they need no copy
    else:
        record = Record(np.empty((count, job.width)))
        record.write(job, job.recorder(target), slice(0, count), points, stats)
    shape = (job.chains, job.draws)
    return Result(
        record.values.reshape(*shape, job.width),
        {name: value.reshape(shape + value.shape[1:]) for name, value in record.stats.items()},
        attrs=dict(found.attrs),
        groups=dict(found.groups),
        nan_count=target.nan_count,
    )
