"""Write one fused loop in vector instructions.

A loop runs over rows, and along each row a vector at a time. The last vector of a row is moved
back to end with the row, and its repeated lanes are left out of sums, so nothing outside an array
is ever touched. The rows may be those of a table in long form, and may then differ in length.
There a row's last vector runs on into the next row, and those lanes are left out instead.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from ppl.graph.arrays import MAX, TAKE, broadcast_positions, kept_shape
from ppl.graph.data import Array, Shape
from ppl.graph.expr import Expr
from ppl.native import elementary, maths
from ppl.native.ir import INTEGER, REAL, Place, Value
from ppl.native.runs import grid_width, run_starts
from ppl.native.schedule import LOG_PRODUCT, Loop, Part
from ppl.native.scope import Scope

type Key = Expr | tuple[Shape, Shape]  # an index array, or a shape broadcast to another

SHORT_ROW = 4  # rows up to this length share a vector
LIGHT, WIDEST = 3, 16  # a loop of so few ops, such as a dot product, waits unless it is this wide
LONG = 2048  # elements, from which a loop is worth writing twice
SAFE = 500  # factors of at most 2, that a product of at most 2^512 can take
UNCACHED, AHEAD = 1 << 17, 512  # a longer array is asked for this many elements before it is read


class LoopWriter:
    def __init__(self, scope: Scope, loop: Loop) -> None:
        self.scope, self.code, self.loop = scope, scope.code, loop
        keys = dict.fromkeys(key for member in loop.members for key in _keys(member))
        size = math.prod(loop.shape)
        flat = _long_form(keys, loop.shape)
        last = (grid_width(flat) if flat else None) or loop.shape[-1]
        # Short rows are run together as one long one, in which their patterns have this period.
        self.period = last if last <= SHORT_ROW and size >= 8 * last else 1
        self.columns = last if keys and self.period == 1 else size
        self.rows = size // self.columns
        self.indices = {key: _index(key, last).reshape(self.rows, -1) for key in keys}
        self.steps = {key: _step(index) for key, index in self.indices.items()}
        self.runs = run_starts(flat) if flat and last == size and self._may_overrun() else None
        if self.runs is not None:
            for key, index in self.indices.items():
                if np.isin(np.flatnonzero(np.diff(index[0])) + 1, self.runs).all():
                    self.steps[key] = 0
        self.width = self._width()
        # Patterns that are the same in every vector are read, or written, outside the loop.
        self.fixed = {
            key: index.flat[: self.width].tolist()
            for key, index in self.indices.items()
            if self.runs is None
            and self.width % last == 0
            and (index.reshape(-1, last) == index.flat[:last]).all()
        }
        self.hoisted: dict[tuple[Expr, Key], Value] = {}
        self.row_starts: dict[Key, Value | int] = {}
        self.running: dict[Part, list[Place]] = {}

    def _may_overrun(self) -> bool:
        """Whether a vector may run on into the next row: it must only add, and at known places."""

        def is_safe(x: Expr | Part) -> bool:
            if isinstance(x, Part):
                return x.index is None or (bool(_keys(x)) and not self._sets(x))
            return x not in self.loop.stored and (x.op is not TAKE or bool(_keys(x)))

        return all(map(is_safe, self.loop.members))

    def _width(self) -> int:
        lanes = self.scope.lanes
        if self.runs is not None:
            return min(lanes, self.columns)
        if self.period > 1 and self.indices:
            return max(lanes // self.period, 1) * self.period
        nodes = [member for member in self.loop.members if isinstance(member, Expr)]
        by_lane = None in self.steps.values() or any(maths.is_call(node.op) for node in nodes)
        if by_lane and self.columns > lanes:
            return min(lanes, 4)
        if self.columns <= 2 * lanes:
            return self.columns
        if self.columns >= 16 * WIDEST and len(nodes) <= LIGHT:
            return WIDEST
        # Two registers at a time hide the wait for each result, and double the code to compile.
        return 2 * lanes if self.columns >= 32 * lanes else lanes

    def write(self) -> None:
        parts = [member for member in self.loop.members if isinstance(member, Part)]
        whole = [part for part in parts if part.index is None and part.target.size == 1]
        # These are summed in registers: each lane for its own place, or all lanes for the row's.
        patterns = {part: key for part in parts for key in _keys(part)}
        by_lane = [p for p, k in patterns.items() if k in self.fixed and not self._sets(p)]
        by_row = [
            p for p, key in patterns.items() if key not in self.fixed and self.steps[key] == 0
        ]
        self._prepare(whole + by_lane)
        with self.code.repeat(self._row_count()) as row:
            self.row_starts = {key: self._row_start(key, row) for key in self.indices}
            for part in by_row:
                self._begin(part)
            self._row(row)
            for part in by_row:
                place = self.scope.accumulator(part.target) + self.row_starts[patterns[part]]
                place.store(_combine(part, place.load(), self._end(part)))
        for part in whole:
            self.scope.registers[part.target] = self._end(part)
        for part in by_lane:
            self._write(part, self.fixed[patterns[part]], self.running[part][0].load(self.width))

    def _sets(self, part: Part) -> bool:
        """Whether the part is alone in its places, so that it is stored rather than added."""
        self.scope.accumulator(part.target)
        return self.scope.overwrites[part.target]

    def _prepare(self, running: list[Part]) -> None:
        for part in running:
            self._begin(part)
        for member in self.loop.members:
            if isinstance(member, Part):
                if member.index is not None or member.target.size > 1:
                    self.scope.accumulator(member.target)
                continue
            if member in self.loop.stored:
                self.scope.allocate(member)
            for source, key in zip(_sources(member), _keys(member), strict=False):
                if key in self.fixed:
                    self.hoisted[source, key] = self._read(source, self.fixed[key])

    def _read(self, source: Expr, at: Sequence[Value | int]) -> Value:
        return self.code.vector([(self.scope.place(source) + i).load() for i in at])

    def _write(self, part: Part, at: Sequence[Value | int], value: Value) -> None:
        for i, lane in zip(at, value.lanes(), strict=True):
            self._put(part, self.scope.accumulator(part.target) + i, lane)

    def _put(self, part: Part, place: Place, value: Value) -> None:
        place.store(value if self._sets(part) else _combine(part, place.load(value.width), value))

    def _row_count(self) -> Value | int:
        if self.runs is None:
            return self.rows
        return self.scope.memory.data(np.array(self.runs.size - 1, np.int64)).load(kind=INTEGER)

    def _row_start(self, key: Key, row: Value) -> Value | int:
        starts = self.indices[key][:, 0]
        if self.runs is not None and self.steps[key] == 0:
            starts = self.indices[key][0, self.runs[:-1]]
        elif self.rows == 1 or self.steps[key] is None:
            return int(starts[0])
        elif np.ptp(np.diff(starts)) == 0:
            return row * int(starts[1] - starts[0]) + int(starts[0])  # type: ignore[no-any-return]
        return (self.scope.memory.data(starts) + row).load(kind=INTEGER)

    def _row(self, row: Value) -> None:
        """One row; or one of the unequal runs, within the single long row."""
        code, width = self.code, self.width
        start: Value | int = 0
        stop: Value | int = self.columns
        if self.runs is not None:
            bounds = self.scope.memory.data(np.asarray(self.runs, np.int64)) + row
            start, stop = bounds.load(kind=INTEGER), (bounds + 1).load(kind=INTEGER)
        if not self._is_long():
            with code.repeat(stop - start, width) as done:
                self._vector(row, done + start, stop)
                self._rescale()
            return
        whole, block = (code.literal(-1, INTEGER) + stop - start) & -width, SAFE * width
        # The odd vector goes first, as the places that it works out are kept for the others.
        if self.rows == 1 and self.runs is None:
            self._vector(row, whole, stop)  # from the end, which leaves the others aligned
        else:  # from the front, since a jump in each row would defeat the prefetching
            front, start = code.literal(0, INTEGER) + start, stop - whole
            self._vector(row, front, start)
        self._rescale()
        with code.when(whole > 0), code.repeat(whole, block) as first:
            left = whole - first
            with code.repeat((left < block).choose(left, left.like(block)), width) as done:
                self._vector(row, done + (first + start))
            self._rescale()

    def _is_long(self) -> bool:
        """Whether it pays to write a row's odd vector apart, so that the others need no care."""
        size, rows = self.rows * self.columns, self.rows if self.runs is None else self.runs.size
        even = self.runs is None and not self.columns % self.width and not self._products()
        return size >= max(LONG, 8 * self.width * rows) and self.width.bit_count() == 1 and not even

    def _move_back(self, column: Value, stop: Value | int) -> None:
        """Keep the vector at this column inside the row, and leave out the lanes from `stop` on."""
        last = self.columns - self.width
        self.column = (column < last).choose(column, column.like(last))
        lane = self.code.table(range(self.width), INTEGER)
        self.fresh = lane > (column - self.column - 1).splat(self.width)
        if isinstance(stop, Value):
            self.fresh &= lane < (stop - self.column).splat(self.width)

    def _vector(self, row: Value, column: Value, stop: Value | int | None = None) -> None:
        """The work at a column. With a `stop`, this may be the row's last vector."""
        self.values: dict[Expr, Value] = {}
        self.lane_positions: dict[Key, list[Value]] = {}
        self.column, self.fresh = column, None
        if stop is not None and (isinstance(stop, Value) or stop % self.width):
            self._move_back(column, stop)
        self.flat: Value = row * self.columns + self.column if self.rows > 1 else self.column
        for member in self.loop.members:
            if isinstance(member, Part):
                self._contribute(member)
                continue
            if member.op is TAKE:
                value = self._gather(member.args[0], member.args[1])
            else:
                args = [self._operand(arg, member) for arg in member.args]
                value = maths.apply(member.op, args, self.scope.memory.pointer_to)
            self.values[member] = value
            if member in self.loop.stored:
                (self.scope.places[member] + self.flat).store(value)

    def _operand(self, node: Expr, reader: Expr) -> Value:
        if 1 < node.size < reader.size:
            return self._gather(node, (node.shape, reader.shape))
        if node not in self.values:
            if node.size == 1:
                self.values[node] = self.scope.scalar(node).splat(self.width)
            else:
                place = self.scope.place(node) + self.flat
                self.values[node] = place.load(self.width)
                for line in range(0, self.width, 8) if node.size > UNCACHED else ():
                    (place + (AHEAD + line)).prefetch()
        return self.values[node]

    def _positions(self, key: Key) -> list[Value]:
        """Each lane's position under an irregular or unknown index."""
        if key not in self.lane_positions:
            if key in self.indices:
                table = self.scope.memory.data(self.indices[key]) + self.flat
                lanes = [(table + lane).load(kind=INTEGER) for lane in range(self.width)]
            else:
                assert isinstance(key, Expr)
                lanes = self._operand(key, key).real().cast("fptosi", INTEGER).lanes()
            self.lane_positions[key] = lanes
        return self.lane_positions[key]

    def _gather(self, source: Expr, key: Key) -> Value:
        step = self.steps.get(key)
        if (source, key) in self.hoisted:
            return self.hoisted[source, key]
        if step is None and source.value is not None and key in self.indices:
            gathered = self.scope.memory.data(source.value.flat[self.indices[key]])
            return (gathered + self.flat).load(self.width)
        if step is None:
            return self._read(source, self._positions(key))
        start = self.scope.place(source) + self.row_starts[key]
        return (start + self.column).load(self.width) if step else start.load().splat(self.width)

    def _contribute(self, part: Part) -> None:
        value = self._operand(part.values, part.values).real()
        if part in self.running:
            self._run_on(part, value)
            return
        if self.fresh is not None and not self._sets(part):
            value = self.fresh.choose(value, _neutral(part))
        key = _keys(part)[0] if part.index is None else part.index
        if self.steps.get(key) == 1:
            start = self.scope.accumulator(part.target) + self.row_starts[key]
            self._put(part, start + self.column, value)
        else:
            self._write(part, self._positions(key), value)

    def _begin(self, part: Part) -> None:
        starts = [_neutral(part)] + [0.0] * (part.target.op is LOG_PRODUCT)
        self.running[part] = [
            self.code.local(self.code.literal(x, REAL, self.width)) for x in starts
        ]

    def _run_on(self, part: Part, value: Value) -> None:
        running, *logs = self.running[part]
        before = running.load(self.width)
        value = before * value if logs else _combine(part, before, value)
        running.store(value if self.fresh is None else self.fresh.choose(value, before))

    def _products(self) -> list[list[Place]]:
        """The running products that are long enough to overflow, each with a sum of logs."""
        return [
            places
            for part, places in self.running.items()
            if part.target.op is LOG_PRODUCT
            and (self.runs is not None or part.values.size > SAFE * self.width * part.target.size)
        ]

    def _rescale(self) -> None:
        for running, logs in self._products():
            large = (value := running.load(self.width)) > 2.0**512
            running.store(large.choose(value * 2.0**-512, value))
            logs.store(logs.load(self.width) + large.choose(512 * math.log(2), 0.0))

    def _end(self, part: Part) -> Value:
        value, *logs = (place.load(self.width) for place in self.running[part])
        if logs:
            value = elementary.log(value) + logs[0]
        if part.target.op is MAX:
            return self.code.call(f"llvm.vector.reduce.fmaximum.v{self.width}f64", value)
        return maths.total(value)


