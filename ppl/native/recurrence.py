"""Write the loop of a recurrence in scalars.

Each step waits for the one before. But linear steps compose into a linear step, so a vector of
them takes three doublings (Hillis and Steele, 1986) and one wait. If that leaves the range of a
float, the plain loop runs from the start instead, so infinities and NaN keep their meaning.
"""

import functools
import math
import operator

import numpy as np

from ppl.graph.expr import Expr
from ppl.graph.loops.linear import Form, Linear, linear
from ppl.graph.loops.recurrence import Step
from ppl.graph.traversal import walk
from ppl.native import elementary, maths
from ppl.native.ir import REAL, TRUTH, Place, Value
from ppl.native.schedule import lower
from ppl.native.scope import Scope

MOST_CARRIES = 3  # composing costs the cube of this
LEAST = 1e-250  # a filter's unscaled state above this has lost nothing to underflow

type Row = dict[int | None, Value]  # a Form, for a vector of steps


def write_recurrence(outer: Scope, node: Expr) -> None:
    """Fill the node's memory with the history of each carry."""
    step: Step = node.params
    code, (count, length), result = outer.code, node.shape, outer.allocate(node)
    steps, rows = length - 1, [result + i * length for i in range(count)]
    for row, start in zip(rows, node.args, strict=False):
        (row + steps * step.backward).store(outer.scalar(start))
    args = dict(zip(step.inputs[count:], node.args[count:], strict=True))
    series = {x: outer.place(arg) for x, arg in args.items() if arg.shape}
    shared = {x: outer.scalar(arg) for x, arg in args.items() if not arg.shape}
    needed = code.literal(1, TRUTH)
    found = linear(step.outputs, step.inputs[:count]) if count <= MOST_CARRIES else None
    if found and steps > 2 * outer.lanes:
        needed = _Vectors(outer, step, found).write(steps, rows, series, shared)
    carries = [code.local(outer.scalar(start)) for start in node.args[:count]]
    with code.when(needed), code.repeat(steps) as turn:
        t = steps - 1 - turn if step.backward else turn
        inner = outer.nested((x, place + t) for x, place in series.items())
        inner.registers = shared | {x: c.load() for x, c in zip(step.inputs, carries, strict=False)}
        inner.run(list(zip(step.outputs, carries, strict=True)))
        for row, carry in zip(rows, carries, strict=True):
            (row + t + (not step.backward)).store(carry.load())


