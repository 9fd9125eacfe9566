"""Move single effects between modes of their own, as heavy tails and mixtures give them.

A sample that was measured twice, once with a gross error, may lie at either reading. With k such
samples there are 2^k modes, too many to map. But each lies near *anchors*: the values of the effect
at which a residual is zero. A hop keeps the effect's offset from an anchor, and draws which anchor
that is. This is a Gibbs step, and the anchors follow the other unknowns, so it needs no tuning.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl.dsl import Model, Target, Unknown
from ppl.graph import Array, Expr, dependants, ops, scatter, sources, summands, take, walk
from ppl.graph.analysis.dependence import grouped
from ppl.graph.analysis.pieces import joined
from ppl.optimise.basins import NEGLIGIBLE
from ppl.statements import Term
from ppl.target.pipeline import Passes

MOST_ANCHORS = 16  # of one element; more would mostly lie in the same few modes
MOST_RESIDUALS = 256  # for each element, past which the search for the mass serves it
MOST_COLOURS = 8  # past this, the elements are too entangled to have modes one at a time
NEWTON_STEPS, STEP = 6, 1e-5  # to find the anchors, and the relative step of their slopes
VALLEY = 2.5  # of log density: a chain crosses a shallower one by itself
_BENDS = (ops.log, ops.log1p, ops.logaddexp, ops.softplus)  # under which a square can make modes
_RESIDUALS, _DENSITIES = range(2)


class Conditionals:
    """The density of each element of one unknown given all else, on the natural scale."""

    def __init__(self, target: Target, name: str) -> None:
        self.plain, self.name, self.start = target, name, target.slices[name].start
        value = (unknown := target.posterior.unknowns[name]).value
        densities = [term.log_density for term in _terms(target) if value in term.inputs]
        parts = [part for density in densities for part in summands(density, [value])]
        residuals = _residuals(densities, unknown)
        self.colours: list[Array] = []  # sets of elements that share no term
        if sum(x.size for x in residuals) > MOST_RESIDUALS * value.size:
            return
        if not (in_parts := _reads(parts, value)) or not (found := _reads(residuals, value)):
            return
        order = np.random.default_rng(0).permutation(found[0].size)  # so the first few are varied
        at = grouped(found[1][order], value.size)[:, :MOST_ANCHORS]
        self.residuals = np.where(at < 0, -1, found[0][order][at])  # a row for each element
        self.colours = _colours(*in_parts, value.size) if at.shape[1] > 1 else []
        if self.colours:
            sums = scatter([(take(joined(parts), in_parts[0]), in_parts[1])], (value.size,))
            self.target = target.attach(target.kernel(residuals), target.kernel([sums]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Conditionals, (self.plain, self.name)

    def _at(self, kernel: int, y: Array, elements: Array, values: Array) -> Array:
        """With some elements of one colour at each row of values. NaN leaves one where it is."""
        points, slots = np.tile(y, (len(values), 1)), self.start + elements
        points[:, slots] = np.where(np.isnan(values), y[slots], values)
        return self.target.evaluate(kernel, points)

    def heights(self, y: Array, elements: Array, values: Array) -> Array:
        """The log density of each of those values, up to a constant for its element."""
        found = self._at(_DENSITIES, y, elements, values)[:, elements]
        return np.where(np.isnan(values + found), -np.inf, found)

    def improved(self, y: Array, anchors: "Anchors") -> Array:
        """The anchors after a step of Newton's method, which is exact for an affine residual."""
        elements, residuals, values, step = anchors
        both = self._at(_RESIDUALS, y, elements, np.vstack([values, values + step]))
        rows = np.arange(len(values))[:, None]
        before, after = both[rows, residuals], both[len(values) + rows, residuals]
        found = values - step * before / (after - before)
        return np.where(np.isfinite(found), found, np.nan)

    def hops(self, y: Array, elements: Array) -> "Hops | None":
        """For those of one colour that have mass at an anchor beyond a valley."""
        here, residuals = y[self.start + elements], self.residuals[elements].T
        step = STEP * (abs(here).mean() or 1)
        anchors = Anchors(elements, residuals, np.where(residuals < 0, np.nan, here), step)
        for _ in range(NEWTON_STEPS):
            anchors = anchors._replace(values=self.improved(y, anchors))
        places = np.vstack([here, anchors.values])  # the search may have stopped in a valley
        heights = self.heights(y, elements, places)
        best = places[heights.argmax(0), np.arange(elements.size)]
        halfway = self.heights(y, elements, (best + places) / 2)
        depths = np.where(heights > heights.max(0) - NEGLIGIBLE, heights - halfway, 0).max(0)
        if not (depths > VALLEY).any():
            return None
        kept = depths > 0  # a further element costs little, and its valley may deepen
        return Hops(
            self, Anchors(elements[kept], residuals[:, kept], anchors.values[:, kept], step)
        )


