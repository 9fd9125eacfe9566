"""A Metropolis-Hastings move between separate modes.

It maps a point to the same standardised place in another mode (Pompe, Holmes and Łatuszyński,
Annals of Statistics, 2020). It is exact however poorly the modes' shapes are known.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl.dsl import Target
from ppl.graph import Array, softmax
from ppl.optimise.basins import Basin
from ppl.optimise.curvature import Density, principal_axes

MOST_DENSE = 200  # slots; with more, a mode's shape is only its widths
DEGREES = 7  # of the Student t that says which mode a point belongs to
EVEN = 0.2  # the share of proposals that ignore the weights, in case those are wrong
NEGLIGIBLE = 12  # a mode whose log mass is this far below the largest would never be drawn
SLIGHT, RARE = 1e-3, 8  # if all the other modes seem to have so small a share, draws between jumps


@dataclass(frozen=True)
class Jumps:
    """Modes around which points lie like `centres[k] + scales[k] @ normal`.

    A scale is a triangular matrix or, with many slots, only its diagonal.
    """

    centres: Array
    scales: Array
    inverses: Array
    log_heights: Array  # weight over volume
    chances: Array  # of proposing each mode
    interval: int  # draws between moves

    @staticmethod
    def between(peaks: Sequence[Basin], scales: Array) -> "Jumps | None":
        """The move between those peaks that have mass; None if only one has."""
        masses, dense = log_masses(peaks, scales), scales.ndim == 3
        kept = np.flatnonzero(masses > masses.max() - (NEGLIGIBLE if dense else np.inf))
        if len(kept) < 2:
            return None
        inverses = np.linalg.inv(scales[kept]) if dense else 1 / scales[kept]
        even, interval = (1, RARE) if softmax(masses).max() > 1 - SLIGHT else (EVEN, 1)
        chances = (1 - even) * softmax(masses[kept]) + even / len(kept)
        centres, heights = np.array([p.x for p in peaks]), np.array([p.logp for p in peaks])
        return Jumps(centres[kept], scales[kept], inverses, heights[kept], chances, interval)

    def move(self, logp: Density, x: Array, rng: np.random.Generator) -> Array | None:
        """Where x jumps to; None if it stays."""
        standard, membership = self._placed(x)
        old, new = _choice(np.exp(membership), rng), _choice(self.chances, rng)
        if new == old:
            return None
        y = self.centres[new] + _times(self.scales[new], standard[old])
        forth = logp(x) + membership[old] + self._log_volume(old) + np.log(self.chances[new])
        back = logp(y) + self._placed(y)[1][new] + self._log_volume(new)
        log_ratio = back + np.log(self.chances[old]) - forth
        return y if -rng.standard_exponential() < log_ratio < np.inf else None

    def _placed(self, x: Array) -> tuple[Array, Array]:
        """x standardised by each mode, and the log probability that it belongs to each."""
        standard = _times(self.inverses, x - self.centres)
        squares = (standard * standard).sum(1)
        densities = self.log_heights - (DEGREES + x.size) / 2 * np.log1p(squares / DEGREES)
        return standard, densities - np.logaddexp.reduce(densities)

    def _log_volume(self, k: int) -> float:
        scale = self.scales[k]
        return float(np.log(scale.diagonal() if scale.ndim == 2 else scale).sum())


def scales_of(target: Target, peaks: Sequence[Basin], gradient: bool) -> Array:
    """The shape of each peak. Cholesky factors leave a slot in place wherever two agree on it."""
    if target.dim > MOST_DENSE:
        return np.array([peak.widths for peak in peaks])
    axes = np.array([principal_axes(target, p.x, p.widths, gradient) for p in peaks])
    scales = np.linalg.qr(axes.mT, "r").mT
    return np.asarray(scales * np.sign(np.diagonal(scales, 0, 1, 2))[:, None])


def log_masses(peaks: Sequence[Basin], scales: Array) -> Array:
    """By Laplace's approximation, up to a constant."""
    diagonals = np.diagonal(scales, 0, 1, 2) if scales.ndim == 3 else scales
    return np.asarray([peak.logp for peak in peaks] + np.log(diagonals).sum(1))


def _times(scale: Array, x: Array) -> Array:
    return scale * x if scale.ndim == x.ndim else (scale @ x[..., None])[..., 0]


def _choice(chances: Array, rng: np.random.Generator) -> int:
    return min(int(chances.cumsum().searchsorted(rng.random())), len(chances) - 1)
