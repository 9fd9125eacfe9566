"""The metric, as a map from whitened coordinates, in which the mass matrix is the identity.

A whitened offset y stands for the position

    x = warp(origin + scale * (y + sum of stretch[j] (u[j] . y) u[j])),

for orthonormal directions u. So the inverse mass matrix is diagonal plus low rank.
"""

import math
from typing import Any, NamedTuple

import ppl
from ppl.graph import Array
from ppl.native import lanes
from ppl_samplers.nuts.vectors import add_scaled, dot
from ppl_samplers.nuts.warp import unwarp, warp


class Metric(NamedTuple):
    origin: Array
    scale: Array
    stretch: Array
    directions: Array  # as rows
    warps: Array  # records of `warp.WARP`
    scratch: Array


@ppl.jit(allocate=False, inner=True)
def _stretch(metric: Metric, vector: Array, out: Array) -> None:
    """Four directions at a time, so that their sums do not wait for each other."""
    rows, rank = metric.directions, len(metric.directions)
    for j in range(0, rank - 3, 4):
        a, b, c, d = rows[j], rows[j + 1], rows[j + 2], rows[j + 3]
        p = q = r = s = lanes.spread(0.0)
        for i in range(0, vector.size, lanes.LANES):
            x = lanes.load(vector, i)
            p, q = p + x * lanes.load(a, i), q + x * lanes.load(b, i)
            r, s = r + x * lanes.load(c, i), s + x * lanes.load(d, i)
        p, q = _along(metric, j, p), _along(metric, j + 1, q)
        r, s = _along(metric, j + 2, r), _along(metric, j + 3, s)
        for i in range(0, vector.size, lanes.LANES):
            x = lanes.load(out if j else vector, i) + p * lanes.load(a, i) + q * lanes.load(b, i)
            lanes.store(out, i, x + r * lanes.load(c, i) + s * lanes.load(d, i))
    for j in range(rank - rank % 4, rank):
        add_scaled(out, out if j else vector, metric.stretch[j] * dot(rows[j], vector), rows[j])


@ppl.jit(allocate=False, inner=True)
def _along(metric: Metric, j: int, products: Any) -> Any:
    return lanes.spread(metric.stretch[j] * lanes.total(products))


@ppl.jit(allocate=False, inner=True)
def set_origin(metric: Metric, position: Array) -> float:
    """Measure offsets from this position. Returns the log Jacobian there."""
    lanes.copy(position, metric.origin)
    log_jacobian = 0.0
    for j in range(len(metric.warps)):
        each = metric.warps[j]
        slot = int(each.slot)
        metric.origin[slot] = unwarp(each, position[slot])
        warp(each, metric.origin[slot])
        log_jacobian += math.log(each.slope)
    return log_jacobian


@ppl.jit(allocate=False, inner=True)
def unwhiten(metric: Metric, offset: Array, position: Array) -> float:
    """Write the position at an offset. Returns the log Jacobian, up to a constant."""
    _stretch(metric, offset, metric.scratch)
    stretched = metric.scratch if len(metric.directions) else offset
    for i in range(0, position.size, lanes.LANES):
        move = lanes.load(metric.scale, i) * lanes.load(stretched, i)
        lanes.store(position, i, lanes.load(metric.origin, i) + move)
    log_jacobian = 0.0
    for j in range(len(metric.warps)):
        each = metric.warps[j]
        slot = int(each.slot)
        position[slot] = warp(each, position[slot])
        log_jacobian += math.log(each.slope)
    return log_jacobian


@ppl.jit(allocate=False, inner=True)
def whiten(metric: Metric, gradient: Array, force: Array) -> None:
    """Write the gradient in whitened coordinates, given that at the latest position."""
    scaled = metric.scratch if len(metric.directions) else force
    for i in range(0, force.size, lanes.LANES):
        lanes.store(scaled, i, lanes.load(metric.scale, i) * lanes.load(gradient, i))
    for j in range(len(metric.warps)):
        each = metric.warps[j]
        slot = int(each.slot)
        scaled[slot] = metric.scale[slot] * (gradient[slot] * each.slope + each.log_slope_gradient)
    _stretch(metric, scaled, force)
