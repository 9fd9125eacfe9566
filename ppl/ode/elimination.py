"""Gaussian elimination with partial pivoting, of a matrix held as its columns."""

from ppl.graph import Array
from ppl.ode.tape import apart, inlined


@apart
def factor(columns: Array, pivots: Array) -> None:
    """LU factors in place. It skips zeros, which LAPACK cannot, and most Jacobians are sparse."""
    n = len(columns)
    for k in range(n):
        column, pivot = columns[k], k
        for i in range(k + 1, n):
            pivot = i if abs(column[i]) > abs(column[pivot]) else pivot
        pivots[k] = pivot
        for j in range(k, n if pivot != k else k):
            columns[j, k], columns[j, pivot] = columns[j, pivot], columns[j, k]
        column[k] = 1 / column[k]
        for j in range(k + 1, n):
            _eliminate(columns[j, k + 1 :], columns[j, k] * column[k], column[k + 1 :])


@apart
def solve(columns: Array, pivots: Array, x: Array) -> None:
    """Divide x by the factored matrix. A singular one gives inf or NaN."""
    for k in range(x.size):
        x[k], x[int(pivots[k])] = x[int(pivots[k])], x[k]
        _eliminate(x[k + 1 :], x[k] * columns[k, k], columns[k, k + 1 :])
    for k in range(x.size - 1, -1, -1):
        x[k] *= columns[k, k]
        _eliminate(x[:k], x[k], columns[k])


@inlined
def _eliminate(x: Array, weight: float, column: Array) -> None:
    for i in range(x.size if weight else 0):
        x[i] -= weight * column[i]
