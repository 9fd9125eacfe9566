"""Run chains on threads, in turns, so that all are about equally far along at any moment."""

import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.graph import Array
from ppl.sampling.contract import Shared
from ppl.sampling.job import Job
from ppl.sampling.walker import Record, Snapshot, Walker, malformed


@dataclass
class Result:
    """The draws that every chain has finished, as arrays of (chain, draw, ...)."""

    values: Array
    stats: dict[str, Array] = field(default_factory=dict)
    warmup: "Result | None" = None
    snapshots: Sequence[Snapshot] = ()
    attrs: dict[str, Any] = field(default_factory=dict)
    groups: dict[str, Any] = field(default_factory=dict)
    nan_count: int = 0


def _gathered(values: Array, records: list[Record], count: int) -> Result:
    names = list(records[0].stats) if count else []
    return Result(
        values[:, :count], {k: np.stack([r.stats[k][:count] for r in records]) for k in names}
    )


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (so that its BLAS is loaded, and found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Chains fill the cores already, and a BLAS result can depend on its number of threads."""
    return _blas().limit(limits=1, user_api="blas")  # type: ignore[no-any-return]


class Chains:
    """Some of a job's chains. Each takes a snapshot at the same marks, set by whichever leads."""

    def __init__(self, job: Job, indices: Sequence[int], resume: Sequence[Snapshot] = ()) -> None:
        self.job, self.shared = job, Shared()
        self.values = np.empty((len(indices), job.draws, job.width))
        self.warmup = np.empty((len(indices), job.tune * job.save_warmup, job.width))
        self.walkers = [
            Walker(
                job,
                index,
                self.shared,
                self.values[i],
                self.warmup[i],
                resume[i] if resume else None,
            )
            for i, index in enumerate(indices)
        ]
        self.total = job.tune + job.draws * job.thin
        self.waiting = [walker for walker in self.walkers if self.total]
        self.marks: dict[int, dict[int, Snapshot]] = {}
        self.reached = (0, list(resume))  # the draws that all have made, and their snapshots there
        self.lock, self.stop = threading.Lock(), threading.Event()
        self.errors: list[BaseException] = []

    def run(self, cores: int, watch: Callable[[int], None]) -> None:
        """Call `watch` now and then with the number of draws made. Ctrl-C leaves at once."""
        threads = [threading.Thread(target=self._work) for _ in self.walkers[:cores]]
        try:
            with one_blas_thread():
                for thread in threads:
                    thread.start()
                for thread in threads:
                    while thread.is_alive() and not self.errors:
                        thread.join(0.1)
                        watch(sum(walker.done for walker in self.walkers))
        finally:
            self.stop.set()
        if self.errors:
            raise self.errors[0]

    def _work(self) -> None:
        try:
            while not self.stop.is_set():
                with self.lock:
                    if not self.waiting:
                        return
                    walker = min(self.waiting, key=lambda walker: walker.done)
                    self.waiting.remove(walker)
                self._turn(walker)
                if walker.done < self.total:
                    with self.lock:
                        self.waiting.append(walker)
        except BaseException as error:
            self.errors.append(error)
            self.stop.set()

    def _turn(self, walker: Walker) -> None:
        job = self.job
        if walker.done < job.tune:
            walker.advance(job.tune)
            if walker.done < job.tune or walker.done == self.total:
                return
        with self.lock:
            if all(mark <= walker.done for mark in self.marks):
                step = job.thin * max(1, 2 * walker.room // job.thin)
                self.marks[min(walker.done + step, self.total)] = {}
            goal = min(mark for mark in self.marks if mark > walker.done)
        walker.advance(goal)
        if walker.done == goal:
            with self.lock:
                self.marks[goal][walker.index] = walker.snapshot()
                if len(self.marks[goal]) == len(self.walkers):
                    found = self.marks.pop(goal)
                    self.reached = (
                        (goal - job.tune) // job.thin,
                        [found[w.index] for w in self.walkers],
                    )

    def result(self) -> Result:
        count, snapshots = self.reached
        if count and len({frozenset(walker.record.stats) for walker in self.walkers}) > 1:
            raise malformed(self.job, "different statistics from chain to chain")
        result = _gathered(self.values, [walker.record for walker in self.walkers], count)
        if self.warmup.size:
            tuned = min(self.job.tune, *(walker.done for walker in self.walkers))
            result.warmup = _gathered(
                self.warmup, [walker.warmup for walker in self.walkers], tuned
            )
        result.snapshots, result.attrs = snapshots, dict(self.shared.attrs)
        result.nan_count = sum(walker.nan_count for walker in self.walkers)
        return result
