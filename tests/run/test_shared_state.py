"""First use from many threads, and settings of the process that overlapping runs share."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import threadpoolctl
from helpers import output_of, start_python

import ppl
from ppl import process


def test_threads_that_race_to_make_a_value_all_get_the_same():
    together = threading.Barrier(16)
    value = process.once(lambda: [together.wait()])
    with ThreadPoolExecutor(16) as pool:
        found = list(pool.map(lambda _: value(), range(16)))
    assert all(item is value() for item in found)


def test_code_that_threads_race_to_link_stays_loaded():
    script = """
        import threading, weakref, numpy as np, ppl
        from ppl.native import kernel

        target = ppl.model(lambda: ppl.prior("x", ppl.Normal(0, 1)))().compile()
        target.logp(np.zeros(1))
        together, link = threading.Barrier(16), kernel.link.__wrapped__
        kernel.link = lambda *args: (link(*args), together.wait())[0]
        used = []

        def work():
            used.append(weakref.ref(kernel._batch()[1]))
            target.logp(np.zeros((100_000, 1)))

        threads = [threading.Thread(target=work) for _ in range(16)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(sum(library() is not None for library in used))
    """
    assert output_of(start_python(script))[0].split() == ["16"]


@pytest.mark.parametrize("threads", [8, 16])
def test_first_fits_on_many_threads(threads):
    script = """
        import sys, time, numpy as np, ppl
        from concurrent.futures import ThreadPoolExecutor

        @ppl.model
        def normal(y):
            ppl.observe("y", ppl.Normal(ppl.prior("mu", ppl.Normal(0, 10)), 0.1), y)

        def fit(i):
            time.sleep(i * (count - 8) / 100)  # all at once, or while the others import
            sampler, options = ["nuts", "mh", "gibbs"][i % 3], {"draws": 100, "check": False}
            trace = ppl.sample(normal(np.full(9 + i, i)), sampler, cores=count, **options)
            return float(trace["posterior"]["mu"].mean())

        with ThreadPoolExecutor(count := int(sys.argv[1])) as pool:
            print(*pool.map(fit, range(count)))
    """
    out, _ = output_of(start_python(script, threads))
    np.testing.assert_allclose(list(map(float, out.split())), range(threads), atol=0.1)


def test_a_model_waits_for_a_library_that_is_half_imported(tmp_path):
    (tmp_path / "polars.py").write_text(
        "import time, __main__\n__main__.begun.set()\ntime.sleep(0.2)\n"
        "class Series: ...\nclass DataFrame: ..."
    )
    script = """
        import threading, numpy as np, ppl
        begun = threading.Event()
        threading.Thread(target=__import__, args=["polars"]).start()
        begun.wait()
        print(ppl.model(lambda x: ppl.prior("a", ppl.Normal(x, 1)))(np.zeros(2)).name)
    """
    assert output_of(start_python(script, PYTHONPATH=tmp_path))[0].split() == ["<lambda>"]


def blas_threads():
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}


@pytest.mark.parametrize(
    ("setting", "read", "inside", "outside"),
    [
        (process.one_blas_thread, blas_threads, {1}, {2}),
        (process.no_collection, gc.isenabled, False, True),
    ],
)
def test_a_setting_holds_until_the_last_run_leaves(setting, read, inside, outside):
    with setting():  # loads every BLAS
        pass
    with threadpoolctl.threadpool_limits(2), ExitStack() as first, ExitStack() as second:
        first.enter_context(setting())
        second.enter_context(setting())
        first.close()
        assert read() == inside
        second.close()
        assert read() == outside


@pytest.mark.parametrize("rows", [(), (2,)])
def test_a_target_called_directly_keeps_blas_to_one_thread(rows):
    seen = []

    @ppl.blackbox
    def noting(x):
        seen.append(blas_threads())
        return x

    @ppl.model
    def wide():
        x = noting(ppl.prior("x", ppl.Normal(0, 1)))
        ppl.observe("y", ppl.MvNormal(0, cov=np.eye(80) + x**2), np.ones(80))

    target = wide().compile()
    target.logp(np.ones(1))  # loads every BLAS
    with threadpoolctl.threadpool_limits(2):
        target.logp(np.ones((*rows, 1)))
        assert (seen[-1], blas_threads()) == ({1}, {2})
