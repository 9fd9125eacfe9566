"""The gradient of a solution, by a reverse pass over its recorded steps. This loads Numba.

It is the exact gradient of those steps with their lengths held fixed (the discrete adjoint), and
its cost does not grow with the number of parameters.
"""

import math
from typing import Any

from numba import carray

from ppl.graph import Array
from ppl.ode.elimination import factor, solve
from ppl.ode.layout import SHARED, SOLVED, STATES, TIMES
from ppl.ode.methods import DIAGONAL, EXPLICIT, IMPLICIT, NODES, STAGES, WEIGHTS
from ppl.ode.tape import (
    Function,
    Functions,
    Tape,
    Work,
    apart,
    as_routine,
    call,
    functions_at,
    inlined,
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
    adjoint, result = carray(buffers[4], (times, n)), carray(buffers[5], 1 + n + shared + times)
    result[:] = 0 if tape.header[0] == SOLVED else math.nan
    if tape.header[0] == SOLVED:
        _retrace(functions_at(buffers, sizes), tape, adjoint, result[1 : 1 + n + shared], work)
        result[0] = -_dot(result[1 : 1 + n], tape.stages[0, 0])
        for row in range(times):
            result[1 + n + shared + row] = _dot(adjoint[row], tape.slopes[row])


@apart
def _retrace(
    functions: Functions,
    tape: Tape,
    adjoint: Array,
    total: Array,
    work: Work,
) -> None:
    """`total` is the adjoint of the state at the time reached, then those of the shared values."""
    f, explicit_step, wait, _ = functions
    state, share = total[: adjoint.shape[1]], work.slopes[0]
    for turn in range(len(adjoint) - 1, -1, -1):
        _add(state, adjoint[int(tape.order[turn])])
        earlier = int(tape.reached[turn - 1]) if turn else 0
        for count in range(int(tape.reached[turn]) - 1, earlier - 1, -1):
            step, record = tape.steps[count], tape.stages[count]
            if step[2] == EXPLICIT:
                call(explicit_step, step, record, state, share)
            elif step[2] == IMPLICIT:
                _implicit(f, step[0], step[1], record[1:], state, work)
            else:  # a later jump leaves the old slope in force for longer
                work.first[0] = _dot(state, record[0]) - _dot(state, tape.stages[count + 1, 0])
                call(wait, step, record[1], work.first, share)
            _add(total, share)


@apart
def _implicit(f: Function, t: float, h: float, stages: Array, state: Array, work: Work) -> None:
    """Leave in `work.slopes[0]` what the step adds to the adjoints.

    A stage depends on its own slope, so that slope's adjoint is divided by I - hγJᵀ.
    """
    unit, row = work.second, work.slopes[STAGES]
    unit[:] = 0
    for s in range(STAGES - 1, -1, -1):
        time = t + h * NODES[IMPLICIT, s]
        for i in range(state.size):
            work.first[i] = h * WEIGHTS[IMPLICIT, STAGES, s] * state[i]
            for j in range(s + 1, STAGES):
                work.first[i] += h * WEIGHTS[IMPLICIT, j, s] * work.slopes[j, i]
        if s:
            for i in range(unit.size):
                unit[i] = 1
                call(f, time, stages[s], unit, row)
                for j in range(unit.size):
                    work.matrix[i, j] = unit[j] - h * DIAGONAL * row[j]
                unit[i] = 0
            factor(work.matrix, work.pivots)
            solve(work.matrix, work.pivots, work.first)
        call(f, time, stages[s], work.first, work.slopes[s])
    for s in range(1, STAGES):
        _add(work.slopes[0], work.slopes[s])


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
