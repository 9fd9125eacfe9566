"""Native code for `chains`: the forward-backward algorithm (Rabiner 1989). It loads Numba.

The filter multiplies plain weights, and rescales them now and then. If a state's weight falls so
low that it may have lost digits, the same steps run again on logs.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import carray, uintp

from ppl.caching import jit
from ppl.graph.functions.routines import TAYLOR, routine

LOG_FLOOR = -230.0  # no possible weight is less, so that a product of three cannot underflow
SERIES = np.array(TAYLOR[::-1])
LEAST = 1e-80  # above this, the floor under the weights has changed no digit
LOW, HIGH = 1e-20, 1e3  # a filter is rescaled when its largest weight leaves this range
# Of a node. COUNT series pass through it. The link into a series is -1, and a leaf's column too.
PARENT, LINK, COLUMN, COUNT = range(4)
PLACE, FOLLOWING, ONWARD = range(3)  # of a step: its place in a path, the next one's, and its node


class Work(NamedTuple):
    """`own` and `links` have scaled weights, and a last row for the log of the scale."""

    log_own: Any
    log_links: Any
    nodes: Any
    steps: Any
    uniforms: Any
    out: Any
    own: Any
    links: Any
    arriving: Any  # at each node, the weight of each state before its own is counted
    leaving: Any  # and after
    chances: Any


def scratch_size(states: int, columns: int, links: int, nodes: int) -> int:
    return (columns + 1) * (states + 1) + (links + 1) * (states**2 + 1) + 3 * nodes * states


@jit(allocate=False, inner=True)
def _scale(log_weights: Any, weights: Any, logs: bool) -> None:
    """Each column over its largest entry. A column of ones comes first, for the column -1."""
    size, columns = log_weights.shape
    tops = weights[size, 1:]
    weights[size] = -math.inf
    for k in range(size):
        for i in range(columns):
            tops[i] = max(tops[i], log_weights[k, i])
    for i in range(columns + 1):
        weights[size, i] = weights[size, i] if abs(weights[size, i]) < math.inf else 0.0
    for k in range(size):
        weights[k, 0], row = 0.0 if logs else 1.0, weights[k, 1:]
        for i in range(columns):
            x = log_weights[k, i] - tops[i]
            row[i] = x if logs else _exp(max(x, LOG_FLOOR)) * (x > -math.inf)


@jit(allocate=False, inner=True)
def _exp(x: float) -> float:
    """As exp(x / 256)^256, for x from the floor to 0. Unlike the C library's, it vectorises."""
    y = 0.0
    for k in range(len(SERIES)):
        y = y * (x / 256) + SERIES[k]
    for _ in range(8):
        y *= y
    return y


@jit(allocate=False, inner=True)
def _node(nodes: Any, n: int) -> tuple[Any, Any, Any]:
    """Its parent, and its columns of `links` and `own`."""
    parent, link, column = int(nodes[n, PARENT]), int(nodes[n, LINK]), int(nodes[n, COLUMN])
    return uintp(parent), uintp(link + 1), uintp(column + 1)


@jit(allocate=False, inner=True)
def _filter(w: Work, states: int, logs: bool) -> float:
    """The log total, or NaN if it needs logs."""
    _scale(w.log_own, w.own, logs)
    _scale(w.log_links, w.links, logs)
    total = 0.0
    nothing, one = (-math.inf, 0.0) if logs else (0.0, 1.0)
    for k in range(states):
        w.leaving[0, k] = nothing if k else one
    for n in range(1, len(w.nodes)):
        (parent, link, column), top, doubtful = _node(w.nodes, n), nothing, False
        for j in range(states):
            x = nothing
            for k in range(states):
                a, b = w.leaving[parent, k], w.links[k * states + j, link]
                x = _log_add(x, a + b) if logs else x + a * b
            w.arriving[n, j], top = x, max(top, x)
            doubtful |= (x > 0) & (x < LEAST)
        if doubtful and not logs:
            return math.nan
        if top == nothing:
            return -math.inf
        scale, shift = one, w.own[states, column] + w.links[states * states, link]
        if logs or not column or not LOW < top < HIGH:
            scale, shift = (-top, shift + top) if logs else (1 / top, shift + math.log(top))
        total += w.nodes[n, COUNT] * shift
        for j in range(states):
            a, b = w.arriving[n, j], w.own[j, column]
            w.leaving[n, j], w.chances[n, j] = a + scale + b if logs else a * scale * b, 0.0
    return total


