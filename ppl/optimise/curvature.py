"""The shape of a density around a point."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.dsl import Target
from ppl.graph import Array

LOCAL = 1e-2  # in widths: a difference over this step is the second derivative
STEPS = 2.0 ** np.arange(-6, 4)

type Density = Callable[[Array], Any]


@np.errstate(all="ignore")
def curvature(target: Target, x: Array, steps: Array, *, gradient: bool = True) -> Array:
    """`steps @ H @ steps.T`, where H is minus the Hessian of the log density around x.

    It is found by central differences over the rows of `steps`, so it is exact for a Gaussian.
    Those are of the gradient; or of the density, if there is none or `gradient` is false.
    """
    if gradient and target.differentiable:
        (high, ahead), (low, behind) = map(target.logp_and_grad, (x + steps, x - steps))
        bends = np.where(np.isfinite(high + low), steps @ (behind - ahead).T / 2, np.nan)
        return np.asarray((bends + bends.T) / 2)
    bends, here = np.zeros((len(steps), len(steps))), target.logp(x)
    for i, step in enumerate(steps):
        pairs = np.vstack([step + steps[:i], step])
        bends[i, : i + 1] = 2 * here - target.logp(x + pairs) - target.logp(x - pairs)
    own = np.diag(bends)  # a' H a; the others are (a + b)' H (a + b)
    mixed = np.tril(bends - own - own[:, None], -1) / 2
    return np.asarray(mixed + mixed.T + np.diag(own))


def principal_axes(target: Target, x: Array, widths: Array, gradient: bool = True) -> Array:
    """A matrix whose columns are the axes of the peak at x, each as long as the peak is wide."""
    scale, moving = np.diag(widths), ~target.discrete
    axes = scale[moving]
    for _ in range(2 * moving.any()):  # the second pass resolves what rounding hid from the first
        bends = curvature(target, x, LOCAL * axes, gradient=gradient) / LOCAL**2
        if not abs(bends).max() < 1e100:  # a cliff, on which LAPACK may overflow too
            break
        values, vectors = np.linalg.eigh(bends)
        axes = (vectors / np.sqrt(np.maximum(abs(values), 1e-6))).T @ axes
    # Curvature misleads at a kink, on a flat top, and far from the top. A Gaussian falls by a half.
    logp = density_of(target, gradient)
    falls = np.fmin(*(abs(logp(x) - logp(x + sign * axes)) for sign in (1, -1)))
    for i in np.flatnonzero(~((falls > 0.15) & (falls < 1.5))):
        axes[i] *= min(reach(logp, x, axes[i]), 1e6 / abs(axes[i] / widths).max())
    scale[:, moving] = axes.T
    return scale


def density_of(target: Target, gradient: bool) -> Density:
    """By the gradient's kernel if that is in use, so that a few points compile no other."""
    return (lambda x: target.logp_and_grad(x)[0]) if gradient and target.differentiable else target


def reach(logp: Density, x: Array, direction: Array) -> float:
    """How many steps it takes for the log density to change by a half, on its gentler side."""
    here, found = logp(x), []
    for sign in (1, -1):
        length = 1.0
        for _ in range(12):
            near = abs(logp(x + np.outer(sign * length * STEPS, direction)) - here) < 0.5
            if near[0] and not near.all():
                found.append(1.4 * length * STEPS[near.argmin() - 1])
                break
            length *= 512 if near[0] else 1 / 512
    return float(max(found, default=1.0))
