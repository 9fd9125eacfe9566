"""Run a sampler that returns all its draws at once."""

import threading
from dataclasses import replace

import numpy as np

from ppl.errors import SamplingError
from ppl.native.shards import assistants
from ppl.process import one_blas_thread
from ppl.run import weights
from ppl.run.contract import Draws, Run
from ppl.run.job import Job
from ppl.run.progress import Progress
from ppl.run.records import Record, Result, checked
from ppl.target.summing import require_wide_enough


def run_independent(job: Job, cores: int, bar: Progress) -> tuple[Result, list[str]]:
    """The draws, split into chains, and any reasons not to trust them."""
    target, count, rng = job.target(), job.chains * job.draws, job.rng(0)
    lock = threading.Lock()

    def progress(share: float) -> None:
        with lock:
            bar.update(int(share * bar.total))

    with one_blas_thread(), assistants(cores - 1):
        run = Run(job.model, target, rng, count, cores, job.inits[0], progress)
        found = job.sampler.function(run, **job.options)
    bar.close(bar.total)
    if not isinstance(found, Draws):
        kind = type(found).__name__
        raise job.malformed(f"a {kind}. It should yield points, or return ppl.Draws")
    points, stats = checked(job, target.dim, found.points, found.stats)
    found = replace(found, points=points, stats=stats)
    if found.log_weights is not None:
        _require_weights(job, found)
        found = weights.unweighted(found, count, rng)
    elif target.transform and not target.discrete.all():
        found = replace(found, problems=[*found.problems, *weights.repeats(points)])
    if len(found.points) != count:
        raise job.malformed(f"{len(points)} draws instead of {count}")
    require_wide_enough(target, found.points)
    natural = not (target.transform or target.discrete.any() or stats)
    if natural and list(job.var_names) == list(target.names):
        # There may be tens of millions, and they need no copy.
        record = Record(job, found.points, job.recovery_rng(0))
    else:
        record = Record(job, np.empty((count, job.width)), job.recovery_rng(0))
        record.write(target, slice(0, count), found.points, dict(found.stats))
    shape = (job.chains, job.draws)
    result = Result(
        record.values.reshape(*shape, job.width),
        {name: value.reshape(shape + value.shape[1:]) for name, value in record.stats.items()},
        attrs=dict(found.attrs),
        groups=dict(found.groups),
        nan_count=target.nan_count,
    )
    return result, list(found.problems)


def _require_weights(job: Job, found: Draws) -> None:
    values = np.asarray(found.log_weights)
    if values.shape != found.points.shape[:1] or not (values < np.inf).all():
        raise job.malformed("log_weights that are not one number, or -inf, for each point")
    if not np.isfinite(values).any():
        raise SamplingError(
            f"Sampler {job.sampler} proposed no point that the posterior allows. Use 'nuts'."
        )
