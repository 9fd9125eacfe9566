"""The search for the mass: climb from varied places, and weigh the basins that they lead to.

Its work is counted in evaluations, so that one seed always gives one result. With one peak it is a
small share of a run. Each further peak is a sign that there may be more, and buys more work.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from ppl.dsl import Target, Unknown
from ppl.graph import Array, as_expr
from ppl.optimise.basins import HOPELESS, NEGLIGIBLE, Basin, heavy, reach
from ppl.optimise.climbing import Climber
from ppl.optimise.funnels import noise_slots, spread_slots
from ppl.optimise.leads import screened, swept
from ppl.optimise.starts import find_start, scattered

SHARE = 400  # evaluations of climbs for each peak: 1% to 2% of a default run on an easy model
SCREENED = 256  # points that are looked at for each peak
CHEAP, MOST_BONUS = 16_000, 6  # a gradient of fewer operations buys so many times more points
COSTLY, MOST_ABREAST = 80_000, 16  # with more operations, a climb is worth handing to a thread
HEAVY_SHARES = 16  # for each further peak that has mass, since a missed one would change the answer
SURE_VISITS, FEW_PEAKS = 8, 3  # once climbs keep finding the best peak, light ones stop counting
MOST_SHARES = 192  # a few default runs
FEWEST_CLIMBS = 4  # from scattered starts, one of each kind, however long they are
PRIOR_CLIMBS = 16  # from effects at their prior means; another mode drew about 1 in 3 of those
HELD, HELD_STEPS = 8.0, 20  # a scale of e^-8 makes the data outweigh any prior
MOST_FITS, FIT_STEPS = 8, 20  # turns of climbing and adapting, and the steps of each climb
NECK = 14  # a spread that has changed by six decades may have stopped only for want of digits
REFITS = 2  # of the coordinates, when a much heavier basin turns up
MOST_NEW = 32  # basins in a round: where every climb finds another, sweeps do better
DEEP = 20  # of log density: a valley that no bend of a ridge is likely to explain
FEWEST_VISITS, VISIT_SHARES = 32, 16  # with several peaks, climbs to make within so many shares
ROUGH = 1e-5  # of log density: so much rounding error can defeat a line search
ABSURD = 20  # of log density for each slot, below home
_NEARER = 0.25 ** np.arange(12)[:, None]
_CHORD = np.array([[0.15], [0.38], [0.5], [0.8]])  # uneven, so as to miss no valley of a wave


def find_mass(
    target: Target,
    rng: np.random.Generator,
    init: Mapping[str, Any] | None = None,
) -> list[Basin]:
    """The basins of an unconstrained target that may hold mass, heaviest first.

    This is the quick search that starts every chain. It fits the coordinates of an adaptive target.
    """
    searched = copy.copy(target)  # with its own count of NaNs, which far-flung starts would raise
    basins = heavy(Search(searched, rng, [init], True).run())
    target.parameters[:] = searched.parameters
    return basins


def basin_above(target: Target, x: Array, rng: np.random.Generator, gradient: bool = True) -> Basin:
    """Where one climb from x leads, with the spreads held so that it enters no funnel."""
    widths = np.where(target.discrete | spread_slots(target), 0, target.home[1])
    return Climber(target, rng, gradient).basin_above(x, widths)


def lifted(target: Target, x: Array, rng: np.random.Generator) -> Array | None:
    """A safe point near the top of the basin of x; None unless x is further down than by chance."""
    low, at_home = target.logp_and_grad(np.array([x, target.home[0]]))[0]
    start = target.home[0] if at_home > low + HOPELESS else x  # whose gradient may overflow
    entry = basin_above(target, start, rng).entry
    chance = 3 * x.size + 20  # a typical draw lies dim / 2 below the top
    return entry if target.logp_and_grad(entry)[0] > low + chance else None


def _positive(unknown: Unknown) -> bool:
    support = unknown.support
    lower = as_expr(support.lower).value
    return (
        support.elementwise
        and not support.discrete
        and lower is not None
        and lower.min(initial=0) >= 0
    )


class Search:
    """A search in progress."""

    def __init__(
        self,
        target: Target,
        rng: np.random.Generator,
        inits: Sequence[Any],
        gradient: bool,
        cores: int = 1,
    ) -> None:
        self.target, self.rng, self.climber = target, rng, Climber(target, rng, gradient, cores)
        self.inits, self.widths = inits, np.where(target.discrete, 0, target.home[1])
        self.spreads = spread_slots(target)
        cheap = CHEAP // target.cost if self.climber.exact else 1
        self.bonus = min(max(cheap, 1), MOST_BONUS)
        self.resolved = False  # whether the latest sweep was fine enough to see all its crests
        self.unfinished = False  # whether it was still finding much of the mass when it had to stop

    @property
    def peaks(self) -> list[Basin]:
        return [basin for basin in self.basins if basin.peak]

    @np.errstate(all="ignore")
    def run(self, effort: int = 1, most: int = MOST_SHARES) -> list[Basin]:
        """Search in rounds, each as long as all before it, and return every basin found."""
        self.shares = effort
        self._first_round(self._first_point(), effort)
        for _ in range(REFITS * self.target.adaptive):  # coordinates hold only near their own basin
            kept = heavy(self.basins)
            if kept and not any(basin is self.basins[0] for basin in kept):
                self._first_round(kept[0].entry, effort)
        return self.go_on(most)

    @np.errstate(all="ignore")
    def go_on(self, most: int = MOST_SHARES) -> list[Basin]:
        """The later rounds, up to so many shares in all."""
        while (shares := self.shares) < (wanted := min(self._shares_wanted(shares), most)):
            more, known = min(shares, wanted - shares), len(self.basins)
            visits = self.visits.copy()
            best = heavy(self.peaks)[0]
            crests, self.resolved = swept(self.climber, best, self.rng, more * SHARE)
            self._climb(crests, more)
            self.visits[: visits.size] = visits  # those climbs did not start at random
            self._climb(screened(self.climber, self._starts(more), self.peaks), more)
            self._drop_stalled()
            self.shares += more
            if self.shares == MOST_SHARES:
                masses = np.array([basin.log_mass for basin in self.basins])
                new = np.logaddexp.reduce(masses[known:]) - np.logaddexp.reduce(masses)
                self.unfinished = new > np.log(0.1)
        self._finish()
        if not self.basins:  # the density is finite at the start, and overflows all around it
            logp = self.target.logp(self.anchor[0])
            return [Basin(self.anchor[0], logp, self.anchor[1], logp, False, self.anchor[0])]
        return self.basins

    def _first_point(self) -> Array:
        """A random one. Coordinates will be fitted there, so it is drawn in until it is not absurd.

        It goes towards home, or towards no effects at all if that is far higher. It can be while an
        intercept is far off, since a zero-sum field then piles the gap on one area.
        """
        target, home = self.target, self.target.home[0]
        x = find_start(target, self.rng, self.inits[0], self.climber.exact)
        if not target.adaptive or self.inits[0]:
            return x
        bare = target.at_prior_means(home[None])[0]
        at_home, at_bare = self.climber.heights(np.array([home, bare]))
        base, height = (bare, at_bare) if at_home < at_bare - target.dim else (home, at_home)
        points = base + _NEARER * (x - home)
        heights = self.climber.heights(points)
        fair = heights >= min(height - ABSURD * target.dim, heights.max())
        return np.asarray(points[fair.argmax()] if np.isfinite(height) else x)

    def _first_round(self, first: Array, shares: int) -> None:
        """Begin afresh from a valid point."""
        target, rng = self.target, self.rng
        first = self._fitted(first) if target.adaptive else first
        self.anchor = np.array([first, self.widths])
        self.basins: list[Basin] = []
        self.visits = np.zeros(0)  # to each peak
        starts = self._starts(shares)
        given = [find_start(target, rng, init, self.climber.exact) for init in self.inits[1:]]
        chosen = np.array([first, *given, *self._near_data(starts[::4])])
        self._climb(chosen, 0, len(chosen))
        leads = screened(self.climber, starts, self.peaks)
        self._climb(leads, max(shares, self.bonus // 2), FEWEST_CLIMBS)
        if self.spreads.any():  # there may be no peak outside the neck, so climb with them held too
            rows = np.where(self.spreads, first, starts[:FEWEST_CLIMBS])
            self._climb(rows, 0, FEWEST_CLIMBS, held=True)
        self._drop_stalled()
        if target.posterior.nonlinear and self.basins:
            self._from_priors(scattered(target, rng, PRIOR_CLIMBS))

    def _from_priors(self, starts: Array) -> None:
        """Climb from effects that know nothing of the data. Any other start has them in the basin
        that the coordinates were fitted to, as in one of the two solutions for an oral dose.
        """
        best, known = heavy(self.basins)[0], len(self.basins)
        self._climb(self.target.at_prior_means(starts), 0, len(starts))
        slow = [basin for basin in self.basins[known:] if not basin.peak]
        kept = set(map(id, heavy(self.basins)))  # many stop far below, even on smooth ground
        self._forget([b for b in slow if not (id(b) in kept and self._valley(b, best) > DEEP)])

    def _finish(self) -> None:
        """Follow slow climbs to their tops if a deep valley parts them, as only tops compare."""
        if self.spreads.any() or all(basin.peak for basin in self.basins):
            return
        best, *others = sorted(self.basins, key=lambda basin: -basin.log_mass)
        if not any(self._valley(best, other) > DEEP for other in others[:MOST_NEW]):
            return
        for basin in (basin for basin in (best, *others[:MOST_NEW]) if not basin.peak):
            top = self.climber.finished(basin, self.peaks)
            if top.peak and top.log_mass > basin.log_mass - DEEP:
                self._forget([basin])
                if not any(top is peak for peak in self.peaks):
                    self._add(top)
            elif basin is best:  # it has no top with mass, as where effects multiply
                break
            elif any(top.lies_far_below(peak) for peak in self.peaks):
                self._forget([basin])
        self._drop_stalled()

    def _fitted(self, x: Array) -> Array:
        """Climb and adapt the coordinates in turn, until x is within a sampler's reach.

        Climbing further could only mislead where effects multiply, as their mode has no mass.
        """
        if self.spreads.any() and (noise := noise_slots(self.target)).any():
            x = self.climber.path(x, self.widths * noise, 5 * FIT_STEPS)[-1]  # to cover the misfit
        for fit in range(MOST_FITS):
            path = self.climber.path(x, self.widths * ~self.spreads, FIT_STEPS)
            heights = self.climber.heights(path)
            settled = heights[-1] < heights[len(path) // 2] + 1
            entry = (heights > heights[-1] - (1 if settled else reach(x.size))).argmax()
            if fit and not entry:
                break
            x = self.target.adapt(path[[entry]])[0]
        return x

    def _shares_wanted(self, shares: int) -> int:
        if not (peaks := self.peaks):
            return 0
        best = max(range(len(peaks)), key=lambda k: peaks[k].log_mass)
        # A climb that ends far below, even with no peak, is also a sign of rough ground.
        stranded = len(self.basins) - len(peaks) - sum(not b.peak for b in heavy(self.basins))
        count = len(peaks) + min(stranded, FEW_PEAKS)
        if self.visits[best] >= SURE_VISITS and self.resolved:
            count = min(len(peaks), FEW_PEAKS)
        if len(peaks) > 1 and self.visits.sum() < FEWEST_VISITS:
            count = max(count, min(2 * shares, VISIT_SHARES))
        rivals = heavy(peaks)[1:]
        if self.target.adaptive:  # coordinates that are fitted to one basin make light peaks
            floor = heavy(self.basins)[0].log_mass - NEGLIGIBLE
            rivals = [peak for peak in rivals if peak.log_mass > floor]
        return count + HEAVY_SHARES * len(rivals)

    def _starts(self, shares: int) -> Array:
        count = min(shares * SCREENED * self.bonus, shares * 2**15 // self.target.dim, 2**13)
        return scattered(self.target, self.rng, max(count, 2 * FEWEST_CLIMBS))

    def _near_data(self, starts: Array) -> Iterator[Array]:
        """Near the top of the likelihood alone, which a wide noise can hide behind the prior's.

        A bounded unknown of an outcome may be its scale or its precision. So hold the last such one
        near each end in turn, while the others climb.
        """
        target, used = self.target, {x for term in self.target.children for x in term.inputs}
        names = [
            n for n, u in target.posterior.unknowns.items() if u.value in used and _positive(u)
        ]
        for name in names[-1:]:
            slots, widths = target.slices[name], self.anchor[1].copy()
            widths[slots] = 0
            for start, end in zip(starts, (-HELD, HELD), strict=False):
                start = start.copy()
                start[slots] = end
                yield self.climber.path(start, widths, HELD_STEPS)[-1]

    def _climb(self, starts: Array, shares: int, fewest: int = 1, held: bool = False) -> None:
        climber, done, most = self.climber, 0, len(self.basins) + MOST_NEW
        anchor, stop = self.anchor.copy(), climber.spent + shares * SHARE
        anchor[1, self.spreads & held] = 0
        while done < len(starts) and len(self.basins) < most:
            if done >= fewest and climber.spent >= stop:
                break
            rest, known = starts[done:], (self.peaks, self.visits)
            if climber.exact and self.target.cost > COSTLY:
                rest = rest[: fewest - done if done < fewest else min(shares, MOST_ABREAST)]
                used, found = len(rest), climber.abreast(rest, anchor, *known)
            else:
                used, *found = climber.new_basin(rest, anchor, stop, *known)
            done += used
            for basin in (basin for basin in found if np.isfinite(basin.log_mass)):
                if held:
                    widths = np.where(self.spreads, self.widths, basin.widths)
                    self._add(replace(basin, peak=False, widths=widths))
                elif not self._in_neck(basin):
                    self._add(basin)

    def _in_neck(self, basin: Basin) -> bool:
        """Whether a climb went into a funnel, where the density grows without limit."""
        moved = abs(basin.x - self.anchor[0])[self.spreads]
        return moved.size > 0 and not (basin.peak and moved.max() < NECK)

    def _add(self, basin: Basin) -> None:
        if not (basin.peak and self._joins(basin)):
            self.basins.append(basin)
            self.visits = np.append(self.visits, [1] * basin.peak)

    def _valley(self, a: Basin, b: Basin) -> float:
        """How far the straight way between two basins falls below the lower one."""
        return float(min(a.logp, b.logp) - self.climber.heights(a.x + _CHORD * (b.x - a.x)).min())

    def _joins(self, new: Basin) -> bool:
        """Whether a level way with no valley leads to a known peak, as along a ridge."""
        peaks = self.peaks
        level = [
            k for k, peak in enumerate(peaks) if abs(peak.logp - new.logp) < 1 + new.x.size / 100
        ]
        if not level:
            return False
        nearest = min(level, key=lambda k: peaks[k].distance(new.x))
        joined = self._valley(new, peaks[nearest]) < 1
        self.visits[nearest] += joined
        return joined

    def _drop_stalled(self) -> None:
        """Forget the basins that lie in rounding error, if the highest one is free of it.

        Such error ends a climb on a slope, as where a spread is tiny, and would trap a chain too.
        """
        if len(self.basins) < 2:
            return
        ranked, error = sorted(self.basins, key=lambda b: -b.logp), self.climber.rounding_error
        self._forget(spikes := list(takewhile(self.climber.is_spike, ranked[:-1])))
        most = max(ROUGH, 100 * error(ranked[len(spikes)]))
        self._forget([basin for basin in heavy(self.basins) if error(basin) > most])

    def with_safe_entry(self, basin: Basin) -> Basin:
        """The basin, entered at its top if its climb came through rounding error."""
        error = self.climber.rounding_error
        rough = not basin.peak and error(replace(basin, x=basin.entry)) > ROUGH
        return replace(basin, entry=basin.x) if rough and error(basin) < ROUGH else basin

    def _forget(self, basins: Sequence[Basin]) -> None:
        gone = set(map(id, basins))
        self.visits = self.visits[[id(peak) not in gone for peak in self.peaks]]
        self.basins = [basin for basin in self.basins if id(basin) not in gone]
