"""Markov moves that spread resampled particles out again, all particles at once."""

import math
from dataclasses import dataclass

import numpy as np

from ppl.graph import Array
from ppl_samplers.smc.tempering import Cloud, Tempered

LEAPFROGS = 6
SPREAD = 10  # steps differ by up to this factor, so that modes of any width get some that suit
MOST_ROUNDS = 30
SETTLED = 1.1  # stop once a round adds under a tenth to the squared distance travelled
RENEWED = 0.9  # or once this share of the particles has been drawn afresh
CLOSE = 0.75  # with this share accepted, the Gaussian fit is good enough to propose from again


@dataclass(frozen=True)
class Shape:
    """For each half of the particles, the mean and the Cholesky factor of the other half.

    A move that is fitted to the very particles that it moves would bias the evidence.
    """

    centres: Array
    factors: Array
    inverses: Array

    @staticmethod
    def of(x: Array) -> "Shape":
        halves = np.array_split(x, 2)[::-1]
        covariances = np.array([np.atleast_2d(np.cov(half.T)) for half in halves])
        ridge = np.diag(1e-10 * x.var(0) + 1e-300)  # a half may hold few distinct particles
        factors = np.linalg.cholesky(covariances + ridge)
        centres = np.repeat([half.mean(0) for half in halves], list(map(len, halves[::-1])), 0)
        return Shape(centres, factors, np.linalg.inv(factors))


def _times(matrices: Array, rows: Array) -> Array:
    return np.vstack(
        [half @ m.T for m, half in zip(matrices, np.array_split(rows, 2), strict=True)]
    )


def _squares(rows: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


class Mover:
    """Rounds of independent proposals and a local move, until the particles have forgotten."""

    def __init__(self, tempered: Tempered, rng: np.random.Generator) -> None:
        self.tempered, self.rng, self.step = tempered, rng, 1.0

    @np.errstate(all="ignore")
    def moved(self, cloud: Cloud, beta: float) -> Cloud:
        """The cloud, changed in place by moves that leave the tempered target invariant."""
        shape, start, travelled = Shape.of(cloud.x), cloud.x.copy(), 0.0
        renewed = np.zeros(len(start), bool)
        local = self._hamiltonian if self.tempered.target.differentiable else self._random_walk
        for _ in range(MOST_ROUNDS):
            for _ in range(LEAPFROGS):  # for no more than the local move costs
                renewed |= (accepted := self._independent(cloud, beta, shape))
                if accepted.mean() < CLOSE or renewed.mean() > RENEWED:
                    break
            local(cloud, beta, shape)
            before, travelled = travelled, _squares(_times(shape.inverses, cloud.x - start)).mean()
            if renewed.mean() > RENEWED or 0 < travelled < SETTLED * before:
                break
        return cloud

    def _accept(
        self, cloud: Cloud, proposed: Cloud, beta: float, correction: Array | float
    ) -> Array:
        """The Metropolis-Hastings rule."""
        log_ratio = proposed.logp(beta) - cloud.logp(beta) + correction
        accepted = -self.rng.standard_exponential(len(log_ratio)) < log_ratio
        cloud.x[accepted], cloud.parts[accepted] = proposed.x[accepted], proposed.parts[accepted]
        return np.asarray(accepted)

    def _independent(self, cloud: Cloud, beta: float, shape: Shape) -> Array:
        """Propose a fresh draw from the Gaussian fit."""
        old = _times(shape.inverses, cloud.x - shape.centres)
        new = self.rng.standard_normal(old.shape)
        proposed = self.tempered.at(shape.centres + _times(shape.factors, new))
        return self._accept(cloud, proposed, beta, (_squares(new) - _squares(old)) / 2)

    def _hamiltonian(self, cloud: Cloud, beta: float, shape: Shape) -> None:
        def push(at: Cloud) -> Array:
            return steps * _times(shape.factors.mT, at.gradient(beta))

        steps, first = self._steps(cloud), self.rng.standard_normal(cloud.x.shape)
        moving, momentum = cloud, first + push(cloud) / 2
        for left in reversed(range(LEAPFROGS)):
            moving = self.tempered.at(moving.x + steps * _times(shape.factors, momentum))
            momentum += push(moving) * (1 if left else 0.5)
        self._tune(
            self._accept(cloud, moving, beta, (_squares(first) - _squares(momentum)) / 2), 0.75
        )

    def _random_walk(self, cloud: Cloud, beta: float, shape: Shape) -> None:
        for _ in range(LEAPFROGS * cloud.x.shape[1]):
            noise = self._steps(cloud) * self.rng.standard_normal(cloud.x.shape)
            proposed = self.tempered.at(cloud.x + _times(shape.factors, noise))
            self._tune(self._accept(cloud, proposed, beta, 0.0), 0.4)

    def _steps(self, cloud: Cloud) -> Array:
        return self.step * SPREAD ** -self.rng.random((len(cloud.x), 1))

    def _tune(self, accepted: Array, goal: float) -> None:
        self.step = min(self.step * math.exp(3 * (accepted.mean() - goal)), SPREAD)
