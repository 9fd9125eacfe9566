"""Find a grid's range and resolution.

The grid lies on the unconstrained scale, where a density falls smoothly to zero and the trapezoid
rule converges exponentially (Trefethen and Weideman, SIAM Review, 2014). It starts around the
modes, and grows and is refined until its own sums show that to be enough.
"""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers import independent
from ppl_samplers.grid.lattice import Axis, Lattice
from ppl_samplers.supports import slot_bounds

FIRST_STEP = {1: 0.04, 2: 0.15, 3: 0.35, 4: 0.5}  # in standard deviations, by number of axes
EVEN = 3.0  # nodes are evenly spaced for about this many standard deviations from a mode
COMFORTABLE, MOST_POINTS = 1 << 21, 1 << 24
AGREEMENT = 1e-4  # of two grids' log evidences, which is the accuracy asked of each


@dataclass
class Stretch:
    """A stretched axis: its nodes lie close at each mode, and ever farther apart away from them.

    They are `step` apart in t(u), a sum of one arcsinh for each mode, from `ends[0]` to `ends[1]`.
    """

    centres: Array
    spreads: Array
    step: float
    ends: Array
    integers: Array | None = None  # the bounds of a discrete unknown

    def t(self, u: Array) -> Array:
        """The evenly divided coordinate."""
        distances = (u[:, None] - self.centres) / (EVEN * self.spreads)
        return np.asarray(EVEN * np.arcsinh(distances).sum(1))

    def derivative(self, u: Array) -> Array:
        """dt / du."""
        return np.asarray((1 / np.hypot(self.spreads, (u[:, None] - self.centres) / EVEN)).sum(1))

    @property
    def count(self) -> int:
        """The number of nodes."""
        return max(3, math.ceil(np.ptp(self.t(self.ends)) / self.step))

    def axis(self) -> Axis:
        """The nodes and their cells."""
        if self.integers is not None and np.ptp(self.ends) < self.count:
            ends = np.clip(np.rint(self.ends), *self.integers)
            return Axis.of_integers(np.arange(ends[0], ends[1] + 1))
        first, last = self.t(self.ends)
        t, half = np.linspace(first, last, 2 * self.count + 1, retstep=True)
        offsets = np.sinh(np.arange(-250, 250, 0.05))[:, None] * self.spreads
        table = np.unique(np.clip(self.centres + offsets, *self.ends))
        u = np.interp(t, self.t(table), table)
        for _ in range(3):  # Newton's method
            u -= (self.t(u) - t) / self.derivative(u)
        if self.integers is not None:
            return Axis.of_integers(np.unique(np.clip(np.rint(u[::2]), *self.integers)))
        return Axis(u[1::2], u[::2], 2 * half / self.derivative(u[1::2]))

    def extend(self, side: int) -> None:
        """Move an end farther from its nearest mode: twice as far, or more in a heavy tail."""
        nearest = abs(self.ends[side] - self.centres).argmin()
        distance = self.ends[side] - self.centres[nearest]
        self.ends[side] += distance * max(1, abs(distance / self.spreads[nearest] / 20) ** 0.5)


def lattice(run: ppl.Run) -> Lattice:
    """A grid that holds the posterior's mass and resolves its peaks."""

    def attempt(target: ppl.Target) -> Lattice:
        stretches, shear = _stretches(target, ppl.find_modes(target, run.rng, run.init))
        return _adapted(run, target, stretches, shear)

    targets = independent.scales(run.model, max(FIRST_STEP), "An automatic grid")
    found = independent.on_some_scale(targets, attempt)
    with suppress(ppl.SamplingError):
        for target in targets:  # as written, the neck of a funnel can pass between the nodes
            if abs((other := attempt(target)).log_evidence - found.log_evidence) > AGREEMENT:
                return other
    return found


