"""What is learned during warm-up, and when.

The metric is fitted to the latest half of the draws each time that their number doubles. The step
size is sought afresh after each fit, and tuned after each draw. After warm-up nothing changes.
"""

import math
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array
from ppl.native import lanes
from ppl_samplers.nuts.fitting import fit_directions, fit_scale
from ppl_samplers.nuts.integrator import System, leapfrog, point
from ppl_samplers.nuts.state import FIXED, State, system_of
from ppl_samplers.nuts.tree import CANDIDATE, DRAW, launch
from ppl_samplers.nuts.warp import fit_warps

FIRST_FIT = 5  # with their gradients, so few draws already give a fair diagonal
LAST_FIT = 0.8  # the share of warm-up after which only the step size is tuned, as about in Stan
NEAR_LAST = 0.8  # a fit that is this far on towards the last would soon be replaced by it
FIRST_DEPTH, DEPTH_GROWTH = 4, 24  # long trees are wasted on a poor metric; 10 at a quarter
SMALLEST_STEP_SIZE = 1e-12  # smaller steps are lost to rounding, and the chain could not recover
LARGEST_EXACT_STEP = 1.2  # three make half an orbit, so longer ones would spare no gradient
QUARTER_ORBIT = 2.0  # for a single number, whose trees often end after one step
WHITENING_DRAWS = 20  # a metric from so many makes the curvature about 1
SMALL_ERROR, LARGE_ERROR = 0.1, 1.2  # in one step's energy, for acceptances of 0.9 and 0.3
GAIN, GAIN_DELAY, GAIN_DECAY = 2.0, 2, 0.6  # of Robbins-Monro; a decay in (0.5, 1) suits averaging


@ppl.jit(allocate=False, inner=True)
def window(state: State) -> tuple[int, int]:
    """The first of the draws to fit to, and their number."""
    header = state.header[0]
    done, held = int(header.iteration), int(header.iteration - header.first_held)
    count = min(max(done // 2, FIRST_FIT), held, len(state.draws))
    return done - count, count


@ppl.jit(inline=True)
def refit(target: ppl.Target, state: State, rng: np.random.Generator) -> None:
    """Fit the metric, find a step size, and plan the next fit."""
    header = state.header[0]
    _plan_next_fit(header)
    if header.wanted_rank != FIXED:
        _fit_metric(state)
    if header.learn_step_size:
        _find_step_size(system_of(target, state), state.points, rng)


@ppl.jit(inner=True)
def _fit_metric(state: State) -> None:
    header, metric, (size, dim) = state.header[0], state.metric, state.draws.shape
    first, count = window(state)
    if count:
        draws, gradients = np.empty((count, dim)), np.empty((count, dim))
        for t in range(count):
            lanes.copy(state.draws[(first + t) % size], draws[t])
            lanes.copy(state.gradients[(first + t) % size], gradients[t])
        header.warp_count = fit_warps(metric.warps, draws, gradients)
        varied = fit_scale(metric.scale, draws, gradients)
        header.metric_rank = fit_directions(header, metric, draws, gradients) if varied else 0
        header.curvature = varied and count >= WHITENING_DRAWS and header.learn_step_size


@ppl.jit(allocate=False, inner=True)
def _plan_next_fit(header: Any) -> None:
    """After the last comes -1."""
    last = int(LAST_FIT * header.tune)
    header.last_fit, header.next_fit = header.iteration, max(FIRST_FIT, 2 * header.iteration)
    if header.next_fit > NEAR_LAST * last:
        header.next_fit = last if header.iteration < last else -1


@ppl.jit(allocate=False, inner=True)
def _bounded(header: Any, dim: int, step_size: float) -> float:
    largest = LARGEST_EXACT_STEP if dim > 1 else QUARTER_ORBIT
    largest = largest if header.curvature else 1 / SMALLEST_STEP_SIZE
    return min(max(step_size, SMALLEST_STEP_SIZE), largest)


@ppl.jit(inline=True)
def _find_step_size(system: System, rows: Array, rng: np.random.Generator) -> None:
    """Double or halve it until one step's error is moderate (Hoffman and Gelman's algorithm 4)."""
    header, dim, factor = system.stats[0], system.target.dim, 0.0
    start, end = point(rows[DRAW]), point(rows[CANDIDATE])
    launch(system, start, rng)
    while header.step_size == _bounded(header, dim, header.step_size):
        header.unreported_gradients += 1
        leapfrog(system, start, end, header.step_size)
        error = abs(end.energy[0] - start.energy[0])
        previous = factor
        factor = 2.0 if error < SMALL_ERROR else 1.0 if error < LARGE_ERROR else 0.5
        if factor == 1 or previous * factor == 1:
            header.step_size *= min(factor, 1.0)
            break
        header.step_size *= factor
    header.step_size = _bounded(header, dim, header.step_size)


@ppl.jit(allocate=False, inner=True)
def depth_limit(header: Any) -> int:
    if header.iteration >= header.tune:
        return int(header.max_treedepth)
    growing = FIRST_DEPTH + DEPTH_GROWTH * header.iteration / header.tune
    return int(min(header.max_treedepth, growing))


@ppl.jit(allocate=False, inner=True)
def learn(state: State) -> None:
    """Take in one warm-up draw."""
    header, draw = state.header[0], point(state.points[DRAW])
    row = int(header.iteration) % len(state.draws)
    lanes.copy(draw.position, state.draws[row])
    lanes.copy(draw.gradient, state.gradients[row])
    header.iteration += 1
    header.n_steps += header.unreported_gradients
    header.gradients, header.unreported_gradients = header.gradients + header.n_steps, 0
    if header.learn_step_size:
        _tune_step_size(header, state.draws.shape[1])


@ppl.jit(allocate=False, inner=True)
def _tune_step_size(header: Any, dim: int) -> None:
    """Robbins-Monro on the log step size. It ends at its mean, with later draws weighing more."""
    count = header.iteration - header.last_fit
    gain = GAIN / (count + GAIN_DELAY) ** GAIN_DECAY
    factor = math.exp(gain * (header.acceptance_rate - header.target_accept))
    log_step = math.log(_bounded(header, dim, factor * header.step_size))
    header.mean_log_step_size += 2 / (count + 1) * (log_step - header.mean_log_step_size)
    ended = header.iteration == header.tune
    header.step_size = math.exp(header.mean_log_step_size if ended else log_step)
