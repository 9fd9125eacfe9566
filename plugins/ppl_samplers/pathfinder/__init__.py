"""Pathfinder: the best Gaussian approximation along each of several climbs."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.importance import Approximation, weighted_draws

STEPS = 200  # of a climb
PLACES, TRIAL_DRAWS = 20, 16  # approximations that are tried along a path, and draws to judge each
REACH = 4  # in widths: how far from a basin's top a path starts
POOR = 5  # an approximation whose lower bound is this far below the best one's is dropped
TESTED = 4000  # proposals, which show one lost direction among some dozens
NARROW = (
    "The draws cannot be trusted: they are too narrow in some direction, as along a ridge. Centre "
    "the predictors, or use the sampler 'nuts'."
)


def pathfinder(
    run: ppl.Run, *, paths: int = 8, history: int = 12, pool: int | None = None
) -> ppl.Draws:
    """Multi-path Pathfinder (Zhang, Carpenter, Gelman and Vehtari, JMLR 2022).

    Each of the `paths` is a climb by L-BFGS. At each point of it, the last `history` steps give a
    Gaussian, and the one with the highest evidence lower bound is kept. Together they are a
    proposal for `pool` weighted draws. The cost is linear in the number of unknowns.
    """
    ppl.require_count("paths", paths, 1)
    ppl.require_count("history", history, 1)
    basins = ppl.find_mass(run.target, run.rng, run.init)
    target = copy.copy(run.target)  # so that the NaNs of discarded trials go unreported

    def best_along_path(task: tuple[int, np.random.Generator]) -> tuple[float, Approximation]:
        index, rng = task
        basin = basins[index % len(basins)]
        start = basin.x + REACH * basin.widths * rng.standard_normal(target.dim)
        while not np.isfinite(target.logp_and_grad(start)[0]):
            start = basin.x + (start - basin.x) / 2
        path = ppl.climb(target, start, basin.widths, STEPS)
        gradients = target.logp_and_grad(path)[1]
        ends = np.unique(np.geomspace(1, len(path), PLACES).round().astype(int))
        windows = [slice(max(end - history - 1, 0), end) for end in ends]
        tried = [_from_steps(path[w], gradients[w], basin.widths) for w in windows]
        seed = rng.integers(2**63)  # the same noise for each, so that it hardly affects the choice
        bounds = [_lower_bound(target, each, np.random.default_rng(seed)) for each in tried]
        return max(bounds), tried[np.argmax(bounds)]

    bounds, parts = zip(*run.map(best_along_path, enumerate(run.rng.spawn(paths))), strict=True)
    kept = np.flatnonzero(np.array(bounds) >= max(bounds) - POOR)
    draws = weighted_draws(run, [parts[k] for k in kept], np.array(bounds)[kept], pool)
    return replace(draws, problems=[NARROW] * _lacks_a_direction(target, draws))


def _lacks_a_direction(target: ppl.Target, draws: ppl.Draws) -> bool:
    """Draws far too narrow along a ridge have even weights, so test them by Stein's identity.

    Under a density with no wall, (x - mean) · gradient has a mean of -1 for each direction.
    """
    points, log_weights = draws.points[:TESTED], np.asarray(draws.log_weights)[:TESTED]
    if not np.isfinite(log_weights).all():
        return False
    weights = np.asarray(ppl.softmax(log_weights))
    pulls = np.vecdot(points - weights @ points, target.logp_and_grad(points)[1])
    error = np.linalg.norm(weights * (pulls - weights @ pulls))
    return bool(target.dim + weights @ pulls > max(0.5, 5 * error))


def _from_steps(points: Array, gradients: Array, widths: Array) -> Approximation:
    """The Gaussian that BFGS updates of a diagonal give, centred a Newton step from the last point.

    The updates are made in the span of the steps and gradients, as they change nothing else.
    """
    steps, changes = np.diff(points, axis=0), -np.diff(gradients, axis=0)
    curved = np.einsum("ij,ij->i", steps, changes) > 1e-10
    steps, changes = steps[curved], changes[curved]
    if len(steps):  # steps that are far from their changes of gradient correct the widths
        ratios = ((steps**2).sum(0) + 1e-12 * widths**2) / ((changes**2).sum(0) + 1e-12 / widths**2)
        widths = ratios**0.25
    steps, changes = steps / widths, changes * widths
    basis = np.linalg.qr(np.vstack([steps, changes]).T)[0]
    covariance = identity = np.eye(basis.shape[1])
    for s, y in zip(steps @ basis, changes @ basis, strict=True):
        keep = identity - np.outer(s, y) / (s @ y)
        covariance = keep @ covariance @ keep.T + np.outer(s, s) / (s @ y)
    variances, vectors = np.linalg.eigh(covariance)
    axes, variances, slope = basis @ vectors, np.maximum(variances, 1e-12), gradients[-1] * widths
    newton = slope + axes @ ((variances - 1) * (slope @ axes))
    return Approximation(points[-1] + widths * newton, widths, axes, np.sqrt(variances))


def _lower_bound(target: ppl.Target, guess: Approximation, rng: np.random.Generator) -> float:
    """The mean log weight of a few draws. One outside the support counts as the worst inside."""
    points = guess.draw(rng, TRIAL_DRAWS)
    log_weights = target.logp(points) - guess.logp(points)
    inside = log_weights[np.isfinite(log_weights)]
    return float(np.fmax(log_weights, inside.min()).mean()) if inside.size else -1e300


@ppl.hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    register("pathfinder", pathfinder, needs=("gradient", "continuous", "centring"))
