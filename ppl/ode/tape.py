"""What the forward and the backward routine share: the tape, the bodies, and scratch memory."""

from typing import Any, NamedTuple

import numpy as np
from numba import carray

from ppl.caching import c_function, jit
from ppl.graph import Array
from ppl.native.jitted.blas import fortran
from ppl.ode.layout import CAPACITY, HEADER, JUMPS, PULSES, STATES, TIMES
from ppl.ode.methods import STAGES

as_routine = c_function("void(CPointer(CPointer(float64)), CPointer(int64))")
inlined = jit(allocate=False, inner=True)
apart = jit(allocate=False)


class Tape(NamedTuple):
    header: Array
    solution: Array  # a row for each time
    slopes: Array  # dy/dt at each time
    order: Array  # the times' positions, from the earliest
    reached: Array  # in that order, the number of steps before each
    steps: Array  # each step's time, length and kind
    stages: Array  # each step's first slope, and then its stages from its starting state on


class Function(NamedTuple):
    """A compiled body, with the shared values that it reads."""

    address: int
    frame: Array
    shared: Array


type Functions = tuple[Function, Function, Function, Function]


class Work(NamedTuple):
    slopes: Array  # for each stage and the result; or going backward, what each stage adds
    first: Array  # three vectors, for whoever needs them
    second: Array
    third: Array
    pivots: Array
    matrix: Array
    waits: Array  # for the next jump


@jit(inner=True)
def tape_at(pointer: Any, sizes: Any) -> Tape:
    n, times, rows = sizes[STATES], sizes[TIMES], sizes[CAPACITY] + 1
    slopes = HEADER + times * n
    order = slopes + times * n
    steps = order + 2 * times
    stages = steps + 3 * rows
    flat = carray(pointer, stages + rows * (1 + STAGES) * n)
    return Tape(
        flat[:HEADER],
        flat[HEADER:slopes].reshape(times, n),
        flat[slopes:order].reshape(times, n),
        flat[order : order + times],
        flat[order + times : steps],
        flat[steps:stages].reshape(rows, 3),
        flat[stages:].reshape(rows, 1 + STAGES, n),
    )


@jit(inner=True)
def work_at(pointer: Any, sizes: Any, width: int) -> Work:
    """`width` is the length of a body's outputs."""
    n, vectors = sizes[STATES], (STAGES + 1) * width
    waits = vectors + (4 + n) * n
    flat = carray(pointer, waits + 3)
    slopes, x = flat[:vectors].reshape(STAGES + 1, width), flat[vectors:waits].reshape(4 + n, n)
    return Work(slopes, x[0], x[1], x[2], x[3], x[4:], flat[waits:])


@jit(inner=True)
def functions_at(buffers: Any, sizes: Any) -> Functions:
    """The rate, explicit step, waits and check for pulses. One that is absent is never called."""
    rate, step = _function(buffers[7], buffers[2]), _function(buffers[8], buffers[2])
    waits = _function(buffers[8 + sizes[JUMPS]], buffers[2])
    return rate, step, waits, _function(buffers[8 + sizes[JUMPS] + sizes[PULSES]], buffers[2])


@jit(inner=True)
def _function(pointer: Any, shared: Any) -> Function:
    frame = carray(pointer, 1)
    return Function(np.float64(frame[0]).view(np.int64), frame, carray(shared, 1))  # type: ignore[arg-type]


@inlined
def call(function: Function, t: Any, y: Array, seed: Array, out: Array) -> None:
    fortran(function.address, (t, y, function.shared, seed, out, function.frame, 0))


@inlined
def assign(target: Array, source: Array) -> None:
    for i in range(target.size):
        target[i] = source[i]
