"""What is learned during warm-up, and when.

The centring, warps and metric are fitted again and again to the latest half of the draws, ever more
rarely. The last part of warm-up tunes only the step size. After that nothing changes.
"""

import math

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.nuts import state as s
from ppl_samplers.nuts.climb import ROUND, climb
from ppl_samplers.nuts.lanes import copy
from ppl_samplers.nuts.metric import fit
from ppl_samplers.nuts.tree import GAIN, GRADIENT, PULL
from ppl_samplers.nuts.warp import fit_warps

# The gap between fits is at least 5 draws, and at least this share of the draws so far.
FIRST_FIT, GROWTH = 5, 0.6
CLIMB_UNTIL, LAST_FIT = 0.4, 0.8  # shares of warm-up


@ppl.jit(allocate=False, inner=True)
def arrive(target: ppl.Target, x: Array, state: Array, rows: Array) -> None:
    """Ready the tree's rows for x and the metric, and note the density."""
    work = rows[int(state[s.WORK]) :]
    for i in range(x.size):
        work[GAIN, i], work[PULL, i] = rows[s.SCALE, i], 0.0
    state[s.LOGP] = target.logp_and_grad(x, work[GRADIENT][: x.size])


def adapt(target: ppl.Target, x: Array, state: Array, rows: Array) -> None:
    """Fit the target's coordinates, and carry x and the recent draws over to them."""
    done, capacity = int(state[s.COUNT]), int(state[s.CAPACITY])
    age = done - int(state[s.FIRST])
    count = min(max(age // 2, min(age, FIRST_FIT)), capacity)
    at = int(state[s.WINDOW]) + 2 * (np.arange(done - count, done) % capacity)
    draws = target.adapt(rows[at, : x.size])
    x[:] = draws[-1]
    rows[at, : x.size], rows[at + 1, : x.size] = draws, target.logp_and_grad(draws)[1]


@ppl.jit(inline=True)
def refit(target: ppl.Target, x: Array, state: Array, rows: Array) -> None:
    """Climb if far away, fit the centring, the warps and the metric, and plan the next fit."""
    done, capacity = int(state[s.COUNT]), int(state[s.CAPACITY])
    learn_metric = state[s.WANTED_RANK] != s.FROZEN
    if done < CLIMB_UNTIL * state[s.TUNE] and learn_metric:
        rounds, _ = climb(target, x, rows[s.SCALE])
        state[s.EXTRA] += 1 + rounds * ROUND
        if rounds > 1:  # what came before no longer applies
            state[s.FIRST], state[s.RANK], state[s.WARPS] = done, 0, 0
    age = done - int(state[s.FIRST])
    count = min(max(age // 2, min(age, FIRST_FIT)), capacity)
    draws, gradients = np.empty((count, x.size)), np.empty((count, x.size))
    for t in range(count):
        row = int(state[s.WINDOW]) + 2 * ((done - count + t) % capacity)
        copy(rows[row], draws[t])
        copy(rows[row + 1], gradients[t])
    last, following = int(LAST_FIT * state[s.TUNE]), done + max(FIRST_FIT, int(age * GROWTH))
    state[s.NEXT_FIT] = -1 if done >= last else last if following * 1.2 > last else following
    if learn_metric and count:
        state[s.WARPS] = fit_warps(rows, draws, gradients, np.empty((count, 2)))
        fit(state, rows, draws, gradients)
    arrive(target, x, state, rows)
    state[s.SINCE_FIT] = state[s.LOG_STEP_SUM] = state[s.WEIGHT_SUM] = state[s.FACTOR] = 0
    state[s.SEARCHES], state[s.USUAL_DEPTH] = 100 * state[s.LEARN_STEP], 0


@ppl.jit(allocate=False, inner=True)
def depth_limit(state: Array) -> int:
    """Trees are kept short while the metric is still poor, and single while the step is sought."""
    if state[s.COUNT] >= state[s.TUNE]:
        return int(state[s.MAX_DEPTH])
    growing = int(min(state[s.MAX_DEPTH], 4 + 24 * state[s.COUNT] / state[s.TUNE]))
    return 1 if state[s.SEARCHES] else growing


@ppl.jit(allocate=False, inner=True)
def search(state: Array) -> None:
    """After a single step, double or halve its size, until that overshoots."""
    factor = 2.0 if state[s.ACCEPT] > 0.9 else 0.5 if state[s.ACCEPT] < 0.3 else 1.0
    state[s.EXTRA] += 1
    found = factor == 1 or factor * state[s.FACTOR] == 1
    state[s.STEP] *= min(factor, 1.0) if found else factor
    state[s.SEARCHES], state[s.FACTOR] = 0 if found else state[s.SEARCHES] - 1, factor


@ppl.jit(allocate=False, inner=True)
def learn(x: Array, state: Array, rows: Array) -> None:
    """Take in one warm-up draw."""
    row = int(state[s.WINDOW] + 2 * (state[s.COUNT] % state[s.CAPACITY]))
    copy(x, rows[row])
    copy(rows[int(state[s.WORK]) + GRADIENT], rows[row + 1])
    state[s.COUNT] += 1
    state[s.SINCE_FIT] += 1
    state[s.STEPS], state[s.EXTRA] = state[s.STEPS] + state[s.EXTRA], 0
    state[s.USUAL_DEPTH] += (state[s.DEPTH] - state[s.USUAL_DEPTH]) / state[s.SINCE_FIT]
    state[s.LEAPFROGS] += state[s.STEPS]
    if state[s.LEARN_STEP]:  # Robbins-Monro on the log step, ending with its weighted average
        # Where curvature varies, smaller steps avoid divergences. Two signs of that are a prior
        # scale that ranges widely, and divergences once the metric and the step have settled.
        if state[s.COUNT] > CLIMB_UNTIL * state[s.TUNE] and state[s.SINCE_FIT] > 15:
            state[s.DIVERGENCES] += state[s.DIVERGED]
        rejection = 0.2 - min(max(state[s.SCALE_RANGE] - 0.25, 0.0) * 0.25, 0.06)
        rejection = max(rejection / (1 + 200 * state[s.DIVERGENCES] / state[s.TUNE]), 0.04)
        error = state[s.ACCEPT] - (state[s.TARGET_ACCEPT] or 1 - rejection)
        state[s.STEP] *= math.exp(2 * error / (state[s.SINCE_FIT] + 2) ** 0.6)
        state[s.LOG_STEP_SUM] += state[s.SINCE_FIT] * math.log(state[s.STEP])
        state[s.WEIGHT_SUM] += state[s.SINCE_FIT]
        if state[s.COUNT] == state[s.TUNE]:
            state[s.STEP] = math.exp(state[s.LOG_STEP_SUM] / state[s.WEIGHT_SUM])