class Anchors(NamedTuple):
    """A column for each element, which is padded with values of NaN."""

    elements: Array
    residuals: Array  # where each is, among the outputs of the kernel
    values: Array
    step: float  # for a residual's slope


@dataclass(frozen=True)
class Hops:
    """Elements of one colour, and where their anchors were at the search's best point."""

    conditionals: Conditionals
    anchors: Anchors

    @np.errstate(all="ignore")
    def move(self, y: Array, rng: np.random.Generator) -> bool:
        """Change y by a hop of each element, and return whether any changed its anchor."""
        elements, anchors = self.anchors.elements, self.conditionals.improved(y, self.anchors)
        slots, columns = self.conditionals.start + elements, np.arange(elements.size)
        old = _choice(np.log(_nearness(y[slots], anchors)), rng)
        values = anchors + (y[slots] - anchors[old, columns])
        # The chance that each anchor is chosen from its own value, but for a factor that all share.
        chances = -np.log(_nearness(values, anchors[:, None]).sum(0))
        new = _choice(self.conditionals.heights(y, elements, values) + chances, rng)
        moved = (new != old) & np.isfinite(chosen := values[new, columns])
        y[slots[moved]] = chosen[moved]
        return bool(moved.any())


def _nearness(values: Array, anchors: Array) -> Array:
    """How likely a value is to count as offset from each anchor, in no particular units."""
    return np.asarray(np.fmax(1 / (values - anchors) ** 2, 0))


def _choice(log_weights: Array, rng: np.random.Generator) -> Array:
    """A row for each column."""
    return np.asarray(np.fmax(log_weights + rng.gumbel(size=log_weights.shape), -np.inf).argmax(0))


def candidates(model: Model, passes: Passes) -> list[Conditionals]:
    """The vectors whose elements may have modes. The passes must keep the natural scale."""
    target = model.compile(False, passes=passes)
    bent = [node for node in walk(x.log_density for x in _terms(target)) if node.op in _BENDS]
    squares = [node for node in walk(bent) if node.op is ops.square]
    found = (
        Conditionals(target, name)
        for name, unknown in target.posterior.unknowns.items()
        if unknown.value.size > 1 and unknown.support.elementwise and _residuals(squares, unknown)
    )
    return [each for each in found if each.colours]


@np.errstate(all="ignore")
def hops(vectors: Sequence[Conditionals], natural: Array) -> list[Hops]:
    """The moves that are needed near a point, which has the natural values end to end."""
    y = vectors[0].plain.unconstrain(natural)
    return [found for each in vectors for x in each.colours if (found := each.hops(y, x))]


def _terms(target: Target) -> list[Term]:
    return [*target.posterior.unknowns.values(), *target.posterior.children]


def _residuals(densities: list[Expr], unknown: Unknown) -> list[Expr]:
    """What is squared, and depends on the unknown. A bounded one must be in a difference."""
    moving = dependants(densities, [unknown.value])
    if unknown.support.bounded:  # or it is a scale, which has no anchor inside its support
        moving = dependants(densities, [x for x in moving if x.op in (ops.add, ops.subtract)])
    return [x.args[0] for x in walk(densities) if x.op is ops.square and x.args[0] in moving]


def _reads(nodes: list[Expr], value: Expr) -> tuple[Array, Array] | None:
    """The entries of some nodes end to end, each as often as it reads an element; and the elements.

    None unless each reads only a few.
    """
    lists = []
    for node in nodes:
        if not isinstance(found := sources(node, value), np.ndarray):
            return None
        lists.append(found.reshape(node.size, -1))
    counts = np.concatenate([(x >= 0).sum(1) for x in lists])
    return np.repeat(np.arange(counts.size), counts), np.hstack([x[x >= 0] for x in lists])


def _colours(rows: Array, elements: Array, size: int) -> list[Array]:
    """Sets of elements that are never in one row; none if that takes too many, or one for each."""
    from scipy import sparse

    reads = sparse.csr_array((np.ones(rows.size), (rows, elements)), (rows.max() + 1, size))
    links, colour = (reads.T @ reads).tocsr(), np.zeros(size, int)
    for i in np.flatnonzero(np.diff(links.indptr) > 1):
        neighbours = links.indices[links.indptr[i] : links.indptr[i + 1]]
        free = set(range(MOST_COLOURS)).difference(colour[neighbours[neighbours < i]].tolist())
        if not free:
            return []
        colour[i] = min(free)
    count = colour.max() + 1
    return [np.flatnonzero(colour == k) for k in range(count)] if count < size else []
