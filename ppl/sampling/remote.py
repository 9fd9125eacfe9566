"""Run each chain as one task on an executor, such as a Dask cluster's."""

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Executor, wait

import numpy as np

from ppl.sampling.job import Job
from ppl.sampling.registry import registry
from ppl.sampling.threads import Chains, Result
from ppl.sampling.walker import Snapshot


def run_on(
    executor: Executor, job: Job, resume: Sequence[Snapshot], watch: Callable[[int], None]
) -> Result:
    import cloudpickle

    known = registry()
    steps = {
        name: e for name, e in known.entries["step"].items() if e.package not in known.installed
    }
    payload = cloudpickle.dumps((job, steps))
    futures = [executor.submit(_chain, payload, i, resume[i : i + 1]) for i in range(job.chains)]
    try:
        while True:
            done, waiting = wait(futures, timeout=0.1, return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()
            if not waiting:
                return _joined([future.result() for future in futures])
            watch(len(done) * (job.tune + job.draws * job.thin))
    finally:
        for future in futures:
            future.cancel()


def _chain(payload: bytes, index: int, resume: Sequence[Snapshot]) -> Result:
    job, steps = pickle.loads(payload)
    registry().entries["step"].update(steps)
    chains = Chains(job, [index], resume)
    chains.run(1, lambda done: None)
    return chains.result()


def _joined(results: list[Result]) -> Result:
    warmups = [result.warmup for result in results if result.warmup]
    return Result(
        np.concatenate([result.values for result in results]),
        {
            key: np.concatenate([result.stats[key] for result in results])
            for key in results[0].stats
        },
        _joined(warmups) if warmups else None,
        [snapshot for result in results for snapshot in result.snapshots],
        {key: value for result in results for key, value in result.attrs.items()},
        nan_count=sum(result.nan_count for result in results),
    )
