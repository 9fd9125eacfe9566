"""The parts of a density that read each element of a vector, and the residuals in them.

This is what `hops` reads off the graph: which elements may have modes of their own, and which can
be moved at once because they share no part.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.dsl import Model, Target
from ppl.graph import Array, Expr, dependants, ops, sources, summands, total, walk
from ppl.statements import Term
from ppl.target.gaussian.states import in_states
from ppl.target.pipeline import Passes
from ppl.target.posterior import Posterior

MOST_RESIDUALS = 256  # for each element, past which the search for the mass serves it
MOST_COLOURS = 8  # past this, the elements are too entangled to have modes one at a time
LONGEST_RUN = 8  # so many outliers in a row cost more than two steps of a thousand scales
_BENDS = (ops.log, ops.log1p, ops.logaddexp, ops.softplus)  # under which a square can make modes
_SQUARES = (ops.square, ops.absolute)  # of a residual, which is best at zero
RESIDUALS, PARTS = range(2)  # the kernels

type Sparse = Any  # a SciPy CSR array


class Conditionals:
    """The density of each element of one unknown given all else.

    Each of `colours` has runs that share no part, as columns of elements. A run is one element or,
    in a series with heavy-tailed steps, several in a row. `links` joins those that share a part.
    """

    in_parts: Sparse
    in_residuals: Sparse

    def __init__(self, target: Target, name: str) -> None:
        self.plain, self.name, self.start = target, name, target.slices[name].start
        self.colours: list[Array] = []
        posterior, value = target.posterior, target.posterior.free[name]
        moving = dependants(posterior.prior.values(), [value])
        densities = [density for density in posterior.prior.values() if density in moving]
        parts = [part for density in densities for part in summands(density, [value])]
        residuals = _residuals(densities, posterior, name)
        if sum(x.size for x in residuals) > MOST_RESIDUALS * value.size:
            return
        self.in_parts, self.in_residuals = _reads(parts, value), _reads(residuals, value)
        if self.in_parts is None or self.in_residuals is None:
            return
        if np.diff(self.in_residuals.indptr).max() > 1:
            self.links = links = (self.in_parts @ self.in_parts.T).tocsr()
            bent = _reads(_residuals(_bent_squares(densities), posterior, name), value)
            heavy_steps = bent is not None and bent.sum(0).max() > 1
            self.colours = [*_singles(links), *(_runs(links, self.in_parts) if heavy_steps else ())]
        if self.colours:
            self.target = target.attach(target.kernel(residuals), target.kernel(parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return Conditionals, (self.plain, self.name)

    def coloured(self, patches: list[list[int]]) -> list[Array]:
        """More colours, with these for runs. A short one is filled up with repeats."""
        if not patches:
            return []
        runs = np.array([np.resize(patch, max(map(len, patches))) for patch in patches]).T
        parts = self.parts_of(runs)
        colour = _colouring((parts @ parts.T).tocsr(), len(patches))
        return [runs[:, colour == k] for k in range(colour.max() + 1)]

    def parts_of(self, runs: Array) -> Sparse:
        """For each run, a row that is 1 at the parts that read it."""
        return _summed(self.in_parts, runs).sign()

    def residuals_of(self, runs: Array) -> Sparse:
        """The same for the residuals that move with it, as a step inside the run does not."""
        return _summed(self.in_residuals, runs) == 1

    def at(self, kernel: int, y: Array, runs: Array, values: Array) -> Array:
        """With each run shifted to begin at each row of values. NaN leaves one where it is."""
        points, slots = np.tile(y, (len(values), 1)), self.start + runs
        firsts = np.where(np.isnan(values), y[slots[0]], values)
        points[:, slots] = firsts[:, None] + (y[slots] - y[slots[0]])
        return self.target.evaluate(kernel, points)


def candidates(model: Model, passes: Passes) -> list[Conditionals]:
    """The vectors whose elements may have modes. The passes must keep the natural scale."""
    written = model.compile(False, passes=passes).posterior
    squares = _bent_squares(term.log_density for term in _terms(written))
    found = (
        Conditionals(model.compile(False, passes=(*passes, _by_element)), name)
        for name, x in written.free.items()
        if x.size > 1
        and written.unknowns[name].support.elementwise
        and _residuals(squares, written, name)
    )
    return [each for each in found if each.colours]


def _by_element(posterior: Posterior) -> Posterior:
    """A pass that puts every term in `prior`, with no data reduction, and series in states."""
    sums = {term.name: total(term.log_density) for term in _terms(posterior)}
    return in_states(replace(posterior, prior=sums, likelihood={}))


def _terms(posterior: Posterior) -> list[Term]:
    return [*posterior.unknowns.values(), *posterior.children]


def has_bent_squares(terms: Iterable[Term]) -> bool:
    """Whether these terms could give any element modes of its own."""
    return bool(_bent_squares(term.log_density for term in terms))


def _bent_squares(densities: Iterable[Expr]) -> list[Expr]:
    bent = [node for node in walk(densities) if node.op in _BENDS]
    return [node for node in walk(bent) if node.op in _SQUARES]


def _residuals(densities: list[Expr], posterior: Posterior, name: str) -> list[Expr]:
    """What is squared, and depends on the unknown. A bounded one must be in a difference."""
    moving = dependants(densities, [posterior.free[name]])
    if posterior.unknowns[name].support.bounded:  # or it is a scale, with no anchor in its support
        moving = dependants(densities, [x for x in moving if x.op in (ops.add, ops.subtract)])
    return [x.args[0] for x in walk(densities) if x.op in _SQUARES and x.args[0] in moving]


def _reads(nodes: list[Expr], value: Expr) -> Sparse | None:
    """For each element, a row that is 1 at the entries that read it, of the nodes end to end.

    None unless there are some, and each reads only a few.
    """
    from scipy import sparse

    lists = []
    for node in nodes:
        if not isinstance(found := sources(node, value), np.ndarray):
            return None
        lists.append(found.reshape(node.size, -1))
    if not lists:
        return None
    counts = np.concatenate([(x >= 0).sum(1) for x in lists])
    places = np.hstack([x[x >= 0] for x in lists]), np.repeat(np.arange(counts.size), counts)
    return sparse.csr_array((np.ones(counts.sum()), places), (value.size, counts.size)).sign()


def _singles(links: Sparse) -> list[Array]:
    """Sets of elements that are never linked; none if that takes too many, or one for each."""
    colour = _colouring(links, MOST_COLOURS)
    if colour.min() < 0 or (count := colour.max() + 1) == colour.size:
        return []
    return [np.flatnonzero(colour == k)[None] for k in range(count)]


def _colouring(links: Sparse, most: int) -> Array:
    """For each row, the first colour that no earlier neighbour has; -1 where the colours end."""
    colour = np.zeros(links.shape[0], int)
    for i in np.flatnonzero(np.diff(links.indptr) > 1):
        neighbours = links.indices[links.indptr[i] : links.indptr[i + 1]]
        taken = set(colour[neighbours[neighbours < i]].tolist())
        colour[i] = next((k for k in range(most) if k not in taken), -1)
        if colour[i] < 0:
            break
    return colour


def _runs(links: Sparse, in_parts: Sparse) -> Iterator[Array]:
    """Sets of runs along the commonest stride of the links, with an element between any two.

    There are none unless most elements have such a link, as they do in a series or a lattice.
    """
    rows, columns = links.nonzero()
    counts = np.bincount((rows - columns)[rows > columns])
    if counts[stride := counts.argmax()] < links.shape[0] / 2:
        return
    for length in range(2, LONGEST_RUN + 1):
        offsets = stride * np.arange(length)
        starts = np.arange(links.shape[0] - offsets[-1])
        colour = starts // stride % (length + 1)
        for runs in (offsets[:, None] + starts[colour == k] for k in np.unique(colour)):
            parts = _summed(in_parts, runs).sign()
            if (apart := parts @ (parts.sum(0) > 1) == 0).any():  # other links may join two
                yield runs[:, apart]


def _summed(reads: Sparse, runs: Array) -> Sparse:
    """For each run, how many of its elements each entry reads."""
    from scipy import sparse

    places = np.broadcast_to(np.arange(runs.shape[1]), runs.shape).ravel(), runs.ravel()
    members = sparse.csr_array((np.ones(runs.size), places), (runs.shape[1], reads.shape[0]))
    return members.sign() @ reads
