"""What a new process pays: a whole script, and the first fit after installing."""

import os
import subprocess
import sys
import tempfile

from benchmarks.job import Job, Record
from benchmarks.tasks import stopwatch

SCRIPT = """
from pathlib import Path
from time import perf_counter

import arviz as az

from benchmarks.cases import CASES
from benchmarks.engines.{library} import fit
from benchmarks.inputs import Sources
from benchmarks.tasks import peak_megabytes

case = CASES["eight_schools"]
inputs = Sources(Path({posteriordb!r})).inputs(case.source)
start = perf_counter()
result = fit(case, inputs, {seed})
fitting = perf_counter() - start
draws = dict(zip(case.variables, map(result.draws, case.variables)))
table = az.summary(az.from_dict(dict(posterior=draws)))
print(fitting, peak_megabytes(), table.loc["mu", "mean"])
"""
MU, MU_TOLERANCE = 4.4, 0.5  # the posterior mean, and five Monte Carlo errors at an ESS of 1,000


def _launch(job: Job, **variables: str) -> tuple[float, Record]:
    """The seconds that the fit took inside the script, and what else the script found."""
    folder = str(job.sources.posteriordb)
    text = SCRIPT.format(library=job.library, posteriordb=folder, seed=job.seed)
    printed = subprocess.check_output([sys.executable, "-c", text], env=os.environ | variables)
    fitting, megabytes, mu = map(float, printed.splitlines()[-1].split())
    return fitting, {"ok": abs(mu - MU) < MU_TOLERANCE, "note": f"{megabytes:,.0f} MB"}


def script(job: Job) -> Record:
    _launch(job)  # fills the installation's caches
    with stopwatch(job) as record:
        record |= _launch(job)[1]
    return record


def first_compile(job: Job) -> Record:
    with tempfile.TemporaryDirectory(dir=".") as empty, stopwatch(job):
        seconds, record = _launch(job, NUMBA_CACHE_DIR=os.path.abspath(empty))
    return record | {"seconds": seconds}
