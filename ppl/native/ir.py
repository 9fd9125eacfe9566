"""A thin writer of LLVM's text form, in which scalars and vectors look alike."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

REAL, INTEGER, TRUTH, POINTER = "double", "i64", "i1", "ptr"


def type_of(kind: str, width: int) -> str:
    return kind if width == 1 else f"<{width} x {kind}>"


def _arithmetic(real: str, integer: str, swap: bool = False) -> Any:
    def method(self: Value, other: Value | float) -> Value:
        a, b = (self.like(other), self) if swap else (self, self.like(other))
        instruction = real if self.kind == REAL else integer
        kind = TRUTH if "cmp" in instruction else self.kind
        return self.code.emit(kind, self.width, f"{instruction} {a}, {b.name}")

    return method


@dataclass(slots=True, eq=False)
class Value:
    """A register or a literal. Operators on it write instructions."""

    code: Code
    kind: str
    width: int
    name: str

    __add__ = __radd__ = _arithmetic("fadd contract", "add")
    __mul__ = __rmul__ = _arithmetic("fmul contract", "mul")
    __sub__ = _arithmetic("fsub contract", "sub")
    __rsub__ = _arithmetic("fsub contract", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __lt__, __gt__ = _arithmetic("fcmp olt", "icmp slt"), _arithmetic("fcmp ogt", "icmp sgt")
    __and__, __lshift__ = _arithmetic("", "and"), _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "ashr")
    equals, differs = _arithmetic("fcmp oeq", "icmp eq"), _arithmetic("fcmp une", "icmp ne")

    def __str__(self) -> str:
        return f"{type_of(self.kind, self.width)} {self.name}"

    def like(self, other: Value | float) -> Value:
        if isinstance(other, Value):
            return other
        return self.code.literal(other, self.kind, self.width)

    def cast(self, instruction: str, kind: str) -> Value:
        text = f"{instruction} {self} to {type_of(kind, self.width)}"
        return self.code.emit(kind, self.width, text)

    def real(self) -> Value:
        return self.choose(1.0, 0.0) if self.kind == TRUTH else self

    def truth(self) -> Value:
        return self if self.kind == TRUTH else self.differs(0)

    def choose(self, yes: Value | float, no: Value | float) -> Value:
        real = self.code.literal(0.0, REAL, self.width)
        a, b = real.like(yes), real.like(no)
        return self.code.emit(a.kind, self.width, f"select {self}, {a}, {b}")

    def splat(self, width: int) -> Value:
        if width == 1:
            return self
        vector = type_of(self.kind, width)
        first = self.code.emit(self.kind, width, f"insertelement {vector} poison, {self}, i64 0")
        text = f"shufflevector {first}, {vector} poison, <{width} x i32> zeroinitializer"
        return self.code.emit(self.kind, width, text)

    def shuffle(self, lanes: Sequence[int], then: Value | None = None) -> Value:
        """Some lanes of this vector, with those of `then` numbered after its own."""
        listed = ", ".join(f"i32 {lane}" for lane in lanes)
        text = f"shufflevector {self}, {then or self}, <{len(lanes)} x i32> <{listed}>"
        return self.code.emit(self.kind, len(lanes), text)

    def lanes(self) -> list[Value]:
        if self.width == 1:
            return [self]
        texts = (f"extractelement {self}, i64 {i}" for i in range(self.width))
        return [self.code.emit(self.kind, 1, text) for text in texts]


@dataclass(frozen=True, slots=True)
class Place:
    """An address: a pointer register, and an offset in elements of eight bytes."""

    base: Value
    offset: int = 0

    def __add__(self, offset: Value | int) -> Place:
        if isinstance(offset, int):
            return Place(self.base, self.offset + offset)
        text = f"getelementptr double, {self.base}, {offset}"
        return Place(self.base.code.emit(POINTER, 1, text), self.offset)

    def pointer(self) -> Value:
        code = self.base.code
        return (self + code.literal(self.offset, INTEGER)).base if self.offset else self.base

    def load(self, width: int = 1, kind: str = REAL) -> Value:
        text = f"load {type_of(kind, width)}, {self.pointer()}, align 8"
        return self.base.code.emit(kind, width, text)

    def prefetch(self) -> None:
        """A hint to read into every cache. The address need not be valid."""
        code = self.base.code
        flags = (code.literal(flag, "i32") for flag in (0, 3, 1))
        code.call("llvm.prefetch.p0", self.pointer(), *flags, kind="void")

    def store(self, value: Value) -> None:
        self.base.code.lines.append(f"store {value.real()}, {self.pointer()}, align 8")


class Code:
    """The body of one function."""

    def __init__(self, avx512: bool = False) -> None:
        self.avx512 = avx512  # whether its special instructions may be used
        self.lines: list[str] = []
        self.locals: list[str] = []
        self.declarations: dict[str, str] = {}

    def emit(self, kind: str, width: int, instruction: str) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return Value(self, kind, width, name)

    def literal(self, number: float, kind: str = REAL, width: int = 1) -> Value:
        text = "0x" + struct.pack(">d", number).hex() if kind == REAL else str(int(number))
        return Value(self, kind, width, text if width == 1 else f"splat ({kind} {text})")

    def table(self, numbers: Sequence[float], kind: str = REAL) -> Value:
        listed = ", ".join(str(self.literal(number, kind)) for number in numbers)
        return Value(self, kind, len(numbers), f"<{listed}>")

    def vector(self, lanes: list[Value]) -> Value:
        if len(lanes) == 1:
            return lanes[0]
        result = Value(self, REAL, len(lanes), "poison")
        for i, lane in enumerate(lanes):
            result = self.emit(REAL, len(lanes), f"insertelement {result}, {lane}, i64 {i}")
        return result

    def local(self, initial: Value) -> Place:
        """A variable. LLVM keeps it in a register."""
        name = f"%local{len(self.locals)}"
        self.locals.append(f"{name} = alloca {type_of(initial.kind, initial.width)}")
        place = Place(Value(self, POINTER, 1, name))
        place.store(initial)
        return place

    def call(
        self, function: str | Value, *args: Value, kind: str = REAL, width: int = 1, flags: str = ""
    ) -> Value:
        result = type_of(kind, width)
        if isinstance(function, str):
            types = ", ".join(type_of(arg.kind, arg.width) for arg in args)
            self.declarations[function] = f"declare {result} @{function}({types}) nounwind"
        callee = f"@{function}" if isinstance(function, str) else function.name
        text = f"call {flags} {result} {callee}({', '.join(map(str, args))})"
        if kind == "void":
            self.lines.append(text)
            return Value(self, kind, 1, "")
        return self.emit(kind, width, text)

    def intrinsic(self, name: str, *args: Value) -> Value:
        width = args[0].width
        return self.call(f"{name}.{f'v{width}' if width > 1 else ''}f64", *args, width=width)

    def new_block(self) -> str:
        label = f"b{len(self.lines)}"
        self.lines += [f"br label %{label}", f"{label}:"]
        return label

    @contextmanager
    def repeat(self, stop: int | Value, step: int = 1) -> Iterator[Value]:
        """A loop over `range(0, stop, step)`, which must not be empty."""
        if isinstance(stop, int) and stop <= step:
            yield self.literal(0, INTEGER)
            return
        counter = self.local(self.literal(0, INTEGER))
        label = self.new_block()
        index = counter.load(kind=INTEGER)
        yield index
        counter.store(following := index + step)
        self.lines.append(f"br {following < stop}, label %{label}, label %{label}.end")
        self.lines.append(f"{label}.end:")

    @contextmanager
    def when(self, test: Value) -> Iterator[None]:
        label = f"b{len(self.lines)}"
        self.lines += [f"br {test}, label %{label}, label %{label}.end", f"{label}:"]
        yield
        self.lines += [f"br label %{label}.end", f"{label}.end:"]

    def copy(self, destination: Place, source: Place, count: int) -> None:
        size, volatile = self.literal(8 * count, INTEGER), self.literal(0, TRUTH)
        ends = destination.pointer(), source.pointer()
        if count > 16:  # LLVM takes half a millisecond to write such a copy out
            self.call("memcpy", *ends, size, kind="void")
        else:
            self.call("llvm.memcpy.p0.p0.i64", *ends, size, volatile, kind="void")

    def fill(self, destination: Place, number: float, count: int) -> None:
        width = min(count, 8)
        with self.repeat(count - width, width) as index:
            (destination + index).store(self.literal(number, REAL, width))
        (destination + (count - width)).store(self.literal(number, REAL, width))
