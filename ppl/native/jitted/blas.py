"""SciPy's BLAS and LAPACK, for Numba. Its own `@` and `eigh` take seconds to compile."""

from typing import Any

import numba
import numpy as np
import scipy.linalg
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from ppl.caching import jit
from ppl.graph.data import Array

_T, _N, _V, _L = b"TNVL"


def address_of(name: str) -> int:
    """Where SciPy keeps a BLAS or LAPACK function."""
    library = "blas" if hasattr(scipy.linalg.blas, name) else "lapack"
    return int(get_cython_function_address(f"scipy.linalg.cython_{library}", name))


@intrinsic  # type: ignore[untyped-decorator]
def fortran(typing: Any, address: Any, arguments: Any) -> Any:
    """Call with everything by reference. Return the last argument, if it is an integer (info).

    Integers take 64 bits. A library of 32-bit integers uses their low halves, which come first.
    """

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers, info = [], None
        for kind, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True):
            if isinstance(kind, numba.types.Array):
                pointers.append(context.make_array(kind)(context, builder, value).data)
            elif isinstance(kind, numba.types.Integer):
                wide = context.cast(builder, value, kind, numba.int64)
                pointers.append(info := cgutils.alloca_once_value(builder, wide))
            else:
                pointers.append(cgutils.alloca_once_value(builder, value))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), pointers)
        return builder.trunc(builder.load(info), cgutils.int32_t)

    return numba.int32(address, arguments), write


def _linked(name: str) -> Any:
    """A function's address as a symbol, which is looked up again when cached code is loaded."""
    binding.add_symbol(f"ppl_{name}", address_of(name))

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [])
        function = cgutils.get_or_insert_function(builder.module, kind, f"ppl_{name}")
        return builder.ptrtoint(function, ir.IntType(64))

    return intrinsic(lambda context: (numba.int64(), write))


_gemm, _syevd = _linked("dgemm"), _linked("dsyevd")


@jit(inner=True)
def product(a: Array, b: Array, flip: bool) -> Array:
    """a b, or with `flip`, a b', for C-ordered matrices."""
    (m, k), width = a.shape, b.shape[1]
    n, form = (len(b), _T) if flip else (width, _N)
    c = np.zeros((m, n))
    if c.size and k:
        fortran(_gemm(), (form, _N, n, m, k, 1.0, b, width, a, k, 0.0, c, n))
    return c


@jit(inner=True)
def eigh_in_place(a: Array, values: Array) -> int:
    """Write a symmetric matrix's eigenvalues, and its eigenvectors as its rows. 0 is success."""
    n = len(a)
    work, counts = np.empty(1 + 6 * n + 2 * n * n), np.empty(3 + 5 * n, np.int64)
    arguments = _V, _L, n, a, max(n, 1), values, work, work.size, counts, counts.size, 0
    return int(fortran(_syevd(), arguments))
