"""A posterior evaluated at every combination of some axes' nodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers import independent
from ppl_samplers.grid.tiles import tabulated

MOST_POINTS = 50_000_000


@dataclass(frozen=True)
class Axis:
    """Increasing nodes, the edges of the cells around them, and each one's weight in a sum."""

    nodes: Array
    edges: Array
    widths: Array

    @classmethod
    def around(cls, nodes: Array, first: float, last: float) -> Self:
        """Cells from `first` to `last` that meet half way between nodes: the trapezoid rule."""
        edges = np.concatenate([[first], (nodes[:-1] + nodes[1:]) / 2, [last]])
        return cls(nodes, edges, np.diff(edges))

    @classmethod
    def of_integers(cls, nodes: Array) -> Self:
        """Cells in which a node stands for the whole numbers that are nearest to it."""
        return cls.around(nodes, nodes[0] - 0.5, nodes[-1] + 0.5)


class Lattice:
    """The prior, likelihood and posterior mass at each node, with the evidence.

    The target's point for nodes t is `shear @ t`, or without a shear, t itself.
    """

    def __init__(
        self, run: ppl.Run, target: ppl.Target, axes: Sequence[Axis], shear: Array | None = None
    ) -> None:
        self.target, self.axes, self.shear = target, axes, shear
        self.shape = tuple(len(axis.nodes) for axis in axes)
        self.batch = size = independent.batch_size(target)
        count = math.prod(self.shape)
        if count > MOST_POINTS:
            raise ppl.SamplingError(
                f"A grid of {' x '.join(map(str, self.shape))} points is past the limit of "
                f"{MOST_POINTS:,}. Use shorter axes, or the sampler 'nuts' or 'gibbs'."
            )
        table = None if shear is not None else tabulated(run, target, [a.nodes for a in axes])
        left = None if table is None else np.flatnonzero(~(table < np.inf).all(0))
        table = np.empty((2, *self.shape)) if table is None else table
        self.log_prior, self.log_likelihood = table

        def fill(start: int) -> None:
            cells = (
                np.arange(start, min(start + size, count)) if left is None else left[start:][:size]
            )
            points = self.points(cells)
            prior, likelihood = target.log_prior(points), target.log_likelihood(points)
            if (pole := (prior == np.inf) | (likelihood == np.inf)).any():
                inside = self.points(cells[pole], middles=True)  # infinite on the support's edge
                prior[pole] = target.log_prior(inside)
                likelihood[pole] = target.log_likelihood(inside)
            table.reshape(2, -1)[:, cells] = prior, likelihood

        run.map(fill, range(0, count if left is None else len(left), size))
        self.mass, self.log_evidence = self._normalised()

    def _normalised(self) -> tuple[Array, float]:
        mass = self.log_prior + self.log_likelihood
        if not np.isfinite(top := mass.max()):
            cell = self.points(np.array([mass.argmax()]))
            where = independent.place(self.target, cell[0])
            raise ppl.SamplingError(
                f"The posterior is {'zero all over the grid, as' if top < 0 else 'infinite'} at "
                f"{where}: {self.target.model.explain(self.target.constrain(cell[0]))}. "
                "Give axes= that lie inside the support."
            )
        mass -= top  # so that the largest cannot underflow
        np.exp(mass, out=mass)
        for widths in np.ix_(*(axis.widths for axis in self.axes)):
            mass *= widths
        mass /= (total := mass.sum())
        log_volume = 0 if self.shear is None else np.linalg.slogdet(self.shear)[1]
        return mass, top + np.log(total) + log_volume

    def points(self, cells: Array, middles: bool = False) -> Array:
        """The target's points at the nodes of the cells with these numbers, or at their middles."""
        columns = np.empty((len(self.axes), len(cells)))
        for column, axis in zip(columns[::-1], self.axes[::-1], strict=True):
            rest = cells // len(axis.nodes)
            index, cells = cells - rest * len(axis.nodes), rest
            nodes = (axis.edges[:-1] + axis.edges[1:]) / 2 if middles else axis.nodes
            column[:] = nodes[index]
        return self.sheared(columns.T)

    def sheared(self, rows: Array) -> Array:
        """The target's points for rows of coordinates along the axes."""
        return rows if self.shear is None else rows @ self.shear.T

    def marginal(self, slot: int) -> Array:
        """The mass at each node of one axis."""
        return np.asarray(self.mass.sum(tuple(i for i in range(len(self.axes)) if i != slot)))

    def roughness(self, slot: int) -> float:
        """About (spacing / standard deviation)² along an axis, the others held fixed.

        It is the mass-weighted second difference of the density. Consecutive integers add none.
        """
        axis = self.axes[slot]
        weights = axis.widths[1:-1]
        if self.target.discrete[slot]:
            weights = np.where(weights > 1, weights, 0)
        density = np.moveaxis(self.mass, slot, -1) / axis.widths
        return float((abs(np.diff(density, 2)) @ weights).sum())
