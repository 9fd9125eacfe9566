"""A transition, and what is learned from it during warm-up.

The centring and the metric are fitted again and again to the latest half of the draws, ever more
rarely. The last part of warm-up tunes only the step size. After that nothing changes.
"""

import math

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.nuts import state as s
from ppl_samplers.nuts.centring import recentre
from ppl_samplers.nuts.metric import fit
from ppl_samplers.nuts.state import copy
from ppl_samplers.nuts.tree import GRADIENT, transition

FIRST_FIT, GROWTH, LAST_FIT = 5, 1.45, 0.8  # draws; a ratio; a share of warm-up


@ppl.jit(allocate=False)
def arrive(target: ppl.Target, x: Array, state: Array, rows: Array) -> None:
    """Note the density and gradient at x."""
    state[s.LOGP] = target.logp_and_grad(x, rows[int(state[s.WORK]) + GRADIENT])


@ppl.jit
def refit(
    target: ppl.Target, x: Array, state: Array, rows: Array, centring: Array, slots: Array
) -> None:
    done, capacity = int(state[s.COUNT]), int(state[s.CAPACITY])
    count = min(max(done // 2, min(done, FIRST_FIT)), capacity)
    draws, gradients = np.empty((count, x.size)), np.empty((count, x.size))
    for t in range(count):
        row = int(state[s.WINDOW]) + 2 * ((done - count + t) % capacity)
        copy(rows[row], draws[t])
        copy(rows[row + 1], gradients[t])
    if state[s.LEARN_CENTRING] and count:
        recentre(target, state, centring, slots, x, draws, gradients)
        for t in range(count):
            row = int(state[s.WINDOW]) + 2 * ((done - count + t) % capacity)
            copy(draws[t], rows[row])
            copy(gradients[t], rows[row + 1])
        arrive(target, x, state, rows)
    if state[s.WANTED_RANK] != s.FROZEN and count:
        fit(state, rows, draws, gradients)
    elif state[s.WANTED_RANK] != s.FROZEN:  # a first guess, from the one gradient that there is
        for i in range(x.size):
            slope = abs(rows[int(state[s.WORK]) + GRADIENT, i])
            rows[s.SCALE, i] = 1 / math.sqrt(min(max(slope, 1e-2), 1e20))
    last, following = int(LAST_FIT * state[s.TUNE]), max(done + FIRST_FIT, int(done * GROWTH))
    state[s.NEXT_FIT] = -1 if done >= last else last if following * 1.2 > last else following
    state[s.SINCE_FIT] = state[s.LOG_STEP_SUM] = state[s.WEIGHT_SUM] = 0


@ppl.jit(allocate=False)
def tune(target: ppl.Target, x: Array, state: Array, rows: Array, rng: np.random.Generator) -> None:
    """One warm-up transition. Trees are kept short while the metric is still poor."""
    done = int(state[s.COUNT])
    if state[s.SINCE_FIT] == 0 and state[s.LEARN_STEP]:
        # A new metric can change the step size a lot: try single steps, doubling or halving.
        factor = 0.0
        for _ in range(100):
            transition(target, x, state, rows, rng, 1)
            state[s.LEAPFROGS] += 1
            wanted = 2.0 if state[s.ACCEPT] > 0.9 else 0.5 if state[s.ACCEPT] < 0.3 else 1.0
            if wanted == 1 or wanted * factor == 1:
                state[s.STEP] *= min(wanted, 1.0)
                break
            state[s.STEP], factor = state[s.STEP] * wanted, wanted
    transition(
        target,
        x,
        state,
        rows,
        rng,
        min(int(state[s.MAX_DEPTH]), 4 + int(24 * done / state[s.TUNE])),
    )

    row = int(state[s.WINDOW]) + 2 * (done % int(state[s.CAPACITY]))
    copy(x, rows[row])
    copy(rows[int(state[s.WORK]) + GRADIENT], rows[row + 1])
    state[s.COUNT] += 1
    state[s.SINCE_FIT] += 1
    state[s.LEAPFROGS] += state[s.STEPS]
    if state[s.LEARN_STEP]:  # Robbins-Monro on the log step, ending with its weighted average
        error = state[s.ACCEPT] - state[s.TARGET_ACCEPT]
        state[s.STEP] *= math.exp(2 * error / (state[s.SINCE_FIT] + 2) ** 0.6)
        state[s.LOG_STEP_SUM] += state[s.SINCE_FIT] * math.log(state[s.STEP])
        state[s.WEIGHT_SUM] += state[s.SINCE_FIT]
        if state[s.COUNT] == state[s.TUNE]:
            state[s.STEP] = math.exp(state[s.LOG_STEP_SUM] / state[s.WEIGHT_SUM])
