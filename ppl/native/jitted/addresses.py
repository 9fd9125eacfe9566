"""Calling native code by its address."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic  # type: ignore[untyped-decorator]
def call_at(context: Any, function: Any, words: Any) -> Any:
    """Call a C function on a tuple of 64-bit integers. The result is its double, if it has one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.IntType(64)] * len(words))
        values = cgutils.unpack_tuple(builder, args[1], len(words))
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.float64(types.int64, words), generate
