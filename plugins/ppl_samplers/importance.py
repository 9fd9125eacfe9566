"""Importance sampling from Gaussian approximations, for laplace and pathfinder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers import independent

DEGREES = 5  # of freedom, plus one for each direction, so that a t wastes few draws in any number
EVEN = 0.2  # the share of draws that ignore the approximations' masses, in case those are wrong
MOST_POOLED, WORK = (
    10,
    2 * 10**9,
)  # proposals for each draw, if they take no more operations than this


def log_t(squares: Array, df: float, dim: int) -> Array:
    """The standard multivariate t's log density, given squared distances from its centre."""
    constant = math.lgamma((df + dim) / 2) - math.lgamma(df / 2) - dim / 2 * math.log(df * math.pi)
    return np.asarray(constant - (df + dim) / 2 * np.log1p(squares / df))


@dataclass(frozen=True)
class Approximation:
    """Points like `centre + widths * z`, where z is standard normal but for a few directions.

    Along the orthonormal columns of `axes`, z is a Student t with these `lengths`, whose heavier
    tails keep the importance weights in bounds.
    """

    centre: Array
    widths: Array
    axes: Array
    lengths: Array

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Rows of draws."""
        z, df = rng.standard_normal((count, self.centre.size)), DEGREES + self.lengths.size
        stretch = self.lengths * np.sqrt(df / rng.chisquare(df, (count, 1)))
        return np.asarray(
            self.centre + self.widths * (z + z @ self.axes * (stretch - 1) @ self.axes.T)
        )

    def logp(self, points: Array) -> Array:
        """The log density at each row."""
        z, rank = (points - self.centre) / self.widths, self.lengths.size
        along, df = z @ self.axes, DEGREES + rank
        rest = (
            (z**2).sum(-1) - (along**2).sum(-1) + (self.centre.size - rank) * math.log(2 * math.pi)
        )
        log_volume = np.log(self.widths).sum() + np.log(self.lengths).sum()
        squares = ((along / self.lengths) ** 2).sum(-1)
        return np.asarray(log_t(squares, df, rank) - rest / 2 - log_volume)


def weighted_draws(
    run: ppl.Run, parts: Sequence[Approximation], log_masses: Array, pool: int | None
) -> ppl.Draws:
    """`pool` draws from a mixture of the parts, each weighed against the whole mixture."""
    target, shares = run.target, (1 - EVEN) * ppl.softmax(log_masses) + EVEN / len(parts)
    if pool is None:
        affordable = WORK // (target.cost + 1000 * target.dim)
        pool = int(np.clip(affordable, run.draws, MOST_POOLED * run.draws))
    ppl.require_count("pool", pool, 1)
    counts = run.rng.multinomial(pool, shares)
    points = np.vstack([part.draw(run.rng, n) for part, n in zip(parts, counts, strict=True)])
    run.rng.shuffle(points)
    log_proposal = np.logaddexp.reduce([p.logp(points) for p in parts] + np.log(shares)[:, None])
    done: list[float] = []

    def logp(rows: Array) -> Array:
        run.progress(sum(done))
        done.append(len(rows) / pool)
        return np.asarray(target.logp(rows))

    log_weights = run.map_rows(logp, points) - log_proposal
    ratios = ppl.softmax(log_weights) * pool
    attrs = independent.evidence(
        run.model,
        ppl.logsumexp(log_weights) - math.log(pool),
        log_evidence_error=float(ratios.std() / math.sqrt(pool)),
    )
    return ppl.Draws(points, log_weights=log_weights, attrs=attrs)
