"""Native code for `chains`: the forward-backward algorithm (Rabiner 1989). It loads Numba.

The filter multiplies plain weights, and rescales them now and then. If a state's weight falls so
low that it may have lost digits, the same steps run again on logs.
"""

import math
from typing import Any

from numba import carray

from ppl.caching import jit
from ppl.graph.functions.routines import routine

LEAST = 1e-80  # above this, the floor under the weights has changed no digit
LOW, HIGH = 1e-20, 1e3  # a filter is rescaled when its largest weight leaves this range
LINK, REPEATS = range(2)  # the matrix into each step, and how often the step before counts


@jit(allocate=False, inner=True)
def _filter(own: Any, links: Any, which: Any, work: Any, logs: bool) -> float:
    """The log total, or NaN if it needs logs. `work` gets the weights around each link."""
    states, steps = own.shape
    before, after, total = work[0], work[1], 0.0
    nothing, one = (-math.inf, 0.0) if logs else (0.0, 1.0)
    for k in range(states):
        before[0, k] = nothing if k else one
    for t in range(steps + 1):
        link, top, doubtful = int(which[t, LINK]), nothing, False
        for j in range(states):
            x = nothing
            for k in range(states):
                if logs:
                    x = _log_add(x, before[t, k] + links[link, k, j])
                else:
                    x += before[t, k] * links[link, k, j]
            after[t, j], top = x, max(top, x)
            doubtful |= 0 < x < LEAST
        if doubtful and not logs:
            return math.nan
        if top == nothing:
            return -math.inf
        scale = one
        if logs or not LOW < top < HIGH or link == len(links) - 1:
            scale = -top if logs else 1 / top
            total += which[t, REPEATS] * (top if logs else math.log(top))
        for j in range(states if t < steps else 0):
            x = after[t, j]
            before[t + 1, j] = x + scale + own[j, t] if logs else x * scale * own[j, t]
    return total


@jit(allocate=False, inner=True)
def _log_add(a: float, b: float) -> float:
    return a if b == -math.inf else max(a, b) + math.log1p(math.exp(-abs(a - b)))


@jit(allocate=False, inner=True)
def _smooth(links: Any, which: Any, work: Any, out: Any, logs: bool) -> None:
    """Each state's chance and each pair's. Those at one step take the place of its weights."""
    before, after = work[0], work[1]
    steps, states = len(which) - 1, links.shape[1]
    singles, pairs = out[1 : 1 + states * steps], out[1 + states * steps :]
    for t in range(steps, -1, -1):
        link = int(which[t, LINK])
        for j in range(states):
            chance = 0.0
            if t < steps:
                chance = singles[j * steps + t] = before[t + 1, j]
            if link == len(links) - 1:  # a series ends before this step
                chance = which[t, REPEATS] / states
            if logs:
                after[t, j] = math.log(chance) - after[t, j] if chance > 0 else -math.inf
            else:
                after[t, j] = chance / after[t, j] if chance > 0 else 0.0
        for k in range(states):
            weight, chance = before[t, k], 0.0
            for j in range(states):
                if logs:
                    both = math.exp(weight + links[link, k, j] + after[t, j])
                else:
                    both = weight * links[link, k, j] * after[t, j]
                pairs[(link * states + k) * states + j] += both
                chance += both
            before[t, k] = chance


@jit(allocate=False)
def forward_backward(
    log_own: Any, log_links: Any, own: Any, links: Any, which: Any, out: Any, work: Any
) -> None:
    """The log total, then the chance of each state at each step, then that of each pair."""
    out[:] = 0.0
    out[0] = _filter(own, links, which, work, False)
    if out[0] > -math.inf:
        _smooth(links, which, work, out, False)
    elif math.isnan(out[0]):
        out[0] = _filter(log_own, log_links, which, work, True)
        if out[0] > -math.inf:
            _smooth(log_links, which, work, out, True)


@jit(allocate=False)
def sample_path(
    log_own: Any, log_links: Any, own: Any, links: Any, which: Any, u: Any, out: Any, work: Any
) -> None:
    """Each state given the next, from the last to the first."""
    logs = math.isnan(_filter(own, links, which, work, False))
    if logs:
        _filter(log_own, log_links, which, work, True)
    before, after, state = work[0], work[1], 0
    for t in range(len(out), 0, -1):
        link, following, left = int(which[t, LINK]), state, u[t - 1]
        for k in range(len(own)):
            if logs:
                chance = math.exp(
                    before[t, k] + log_links[link, k, following] - after[t, following]
                )
            else:
                chance = before[t, k] * links[link, k, following] / after[t, following]
            if chance > 0 and left >= 0:
                state, left = k, left - chance
        out[t - 1] = state


@jit
def _arrays(buffers: Any, sizes: Any) -> tuple[Any, Any, Any, Any, Any]:
    own, links = (sizes[0], sizes[1]), (sizes[2], sizes[0], sizes[0])
    logs = carray(buffers[0], own), carray(buffers[1], links)
    return (
        *logs,
        carray(buffers[2], own),
        carray(buffers[3], links),
        carray(buffers[4], (own[1] + 1, 2)),
    )


@routine
def forward_backward_routine(buffers: Any, sizes: Any) -> None:
    states, steps, count = sizes[0], sizes[1], sizes[2]
    out = carray(buffers[5], 1 + states * (steps + count * states))
    forward_backward(*_arrays(buffers, sizes), out, carray(buffers[6], (2, steps + 1, states)))


@routine
def sample_path_routine(buffers: Any, sizes: Any) -> None:
    states, steps = sizes[0], sizes[1]
    u, out = carray(buffers[5], steps), carray(buffers[6], steps)
    sample_path(*_arrays(buffers, sizes), u, out, carray(buffers[7], (2, steps + 1, states)))
