"""One model on many data sets."""

import gc
import tracemalloc

import numpy as np

import ppl
from ppl.native.link import link

RUN = {"draws": 10, "tune": 10, "chains": 1, "seed": 1, "progress": False, "check": False}


@ppl.model
def regression(x, y):
    b = ppl.prior("b", ppl.Normal(0, 5), shape=2)
    ppl.observe("y", ppl.Normal(b[0] + b[1] * x, ppl.prior("s", ppl.HalfNormal(2))), y)


def test_new_data_reuses_the_code_and_leaves_no_memory_behind():
    rng = np.random.default_rng(0)

    def fit(count):
        for _ in range(count):
            ppl.sample(regression(*rng.normal(size=(2, 20_000))), **RUN)
        gc.collect()
        return link.cache_info().misses, tracemalloc.get_traced_memory()[0]

    fit(1)
    tracemalloc.start()
    try:
        (compiled, early), (compiled_later, late) = fit(2), fit(10)
    finally:
        tracemalloc.stop()
    assert compiled_later == compiled
    assert late - early < 10 * 8 * 20_000 / 5  # a fifth of a column for each fit
