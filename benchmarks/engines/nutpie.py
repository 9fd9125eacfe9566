"""PyMC models, compiled through Numba and sampled by nutpie with either metric."""

from time import perf_counter
from typing import Any

import numba
import numpy as np
import nutpie
import pymc as pm
from numpy.typing import NDArray as Array
from nutpie.compile_pymc import CompiledPyMCModel, address_as_void_pointer

from benchmarks.data import Data, model_of
from benchmarks.engines import CHAINS, DRAWS, TIMEOUT, Fit, cores, points
from benchmarks.peer_models import in_pymc


def build(name: str, data: Data) -> pm.Model:
    with pm.Model(check_bounds=False) as model:
        getattr(in_pymc, model_of(name))(**data)
    return model


def prepare(name: str, data: Data) -> CompiledPyMCModel:
    return nutpie.compile_pymc_model(build(name, data))


def sample(compiled: CompiledPyMCModel, method: str, seed: int) -> Fit:
    start = perf_counter()
    run = nutpie.sample(
        compiled,
        draws=DRAWS,
        chains=CHAINS,
        cores=cores(),
        seed=seed,
        adaptation=method,
        progress_bar=False,
        blocking=False,
    )
    try:
        run._sampler.wait(TIMEOUT)  # the public wait would also time the conversion to xarray
    except TimeoutError:
        run.cancel()
        raise
    seconds = perf_counter() - start
    trace = run.wait()
    stats, warmup = trace["sample_stats"], trace["warmup_sample_stats"]
    draws = {key: value.values for key, value in trace["posterior"].data_vars.items()}
    gradients = int(stats["n_steps"].sum() + warmup["n_steps"].sum())
    return Fit(draws, seconds, int(stats["diverging"].sum()), lambda: gradients)


@numba.njit
def _evaluate(function: Any, batch: Array, user_data: int) -> int:
    gradient, value, failures = np.empty(batch.shape[1]), np.empty(1), 0
    pointer = address_as_void_pointer(user_data)
    for x in batch:
        failures += function(len(x), x.ctypes, gradient.ctypes, value.ctypes, pointer) != 0
    return failures


def time_gradients(compiled: CompiledPyMCModel, n: int) -> float:
    """Call the C function that nutpie's sampler calls, without the sampler around it."""
    batch = points(n, compiled.n_dim)
    start = perf_counter()
    if _evaluate(compiled.compiled_logp_func.ctypes, batch, compiled.user_data.ctypes.data):
        raise FloatingPointError("a gradient was not finite")
    return perf_counter() - start
