"""Rank R-hat and effective sample size, by Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

ArviZ gives the same numbers, but takes longer over a small model's draws than the sampler does.
"""

import functools

import numpy as np

from ppl.graph import Array


def diagnose(draws: Array) -> tuple[float, float]:
    """R-hat, and the smaller of bulk and tail ESS, from one element's (chain, draw) array."""
    half, ordered = draws.shape[1] // 2, np.sort(draws, axis=None)
    split = np.concatenate([draws[:, :half], draws[:, -half:]])
    tails = np.interp(np.array([0.05, 0.95]) * (draws.size - 1), np.arange(draws.size), ordered)
    series = np.array([*_folded_and_bulk(split), *(split <= tail for tail in tails)])
    means = series.mean(2, keepdims=True)
    series -= means
    within = np.einsum("ijk,ijk->i", series, series) / (len(split) * (half - 1))
    overall = within * (1 - 1 / half) + means.var((1, 2), ddof=1)
    r_hat = np.sqrt(np.fmax(*(overall[:2] / within[:2])))
    times = [
        _autocorrelation_time(1 - (w - covariances) / variance) if variance else 1
        for covariances, w, variance in zip(
            _autocovariances(series[1:]), within[1:], overall[1:], strict=True
        )
    ]
    return r_hat, split.size / max(*times, 1 / np.log10(split.size))


def _folded_and_bulk(x: Array) -> Array:
    """The normal scores of the distances from the median, and of the draws. They share a sort."""
    order = x.argsort(axis=None)
    ordered, scores = x.take(order), np.empty((2, x.size))
    distances = abs(ordered - (ordered[x.size // 2 - 1] + ordered[x.size // 2]) / 2)
    merged = distances.argsort(kind="stable")
    scores[0][order[merged]] = _normal_scores(distances[merged])
    scores[1][order] = _normal_scores(ordered)
    return scores.reshape(2, *x.shape)


def _normal_scores(ordered: Array) -> Array:
    """Tied draws share the mean of their ranks."""
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))
    return _by_twice_the_rank(ordered.size)[edges[:-1] + edges[1:] + 1].repeat(np.diff(edges))


@functools.lru_cache(maxsize=1)
def _by_twice_the_rank(size: int) -> Array:
    from scipy.special import ndtri

    return np.asarray(ndtri((np.arange(2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4)))


def _autocovariances(centred: Array) -> Array:
    """From (series, chain, draw) to (series, lag), averaged over the chains."""
    count = centred.shape[2]
    spectra = np.fft.rfft(centred, 1 << (2 * count - 1).bit_length()).view(float)
    squares = np.einsum("ijk,ijk->ik", spectra, spectra) / centred[0].size
    power: Array = squares[:, ::2] + squares[:, 1::2]
    return np.fft.irfft(power)[:, :count]


def _autocorrelation_time(correlations: Array) -> float:
    """By Geyer's initial monotone sequence. The first even lag past its end counts if positive."""
    correlations[0] = 1
    end = (len(correlations) - 3) // 2 * 2
    pairs = np.minimum.accumulate(correlations[:end:2] + correlations[1:end:2])
    pairs = pairs[pairs > 0]
    return float(2 * pairs.sum() - 1 + max(correlations[2 * len(pairs)], 0))