class _Vectors:
    """Takes the steps a vector at a time."""

    def __init__(self, outer: Scope, step: Step, found: Linear) -> None:
        self.outer, self.code, self.width = outer, outer.code, outer.lanes
        self.step, self.found = step, found
        self.zero = self.code.literal(0.0, REAL, self.width)
        self.fault = self.code.local(self.zero)  # stays zero, or becomes NaN
        # Read from memory, since LLVM shifts a literal zero in with an instruction that on AMD
        # processors waits for the vector before.
        self.identity = [
            outer.memory.data(np.full(self.width, x)).load(self.width) for x in (0.0, 1.0)
        ]

    def write(
        self, steps: int, rows: list[Place], series: dict[Expr, Place], shared: dict[Expr, Value]
    ) -> Value:
        """Fill the rows, and return whether that failed."""
        code, width, backward = self.code, self.width, self.step.backward
        advance = {"affine": self._plain, "ratio": self._ratio, "logs": self._logs}[self.found.kind]
        self.values = {x: value.splat(width) for x, value in shared.items()}
        carries = [code.local((row + steps * backward).load().splat(width)) for row in rows]
        with code.repeat(steps, width) as turn:
            late = turn > steps - width  # the last vector is moved back, to end with the series
            done = late.choose(turn.like(steps - width), turn)
            t = steps - width - done if backward else done
            with code.when(late):
                for row, carry in zip(rows, carries, strict=True):
                    carry.store((row + t + width * backward).load().splat(width))
            self.values |= {x: (place + t).load(width) for x, place in series.items()}
            maps = [self._computed(form) for form in self.found.forms]
            states = advance(maps, [carry.load(width) for carry in carries])
            for row, carry, x in zip(rows, carries, states, strict=True):
                (row + t + (not backward)).store(x)
                carry.store(x.shuffle([0 if backward else width - 1] * width))
                self.fault.store(x * 0.0 + self.fault.load(width))
        failed: Value = maths.total(self.fault.load(width)).differs(0.0)
        return failed

    def _plain(self, maps: list[Row], starts: list[Value]) -> list[Value]:
        """A product of factors that underflowed would leave no trace, so tiny ones are a fault."""
        for x in (x for row in maps for key, x in row.items() if key is not None):
            size = self.code.intrinsic("llvm.fabs", x)
            self._require(x.equals(0.0).choose(x.like(1.0), size) > LEAST ** (1 / self.width))
        return self._affine(maps, starts)

    def _affine(self, maps: list[Row], starts: list[Value]) -> list[Value]:
        return _applied(self._running(maps), starts)

    def _ratio(self, maps: list[Row], starts: list[Value]) -> list[Value]:
        """The scale of a state cancels, so only the last division is needed."""
        count, constant = len(starts), any(None in row for row in maps)
        if constant:  # which is then the coefficient of one more carry, the divisor
            maps = [{count if key is None else key: x for key, x in row.items()} for row in maps]
            *states, total = self._affine(maps, [*starts, self.zero.like(1.0)])
        else:
            running = self._running(maps[:count])
            divisor = _composed(maps[count], self._lagged(running, 1))
            *states, total = _applied([*running, divisor], starts)
        self._require(*(x > LEAST for x in (*states, total)), total < math.inf)
        scale = 1.0 / total
        states = [x * scale for x in states]
        if constant:  # terms as in (1 - p) may have cancelled, so try the step as it was written
            before = (self._earlier(x, 1, start) for x, start in zip(states, starts, strict=True))
            self.values.update(zip(self.step.inputs, before, strict=False))
            *tops, bottom = self._computed(dict(enumerate(self.found.written))).values()
            for x, top in zip(states, tops, strict=True):
                self._require(self.code.intrinsic("llvm.fabs", x * bottom - top) < top * 1e-13)
        return states

    def _logs(self, maps: list[Row], starts: list[Value]) -> list[Value]:
        top = functools.reduce(lambda a, b: (a > b).choose(a, b), starts)
        states = self._affine(maps, [elementary.exp(x - top) for x in starts])
        self._require(*(x > LEAST for x in states))
        return [elementary.log(x) + top for x in states]

    def _require(self, *tests: Value) -> None:
        holds = functools.reduce(operator.and_, tests)
        self.fault.store(holds.choose(self.fault.load(self.width), math.nan))

    def _computed(self, form: Form) -> Row:
        roots, values = lower(list(form.values())), self.values
        for x in walk(roots, skip=values):
            args = [values[arg] for arg in x.args]
            values[x] = (
                maths.apply(x.op, args, self.outer.memory.pointer_to)
                if args
                else self.outer.scalar(x).splat(self.width)
            )
        return {key: values[root].real() for key, root in zip(form, roots, strict=True)}

    def _running(self, maps: list[Row]) -> list[Row]:
        """Each step's map composed with those before it in the vector."""
        maps = [{i: self.zero} | row for i, row in enumerate(maps)]
        for k in range(int(math.log2(self.width))):
            first = self._lagged(maps, 2**k)
            maps = [_composed(row, first) for row in maps]
        return maps

    def _lagged(self, maps: list[Row], lag: int) -> list[Row]:
        """The maps of `lag` steps before, with the identity ahead of the first."""
        return [
            {key: self._earlier(x, lag, self.identity[key == i]) for key, x in row.items()}
            for i, row in enumerate(maps)
        ]

    def _earlier(self, x: Value, lag: int, fill: Value) -> Value:
        shift = lag if self.step.backward else -lag
        return x.shuffle([(i + shift) % (2 * self.width) for i in range(self.width)], fill)


def _applied(maps: list[Row], starts: list[Value]) -> list[Value]:
    return [_composed(row, [{None: x} for x in starts])[None] for row in maps]


def _composed(row: Row, first: list[Row]) -> Row:
    """One row of an affine map that is applied after another map."""
    terms: dict[int | None, list[Value]] = {None: [row[None]]} if None in row else {}
    for i, weight in row.items():
        for key, x in () if i is None else first[i].items():
            terms.setdefault(key, []).append(weight * x)
    return {key: functools.reduce(operator.add, each) for key, each in terms.items()}
