"""The metric, as a map from whitened coordinates, in which the mass matrix is the identity.

A whitened offset y stands for the position

    x = warp(origin + scale * (y + sum of stretch[j] (u[j] . y) u[j])),

for orthonormal directions u. So the inverse mass matrix is diagonal plus low rank.
"""

import math
from typing import NamedTuple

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
    for j in range(len(metric.directions)):
        direction = metric.directions[j]
        along = metric.stretch[j] * dot(direction, vector)
        add_scaled(out, out if j else vector, along, direction)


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
