"""Run chains on threads, in turns, so that all are about equally far along at any moment."""

import threading
import time
from collections.abc import Callable, Sequence

import numpy as np

from ppl.graph import Array
from ppl.native.shards import assistants
from ppl.process import one_blas_thread
from ppl.run.contract import Shared
from ppl.run.job import Job
from ppl.run.machine import own_cores
from ppl.run.records import Record, Result
from ppl.run.walker import TURN, Walker
from ppl.trace.snapshots import Snapshot


class Chains:
    """Some of a job's chains. Each takes a snapshot at the same marks, set by whichever leads."""

    def __init__(
        self,
        job: Job,
        indices: Sequence[int],
        resume: Sequence[Snapshot] = (),
        shared: Shared | None = None,
    ) -> None:
        self.job, self.shared = job, shared or Shared()
        self.calls_python = job.calls_python
        self.values = np.empty((len(indices), job.draws, job.width))
        self.warmup = np.empty((len(indices), job.tune * job.save_warmup, job.width))
        self.walkers = []
        for i, index in enumerate(indices):
            record = Record(job, self.values[i], job.recovery_rng(index))
            warmup = Record(job, self.warmup[i], job.recovery_rng(index, warmup=True))
            snapshot = resume[i] if resume else None
            self.walkers.append(Walker(job, index, self.shared, record, warmup, snapshot))
        self.waiting = list(self.walkers) if job.length else []
        self.marks: dict[int, dict[int, Snapshot]] = {}
        self.reached = (0, list(resume))  # the draws that all have made, and their snapshots there
        self.lock, self.stop = threading.Lock(), threading.Event()
        self.errors: list[BaseException] = []

    @property
    def done(self) -> int:
        """The number of draws made, by all chains together."""
        return sum(walker.done for walker in self.walkers)

    def run(self, cores: int, watch: Callable[[int], None]) -> None:
        """Call `watch` now and then with the number of draws made. Ctrl-C leaves at once."""
        count = min(cores, len(self.walkers))
        parts = 1 if self.calls_python else count  # a pool that it starts would inherit a part
        threads = [threading.Thread(target=self._work, args=(i, parts)) for i in range(count)]
        try:
            with one_blas_thread(), assistants(cores - count):
                for thread in threads:
                    thread.start()
                for thread in threads:
                    while thread.is_alive() and not self.errors:
                        thread.join(0.1)
                        watch(self.done)
        finally:
            self.stop.set()
        if self.errors:
            raise self.errors[0]

    def go_on(self, job: Job) -> None:
        """Ready chains that stopped after warm-up to run on, with the thinning now chosen."""
        self.job, self.waiting = job, list(self.walkers)
        for walker in self.walkers:
            walker.job = job
        self.stop.clear()

    def _work(self, index: int, parts: int) -> None:
        try:
            with own_cores(index, parts):
                self._take_turns(time.perf_counter() + TURN)
            self._take_turns(np.inf)
        except BaseException as error:
            self.errors.append(error)
            self.stop.set()

    def _take_turns(self, until: float) -> None:
        while not self.stop.is_set() and time.perf_counter() < until:
            with self.lock:
                if not self.waiting:
                    return
                walker = min(self.waiting, key=lambda walker: walker.done)
                self.waiting.remove(walker)
                if not walker.done:  # the others may know by now how long a draw takes
                    walker.room = max(other.room for other in self.walkers)
            self._turn(walker)
            if walker.done < self.job.length:
                with self.lock:
                    self.waiting.append(walker)

    def _turn(self, walker: Walker) -> None:
        job = self.job
        if walker.done < job.tune:
            walker.advance(job.tune)
            if walker.done < job.tune or walker.done == job.length:
                return
        with self.lock:
            if all(mark <= walker.done for mark in self.marks):
                step = job.thin * max(1, 2 * walker.room // job.thin)
                self.marks[min(walker.done + step, job.length)] = {}
            goal = min(mark for mark in self.marks if mark > walker.done)
        walker.advance(goal)
        if walker.done == goal:
            with self.lock:
                self.marks[goal][walker.index] = walker.snapshot()
                if len(self.marks[goal]) == len(self.walkers):
                    found = self.marks.pop(goal)
                    snapshots = [found[each.index] for each in self.walkers]
                    self.reached = (goal - job.tune) // job.thin, snapshots

    def finished(self) -> Result:
        """The result once `run` has returned, with the pilots if it stopped after warm-up."""
        result = self.result()
        if self.job.automatic:
            result.pilots = [walker.pilot for walker in self.walkers]
            result.snapshots = [walker.snapshot() for walker in self.walkers]
        return result

    def result(self) -> Result:
        count, snapshots = self.reached
        if count and len({frozenset(walker.record.stats) for walker in self.walkers}) > 1:
            raise self.job.malformed("different statistics from chain to chain")
        result = _gathered(self.values, [walker.record for walker in self.walkers], count)
        if self.warmup.size:
            tuned = min(self.job.tune, *(walker.done for walker in self.walkers))
            result.warmup = _gathered(self.warmup, [w.warmup for w in self.walkers], tuned)
        result.snapshots, result.attrs = snapshots, dict(self.shared.attrs)
        result.nan_count = sum(walker.nan_count for walker in self.walkers)
        return result


def _gathered(values: Array, records: list[Record], count: int) -> Result:
    names = list(records[0].stats) if count else []
    stats = {name: np.stack([record.stats[name][:count] for record in records]) for name in names}
    return Result(values[:, :count], stats)
