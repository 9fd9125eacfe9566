"""One model on many data sets, to see how often its 90% interval holds the true slope.

    python models/many_fits.py 1000           # here
    python models/many_fits.py 1000 --dask    # one task for each data set, on a local cluster

Data sets of one shape share the compiled code, so only the first fit compiles anything.
"""

import argparse
import time

import arviz as az
import numpy as np

import ppl

ROWS = 50


@ppl.model
def line(x, y=None):
    level = ppl.prior("level", ppl.Normal(0, 1))
    slope = ppl.prior("slope", ppl.Normal(0, 1))
    noise = ppl.prior("noise", ppl.LogNormal(0, 0.5))
    ppl.observe("y", ppl.Normal(level + slope * x, noise), y)


def fit(seed: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The interval alone, so that memory does not grow with the number of fits."""
    trace = ppl.sample(line(x, y), seed=seed, progress=False)
    return np.quantile(trace["posterior"]["slope"].values, [0.05, 0.95])


def on_dask(*columns) -> list[np.ndarray]:
    from distributed import Client

    with Client(host="127.0.0.1", threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
        return client.gather(client.map(fit, *map(list, columns)))


def main(count: int = 40, dask: bool = False) -> None:
    x = np.random.default_rng(0).normal(size=ROWS)
    simulated = ppl.sample_prior(line(x), count, seed=0)
    slopes = simulated["prior"]["slope"].values[0]
    ys = simulated["prior_predictive"]["y"].values[0]
    print(az.summary(ppl.sample(line(x, ys[0]), seed=0)))

    began, columns = time.perf_counter(), (range(count), [x] * count, ys)
    low, high = np.transpose(on_dask(*columns) if dask else list(map(fit, *columns)))
    covered = np.mean((low < slopes) & (slopes < high))
    print(f"{count:,} fits in {time.perf_counter() - began:.1f} s; {covered:.1%} hold the slope.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Fit one model to many data sets.")
    parser.add_argument("count", type=int, nargs="?", default=40)
    parser.add_argument("--dask", action="store_true", help="needs the dask extra")
    main(**vars(parser.parse_args()))