@jit(allocate=False, inner=True)
def _log_add(a: float, b: float) -> float:
    return a if b == -math.inf else max(a, b) + math.log1p(math.exp(-abs(a - b)))


@jit(allocate=False, inner=True)
def _smooth(w: Work, states: int, logs: bool) -> None:
    """After the total goes the chance of each state in each column, then that of each pair."""
    singles, columns = w.out, w.log_own.shape[1]
    pairs, links = w.out[states * columns :], w.log_links.shape[1]
    for n in range(len(w.nodes) - 1, 0, -1):
        parent, link, column = _node(w.nodes, n)
        for j in range(states):
            chance, whole = (
                w.chances[n, j] if column else w.nodes[n, COUNT] / states,
                w.arriving[n, j],
            )
            if column:
                singles[uintp(j * columns) + column] += chance
            if logs:
                w.chances[n, j] = math.log(chance) - whole if chance > 0 else -math.inf
            else:
                w.chances[n, j] = chance / whole if chance > 0 else 0.0
        for k in range(states if parent else 0):
            a, chance = w.leaving[parent, k], 0.0
            for j in range(states):
                b, c = w.links[k * states + j, link], w.chances[n, j]
                both = math.exp(a + b + c) if logs else a * b * c
                chance += both
                if link:
                    pairs[uintp((k * states + j) * links) + link] += both
            w.chances[parent, k] += chance


@jit(allocate=False, inner=True)
def _sample(w: Work, states: int, logs: bool) -> None:
    """Each state given the next, from the last to the first."""
    steps, uniforms, out = w.steps, w.uniforms, w.out
    for i in range(len(steps)):
        n, following = uintp(int(steps[i, ONWARD])), int(out[uintp(int(steps[i, FOLLOWING]))])
        (parent, link, _), whole = _node(w.nodes, n), w.arriving[n, uintp(following)]
        left, state = uniforms[i] * (1.0 if logs else whole), 0
        for k in range(states):
            a, b = w.leaving[parent, k], w.links[uintp(k * states + following), link]
            weight = math.exp(a + b - whole) if logs else a * b
            state += (k - state) * ((weight > 0) & (left >= 0))
            left -= weight
        out[uintp(int(steps[i, PLACE]))] = state


@jit(allocate=False, inner=True)
def _run(w: Work, states: int, logs: bool) -> float:
    for i in range(len(w.out)):
        w.out[i] = 0.0
    total = _filter(w, states, logs)
    if not len(w.steps):
        w.out[0] = total
    if total > -math.inf and len(w.steps):
        _sample(w, states, logs)
    elif total > -math.inf:
        _smooth(w, states, logs)
    return total


@routine
def forward_backward(buffers: Any, sizes: Any) -> None:
    """The log total and the chances of states and pairs; or given steps and uniforms, a path."""
    states, columns, links, nodes, size, arguments = carray(sizes, 6)
    own, pairs, steps = (columns + 1) * (states + 1), states * states, size * (arguments > 3)
    both = own + (links + 1) * (pairs + 1)
    scratch = carray(buffers[arguments + 1], both + 3 * nodes * states)
    rows = scratch[both:].reshape(3, nodes, states)
    w = Work(
        log_own=carray(buffers[0], (states, columns)),
        log_links=carray(buffers[1], (pairs, links)),
        nodes=carray(buffers[2], (nodes, 4)),
        steps=carray(buffers[3], (steps, 3)),
        uniforms=carray(buffers[4], steps),
        out=carray(buffers[arguments], size),
        own=scratch[:own].reshape(states + 1, columns + 1),
        links=scratch[own:both].reshape(pairs + 1, links + 1),
        arriving=rows[0],
        leaving=rows[1],
        chances=rows[2],
    )
    # Two states, the commonest number, have a copy in which the loops are unrolled.
    if math.isnan(_run(w, 2, False) if states == 2 else _run(w, states, False)):
        _run(w, states, True)
