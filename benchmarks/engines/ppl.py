"""ppl itself, with default settings."""

from time import perf_counter

import ppl
from benchmarks import posteriors
from benchmarks.data import Data, model_of
from benchmarks.engines import GIBBS_KEPT, GIBBS_TUNE, Fit, points

type Prepared = tuple[str, ppl.Model]

MH_DRAWS = 25_000  # about as many draws as emcee makes


def prepare(name: str, data: Data) -> Prepared:
    return name, getattr(posteriors, model_of(name))(**data)


def sample(prepared: Prepared, method: str, seed: int) -> Fit:
    name, model = prepared
    options = {
        "defaults": {},
        "nuts": {"check": False},
        "mh": {"sampler": "mh", "check": False, "draws": MH_DRAWS},
        "gibbs": {"sampler": "gibbs", "check": False, "tune": GIBBS_TUNE},
    }[method]
    trace = ppl.sample(model, seed=seed, progress=False, var_names=GIBBS_KEPT.get(name), **options)
    draws = {key: value.values for key, value in trace["posterior"].data_vars.items()}
    seconds = float(trace.attrs["sampling_time"])
    if method != "nuts":
        return Fit(draws, seconds)

    def gradients() -> int:
        """From the same draws again, since by default warm-up is not recorded."""
        again = ppl.sample(model, seed=seed, progress=False, check=False, save_warmup=True)
        groups = again["sample_stats"], again["warmup_sample_stats"]
        return sum(int(group["n_steps"].sum()) for group in groups)

    return Fit(draws, seconds, int(trace["sample_stats"]["diverging"].sum()), gradients)


def time_gradients(prepared: Prepared, n: int) -> float:
    target = prepared[1].compile()
    target.vectorise = False  # one point at a time, as in a chain
    batch = points(n, target.dim)
    start = perf_counter()
    target.logp_and_grad(batch)
    return perf_counter() - start
