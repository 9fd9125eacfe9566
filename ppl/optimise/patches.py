"""Patches of a map or a series whose data stand out from all that is around them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.graph import Array

LARGEST = 64  # so many outliers together would cost more than any steps around them
CONTRAST = 2  # a patch's least step to the outside, over the greatest that holds it together
UNUSUAL = 3  # and over the median step: with less, the chain needs no help


def patches(links: Any, values: Array) -> list[list[int]]:
    """Clusters of single linkage, along the entries of a sparse matrix.

    An element whose value is NaN takes that of the nearest one that has a value.
    """
    from scipy.sparse import csgraph, csr_array, triu

    if not (known := np.flatnonzero(np.isfinite(values))).size:
        return []
    options = {"unweighted": True, "min_only": True, "return_predecessors": True}
    nearest = csgraph.dijkstra(links, indices=known, **options)[2]
    values = values[np.where(nearest < 0, known[0], nearest)]
    i, j = triu(links, 1).nonzero()
    steps = abs(values[i] - values[j])
    order = np.argsort(steps, kind="stable")
    ranks = csr_array((np.arange(1.0, order.size + 1), (i[order], j[order])), links.shape)
    tree = order[np.sort(csgraph.minimum_spanning_tree(ranks).data).astype(int) - 1]
    least = UNUSUAL * np.median(steps) if steps.size else 0
    return [
        members
        for members, inside, outside in _merged(values.size, i[tree], j[tree], steps[tree])
        if outside > max(CONTRAST * inside, least)
    ]


def _merged(n: int, i: Array, j: Array, steps: Array) -> Iterator[tuple[list[int], float, float]]:
    """Each small cluster as it joins another, with the step that made it and the one that does."""
    cluster, members, made = list(range(n)), [[k] for k in range(n)], [0.0] * n
    for first, second, step in zip(i.tolist(), j.tolist(), steps.tolist(), strict=True):
        small, large = sorted((cluster[first], cluster[second]), key=lambda k: len(members[k]))
        for k in small, large:
            if 1 < len(members[k]) <= LARGEST:
                yield members[k].copy(), made[k], step
        for k in members[small]:
            cluster[k] = large
        members[large] += members[small]
        made[large] = step
