"""Metropolis with moves that are learned during warm-up, and fixed from then on.

A round makes a random-walk step along each principal direction of the posterior (Haario, Saksman
and Tamminen 2005), one for each discrete value, and some jumps: independent proposals from a
Cauchy law fitted to the posterior (Tierney 1994). A draw is enough rounds to forget the last.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.mh import learning
from ppl_samplers.mh.learning import DEGREES, REACH
from ppl_samplers.supports import require_movable, slot_bounds

ACCEPTANCE = 0.35  # near the best for steps that avoid zero (Yang and Rodríguez 2013)
MOST_VALUES = 2000
FEWEST = 20  # draws that say anything of the posterior's shape

# Where each window of warm-up ends, as a share of it. The chain may still be far from the mass in
# the early ones, where its draws say less about the posterior's shape than the curvature does.
EARLY = (0.04, 0.08, 0.12, 0.16, 0.2, 0.25)
LATE = (0.35, 0.5, 0.75, 1.0)


class Moves(NamedTuple):
    """What is learned. Each array has an entry, or a row and a column, for each slot."""

    directions: Array  # as rows, about one standard deviation long; for a discrete slot, its axis
    inverse: Array  # takes x - centre to its coordinates along the directions
    centre: Array
    scales: Array  # the typical length of a step along each direction
    counts: Array  # rounds in a draw, and jumps in a round


@ppl.jit
def _accept(
    x: Array, y: Array, logp: Array, logp_y: float, log_q_ratio: float, rng: np.random.Generator
) -> bool:
    """The Metropolis-Hastings rule. `logp[0]` is the log density at x."""
    if not (logp_y < np.inf and -rng.standard_exponential() < logp_y - logp[0] + log_q_ratio):
        return False
    logp[0] = logp_y
    for i in range(x.size):
        x[i] = y[i]
    return True


@ppl.jit
def _step(
    x: Array, y: Array, moves: Moves, k: int, discrete: bool, rng: np.random.Generator
) -> None:
    """Propose y along direction k, as likely forwards as backwards."""
    length = moves.scales[k] * np.exp(0.5 * rng.standard_normal())
    length = np.floor(length) + 1 if discrete else length
    length = length if rng.random() < 0.5 else -length
    for i in range(x.size):
        y[i] = x[i] + length * moves.directions[k, i]


@ppl.jit
def _jump(x: Array, y: Array, moves: Moves, discrete: Array, rng: np.random.Generator) -> float:
    """Propose all the continuous slots of y afresh, and return log q(x) - log q(y).

    That is -inf if either point is beyond the jumps' reach.
    """
    stretch = np.sqrt(0.5 * DEGREES / rng.standard_gamma(0.5 * DEGREES))
    for i in range(x.size):
        y[i] = x[i] if discrete[i] else moves.centre[i]
    squares_x, squares_y, power = DEGREES, DEGREES, DEGREES
    for k in range(x.size):
        if not discrete[k]:
            old, new = 0.0, stretch * rng.standard_normal()
            for i in range(x.size):
                old += moves.inverse[k, i] * (x[i] - moves.centre[i])
                y[i] += new * moves.directions[k, i]
            squares_x, squares_y, power = squares_x + old**2, squares_y + new**2, power + 1
    if max(squares_x, squares_y) > REACH**2:
        return -np.inf
    return float(0.5 * power * np.log(squares_y / squares_x))


@ppl.jit
def _draws(
    target: ppl.Target,
    x: Array,
    logp: Array,
    moves: Moves,
    slots: tuple[Array, Array, Array],
    gain: float,
    rng: np.random.Generator,
    out: tuple[Array, Array, Array],
) -> None:
    """Fill `out` with each draw's point, its last proposal, and that one's fate."""
    (discrete, lower, upper), (points, proposals, accepted) = slots, out
    y, moved = np.empty(x.size), False
    for n in range(len(points)):
        for _ in range(moves.counts[0]):
            for _ in range(moves.counts[1]):
                log_q_ratio = _jump(x, y, moves, discrete, rng)
                if log_q_ratio > -np.inf:
                    _accept(x, y, logp, target.logp(y), log_q_ratio, rng)
            for k in range(x.size):
                _step(x, y, moves, k, discrete[k], rng)
                logp_y = target.logp(y) if lower[k] <= y[k] <= upper[k] else -np.inf
                moved = _accept(x, y, logp, logp_y, 0.0, rng)
                if gain:
                    moves.scales[k] *= np.exp(gain * (moved - ACCEPTANCE))
                    moves.scales[k] = max(moves.scales[k], 0.5 * discrete[k])
        accepted[n] = moved
        for i in range(x.size):
            points[n, i], proposals[n, i] = x[i], y[i]


def adaptive(chain: ppl.Chain) -> Iterator[tuple[Array, Array, dict[str, Array]]]:
    """Batches of points, proposals and statistics."""
    target, x, dim = chain.target, chain.start, chain.target.dim
    slots = _slots(target)
    rounds = np.array([1 + (dim > 5), 0])
    first = Moves(np.eye(dim), np.eye(dim), np.zeros(dim), np.ones(dim) * chain.widths, rounds)
    saved = zip(Moves.__annotations__, first, strict=True)
    moves = Moves(*(chain.state.setdefault(name, array) for name, array in saved))

    def batch(count: int, gain: float) -> tuple[Array, Array, dict[str, Array]]:
        points, proposals = np.empty((2, count, dim))
        out = points, proposals, np.empty(count, bool)
        _draws(target, x, np.array([target.logp(x)]), moves, slots, gain, chain.rng, out)
        steps = np.full(count, moves.counts[0] * (dim + moves.counts[1]))
        return points, proposals, {"accepted": out[2], "n_steps": steps}

    done = 0
    for share in EARLY + LATE:
        gain = 1.0 if share in EARLY else 0.15 if share < 1 else 0.03
        window = []
        while left := round(share * chain.tune) - done:
            points, proposals, stats = batch(min(chain.room, left), gain)
            window.append(points)
            done += len(points)
            # The state must be final when the last draw is handed over.
            if done == chain.tune and sum(map(len, window)) >= FEWEST:
                moves.counts[0] = learning.rounds_needed(np.concatenate(window), moves.counts[0])
            yield points, proposals, stats
        if done < chain.tune and sum(map(len, window)) >= (4 if share in EARLY else FEWEST):
            _learn(chain, moves, np.concatenate(window), share)
    while True:
        yield batch(chain.room, 0.0)


def _learn(chain: ppl.Chain, moves: Moves, points: Array, share: float) -> None:
    """Improve the moves at the end of a window, from the curvature or from its draws."""
    target, x, free = chain.target, chain.start, ~chain.target.discrete
    # Draws from several modes show how far apart those are, and not the shape of any.
    local = share in EARLY or "modes" in chain.attrs
    if share > LATE[0]:
        moves.counts[0] = learning.rounds_needed(points, moves.counts[0])
    if not free.any():
        return
    directions = moves.directions[free] * (moves.scales[free, None] / 2)
    recentred = share >= EARLY[2] and learning.recentre(target, points)
    x[:], moves.centre[:] = points[-1], points.mean(0)
    if local or recentred:
        directions = learning.from_curvature(target, x, directions)
    found, square = directions[:, free], np.ix_(free, free)
    if not local:
        found = learning.from_draws(points[:, free], found)
    if np.isfinite(found).all() and np.linalg.slogdet(found)[0]:
        moves.directions[square], moves.inverse[square] = found, np.linalg.inv(found).T
        moves.scales[free] = 2.0
    if not local:
        centre = np.where(free, moves.centre, x)
        moves.counts[1] = learning.jumps_needed(target, centre, moves.directions[free], chain.rng)


def _slots(target: ppl.Target) -> tuple[Array, Array, Array]:
    """Which slots are discrete, and their bounds where those are known."""
    if target.dim > MOST_VALUES:
        raise ppl.SamplingError(
            f"'mh' learns moves for at most {MOST_VALUES:,} values, and the model has "
            f"{target.dim:,}. Use 'nuts' or 'gibbs'."
        )
    require_movable(target.model, "mh")
    lower, upper = slot_bounds(target.posterior.unknowns.values())
    return target.discrete, lower, upper
