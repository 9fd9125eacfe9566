"""The Cholesky factor of a sparse matrix of expressions. Its cost follows the factor's entries."""

import ctypes
import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl.graph import ops
from ppl.graph.analysis.pieces import numbered
from ppl.graph.arrays import scatter, take, total
from ppl.graph.data import Array
from ppl.graph.expr import Expr, Op, Routine, const, linear_in, make

STEP = 6  # the cost of one multiplication here, which is scalar and indirect
PER_COLUMN = 60  # and of starting on a column
VECTOR = 8  # the numbers that the routines take at once


class _Sizes(NamedTuple):
    """What the routines need to read their table, which is the last argument of each op."""

    columns: int
    entries: int
    table: int
    products: int  # the multiplications in one factorisation


@dataclass(frozen=True, eq=False)
class SparsePattern:
    """Where the factor of a symmetric matrix has entries, after a reordering that keeps them few.

    Row and column i of the matrix are number `position[i]` of the factor. Its entries are stored
    by columns, at `rows` and `columns`. Vectors are in the factor's order.
    """

    position: Array
    rows: Array
    columns: Array
    table: Expr  # of 32-bit indices, as a node so that the ops share one copy
    sizes: _Sizes

    @classmethod
    def of(
        cls, rows: Array, columns: Array, n: int, most_products: float = np.inf
    ) -> "SparsePattern | None":
        """The pattern for a matrix with these entries; None if it needs too many products."""
        from scipy import sparse

        position = _fill_reducing(rows, columns, n)
        i, j = position[rows], position[columns]
        lower = sparse.csr_array((np.ones(i.size), (np.maximum(i, j), np.minimum(i, j))), (n, n))
        starts, listed = (x.astype(np.int64) for x in (lower.indptr, lower.indices))
        rows, columns = _routines().factor_pattern(starts, listed, float(most_products))
        if not rows.size:
            return None
        order = np.argsort(columns, kind="stable")
        rows, columns = rows[order], columns[order]
        starts = np.searchsorted(columns, np.arange(n + 1))
        flat = np.concatenate([starts, rows, *_by_rows(rows, columns, starts)])
        table = const(np.append(flat, [0] * (flat.size % 2)).astype(np.uint32).view(np.float64))
        lengths = np.diff(starts)
        sizes = _Sizes(n, rows.size, table.size, int(lengths @ (lengths - 1)) // 2)
        return cls(position, rows, columns, table, sizes)

    def place(self, i: Array, j: Array) -> Array:
        """Where the matrix's entries (i, j), or their mirror images, are stored."""
        i, j, n = self.position[i], self.position[j], self.position.size
        wanted = np.minimum(i, j) * n + np.maximum(i, j)
        return np.asarray(np.searchsorted(self.columns * n + self.rows, wanted))

    def cholesky(self, lower: Expr) -> Expr:
        """The factor's entries, from those of the matrix's lower triangle, stored alike."""
        return make(SPARSE_CHOLESKY, [lower, self.table], lower.shape, self.sizes)

    def solve(self, factor: Expr, vector: Expr, transposed: bool = False) -> Expr:
        """L⁻¹ or L⁻ᵀ times a vector."""
        op = SPARSE_SOLVE_TRANSPOSED if transposed else SPARSE_SOLVE
        return make(op, [factor, vector, self.table], vector.shape, self.sizes)

    def times_transposed(self, factor: Expr, vector: Expr) -> Expr:
        """Lᵀ times a vector."""
        return scatter([(factor * take(vector, self.rows), self.columns)], vector.shape)

    def diagonal(self, entries: Expr) -> Expr:
        return take(entries, np.flatnonzero(self.rows == self.columns))

    def half_log_determinant(self, factor: Expr) -> Expr:
        """Of the matrix; NaN unless that is positive definite."""
        return total(ops.log(self.diagonal(factor)))


def _by_rows(rows: Array, columns: Array, starts: Array) -> list[Array]:
    """Where each row starts in a list of groups of the entries left of the diagonal; and that list.

    A group is its number of entries, the length of their columns from there down, and the entries.
    """
    (left,) = np.nonzero(rows != columns)
    ends = starts[columns[left] + 1]
    marks = np.random.default_rng(0).integers(2**63, size=starts.size, dtype=np.uint64)
    sums = np.cumsum(np.append(np.uint64(0), marks[rows]))
    kind = np.unique(sums[ends] - sums[left], return_inverse=True)[1]  # of the rows from there down
    alone = left < VECTOR  # where a vector could begin before the array
    group, examples = numbered(rows[left], np.where(alone, left + 1, 0), kind)
    counts, order = np.bincount(group), np.argsort(group, kind="stable")
    firsts = np.cumsum(np.append(0, counts + 2))
    listed = np.empty(firsts[-1], np.intp)
    listed[firsts[:-1]], listed[firsts[:-1] + 1] = counts, (ends - left)[examples]
    listed[np.arange(left.size) + 2 * (group[order] + 1)] = left[order]
    return [firsts[np.searchsorted(rows[left[examples]], np.arange(starts.size))], listed]


def _fill_reducing(rows: Array, columns: Array, n: int) -> Array:
    """Each row's position in SuperLU's minimum degree order. Long rows, which stall it, go last."""
    from scipy import sparse
    from scipy.sparse.linalg import spilu

    links = sparse.csc_array((np.ones(rows.size), (rows, columns)), (n, n))
    links = ((links + links.T) != 0).astype(float)
    is_long = np.diff(links.indptr) > 10 * np.sqrt(n)
    order = np.argsort(is_long, kind="stable")
    if (short := order[: n - is_long.sum()]).size:
        dominant = links[short][:, short] + n * sparse.eye_array(short.size)
        options = {"permc_spec": "MMD_AT_PLUS_A", "options": {"SymmetricMode": True}}
        found = spilu(dominant.tocsc(), drop_tol=1, diag_pivot_thresh=0, **options)
        order[found.perm_c] = short.copy()
    # Rows with the same neighbours can change places for free. The last of them goes first.
    marks = np.random.default_rng(0).integers(2**30, size=n)
    kind = ((links + sparse.eye_array(n)) != 0).astype(np.int64) @ marks
    position, result = np.argsort(order), np.empty(n, np.intp)
    result[np.lexsort([-np.arange(n), kind])] = position[np.lexsort([position, kind])]
    return result


def _routines() -> Any:
    return importlib.import_module("ppl.graph.functions.sparse_routines")


def _op(name: str, gradient: Any, cost: Callable[[_Sizes], float], **facts: Any) -> Op:
    def routine(node: Expr) -> Routine:
        return Routine(getattr(_routines(), name)(), node.params, 2 * node.params.columns + VECTOR)

    def evaluate(node: Expr, *values: Array) -> Array:
        found = routine(node)
        buffers = [*map(np.ascontiguousarray, values), np.empty(node.size), np.empty(found.scratch)]
        addresses, sizes = np.array([x.ctypes.data for x in buffers]), np.array(found.sizes)
        function = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(found.address)
        function(addresses.ctypes.data, sizes.ctypes.data)
        return buffers[-2]

    def work(node: Expr) -> float:
        return STEP * cost(node.params) + PER_COLUMN * node.params.columns  # type: ignore[no-any-return]

    return Op(f"sparse_{name}", evaluate, gradient, routine, cost=work, **facts)


def _cholesky_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr | None]:
    return [make(_ADJOINT, [node, adjoint, node.args[1]], node.shape, node.params), None]


def _solve_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr | None]:
    factor, _, table = node.args
    (n, count, *_), flat = node.params, np.asarray(table.value).view(np.uint32)
    rows, columns = flat[n + 1 :][:count], np.repeat(np.arange(n), np.diff(flat[: n + 1]))
    forward = node.op is SPARSE_SOLVE
    other = SPARSE_SOLVE_TRANSPOSED if forward else SPARSE_SOLVE
    by_vector = make(other, [factor, adjoint, table], node.shape, node.params)
    left, right = (by_vector, node) if forward else (node, by_vector)
    return [-(take(left, rows) * take(right, columns)), by_vector, None]


SPARSE_CHOLESKY = _op("cholesky", _cholesky_gradient, lambda s: s.products + 4 * s.entries)
_ADJOINT = _op("cholesky_adjoint", None, lambda s: 1.5 * s.products + 4 * s.entries)
SPARSE_SOLVE = _op("solve", _solve_gradient, lambda s: s.entries, linear=linear_in([1]))
SPARSE_SOLVE_TRANSPOSED = _op(
    "solve_transposed", _solve_gradient, lambda s: s.entries, linear=linear_in([1])
)
