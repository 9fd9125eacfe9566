"""Move single effects between modes of their own, as heavy tails and mixtures give them.

A sample that was measured twice, once with a gross error, may lie at either reading. With k such
samples there are 2^k modes, too many to map. But each lies near *anchors*: the values of the effect
at which a residual is zero. A hop keeps the effect's offset from an anchor, in units of the width
there, and draws which anchor that is. This is a Gibbs step, and the anchors and widths follow the
other unknowns, so it needs no tuning.

A blip in a series may be outliers or two large steps. There a *run* of states hops as one, and its
value is that of its first state. So does any patch of a map whose data stand out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ppl.graph import Array
from ppl.graph.analysis.dependence import grouped
from ppl.optimise.basins import NEGLIGIBLE
from ppl.optimise.conditionals import PARTS, RESIDUALS, Conditionals, Sparse
from ppl.optimise.patches import patches

MOST_ANCHORS = 16  # of one run; more would mostly lie in the same few modes
NEWTON_STEPS, STEP = 6, 1e-5  # to find the anchors, and the relative step of their slopes
CHANGE = (0.05, 4)  # the limits of a step in a width, where the density is far from normal
VALLEY = 2.5  # of log density: a chain crosses a shallower one by itself
_WAY = np.array([1, 4, 8, 12, 15]) / 16  # shares of the way between two anchors, to look for one


@dataclass(frozen=True)
class Hops:
    """Runs of one colour. Each array has a column for each run."""

    conditionals: Conditionals
    runs: Array
    parts: Sparse  # a row for each run, which is 1 at the parts that read it
    residuals: Array  # where each is, among the outputs of the kernel
    anchors: Array  # as at the search's best point, padded with NaN
    widths: Array  # likewise
    step: float  # for a residual's slope

    @np.errstate(all="ignore")
    def move(self, y: Array, rng: np.random.Generator) -> bool:
        """Change y by a hop of each run, and return whether any changed its anchor."""
        anchors, slots = self.improved(y), self.conditionals.start + self.runs
        here, columns = y[slots[0]], np.arange(slots.shape[1])
        widths = self.widths_at(y, anchors)
        old = _choice(np.log(_nearness(here, anchors, widths)), rng)
        values = anchors + widths * ((here - anchors) / widths)[old, columns]
        # The chance that each anchor is chosen from its own value, times the Jacobian, but for a
        # factor that all share.
        chances = -np.log(_nearness(values, anchors[:, None], widths[:, None]).sum(0))
        new = _choice(self.heights(y, values) + chances, rng)
        moved = (new != old) & np.isfinite(chosen := values[new, columns])
        y[slots[:, moved]] = (chosen + (y[slots] - here))[:, moved]
        return bool(moved.any())

    def improved(self, y: Array) -> Array:
        """The anchors after a step of Newton's method, which is exact for an affine residual."""
        values, step, rows = self.anchors, self.step, np.arange(len(self.anchors))[:, None]
        both = self.conditionals.at(RESIDUALS, y, self.runs, np.vstack([values, values + step]))
        before, after = both[rows, self.residuals], both[len(values) + rows, self.residuals]
        found = values - step * before / (after - before)
        return np.where(np.isfinite(found), found, np.nan)

    def widths_at(self, y: Array, anchors: Array) -> Array:
        """The widths after a step towards a mean fall of 1/2, which is exact for a normal law."""
        values = np.vstack([anchors, anchors - self.widths, anchors + self.widths])
        middle, left, right = np.split(self.heights(y, values), 3)
        fall = 2 * middle - left - right
        return self.widths * np.where(fall > 0, np.clip(fall**-0.5, *CHANGE), 1)

    def heights(self, y: Array, values: Array) -> Array:
        """The log density of each of those values, up to a constant for its run."""
        found = (self.parts @ self.conditionals.at(PARTS, y, self.runs, values).T).T
        return np.where(np.isnan(values + found), -np.inf, found)


def _nearness(values: Array, anchors: Array, widths: Array) -> Array:
    """How likely a value is to count as offset from each anchor, in no particular units."""
    return np.asarray(np.fmax(widths / (widths**2 + (values - anchors) ** 2), 0))


