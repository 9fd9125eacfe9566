"""stanli, on posteriordb's Stan programs as they stand."""

from functools import partial

import numpy as np
import stanli
from numpy.typing import NDArray as Array

from benchmarks.cases import Case
from benchmarks.engines import Fit, cores
from benchmarks.inputs import Data, Inputs


def fit(case: Case, inputs: Inputs, seed: int) -> Fit:
    model = stanli.Model(stan_code=inputs.stan, data=inputs.json, fast_math=True)
    metric = "dense_e" if case.dense else "diag_e"
    result = model.sample(seed=seed, refresh=0, parallel_chains=cores(), metric=metric)
    return Fit(partial(_as_in_port, case, inputs.data, result), int(result.divergences.sum()))


def _as_in_port(case: Case, d: Data, result: stanli.Fit, name: str) -> Array:
    if case.name == "hierarchical_gp" and name in ("GP_region", "GP_state"):
        return result.draws(name).swapaxes(-1, -2)
    if case.name == "accel_gp" and name.startswith("gp_"):
        tag = name.removeprefix("gp_")
        sd, length = (result.draws(f"{part}_{tag}")[..., None] for part in ("sdgp", "lscale"))
        decay = np.exp(-((length * d[f"slambda_{tag}"][:, 0]) ** 2) / 4)
        return sd * np.sqrt(np.sqrt(2 * np.pi) * length) * decay * result.draws(f"z{name}")
    return result.draws(name)
