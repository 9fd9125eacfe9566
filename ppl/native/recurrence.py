"""Write the loop of a recurrence in scalars.

Each step waits for the one before. But linear steps compose into a linear step, so a vector of
them takes three doublings (Hillis and Steele, 1986) and one wait. If that leaves the range of a
float, the plain loop runs from the start instead, so infinities and NaN keep their meaning.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import TYPE_CHECKING

from ppl.graph.expr import Expr
from ppl.graph.recurrence import Form, Step
from ppl.graph.traversal import walk
from ppl.native import maths
from ppl.native.ir import REAL, TRUTH, Place, Value
from ppl.native.schedule import lower

if TYPE_CHECKING:
    from ppl.native.program import Program

MOST_CARRIES = 3  # composing costs the cube of this
LEAST = 1e-250  # a filter's unscaled state above this has lost nothing to underflow

type Row = dict[int | None, Value]  # a Form, for a vector of steps


def write_recurrence(outer: Program, node: Expr) -> None:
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
    if count <= MOST_CARRIES and steps > 2 * outer.lanes and step.linear:
        needed = _in_vectors(outer, step, steps, rows, series, shared)
    carries = [code.local(outer.scalar(start)) for start in node.args[:count]]
    with code.when(needed), code.repeat(steps) as turn:
        t = steps - 1 - turn if step.backward else turn
        inner = outer.nested((x, place + t) for x, place in series.items())
        inner.registers = shared | {x: c.load() for x, c in zip(step.inputs, carries, strict=False)}
        inner.run(list(zip(step.outputs, carries, strict=True)))
        for row, carry in zip(rows, carries, strict=True):
            (row + t + (not step.backward)).store(carry.load())


def _in_vectors(
    outer: Program,
    step: Step,
    steps: int,
    rows: list[Place],
    series: dict[Expr, Place],
    shared: dict[Expr, Value],
) -> Value:
    """Take the steps a vector at a time. Return whether that failed."""
    assert step.linear
    code, width, (forms, divisor) = outer.code, outer.lanes, step.linear
    values = {x: value.splat(width) for x, value in shared.items()}
    carries = [code.local((row + steps * step.backward).load().splat(width)) for row in rows]
    fault = code.local(zero := code.literal(0.0, REAL, width))  # stays zero, or becomes NaN

    def computed(form: Form) -> Row:
        roots = lower(list(form.values()))
        for x in walk(roots, skip=values):
            if x.args:
                values[x] = maths.apply(x.op, [values[a] for a in x.args], outer.memory.pointer_to)
            else:
                values[x] = (
                    (series[x] + t).load(width) if x in series else outer.scalar(x).splat(width)
                )
        return {key: values[root].real() for key, root in zip(form, roots, strict=True)}

    def lagged(maps: list[Row], lag: int) -> list[Row]:
        """The maps of `lag` steps before, with the identity ahead of the first."""
        lanes = [i + lag if step.backward else i - lag for i in range(width)]
        lanes = [i % (2 * width) for i in lanes]
        return [
            {key: x.shuffle(lanes, x.like(float(key == i))) for key, x in row.items()}
            for i, row in enumerate(maps)
        ]

    with code.repeat(steps, width) as turn:
        late = turn > steps - width  # the last vector is moved back, to end with the series
        done = late.choose(turn.like(steps - width), turn)
        t = steps - width - done if step.backward else done
        with code.when(late):
            for row, carry in zip(rows, carries, strict=True):
                carry.store((row + t + width * step.backward).load().splat(width))
        maps = [{i: zero} | computed(form) for i, form in enumerate(forms)]
        for lag in (2**k for k in range(int(math.log2(width)))):
            first = lagged(maps, lag)
            maps = [_composed(row, first) for row in maps]
        starts: list[Row] = [{None: carry.load(width)} for carry in carries]
        states = [_composed(row, starts)[None] for row in maps]
        flag = fault.load(width)
        if divisor:  # the scale of a state cancels, so only the last division is needed
            total = _composed(_composed(computed(divisor), lagged(maps, 1)), starts)[None]
            for x in (*states, total):
                flag = (x > LEAST).choose(flag, math.nan)
            flag, scale = total * 0.0 + flag, 1.0 / total
            states = [x * scale for x in states]
        for row, carry, x in zip(rows, carries, states, strict=True):
            (row + t + (not step.backward)).store(x)
            carry.store(x.shuffle([0 if step.backward else width - 1] * width))
            flag = x * 0.0 + flag
        fault.store(flag)
    return maths.total(fault.load(width)).differs(0.0)  # type: ignore[no-any-return]


def _composed(row: Row, first: list[Row]) -> Row:
    """One row of an affine map that is applied after another map."""
    terms: dict[int | None, list[Value]] = {None: [row[None]]} if None in row else {}
    for i, weight in row.items():
        for key, x in () if i is None else first[i].items():
            terms.setdefault(key, []).append(weight * x)
    return {key: functools.reduce(operator.add, each) for key, each in terms.items()}
