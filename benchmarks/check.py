"""Is a set of draws right? Its summaries against a reference, within Monte Carlo error."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from numpy.typing import NDArray as Array
from scipy.special import stdtrit

from benchmarks.references import Reference

REFERENCE_ESS = 10_000  # posteriordb's standard; the other references are about as good
FALSE_ALARMS = 0.001  # per trace, shared among all of its comparisons
ERROR_DF = 50  # Monte Carlo errors are estimates too, so allow Student's tails
MAX_RHAT = 1.05  # beyond this the error estimates mean nothing


@dataclass(frozen=True)
class Verdict:
    ok: bool
    z: float  # the largest discrepancy, in standard errors
    z_limit: float
    worst: str  # where that is
    rhat: float  # the largest, over every element
    ess: float  # the smallest bulk ESS, over every element
    divergent: float  # the share of draws


def variables(reference: Reference) -> list[str]:
    return list(dict.fromkeys(element.partition("[")[0] for element in reference))


def check_trace(trace: xr.DataTree, reference: Reference) -> Verdict:
    """Check a ppl trace, e.g. `check_trace(trace, reference("radon", folder))`."""
    draws = {name: trace["posterior"][name].values for name in variables(reference)}
    return check(draws, reference, int(np.sum(trace["sample_stats"].get("diverging", 0))))


def check(draws: Mapping[str, Array], reference: Reference, divergences: int = 0) -> Verdict:
    """Check arrays of shape (chain, draw, ...). Variables that the reference lacks are ignored."""
    scores = {}
    for element, expected in reference.items():
        name, _, index = element.rstrip("]").partition("[")
        x = draws[name][..., int(index)] if index else draws[name]
        scores |= {f"{key} of {element}": z for key, z in _scores(x, expected).items()}
    worst = max(scores, key=scores.__getitem__)
    limit = float(stdtrit(ERROR_DF, 1 - FALSE_ALARMS / (2 * len(scores))))

    columns = [np.atleast_3d(draws[name]) for name in variables(reference)]
    every = np.moveaxis(np.concatenate(columns, axis=2), 2, 0)
    rhat = float(np.max(array_stats.rhat(every)))
    ess = float(np.min(array_stats.ess(every, method="bulk")))
    ok = scores[worst] <= limit and rhat <= MAX_RHAT
    return Verdict(ok, scores[worst], limit, worst, rhat, ess, divergences / every[0].size)


def _scores(x: Array, expected: dict[str, float]) -> dict[str, float]:
    comparisons = {  # statistic -> difference, its standard error, its effective sample size
        key: (
            value - expected[key],
            array_stats.mcse(x, method=key),
            array_stats.ess(x, method=key),
        )
        for key, value in [("mean", x.mean()), ("sd", x.std(ddof=1))]
    }
    for key, p in ("q05", 0.05), ("q95", 0.95):
        # Count the draws below the reference's quantile: unlike the error of a quantile,
        # the error of a share needs no noisy estimate of the density in the tail.
        ess = array_stats.ess(x, method="quantile", prob=p)
        comparisons[key] = np.mean(x <= expected[key]) - p, np.sqrt(p * (1 - p) / ess), ess
    scores = {}
    for key, (difference, error, ess) in comparisons.items():
        # The reference's error is ours, scaled to its effective sample size.
        z = abs(difference) / (error * np.sqrt(1 + ess / REFERENCE_ESS))
        scores[key] = float(np.nan_to_num(z, nan=np.inf))
    return scores