def _keys(member: Expr | Part) -> list[Key]:
    """The known index patterns through which a member reads or writes."""
    if isinstance(member, Part):
        if member.index is not None:
            return [] if member.index.value is None else [member.index]
        return [(kept_shape(member.target), member.values.shape)] if member.target.size > 1 else []
    if member.op is TAKE:
        return [] if member.args[1].value is None else [member.args[1]]
    return [(arg.shape, member.shape) for arg in _sources(member)]


def _sources(node: Expr) -> Sequence[Expr]:
    """The arguments that a node reads through an index pattern."""
    return node.args[:1] if node.op is TAKE else [a for a in node.args if 1 < a.size < node.size]


def _index(key: Key, last: int) -> Array:
    if isinstance(key, Expr):
        return np.asarray(key).astype(np.int64)
    index = np.squeeze(broadcast_positions(*key))
    return index[..., :2] if last > 16 else index  # the start of a long row shows its step


def _long_form(keys: Iterable[Key], shape: Shape) -> list[Array]:
    """The indices of a flat loop, if some are irregular, so that it would pay to find its rows."""
    flat = [_index(key, shape[0]).ravel() for key in keys] if len(shape) == 1 else []
    return flat if any(_step(index[None]) is None for index in flat) else []


def _step(index: Array) -> int | None:
    """0 if each row repeats one position, 1 if it runs through consecutive ones."""
    step = int(index[0, 1] - index[0, 0])
    return step if step in (0, 1) and (np.diff(index) == step).all() else None


def _neutral(part: Part) -> float:
    return {MAX: -math.inf, LOG_PRODUCT: 1.0}.get(part.target.op, 0.0)


def _combine(part: Part, a: Value, b: Value) -> Value:
    return a.code.intrinsic("llvm.maximum", a, b) if part.target.op is MAX else a + b
