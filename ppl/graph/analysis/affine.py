"""The sparse matrix of an affine expression, whose entries may depend on other variables.

Each entry is a known number times one element of a *factor*: an expression that is free of the
variables. So the entries of `scale * effects[group]` for a million rows have one factor among them,
and sums over the rows can be done ahead of time.
"""

import functools
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ModelError
from ppl.graph import ops
from ppl.graph.analysis.degree import degree
from ppl.graph.analysis.pieces import Pieces, joined, numbered
from ppl.graph.arrays import (
    BROADCAST,
    SCATTER,
    SUM,
    TAKE,
    broadcast,
    broadcast_positions,
    kept_shape,
    positions,
    reshape,
    scatter,
    take,
)
from ppl.graph.data import Array
from ppl.graph.expr import Expr, const
from ppl.graph.functions.linalg import CHOLESKY, PRODUCT
from ppl.graph.gradient import gradient
from ppl.graph.simplify import number
from ppl.graph.traversal import dependants, substitute, walk

OFFSET = -1  # the column of the part that is free of the variables
MOST_CHUNKS = 32  # of a sum, before its equal entries are merged
LARGEST_OFFSET = 1 << 23  # elements; a sum over more of them is not looked into
LONG = 10_000  # entries, from which memory matters more than calls do
FEW_SUMS = 8  # a node with more long sums than this is a design matrix, not a constraint


class Entries(NamedTuple):
    """Element `row` of an expression has the term `value × factor × column`."""

    row: Array
    column: Array
    factor: Array
    value: Array

    def where(self, which: Array) -> "Entries":
        if which.dtype == bool and which.all():
            return self
        which = np.flatnonzero(which) if which.dtype == bool else which
        return Entries(*(_picked(array, which) for array in self))

    def dense(self, shape: tuple[int, int]) -> Array:
        """The values as a matrix, without their factors."""
        places = self.row * shape[1] + self.column
        return np.bincount(places, self.value, shape[0] * shape[1]).reshape(shape)

    def merged(self) -> "Entries":
        """With terms that differ only in their values added up."""
        code, places = numbered(self.column + 1, self.factor, self.row)
        return self.where(places)._replace(value=np.bincount(code, self.value, places.size))


def _picked(array: Array, at: Array) -> Array:
    """One number that is broadcast stays so, since there may be millions of entries."""
    is_long_constant = at.size > LONG and array.strides == (0,)
    return np.broadcast_to(array[0], at.shape) if is_long_constant else array[at]


def stacked(chunks: Sequence[Entries]) -> Entries:
    if len(chunks) == 1:
        return chunks[0]
    empty = Entries(*[np.zeros(0, np.intp)] * 4)
    return Entries(*map(np.concatenate, zip(empty, *chunks, strict=True)))


def affine_nodes(roots: Sequence[Expr], variables: Iterable[Expr]) -> set[Expr]:
    """The nodes that depend on the variables, and whose entries `Linearisation` can list."""
    found = set(variables)
    moving = dependants(roots, found)
    for node in walk(roots):
        at = _active(node, moving)
        if node in moving and _is_sparse(node, at) and all(node.args[i] in found for i in at):
            found.add(node)
    return found


def is_finiteness_test(test: Expr) -> bool:
    """Whether this is `x == x` or `abs(x) < inf`, which holds wherever a density is finite."""
    same = test.op is ops.equal and test.args[0] is test.args[1]
    return same or (test.op is ops.less and number(test.args[1]) == np.inf)


def _active(node: Expr, moving: Container[Expr]) -> list[int]:
    checked = node.op is ops.where and is_finiteness_test(node.args[0])
    return [i for i, arg in enumerate(node.args) if arg in moving and (i or not checked)]


def _is_sparse(node: Expr, at: list[int]) -> bool:
    """Whether the node is linear in these arguments, and has a pattern that is known."""
    if node.op in (TAKE, SCATTER) and any(index.value is None for index in node.args[1::2]):
        return False
    has_pattern = node.op.elementwise or node.op in (TAKE, SCATTER, SUM, PRODUCT)
    return has_pattern and node.op.linear(node, at)


