"""The second half of a warm-up, as a trial of how fast the chains mix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ppl.dsl import Target
from ppl.graph import Array
from ppl.run.job import Job
from ppl.target.target import CACHED

BATCHES = 10  # in each chain, for the batch means
MOST_ELEMENTS = 2000  # of one unknown; more would cost memory, and mix much as these do
QUICK = 3.3  # R-hat stays under 1.01 in 19 runs of 20 up to a time of 5, and the estimate is noisy
QUICK_GROWTH = 0.4  # chance lifts the largest of many estimates, and the check's limit rises too
EVEN = 0.05  # refined steps in a draw; with more, the tails mixed far slower than they seemed
BY_CHANCE = 0.004  # the share of steps that even a normal law has refined, while the size is tuned
DRIFT_DISCOUNT = 3  # four chains' means overstate a time by this factor in 1 run of 100
_QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])

type Stats = Mapping[str, Array]


@dataclass
class Pilot:
    """One chain's draws, on a scale that all chains share."""

    batches: list[Array] = field(default_factory=list)
    sizes: Sequence[int] = ()  # how many of a batch's rows each unknown has
    steps: int = 0  # evaluations of the density, if the sampler reports `n_steps`
    refined: int = 0  # and its `n_refined`
    rng: np.random.Generator | None = None  # for what passes have removed

    def add(self, job: Job, index: int, target: Target, points: Array, stats: Stats) -> None:
        sizes = [place.stop - place.start for place in target.slices.values()]
        if target.adaptive:  # each chain has coordinates of its own
            self.rng = self.rng or job.recovery_rng(index, warmup=True)
            points = target.recover(points, self.rng)
            sizes = [unknown.value.size for unknown in target.posterior.outputs]
        if max(sizes) > MOST_ELEMENTS:
            parts = np.split(points, np.cumsum(sizes)[:-1], axis=1)
            parts = [x[:, :: x.shape[1] // MOST_ELEMENTS + 1] for x in parts]
            points, sizes = np.hstack(parts), [x.shape[1] for x in parts]
        self.sizes = sizes
        self.batches.append(points.T.copy())
        self.steps += int(np.sum(stats.get("n_steps", len(points))))
        self.refined += int(np.sum(stats.get("n_refined", 0)))


@dataclass(frozen=True)
class Mixing:
    """Autocorrelation times, each of the slowest element."""

    time: float
    time_alone: float  # with each chain about its own mean
    time_beyond_chance: float  # less what the largest of so many estimates gains by chance
    count: int  # draws in a chain
    stuck: Array  # for each chain, whether it stayed where it was
    steps: float  # evaluations for a draw
    refined: float  # steps in a draw that were too long for the place
    switching: bool = False  # whether local scales switch on and off, too seldom for a pilot to see

    @property
    def quick(self) -> bool:
        """Whether 1,000 draws a chain would pass the check."""
        even = self.refined <= EVEN + BY_CHANCE * self.steps and not self.switching
        return even and self.time_beyond_chance <= QUICK

    @property
    def measured(self) -> bool:
        """Batch means are too low for a time that is not well inside a batch."""
        return self.time <= self.count / BATCHES / 4

    @property
    def apart(self) -> bool:
        """Whether the chains share hardly anything: R-hat is about 1.2 or more."""
        return self.time > self.count / 10

    @property
    def separate(self) -> bool:
        return self.apart and self.time_alone <= self.count / BATCHES / 4


def mixing(pilots: Sequence[Pilot]) -> Mixing:
    """By batch means of coarse ranks, and of their distance from the middle, as R-hat has it."""
    draws = np.stack([np.hstack(pilot.batches) for pilot in pilots], axis=1)
    size, length = len(draws), draws.shape[2] // BATCHES
    steps, refined = np.sum([(x.steps, x.refined) for x in pilots], 0) / draws[0].size
    draws, count = draws[..., -length * BATCHES :], CACHED // draws[0].size + 1
    parts = [_shares(draws[start : start + count], length) for start in range(0, size, count)]
    overall, between = np.concatenate(parts, axis=-1).reshape(2, -1)
    # Whole chains show a slow drift that batches miss, but with far more noise.
    times = length * np.maximum(overall, BATCHES * between / DRIFT_DISCOUNT)
    # Each unknown has its own allowance, so that a slow scale cannot hide among its effects.
    sizes = np.array(pilots[0].sizes or [size])
    beyond = times - QUICK_GROWTH * np.log(np.tile(sizes.repeat(sizes), 2) * sizes.size)
    alone = length * ((overall - between) / np.maximum(1 - between, 0.01)).max()
    stuck = (draws[..., -1] == draws[..., -length]).all(0)
    time, alone, beyond = (float(np.max(x)) for x in (times, alone, beyond))
    return Mixing(time, alone, beyond, length * BATCHES, stuck, steps, refined)


def _shares(draws: Array, length: int) -> Array:
    """The shares of variance between batches and between chains, of ranks and of folded ranks."""
    size, chains = draws.shape[:2]
    some = np.sort(draws[..., :: max(length // 3, 1)].reshape(size, -1))
    edges = some[:, (_QUANTILES * some.shape[1]).astype(int)]
    ranks = (draws > edges.T[..., None, None]).sum(0, dtype=np.int8) - np.float32(len(edges.T) / 2)
    values = np.concatenate([ranks, abs(ranks)]).reshape(2 * size, -1)
    values -= values.mean(1, keepdims=True)
    variances = np.einsum("ij,ij->i", values, values) / values.shape[1] + 1e-6
    means = values.reshape(-1, chains, BATCHES, length) @ np.full(length, 1 / length, np.float32)
    overall = np.einsum("ijk,ijk->i", means, means) / (chains * BATCHES) / variances
    chain_means = means.sum(2) / BATCHES
    between = np.einsum("ij,ij->i", chain_means, chain_means) / chains / variances
    return np.reshape([overall, between], (2, 2, size))
