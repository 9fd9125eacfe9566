"""Native climbing, whatever the units of the unknowns. Importing this module loads Numba.

The method is L-BFGS (Nocedal 1980) on a diagonal that it learns as Gilbert and Lemaréchal (1989)
do. A slot's width is its conditional standard deviation. A slot of width zero never moves.
"""

import math
from typing import NamedTuple

import numpy as np

from ppl.caching import jit
from ppl.dsl import Target
from ppl.graph import Array
from ppl.optimise.basins import HOPELESS, SLACK, reach

MEMORY = 8  # pairs of steps and changes of gradient
QUICK = 6  # doublings of the steps: the top of a shorter climb is a safe place to start a chain
STALL_STEPS, STALL_GAIN = 30, 0.02  # so slow a rise no longer matters to a sampler
FEW_SLOTS = 20  # up to here, a slow climb is followed to its top
CONVERGED = 1e-9  # a step's gain: tiny, as the first steps along a narrow ridge gain little
DIFFERENCE = 1e-4  # in widths: large enough for a black box with a few digits of noise
FIRST_STEP = 0.02  # in widths: a longer one, blind to the curvature, would leave a narrow basin
ARMIJO, WOLFE = 1e-4, 0.9  # the usual conditions on a step's gain and on its final slope

RISING, AT_PEAK, AT_KNOWN_PEAK = range(3)  # how a climb ends

_reach = jit(inner=True)(reach)


class Shared(NamedTuple):
    """What the climbs of one search share."""

    exact: bool  # whether to use the target's gradient, or differences
    signs: Array  # rows of ±1, along which widths are measured
    evaluations: Array  # one number: how many there have been
    thorough: bool  # whether to follow a slow climb to its top, however many slots there are


class Peaks(NamedTuple):
    """The peaks that are known, with a row for each."""

    x: Array
    logp: Array
    widths: Array
    visits: Array  # how many climbs have ended there


@jit(inner=True)
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@jit(inner=True)
def _add(out: Array, a: Array, factor: float, b: Array) -> None:
    for i in range(out.size):
        out[i] = a[i] + factor * b[i]


@jit(inner=True)
def _copy(source: Array, out: Array) -> None:
    for i in range(out.size):
        out[i] = source[i]


@jit(inner=True)
def _evaluate(target: Target, shared: Shared, x: Array, widths: Array, gradient: Array) -> float:
    """The log density, or -inf unless it and the gradient are finite."""
    shared.evaluations[0] += 1
    logp = target.logp_and_grad(x, gradient) if shared.exact else target.logp(x)
    if not math.isfinite(logp):
        return -np.inf
    if not shared.exact:
        shared.evaluations[0] += x.size
        for i in range(x.size):
            here, step = x[i], DIFFERENCE * widths[i] + 1e-15 * abs(x[i])
            x[i] = here + step
            rise = target.logp(x) - logp if widths[i] else 0.0
            gradient[i] = rise / (x[i] - here) if rise and math.isfinite(rise) else 0.0
            x[i] = here
    return logp if math.isfinite(_dot(gradient, gradient)) else -np.inf


@jit(inner=True)
def _measure(target: Target, shared: Shared, x: Array, widths: Array) -> float:
    """Improve the widths at x, and return the log mass of the Gaussian that they describe.

    Each probe moves every slot by half its width, which should change its gradient by half of one
    over that width. So a few gradients serve any number of slots (Bradley and Murray 2011).
    """
    gradient, probe, changed = np.empty(x.size), np.empty(x.size), np.empty(x.size)
    log_mass = _evaluate(target, shared, x, widths, gradient)
    for k in range(len(shared.signs)):
        for i in range(x.size):
            probe[i] = x[i] + 0.5 * shared.signs[k, i] * widths[i]
        finite = _evaluate(target, shared, probe, widths, changed) > -np.inf
        power = -0.5 / max(k - 2, 1)  # the later probes average out the noise
        for i in range(x.size):
            ratio = 2 * abs(changed[i] - gradient[i]) * widths[i] if finite else 16.0
            widths[i] *= min(max(ratio, 0.05), 1e6) ** power
    for i in range(x.size):
        log_mass += math.log(widths[i]) if widths[i] else 0.0
    return log_mass