class Linearisation:
    """Lists the `entries` of expressions that are affine in some variables.

    Columns number the variables' elements. A sum of more than `longest` of them would make every
    row that uses it dense, so it gets a further column of its own, which `sums` defines.
    """

    def __init__(self, variables: Sequence[Expr], longest: float = np.inf) -> None:
        self.columns, self.factors = Pieces(variables), Pieces([const(1.0)])
        self.size, self.longest = self.columns.size, longest
        self.sums: list[Entries] = []
        self._moving, self._every = set(variables), functools.cache(np.arange)
        self._forms: dict[Expr, list[Entries]] = {}
        for x in variables:
            rows = np.arange(x.size)
            self._forms[x] = [_plain(rows, rows + self.columns.starts[x], 0, 1.0)]

    def entries(self, root: Expr) -> tuple[Entries, list[Entries]]:
        """The root's terms in the variables, some of which may repeat; and its offsets.

        Those come in chunks, as they may be several times as many, and are seldom all needed.
        """
        self._moving = dependants([root], self._moving)
        for node in walk([root], self._forms, lambda x: [x.args[i] for i in self._linear(x)]):
            self._forms[node] = self._form(node)
        own = [chunk.where(chunk.column != OFFSET) for chunk in self._forms[root]]
        offsets = [chunk.where(chunk.column == OFFSET) for chunk in self._forms[root]]
        return stacked([x for x in own if x.row.size]), [x for x in offsets if x.row.size]

    def weights(self, weight: Expr, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The factor and the value of each element of something that is free of the variables."""
        at = broadcast_positions(weight.shape, shape).ravel()
        found = self._scaled(_plain(np.arange(at.size), OFFSET, 0, 1.0), weight, at)
        factor, value = np.zeros(at.size, np.intp), np.zeros(at.size)
        factor[found.row], value[found.row] = found.factor, found.value
        return factor, value

    def total(self, entries: Entries, size: int) -> Expr:
        """The expression that these entries make."""
        terms = entries.value * self.factors.gather(entries.factor)
        return scatter([(terms * self.columns.gather(entries.column), entries.row)], (size,))

    def _linear(self, node: Expr) -> list[int]:
        """The arguments that the node is a weighted sum of. An offset is taken apart too."""
        if node in self._moving:
            at = _active(node, self._moving)
        else:
            at = [i for i, arg in enumerate(node.args) if arg.value is None]
            worthwhile = node.size > 1 and all(arg.size <= LARGEST_OFFSET for arg in node.args)
            if not (at and worthwhile and _is_sparse(node, at)):
                return []
        if node.op is SCATTER:
            return list(range(0, len(node.args), 2))
        return [i for i in range(len(node.args)) if i in at or node.op.linear(node, [*at, i])]

    def _form(self, node: Expr) -> list[Entries]:
        if not (at := self._linear(node)):
            rows = self._every(node.size)
            return [self._scaled(_plain(rows, OFFSET, 0, 1.0), node, rows)]
        chunks = [
            part
            for i in at
            for chunk in self._forms[node.args[i]]
            for part in self._through(node, i, chunk)
        ]
        if len(chunks) > MOST_CHUNKS or (node.op in (SUM, SCATTER) and node.size <= FEW_SUMS):
            chunks = [stacked(chunks).merged()]
        if node.op in (SUM, SCATTER) and node in self._moving and self.longest < np.inf:
            chunks = self._with_long_sums_named(chunks, node.size)
        return chunks

    def _through(self, node: Expr, i: int, chunk: Entries) -> list[Entries]:
        """What some terms of an argument add to the node."""
        arg = node.args[i]
        if node.op is SCATTER:
            return [chunk._replace(row=_index(node.args[i + 1])[chunk.row])]
        if node.op is SUM:
            return [
                chunk._replace(row=broadcast_positions(kept_shape(node), arg.shape).flat[chunk.row])
            ]
        if node.op is TAKE:
            return [self._read(chunk, arg.size, _index(node.args[1]))]
        if node.op is PRODUCT:
            rows, *reads = _product_pattern(node)
            found = self._read(chunk, arg.size, reads[i])
            found = self._scaled(found, node.args[1 - i], reads[1 - i])
            return [found._replace(row=rows[found.row])]
        if arg.size != node.size:
            chunk = self._read(
                chunk, arg.size, broadcast_positions(arg.shape, node.shape).reshape(-1)
            )
        if node.op is ops.where and is_finiteness_test(node.args[0]):
            return [chunk] if i == 1 else []
        assert node.op.gradient is not None
        slope = node.op.gradient(node, const(1.0), [j == i for j in range(len(node.args))])[i]
        assert slope is not None
        if (known := number(slope)) is not None:
            return [chunk if known == 1 else chunk._replace(value=known * chunk.value)] * (
                known != 0
            )
        return [self._scaled(chunk, slope, broadcast_positions(slope.shape, node.shape).ravel())]

    def _read(self, chunk: Entries, size: int, index: Array) -> Entries:
        """The entries of `x[index]`, given those of x, which has this size."""
        rows = self._every(index.size)
        if chunk.row.size == size == 1:
            return _plain(rows, *chunk[1:])
        counts, order = np.bincount(chunk.row, minlength=size), np.argsort(chunk.row, kind="stable")
        if (counts == 1).all():
            return chunk.where(order[index])._replace(row=rows)
        lengths = counts[index]
        shifts = (np.cumsum(counts) - counts)[index] - (np.cumsum(lengths) - lengths)
        rows = np.repeat(rows, lengths)
        return chunk.where(order[shifts[rows] + np.arange(rows.size)])._replace(row=rows)

    def _scaled(self, chunk: Entries, by: Expr, at: Array) -> Entries:
        """Multiply each row r by the element `at[r]`."""
        while by.value is None and (by.op is BROADCAST or _is_gather(by)):
            source = by.args[0]
            index = (
                _index(by.args[1]) if by.op is TAKE else broadcast_positions(source.shape, by.shape)
            )
            by, at = source, index.flat[at]
        if by.value is not None:
            chunk = chunk._replace(value=chunk.value * by.value.take(at[chunk.row]))
            return chunk if chunk.value.all() else chunk.where(chunk.value != 0)
        if by.op is ops.multiply and any(x.value is not None or _is_gather(x) for x in by.args):
            for part in by.args:
                chunk = self._scaled(
                    chunk, part, broadcast_positions(part.shape, by.shape).flat[at]
                )
            return chunk
        if by.op is CHOLESKY:
            n = by.shape[-1]
            chunk = chunk.where((at // n % n >= at % n)[chunk.row])
        return chunk._replace(
            factor=self._products(chunk.factor, self.factors.add(by) + at[chunk.row])
        )

    def _products(self, old: Array, new: Array) -> Array:
        """Factors for the products of these factors."""
        if not old.any():
            return new
        pieces, result = self.factors.piece_of(old), new.copy()
        for piece in np.unique(pieces[pieces > 0]):
            (own,) = np.nonzero(pieces == piece)
            code, places = numbered(old[own], new[own])
            a, b = (self.factors.gather(numbers[own[places]]) for numbers in (old, new))
            result[own] = self.factors.add(a * b) + code
        return result

    def _with_long_sums_named(self, chunks: list[Entries], size: int) -> list[Entries]:
        lengths = sum(np.bincount(c.row[c.column != OFFSET], minlength=size) for c in chunks)
        (long,) = np.nonzero(np.atleast_1d(lengths) > self.longest)
        if not 0 < long.size <= FEW_SUMS:
            return chunks
        whole, named = stacked(chunks), []
        for row in long:
            inside = (whole.row == row) & (whole.column != OFFSET)
            terms, whole = whole.where(inside), whole.where(~inside)
            terms = terms._replace(row=np.zeros_like(terms.row))
            if (value := self.total(terms, 1)) not in self.columns.starts:
                self.sums.append(terms)
            named.append(_plain(np.array([row]), self.columns.add(value), 0, 1.0))
        return [whole, *named]


def _plain(rows: Array, *others: Any) -> Entries:
    return Entries(rows, *(np.broadcast_to(x, rows.shape) for x in others))


def _index(node: Expr) -> Array:
    return np.asarray(node.value).ravel().astype(np.intp)


def _is_gather(node: Expr) -> bool:
    return node.op is TAKE and node.args[1].value is not None


def _product_pattern(node: Expr) -> list[Array]:
    """For each multiplication in a matrix product: its result's place, and its two operands'."""
    (a, b), (*_, flip_a, flip_b) = (positions(x.shape) for x in node.args), node.params
    a, b = a.mT if flip_a else a, b.mT if flip_b else b
    places = positions(node.shape)[..., None, :], a[..., None], b[..., None, :, :]
    return [array.ravel() for array in np.broadcast_arrays(*places)]


@dataclass(frozen=True)
class AffineForm:
    """An expression, flattened, as `offset + matrix @ x`, where x is the variables end to end.

    The matrix has the `values` at the `rows` and `columns`. Like the offset, they are expressions
    of any other variables, and known numbers if there are none.
    """

    offset: Expr
    rows: Array
    columns: Array
    values: Expr
    shape: tuple[int, int]

    def dense(self) -> Expr:
        """The whole matrix."""
        return scatter([(self.values, self.rows * self.shape[1] + self.columns)], self.shape)


def affine_form(expression: Expr, variables: Sequence[Expr]) -> AffineForm:
    """The offset and the matrix of an expression that is affine in the variables."""
    if degree(expression, variables) > 1:
        raise ModelError(f"`{expression}` is not affine in {', '.join(map(str, variables))}.")
    [offset] = substitute([expression], {x: broadcast(0.0, x.shape) for x in variables})
    offset, shape = reshape(offset, (-1,)), (expression.size, sum(x.size for x in variables))
    if expression not in affine_nodes([expression], variables):  # as through a cumsum or a solve
        rows = [joined(gradient(take(expression, i), variables)) for i in range(expression.size)]
        at_zero = substitute(rows, {x: broadcast(0.0, x.shape) for x in variables})
        i, j = np.indices(shape).reshape(2, -1)
        return AffineForm(offset, i, j, joined(at_zero), shape)
    linear = Linearisation(variables)
    found, _ = linear.entries(expression)
    code, places = numbered(found.row, found.column)
    terms = linear.factors.gather(found.factor) * found.value if code.size else const([])
    values = scatter([(terms, code)], places.shape)
    return AffineForm(offset, found.row[places], found.column[places], values, shape)
