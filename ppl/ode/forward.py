"""Solve a system: choose each step's length and method, and record it. This loads Numba.

Steps are explicit until a trial shows that implicit ones would be cheaper. They end at each output
time, and just short of each jump, which a tiny Euler step then crosses. None may hide a pulse.
"""

import math
from typing import Any

import numpy as np
from numba import carray

from ppl.graph import Array
from ppl.ode.layout import (
    BAD_TIME,
    EXHAUSTED,
    JUMPS,
    PULSES,
    SOLVED,
    STALLED,
    STATES,
    TIMES,
    UNDEFINED,
)
from ppl.ode.methods import EXPLICIT, IMPLICIT, JUMP, ORDERS
from ppl.ode.steps import fastest_rate, implicit_step, scale
from ppl.ode.tape import (
    Function,
    Functions,
    Tape,
    Work,
    apart,
    as_routine,
    assign,
    call,
    functions_at,
    inlined,
    tape_at,
    work_at,
)

SAFETY, SHRINK, GROW = 0.9, 0.1, 8.0  # of the step that would just pass; the most it changes by
STABLE = 3.0  # an explicit step is stable up to this many of the shortest time scale
PATIENCE = 30  # steps between looks at the other method, each of which costs about that many
# A state at rest shows no error, yet its gradient relaxes or swings. So while any has never left
# its start, steps are this many of the shortest time scale, and stay explicit for that long.
RESOLVED, RESTING_PATIENCE = 0.4, 500
NARROWEST = 1e-12  # share of its time that a pulse must last. The search ends there, as at a pole


@as_routine
def routine(buffers: Any, sizes: Any) -> None:
    """Its buffers are t0, y0, shared, times, tolerances, the tape, scratch, and the bodies."""
    n = sizes[STATES]
    tape, work = tape_at(buffers[5], sizes), work_at(buffers[6], sizes, n)
    times, tolerances = carray(buffers[3], sizes[TIMES]), carray(buffers[4], 1 + n)
    assign(tape.stages[0, 1], carray(buffers[1], n))
    functions, t0 = functions_at(buffers, sizes), buffers[0][0]
    has = sizes[JUMPS], sizes[PULSES]
    outcome, t, count = _integrate(functions, has, t0, times, tolerances, tape, work)
    tape.header[0], tape.header[1], tape.header[2] = outcome, t, count
    if outcome != SOLVED:
        tape.solution[:] = math.nan


