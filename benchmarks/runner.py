"""Run jobs in fresh processes, with installation caches warm and model caches cold."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from time import time

from benchmarks.job import WARM_UP, Job, Record

# The first two make OpenBLAS ignore the real CPU; the last makes every import compile its source.
UNSET = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"}


@dataclass(frozen=True)
class Runner:
    folder: Path
    seeds: int
    scratch: Path
    timeout: float

    def prime(self, job: Job) -> None:
        """Run a job whose files (PyTensor's cache, Stan's tiny model) later jobs start from."""
        template = self.scratch / job.engine
        template.mkdir(exist_ok=True)
        self._launch(job, template)

    def run(self, job: Job) -> list[Record]:
        template, directory = self.scratch / job.engine, self.scratch / "job"
        template.mkdir(exist_ok=True)
        shutil.copytree(template, directory)
        try:
            return self._launch(job, directory)
        finally:
            shutil.rmtree(directory)

    def _launch(self, job: Job, directory: Path) -> list[Record]:
        out, log = directory / "records.jsonl", directory / "log.txt"
        out.write_text("")
        with log.open("w") as stream:
            job = replace(job, folder=self.folder, seeds=self.seeds, launched=time())
            process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", out],
                stdin=subprocess.PIPE,
                stdout=stream,
                stderr=stream,
                cwd=directory,
                env=self._environment(directory),
                start_new_session=True,
                preexec_fn=_pin if job.one_core else None,
            )
        error = "crashed"
        try:
            # Stan's first build also compiles its headers; nothing else takes that long.
            process.communicate(pickle.dumps(job), timeout=300 + 2 * self.seeds * self.timeout)
        except subprocess.TimeoutExpired:
            error = "timed out"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        records = [json.loads(line) for line in out.read_text().splitlines()]
        label = f"{job.engine} {job.model} {job.tasks[-1]}"
        print(f"{time() - job.launched:6.1f} s  {label}", file=sys.stderr)
        if process.returncode:
            print(log.read_text()[-3000:], file=sys.stderr)
            failure = {"engine": job.engine, "model": job.model, "method": "", "ok": False}
            tasks = [task.partition(".")[2] for task in job.tasks if task != WARM_UP]
            records += [failure | {"task": task, "error": error} for task in tasks]
        return records

    def _environment(self, directory: Path) -> dict[str, str]:
        inherited = {key: value for key, value in os.environ.items() if key not in UNSET}
        return inherited | {
            "PYTHONPATH": str(Path(__file__).parents[1]),
            "PYTENSOR_FLAGS": f"base_compiledir={directory / 'pytensor_cache'}",
            "BENCHMARK_TIMEOUT": str(self.timeout),
        }


def _pin() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
