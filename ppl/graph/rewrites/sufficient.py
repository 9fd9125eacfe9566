"""Sufficient statistics for sums of expressions that are affine in the data, or squares of them.

Within a cell, such an expression is its value at one of the cell's rows, the centre, plus
`Σ coefficient × column`, where each known column is a difference from that row. So a large offset
cancels exactly as it does in the original expression, and no raw square is ever formed.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import reduce
from typing import NamedTuple

import numpy as np

from ppl.graph import ops
from ppl.graph.arrays import add_all, reshape, total
from ppl.graph.data import Array, Shape
from ppl.graph.expr import Expr, Op, const
from ppl.graph.functions.linalg import matmul
from ppl.graph.rewrites.rows import (
    design,
    find_cells,
    holds_data,
    is_leaf,
    live_rows,
    read,
    row_nodes,
    select,
)
from ppl.graph.traversal import walk
from ppl.process import one_blas_thread

MAX_TERMS = 64  # each coefficient is a few nodes to compile; those of a wide X @ b count as one
MAX_CELL_COLUMNS = 32  # Gram-Schmidt passes over the rows once for each pair of columns

type Factor = tuple[Op, Expr]  # multiply, divide or times, and the other operand


class _Coefficient(NamedTuple):
    """A scalar, a value for each cell, or (if wide) the vector in `X @ b`."""

    value: Expr
    wide: bool = False

    @property
    def per_cell(self) -> bool:
        return bool(self.value.shape) and not self.wide


type _Form = dict[_Coefficient, Array]  # each coefficient's columns, of shape (columns, rows)


def scaled(x: Expr, factor: Factor) -> Expr:
    """Apply a factor. The strong zero of `times` is its first argument."""
    op, operand = factor
    return op(x, operand) if op is ops.divide else op(operand, x)


def split_factor(node: Expr, accept: Callable[[Expr], bool]) -> tuple[Expr, Factor] | None:
    """The node as (x, factor), if it is a product or quotient with an acceptable operand."""
    if node.op in (ops.multiply, ops.times) and accept(node.args[0]):
        return node.args[1], (node.op, node.args[0])
    if node.op in (ops.multiply, ops.divide) and accept(node.args[1]):
        return node.args[0], (node.op, node.args[1])
    return None


def _skeleton(root: Expr) -> tuple[dict[Expr, tuple[Expr, ...]], list[Expr]]:
    """The arguments that each node is affine in, and the nodes that a cell must hold constant."""
    data = _with_data(root)

    def varying(node: Expr) -> tuple[Expr, ...]:
        if node not in data or is_leaf(node):
            return ()
        if node.op in (ops.add, ops.subtract, ops.negative):
            return node.args
        split = (
            split_factor(node, _is_column)
            or split_factor(node, lambda x: x not in data)
            or split_factor(node, lambda x: x.op not in (ops.add, ops.subtract))
        )
        if split is None or (node.op is ops.times and node.args[0] in data):
            return ()
        return node.args if _is_column(split[1][1]) else split[:1]

    skeleton = {node: varying(node) for node in walk([root], below=varying)}
    held = [node for node, args in skeleton.items() if not args and not holds_data(node)]
    held += [
        _other(node, args[0])
        for node, args in skeleton.items()
        if len(args) < len(node.args) and args
    ]
    return skeleton, held


def _other(node: Expr, arg: Expr) -> Expr:
    return node.args[1] if node.args[0] is arg else node.args[0]


def _with_data(root: Expr) -> set[Expr]:
    found: set[Expr] = set()
    for node in row_nodes([root]):
        if holds_data(node) or not found.isdisjoint(node.args):
            found.add(node)
    return found


def _is_column(node: Expr) -> bool:
    return node.size > 1 and node.value is not None


def is_linear_predictor(node: Expr) -> bool:
    """Whether the node is made only of sums and products of data, scalars and gathered values."""
    return all(map(is_leaf, _skeleton(node)[1]))


def affine_total(atom: Expr, weights: Array) -> Expr | None:
    """`sum(weights * atom)` from sufficient statistics, or None if there are none that pay."""
    shape = atom.shape
    square = _as_square(atom)
    inner, factors = square or (atom, [])
    skeleton, held = _skeleton(inner)
    if not any(map(holds_data, skeleton)):
        return None
    rows, w = live_rows(weights, shape)
    for op, x in factors:
        if _is_column(x):
            w = (np.divide if op is ops.divide else np.multiply)(w, read(x, shape, rows))
    scales = [(op, x) for op, x in factors if x.value is None and x.size > 1]
    sign = float(np.sign(w[0]))
    w = sign * w
    leaves = list(filter(is_leaf, row_nodes(held + [x for _, x in scales])))
    if not 1e-300 < w.min() <= w.max() < np.inf or not (cells := find_cells(leaves, shape, rows)):
        return None
    cell, centres = cells[0], _heaviest(rows, w, *cells)
    if not (form := _differences(skeleton, shape, rows, centres, cell)):
        return None

    coefficients = sorted(form, key=lambda c: not c.per_cell)
    columns = np.concatenate([form[c] for c in coefficients])
    mass = np.bincount(cell, w)
    means = np.array([np.bincount(cell, w * column) for column in columns]) / mass
    if not np.isfinite(means).all():
        return None
    centre = select(inner, shape, centres)
    # An infinite coefficient shows in the centre, and must not turn into inf - inf here.
    mean = centre + ops.where(abs(centre) < np.inf, _combine(coefficients, means), 0)
    if not square:
        return total(mean * (sign * mass))

    # Columns are reduced cell by cell if what multiplies them differs between cells.
    local = len(columns) if scales else sum(c.per_cell for c in coefficients)
    if local > MAX_CELL_COLUMNS or 2 * (mass.size * (1 + local) + len(columns) - local) > w.size:
        return None
    for column, column_means in zip(columns, means, strict=True):
        column -= column_means[cell]
    columns *= np.sqrt(w)
    within, across = _triangles(columns, cell, local)
    if not (np.isfinite(within).all() and np.isfinite(across).all()):
        return None
    per_cell = ops.square(mean) * mass
    if local:
        per_cell += total(_squares(_combine(coefficients, within)), [0])
    result = total(reduce(scaled, [(op, select(x, shape, centres)) for op, x in scales], per_cell))
    if across.size:
        result += total(_squares(_combine(coefficients[local:], across)))
    scalars = [(op, reshape(x, ())) for op, x in factors if x.size == 1]
    return sign * reduce(scaled, scalars, result)


def _heaviest(rows: Array, weights: Array, cell: Array, members: Array) -> Array:
    """Each cell's row of greatest weight, since one of little weight may be far from the rest."""
    if weights.min() == weights.max():
        return members
    top, heaviest = np.zeros(members.size), np.empty_like(members)
    np.maximum.at(top, cell, weights)
    chosen = weights == top[cell]
    heaviest[cell[chosen]] = rows[chosen]
    return heaviest


