"""Targets inside Numba code.

There a target is one integer: the address of a table with a frame for each of its kernels. An
empty slot is filled by a call back into Python, so only kernels that are used get compiled.
"""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import (
    NativeValue,
    intrinsic,
    models,
    overload_attribute,
    overload_method,
    register_jitable,
    register_model,
    unbox,
)

from ppl.graph.blackbox import pending
from ppl.native.jitted.addresses import call_at
from ppl.native.kernel import Frame
from ppl.native.memory import FUNCTION, INPUT_SIZE, METHODS, OUTPUT_SIZE, address_of

DIM, FILL, SLOT_COUNT, FRAMES = range(4)  # a table's layout

_tables: "weakref.WeakValueDictionary[int, Table]" = weakref.WeakValueDictionary()


class Table:
    def __init__(self, dim: int, slots: int, new_frame: Callable[[], Any]) -> None:
        self.entries = np.array([dim, _FILL_ADDRESS, slots] + [0] * slots, np.int64)
        self.address, self.new_frame = address_of(self.entries), new_frame
        self.frames: list[Frame] = []
        _tables[self.address] = self

    def fill(self, slot: int) -> None:
        self.frames.append(self.new_frame()(slot))
        self.entries[FRAMES + slot] = self.frames[-1].address


def _fill(address: int, slot: int) -> float:
    try:
        _tables[address].fill(slot)
    except BaseException as error:
        pending.error = error
    return 0.0


_FILL = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_int64)(_fill)
_FILL_ADDRESS = ctypes.cast(_FILL, ctypes.c_void_p).value


class TargetType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="ppl.Target.1")  # the number changes with the layouts above


target_type = TargetType()


@register_model(TargetType)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.IntType(64))


@unbox(TargetType)  # type: ignore[untyped-decorator]
def _unbox(kind: Any, target: Any, c: Any) -> Any:
    handle = c.pyapi.object_getattr_string(target, "handle")
    value = c.pyapi.long_as_longlong(handle)
    c.pyapi.decref(handle)
    return NativeValue(value, is_error=cgutils.is_not_null(c.builder, c.pyapi.err_occurred()))


def _same_bits(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return args[0]


@intrinsic  # type: ignore[untyped-decorator]
def from_handle(context: Any, handle: Any) -> Any:
    """In Numba code, the target whose `handle` this is."""
    return target_type(types.int64), _same_bits


@intrinsic  # type: ignore[untyped-decorator]
def _handle(context: Any, target: Any) -> Any:
    return types.int64(target), _same_bits


@intrinsic  # type: ignore[untyped-decorator]
def _read(context: Any, address: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = builder.inttoptr(args[0], args[0].type.as_pointer())
        return builder.load(builder.gep(table, [args[1]]))

    return types.int64(types.int64, types.int64), generate


@register_jitable(_nrt=False)  # type: ignore[untyped-decorator]
def _run(target: Any, slot: int, x: Any, out: Any) -> Any:
    """`x` and `out` are each (address, length)."""
    table = _handle(target)
    if not 0 <= slot < _read(table, SLOT_COUNT):
        raise IndexError("The target has no such kernel attached.")
    if _read(table, FRAMES + slot) == 0:
        call_at(_read(table, FILL), (table, slot))
    frame = _read(table, FRAMES + slot)
    if frame == 0:
        raise ValueError("The target cannot compute this. Call the method in Python to see why.")
    if x[1] != _read(frame, INPUT_SIZE) or out[1] != _read(frame, OUTPUT_SIZE):
        raise ValueError("An array given to a target has the wrong length, or is not contiguous.")
    if x[0] < out[0] + 8 * out[1] and out[0] < x[0] + 8 * x[1]:
        raise ValueError("A target's `out` must not overlap its `x`.")
    return call_at(_read(frame, FUNCTION), (x[0], out[0], frame))


@intrinsic  # type: ignore[untyped-decorator]
def _span(context: Any, array: Any) -> Any:
    """A vector's address and length; the length is -1 if its elements are not adjacent."""
    vector = isinstance(array, types.Array) and array.dtype == types.float64 and array.ndim == 1
    if not vector and array != types.none:
        raise TypingError(f"A target takes one-dimensional float64 arrays, not {array}.")

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integer = ir.IntType(64)
        address = length = integer(0)
        if vector:
            view = context.make_array(array)(context, builder, args[0])
            address, length = builder.ptrtoint(view.data, integer), view.nitems
        if vector and array.layout != "C":
            adjacent = builder.icmp_signed("==", builder.extract_value(view.strides, 0), integer(8))
            length = builder.select(adjacent, length, integer(-1))
        return context.make_tuple(builder, signature.return_type, [address, length])

    return types.UniTuple(types.int64, 2)(array), generate


def _require_writable(out: Any) -> None:
    if isinstance(out, types.Array) and not out.mutable:
        raise TypingError("A target's `out` is read-only, as a global array is in Numba code.")


def _add_method(name: str, slot: int) -> None:
    def filling(target: Any, x: Any, out: Any = None) -> Any:
        return _run(target, slot, _span(x), _span(out))

    def returning(target: Any, x: Any, out: Any = None) -> Any:
        slope = np.empty(x.size)
        return _run(target, slot, _span(x), _span(slope)), slope

    def choose(target: Any, x: Any, out: Any = None) -> Any:
        _require_writable(out)
        given = isinstance(out, types.Array)
        return returning if name == "logp_and_grad" and not given else filling

    overload_method(TargetType, name, jit_options={"forceinline": True})(choose)


for _slot, _name in enumerate(METHODS):
    _add_method(_name, _slot)


@overload_method(TargetType, "evaluate", jit_options={"forceinline": True})  # type: ignore[untyped-decorator]
def _evaluate(target: Any, k: Any, x: Any, out: Any) -> Any:
    _require_writable(out)
    attached = len(METHODS)

    def run(target: Any, k: Any, x: Any, out: Any) -> Any:
        return _run(target, attached + k if k >= 0 else -1, _span(x), _span(out))

    return run


@overload_attribute(TargetType, "dim")  # type: ignore[untyped-decorator]
def _dim(target: Any) -> Any:
    def get(target: Any) -> Any:
        return _read(_handle(target), DIM)

    return get
