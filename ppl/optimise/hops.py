"""Move single effects between modes of their own, as heavy tails and mixtures give them.

A sample that was measured twice, once with a gross error, may lie at either reading. With k such
samples there are 2^k modes, too many to map. But each lies near *anchors*: the values of the effect
at which a residual is zero. A hop keeps the effect's offset from an anchor, and draws which anchor
that is. This is a Gibbs step, and the anchors follow the other unknowns, so it needs no tuning.

A blip in a series may be outliers or two large steps. There a *run* of states hops as one, and its
value is that of its first state.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl.graph import Array
from ppl.graph.analysis.dependence import grouped
from ppl.optimise.basins import NEGLIGIBLE
from ppl.optimise.conditionals import PARTS, RESIDUALS, Conditionals, Sparse

MOST_ANCHORS = 16  # of one run; more would mostly lie in the same few modes
NEWTON_STEPS, STEP = 6, 1e-5  # to find the anchors, and the relative step of their slopes
VALLEY = 2.5  # of log density: a chain crosses a shallower one by itself


@dataclass(frozen=True)
class Hops:
    """Runs of one colour. Each array has a column for each run."""

    conditionals: Conditionals
    runs: Array
    residuals: Array  # where each is, among the outputs of the kernel
    anchors: Array  # as at the search's best point, padded with NaN
    step: float  # for a residual's slope

    @np.errstate(all="ignore")
    def move(self, y: Array, rng: np.random.Generator) -> bool:
        """Change y by a hop of each run, and return whether any changed its anchor."""
        anchors, slots = self.improved(y), self.conditionals.start + self.runs
        here, columns = y[slots[0]], np.arange(slots.shape[1])
        old = _choice(np.log(_nearness(here, anchors)), rng)
        values = anchors + (here - anchors[old, columns])
        # The chance that each anchor is chosen from its own value, but for a factor that all share.
        chances = -np.log(_nearness(values, anchors[:, None]).sum(0))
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

    def heights(self, y: Array, values: Array) -> Array:
        """The log density of each of those values, up to a constant for its run."""
        found = (self._parts @ self.conditionals.at(PARTS, y, self.runs, values).T).T
        return np.where(np.isnan(values + found), -np.inf, found)

    @cached_property
    def _parts(self) -> Sparse:
        return self.conditionals.parts_of(self.runs)


def _nearness(values: Array, anchors: Array) -> Array:
    """How likely a value is to count as offset from each anchor, in no particular units."""
    return np.asarray(np.fmax(1 / (values - anchors) ** 2, 0))


def _choice(log_weights: Array, rng: np.random.Generator) -> Array:
    """A row for each column."""
    return np.asarray(np.fmax(log_weights + rng.gumbel(size=log_weights.shape), -np.inf).argmax(0))


@np.errstate(all="ignore")
def hops(vectors: Sequence[Conditionals], natural: Array) -> list[Hops]:
    """The moves that are needed near a point, which has the natural values end to end."""
    y = vectors[0].plain.unconstrain(natural)
    return [found for each in vectors for x in each.colours if (found := _needed(each, y, x))]


def _needed(conditionals: Conditionals, y: Array, runs: Array) -> Hops | None:
    """For those runs of one colour that have mass at an anchor beyond a valley."""
    here, (run, residual) = y[conditionals.start + runs[0]], conditionals.residuals_of(runs)
    if not run.size:
        return None
    order = np.random.default_rng(0).permutation(run.size)  # so that the first few are varied
    at = grouped(run[order], here.size)[:, :MOST_ANCHORS].T
    step = STEP * (abs(here).mean() or 1)
    found = Hops(conditionals, runs, residual[order][at], np.where(at < 0, np.nan, here), step)
    for _ in range(NEWTON_STEPS):
        found, before = replace(found, anchors=found.improved(y)), found.anchors
        if not (abs(found.anchors - before) > STEP * step).any():
            break
    places = np.vstack([here, found.anchors])  # the search may have stopped in a valley
    heights = found.heights(y, places)
    best = places[heights.argmax(0), np.arange(here.size)]
    halfway = found.heights(y, (best + places) / 2)
    depths = np.where(heights > heights.max(0) - NEGLIGIBLE, heights - halfway, 0).max(0)
    if not (depths > VALLEY).any():
        return None
    kept = depths > 0  # a further run costs little, and its valley may deepen
    return Hops(conditionals, runs[:, kept], found.residuals[:, kept], found.anchors[:, kept], step)
