"""Add up terms, each a value times a few factors, in loops that need few gathers.

Terms with the same scalar factors make one loop. Places that have the same factors in all their
terms, as the groups of a hierarchy do, are worked out side by side. The rest are gathered.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ppl.graph import Array, Expr, add_all, const, scatter, take
from ppl.graph.analysis.pieces import Pieces, numbered

FEW_LOOPS = 4  # up to this many kinds of term each get a loop, in which scalar factors are free
LONG_LOOP = 256  # and past that, the kinds that have this many terms
FEW_ELEMENTS = 16  # a factor with so few, such as some coefficients, counts as that many scalars
SIDE_BY_SIDE = 8  # the fewest like places that fill a vector


class Sum:
    """Terms that are added into an array of `size`, whose `runs` begin at these places."""

    def __init__(
        self, pieces: Pieces, factors: Sequence[Array], places: Array, size: int, runs: Array | None
    ) -> None:
        self.pieces, self.factors, self.places, self.size = pieces, factors, places, size
        run = np.zeros_like(places) if runs is None else np.searchsorted(runs, places, "right")
        few = np.array([x.size <= FEW_ELEMENTS for x in pieces.starts])
        owners = [pieces.piece_of(each) for each in factors]
        keys = [
            np.where(few[at], each, pieces.size + at)
            for at, each in zip(owners, factors, strict=True)
        ]
        kind = numbered(run, *keys)[0]
        counts = np.bincount(kind)
        if counts.size > FEW_LOOPS:
            kind = np.where(counts[kind] >= max(LONG_LOOP, kind.size / 64), kind, -1)
        (gathered,) = np.nonzero((kind < 0) | ~few[owners].all(0))
        self.loops = list(_tables(gathered, factors, places))
        left = np.lexsort([places, kind])
        left = left[~np.isin(left, _flat(self.loops))]
        self.loops += np.split(left, np.flatnonzero(np.diff(kind[left])) + 1) if left.size else []
        self.order = _flat(self.loops)  # in which a term may come twice, to fill a table

    def of(self, values: Expr) -> Expr:
        """The array, given the terms' values in `order`."""
        parts, start = [], 0
        for loop in self.loops:
            terms = take(values, start + np.arange(loop.size).reshape(loop.shape))
            parts.append((self._listed if loop.ndim == 1 else self._tabled)(loop, terms))
            start += loop.size
        return add_all(parts, (self.size,))

    def _listed(self, loop: Array, terms: Expr) -> Expr:
        if terms.value is not None and not np.ptp(terms.value):
            terms = const(terms.value[0])
        return scatter([(self._times_factors(terms, loop), self.places[loop])], (self.size,))

    def _tabled(self, table: Array, terms: Expr) -> Expr:
        products = self._times_factors(const(np.ones(len(table))), table[:, 0])
        places = self.places[table]
        _, examples, kind = np.unique(places[:, 0], return_index=True, return_inverse=True)
        slots = kind[:, None] * table.shape[1] + np.arange(table.shape[1])
        sums = scatter([(terms * products[:, None], slots)], (examples.size * table.shape[1],))
        distinct, at = np.unique(places[examples], return_index=True)
        return scatter([(take(sums, at), distinct)], (self.size,))

    def _times_factors(self, terms: Expr, which: Array) -> Expr:
        factors = (self.pieces.gather(x[which]) for x in self.factors)
        for factor in sorted(factors, key=lambda x: x.size):
            terms = terms * factor
        return terms


def _tables(terms: Array, factors: Sequence[Array], places: Array) -> Iterator[Array]:
    """Tables of some of these terms. A row has one set of factors, and runs over like places."""
    if terms.size < LONG_LOOP:
        return
    product = numbered(*(x[terms] for x in factors))[0]
    order = np.lexsort([product, places[terms]])
    terms, product = terms[order], product[order]
    _, firsts, lengths = np.unique(places[terms], return_index=True, return_counts=True)
    marks = np.random.default_rng(0).integers(2**64, size=product.max() + 1, dtype=np.uint64)
    signatures = np.add.reduceat(marks[product], firsts)
    _, kind, counts = np.unique(signatures, return_inverse=True, return_counts=True)
    by_kind, starts = np.argsort(kind, kind="stable"), np.cumsum(counts) - counts
    octave = np.log2(counts).astype(int)
    for each in np.unique(octave[counts >= SIDE_BY_SIDE]):
        (kinds,) = np.nonzero(octave == each)
        columns = np.minimum(np.arange(counts[kinds].max()), counts[kinds, None] - 1)
        members = by_kind[starts[kinds, None] + columns]
        depths = lengths[members[:, 0]]
        if depths.mean() >= 2 and depths @ counts[kinds] >= LONG_LOOP:
            ranks = np.arange(depths.sum()) - np.repeat(np.cumsum(depths) - depths, depths)
            yield terms[firsts[members].repeat(depths, axis=0) + ranks[:, None]]


def _flat(loops: Sequence[Array]) -> Array:
    return np.concatenate([np.zeros(0, np.intp), *(loop.ravel() for loop in loops)])