@jit(inner=True)
def _direction(gradient: Array, widths: Array, pairs: Array, count: int, out: Array) -> None:
    """The quasi-Newton step, by the two-loop recursion over the latest of `count` pairs."""
    weights, oldest = np.empty(MEMORY), max(count - MEMORY, 0)
    _copy(gradient, out)
    for k in range(count - 1, oldest - 1, -1):
        step, change = pairs[k % MEMORY, 0], pairs[k % MEMORY, 1]
        weights[k % MEMORY] = _dot(step, out)
        _add(out, out, -weights[k % MEMORY], change)
    for i in range(out.size):
        out[i] *= widths[i] ** 2
    for k in range(oldest, count):
        step, change = pairs[k % MEMORY, 0], pairs[k % MEMORY, 1]
        _add(out, out, weights[k % MEMORY] - _dot(change, out), step)


@jit(inner=True)
def _learn(step: Array, change: Array, widths: Array, pair: Array) -> bool:
    """If a step met curvature, keep it, scaled so that step · change = 1, and fit the widths."""
    bend, steep, long = _dot(step, change), 0.0, 0.0
    for i in range(step.size):
        if widths[i]:
            steep, long = steep + (change[i] * widths[i]) ** 2, long + (step[i] / widths[i]) ** 2
    if not bend > 1e-12 * math.sqrt(steep * long):
        return False
    unit = 1 / math.sqrt(bend)
    for i in range(step.size):
        pair[0, i], pair[1, i] = unit * step[i], unit * change[i]
        if widths[i]:
            unexplored = max(1 - (step[i] / widths[i]) ** 2 / long, 1e-12)
            widths[i] *= math.sqrt(bend / (steep * unexplored + (change[i] * widths[i]) ** 2))
    return True


@jit(inner=True)
def _line_search(
    target: Target,
    shared: Shared,
    x: Array,
    logp: float,
    slope: float,
    widths: Array,
    work: Array,
) -> float:
    """The log density after a step along `work[0]`, whose end and gradient fill the next rows."""
    direction, trial, gradient = work[0], work[3], work[4]
    best, low, high, length = logp, 0.0, np.inf, 1.0
    for _ in range(30):
        _add(trial, x, length, direction)
        found = _evaluate(target, shared, trial, widths, gradient)
        if found > max(logp + ARMIJO * length * slope, best):
            best, low = found, length
            _copy(trial, work[1])
            _copy(gradient, work[2])
            if high < np.inf or _dot(gradient, direction) < WOLFE * slope:
                break
            length *= 4
        elif low or length * slope < CONVERGED:
            break
        else:  # to the top of a parabola
            high = length
            length *= max(0.5 * length * slope / (length * slope + logp - found), 0.1)
    return best


@jit(inner=True)
def _is_known(x: Array, logp: float, peaks: Peaks) -> bool:
    """Whether x is on the very top of a known peak, which then has one more visit."""
    for k in range(peaks.logp.size):
        if abs(logp - peaks.logp[k]) < 1:
            squares = 0.0
            for i in range(x.size):
                if x[i] != peaks.x[k, i]:
                    squares += ((x[i] - peaks.x[k, i]) / peaks.widths[k, i]) ** 2
            if squares < 1 + 0.1 * x.size:
                peaks.visits[k] += 1
                return True
    return False


@jit(inner=True)
def _ascend(
    target: Target,
    shared: Shared,
    peaks: Peaks,
    x: Array,
    widths: Array,
    marks: Array,
    path: Array,
) -> tuple[int, int]:
    """Move x uphill and fit the widths. `path` gets x after each number of steps in `marks`,
    and the climb stops at the last of them.

    Returns how the climb ended, and how many rows of the path it filled.
    """
    pairs, work, gradient = np.empty((MEMORY, 2, x.size)), np.empty((5, x.size)), np.empty(x.size)
    logp = _evaluate(target, shared, x, widths, gradient)
    direction, count, filled, earlier, at_restart = work[0], 0, 0, logp, -np.inf
    stop = shared.evaluations[0] + (20 + 2 * marks[-1]) * (1 if shared.exact else 1 + x.size)
    for steps in range(marks[-1] if logp > -np.inf else 0):
        if shared.evaluations[0] > stop:
            break
        if steps == marks[filled]:
            _copy(x, path[filled])
            filled += 1
        if _is_known(x, logp, peaks):
            return AT_KNOWN_PEAK, filled
        _direction(gradient, widths, pairs, count, direction)
        slope = _dot(gradient, direction)
        if not count and slope > FIRST_STEP**2:
            shrink = FIRST_STEP / math.sqrt(slope)
            _add(direction, direction, shrink - 1, direction)
            slope *= shrink
        found = logp
        if slope > CONVERGED:
            found = _line_search(target, shared, x, logp, slope, widths, work)
        stalled = not found > logp + CONVERGED
        if found > logp:
            _add(work[3], work[1], -1.0, x)
            _add(work[4], gradient, -1.0, work[2])
            count += _learn(work[3], work[4], widths, pairs[count % MEMORY])
            _copy(work[1], x)
            _copy(work[2], gradient)
            logp = found
        if (steps + 1) % STALL_STEPS == 0:
            slow = STALL_GAIN < logp - earlier < (x.size - FEW_SLOTS) / 5
            if slow and not (stalled or shared.thorough):
                break  # with many slots, chance alone changes the density by more
            stalled, earlier = stalled or logp < earlier + STALL_GAIN, logp
        if stalled:  # at the top, or misled by the widths: measure them and start afresh
            if logp < at_restart + STALL_GAIN:
                return AT_PEAK, filled
            _measure(target, shared, x, widths)
            count, at_restart = 0, logp
    return RISING, filled


