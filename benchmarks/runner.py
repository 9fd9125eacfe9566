"""Run jobs in child processes, one at a time.

An engine keeps its process for all the cases of a seed. Each model is then new to an interpreter
that is already running, and few interpreters have to start.
"""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.job import Job, Record

# The first two make OpenBLAS ignore the real CPU, the next makes every import compile its source,
# and the last could hide an interpreter's own ppl.
UNSET = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH"}
LOG_TAIL = 2000  # characters shown after a failure


def installed(peers: Sequence[str], python: str) -> list[str]:
    """The peers that an interpreter can run."""
    probe = "import sys, importlib.util as u; print(*filter(u.find_spec, sys.argv[1:]))"
    found = subprocess.check_output([python, "-c", probe, *peers], text=True).split()
    return [peer for peer in peers if peer in found or (peer == "jags" and shutil.which(peer))]


class Worker:
    def __init__(self, python: str, one_core: bool) -> None:
        # Its folder holds this package alone, so that each interpreter imports its own ppl.
        self.folder = Path(tempfile.mkdtemp(prefix="ppl-benchmark-"))
        (self.folder / "benchmarks").symlink_to(Path(__file__).resolve().parent)
        environment = {key: value for key, value in os.environ.items() if key not in UNSET}
        environment["PYTENSOR_FLAGS"] = f"base_compiledir={self.folder / 'pytensor_cache'}"
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [python, "-m", "benchmarks.worker"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=self.folder,
                env=environment,
                start_new_session=True,
                preexec_fn=_pin if one_core else None,
            )

    def run(self, job: Job) -> Record:
        try:
            pickle.dump(job, self.process.stdin)
            self.process.stdin.flush()
            record = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            if self.process.wait() == -signal.SIGALRM:
                return {"timed_out": job.limit}
            record = {"error": f"the process ended with status {self.process.returncode}"}
        if "error" in record:
            record["log"] = (self.folder / "log").read_text(errors="replace")[-LOG_TAIL:]
        return record

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # with its children, such as JAGS
        self.process.communicate()
        shutil.rmtree(self.folder)


def run(jobs: Sequence[Job], pythons: Mapping[str, str]) -> Iterator[tuple[Job, Record]]:
    workers: dict[tuple, Worker] = {}

    def process_of(job: Job) -> tuple:
        return job.engine, job.seed, job.case.one_core, job.case.alone and job.case.name

    def attempt(job: Job) -> Record:
        key = process_of(job)
        if key not in workers or workers[key].process.poll() is not None:
            close(key)
            workers[key] = Worker(pythons[job.engine], job.case.one_core)
        return workers[key].run(job)

    def close(key: tuple) -> None:
        if key in workers:
            workers.pop(key).close()

    last = {process_of(job): job for job in jobs}
    try:
        for job in jobs:
            record = attempt(job)
            if record.pop("installing", False):  # a cost of installing, and not of this model
                close(process_of(job))
                record = attempt(job)
            if "timed_out" in record or last[process_of(job)] is job:
                close(process_of(job))
            yield job, record
    finally:
        for key in list(workers):
            close(key)


def _pin() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
