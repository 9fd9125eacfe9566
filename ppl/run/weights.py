"""Weighted draws: resampling them, and judging how far they can be trusted."""

import numpy as np

from ppl.graph import Array, softmax
from ppl.run.contract import Draws

WORST_K = 0.7  # beyond it, no practical number of draws gives reliable estimates
LEAST_ESS = 400  # as for four Markov chains
FEWEST = 25  # weights to which a tail can be fitted


def resample(log_weights: Array, count: int, rng: np.random.Generator) -> Array:
    """`count` indices in increasing order, each about as often as its weight says.

    This is systematic resampling, which adds the least noise.
    """
    ends = np.cumsum(np.exp(log_weights - np.max(log_weights)))
    return np.asarray(np.searchsorted(ends, (np.arange(count) + rng.random()) / count * ends[-1]))


def unweighted(draws: Draws, count: int, rng: np.random.Generator) -> Draws:
    """Draws of equal weight, by Pareto-smoothed importance resampling.

    Copies of a point stay side by side, so that ArviZ's effective sample size counts them once.
    """
    log_weights, k = _smoothed(np.asarray(draws.log_weights, float))
    ess = 1 / np.sum(softmax(log_weights) ** 2)
    chosen = resample(log_weights, count, rng)
    stats = {name: values[chosen] for name, values in draws.stats.items()}
    attrs = {**draws.attrs, "pareto_k": k, "weights_ess": float(ess)}
    problems = list(draws.problems)
    if k > WORST_K or ess < min(LEAST_ESS, count / 4):
        problems.append(
            f"The draws cannot be trusted, nor can an evidence from them: their weights have a "
            f"Pareto k of {k:.2f} (good is under {WORST_K}) and are worth {ess:.0f} independent "
            "draws. The approximation fits this posterior poorly. Use the sampler 'nuts'."
        )
    return Draws(draws.points[chosen], stats, draws.groups, attrs, problems=problems)


def repeats(points: Array) -> list[str]:
    """A warning if rows of continuous values are mostly copies, as after resampling by hand."""
    first = points[: 10 * LEAST_ESS]
    copies = np.unique(first, axis=0, return_counts=True)[1]
    if len(first) ** 2 / np.sum(copies**2) >= len(first) / 10:
        return []
    return [
        f"The draws cannot be trusted: {len(first):,} of them hold only {len(copies)} distinct "
        "points. Use the sampler 'nuts'. A plugin that resamples should return "
        "ppl.Draws(points, log_weights=) instead."
    ]


def _smoothed(log_weights: Array) -> tuple[Array, float]:
    """The smoothed weights and their Pareto k (Vehtari et al., JMLR 2024)."""
    from arviz_stats.base import array_stats

    finite = np.isfinite(log_weights)
    if finite.sum() < FEWEST:
        return log_weights, np.inf
    if np.ptp(np.sort(log_weights[finite])[-FEWEST // 5 :]) < 1e-6:  # bounded, so with no tail
        return log_weights, 0.0
    with np.errstate(all="ignore"):
        smoothed, k = array_stats.psislw(-log_weights[finite])  # it takes minus the log weights
    if not (np.isfinite(k) and np.isfinite(smoothed).all()):
        return log_weights, np.inf
    result = log_weights.copy()
    result[finite] = smoothed
    return result, float(k)
