"""Leads for the search: among many points, those from which a climb may find a new basin."""

from collections.abc import Sequence

import numpy as np

from ppl.dsl import Target
from ppl.graph import Array
from ppl.optimise.basins import Basin, heavy
from ppl.optimise.climbing import Climber
from ppl.optimise.starts import scattered

SWEPT_SLOTS, SWEPT_PEAKS = 4, 6  # in a round, and climbs from each sweep
CRESTED = 0.1  # of a sweep's points: where it is far too coarse, a third of them are crests


def screened(climber: Climber, starts: Array, peaks: Sequence[Basin]) -> Array:
    """In turn, the highest start, one as it comes, and two that the known peaks explain least.

    On a Gaussian hill, the slope towards the top is twice the height still to climb. One
    gradient tests that, so a basin is noticed though few starts lie in it.
    """
    target, peaks = climber.target, heavy(list(peaks))[:8]
    if not peaks and target.adaptive:  # a hierarchy seldom has one, and its climbs seldom fail
        return starts
    if not peaks:  # the highest, and one as it comes
        order = np.column_stack([np.argsort(-climber.heights(starts)), range(len(starts))])
        return np.asarray(starts[[*dict.fromkeys(order.ravel())]])
    tops = np.array([peak.x for peak in peaks])
    if climber.exact:
        parts = climber.in_parts(target.logp_and_grad, starts)
        heights, gradients = map(np.concatenate, zip(*parts, strict=True))
        slopes = tops @ gradients.T - np.einsum("ij,ij->i", starts, gradients)
    else:
        heights = target.logp(starts)
        slopes = np.array([target.logp(starts + 1e-3 * (top - starts)) for top in tops])
        slopes = (slopes - heights) / 1e-3
    left = np.array([[peak.logp] for peak in peaks]) - heights
    excess = np.where(np.isfinite(heights), np.arctan2(slopes, left) - np.arctan(2), 0)
    count = len(starts) // 12 + 2
    # Too steep a slope may only be an exponential wall, so the gentlest have their own turn.
    high, gentle, odd = np.argsort([-heights, excess.max(0), -abs(excess).min(0)])[:, :count]
    return np.asarray(starts[np.column_stack([high, np.arange(count), gentle, odd]).ravel()])


def swept(
    climber: Climber, best: Basin, rng: np.random.Generator, count: int
) -> tuple[Array, bool]:
    """The highest crests among so many points on lines through a peak, along one slot each.

    Also whether the lines were fine enough to show all their crests.
    """
    target, crests, resolved = climber.target, [], True
    slot_count = min(SWEPT_SLOTS, target.dim)
    places = scattered(target, rng, min(count // slot_count, 2**22 // target.dim + 8))
    # A slot whose peak is narrowest beside its prior has most room for other peaks.
    room = np.nan_to_num(places.std(0) / best.widths, posinf=0) * rng.random(target.dim)
    for slot in np.argsort(-room)[:slot_count]:
        points = _line_through(target, best.x, slot, places)
        heights = climber.heights(points)
        tops = 1 + np.flatnonzero(np.diff(np.sign(np.diff(heights))) < 0)
        resolved &= tops.size < CRESTED * len(points)
        crests.append(points[tops[np.argsort(-heights[tops])[:SWEPT_PEAKS]]])
    return np.concatenate(crests), resolved


def _line_through(target: Target, x: Array, slot: int, places: Array) -> Array:
    """Copies of x, in which one slot runs in order through its values in some other places.

    An element of an ordered vector passes its neighbours, as a component of a mixture would, and
    takes along its entry in every other unknown of that length.
    """
    unknowns, points = target.posterior.unknowns, np.tile(x, (len(places), 1))
    name = next(name for name, own in target.slices.items() if own.start <= slot < own.stop)
    if not unknowns[name].ordered or len(shape := unknowns[name].shape) > 1:
        points[:, slot] = np.sort(places[:, slot])
        return points
    values, rows = target.constrain(points), np.arange(len(places))
    anywhere = target.constrain(places)[name][rows, rows % shape[0]]
    values[name][:, slot - target.slices[name].start] = np.sort(anywhere)
    order = values[name].argsort(1)
    for other, unknown in unknowns.items():
        if other == name or (unknown.shape[:1] == shape and not unknown.ordered):
            values[other] = values[other][rows[:, None], order]
    return target.unconstrain(values)
