"""R-hat, bulk ESS and moments of thousands of elements at once, without ppl's own code.

These are the rank-normalised split diagnostics of Vehtari, Gelman, Simpson, Carpenter and Bürkner
(2021). ArviZ gives the same numbers, but takes longer than most of the fits.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray as Array
from scipy import fft
from scipy.special import ndtri

from benchmarks.job import Record

BLOCK = 32  # elements at a time, to stay in the cache


def elements(draws: Mapping[str, Array]) -> dict[str, Array]:
    """Each element's (chain, draw) array, under its name in Stan, such as `beta[1]`."""
    found = {}
    for name, x in draws.items():
        for index in np.ndindex(x.shape[2:]):
            place = ",".join(str(i + 1) for i in index)
            found[f"{name}[{place}]" if index else name] = x[..., *index]
    return found


def summarise(draws: Mapping[str, Array]) -> Record:
    """The worst R-hat and ESS, and each element's mean and sd with their Monte Carlo errors."""
    if not all(np.isfinite(x).all() for x in draws.values()):
        return {"error": "some draws are not finite"}
    names = [name for name, x in draws.items() if np.ptp(x)]  # not a triangular matrix's zeros
    if not names:
        return {"error": "the draws are all the same"}
    blocks = (names[i : i + BLOCK] for i in range(0, len(names), BLOCK))
    with np.errstate(all="ignore"):
        table = np.vstack([_table(np.array([draws[n] for n in block], float)) for block in blocks])
    rhat, ess = np.nan_to_num(table[:, 0], nan=np.inf), np.nan_to_num(table[:, 1])
    return {
        "size": draws[names[0]].size,
        "rhat": float(rhat.max()),
        "ess": float(ess.min()),
        "slowest": names[ess.argmin()],
        "moments": dict(zip(names, table[:, 2:].tolist(), strict=True)),
    }


def _table(x: Array) -> Array:
    """From (element, chain, draw), rows of R-hat, ESS, mean, its error, sd and its error."""
    half = x.shape[2] // 2
    x = np.concatenate([x[..., :half], x[..., -half:]], axis=1)
    bulk = _normal_scores(x)
    tails = _normal_scores(np.abs(x - np.median(x, axis=(1, 2), keepdims=True)))
    mean = x.mean(axis=(1, 2))
    unit = np.ptp(x, axis=(1, 2))  # keeps fourth powers in range
    centred = (x - mean[:, None, None]) / unit[:, None, None]
    squares = centred**2
    sd = np.sqrt(squares.mean(axis=(1, 2)))
    mean_error = sd / np.sqrt(_ess(centred))
    sd_error = np.nan_to_num(squares.std(axis=(1, 2)) / np.sqrt(_ess(squares)) / (2 * sd))
    rhat = np.fmax(_rhat(bulk), _rhat(tails))
    return np.column_stack([rhat, _ess(bulk), mean, unit * mean_error, unit * sd, unit * sd_error])


def _normal_scores(x: Array) -> Array:
    flat = x.reshape(len(x), -1)
    n = flat.shape[1]
    order = flat.argsort(axis=1)
    rises = np.diff(np.take_along_axis(flat, order, axis=1), prepend=-np.inf, append=np.inf) > 0
    # Tied draws share the mean of their first and last places.
    first = np.maximum.accumulate(np.where(rises[:, :-1], np.arange(n), 0), axis=1)
    last = np.minimum.accumulate(np.where(rises[:, 1:], np.arange(n), n)[:, ::-1], axis=1)[:, ::-1]
    by_half_rank = ndtri((np.arange(2 * n - 1) / 2 + 5 / 8) / (n + 1 / 4))
    scores = np.empty_like(flat)
    np.put_along_axis(scores, order, by_half_rank[first + last], axis=1)
    return scores.reshape(x.shape)


def _variances(x: Array) -> tuple[Array, Array]:
    """Within the chains, and over all of them."""
    within = x.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (1 - 1 / x.shape[2]) + x.mean(axis=2).var(axis=1, ddof=1)


def _rhat(x: Array) -> Array:
    within, overall = _variances(x)
    return np.sqrt(overall / within)


def _ess(x: Array) -> Array:
    """With Geyer's initial monotone sequence."""
    n, size = x.shape[2], x[0].size
    spectrum = fft.rfft((x - x.mean(axis=2, keepdims=True)).astype(np.float32), 2 * n)
    autocovariance = fft.irfft((np.abs(spectrum) ** 2).mean(axis=1))[:, : n - n % 2] / n
    within, overall = _variances(x)
    rho = 1 - (within[:, None] - autocovariance) / overall[:, None]
    rho[:, 0] = 1
    pairs = np.minimum.accumulate(rho[:, ::2] + rho[:, 1::2], axis=1).clip(min=0)
    # The first even lag past the end still counts if it is positive.
    end = np.count_nonzero(pairs, axis=1)
    extra = np.pad(rho[:, ::2], [(0, 0), (0, 1)])[np.arange(len(x)), end].clip(min=0)
    return size / np.maximum(2 * pairs.sum(axis=1) - 1 + extra, 1 / np.log10(size))
