"""Native code for `sparse_cholesky`. Importing this module loads Numba.

The factor is stored by columns, each starting with its diagonal entry. Column j is found from the
earlier columns that have an entry in row j: the left-looking method of Davis, "Direct Methods for
Sparse Linear Systems" (2006). The reverse pass undoes those same steps (Smith 1995, JCGS 4).

Earlier columns that have the same rows from j down form a *group*, as those of a supernode do, and
are combined a vector at a time. The vectors end with the column, so the first may begin too early.
"""

import math
from typing import Any

import numpy as np
from numba import carray

from ppl.caching import c_function, jit
from ppl.graph.data import Array
from ppl.native.jitted import lanes
from ppl.process import uninterrupted

routine = c_function("void(CPointer(CPointer(float64)), CPointer(int64))")


@uninterrupted()  # Numba runs Python code to return arrays, and Ctrl-C there is a SystemError
@jit
def factor_pattern(starts: Array, columns: Array, most_work: float) -> tuple[Array, Array]:
    """The rows and columns of the factor's entries, by rows; none if it is too much work.

    The matrix's lower triangle is given by rows. Each entry leads up the elimination tree to the
    diagonal, and every node on the way is an entry of the factor's row.
    """
    n = starts.size - 1
    parent, seen, counts = np.full(n, -1), np.full(n, -1), np.zeros(n)
    rows, found, work = [0][:0], [0][:0], 0.0
    for i in range(n):
        seen[i] = i
        rows.append(i)
        found.append(i)
        for j in columns[starts[i] : starts[i + 1]]:
            k = int(j)
            while seen[k] != i:
                seen[k] = i
                rows.append(i)
                found.append(k)
                counts[k] += 1
                work += counts[k]
                parent[k] = i if parent[k] < 0 else parent[k]
                k = parent[k]
        if work > most_work:
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
    return np.array(rows), np.array(found)


@jit(inner=True)
def _unpacked(table: Any, sizes: Any) -> Any:
    """Where each column starts, and each entry's row; then the two lists of `_by_rows`."""
    n, count = sizes[0], sizes[1]
    flat = carray(table, sizes[2]).view(np.uint32)
    by_row, left = n + 1 + count, 2 * n + 2 + count
    return flat[: n + 1], flat[n + 1 : by_row], flat[by_row:left], flat[left:]


@routine
def cholesky(buffers: Any, sizes: Any) -> None:
    """The factor of a matrix that is stored like it. A bad pivot spreads NaN."""
    lanes.compact()
    starts, rows, row_starts, left = _unpacked(buffers[1], sizes)
    matrix, factor, n = buffers[0], carray(buffers[2], sizes[1]), sizes[0]
    column, summed = buffers[3], carray(buffers[3], 2 * n + lanes.LANES)[n:]
    for j in range(n):
        for p in range(starts[j], starts[j + 1]):
            column[rows[p]] = matrix[p]
        k = np.uint64(row_starts[j])
        while k < row_starts[j + 1]:
            count, length, first = left[k], left[k + 1], left[k + 2]
            if count == 1:
                weight = factor[first]
                for p in range(first, first + length):
                    column[rows[p]] -= weight * factor[p]
            else:
                early = -np.int64(length) % lanes.LANES
                for p in range(-early, np.int64(length), lanes.LANES):
                    total = lanes.spread(0.0)
                    for entry in left[k + 2 : k + 2 + count]:
                        total += lanes.spread(factor[entry]) * lanes.load(factor, entry + p)
                    lanes.store(summed, early + p, total)
                for p in range(length):
                    column[rows[first + p]] -= summed[np.uint64(early + p)]
            k += count + np.uint64(2)
        scale = 1 / math.sqrt(column[j]) if 0 < column[j] < math.inf else math.nan
        for p in range(starts[j], starts[j + 1]):
            factor[p] = column[rows[p]] * scale


@routine
def cholesky_adjoint(buffers: Any, sizes: Any) -> None:
    """The adjoint of the matrix's lower triangle, from the factor and its adjoint."""
    lanes.compact()
    starts, rows, row_starts, left = _unpacked(buffers[2], sizes)
    factor, adjoint, n = carray(buffers[0], sizes[1]), carray(buffers[3], sizes[1]), sizes[0]
    column, packed = buffers[4], carray(buffers[4], 2 * n + lanes.LANES)[n:]
    lanes.copy(carray(buffers[1], sizes[1]), adjoint)
    for j in range(n - 1, -1, -1):
        scale, pivot = 1 / factor[starts[j]], adjoint[starts[j]]
        for p in range(starts[j] + 1, starts[j + 1]):
            column[rows[p]] = adjoint[p] = adjoint[p] * scale
            pivot -= adjoint[p] * factor[p]
        column[j] = adjoint[starts[j]] = 0.5 * pivot * scale
        k = np.uint64(row_starts[j])
        while k < row_starts[j + 1]:
            count, length, first = left[k], left[k + 1], left[k + 2]
            if count == 1:
                weight, total = factor[first], 0.0
                for p in range(first, first + length):
                    total += column[rows[p]] * factor[p]
                    adjoint[p] -= column[rows[p]] * weight
                adjoint[first] -= total
            else:
                early = -np.int64(length) % lanes.LANES
                lanes.store(packed, 0, lanes.spread(0.0))
                for p in range(length):
                    packed[np.uint64(early + p)] = column[rows[first + p]]
                for entry in left[k + 2 : k + 2 + count]:
                    weights, totals = lanes.spread(factor[entry]), lanes.spread(0.0)
                    for p in range(-early, np.int64(length), lanes.LANES):
                        below, at = lanes.load(packed, early + p), entry + p
                        totals += below * lanes.load(factor, at)
                        lanes.store(adjoint, at, lanes.load(adjoint, at) - below * weights)
                    adjoint[entry] -= lanes.total(totals)
            k += count + np.uint64(2)


@routine
def solve(buffers: Any, sizes: Any) -> None:
    """L⁻¹ b."""
    starts, rows, _, _ = _unpacked(buffers[2], sizes)
    factor, given, x = buffers[0], buffers[1], buffers[3]
    for j in range(sizes[0]):
        x[j] = given[j]
    for j in range(sizes[0]):
        x[j] = known = x[j] * (1 / factor[starts[j]])
        for p in range(starts[j] + 1, starts[j + 1]):
            x[rows[p]] -= factor[p] * known


@routine
def solve_transposed(buffers: Any, sizes: Any) -> None:
    """L⁻ᵀ b."""
    starts, rows, _, _ = _unpacked(buffers[2], sizes)
    factor, given, x = buffers[0], buffers[1], buffers[3]
    for j in range(sizes[0] - 1, -1, -1):
        rest = given[j]
        for p in range(starts[j] + 1, starts[j + 1]):
            rest -= factor[p] * x[rows[p]]
        x[j] = rest * (1 / factor[starts[j]])
