"""CmdStan with stanc's optimisations, no range checks and precompiled headers."""

import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import cmdstanpy
import numpy as np

from benchmarks import peer_models
from benchmarks.data import Data, model_of
from benchmarks.engines import CHAINS, DRAWS, TIMEOUT, Fit, cores

SOURCES = Path(peer_models.__file__).parent / "stan"


@dataclass(frozen=True)
class Prepared:
    model: cmdstanpy.CmdStanModel
    data_file: str
    metric: str


def prepare(name: str, data: Data) -> Prepared:
    model = cmdstanpy.CmdStanModel(
        stan_file=shutil.copy2(SOURCES / f"{model_of(name)}.stan", "."),
        stanc_optimizations=True,
        cpp_options={"PRECOMPILED_HEADERS": "true", "STAN_NO_RANGE_CHECKS": "true"},
    )
    sizes = dict(zip(("n_y", "m_y"), data["y"].shape, strict=False))
    cmdstanpy.write_stan_json(f"{name}.json", data | sizes)
    return Prepared(model, f"{name}.json", "dense_e" if name in peer_models.DENSE else "diag_e")


def sample(prepared: Prepared, method: str, seed: int) -> Fit:
    output = Path(tempfile.mkdtemp(dir="."))
    fit = prepared.model.sample(
        prepared.data_file,
        chains=CHAINS,
        parallel_chains=cores(),
        iter_sampling=DRAWS,
        metric=prepared.metric,
        seed=seed,
        output_dir=output,
        show_progress=False,
        timeout=TIMEOUT,
    )
    # Stan's own clock leaves out starting processes and reading files; assume perfect balance.
    busy = sum(_elapsed(file.read_text(), "Total") for file in output.glob("*.csv"))
    seconds = busy / min(cores(), CHAINS)
    draws = {
        key: np.reshape(value, (CHAINS, DRAWS, *value.shape[1:]))
        for key, value in fit.stan_variables().items()
    }
    return Fit(draws, seconds, int(np.sum(fit.divergences)))


def time_gradients(prepared: Prepared, n: int) -> float:
    """One static HMC trajectory of n tiny steps, by Stan's clock (which ticks in milliseconds)."""
    step = 2.0**-30
    arguments = (
        "sample num_warmup=0 num_samples=1 adapt engaged=0 algorithm=hmc engine=static "
        f"int_time={n * step!r} metric=unit_e stepsize={step!r} init=0.5 random seed=1 "
        f"data file={prepared.data_file} output file=gradient.csv"
    )
    command = [prepared.model.exe_file, *arguments.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return _elapsed(log, "Sampling")


def _elapsed(output: str, phase: str) -> float:
    return float(re.findall(rf"(\S+) seconds \({phase}\)", output[-1000:])[0])
