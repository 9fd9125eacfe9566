"""Weighted sums over rows, with equal rows computed once.

A row is one element of an elementwise expression. It is determined by the expression's leaves:
data, gathered unknowns such as `a[group]`, and `X @ b`. Rows whose leaves agree form a cell.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ppl.graph import ops
from ppl.graph.analysis.cost import node_cost
from ppl.graph.arrays import SUM, TAKE, broadcast, pick, positions, reshape, take, total
from ppl.graph.data import Array, Shape
from ppl.graph.expr import Expr, const
from ppl.graph.functions.linalg import matmul
from ppl.graph.traversal import substitute, walk

FEW_ROWS = 32  # below this, the data is not looked at
# A shape that depends on the data's values means compiling anew for each data set, so it has to
# save at least this many arithmetic operations.
WORTHWHILE = 1000
SHORTEST_RUN = 5  # of rows in one group, on average, that pays for a loop of its own


def is_leaf(node: Expr) -> bool:
    """Whether the loop over rows reads this node rather than computes it."""
    return node.size == 1 or node.value is not None or not node.op.elementwise


def row_nodes(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes that a loop over the roots' rows reads or computes, scalars aside."""
    return [n for n in walk(roots, below=lambda n: () if is_leaf(n) else n.args) if n.size > 1]


def design(node: Expr) -> tuple[Array, Expr] | None:
    """The known matrix and the coefficients, if the node is `X @ b`."""
    if node.op is SUM and node.params == (1,) and (product := node.args[0]).op is ops.multiply:
        for x, b in (product.args, product.args[::-1]):
            if x.value is not None and x.shape == (*node.shape, *b.shape) and b.ndim == 1:
                return x.value, b
    return None


def holds_data(leaf: Expr) -> bool:
    """Whether the leaf is an array of data, or a product with one."""
    return leaf.size > 1 and (leaf.value is not None or design(leaf) is not None)


def read(leaf: Expr, shape: Shape, rows: Array) -> Array:
    """What sets these rows of a leaf apart: its data, or else the positions that it reads."""
    if product := design(leaf):
        return product[0][_spread(positions(leaf.shape), shape)[rows]]
    if leaf.value is not None:
        return _spread(leaf.value, shape)[rows]
    index = leaf.args[1].value if leaf.op is TAKE else None
    return _spread(positions(leaf.shape) if index is None else index, shape)[rows].astype(np.intp)


def _spread(values: Array, shape: Shape) -> Array:
    return np.broadcast_to(values, shape).reshape(-1)


def live_rows(weights: Array, shape: Shape) -> tuple[Array, Array]:
    """The flat positions of the weights that are not zero, and those weights."""
    flat = _spread(weights, shape)
    rows = np.flatnonzero(flat != 0)
    return rows, flat[rows]


def select(node: Expr, shape: Shape, rows: Array) -> Expr:
    """An expression that computes only these rows. A scalar stays a scalar."""
    if node.size == 1:
        return reshape(node, ())
    products = {}
    for leaf in row_nodes([node]):
        if product := design(leaf):  # multiply only these rows of X
            gathered = take(leaf, _spread(positions(leaf.shape), shape)[rows])
            products[gathered] = matmul(read(leaf, shape, rows), product[1])
    picked = pick(broadcast(node, shape), rows)
    return substitute([picked], products)[0] if products else picked


def find_cells(leaves: Sequence[Expr], shape: Shape, rows: Array) -> tuple[Array, Array] | None:
    """Each row's cell and one row of each cell, or None unless that at least halves the rows."""
    n = rows.size
    if not leaves:
        return np.zeros(n, np.intp), rows[:1]
    if len(leaves) == 1 and not holds_data(leaves[0]):
        index = read(leaves[0], shape, rows)
        cell = (np.cumsum(np.bincount(index) > 0) - 1)[index]
        keys = []
    else:
        if n > 1024:
            # If the rows halve, a sample of 8 √n is expected to hold 32 repeats or more.
            sample = np.random.default_rng(0).choice(rows, 8 * math.isqrt(n), replace=False)
            hashes = np.sort(_hash(_columns(leaves, shape, sample)))
            if np.count_nonzero(hashes[1:] == hashes[:-1]) < 8:
                return None
        keys = _columns(leaves, shape, rows)
        cell = np.unique(_hash(keys), return_inverse=True)[1]
    member = np.empty(cell.max() + 1, np.intp)
    member[cell] = np.arange(n)
    if 2 * member.size > n or any((key != key[member][cell]).any() for key in keys):
        return None  # the second test guards against a collision of hashes
    return cell, rows[member]


