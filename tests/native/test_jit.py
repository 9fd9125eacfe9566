"""`ppl.jit` never runs code that is out of date, and compiles no more than it must."""

import os

import numba
import numpy as np
import pytest
from helpers import output_of, start_python

import ppl
from ppl.graph.functions import routines

PLUGIN = """
import helpers, ppl
from constants import SCALE

@ppl.jit
def by_module(x):
    return helpers.f(x)

@ppl.jit
def by_constant(x):
    return SCALE * x
"""
HELPERS = """
import constants, ppl

@ppl.jit(inner=True)
def f(x):
    return constants.TABLE[1] * x
"""


def test_the_disk_cache_follows_content(tmp_path):
    def run():
        script = "import plugin; print(plugin.by_module(1.0), plugin.by_constant(1.0))"
        out, err = output_of(start_python(script, PYTHONPATH=tmp_path, PYTHONDONTWRITEBYTECODE=1))
        return out.split(), "compiling" in err

    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "helpers.py").write_text(HELPERS)
    for k in (2.0, 3.0):
        constants = f"import numpy\nSCALE = {k}\nTABLE = numpy.full(2, {k})"
        (tmp_path / "constants.py").write_text(constants)
        assert run() == ([str(k)] * 2, True)
    for path in tmp_path.glob("*.py"):
        os.utime(path, (1e9, 1e9))  # as in a layer of a container's image
    assert run() == (["3.0"] * 2, False)
    for path in tmp_path.glob("__pycache__/*by_constant*.nbi"):
        path.write_bytes(b"")
    assert run() == (["3.0"] * 2, True)


def test_one_function_with_other_options_has_its_own_cache_entry():
    def total(n):
        return np.ones(n).sum()

    assert ppl.jit(total)(3) == 3
    with pytest.raises(numba.TypingError, match="ones"):
        ppl.jit(allocate=False)(total)(3)


def test_a_notebook_may_define_a_helper_or_constant_again():
    cells = {"__name__": "__main__", "ppl": ppl, "SCALE": 2.0}
    exec("@ppl.jit(inner=True)\ndef helper(x): return SCALE * x", cells)
    exec("@ppl.jit\ndef update(target, x, state, rng, tuning): x[0] = helper(1.0)", cells)

    @ppl.model
    def one():
        ppl.prior("x", ppl.Normal(0, 1))

    def sampled():
        sampler = ppl.as_sampler(lambda block: ppl.Update(cells["update"], block.target()))
        return ppl.sample(one(), sampler, draws=1, tune=0, chains=1, check=False)["posterior"]["x"]

    assert sampled() == 2
    cells["SCALE"] = 3.0
    assert cells["helper"](1.0) == 3
    assert sampled() == 3
    exec("@ppl.jit\ndef helper(x): return SCALE + x", cells)
    cells["update"](one().compile(), x := np.zeros(1), x, np.random.default_rng(), False)
    assert x[0] == 4


def test_samplers_work_with_numbas_jit_disabled():
    script = """
        import numba, ppl
        model = ppl.model(lambda: ppl.prior("x", ppl.Normal(3, 0.01)))()
        for name in ("nuts", "mh", "gibbs"):
            print(float(ppl.sample(model, name, chains=1, check=False)["posterior"]["x"].mean()))
        assert ppl.jit(lambda x: -x.sum())(model.flatten({"x": -2})) == 2
        assert not hasattr(numba.njit(lambda: 0), "py_func")
    """
    out, _ = output_of(start_python(script, NUMBA_DISABLE_JIT=1))
    np.testing.assert_allclose(list(map(float, out.split())), [3, 3, 3], atol=0.01)


def test_ctrl_c_in_the_first_compile_leaves_numba_whole():
    script = """
        import signal
        import numpy as np
        import ppl
        from numba.core.typing.context import BaseContext

        def interrupt(self, template):
            if type(template).__name__ == "ArrayAttribute":
                BaseContext.insert_attributes = insert
                signal.raise_signal(signal.SIGINT)
            insert(self, template)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        size = ppl.jit(lambda x: x.size + x.sum())
        insert, BaseContext.insert_attributes = BaseContext.insert_attributes, interrupt
        try:
            size(np.ones(2))
        except KeyboardInterrupt:
            print("stopped", size(np.ones(3)))
    """
    assert output_of(start_python(script))[0] == "stopped 6.0\n"


def test_ctrl_c_while_cached_code_loads_leaves_no_null_address():
    script = """
        import signal
        from llvmlite.binding import ExecutionEngine
        from ppl.graph.functions import routines

        def interrupt(self, pointer):
            ExecutionEngine._find_module_ptr = find
            signal.raise_signal(signal.SIGINT)
            return find(self, pointer)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        routines.product()
        find, ExecutionEngine._find_module_ptr = ExecutionEngine._find_module_ptr, interrupt
        try:
            routines.cholesky_inverse()
        except KeyboardInterrupt:
            print("stopped", routines.cholesky_inverse() != 0)
    """
    routines.product(), routines.cholesky_inverse()  # so that they are in the cache
    assert output_of(start_python(script))[0] == "stopped True\n"


@pytest.mark.parametrize("inner", [False, True])
def test_views_that_are_not_counted_go_only_to_a_caller_that_counts_none(inner):
    @ppl.jit(allocate=False, inner=inner)
    def halves(x):
        return x[:1], x[1:]

    def last(x):
        return halves(x)[1][0]

    x = np.arange(2.0)
    for _ in range(2):
        assert ppl.jit(allocate=False)(lambda x: halves(x)[1][0])(x) == 1
        for caller in ppl.jit(last), numba.njit(last), *[halves] * (not inner):
            with pytest.raises(ppl.ModelError, match="halves has allocate=False"):
                caller(x)


def test_ctrl_c_in_native_code_that_returns_arrays_is_a_keyboard_interrupt():
    script = """
        import signal, threading
        import numpy as np
        from ppl.graph.functions.sparse_routines import factor_pattern

        n = 1000  # every row has an entry in the first column, which fills the factor
        arrow = np.arange(n + 1), np.zeros(n, int), np.inf
        factor_pattern(*arrow)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            while True:
                factor_pattern(*arrow)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert output_of(start_python(script))[0] == "stopped\n"
