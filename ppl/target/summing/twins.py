"""Series that are computed alike, as those of animals with the same history of captures are."""

from functools import reduce

import numpy as np

from ppl.graph import Array, Expr, positions, walk
from ppl.graph.arrays import SCATTER, SUM, TAKE
from ppl.graph.rewrites.rows import stir


def copies(own: Expr, links: Expr, linked: Array) -> Array:
    """For each step of a chain, how many series its own stands for: 0 if another stands for it."""
    starts, series = np.flatnonzero(~linked), np.cumsum(~linked) - 1
    if len(starts) == 1:
        return np.ones(len(linked))
    steps = _columns(own)
    steps[linked] += _mixed(_columns(links))
    times = (np.arange(len(linked)) - starts[series]).astype(np.uint64)
    digests = np.add.reduceat(_mixed(_mixed(steps) + times), starts)
    _, firsts, counts = np.unique(digests, return_index=True, return_counts=True)
    return np.asarray(np.bincount(firsts, counts, len(starts))[series])


def _columns(table: Expr) -> Array:
    """A 64-bit digest of how each column is computed. Equal digests mean equal values."""
    found: dict[Expr, Array] = {}
    for number, node in enumerate(walk([table])):
        op, args = node.op, [found[arg] for arg in node.args]
        salt = _mixed(np.array(number + 1, np.uint64))
        if node.value is not None:
            digest = np.ascontiguousarray(node.value).view(np.uint64).reshape(node.shape)
        elif op.elementwise:
            digest = reduce(lambda a, b: _mixed(a) + b, args, salt)
        elif op is TAKE and (index := node.args[1].value) is not None:
            digest = args[0].flat[index.astype(np.intp)]
        elif op is SUM:
            digest = args[0].sum(node.params).reshape(node.shape)
        elif op is SCATTER and all(x.value is not None for x in node.args[1::2]):
            digest = np.zeros(node.shape, np.uint64)
            for part, places in zip(args[::2], node.args[1::2], strict=True):
                np.add.at(digest.reshape(-1), np.asarray(places.value, np.intp), part)
        else:
            digest = positions(node.shape).astype(np.uint64)
        found[node] = np.broadcast_to(_mixed(digest ^ salt), node.shape or 1).reshape(node.shape)
    return reduce(lambda a, b: _mixed(a) + b, found[table].reshape(-1, table.shape[-1])).copy()


def _mixed(x: Array) -> Array:
    x = np.array(x, ndmin=1)  # arrays wrap round in silence, where scalars warn
    stir(x)
    return np.asarray(x ^ (x >> 32))