def _as_square(atom: Expr) -> tuple[Expr, list[Factor]] | None:
    """x and the factors, if the atom is x² times factors that are each data or free of data."""
    data = _with_data(atom)
    square, outer = _factorise(atom, data)
    if square.op is not ops.square:
        return None
    x, inner = _factorise(square.args[0], data)
    return x, inner + inner + outer


def _factorise(node: Expr, data: set[Expr]) -> tuple[Expr, list[Factor]]:
    """The one operand of a product that mixes data with unknowns, and the other operands."""
    stack = [(ops.multiply, node)]
    mixed: list[Factor] = []
    factors: list[Factor] = []
    while stack and len(stack) + len(factors) + len(mixed) < MAX_TERMS:
        op, x = stack.pop()
        if x in data and x.op in (ops.multiply, ops.divide):  # a / (b / c) multiplies by c
            stack += [(op, x.args[0]), (ops.multiply if x.op is op else ops.divide, x.args[1])]
        else:
            (mixed if x in data and not _is_column(x) else factors).append((op, x))
    if stack or len(mixed) != 1 or mixed[0][0] is ops.divide:
        return node, []
    return mixed[0][1], factors


def _differences(
    skeleton: dict[Expr, tuple[Expr, ...]], shape: Shape, rows: Array, centres: Array, cell: Array
) -> _Form | None:
    """How the skeleton's root differs between each row and the centre of its cell."""
    forms: dict[Expr, _Form] = {}
    for node, args in skeleton.items():
        terms: list[tuple[_Coefficient, Array]] = []
        if holds_data(node):
            change = read(node, shape, rows) - read(node, shape, centres)[cell]
            product = design(node)
            coefficient = _Coefficient(product[1], True) if product else _Coefficient(const(1.0))
            terms = [(coefficient, np.atleast_2d(change.T))]
        elif args and node.op in (ops.add, ops.subtract, ops.negative):
            for place, arg in enumerate(args, 1):
                minus = node.op is not ops.add and place == len(args)
                terms += [(c, -x if minus else x) for c, x in forms[arg].items()]
        elif len(args) == 2:  # k u - k₀ u₀ = k (u - u₀) + (k - k₀) u₀
            known, u = args[::-1] if _is_column(args[1]) else args
            k, k0 = read(known, shape, rows), read(known, shape, centres)[cell]
            k, k0 = (1 / k, 1 / k0) if node.op is ops.divide else (k, k0)
            terms = [(c, k * x) for c, x in forms[u].items()]
            terms.append((_Coefficient(select(u, shape, centres)), (k - k0)[None]))
        elif args:
            other = select(_other(node, args[0]), shape, centres)
            for c, x in forms[args[0]].items():
                if c.wide and other.shape:
                    return None
                terms.append((_Coefficient(scaled(c.value, (node.op, other)), c.wide), x))
        form = forms[node] = {}
        for c, x in terms:
            form[c] = form[c] + x if c in form else x
        if len(form) > MAX_TERMS:
            return None
    return form


def _triangles(columns: Array, cell: Array, local: int) -> tuple[Array, Array]:
    """Pseudo-rows with the same sums of products as the columns, which are overwritten.

    Modified Gram-Schmidt takes out the first `local` columns within each cell, and gives an array
    of shape (columns, local, cells). One QR of what is left gives the others' (columns, rows).
    """
    within = np.zeros((len(columns), local, cell.max() + 1))
    for i in range(local):
        norm = within[i, i] = np.sqrt(np.bincount(cell, columns[i] ** 2))
        unit = columns[i] / np.where(norm > 0, norm, 1)[cell]
        for j in range(i + 1, len(columns)):
            within[j, i] = np.bincount(cell, unit * columns[j])
            columns[j] -= within[j, i][cell] * unit
    with one_blas_thread() if columns.size > 4000 else nullcontext():  # less gets one anyway
        return within, np.linalg.qr(columns[local:].T, mode="r").T


def _combine(coefficients: list[_Coefficient], columns: Array) -> Expr:
    """`Σ coefficient × column`, with the columns along the first axis."""
    terms, start = [], 0
    for c in coefficients:
        block = columns[start : start + (c.value.size if c.wide else 1)]
        terms.append(matmul(np.moveaxis(block, 0, -1), c.value) if c.wide else block[0] * c.value)
        start += len(block)
    return add_all(terms)


def _squares(x: Expr) -> Expr:
    """Zero times an infinite coefficient is NaN. The centre has that case in hand."""
    return ops.square(ops.where(x == x, x, 0))
