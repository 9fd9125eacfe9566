"""From near a maximum to its last digits, even at a kink or on a bound; or why there is none.

Each round measures the density's width along each coordinate, turns the axes to match its
curvature, and hands the resulting well-scaled problem to scipy.optimize.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.dsl import Target
from ppl.graph import Array
from ppl.optimise.curvature import STEPS, principal_axes, reach

ROUNDS = 40
MOST_TURNED = 500  # with more unknowns than this, a dense Hessian costs more than it saves


@dataclass(frozen=True)
class Mode:
    """A local maximum `x` of a target, around which points lie like `x + scale @ normal`."""

    x: Array
    logp: float
    scale: Array


@dataclass(frozen=True)
class Summit(Mode):
    """Where polishing ended. If that is no maximum, `fault` says why, and `slots` where."""

    fault: str = ""
    slots: Any = ()


def polish(target: Target, start: Array) -> Summit:
    """Go uphill until nothing gains."""
    x, widths, moving = start.copy(), np.ones(target.dim), np.flatnonzero(~target.discrete)
    bounded = np.zeros(target.dim, bool)
    for name, own in target.slices.items():
        support = target.posterior.unknowns[name].support
        bounded[own] = support.bounded and support.elementwise and not support.discrete
    for round_ in range(ROUNDS):
        before, logp = x.copy(), target.logp(x)
        # The others settle first, or a discrete value would be judged where it does not belong.
        for slot in range(target.dim) if round_ else moving.tolist():
            widths[slot] = _scan(target, x, slot, widths[slot], bounded[slot])
        scale = principal_axes(target, x, widths) if target.dim <= MOST_TURNED else np.diag(widths)
        x = _optimised(target, x, scale[:, moving])
        # A transform has no resolution left out here, so what still gains will gain for ever.
        far = abs(x) > np.where(bounded, 230, 1e100)
        near, reached = np.where(far, 40 * np.sign(x), x), target.logp(x)
        if reached == np.inf or (far.any() and not target.logp(near) > reached - 1e-6):
            slots = far if far.any() else abs(x) == abs(x[bounded]).max(initial=0)
            return Summit(x, np.inf, scale, "grows without limit", slots)
        x = near
        if round_ and reached - logp <= _noise(logp):
            return _checked(target, Summit(x, target.logp(x), scale), widths)
    moved = abs(x - before) / widths
    return Summit(x, reached, scale, "was still rising", moved >= 0.1 * moved.max())


def _noise(logp: float) -> float:
    return 1e-10 + 1e-14 * abs(logp)


def _scan(target: Target, x: Array, slot: int, width: float, bounded: bool) -> float:
    """Move one coordinate of x to the best of many steps, and return its width there."""
    direction = np.zeros(len(x))
    direction[slot] = 1
    steps = width * np.concatenate([STEPS, -STEPS, 16 * STEPS[-4:], -16 * STEPS[-4:]])
    if target.discrete[slot]:
        steps = np.rint(np.concatenate([steps, np.arange(-64, 65)]))
    elif bounded:  # near a bound the density is flat, and hides what lies farther in
        steps = np.concatenate([steps, np.arange(-36, 37, 2) - x[slot]])
    for _ in range(20):
        values, here = target.logp(x + steps[:, None] * direction), target.logp(x)
        if not target.discrete[slot]:  # a step across a valley would leave this peak for another
            values[target.logp(x + steps[:, None] / 2 * direction) < here - 1] = -np.inf
        if not values.max() > here + _noise(here):
            break
        x[slot] += (step := steps[values.argmax()])
        steps = step * np.concatenate([STEPS, -STEPS])
        steps = np.rint(steps) if target.discrete[slot] else steps
    width *= reach(target, x, width * direction)
    return max(width, 0.5) if target.discrete[slot] else width


def _slope(target: Target, x: Array, basis: Array) -> tuple[float, Array]:
    """The log density, and its derivative along each column."""
    if target.differentiable:
        value, slope = target.logp_and_grad(x)
        return value, slope @ basis
    value, step = target.logp(x), 1e-5
    ahead, behind = target.logp(x + step * basis.T), target.logp(x - step * basis.T)
    rises = np.stack([ahead - value, value - behind])
    known = np.isfinite(rises)
    return value, np.where(known, rises, 0).sum(0) / (step * known.sum(0))


def _optimised(target: Target, x: Array, basis: Array) -> Array:
    from scipy.optimize import minimize

    count, here = basis.shape[1], target.logp(x)
    if not count or here == np.inf:
        return x

    def loss(z: Array) -> tuple[float, Array]:
        value, slope = _slope(target, x + basis @ z, basis)
        if np.isfinite(value) and np.isfinite(slope).all():
            return here - value, -slope
        return 1.0, np.zeros(count)  # worse than the start, so that the line search backs off

    options = {"maxiter": 100 + 5 * count, "ftol": 1e-15, "gtol": 1e-8}
    found = minimize(loss, np.zeros(count), jac=True, method="L-BFGS-B", options=options)
    z = found.x if found.fun < 0 else np.zeros(count)
    if found.fun > -1e-3 and count <= 30 and not 0 < abs(found.jac).max() < 1e-2:
        # Stalled on a slope: a kink or a cliff, which needs a method without derivatives.
        simplex = z + 0.1 * np.eye(count + 1, count, -1)
        search = {"initial_simplex": simplex, "adaptive": count > 2, "xatol": 1e-9, "fatol": 1e-9}
        z = minimize(
            lambda z: here - target.logp(x + basis @ z), z, method="Nelder-Mead", options=search
        ).x
    return x + basis @ z if target.logp(x + basis @ z) >= here else x


def _checked(target: Target, summit: Summit, widths: Array) -> Summit:
    """Look along every axis, and outwards, for a path to infinity on which the density holds."""
    x = summit.x
    axes = [*summit.scale.T, *np.diag(widths), x * max(reach(target, x, x), 1)]
    for direction in (sign * axis for axis in axes for sign in (1, -1)):
        if not direction.any() or target.logp(x + direction / 4) < summit.logp - 1e-6:
            continue
        if target.discrete[direction != 0].any():
            continue
        points = x + np.outer([0.5, 1, 2, 4], direction)
        natural = target.constrain(points)
        overflowed = ~np.all([np.isfinite(v.reshape(4, -1)).all(1) for v in natural.values()], 0)
        overflowed &= direction @ x > 0  # on the way back from a bound, it may have passed a slope
        if not (overflowed | (target.logp(points) > summit.logp - 1e-6)).all():
            continue
        slots = abs(direction / widths) >= 0.1 * abs(direction / widths).max()
        for name, place in target.slices.items():
            value = natural[name]
            settled = abs(value[3] - value[2]) <= 0.01 * abs(value[2]).max() + 1e-100
            slots[place] &= not settled.all()
        if slots.any():
            return Summit(x, summit.logp + 1e-6, summit.scale, "never falls off", slots)
    return summit
