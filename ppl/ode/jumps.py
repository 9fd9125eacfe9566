"""Find where a right-hand side is about to jump, from the comparisons and roundings in its graph.

Each of those is a *switch*: a smooth quantity, and a level at which it changes the result. The
wait until it gets there is its distance over its speed, which is exact for one that is linear in
time, and otherwise a step of Newton's method.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.graph import Expr, const, dependants, gradient, ops, substitute, total, walk
from ppl.graph.arrays import add_all, broadcast, largest
from ppl.graph.gradient import pull_back
from ppl.graph.loops.body import fresh

BLUR = 1e-13  # rounding hides which side of a jump we are on, within this share of its time
SHORT = 0.99  # of a Newton step, so that it closes in from one side

_COMPARISONS = (ops.less, ops.less_equal)
_ROUNDINGS = (ops.floor, ops.ceil, ops.position, ops.rint)
_CORNERS = (ops.maximum, ops.minimum, ops.absolute)
_FLAT = (*_COMPARISONS, *_ROUNDINGS, ops.sign, ops.equal, ops.not_equal)


def next_jump(t: Expr, y: Expr, rate: Expr) -> tuple[Expr, ...]:
    """Four times from now, or none if the rate has no switches. They are infinite if none is ahead.

    They are the wait for the next jump, whose gradient is that of the jump's time; the longest
    step that stops short of it; the wait until it is within rounding; and a step that is past it.
    """
    varying, of_state, found = dependants([rate], [t, y]), dependants([rate], [y]), []
    for node in walk([rate]):
        # A corner in time may be a pulse, which a step could miss. Error control finds the others.
        if node not in varying or (node.op in _CORNERS and node in of_state):
            continue
        for x, below, above in switch_of(node):
            gap = x - below
            speed = ops.fixed(speed_of(gap, {t: 1.0, y: rate}))
            if speed.value is not None and not speed.value.any():
                continue
            level = ops.where(speed > 0, above, below)
            wait = (level - x) / speed
            size = np.minimum((abs(x) + abs(level)) / abs(speed), 1e4 * (1 + abs(t)))
            blur = BLUR * (abs(t) + wait + size) + 1e-200
            share = 1.0 if node not in of_state and is_constant(speed, t) else SHORT
            ahead = (wait >= 0) & (wait < np.inf)
            times = wait, share * wait - blur, wait - 3 * blur, wait + blur
            found.append([-largest(ops.where(ahead, -time, -np.inf)) for time in times])
    return tuple(-largest(-np.stack(each)) for each in zip(*found, strict=True))  # type: ignore[arg-type]


def switch_of(node: Expr) -> Iterator[tuple[Expr, Expr, Expr]]:
    """The node's switch, if it has one, and the levels that it meets going down and going up."""
    if node.op in (ops.sign, ops.absolute):
        yield node.args[0], const(0.0), const(0.0)
    elif node.op in (*_COMPARISONS, *_CORNERS):
        yield node.args[0], node.args[1], node.args[1]
    elif node.op in (*_ROUNDINGS, ops.fmod):
        x = node.args[0] / node.args[1] if node.op is ops.fmod else node.args[0]
        x = x + 0.5 * (node.op is ops.rint)
        yield x, ops.floor(x), ops.ceil(x)


def speed_of(x: Expr, rates: dict[Expr, Any]) -> Expr:
    """dx/dt, from its inputs'. A reverse pass is linear in its seed, so a second transposes it."""
    seed = fresh(x.shape)
    adjoints = pull_back([(x, seed)], list(rates), masked=True)
    along = add_all(map(total, map(ops.times, adjoints, rates.values())))
    return substitute(gradient(along, [seed]), {seed: broadcast(1.0, x.shape)})[0]


def is_constant(x: Expr, t: Expr) -> bool:
    """Whether x changes with time only by jumping."""
    return t not in set(walk([x], below=lambda node: () if node.op in _FLAT else node.args))