@jit(inner=True)
def _weigh(
    target: Target, shared: Shared, first_widths: Array, path: Array, peak: bool, work: Array
) -> tuple[bool, float, float]:
    """Whether a climb's useful end is a peak, and its log mass and log density.

    The first two rows of `work` hold the climb's end and widths. They get those of the useful end,
    and the third gets its entry.
    """
    x, widths, entry, other_widths, gradient = work[0], work[1], work[2], work[3], work[4]
    log_mass = _measure(target, shared, x, widths)
    logp = _evaluate(target, shared, x, widths, gradient)
    # A climb into the neck of a funnel passes the mass on its way, so look back along the path.
    noise, top, at_top, before = 2 + math.sqrt(x.size), logp, log_mass, len(path)
    for k in range(len(path) - 1, -1, -1):
        height = _evaluate(target, shared, path[k], widths, gradient)
        if height < top - noise:
            _copy(first_widths, other_widths)
            other_mass = _measure(target, shared, path[k], other_widths)
            _add(entry, path[k], 0.5, other_widths)  # widths that were never pinned down fail here
            aside = _evaluate(target, shared, entry, widths, gradient)
            if aside > height - SLACK * x.size - 10 and other_mass > max(at_top + noise, log_mass):
                _copy(path[k], x)
                _copy(other_widths, widths)
                peak, logp, log_mass, before = False, height, other_mass, k
    # A long climb may have slid far along a ridge since it came within a sampler's reach.
    _copy(x, entry)
    for k in range(-1 if peak and before < QUICK else before - 1, -1, -1):
        if not _evaluate(target, shared, path[k], widths, gradient) > logp - _reach(x.size):
            break
        _copy(path[k], entry)
    return peak, log_mass, logp


@jit
def climb(
    target: Target,
    shared: Shared,
    peaks: Peaks,
    starts: Array,
    anchor: Array,
    stop: int,
    marks: Array,
    path: Array,
    work: Array,
    weigh: bool,
) -> tuple[int, int, bool, float, float]:
    """The one way in from Python, since each takes milliseconds to load.

    Results go to `path` and `work`: Numba turns Ctrl-C into a SystemError if it returns an array.
    """
    x, widths, gradient = work[0], work[1], work[4]
    floor = _evaluate(target, shared, anchor[0], anchor[1], gradient) - HOPELESS
    used, end, filled = 0, AT_KNOWN_PEAK, 0
    while (
        end == AT_KNOWN_PEAK and used < len(starts) and (not used or shared.evaluations[0] < stop)
    ):
        _copy(starts[used], x)
        _copy(anchor[1], widths)
        for _ in range(20 * weigh):
            if _evaluate(target, shared, x, widths, gradient) > floor:
                break
            for i in range(x.size):
                x[i] = anchor[0, i] + 0.25 * (x[i] - anchor[0, i]) if widths[i] else anchor[0, i]
        end, filled = _ascend(target, shared, peaks, x, widths, marks, path)
        used += 1
    if end == AT_KNOWN_PEAK or not weigh:
        return used, filled, False, -np.inf, -np.inf
    peak, log_mass, logp = _weigh(target, shared, anchor[1], path[:filled], end == AT_PEAK, work)
    return used, filled, peak, log_mass, logp
