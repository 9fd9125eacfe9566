"""Find the rows of a table in a flat loop, as data in long form has them.

Along such a row an index stays where it is, or counts up. Its gathers are then plain loads, and its
scatters are sums in registers.
"""

from collections.abc import Collection

import numpy as np

from ppl.graph.data import Array
from ppl.graph.rewrites.rows import SHORTEST_RUN


def grid_width(indices: Collection[Array]) -> int | None:
    """The length of the rows, if they are equal and every index is regular along each of them."""
    breaks = np.logical_or.reduce([_breaks(index, index[1] - index[0] == 1) for index in indices])
    width = int(breaks.argmax()) + 1
    whole = (breaks.size + 1) % width == 0 and breaks.sum() == breaks[width - 1 :: width].sum()
    return width if whole and width >= SHORTEST_RUN else None


def run_starts(indices: Collection[Array]) -> Array | None:
    """Where each run begins, and the last ends. As many indices as can be are constant in each."""
    found = None
    for breaks in sorted((_breaks(index, 0) for index in indices), key=np.count_nonzero):
        breaks = breaks if found is None else breaks | found
        if breaks.size + 1 >= SHORTEST_RUN * (np.count_nonzero(breaks) + 1):
            found = breaks
    return None if found is None else np.flatnonzero(np.concatenate([[True], found, [True]]))


def _breaks(index: Array, step: int) -> Array:
    return np.asarray(np.diff(index) != step)
