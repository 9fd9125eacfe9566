"""Call the updates of a sweep through a table of addresses, so one compiled loop serves all."""

import itertools
from typing import Any

import numba
import numpy as np

from ppl.caching import jit
from ppl.graph import Array
from ppl.native.jitted.bridge import from_handle
from ppl.native.jitted.calls import call, entry_point, pointer
from ppl.native.memory import address_of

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
        self.rows.append([entry_point(function), target.handle, target.transform, *spans])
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


@jit
def _array(table: Array, i: int, column: int) -> Any:
    return numba.carray(pointer(table[i, column]), table[i, column + 1])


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
            call(table[i, FUNCTION], target, x, state, rng, tuning)
            _leave(table, i, values)
            for value in _array(table, i, STATS):
                stats[n, column] = value
                column += 1
        for j in range(values.size):
            points[n, j] = values[j]
