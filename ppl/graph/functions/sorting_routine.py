"""Native code for `sorting`. Importing this module loads Numba."""

import math
from typing import Any

from numba import carray

from ppl.caching import jit
from ppl.graph.functions.routines import routine


@routine
def merge_sort(buffers: Any, sizes: Any) -> None:
    """The order of each row. Numba's own sort allocates, which a kernel must not."""
    count, n = sizes[0], sizes[1]
    for row in range(count):
        x, order = carray(buffers[0], (count, n))[row], carray(buffers[1], (count, n))[row]
        merged, run = carray(buffers[2], n), 1
        for k in range(n):
            order[k] = k
        while run < n:
            for start in range(0, n, 2 * run):
                middle, end = min(start + run, n), min(start + 2 * run, n)
                left, right = start, middle
                for k in range(start, end):
                    if right == end or (
                        left < middle and _in_order(x[int(order[left])], x[int(order[right])])
                    ):
                        merged[k], left = order[left], left + 1
                    else:
                        merged[k], right = order[right], right + 1
            for k in range(n):
                order[k] = merged[k]
            run *= 2


@jit
def _in_order(a: float, b: float) -> bool:
    return a <= b or math.isnan(b)
