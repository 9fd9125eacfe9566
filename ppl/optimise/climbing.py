"""Climbs, as Python sees them. The first one loads the native code of `ascent`."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.dsl import Target
from ppl.graph import Array
from ppl.graph.blackbox import raise_pending
from ppl.optimise.basins import Basin
from ppl.optimise.curvature import density_of
from ppl.process import on_threads

PROBES = 7  # gradients that measure the widths at a point
MARKS = 2 << np.arange(9)  # steps that are looked back at; after the last, warm-up takes over
WORTH_SHARING = 10**8  # operations, or some milliseconds
_NO_VISITS = np.zeros(0)


def climb(target: Target, start: Array, widths: Array, steps: int) -> Array:
    """The points of a climb by L-BFGS of at most so many steps, as rows from its start to its end.

    `widths` is a guess at each slot's standard deviation given the others; 0 holds a slot still.
    """
    return Climber(target, np.random.default_rng(0)).path(start, widths, steps)


class Climber:
    """Climbs on one target, by its gradient if `exact` and otherwise by differences."""

    def __init__(
        self, target: Target, rng: np.random.Generator, gradient: bool = True, cores: int = 1
    ) -> None:
        self.target, self.exact, self.cores = target, gradient and target.differentiable, cores
        self.signs = np.sign(rng.random((PROBES, target.dim)) - 0.5)
        self.evaluations = np.zeros(1, np.int64)

    @property
    def spent(self) -> int:
        return int(self.evaluations[0])

    def heights(self, points: Array) -> Array:
        """With the kernel that the climbs use, so that no other is compiled."""
        self.evaluations[0] += len(points)
        return np.concatenate(self.in_parts(density_of(self.target, self.exact), points))

    def in_parts[T](self, function: Callable[[Array], T], points: Array) -> list[T]:
        """A function of rows, shared among the cores if there is much work."""
        shared = self.cores > 1 and self.exact and len(points) * self.target.cost > WORTH_SHARING
        count = min(self.cores, len(points)) if shared else 1
        return on_threads(function, np.array_split(points, count), count)

    def rounding_error(self, basin: Basin) -> float:
        """The scatter of the log density over steps too short for any bend to show.

        It is a median, so that one true step or kink adds nothing.
        """
        points = basin.x + 1e-6 * np.arange(9)[:, None] * self.signs[0] * basin.widths
        return float(np.median(abs(np.diff(self.heights(points), 2))))

    def is_spike(self, basin: Basin) -> bool:
        """Whether the density drops at once on both sides, as where a scale has underflowed."""
        step = self.signs[0] * (1e-6 * basin.widths + 1e-14 * abs(basin.x) * (basin.widths > 0))
        drops = basin.logp - self.heights(basin.x + np.array([step, -step]))
        return bool(((drops > 1) & (drops < np.inf)).all())

    def path(self, start: Array, widths: Array, steps: int) -> Array:
        """The points that one climb passes in at most so many steps, from its start to its end."""
        anchor, marks = np.array([start, widths], float), np.arange(steps + 1)
        (_, filled, *_), path, work = self._run(anchor[:1], anchor, marks, weigh=False)
        return np.vstack([path[:filled], work[0]])

    def onwards(self, x: Array, widths: Array, steps: int) -> tuple[Array, Array]:
        """Where a climb that is not given up for being slow ends, and the widths there."""
        anchor = np.array([x, widths])
        work = self._run(anchor[:1], anchor, np.array([steps]), weigh=False, thorough=True)[2]
        return work[0], work[1]

    def basin_above(self, x: Array, widths: Array) -> Basin:
        anchor = np.array([x, widths])
        return self.new_basin(anchor[:1], anchor, 0, (), _NO_VISITS)[1]

    def finished(self, basin: Basin, peaks: Sequence[Basin]) -> Basin:
        """Where a climb that was given up for being slow leads, which may be one of the peaks."""
        anchor, visits = np.array([basin.x, basin.widths]), np.zeros(len(peaks))
        found = self.new_basin(anchor[:1], anchor, 0, peaks, visits, thorough=True)[1]
        return peaks[int(visits.argmax())] if visits.any() else found

    def new_basin(
        self,
        starts: Array,
        anchor: Array,
        stop: int,
        peaks: Sequence[Basin],
        visits: Array,
        thorough: bool = False,
    ) -> tuple[int, Basin]:
        """Climb from the starts in turn, until one leads to none of the peaks or `stop` is spent.

        `anchor` has a valid point, towards which an invalid start is drawn, and the first widths.
        Returns the number of starts used, and the basin, whose log mass is -inf if there is none.
        """
        found, _, work = self._run(starts, anchor, MARKS, True, stop, peaks, visits, thorough)
        (used, _, peak, log_mass, logp), (x, widths, entry) = found, work[:3].copy()
        return used, Basin(x, logp, widths, log_mass, peak, entry)

    def abreast(
        self, starts: Array, anchor: Array, peaks: Sequence[Basin], visits: Array
    ) -> list[Basin]:
        """The same for each start, on threads. None hears of another, so cores change nothing."""

        def alone(start: Array) -> tuple[Basin, Array, int]:
            own, visited = copy.copy(self), np.zeros_like(visits)
            own.evaluations = np.zeros(1, np.int64)
            return own.new_basin(start[None], anchor, 0, peaks, visited)[1], visited, own.spent

        basins, visited, spent = zip(*on_threads(alone, starts, self.cores), strict=True)
        visits += sum(visited)
        self.evaluations += sum(spent)
        return list(basins)

    def _run(
        self,
        starts: Array,
        anchor: Array,
        marks: Array,
        weigh: bool,
        stop: int = 0,
        peaks: Sequence[Basin] = (),
        visits: Array = _NO_VISITS,
        thorough: bool = False,
    ) -> tuple[Any, Array, Array]:
        from ppl.optimise import ascent

        target, dim = self.target, self.target.dim
        rows = np.array([[peak.x for peak in peaks], [peak.widths for peak in peaks]])
        places, widths = rows.reshape(2, len(peaks), dim)
        known = ascent.Peaks(places, np.array([peak.logp for peak in peaks]), widths, visits)
        shared = ascent.Shared(self.exact, self.signs, self.evaluations, thorough)
        path, work = np.empty((marks.size, dim)), np.empty((5, dim))
        found = ascent.climb(target, shared, known, starts, anchor, stop, marks, path, work, weigh)
        raise_pending()
        return found, path, work
