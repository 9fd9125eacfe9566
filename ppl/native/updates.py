"""Call the updates of a sweep through a table of addresses, so one compiled loop serves all."""

import itertools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, is_jitted

from ppl.caching import jit
from ppl.graph import Array
from ppl.native.bridge import from_handle, target_type
from ppl.native.memory import address_of

VECTOR = types.float64[::1]
ARGUMENTS = (target_type, VECTOR, VECTOR, numba.typeof(np.random.default_rng(0)), types.boolean)

# A row of the table. Each of its arrays takes two columns: address, then length.
FUNCTION, HANDLE, TRANSFORMED, SLOTS, X, STATE, SCRATCH, STATS = 0, 1, 2, 3, 5, 7, 9, 11


class Sweep:
    """Updates of blocks of `values`. Each run of native ones is a single call."""

    def __init__(self, values: Array) -> None:
        self.values = values
        self.rows: list[list[int]] = []
        self.held: list[tuple[Any, ...]] = []  # what the rows point to
        self.table = np.zeros((0, 0), np.int64)

    def add(
        self, function: Any, target: Any, slots: Array, x: Array, state: Array, stats: int
    ) -> None:
        arrays = slots.astype(float), x, state, np.empty(slots.size), state[:stats]
        spans = [number for array in arrays for number in (address_of(array), array.size)]
        self.rows.append([_address(function), target.handle, target.transform, *spans])
        self.held.append((function, target, x, state, arrays))

    def run(self, count: int, rng: np.random.Generator, tuning: bool) -> tuple[Array, Array]:
        """The values, and the statistics, after each of `count` sweeps."""
        if len(self.table) != len(self.rows):
            self.table = np.array(self.rows, np.int64)
        table, values = self.table, self.values
        points, stats = np.empty((count, values.size)), np.empty((count, table[:, -1].sum()))
        if table[:, FUNCTION].all():
            _sweeps(table, values, points, stats, rng, tuning)
            return points, stats
        runs = itertools.groupby(range(len(table)), lambda i: bool(table[i, FUNCTION]))
        plan = [(native, list(rows)) for native, rows in runs]
        for n in range(count):
            for native, rows in plan:
                if native:
                    part = table[rows[0] : rows[-1] + 1]
                    _sweeps(part, values, points[n : n + 1], stats[n : n + 1], rng, tuning)
                for i in () if native else rows:
                    function, target, x, state, _ = self.held[i]
                    _enter(table, i, values)
                    if function(target, x, state, rng, tuning) is not None:
                        raise TypeError(f"{function} must change x in place, and return nothing.")
                    _leave(table, i, values)
            points[n], stats[n] = values, np.concatenate([held[-1][-1] for held in self.held])
        return points, stats


def _address(function: Callable[..., Any]) -> int:
    """Where a Numba function's code for ARGUMENTS lies; 0 if it has to be called from Python."""
    if not is_jitted(function):
        return 0
    dispatcher: Any = function
    if ARGUMENTS not in dispatcher.overloads:
        dispatcher.compile(ARGUMENTS)
    found = dispatcher.overloads[ARGUMENTS]
    if found.objectmode or found.signature.return_type != types.none:
        return 0
    return int(found.library.get_pointer_to_function(found.fndesc.llvm_func_name))


@intrinsic  # type: ignore[untyped-decorator]
def _call(context: Any, address: Any, target: Any, x: Any, state: Any, rng: Any, flag: Any) -> Any:
    """A call by Numba's own convention, so that an exception passes through."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention = context.call_conv
        kind = convention.get_function_type(types.none, ARGUMENTS)
        function = builder.inttoptr(args[0], kind.as_pointer())
        status, _ = convention.call_function(builder, function, types.none, ARGUMENTS, args[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, *ARGUMENTS), generate


@intrinsic  # type: ignore[untyped-decorator]
def _pointer(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(types.int64), generate


@jit
def _array(table: Array, i: int, column: int) -> Any:
    return numba.carray(_pointer(table[i, column]), table[i, column + 1])


@jit
def _enter(table: Array, i: int, values: Array) -> None:
    """Bring the block's x up to date with the natural values."""
    slots, x, natural = _array(table, i, SLOTS), _array(table, i, X), _array(table, i, SCRATCH)
    if not table[i, TRANSFORMED]:
        for j in range(x.size):
            x[j] = values[int(slots[j])]
        return
    # The last x stands if it still gives these values: near an edge it holds more digits than they.
    target, same = from_handle(table[i, HANDLE]), True
    target.constrain(x, natural)
    for j in range(natural.size):
        same &= natural[j] == values[int(slots[j])]
        natural[j] = values[int(slots[j])]
    if not same:
        target.unconstrain(natural, x)


@jit
def _leave(table: Array, i: int, values: Array) -> None:
    slots, natural = _array(table, i, SLOTS), _array(table, i, X)
    if table[i, TRANSFORMED]:
        natural = _array(table, i, SCRATCH)
        from_handle(table[i, HANDLE]).constrain(_array(table, i, X), natural)
    for j in range(natural.size):
        values[int(slots[j])] = natural[j]


@jit
def _sweeps(
    table: Array, values: Array, points: Array, stats: Array, rng: np.random.Generator, tuning: bool
) -> None:
    for n in range(len(points)):
        column = 0
        for i in range(len(table)):
            target = from_handle(table[i, HANDLE])
            _enter(table, i, values)
            x, state = _array(table, i, X), _array(table, i, STATE)
            _call(table[i, FUNCTION], target, x, state, rng, tuning)
            _leave(table, i, values)
            for value in _array(table, i, STATS):
                stats[n, column] = value
                column += 1
        for j in range(values.size):
            points[n, j] = values[j]
