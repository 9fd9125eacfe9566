"""After the fit: prediction, pointwise log-likelihoods, and many small fits."""

from collections.abc import Callable, Iterator
from time import perf_counter

import numpy as np
import xarray as xr
from scipy.stats import norm

from benchmarks.data import Data, load
from benchmarks.job import Job, Record
from benchmarks.tasks import peak_megabytes

type Calls = tuple[xr.DataTree, dict[str, Callable[[], xr.DataArray]]]

SMALL_FITS, SMALL_ROWS = 1000, 50


def _ppl_calls(name: str, data: Data) -> Calls:
    import ppl
    from benchmarks import posteriors

    model = getattr(posteriors, name)(**data)
    trace = ppl.sample(model, seed=1, progress=False, check=False)
    return trace, {
        "predict": lambda: ppl.predict(model, trace, seed=1)["posterior_predictive"]["y"],
        "log_likelihood": lambda: ppl.log_likelihood(model, trace)["log_likelihood"]["y"],
    }


def _pymc_calls(name: str, data: Data) -> Calls:
    import nutpie
    import pymc as pm

    from benchmarks.engines.nutpie import build

    model = build(name, data)
    trace = nutpie.sample(nutpie.compile_pymc_model(model), chains=4, seed=1, progress_bar=False)
    options = {"model": model, "progressbar": False, "extend_inferencedata": False}

    def predict() -> xr.DataArray:
        result = pm.sample_posterior_predictive(trace, random_seed=1, **options)
        return result["posterior_predictive"]["y"]

    return trace, {
        "predict": predict,
        "log_likelihood": lambda: pm.compute_log_likelihood(trace, **options)["y"],
    }


def pointwise(job: Job) -> Iterator[Record]:
    """The first call of each on radon, compiling included, after the same call on a tiny model."""
    calls_for = _ppl_calls if job.engine == "ppl" else _pymc_calls
    for call in calls_for("tiny", load("tiny", job.folder))[1].values():
        call()
    data = load("radon", job.folder)
    trace, calls = calls_for("radon", data)
    # Check the last 100 draws of each chain.
    alpha, beta, sigma = (
        np.atleast_3d(trace["posterior"][name].values[:, -100:])
        for name in ("alpha", "beta", "sigma_y")
    )
    mean = alpha[..., data["county"]] + beta * data["storey"]
    for method, call in calls.items():
        start = perf_counter()
        values = call().values
        seconds = perf_counter() - start
        if method == "predict":
            z = (values[:, -100:] - mean) / sigma
            ok = max(abs(z.mean()), abs(z.std() - 1)) < 5 / np.sqrt(z.size)
        else:
            ok = np.allclose(values[:, -100:], norm.logpdf(data["y"], mean, sigma))
        ok = ok and values.shape == (4, 1000, len(data["y"]))
        yield {"method": method, "ok": bool(ok), "seconds": seconds}


def small_fits(job: Job) -> Iterator[Record]:
    """One regression on many data sets with default settings, each checked by least squares."""
    import ppl
    from benchmarks.posteriors import kidiq

    rng, worst = np.random.default_rng(0), 0.0
    start = perf_counter()
    for count in range(1, SMALL_FITS + 1):
        X = np.column_stack([np.ones(SMALL_ROWS), rng.normal(size=SMALL_ROWS)])
        y = X @ rng.normal(size=2) + rng.normal(size=SMALL_ROWS)
        beta = ppl.sample(kidiq(X, y), seed=count, progress=False)["posterior"]["beta"].values
        error = (beta.mean(axis=(0, 1)) - np.linalg.lstsq(X, y)[0]) / beta.std(axis=(0, 1))
        worst = max(worst, float(np.abs(error).max()))
        if count == SMALL_FITS // 10:
            early = peak_megabytes()
    memory = {"early_megabytes": early, "megabytes": peak_megabytes()}
    yield {"ok": worst < 0.15, "seconds": perf_counter() - start, **memory}
