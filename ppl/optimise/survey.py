"""What the search means for a run's chains: where they start, and between which modes they jump."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from ppl.dsl import Target
from ppl.errors import listed
from ppl.graph import Array
from ppl.optimise.basins import Basin, heavy
from ppl.optimise.conditionals import Conditionals
from ppl.optimise.exchanges import Exchange
from ppl.optimise.feasibility import JITTER, singular_terms
from ppl.optimise.hops import Hops, hops
from ppl.optimise.jumps import Jumps, log_masses, scales_of
from ppl.optimise.search import MOST_SHARES, Search, basin_above

MOST_MODES = 64
LIGHT = 5  # no chain starts where the log mass is this far down: jumps alone can serve that
WEIGHED = 32  # draws that confirm a peak's mass
# So many similar predictors make countless modes, as do effects with modes of their own. Exchanges
# and hops serve those, so the search is brief.
MANY_SIMILAR, BRIEF = 20, 8


@dataclass(frozen=True)
class Survey:
    """The basins of `target` that chains start in, heaviest first, and what to warn of."""

    target: Target
    basins: Sequence[Basin]
    gradient: bool
    jumps: Jumps | None
    exchanges: Sequence[Exchange]
    hops: Sequence[Hops]
    problems: Sequence[str]

    def start(self, basin: Basin, rng: np.random.Generator) -> Array:
        """A random point near a basin's entry. Short of a peak, a great width may be a tail."""
        widths = basin.widths if basin.peak else np.minimum(basin.widths, 1)
        step = widths * rng.uniform(-2, 2, basin.x.size)
        for _ in range(30):
            if self.holds(basin, basin.entry + step):
                return np.asarray(basin.entry + step)
            step /= 2
        return basin.entry.copy()

    def holds(self, basin: Basin, x: Array) -> bool:
        """Whether x is as high as chance explains: a typical draw lies dim / 2 below the top."""
        rows = np.array([basin.entry, x])
        logp, slopes = (
            self.target.logp_and_grad(rows) if self.gradient else (self.target(rows), rows)
        )
        return bool(logp[0] - x.size - 5 < logp[1] < np.inf and np.isfinite(slopes[1]).all())

    def lack_mass(self, points: Sequence[Array], rng: np.random.Generator) -> Array:
        """For each of these chains' draws, whether its basin has no mass beside another one's."""
        basins = [basin_above(self.target, x, rng, self.gradient) for x in points]
        kept = heavy(basins)
        masses = np.array([basin.log_mass for basin in basins])
        low = np.array([basin.lies_far_below(kept[0]) for basin in basins])
        return np.asarray(np.isfinite(masses) & (low | (masses < kept[-1].log_mass)))

    def nearest(self, x: Array) -> Basin:
        return min(self.basins, key=lambda basin: basin.distance(x))


@np.errstate(all="ignore")
def survey(
    target: Target,
    rng: np.random.Generator,
    inits: Sequence[Any],
    gradient: bool,
    exchanges: Sequence[Exchange],
    vectors: Sequence[Conditionals] = (),
    cores: int = 1,
    terraced: bool = False,
) -> Survey:
    """Search a continuous, unconstrained target. `inits` are the user's starts, if any.

    On `terraced` ground each step is a peak, so the search only gives the chains their starts.
    """
    search = Search(target, rng, inits or [None], gradient, cores)
    countless = terraced or any(sum(map(bool, each.chances)) > MANY_SIMILAR for each in exchanges)
    basins = heavy(search.run(most=BRIEF if countless or vectors else MOST_SHARES))
    hopping = hops(vectors, target.recover(basins[0].x[None], rng)[0]) if vectors else []
    if vectors and search.shares == BRIEF and not (countless or hopping):
        basins = heavy(search.go_on())
    gradient = search.climber.exact
    peaks, jumps, problems = [basin for basin in basins if basin.peak and not terraced], None, []
    swapped = _relabelled(target, peaks[:MOST_MODES])
    if len(peaks) > 1 and not (swapped and inits):  # the user's start picks a labelling
        scales = scales_of(target, mapped := peaks[:MOST_MODES], gradient)
        jumps = Jumps.between(mapped, scales)
        if scales.ndim == 3:
            light = set(map(id, compress(mapped, _light(search, mapped, scales))))
            basins = [basin for basin in basins if id(basin) not in light]
    if len(peaks) > 1 and (names := singular_terms(target.model, target.constrain(peaks[0].x))):
        problems.append(
            f"The covariance of {listed(names)} is singular where the posterior is highest, so the "
            f"density there is only rounding error. {JITTER}."
        )
    elif swapped and not inits:
        problems.append(
            f"The labels switch: the posterior has modes that only swap the values of "
            f"{listed(swapped)}, so a summary of one component mixes them all. Make one such "
            "unknown a vector with ordered=True in its ppl.prior."
        )
    elif not swapped and (search.unfinished or len(peaks) > MOST_MODES):
        problems.append(
            f"The posterior has more separate modes than the search could map ({len(peaks)} with "
            "mass), so the draws may miss some. Use the sampler 'smc', or narrower priors."
        )
    floor = basins[0].log_mass - LIGHT - target.dim / 4
    basins = [search.with_safe_entry(basin) for basin in basins if basin.log_mass >= floor]
    return Survey(target, basins, gradient, jumps, exchanges, hopping, problems)


def _light(search: Search, peaks: Sequence[Basin], scales: Array) -> Array:
    """Which peaks have little mass beside the heaviest, by their full curvature.

    That overstates the mass of a bent ridge, so the heaviest is weighed by importance sampling,
    which errs on the low side.
    """
    masses = log_masses(peaks, scales)
    best, z = int(masses.argmax()), search.rng.standard_normal((WEIGHED, search.target.dim))
    heights = search.climber.heights(peaks[best].x + z @ scales[best].T)
    log_ratio = np.logaddexp.reduce(heights - peaks[best].logp + (z * z).sum(1) / 2)
    return np.asarray(masses < masses[best] + min(log_ratio - np.log(WEIGHED), 0) - LIGHT)


def _relabelled(target: Target, peaks: Sequence[Basin]) -> list[str]:
    """The unknowns whose values only change places between the first peak and one as high."""
    twins = [peak for peak in peaks[1:] if abs(peak.logp - peaks[0].logp) < 0.05]
    if not twins:
        return []
    points = target.constrain([peaks[0].x, peaks[0].x + peaks[0].widths, *(p.x for p in twins)])
    points = {name: points[name] for name in target.names}  # of many effects, some match by chance
    names = np.repeat(list(points), [value[0].size for value in points.values()])
    first, nearby, *others = np.hstack([v.reshape(len(v), -1) for v in points.values()])
    width = abs(nearby - first)
    for other in others:
        moved = np.flatnonzero(abs(other - first) > width)[:1000]
        gaps = abs(first[moved, None] - other[moved]).min(1, initial=np.inf)
        swapped = moved[gaps < 0.2 * width[moved]]
        if len(swapped) >= max(2, len(moved) / 2):  # a weight p becomes 1 - p, which is no swap
            return list(dict.fromkeys(names[swapped].tolist()))
    return []
