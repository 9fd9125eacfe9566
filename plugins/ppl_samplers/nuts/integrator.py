"""The leapfrog integrator, which splits a step wherever its energy error would be large.

Under a fitted metric most directions are nearly standard normal. The drift is shortened so that
those keep their energy exactly, and only what is not normal limits the step size.

The splitting is that of WALNUTS (Bou-Rabee, Carpenter, Kleppe and Liu 2025). A step is halved until
the energy stays within a tolerance. That rule depends on where the step starts, so the step counts
only if the rule, applied from its end, would retrace it. Steps then form a reversible map that
keeps volume, as plain leapfrog steps do, and the posterior stays exactly invariant.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import ppl
from ppl.graph import Array
from ppl.native import lanes
from ppl_samplers.nuts.metric import Metric, unwhiten, whiten
from ppl_samplers.nuts.vectors import add_scaled, dot

TOLERANCE = 3.0  # a normal law at the usual step size passes this in all but 1 step of 1,000
MOST_HALVINGS = 8  # a step may be 256 times too long; a jump in the density costs as many gradients
WALL_HALVINGS = 3  # a density that is still zero after this many has a wall, which none will cure
NONE, WALL = -1, -2  # in place of a number of halvings


class Point(NamedTuple):
    """A point in phase space, as views of one row. The last three vectors are whitened."""

    row: Array
    logp: Array  # one number, as is the energy
    energy: Array
    position: Array
    gradient: Array
    offset: Array
    momentum: Array
    force: Array


class System(NamedTuple):
    """The Hamiltonian, and what the integrator needs beside it."""

    target: ppl.Target
    metric: Metric
    stats: Array  # one record, which counts the gradients
    scratch: Array  # a row for a point


@ppl.jit(allocate=False, inner=True)
def row_size(width: int) -> int:
    return lanes.LANES + 5 * width


@ppl.jit(allocate=False, inner=True)
def point(row: Array) -> Point:
    vectors = row[lanes.LANES :]
    n = vectors.size // 5  # slices, as Numba's `reshape` takes as long as a small gradient
    position, gradient, offset = vectors[:n], vectors[n : 2 * n], vectors[2 * n : 3 * n]
    momentum, force = vectors[3 * n : 4 * n], vectors[4 * n :]
    return Point(row, row[:1], row[1:2], position, gradient, offset, momentum, force)


@ppl.jit(allocate=False, inner=True)
def evaluate(target: ppl.Target, at: Point) -> None:
    at.logp[0] = target.logp_and_grad(at.position[: target.dim], at.gradient[: target.dim])


@ppl.jit(allocate=False, inner=True)
def drift(system: System, step: float) -> float:
    """How long the position moves in a step.

    On a normal law of precision c, kicks of a around a drift of b keep p^2 + k c x^2 constant,
    with k = (2a / b)(1 - abc / 2). This b makes k = 1, so such a law adds no energy error.
    """
    return float(step / (1 + system.stats[0].curvature * step**2 / 4))


@ppl.jit(allocate=False, inner=True)
def leapfrog(system: System, start: Point, end: Point, step: float) -> None:
    """One step, from `start` to `end`, which may be the same point."""
    add_scaled(end.momentum, start.momentum, step / 2, start.force)
    add_scaled(end.offset, start.offset, drift(system, step), end.momentum)
    log_jacobian = unwhiten(system.metric, end.offset, end.position)
    evaluate(system.target, end)
    whiten(system.metric, end.gradient, end.force)
    add_scaled(end.momentum, end.momentum, step / 2, end.force)
    end.energy[0] = dot(end.momentum, end.momentum) / 2 - end.logp[0] - log_jacobian
    system.stats[0].n_steps += 1


@ppl.jit(inline=True)
def _split_step(system: System, moving: Point, step: float, halvings: int) -> float:
    """Cover a step by 2^halvings leapfrog steps, or stop where the energy's range is too large.

    Returns that range, which is the same backwards as forwards.
    """
    lowest = highest = moving.energy[0]
    for _ in range(1 << halvings):
        leapfrog(system, moving, moving, step / (1 << halvings))
        if not math.isfinite(moving.energy[0]):
            return math.inf
        lowest, highest = min(lowest, moving.energy[0]), max(highest, moving.energy[0])
        if highest - lowest > TOLERANCE:
            break
    return float(highest - lowest)


@ppl.jit(allocate=False)
def _fewest_halvings(system: System, start: Array, step: float, least: int, most: int) -> int:
    """The first of these that meets the tolerance. Its step's end is left in the scratch row."""
    lanes.compact()
    for halvings in range(least, most + 1):
        lanes.copy(start, system.scratch)
        error = _split_step(system, point(system.scratch), step, halvings)
        if error <= TOLERANCE:
            return halvings
        if error == math.inf and halvings >= WALL_HALVINGS:
            return WALL
    return NONE


@ppl.jit(inline=True)
def refine(system: System, start: Point, end: Point, step: float) -> bool:
    """Redo a plain step that missed the tolerance. Returns whether the new one is reversible.

    Where no halving helps, as at a jump in the density, the plain step stands.
    """
    one: Any = np.int64(1)  # Numba would compile the search anew for each literal
    most = one * MOST_HALVINGS
    halvings = _fewest_halvings(system, start.row, step, one, most)
    if halvings < 0:
        lost = not math.isfinite(end.energy[0])
        return lost or _fewest_halvings(system, end.row, -step, one, most) < 0
    lanes.copy(system.scratch, end.row)
    return _fewest_halvings(system, end.row, -step, one - 1, halvings - 1) == NONE