def _stretches(target: ppl.Target, modes: list[ppl.Mode]) -> tuple[list[Stretch], Array | None]:
    """One for each unknown; or, where correlation makes that too dear, for each sheared axis."""
    stretches, shear = _stretches_along(np.eye(target.dim), modes), None
    if (size := math.prod(stretch.count for stretch in stretches)) > COMFORTABLE / 2:
        factor = np.linalg.qr(modes[0].scale.T, "r").T  # of the covariance, lower triangular
        factor /= np.diag(factor).copy()
        others = _stretches_along(factor, modes)
        if math.prod(stretch.count for stretch in others) < size / 2:
            stretches, shear = others, factor
    limits = slot_bounds(target.posterior.unknowns.values())
    for slot in np.flatnonzero(target.discrete):
        stretch, ends = stretches[slot], limits[:, slot]
        stretch.integers, stretch.ends = ends, np.clip(stretch.ends, *ends)
        rest = math.prod(len(other.axis().nodes) for other in stretches if other is not stretch)
        if 0 < np.ptp(ends) * rest < COMFORTABLE / 2:  # take every value
            stretch.ends = ends.copy()
            stretch.step = np.ptp(stretch.t(ends)) / (np.ptp(ends) + 1)
    return stretches, shear


def _stretches_along(shear: Array, modes: list[ppl.Mode]) -> list[Stretch]:
    centres = np.linalg.solve(shear, np.transpose([mode.x for mode in modes]))
    scales = np.linalg.solve(shear, np.array([mode.scale for mode in modes]))
    marginal = np.linalg.norm(scales, axis=2).T
    conditional = 1 / np.linalg.norm(np.linalg.inv(scales), axis=1).T
    stretches = []
    for at, wide, narrow in zip(centres, marginal, conditional, strict=True):
        step = min(FIRST_STEP[len(shear)], 0.6 * narrow[0] / wide[0])
        ends = np.array([(at - 7 * wide).min(), (at + 7 * wide).max()])
        stretch = Stretch(at[:1], wide[:1], step, ends)
        for centre, spread in zip(at, wide, strict=True):
            if stretch.derivative(np.array([centre])) * spread < 0.6:  # no earlier mode serves it
                stretch.centres = np.append(stretch.centres, centre)
                stretch.spreads = np.append(stretch.spreads, spread)
        stretches.append(stretch)
    return stretches


def _adapted(
    run: ppl.Run, target: ppl.Target, stretches: list[Stretch], shear: Array | None
) -> Lattice:
    cheap = 16 * independent.batch_size(target)
    while True:
        if max(abs(stretch.ends).max() for stretch in stretches) > 1e100:
            raise ppl.SamplingError(
                "The posterior seems improper: a tail has no end. Use proper priors."
            )
        axes = [stretch.axis() for stretch in stretches if stretch.count <= MOST_POINTS]
        if len(axes) < len(stretches) or math.prod(len(axis.nodes) for axis in axes) > MOST_POINTS:
            raise ppl.SamplingError(
                f"A grid of {MOST_POINTS:,} points cannot resolve this posterior: it is too curved "
                "or too spread out, or improper. Use the sampler 'nuts' or 'gibbs'."
            )
        grid, done = Lattice(run, target, axes, shear), True
        # While a grid is cheap, ask more of it.
        most_lost = 1e-8 if grid.mass.size < cheap else 1e-5
        for slot, (stretch, axis) in enumerate(zip(stretches, axes, strict=True)):
            marginal = grid.marginal(slot)
            for side in (0, -1):
                if stretch.integers is None or axis.nodes[side] != stretch.integers[side]:
                    span = 1 / stretch.derivative(axis.nodes[[side]])[0]  # of a unit of t
                    if marginal[side] / axis.widths[side] * span > most_lost:
                        stretch.extend(side)
                        done = False
        for slot, stretch in enumerate(stretches if done else ()):
            if not _resolved(grid, slot, grid.mass.size < 4 * cheap):
                stretch.step /= 1.5
                done = False
        if done:
            return grid


def _resolved(grid: Lattice, slot: int, cheap: bool) -> bool:
    """Whether little enough of the mass is in detail as fine as an axis's spacing.

    Repeated half differences shrink a smooth peak quickly. Of a jump they always leave half a
    cell's mass, which is what the sum can be out by.
    """
    if grid.target.discrete[slot]:
        return grid.roughness(slot) < (1e-4 if cheap else 1e-2)
    differences = np.diff(grid.mass, 4, slot)
    fourth, eighth = abs(differences).sum() / 2**4, abs(np.diff(differences, 4, slot)).sum() / 2**8
    sixteenth = eighth * (eighth / fourth) ** 2  # if they go on shrinking at that rate
    return bool(eighth < 1e-2 and not (cheap and sixteenth > 1e-4))
