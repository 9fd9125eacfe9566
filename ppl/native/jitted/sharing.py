"""Threads that share the shards of one kernel call. Importing this module loads Numba.

A caller posts its shards on a board, and works through them. Any spare thread may take some too,
so the result does not depend on how many do. They wait by spinning, since waking a thread can take
longer than a shard does.
"""

import ctypes
import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ppl.caching import c_function, jit
from ppl.native.jitted.addresses import call_at
from ppl.native.memory import address_of, aligned

# A notice is one cache line of 64-bit integers. These are their offsets in bytes.
TAKEN, WAITING, DONE, BUFFERS, WIDTH = range(0, 40, 8)
LINE, NOTICES = 64, 32
PATIENCE, ROUNDS = 500, 5000  # looks at the board without work, and in all, before a rest
SPINS = 2_000_000  # about a millisecond, since giving way on a busy machine loses several

_board = aligned(NOTICES * LINE // 8)
_system: Any = ctypes
_give_way = (
    _system.windll.kernel32.SwitchToThread
    if sys.platform == "win32"
    else ctypes.CDLL(None).sched_yield
)
BOARD, GIVE_WAY = address_of(_board), int(ctypes.cast(_give_way, ctypes.c_void_p).value or 0)
_INTEGER = ir.IntType(64)


def _atomic(operation: str) -> Any:
    """Change the integer at an address in one step, and return what it was."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = builder.inttoptr(args[0], _INTEGER.as_pointer())
        if operation == "load":
            return builder.load_atomic(place, "seq_cst", 8)
        return builder.atomic_rmw(operation, place, args[1], "seq_cst")

    def typed(context: Any, address: Any, value: Any = 0) -> Any:
        return types.int64(types.int64, types.int64), generate

    return intrinsic(typed)


_load, _add, _swap = map(_atomic, ("load", "add", "xchg"))


@intrinsic  # type: ignore[untyped-decorator]
def _address(context: Any, pointer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(args[0], _INTEGER)

    return types.int64(pointer), generate


@jit(allocate=False, inner=True)
def _work(notice: int) -> bool:
    """Run shards until none is waiting, and say whether any was."""
    worked = False
    while _load(notice + WAITING, 0) > 0:
        k = _add(notice + WAITING, -1) - 1
        if k >= 0:  # the notice now stays as it is until this shard is done
            buffers, width = _load(notice + BUFFERS, 0), _load(notice + WIDTH, 0)
            x, out = _load(buffers, 0), _load(buffers + 8, 0)
            frame = _load(buffers + 8 * (3 + k), 0)
            call_at(_load(frame, 0), (x, out + 8 * k * width, frame))
            _add(notice + DONE, 1)
            worked = True
    return worked


@c_function("void(CPointer(CPointer(float64)), CPointer(int64))")
def routine(buffers: Any, sizes: Any) -> None:
    """Run each body on the one input, into its own row of the result."""
    count, width, board, give_way = sizes[0], sizes[1], sizes[2], sizes[3]
    notice = _address(buffers[2])  # one that nobody else sees, if the board is full
    for place in range(board, board + NOTICES * LINE, LINE):
        if _load(place + TAKEN, 0) == 0 and _swap(place + TAKEN, 1) == 0:
            notice = place
            break
    _swap(notice + BUFFERS, _address(buffers))
    _swap(notice + WIDTH, width)
    _swap(notice + DONE, 0)
    _swap(notice + WAITING, count)
    _work(notice)
    spins = 0
    while _load(notice + DONE, 0) < count:
        if (spins := spins + 1) > SPINS:
            call_at(give_way, ())
    _swap(notice + TAKEN, 0)


@jit(allocate=False)
def _assist(board: int, give_way: int) -> bool:
    patience = 1
    for _ in range(ROUNDS):
        for notice in range(board, board + NOTICES * LINE, LINE):
            patience = PATIENCE if _work(notice) else patience
        if (patience := patience - 1) == 0:
            return False
        call_at(give_way, ())
    return True


def assist() -> bool:
    """Take shards from the board for a while, and say whether they are still coming."""
    return _assist(BOARD, GIVE_WAY)
