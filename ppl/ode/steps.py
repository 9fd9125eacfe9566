"""The implicit step, and the measure of stiffness. This loads Numba."""

import math

from ppl.graph import Array
from ppl.ode.elimination import factor, solve
from ppl.ode.methods import DIAGONAL, ERRORS, IMPLICIT, NODES, STAGES, WEIGHTS
from ppl.ode.tape import Function, Work, apart, assign, call, inlined

NUDGE = 1.5e-8  # the root of rounding error, which is best for a one-sided difference
SETTLED = 1e-3  # Newton's method stops at this squared change, which is 3% of the tolerance
ITERATIONS = 8  # after this many, a shorter step is the quicker way


@inlined
def _combine(out: Array, h: float, weights: Array, slopes: Array) -> None:
    for i in range(out.size):
        out[i] = 0
        for j in range(weights.size):
            out[i] += h * weights[j] * slopes[j, i]


@inlined
def scale(tolerances: Array, i: int, before: float, after: float) -> float:
    """The error allowed in a state."""
    return tolerances[1 + i] + tolerances[0] * max(abs(before), abs(after))  # type: ignore[no-any-return]


@inlined
def _squared(x: Array, before: Array, after: Array, tolerances: Array) -> float:
    """A sum and not a mean, so that many quiet states cannot hide the error of one."""
    total = 0.0
    for i in range(x.size):
        total += (x[i] / scale(tolerances, i, before[i], after[i])) ** 2 + 0 * after[i]
    return total


@apart
def implicit_step(
    f: Function, t: float, h: float, record: Array, following: Array, tolerances: Array, work: Work
) -> float:
    """Fill a step's record and start the next. Return the squared error, in tolerances, or NaN."""
    stages = record[1:]
    y, slopes, known, change = stages[0], work.slopes, work.first, work.second
    _newton_matrix(f, t, h, y, tolerances, work)
    assign(slopes[0], record[0])
    for s in range(1, STAGES):
        stage, size = stages[s], math.inf
        _combine(known, h, WEIGHTS[IMPLICIT, s, :s], slopes)
        for i in range(y.size):
            known[i] += y[i]
            stage[i] = known[i] + h * DIAGONAL * slopes[s - 1, i]
        for _ in range(ITERATIONS):
            call(f, t + h * NODES[IMPLICIT, s], stage, stage, change)
            for i in range(y.size):
                change[i] = known[i] + h * DIAGONAL * change[i] - stage[i]
            solve(work.matrix, work.pivots, change)
            for i in range(y.size):
                stage[i] += change[i]
            size, before = _squared(change, y, stage, tolerances), size
            if not SETTLED < size < before:
                break
        if not size <= SETTLED:
            return math.nan
        for i in range(y.size):  # f itself would magnify what Newton's method has left
            slopes[s, i] = (stage[i] - known[i]) / (h * DIAGONAL)
    assign(following[0], slopes[STAGES - 1])
    assign(following[1], stages[STAGES - 1])
    _combine(change, h, ERRORS[IMPLICIT, :STAGES], slopes)
    solve(
        work.matrix, work.pivots, change
    )  # the estimate alone overstates the error of fast states (Shampine)
    return _squared(change, y, following[1], tolerances)


@inlined
def _newton_matrix(
    f: Function, t: float, h: float, y: Array, tolerances: Array, work: Work
) -> None:
    """Factor I - hγJ. Differences will do for J, which affects only the speed of convergence."""
    slope, moved = work.first, work.second
    call(f, t, y, y, slope)
    assign(moved, y)
    for i in range(y.size):
        moved[i] += NUDGE * max(abs(y[i]), tolerances[1 + i], 1e-3 * abs(h * slope[i]))
        call(f, t, moved, moved, work.matrix[i])
        for j in range(y.size):
            work.matrix[i, j] = h * DIAGONAL * (slope[j] - work.matrix[i, j]) / (moved[i] - y[i])
        work.matrix[i, i] += 1
        moved[i] = y[i]
    factor(work.matrix, work.pivots)


@apart
def fastest_rate(f: Function, t: float, y: Array, work: Work) -> float:
    """Roughly the size of the Jacobian's largest eigenvalue, by power iteration on differences."""
    slope, moved, direction = work.first, work.second, work.third
    call(f, t, y, y, slope)
    nudge, length, rate = NUDGE, 1.0, 1.0
    for i in range(y.size):
        nudge, direction[i] = max(nudge, NUDGE * abs(y[i])), 1 / (1 + i % 7)
    for turn in range(8):
        for i in range(y.size):
            moved[i] = y[i] + nudge * (direction[i] / length)
        call(f, t, moved, moved, direction)
        length = 0.0
        for i in range(y.size):
            direction[i] -= slope[i]
            length += abs(direction[i])
        if not 0 < length < math.inf:
            return 0.0
        if turn >= 4:  # an even number of turns, since an oscillation has a pair of eigenvalues
            rate *= length / nudge
    return math.sqrt(math.sqrt(rate))
