"""Native code for `sparse_cholesky`. Importing this module loads Numba.

The factor is stored by columns, each starting with its diagonal entry. Column j is found from the
earlier columns that have an entry in row j: the left-looking method of Davis, "Direct Methods for
Sparse Linear Systems" (2006). The reverse pass undoes those same steps (Smith 1995, JCGS 4).
"""

import math
from typing import Any

import numpy as np
from numba import carray

from ppl.caching import c_function, jit
from ppl.graph.data import Array

routine = c_function("void(CPointer(CPointer(float64)), CPointer(int64))")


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
    """Where each column starts, and each entry's row; then the three lists of `_by_rows`."""
    n, count = sizes[0], sizes[1]
    flat = carray(table, sizes[2]).view(np.uint32)
    by_row, left = n + 1 + count, 3 * n + 2 + count
    entries, ends = flat[left : left + count - n], flat[left + count - n :]
    return flat[: n + 1], flat[n + 1 : by_row], flat[by_row:left], entries, ends


@routine
def cholesky(buffers: Any, sizes: Any) -> None:
    """The factor of a matrix that is stored like it. A bad pivot spreads NaN."""
    starts, rows, row_starts, entries, ends = _unpacked(buffers[1], sizes)
    matrix, factor, column = buffers[0], buffers[2], buffers[3]
    for j in range(sizes[0]):
        for p in range(starts[j], starts[j + 1]):
            column[rows[p]] = matrix[p]
        for k in range(row_starts[2 * j], row_starts[2 * j + 1], 4):
            a, b, c, d = entries[k], entries[k + 1], entries[k + 2], entries[k + 3]
            wa, wb, wc, wd = factor[a], factor[b], factor[c], factor[d]
            for p in range(ends[k] - a):
                pair = wa * factor[a + p] + wb * factor[b + p]
                column[rows[a + p]] -= pair + (wc * factor[c + p] + wd * factor[d + p])
        for k in range(row_starts[2 * j + 1], row_starts[2 * j + 2]):
            weight = factor[entries[k]]
            for p in range(entries[k], ends[k]):
                column[rows[p]] -= weight * factor[p]
        scale = 1 / math.sqrt(column[j]) if 0 < column[j] < math.inf else math.nan
        for p in range(starts[j], starts[j + 1]):
            factor[p] = column[rows[p]] * scale


@routine
def cholesky_adjoint(buffers: Any, sizes: Any) -> None:
    """The adjoint of the matrix's lower triangle, from the factor and its adjoint."""
    starts, rows, row_starts, entries, ends = _unpacked(buffers[2], sizes)
    factor, given, adjoint, column = buffers[0], buffers[1], buffers[3], buffers[4]
    for p in range(sizes[1]):
        adjoint[p] = given[p]
    for j in range(sizes[0] - 1, -1, -1):
        scale, pivot = 1 / factor[starts[j]], adjoint[starts[j]]
        for p in range(starts[j] + 1, starts[j + 1]):
            column[rows[p]] = adjoint[p] = adjoint[p] * scale
            pivot -= adjoint[p] * factor[p]
        column[j] = adjoint[starts[j]] = 0.5 * pivot * scale
        for k in range(row_starts[2 * j], row_starts[2 * j + 1], 4):
            a, b, c, d = entries[k], entries[k + 1], entries[k + 2], entries[k + 3]
            wa, wb, wc, wd = factor[a], factor[b], factor[c], factor[d]
            ta = tb = tc = td = 0.0
            for p in range(ends[k] - a):
                below = column[rows[a + p]]
                ta, tb = ta + below * factor[a + p], tb + below * factor[b + p]
                tc, td = tc + below * factor[c + p], td + below * factor[d + p]
                adjoint[a + p] -= below * wa
                adjoint[b + p] -= below * wb
                adjoint[c + p] -= below * wc
                adjoint[d + p] -= below * wd
            for entry, total in (a, ta), (b, tb), (c, tc), (d, td):
                adjoint[entry] -= total
        for k in range(row_starts[2 * j + 1], row_starts[2 * j + 2]):
            weight, total = factor[entries[k]], 0.0
            for p in range(entries[k], ends[k]):
                below = column[rows[p]]
                total += below * factor[p]
                adjoint[p] -= below * weight
            adjoint[entries[k]] -= total


@routine
def solve(buffers: Any, sizes: Any) -> None:
    """L⁻¹ b."""
    starts, rows, _, _, _ = _unpacked(buffers[2], sizes)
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
    starts, rows, _, _, _ = _unpacked(buffers[2], sizes)
    factor, given, x = buffers[0], buffers[1], buffers[3]
    for j in range(sizes[0] - 1, -1, -1):
        rest = given[j]
        for p in range(starts[j] + 1, starts[j + 1]):
            rest -= factor[p] * x[rows[p]]
        x[j] = rest * (1 / factor[starts[j]])