@apart
def _integrate(
    functions: Functions,
    has: tuple[int, int],
    t: float,
    times: Array,
    tolerances: Array,
    tape: Tape,
    work: Work,
) -> tuple[int, float, int]:
    """The outcome, the time reached, and the number of steps."""
    (f, explicit_step, waits, unresolved), (has_jumps, has_pulses) = functions, has
    start, capacity = tape.stages[0, 1], len(tape.steps) - 1
    if not _sort(times, t, tape.order):
        return BAD_TIME, t, 0
    call(f, t, start, start, tape.stages[0, 0])
    # An implicit step's cost in explicit ones, but never so high that those overflow the tape.
    cost = min(20 + start.size**2 / 300, capacity / (2 * times.size))
    h, kind, count, since, rejected, resting, rate = math.inf, EXPLICIT, 0, 0, 0, True, -1.0
    for turn in range(times.size):
        row = int(tape.order[turn])
        while t < times[row]:
            if count == capacity or rejected > capacity:
                return EXHAUSTED, t, count
            record, following = tape.stages[count], tape.stages[count + 1]
            y, room = record[1], times[row] - t
            if has_jumps:
                call(waits, t, y, y, work.waits)
                short, near, past = work.waits[0], work.waits[1], work.waits[2]
                if near <= 0:
                    _cross(f, t, past, record, following)
                    _record(tape.steps[count], t, past, JUMP)
                    t, count, rate = t + past, count + 1, -1.0
                    continue
                room = min(room, short)

            trial = False
            if since >= (RESTING_PATIENCE if resting else PATIENCE):
                since, rate = 0, -1.0
                if kind == EXPLICIT:
                    trial = cost * h <= room
                elif min(h, room) * fastest_rate(f, t, y, work) < STABLE * cost / 2:
                    kind, h = EXPLICIT, min(h, room) / cost
            used, step = (IMPLICIT, cost * h) if trial else (kind, h)
            step = room if step >= SAFETY * room else room / 2 if 2 * step > room else step
            _record(tape.steps[count], t, step, used)
            if has_pulses:
                shortest = NARROWEST * max(abs(t), abs(times[row]))
                step = _resolving(unresolved, tape.steps[count], y, shortest, work.waits)
            if t + step == t:
                return STALLED if _is_finite(record[0]) else UNDEFINED, t, count
            if used == EXPLICIT:  # its outputs run on into the next record, and end with the error
                call(explicit_step, tape.steps[count], record, tolerances, record[2])
                error = following[2, 0]
            else:
                error = implicit_step(f, t, step, record, following, tolerances, work)
            change = SAFETY * _inverse_root(error if error < 1e100 else 1e100, 2 * ORDERS[used])
            if not error <= 1:
                h = h if trial else step * (SAFETY * change if change > SHRINK else SHRINK)
                rejected += 1
                continue
            if resting and used == EXPLICIT:
                resting = _is_resting(start, following[1], tolerances)
                rate = fastest_rate(f, t, y, work) if resting and rate < 0 else rate
                if resting and step * rate > RESOLVED / SAFETY**2:
                    h = RESOLVED / rate
                    continue
            t = times[row] if step == times[row] - t else t + step
            # A step that was cut short says little about longer ones.
            h = h if change > GROW and GROW * step < h < math.inf else step * min(change, GROW)
            h = min(h, RESOLVED / rate) if resting and used == EXPLICIT and rate > 0 else h
            kind, count, since = used, count + 1, since + 1
        assign(tape.solution[row], tape.stages[count, 1])
        assign(tape.slopes[row], tape.stages[count, 0])
        tape.reached[turn] = count
    return SOLVED, t, count


@inlined
def _inverse_root(x: float, degree: int) -> float:
    """Within 7%, from a float's bits, which are nearly its log. `**` takes a quarter of a step."""
    one, bits = 1023 << 52, np.float64(x).view(np.int64)
    return np.int64(one + (one - bits) * (1 / degree)).view(np.float64)


@inlined
def _resolving(unresolved: Function, step: Array, y: Array, shortest: float, out: Array) -> Any:
    """Halve a recorded step until it can hide no pulse, and return its length."""
    call(unresolved, step, y, y, out)
    while out[0] and step[1] > shortest:
        step[1] /= 2
        call(unresolved, step, y, y, out)
    return step[1]


@inlined
def _cross(f: Function, t: float, h: float, record: Array, following: Array) -> None:
    """An Euler step over a jump."""
    for i in range(record.shape[1]):
        following[1, i] = record[1, i] + h * record[0, i]
    call(f, t + h, following[1], following[1], following[0])


@inlined
def _sort(times: Array, start: float, order: Array) -> bool:
    """Whether all are finite and none is before the start. Most come in order, so insert each."""
    for i in range(times.size):
        if not -math.inf < start <= times[i] < math.inf:
            return False
        j = i
        while j and times[int(order[j - 1])] > times[i]:
            order[j], j = order[j - 1], j - 1
        order[j] = i
    return True


@inlined
def _record(row: Array, t: float, h: float, kind: int) -> None:
    row[0], row[1], row[2] = t, h, kind


@inlined
def _is_finite(x: Array) -> bool:
    for value in x:  # noqa: SIM110  (Numba has no generators here)
        if not math.isfinite(value):
            return False
    return True


@inlined
def _is_resting(start: Array, y: Array, tolerances: Array) -> bool:
    for i in range(y.size):  # noqa: SIM110
        if abs(y[i] - start[i]) <= scale(tolerances, i, start[i], y[i]):
            return True
    return False