def _columns(leaves: Sequence[Expr], shape: Shape, rows: Array) -> list[Array]:
    tables = (read(leaf, shape, rows).reshape(rows.size, -1) for leaf in leaves)
    return [column for table in tables for column in table.astype(np.float64).view(np.uint64).T]


def _hash(columns: Sequence[Array]) -> Array:
    state = np.zeros(columns[0].size, np.uint64)
    for column in columns:
        state ^= column
        stir(state)
    return state


def stir(words: Array) -> None:
    """Mix the bits of each 64-bit word, in place."""
    for _ in range(2):
        words ^= words >> 32
        words *= 0x9E3779B97F4A7C15


def weighted_total(atom: Expr, weights: Array) -> Expr:
    """`sum(weights * atom)`, in which a row of weight zero counts for nothing, whatever it is."""
    first = float(weights.flat[0])
    if weights.ndim == 0 or (weights == first).all():
        return first * total(atom)  # the compiler has cheaper forms for some bare sums
    return total(ops.times(const(weights), atom))


@dataclass(frozen=True)
class _Loop:
    """The rows to compute, and the place among them of each original row, or -1."""

    rows: Array
    place: Array
    nodes: set[Expr]
    keys: frozenset[Expr] | None = None  # the leaves that merged rows agree on


def merged_totals(atoms: Sequence[tuple[Expr, Array]]) -> list[Expr]:
    """Each atom's weighted sum, in a loop of its own or in one that does part of its work."""
    nodes = [row_nodes([atom]) for atom, _ in atoms]
    live = [live_rows(weights, atom.shape) for atom, weights in atoms]
    own = [_own_loop(used, rows) for used, (rows, _) in zip(nodes, live, strict=True)]
    loops: dict[Shape, list[_Loop]] = {}
    totals: dict[int, Expr] = {}
    for i in sorted(range(len(atoms)), key=lambda i: (-own[i].rows.size, -_cost(nodes[i]))):
        atom, (rows, weights) = atoms[i][0], live[i]
        leaves = set(filter(is_leaf, nodes[i]))
        others = loops.setdefault(atom.shape, [])
        usable = [
            loop
            for loop in others
            if (loop.keys is None or leaves <= loop.keys) and loop.place[rows].min() >= 0
        ]
        loop = min([own[i], *usable], key=lambda x: x.rows.size * _cost(set(nodes[i]) - x.nodes))
        others += [loop] if loop is own[i] else []
        loop.nodes.update(nodes[i])
        if np.array_equal(loop.rows, np.arange(atom.size)):
            totals[i] = weighted_total(*atoms[i])
        else:
            merged = np.bincount(loop.place[rows], weights, loop.rows.size)
            totals[i] = weighted_total(select(atom, atom.shape, loop.rows), merged)
    return [totals[i] for i in range(len(atoms))]


def _own_loop(nodes: list[Expr], rows: Array) -> _Loop:
    atom, cost = nodes[-1], _cost(nodes)
    leaves = list(filter(is_leaf, nodes))
    unknown = [leaf for leaf in leaves if not holds_data(leaf)]
    place = np.full(atom.size, -1)
    worthwhile = len(unknown) == len(leaves) or cost * atom.size >= WORTHWHILE
    if worthwhile and (cells := find_cells(leaves, atom.shape, rows)):
        order = _by_group(unknown, atom.shape, cells[1])
        place[rows] = np.argsort(order)[cells[0]]
        return _Loop(cells[1][order], place, set(), frozenset(leaves))
    # Choosing rows is free unless it turns plain loads of unknowns into gathers.
    free = atom.ndim == 1 and all(x.op is TAKE and 2 * x.args[0].size <= x.size for x in unknown)
    dropped = atom.size - rows.size
    if cost * dropped < WORTHWHILE or not (free or dropped >= 3 * rows.size):
        rows = np.arange(atom.size)
    if free and worthwhile:
        rows = rows[_by_group(unknown, atom.shape, rows)]
    place[rows] = np.arange(rows.size)
    return _Loop(rows, place, set())


def _by_group(leaves: Sequence[Expr], shape: Shape, rows: Array) -> Array:
    """An order of the rows that brings each group's together, the largest groups first."""
    indices = (read(leaf, shape, rows) for leaf in leaves)
    keys = sorted(((np.count_nonzero(np.bincount(x)), x) for x in indices), key=lambda x: -x[0])
    if not keys or keys[-1][0] * SHORTEST_RUN > rows.size:
        return np.arange(rows.size)
    return np.lexsort([index for _, index in keys])


def _cost(nodes: Collection[Expr]) -> float:
    """Roughly the work for one row, in arithmetic operations."""
    return sum(max(node_cost(node) // node.size, 1) for node in nodes)
