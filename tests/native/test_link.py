"""Machine code that works wherever the linker puts it, and with either kind of LAPACK."""

import ctypes
import re
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest
import scipy.linalg
from helpers import native, output_of, start_python

import ppl
from ppl.graph import variable
from ppl.graph.functions import routines
from ppl.native import blas, link


@pytest.mark.skipif(sys.platform != "linux", reason="relies on the order of Linux's mappings")
def test_code_and_constants_may_lie_gigabytes_apart():
    script = """
        import ctypes, mmap, numpy as np
        from ppl.graph import variable
        from ppl.native import Kernel

        def exp(n):
            x = variable("x", (n,))
            return Kernel([x], [np.exp(x)])(np.ones(n))[1][0]

        def address(mapping):
            return ctypes.addressof(ctypes.c_char.from_buffer(mapping))

        exp(20)
        wide, pages = np.empty(5 * 2**27), []  # never touched, so it takes no memory
        while address(page := mmap.mmap(-1, 4096)) > wide.ctypes.data and len(pages) < 20_000:
            pages.append(page)
        pages.pop(0).close()  # one section will fit here, and the others beyond the array
        print(exp(21))
    """
    assert float(output_of(start_python(script))[0]) == pytest.approx(np.e)


@pytest.mark.parametrize(
    ("triple", "near"),
    [
        ("x86_64-unknown-linux-gnu", r"%rip"),
        ("x86_64-apple-darwin", r"%rip"),
        ("x86_64-pc-windows-msvc-elf", r"%rip"),
        ("aarch64-unknown-linux-gnu", r"adrp"),
        ("arm64-apple-darwin", r"adrp(?!.*@GOTPAGE)"),  # the linker keeps that table by the code
    ],
)
def test_no_object_format_takes_constants_to_be_near(triple, near):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    text = "define <2 x double> @kernel() { ret <2 x double> <double 0.1, double 0.7> }"
    machine = link.target_machine(triple)
    assembly = machine.emit_assembly(link.prepared(text, machine))
    assert "CPI" in assembly  # a pool of constants
    assert not re.search(near, assembly)


def test_lapack_may_have_64_bit_integers(monkeypatch):
    @ctypes.CFUNCTYPE(None, *[ctypes.POINTER(ctypes.c_int64)] * 6)
    def getrf(rows, columns, matrix, stride, pivots, info):
        info[0] = -1
        if rows[0] == columns[0] == stride[0] == 5:
            a = np.ctypeslib.as_array(matrix, (5, 5)).view(float).T
            a[:], order = scipy.linalg.lu_factor(a)
            np.ctypeslib.as_array(pivots, (5,))[:], info[0] = order + 1, 0

    monkeypatch.setattr(routines, "address_of", lambda _: ctypes.cast(getrf, ctypes.c_void_p).value)
    x, a = variable("wide", (8, 5, 5)), np.random.default_rng(0).normal(size=(8, 5, 5))
    np.testing.assert_allclose(native([x], list(np.linalg.slogdet(x)), [a]), np.linalg.slogdet(a))


@ppl.jit
def decomposed(a):
    vectors, values = blas.product(a, a, True), np.empty(len(a))
    return blas.eigh_in_place(vectors, values), values, blas.product(vectors, a, False)


def test_blas_for_compiled_samplers():
    a = np.random.default_rng(0).normal(size=(3, 5))
    status, values, rotated = decomposed(a)
    assert status == 0
    np.testing.assert_allclose(values, np.linalg.eigvalsh(a @ a.T))
    np.testing.assert_allclose(rotated @ rotated.T, np.diag(values), atol=1e-12)


def test_a_task_is_done_once_whether_or_not_anything_is_compiled():
    x, done = variable("x", (23,)), []

    def task():
        done.append(native([x], [np.cos(x) - 7], [np.zeros(23)])[0][0])

    link.link.cache_clear()
    for _ in range(2):
        with link.meanwhile(task):
            assert native([x], [np.exp(x) + 7], [np.zeros(23)])[0][0] == 8
            done.append("end")
    assert done == [-6, "end", "end", -6]
    with pytest.raises(KeyError), link.meanwhile(task):
        raise KeyError
    native([x], [np.sin(x) + 7], [np.zeros(23)])
    assert len(done) == 4


def test_a_module_that_a_traceback_kept_is_collected_safely():
    script = """
        import gc, numpy as np
        from ppl.graph import variable
        from ppl.native import Kernel, link

        def keep_the_frames():
            try:
                raise KeyError
            except KeyError as error:
                cycle = error

        for n in range(20, 40):
            with link.meanwhile(keep_the_frames):
                Kernel([x := variable("x", (n,))], [np.exp(x)])
            gc.collect()
        print("done")
    """
    assert output_of(start_python(script))[0].strip() == "done"
