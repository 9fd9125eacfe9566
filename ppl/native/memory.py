"""Where a kernel's numbers live: one pool of data for all threads, and a frame for each."""

import ctypes
import math

import numpy as np

from ppl.graph.data import Array
from ppl.native.ir import POINTER, Code, Place, Value

# A frame starts with these 64-bit integers. Its workspace follows.
FUNCTION, POOL, GIVEN, NAN_COUNTER, INPUT_SIZE, OUTPUT_SIZE, PARAMETERS = range(7)
HEADER = 8

# The kernels that every target has, by the method that runs each. Attached kernels follow them.
METHODS = (
    "logp",
    "logp_and_grad",
    "log_likelihood",
    "log_prior",
    "constrain",
    "unconstrain",
)

_LINE = 8  # doubles in a cache line
# Longer arrays are read where they lie. A matrix that fits in the cache is quicker when aligned.
_COPY_LIMIT, _MATRIX_COPY_LIMIT = 1 << 16, 1 << 18
# Other numbers are data, so that models of one structure have one text, and share their code.
_LITERALS = {0.0, 0.5, -0.5, 1.0, -1.0, 2.0, math.inf, -math.inf}


def aligned(size: int) -> Array:
    """Zeros that start on a cache line, and share none with another array."""
    block = np.zeros(size + 2 * _LINE)
    start = -address_of(block) // 8 % _LINE
    return block[start : start + size]


def address_of(array: Array) -> int:
    try:  # several times as quick, for an array that is writable and not empty
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError):
        return int(array.ctypes.data)


def _next(used: int, size: int) -> int:
    return -(-used // _LINE) * _LINE if size >= _LINE else used


class Memory:
    """Hands out places while a kernel is written."""

    def __init__(self, code: Code, frame: Place) -> None:
        self.code, self.frame, self.frame_size = code, frame, HEADER
        self.pool = Place((frame + POOL).load(kind=POINTER))
        self.entries: list[tuple[int, Array]] = []
        self.pool_size = 0
        self.borrowed: list[object] = []
        self.failure = code.local(code.literal(-0.0))  # NaN once a routine has failed

    def workspace(self, size: int) -> Place:
        start = _next(self.frame_size, size)
        self.frame_size = start + size
        return self.frame + start

    def data(self, array: Array) -> Place:
        """The place of an array of float64 or int64."""
        array = np.ascontiguousarray(array)
        if array.size > (_MATRIX_COPY_LIMIT if array.ndim > 1 else _COPY_LIMIT):
            self.borrowed.append(array)
            return Place(self.pointer_to(address_of(array)))
        start = _next(self.pool_size, array.size)
        self.pool_size = start + array.size
        self.entries.append((start, array.ravel().view(np.float64)))
        return self.pool + start

    def number(self, value: float) -> Value:
        return self.code.literal(value) if value in _LITERALS else self.data(np.array(value)).load()

    def pointer_to(self, address: int) -> Value:
        return self.data(np.array(address, np.int64)).load(kind=POINTER)

    def filled_pool(self) -> Array:
        pool = aligned(self.pool_size)
        for start, array in self.entries:
            pool[start : start + array.size] = array
        return pool
