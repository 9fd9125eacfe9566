"""Ways to hold a precision matrix Q and a factor L: in blocks, sparse, dense, or of low rank.

A layout says where each entry of Q's lower triangle is stored, and gives each column a `position`
in the vectors that its factor works on.

Where the order is free, the last column goes first. Effects C z, with C lower triangular, then have
a map Lᵀ C⁻¹ that is triangular too. Otherwise it would rotate as C changes, and any error in Q
would rotate with it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl.graph import Array, Expr, add_all, as_expr, ops, positions, take, total
from ppl.graph.analysis.pieces import joined, numbered
from ppl.graph.functions import linalg
from ppl.graph.functions.sparse_cholesky import SparsePattern

LARGEST_BLOCK = 4  # a block is written out entry by entry, in code that grows as the cube of this
MOST_KINDS = 8  # of block, each of which gets loops of its own


class Factor(NamedTuple):
    """Functions of a vector, and some sums over the diagonal of L."""

    solve: Callable[[Expr], Expr]  # L⁻¹ v
    solve_transposed: Callable[[Expr], Expr]  # L⁻ᵀ v
    times_transposed: Callable[[Expr], Expr]  # Lᵀ v
    log_determinant: Expr
    cancellation: Expr  # Σ Qᵢᵢ / Lᵢᵢ², by which rounding errors have grown


class Product(NamedTuple):
    """The part of Q that is leftᵀ diag(weights) right."""

    left: Expr
    weights: Expr
    right: Expr


@dataclass(frozen=True)
class Layout:
    name: str
    position: Array
    size: int
    place: Callable[[Array, Array], Array]
    factor: Callable[..., Factor]  # of the entries, and of any `Product`s that Q has beside them
    runs: Array | None = None  # where each run of entries that one vector loop reads begins
    vector_runs: Array | None = None  # the same in a vector


def dense(n: int) -> Layout:
    """For LAPACK."""

    def factor(entries: Expr, *products: Product) -> Factor:
        index = positions((n, n))
        matrix = take(entries, np.maximum(index, index.T))
        for left, weights, right in products:
            matrix = matrix + linalg.outer_sum(left, weights[:, None] * right)[::-1, ::-1]
        lower = linalg.cholesky(matrix)
        return Factor(
            lambda v: _solved(lower, v),
            lambda v: _solved(lower, v, transposed=True),
            lambda v: v @ lower,
            *_sums([tuple(take(x, np.diag(index)) for x in (matrix, lower))]),
        )

    return Layout("dense", np.arange(n)[::-1], n * n, lambda i, j: n * n - 1 - (j * n + i), factor)


def low_rank(n: int, rank: int) -> Layout:
    """For a diagonal D and a few long rows, as with more coefficients than rows of data.

    With Q = D½ (I + AᵀA) D½ and C Cᵀ = I + A Aᵀ, the factor has L⁻ᵀ = D⁻½ (I - Aᵀ C⁻ᵀ (C + I)⁻¹ A),
    which is not triangular (Andrews 1968, AIAA Journal 6).
    """

    def factor(entries: Expr, *products: Product) -> Factor:
        root = ops.sqrt(entries)
        a = as_expr(np.concatenate([ops.sqrt(w)[:, None] * rows for rows, w, _ in products]))
        a = a * (1 / root)
        matrix = linalg.row_products(a) + np.eye(rank)
        lower = linalg.cholesky(matrix)
        raised, diagonal = lower + np.eye(rank), np.arange(rank) * (rank + 1)

        def less(v: Expr, first: Expr, second: Expr) -> Expr:
            return v - _solved(second, _solved(first, a @ v), transposed=True) @ a

        return Factor(
            lambda v: less(v / root, lower, raised),
            lambda v: less(v, raised, lower) / root,
            lambda v: v * root + _solved(raised, a @ (v * root)) @ a,
            *_sums([(entries, root), (take(matrix, diagonal), take(lower, diagonal))]),
        )

    return Layout(f"diagonal plus rank {rank}", np.arange(n), n, lambda i, j: i, factor)


def _solved(lower: Expr, vector: Expr, transposed: bool = False) -> Expr:
    return linalg.solve_rows(lower, vector[None], lower=True, transposed=transposed)[0]


def sparse(pattern: SparsePattern) -> Layout:
    """For any pattern. A band is the case in which the factor has no more entries than Q."""

    def factor(entries: Expr) -> Factor:
        lower = pattern.cholesky(entries)
        return Factor(
            lambda v: pattern.solve(lower, v),
            lambda v: pattern.solve(lower, v, transposed=True),
            lambda v: pattern.times_transposed(lower, v),
            *_sums([(pattern.diagonal(entries), pattern.diagonal(lower))]),
        )

    name = f"sparse, {pattern.rows.size:,} entries"
    return Layout(name, pattern.position, pattern.rows.size, pattern.place, factor)


def blocks(labels: Array, owners: Array) -> Layout:
    """For small blocks, given each column's block and variable. All of one kind go side by side."""
    n, sizes = labels.size, np.bincount(labels)
    by_block = np.argsort(labels, kind="stable")
    rank = np.empty(n, np.intp)
    rank[by_block] = np.cumsum(sizes)[labels[by_block]] - 1 - np.arange(n)
    members = np.zeros((sizes.max(), sizes.size), np.intp)
    members[rank, labels] = owners + 1
    kind, examples = numbered(*members)
    if examples.size > MOST_KINDS:
        kind, examples = numbered(sizes)
    orders, counts = sizes[examples], np.bincount(kind)
    position = np.argsort(np.lexsort([labels, rank, kind[labels]]))
    firsts = np.cumsum(orders * counts) - orders * counts
    run_lengths = np.repeat(counts, orders * (orders + 1) // 2)
    runs = np.cumsum(run_lengths) - run_lengths
    first_runs = np.cumsum(orders * (orders + 1) // 2) - orders * (orders + 1) // 2

    def place(i: Array, j: Array) -> Array:
        own = kind[labels[i]]
        run = first_runs[own] + rank[j] * (rank[j] + 1) // 2 + rank[i]
        return np.asarray(runs[run] + (position[i] - firsts[own]) % counts[own])

    def factor(entries: Expr) -> Factor:
        def runs_of(flat: Expr, start: Any, count: Any, length: Any) -> list[Expr]:
            return [take(flat, at) for at in start + positions((count, length))]

        matrices = [
            runs_of(entries, runs[run], k * (k + 1) // 2, count)
            for run, k, count in zip(first_runs, orders, counts, strict=True)
        ]
        lowers = list(map(_cholesky, matrices, orders))

        def by_kind(function: Callable[..., list[Expr]]) -> Callable[[Expr], Expr]:
            return lambda vector: joined(
                part
                for lower, first, count in zip(lowers, firsts, counts, strict=True)
                for part in function(lower, runs_of(vector, first, len(lower), count))
            )

        sums = _sums(
            (matrix[i * (i + 3) // 2], row[i])
            for matrix, lower in zip(matrices, lowers, strict=True)
            for i, row in enumerate(lower)
        )
        forwards = by_kind(linalg.solve_entries)
        return Factor(forwards, by_kind(_backwards), by_kind(_times_transposed), *sums)

    name = "diagonal" if orders.max() == 1 else f"blocks of {orders.max()}"
    vector_runs = np.cumsum(np.repeat(counts, orders))
    return Layout(name, position, int(run_lengths.sum()), place, factor, runs, vector_runs)


def _sums(diagonals: Iterable[Sequence[Expr]]) -> tuple[Expr, Expr]:
    """A factor's last two fields, from some parts of the diagonals of Q and of L."""
    pairs = list(diagonals)
    reduced = [(q, pivot) for q, pivot in pairs if pivot is not ops.sqrt(q)]
    logs = add_all(total(ops.log(pivot)) for _, pivot in pairs)
    return logs, add_all(total(q / ops.square(pivot)) for q, pivot in reduced)


type Triangle = list[list[Expr]]  # the rows of a lower triangle, with an array for each entry


def _cholesky(entries: list[Expr], order: int) -> Triangle:
    given = iter(entries)
    lower: Triangle = [[] for _ in range(order)]
    for i, row in enumerate(lower):
        for j in range(i + 1):
            rest = next(given) - sum(row[k] * lower[j][k] for k in range(j))
            row.append(ops.sqrt(rest) if i == j else rest * (1 / lower[j][j]))
    return lower


def _backwards(lower: Triangle, vector: list[Expr]) -> list[Expr]:
    x = list(vector)
    for i in reversed(range(len(x))):
        x[i] = (x[i] - sum(lower[j][i] * x[j] for j in range(i + 1, len(x)))) * (1 / lower[i][i])
    return x


def _times_transposed(lower: Triangle, vector: list[Expr]) -> list[Expr]:
    order = len(lower)
    return [add_all(lower[j][i] * vector[j] for j in range(i, order)) for i in range(order)]
