"""What an envelope is, and the search for the place where it fits worst."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers import independent

ROUNDING = 1e-7  # the density may be above an envelope by this share, as when the two touch
DEPTH = 600  # probes follow a tail until the log density has fallen by this much

type Score = Callable[[Array], Array]


@dataclass(frozen=True)
class Compiled:
    """A target whose kernel turns `inputs` uniform numbers into `block` ratios and proposals."""

    target: ppl.Target
    inputs: int
    block: int


class Envelope(Protocol):
    """A proposal for points of `target`, and the log of a bound on density / proposal."""

    @property
    def target(self) -> ppl.Target: ...

    @property
    def log_bound(self) -> float: ...

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Rows of proposals."""

    def ratio(self, points: Array) -> Array:
        """Density / (bound * proposal) at each row, and NaN where the density is."""

    @property
    def compiled(self) -> Compiled | None: ...

    def covering(self, violation: Array) -> "Envelope":
        """An envelope that covers this point too; or an error, if it may not be changed."""


@dataclass(frozen=True)
class Worst:
    """The largest log of density / proposal found, where, and whether it has no limit."""

    x: Array
    log_ratio: float
    unbounded: bool


@dataclass(frozen=True)
class Prober:
    """Searches an unconstrained target, from its modes far into its tails."""

    target: ppl.Target
    modes: list[ppl.Mode]
    rng: np.random.Generator
    batch: int

    def depth(self, points: Array) -> Array:
        """How far the log density is below the highest mode."""
        return self.modes[0].logp - independent.in_batches(self.target, points, self.batch)

    def probes(self, draws: Array) -> Array:
        """The draws, points around each mode, and points on rays from the modes to the tails."""
        dim, found = self.target.dim, [draws[np.isfinite(draws).all(1)]]
        for mode in self.modes:
            scattered = self.rng.normal(size=(16 * dim, dim)) @ mode.scale.T
            axes = np.vstack([mode.scale.T, np.diag(np.linalg.norm(mode.scale, axis=1))])
            rays = np.vstack([scattered, axes, -axes]) / 4
            found.append(mode.x[None])
            while len(rays):
                found.append(points := mode.x + rays)
                lengths = np.linalg.norm(np.linalg.solve(mode.scale, rays.T), axis=0)
                alive = (self.depth(points) < DEPTH) & (lengths > 0) & (lengths < 1e120)
                rays = (rays * np.maximum(1.3, lengths**0.12)[:, None])[alive]
        return np.concatenate(found)

    def worst(self, log_ratio: Score, points: Array) -> Worst:
        """Climb from the worst points. A ratio that grows all the way out has no limit."""

        def within(limit: float) -> Score:
            def score(points: Array) -> Array:
                values = independent.in_batches(log_ratio, points, self.batch)
                return np.where((self.depth(points) < limit) & ~np.isnan(values), values, -np.inf)

            return score

        x, highest = self.ascend(within(DEPTH), points)
        far = self.depth(x[None])[0] > DEPTH / 2
        growing = far and highest > self.ascend(within(DEPTH / 2), points)[1] + 0.01
        return Worst(x, highest, bool(growing or highest == np.inf))

    def ascend(self, score: Score, points: Array, count: int = 24) -> tuple[Array, float]:
        """The best point that random steps of many sizes reach. It needs no smoothness."""
        values, dim = score(points), self.target.dim
        ranked = np.argsort(-values)  # the best, and ever more thinly the rest, for other hills
        chosen = ranked[np.unique(np.geomspace(1, max(len(points) // 2, 1), count).astype(int)) - 1]
        points, values, rows = points[chosen], values[chosen], np.arange(len(chosen))
        centres = np.array([mode.x for mode in self.modes])
        scales = np.array([mode.scale for mode in self.modes])
        offsets = np.linalg.solve(scales, (points[:, None] - centres)[..., None])[..., 0]
        distances = np.linalg.norm(offsets, axis=2)
        scales, sizes = scales[distances.argmin(1)], 0.3 * np.maximum(distances.min(1), 1)
        for _ in range(10 + 5 * dim):
            lengths = sizes[:, None] * 10 ** self.rng.uniform(-1.5, 0.7, (len(rows), 16))
            steps = self.rng.normal(size=(*lengths.shape, dim)) @ scales.mT * lengths[..., None]
            tried = points[:, None] + steps / np.sqrt(dim)
            scores = score(tried.reshape(-1, dim)).reshape(lengths.shape)
            best = rows, scores.argmax(1)
            better = scores[best] > values
            points[better], values[better] = tried[best][better], scores[best][better]
            sizes = np.where(better, 1.5 * lengths[best], sizes / 4)
        return points[values.argmax()], float(values.max())


def prober(run: ppl.Run, target: ppl.Target) -> Prober:
    """Find the modes to probe from."""
    modes = ppl.find_modes(target, run.rng, run.init)
    return Prober(target, modes, run.rng, independent.batch_size(target))
