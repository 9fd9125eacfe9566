"""What warm-up finds out about a posterior: its shape, its centring, and how slowly it mixes."""

import numpy as np

import ppl
from ppl.graph import Array

MOST_ROUNDS = 40
WALL, MOST_HALVINGS = 10, 20  # a second difference over half a standard deviation should be 1/4
GOAL = 2.5  # draws for each independent one
DEGREES = 1.0  # of the jumps' Student t: lighter tails than Cauchy's miss a curved ridge's ends
REACH = 25  # standard deviations: a further jump would meet little but overflow
TRIAL_JUMPS, MOST_JUMPS = 500, 32
USEFUL = 0.01  # the least effective share of trial jumps: under it, they would hardly ever land


@np.errstate(all="ignore")
def from_curvature(target: ppl.Target, x: Array, directions: Array) -> Array:
    """Directions in which the posterior near x is uncorrelated, by differences along these."""
    steps = 0.5 * directions
    for _ in range(MOST_HALVINGS):  # a step into a wall says nothing of the shape near x
        if not (
            steep := 2 * target.logp(x) - target.logp(x + steps) - target.logp(x - steps) > WALL
        ).any():
            break
        steps[steep] /= 2
    hessian = ppl.curvature(target, x, steps, gradient=False)
    own = np.diag(hessian)
    if not (np.isfinite(hessian).all() and (abs(own) > 1e-9).all()):
        return directions
    size = np.sqrt(abs(own))
    values, vectors = np.linalg.eigh(hessian / size / size[:, None])
    found = (vectors / np.sqrt(np.maximum(abs(values), 1e-4))).T @ (steps / size[:, None])
    return np.asarray(found)


@np.errstate(all="ignore")
def from_draws(points: Array, directions: Array) -> Array:
    """Directions in which the draws are uncorrelated, with unit variance.

    Correlations along the old directions are shrunk by the share that noise would explain.
    """
    n, dim = points.shape
    if not (np.isfinite(directions).all() and np.linalg.slogdet(directions)[0]):
        return directions
    along = ((points - points.mean(0)) @ np.linalg.inv(directions)).T
    spread = along.std(1)
    along /= spread[:, None]
    if not np.isfinite(along).all():
        return directions
    correlation = along @ along.T / n - np.eye(dim)
    noise = dim * (dim - 1) * np.median(autocorrelation_time(along.T)) / n
    kept = np.clip(1 - noise / (np.sum(correlation**2) + 1e-300), 0, 1 - 1e-6)
    values, vectors = np.linalg.eigh(np.eye(dim) + kept * correlation)
    return np.asarray((vectors * np.sqrt(values)).T @ (spread[:, None] * directions))


@np.errstate(all="ignore")
def autocorrelation_time(points: Array) -> Array:
    """Each column's autocorrelation time, as far as the first few lags show it."""
    z = (points - points.mean(0)) / points.std(0)
    times = 1 + 2 * sum((z[lag:] * z[:-lag]).mean(0) for lag in range(1, 6))
    return np.fmax(times, 1)


def rounds_needed(points: Array, rounds: int) -> int:
    """The rounds a draw for which the slowest slot, or its spread, would mix as GOAL asks."""
    slowest = autocorrelation_time(np.hstack([points, abs(points - points.mean(0))])).max()
    return int(np.clip(np.ceil(rounds * slowest / GOAL - 0.2), 1, MOST_ROUNDS))


@np.errstate(all="ignore")
def jumps_needed(
    target: ppl.Target, centre: Array, directions: Array, rng: np.random.Generator
) -> int:
    """The jumps a round for which no region would hold the chain for much longer than a round.

    A point holds it for about p / q jumps (Liu 1996). Proposals find the points where that is
    largest far sooner than the chain does, which seldom goes there and then stays long.
    """
    z = rng.standard_normal((TRIAL_JUMPS, len(directions)))
    z *= np.sqrt(DEGREES / rng.chisquare(DEGREES, (TRIAL_JUMPS, 1)))
    squares = DEGREES + (z * z).sum(1)
    near = squares <= REACH**2
    log_ratios = np.full(TRIAL_JUMPS, -np.inf)
    log_ratios[near] = target.logp(centre + z[near] @ directions)
    log_ratios += (DEGREES + len(directions)) / 2 * np.log(squares)
    ratios = np.exp(log_ratios - log_ratios.max())
    ratios /= ratios.mean()
    if not 1 / np.mean(ratios**2) > USEFUL:
        return 0
    return int(min(np.ceil(ratios.max()), MOST_JUMPS))


@np.errstate(all="ignore")
def recentre(target: ppl.Target, points: Array) -> bool:
    """Fit the target's coordinates, if it learns any, and rewrite the points to match."""
    if target.adaptive:
        points[:] = target.adapt(points)
    return target.adaptive