def _choice(log_weights: Array, rng: np.random.Generator) -> Array:
    """A row for each column."""
    return np.asarray(np.fmax(log_weights + rng.gumbel(size=log_weights.shape), -np.inf).argmax(0))


@np.errstate(all="ignore")
def hops(vectors: Sequence[Conditionals], natural: Array) -> list[Hops]:
    """The moves that are needed near a point, which has the natural values end to end."""
    y = vectors[0].plain.unconstrain(natural)
    found = (
        _needed(each, y, runs)
        for each in vectors
        for runs in (*each.colours, *each.coloured(patches(each.links, _by_own_data(each, y))))
    )
    return [each for each in found if each]


def _by_own_data(conditionals: Conditionals, y: Array) -> Array:
    """Each element's best anchor, by the terms that read no other. NaN if those say little."""
    every = np.arange(conditionals.links.shape[0])
    own = (x.multiply(x.sum(0) == 1) for x in (conditionals.in_parts, conditionals.in_residuals))
    if not (found := _anchored(conditionals, y, every[None], *own)):
        return np.full(every.size, np.nan)
    best = found.anchors[found.heights(y, found.anchors).argmax(0), every]
    there, far = found.heights(y, np.array([best, best + np.nanmax(best) - np.nanmin(best)]))
    return np.where(there - far > VALLEY, best, np.nan)


def _anchored(
    conditionals: Conditionals, y: Array, runs: Array, parts: Sparse, residuals: Sparse
) -> Hops | None:
    """The hops between the zeros of some of these residuals."""
    here, (run, residual) = y[conditionals.start + runs[0]], residuals.nonzero()
    if not run.size:
        return None
    # At random, but with about as many steps as data among a run's first few.
    kind = 2 * run + (conditionals.in_residuals.sum(0)[residual] > 1)
    order = np.argsort(np.random.default_rng(0).random(run.size) * np.bincount(kind)[kind])
    at = grouped(run[order], here.size)[:, :MOST_ANCHORS].T
    step, anchors = STEP * (abs(here).mean() or 1), np.where(at < 0, np.nan, here)
    found = Hops(conditionals, runs, parts.tocsr(), residual[order][at], anchors, anchors, step)
    for _ in range(NEWTON_STEPS):
        found, before = replace(found, anchors=found.improved(y)), found.anchors
        if not (abs(found.anchors - before) > STEP * step).any():
            break
    return found


def _needed(conditionals: Conditionals, y: Array, runs: Array) -> Hops | None:
    """For those runs of one colour that have mass at an anchor beyond a valley."""
    parts, here = conditionals.parts_of(runs), y[conditionals.start + runs[0]]
    if not (found := _anchored(conditionals, y, runs, parts, conditionals.residuals_of(runs))):
        return None
    places = np.vstack([here, found.anchors])  # the search may have stopped in a valley
    reach = np.nanmax(places, 0) - np.nanmin(places, 0) + found.step
    found = replace(found, widths=np.broadcast_to(reach, places.shape))
    for _ in range(NEWTON_STEPS):
        found = replace(found, widths=found.widths_at(y, places))
    if not ((depths := _depths(found, y, places)) > VALLEY).any():
        return None
    kept = depths > 0  # a further run costs little, and its valley may deepen
    at, anchors, widths = (x[:, kept] for x in (found.residuals, found.anchors, found.widths[1:]))
    return Hops(conditionals, runs[:, kept], parts[kept], at, anchors, widths, found.step)


def _depths(found: Hops, y: Array, places: Array) -> Array:
    """For each run, about the log of the time that a chain takes to fill its slowest place.

    That is the place's mass over the flow to it from the heaviest: the least density on the way,
    times the smaller width. So a wide shelf beside a spike is slow even with no valley between.
    """
    heights, sizes = found.heights(y, places), np.log(found.widths)
    masses = heights + sizes
    best = masses.argmax(0), np.arange(places.shape[1])
    way = (found.heights(y, places + share * (places[best] - places)) for share in _WAY)
    flows = np.min([heights, *way], 0) + np.minimum(sizes, sizes[best])
    return np.asarray(np.where(masses > masses[best] - NEGLIGIBLE, masses - flows, 0).max(0))
