"""The Laplace approximation, corrected by importance sampling."""

from collections.abc import Callable

import numpy as np

import ppl
from ppl_samplers import importance

MOST_MODES = 16
FEW_SLOTS = 30  # up to here, the curvature of standardised effects is measured too
MOST_SLOTS = 2000  # for a dense Hessian
STEP = 0.02  # in widths, for the differences


def laplace(run: ppl.Run, *, pool: int | None = None) -> ppl.Draws:
    """A Gaussian at each mode (Tierney and Kadane 1986), as a proposal for `pool` weighted draws.

    It works in Gaussian coordinates. There a hierarchy has a mode, and its effects are nearly
    standard normal, so only the other unknowns need a Hessian.
    """
    target = run.target
    slots = np.arange(target.dim)
    slots = np.setdiff1d(slots, target.centred_slots) if target.dim > FEW_SLOTS else slots
    if slots.size > MOST_SLOTS:
        raise ppl.SamplingError(
            f"'laplace' needs a Hessian of {slots.size:,} values here, and takes at most "
            f"{MOST_SLOTS:,}. Use 'pathfinder' or 'nuts'."
        )
    basins = ppl.find_mass(target, run.rng, run.init)
    peaks = [basin for basin in basins if basin.peak][:MOST_MODES] or basins[:1]
    parts = [_at(target, peak, slots) for peak in peaks]
    log_masses = [peak.logp - part.logp(peak.x) for peak, part in zip(peaks, parts, strict=True)]
    return importance.weighted_draws(run, parts, np.array(log_masses), pool)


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
            f"{name}. Use 'nuts'."
        )
    return importance.Approximation(peak.x, widths, basis.T @ vectors, values**-0.5)


@ppl.hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    register("laplace", laplace, needs=("continuous", "centring"))
