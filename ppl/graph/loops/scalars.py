"""A graph of small arrays, written out element by element."""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from ppl.graph import ops
from ppl.graph.arrays import (
    BROADCAST,
    MAX,
    SCATTER,
    TAKE,
    add_all,
    broadcast_positions,
    is_basic,
    kept_shape,
)
from ppl.graph.data import Array
from ppl.graph.expr import Expr, const
from ppl.graph.traversal import walk

SMALL = 9  # the largest array that is written out


def is_small(roots: Sequence[Expr]) -> bool:
    """Whether every array is small and plain, and every index known."""
    for node in walk(roots):
        indices = node.args[1::2] if node.op in (TAKE, SCATTER) else ()
        if node.size > SMALL or not is_basic(node) or any(i.value is None for i in indices):
            return False
    return True


def written_out(roots: Sequence[Expr], inputs: Mapping[Expr, list[Expr]]) -> list[list[Expr]]:
    """The elements of each root, given those of the inputs. An element may be a whole series."""
    found: dict[Expr, Array] = {}
    for node in walk(roots):
        items = inputs[node] if node in inputs else _elements(node, [found[x] for x in node.args])
        found[node] = np.fromiter(items, object, node.size).reshape(node.shape)
    return [list(found[root].flat) for root in roots]


def _elements(node: Expr, args: list[Array]) -> list[Expr]:
    if node.value is not None:
        return [const(value) for value in node.value.flat]
    if node.op.elementwise:
        rows = zip(*(np.broadcast_to(arg, node.shape).flat for arg in args), strict=True)
        return [row[0] if node.op is BROADCAST else node.op(*row) for row in rows]
    if node.op is TAKE:
        return [args[0].flat[int(i)] for i in np.asarray(node.args[1]).flat]
    if node.op is SCATTER:
        places = [np.asarray(index) for index in node.args[1::2]]
    else:
        places = [broadcast_positions(kept_shape(node), args[0].shape)]
    groups: list[list[Expr]] = [[] for _ in range(node.size)]
    for values, place in zip(args[::2], places, strict=True):
        for value, i in zip(values.flat, place.flat, strict=True):
            groups[int(i)].append(value)
    return [functools.reduce(ops.maximum, g) if node.op is MAX else add_all(g) for g in groups]
