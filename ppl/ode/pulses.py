"""Tell whether a step could hide a smooth pulse, from the functions of time in a right-hand side.

Error control sees f only at a step's stages. Sums and products of what those resolve are resolved
too, so a pulse needs a function that does all its changing in one place, as `expit` does near 0.
A step must resolve the argument of each such function: move it by little for its distance from
that place, or else move it steadily and stay well away.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.graph import Expr, const, dependants, ops, substitute, total, walk
from ppl.graph.arrays import add_all
from ppl.ode.jumps import is_constant, speed_of, switch_of

REACH = 2.0  # times its distance. To clear a Gaussian peak in one step takes 4
FAR = 40.0  # widths from the place, where an exponential tail is lost in rounding
STEADY = 3.0  # a cubic is monotone if no end's slope is more times the mean (Fritsch and Carlson)

_TRANSITIONS = (
    *(ops.exp, ops.expm1, ops.expit, ops.softplus, ops.cosh, ops.sinh, ops.tanh, ops.arctan),
    *(ops.erf, ops.erfc, ops.erfcx, ops.ndtr, ops.log_ndtr, ops.i0e, ops.i1e),
)
_POLES = {ops.divide: 1, ops.log: 0, ops.log2: 0, ops.log10: 0, ops.power: 0}  # by argument


def unresolved(t: Expr, h: Expr, y: Expr, rate: Expr) -> Expr | None:
    """How many arguments a step of length h leaves unresolved, or None if no step can leave any."""
    of_time, of_state = dependants([rate], [t]), dependants([rate], [y])
    watched = dict[Expr, float]()
    for node in (node for node in walk([rate]) if node in of_time):
        watched |= {x: width for x, width in _places(node) if x in of_time or width}
        for x, *levels in () if node in of_state else switch_of(node):
            watched |= {x - level: 0.0 for level in levels if x - level not in watched}
    counts = []
    for x, width in watched.items():
        with suppress(ModelError):  # a black box with no gradient
            speed = speed_of(x, {t: 1.0})
            # A straight line cannot turn back, and `jumps` steps to where it switches.
            if not is_constant(speed if width == 0 else x, t):
                counts.append(total(_is_unresolved(x, speed, width, t, h)))
    # The ends of a step say nothing of an argument that swings to and fro between them.
    waves = (x for x in walk(watched) if x.op in (ops.sin, ops.cos, ops.tan) and x in of_time)
    for angle in dict.fromkeys(wave.args[0] for wave in waves):
        counts.append(total(abs(substitute([angle], {t: t + h})[0] - angle) > REACH))
    return add_all(counts) if counts else None


def _places(node: Expr) -> Iterator[tuple[Expr, float]]:
    """What is 0 where the node does its changing, and that place's width: 1, or 0 at a pole."""
    if node.op in _TRANSITIONS:
        yield node.args[0], 1.0
    elif node.op is ops.logaddexp:
        yield node.args[0] - node.args[1], 1.0
    elif node.op in (ops.power, ops.whole_power):
        yield node.args[1] * ops.log(abs(node.args[0])), 1.0
    if node.op in _POLES or node.op is ops.log1p:
        x = const(1.0) + node.args[0] if node.op is ops.log1p else node.args[_POLES[node.op]]
        yield x, 0.0
        if x.op is ops.add:  # as in a Hill function, which turns where one term overtakes the other
            yield ops.log(abs(x.args[0] / x.args[1])), 1.0


def _is_unresolved(x: Expr, speed: Expr, width: float, t: Expr, h: Expr) -> Any:
    """Comparisons with NaN are false, so what is undefined or has overflowed holds no step back."""
    speed = ops.where(abs(speed) < np.inf, speed, np.nan)
    later, later_speed = substitute([x, speed], {t: t + h})
    distance, moves = np.minimum(abs(x), abs(later)), [later - x, h * speed, h * later_speed]
    fast = sum(abs(move) > REACH * (distance + width) for move in moves) > 0
    may_turn = _may_turn(*moves)
    if width == 0:  # a denominator is often an exponential, which is steady only in logs
        may_turn &= _may_turn(ops.log(later / x), moves[1] / x, moves[2] / later) & (distance > 0)
    return fast & (may_turn | (x * later < 0) | (distance < FAR * width))


def _may_turn(change: Expr, *tangents: Expr) -> Any:
    return sum((x * change < 0) | (abs(x) > STEADY * abs(change)) for x in tangents) > 0
