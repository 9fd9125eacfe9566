"""Eight numbers at a time, for Numba.

Numba's own loops check for overlap and leftovers each time they start, which for a small model
takes longer than the gradient. With these, rows are padded with zeros to whole vectors.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    pass


_lanes = _Lanes("ppl.lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _pointer(context: Any, builder: Any, kind: Any, row: Any, i: Any) -> Any:
    data = context.make_array(kind)(context, builder, row).data
    return builder.bitcast(builder.gep(data, [i]), _VECTOR.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load(context: Any, row: Any, i: Any) -> Any:
    """row[i : i + LANES]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, row, *args), align=8)

    return _lanes(row, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(context: Any, row: Any, i: Any, values: Any) -> Any:
    """row[i : i + LANES] = values."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, row, *args[:2]), align=8)

    return types.none(row, types.intp, values), generate


@intrinsic  # type: ignore[untyped-decorator]
def spread(context: Any, number: Any) -> Any:
    """A number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _lanes(types.float64), generate


@intrinsic  # type: ignore[untyped-decorator]
def total(context: Any, values: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), _VECTOR])
        name = f"llvm.vector.reduce.fadd.v{LANES}f64"
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        return builder.call(function, [ir.DoubleType()(-0.0), args[0]], fastmath=("reassoc",))

    return types.float64(values), generate


@intrinsic  # type: ignore[untyped-decorator]
def copy(context: Any, source: Any, destination: Any) -> Any:
    """Copy as much of one contiguous vector as fits into another."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, b = (context.make_array(source)(context, builder, arg) for arg in args)
        count = builder.select(builder.icmp_signed("<", a.nitems, b.nitems), a.nitems, b.nitems)
        cgutils.raw_memmove(builder, b.data, a.data, count, 8)

    return types.none(source, destination), generate


@intrinsic  # type: ignore[untyped-decorator]
def compact(context: Any) -> Any:
    """Stop LLVM unrolling the caller's loops, which is slow to compile and gains nothing here."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.add("optsize")

    return types.none(), generate


def _define(instruction: str, *operators: Any) -> None:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=("contract",))

    for function in operators:
        type_callable(function)(lambda context: lambda a, b: a if a == b == _lanes else None)
        lower_builtin(function, _Lanes, _Lanes)(generate)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub)
_define("fmul", operator.mul)
