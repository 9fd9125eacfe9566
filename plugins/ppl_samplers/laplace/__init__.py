"""The Laplace approximation, corrected by importance sampling."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

import ppl
from ppl_samplers import importance

MOST_MODES = 16
FEW_SLOTS = 30  # up to here, the curvature of standardised effects is measured too
MOST_COUPLED = 1000  # or to here, if a row couples them as a softmax does: they stay correlated
MOST_SLOTS = 2000  # for a dense Hessian
MOST_FITS, FIT_STEPS = 40, 30  # turns of adapting and climbing, and the steps of each climb
SETTLED = 1e-3  # a turn's gain in log density: the top is then a small part of a width away
STEP = 0.02  # in widths, for the differences


def laplace(run: ppl.Run, *, pool: int | None = None) -> ppl.Draws:
    """A Gaussian at each mode (Tierney and Kadane 1986), as a proposal for `pool` weighted draws.

    It works in Gaussian coordinates. There a hierarchy has a mode, and its effects are nearly
    standard normal, so only the other unknowns need a Hessian.
    """
    target = run.target
    slots = np.arange(target.dim)
    if target.dim > (MOST_COUPLED if target.posterior.nonlinear else FEW_SLOTS):
        slots = np.setdiff1d(slots, target.centred_slots)
    if slots.size > MOST_SLOTS:
        raise ppl.SamplingError(
            f"'laplace' needs a Hessian of {slots.size:,} values here, and takes at most "
            f"{MOST_SLOTS:,}. Use 'pathfinder' or 'nuts'."
        )
    basins = ppl.find_mass(target, run.rng, run.init)
    peaks = [basin for basin in basins if basin.peak][:MOST_MODES] or basins[:1]
    if len(peaks) == 1 and target.centred_slots.size:
        peaks = [_refitted(target, peaks[0])]
    parts = [_at(target, peak, slots) for peak in peaks]
    log_masses = [peak.logp - part.logp(peak.x) for peak, part in zip(peaks, parts, strict=True)]
    return importance.weighted_draws(run, parts, np.array(log_masses), pool)


def _refitted(target: ppl.Target, basin: ppl.Basin) -> ppl.Basin:
    """The top of a basin, in coordinates that were fitted there.

    The effects and the other unknowns climb in turn. Together they would leave the mass, for
    places where coordinates that were fitted elsewhere overstate the volume.
    """
    x, effects = basin.x, np.isin(np.arange(target.dim), target.centred_slots)
    widths = np.where(effects, 1, basin.widths)
    for _ in range(MOST_FITS):
        gain = 0.0
        for moving in effects, ~effects:
            x = target.adapt(x[None])[0] if target.adaptive else x
            path = ppl.climb(target, x, widths * moving, FIT_STEPS)
            x, gain = path[-1], gain + target.logp(path[-1]) - target.logp(path[0])
        if gain < SETTLED:
            break
    return replace(basin, x=x, logp=target.logp(x), widths=widths)


def _at(target: ppl.Target, peak: ppl.Basin, slots: np.ndarray) -> importance.Approximation:
    """The Gaussian with the peak's curvature in these slots, and standard in the others."""
    widths, basis = np.ones(target.dim), np.zeros((slots.size, target.dim))
    widths[slots], basis[np.arange(slots.size), slots] = peak.widths[slots], 1
    bends = ppl.curvature(target, peak.x, STEP * basis * widths) / STEP**2
    values, vectors = np.linalg.eigh(np.nan_to_num(bends))
    if not (np.isfinite(bends).all() and values.min(initial=1) > 1e-10):
        worst = slots[abs(vectors[:, 0]).argmax()]
        name = next(name for name, own in target.slices.items() if own.start <= worst < own.stop)
        raise ppl.SamplingError(
            f"The posterior has no rounded peak for 'laplace' to fit: it is flat, or ends, along "
            f"{name}. Centre any predictor that is far from zero, or use 'nuts'."
        )
    return importance.Approximation(peak.x, widths, basis.T @ vectors, values**-0.5)


@ppl.hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    register("laplace", laplace, needs=("continuous", "centring"))
