"""The gradient of a solve, by a reverse pass over its recorded steps. This loads Numba.

It is the exact gradient of those steps with their lengths held fixed (the discrete adjoint), and
its cost does not grow with the number of parameters.
"""

import math
from typing import Any

from numba import carray

from ppl.graph import Array
from ppl.ode.layout import JUMPS, SHARED, SOLVED, STATES, TIMES
from ppl.ode.methods import DIAGONAL, EXPLICIT, IMPLICIT, NODES, STAGES, WEIGHTS
from ppl.ode.steps import apart
from ppl.ode.tape import (
    Function,
    Tape,
    Work,
    as_routine,
    call,
    factor,
    function_at,
    inlined,
    solve,
    tape_at,
    work_at,
)


@as_routine
def routine(buffers: Any, sizes: Any) -> None:
    """Its buffers are the tape, y0, shared, times, the adjoint, the result, scratch, the bodies.

    The result is the adjoints of t0, y0, the shared values and the times.
    """
    n, shared, times = sizes[STATES], sizes[SHARED], sizes[TIMES]
    tape, work = tape_at(buffers[0], sizes), work_at(buffers[6], sizes, n + shared)
    f, wait = (
        function_at(buffers[7], buffers[2]),
        function_at(buffers[7 + sizes[JUMPS]], buffers[2]),
    )
    adjoint, result = carray(buffers[4], (times, n)), carray(buffers[5], 1 + n + shared + times)
    result[:] = 0 if tape.header[0] == SOLVED else math.nan
    if tape.header[0] == SOLVED:
        _retrace(f, wait, tape, adjoint, result[1 : 1 + n + shared], work)
        result[0] = -_dot(result[1 : 1 + n], tape.slopes[times])
        for row in range(times):
            result[1 + n + shared + row] = _dot(adjoint[row], tape.slopes[row])


@apart
def _retrace(
    f: Function, wait: Function, tape: Tape, adjoint: Array, total: Array, work: Work
) -> None:
    """`total` is the adjoint of the state at the time reached, then those of the shared values."""
    state = total[: adjoint.shape[1]]
    for turn in range(len(adjoint) - 1, -1, -1):
        _add(state, adjoint[int(tape.order[turn])])
        earlier = int(tape.reached[turn - 1]) if turn else 0
        for count in range(int(tape.reached[turn]) - 1, earlier - 1, -1):
            t, h, kind = tape.steps[count, 0], tape.steps[count, 1], tape.steps[count, 2]
            stages = tape.stages[count]
            if kind == EXPLICIT:
                _explicit(f, t, h, stages, total, work)
            elif kind == IMPLICIT:
                _implicit(f, t, h, stages, total, work)
            else:  # a later jump leaves the old slope in force for longer
                work.first[0] = _dot(state, stages[1])
                call(wait, t, stages[0], work.first, work.slopes[0])
                _add(total, work.slopes[0])


@inlined
def _explicit(f: Function, t: float, h: float, stages: Array, total: Array, work: Work) -> None:
    # Written out, as the step is.
    _stage(f, t, h, 5, stages, total, work)
    _stage(f, t, h, 4, stages, total, work)
    _stage(f, t, h, 3, stages, total, work)
    _stage(f, t, h, 2, stages, total, work)
    _stage(f, t, h, 1, stages, total, work)
    _stage(f, t, h, 0, stages, total, work)
    _finish(total, work)


@inlined
def _stage(
    f: Function, t: float, h: float, s: int, stages: Array, total: Array, work: Work
) -> None:
    _slope_adjoint(h, EXPLICIT, s, total, work)
    call(f, t + h * NODES[EXPLICIT, s], stages[s], work.first, work.slopes[s])


@apart
def _implicit(f: Function, t: float, h: float, stages: Array, total: Array, work: Work) -> None:
    """A stage depends on its own slope, so that slope's adjoint is divided by I - hγJᵀ."""
    unit, row = work.second, work.slopes[STAGES]
    unit[:] = 0
    for s in range(STAGES - 1, -1, -1):
        time = t + h * NODES[IMPLICIT, s]
        _slope_adjoint(h, IMPLICIT, s, total, work)
        if s:
            for i in range(unit.size):
                unit[i] = 1
                call(f, time, stages[s], unit, row)
                for j in range(unit.size):
                    work.matrix[i, j] = unit[j] - h * DIAGONAL * row[j]
                unit[i] = 0
            factor(work)
            solve(work, work.first)
        call(f, time, stages[s], work.first, work.slopes[s])
    _finish(total, work)


@inlined
def _slope_adjoint(h: float, kind: int, stage: int, total: Array, work: Work) -> None:
    """Put it in `work.first`, from the adjoints of the step's result and of the later stages."""
    for i in range(work.first.size):
        value = h * WEIGHTS[kind, STAGES, stage] * total[i]
        for j in range(STAGES - 1, stage, -1):
            value += h * WEIGHTS[kind, j, stage] * work.slopes[j, i]
        work.first[i] = value


@inlined
def _finish(total: Array, work: Work) -> None:
    for i in range(total.size):
        value = total[i]
        for s in range(STAGES):
            value += work.slopes[s, i]
        total[i] = value


@inlined
def _add(total: Array, x: Array) -> None:
    for i in range(total.size):
        total[i] += x[i]


@inlined
def _dot(adjoint: Array, x: Array) -> float:
    total = 0.0
    for i in range(adjoint.size):
        total += adjoint[i] * x[i] if adjoint[i] else 0.0
    return total
