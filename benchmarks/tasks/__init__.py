"""What a worker measures. A task takes a `Job` and returns a record."""

import gc
import re
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from time import perf_counter

from benchmarks.cases import OURS
from benchmarks.job import Job, Record

INSTALLING_SECONDS = 120  # added to the limit of a run that will be made again


@contextmanager
def stopwatch(job: Job) -> Iterator[Record]:
    """Time a block, into the record that this gives.

    At the time limit SIGALRM ends the process, which stops native code too.
    """
    record: Record = {}
    with _noticing_installation(job, record) if job.library == OURS else nullcontext():
        gc.collect()  # what earlier cases left is not this one's to clear
        signal.setitimer(signal.ITIMER_REAL, job.limit)
        start = perf_counter()
        try:
            yield record
        finally:
            record["seconds"] = perf_counter() - start
            signal.setitimer(signal.ITIMER_REAL, 0)


def _noticing_installation(job: Job, record: Record) -> AbstractContextManager:
    """Set `installing` if ppl compiles one of its own loops, as it does once after installing."""
    from numba.core.event import Event, Listener, install_listener

    class Compiling(Listener):
        def on_start(self, event: Event) -> None:
            record["installing"] = True
            signal.setitimer(signal.ITIMER_REAL, job.limit + INSTALLING_SECONDS)

        on_end = on_start

    return install_listener("numba:run_pass", Compiling())


def peak_megabytes() -> float:
    """Unlike `getrusage`, this leaves out what the parent held when it started this process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
