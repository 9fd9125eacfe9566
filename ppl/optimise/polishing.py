"""From near a maximum to its last digits, even at a kink or on a bound; or why there is none.

A native climb goes most of the way. Then each round measures the density's width along each
coordinate, turns the axes to match its curvature, and hands the resulting well-scaled problem to
scipy.optimize.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.dsl import Target
from ppl.graph import Array
from ppl.optimise.climbing import Climber
from ppl.optimise.curvature import LOCAL, STEPS, curvature, principal_axes, reach
from ppl.optimise.funnels import slots_where, spread_slots
from ppl.target.gaussian.effects import is_real

ROUNDS = 40
MOST_TURNED = 500  # with more unknowns than this, a dense Hessian costs more than it saves
SETTLED = 1e-6  # after so small a gain, the curvature is as it was
FEW_SLOTS = 10  # up to here, scans alone are quick
LEGS, LEG_STEPS = 20, 200  # of a native climb, which measures its widths afresh for each leg
NUDGE, THINNEST = 1e-13, 1e-50  # relative and absolute widths that only a collapsed spread gives
COLLAPSE = 10  # e-folds: what is no nearer than this to its bound has not collapsed
LEVEL = 0.05  # of a normal's curvature: along a bent ridge, a straight line falls as a fourth power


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


def approach(target: Target, x: Array, widths: Array) -> tuple[Array, Array]:
    """The end of a native climb, and the widths there. It stops in the neck of a funnel."""
    if _climbs_natively(target):
        climber = Climber(target, np.random.default_rng(0))
        for _ in range(LEGS):
            before, (x, widths) = target.logp(x), climber.onwards(x, widths, LEG_STEPS)
            if not target.logp(x) > before + SETTLED or _collapsed(target, x, widths).any():
                break
    return x.copy(), widths


def _climbs_natively(target: Target) -> bool:
    worthwhile = target.dim > FEW_SLOTS or spread_slots(target).any()
    return bool(worthwhile and target.differentiable and not target.discrete.any())


def _collapsed(target: Target, x: Array, widths: Array) -> Array:
    """The spreads that have shrunk until only rounding holds the density down, if any have."""
    spreads = spread_slots(target)
    nudged = x * (1 + NUDGE * np.random.default_rng(0).standard_normal(x.size))
    thin = spreads.any() and widths.min() < THINNEST
    thin = thin or 1 < target.logp(x) - target.logp(nudged) < np.inf
    # Beside the spreads, whatever else has a bound to go to, as the noise has.
    suspects = spreads | ~slots_where(target, is_real)
    distances = abs(x - target.home[0]) * suspects
    return np.asarray(thin & suspects & (distances >= max(distances.max() / 2, COLLAPSE)))


def polish(target: Target, x: Array, widths: Array) -> Summit:
    """Go uphill until nothing gains."""
    moving, gain, scale = np.flatnonzero(~target.discrete), np.inf, np.diag(widths)
    bounded = _bounded(target)
    for round_ in range(ROUNDS):
        before, logp = x.copy(), target.logp(x)
        x, widths = approach(target, x, widths.copy())
        if (slots := _collapsed(target, x, widths)).any():
            return Summit(x, np.inf, np.diag(widths), "grows without limit", slots)
        # The others settle first, or a discrete value would be judged where it does not belong.
        rough = ~_rounded(target, x, widths)
        for slot in np.flatnonzero(rough if round_ else rough & ~target.discrete).tolist():
            widths[slot] = _scan(target, x, slot, widths[slot], bounded[slot])
        if rough.any() or gain > SETTLED or target.logp(x) > logp + SETTLED:
            turned = target.dim <= MOST_TURNED
            scale = principal_axes(target, x, widths) if turned else np.diag(widths)
        x = _optimised(target, x, scale[:, moving])
        # A transform has no resolution left out here, so what still gains will gain for ever.
        far = abs(x) > np.where(bounded, 230, 1e100)
        near, reached = np.where(far, 200 * np.sign(x), x), target.logp(x)
        if reached == np.inf or (far.any() and not target.logp(near) > reached - 1e-6):
            slots = far if far.any() else abs(x) == abs(x[bounded]).max(initial=0)
            return Summit(x, np.inf, scale, "grows without limit", slots)
        x, gain = near, reached - logp
        if round_ and gain <= _noise(logp):
            return _checked(target, Summit(x, target.logp(x), scale), widths)
    moved = abs(x - before) / widths
    return Summit(x, reached, scale, "was still rising", moved >= 0.1 * moved.max())


def _bounded(target: Target) -> Array:
    return slots_where(
        target, lambda u: u.support.bounded and u.support.elementwise and not u.support.discrete
    )


def _on_bounds(target: Target, summit: Mode) -> Array:
    """The slots that have all but reached a finite bound, where the transform leaves no slope."""
    x, found = summit.x, np.zeros(target.dim, bool)
    for slot in np.flatnonzero(_bounded(target) & (abs(x) > COLLAPSE)):
        ends = np.where(np.arange(x.size) == slot, [[200], [800]] * np.sign(x), x)
        finite = all(np.isfinite(value).all() for value in target.constrain(ends[1]).values())
        found[slot] = finite and target.logp(ends[0]) >= summit.logp - 1e-6
    return found


def _rounded(target: Target, x: Array, widths: Array) -> Array:
    """The slots along which a native climb has left x on a smooth top of about this width."""
    if not _climbs_natively(target):
        return np.zeros(x.size, bool)
    ahead, behind = (target.logp(x) - target.logp(x + np.diag(w)) for w in (widths, -widths))
    level = abs(target.logp_and_grad(x)[1] * widths) < 1e-2
    return np.asarray(level & (np.minimum(ahead, behind) > 0.1) & (np.maximum(ahead, behind) < 3))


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
    x, inside = summit.x, ~_on_bounds(target, summit)
    axes = np.vstack([summit.scale.T, np.diag(widths), x * max(reach(target, x, x), 1)])
    directions = np.stack([axes, -axes], 1).reshape(-1, x.size)
    # A vast axis with a wall behind it is too inexact to follow to its end.
    vast = abs(directions / widths).max(1) > 1e5
    walled = directions[vast][target.logp(x - directions[vast]) < summit.logp - 1e3]
    directions = np.vstack([directions, walled / 1e3])
    for direction in directions[target.logp(x + directions / 4) >= summit.logp - 1e-6]:
        if not direction.any() or target.discrete[direction != 0].any():
            continue
        points = x + np.outer([0.5, 1, 2, 4], direction)
        natural = target.constrain(points)
        overflowed = ~np.all([np.isfinite(v.reshape(4, -1)).all(1) for v in natural.values()], 0)
        overflowed &= direction @ x > 0  # on the way back from a bound, it may have passed a slope
        if not (overflowed | (target.logp(points) > summit.logp - 1e-6)).all():
            continue
        slots = inside & (abs(direction / widths) >= 0.1 * abs(direction / widths).max())
        for name, place in target.slices.items():
            value = natural[name]
            settled = abs(value[3] - value[2]) <= 0.01 * abs(value[2]).max() + 1e-100
            slots[place] &= not settled.all()
        if slots.any():
            return Summit(x, summit.logp + 1e-6, summit.scale, "never falls off", slots)
    return summit


@np.errstate(all="ignore")
def on_a_ridge(target: Target, top: Mode) -> list[str]:
    """The unknowns that move along a level ridge that bends, as two factors of a product do."""
    if target.dim > MOST_TURNED or not target.differentiable:
        return []
    inside = ~_on_bounds(target, top)
    axes = top.scale.T
    bends = np.diag(curvature(target, top.x, LOCAL * axes)) / LOCAL**2
    for k in np.flatnonzero(abs(bends) < LEVEL)[:FEW_SLOTS]:
        for x in top.x + axes[k] / 2, top.x - axes[k] / 2:
            if not -np.inf < target.logp(x) < top.logp - 1e-3:
                continue  # a straight way, as to a bound or across an interval of medians
            x = _optimised(target, x, np.delete(axes, k, 0).T)
            moved = inside & (abs(x - top.x) > 1e-3 * abs(x - top.x).max())
            if target.logp(x) > top.logp - 1e-7:
                return [name for name, own in target.slices.items() if moved[own].any()]
    return []
