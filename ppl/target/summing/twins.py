"""Elements whose tables are computed alike, as those of sites with the same counts are."""

from collections.abc import Sequence

import numpy as np

from ppl.graph import Array, Expr, positions, walk
from ppl.graph.arrays import BROADCAST, MAX, SCATTER, SUM, TAKE
from ppl.graph.rewrites.rows import stir


def digests(tables: Sequence[Expr], count: int) -> Array:
    """For each of `count` places along the last axis, 64 bits that stand for its entries."""
    found: dict[Expr, Array] = {}
    for node in walk(tables):
        digest = _digest(node, [found[arg] for arg in node.args])
        found[node] = digest.reshape(node.shape)
    sums = np.zeros(count, np.uint64)
    for i, table in enumerate(tables):
        rows = found[table].reshape(-1, *table.shape[-1:] or (1,))
        sums += mixed(i, np.arange(len(rows))[:, None], rows).sum(0)
    return sums


def _digest(node: Expr, args: Sequence[Array]) -> Array:
    op, known = node.op, [arg.value for arg in node.args]
    if node.value is not None:
        return mixed(node.value)
    if op is BROADCAST:
        return np.broadcast_to(args[0], node.shape)
    if op.elementwise:
        return mixed(id(op), hash(node.params), *args)
    if op is TAKE and known[1] is not None:
        return np.asarray(args[0].ravel()[known[1].astype(np.intp)])
    if op in (SUM, MAX):  # mixed first, or max(a + b, 0) would pass for max(a, b)
        return mixed(id(op), mixed(args[0]).reshape(args[0].shape).sum(node.params))
    if op is SCATTER and all(places is not None for places in known[1::2]):
        digest = np.zeros(node.size, np.uint64)
        for part, places in zip(args[::2], known[1::2], strict=True):
            np.add.at(digest, np.asarray(places, np.intp), part)
        return digest
    return mixed(id(node), positions(node.shape))


def mixed(*parts: Array | int) -> Array:
    """One digest of these 64-bit numbers, or arrays of them, in their order."""
    digest = np.zeros(1, np.uint64)  # arrays wrap round in silence, where scalars warn
    for part in parts:
        digest = digest + np.asarray(part).view(np.uint64)
        stir(digest)
    return np.asarray(digest ^ (digest >> 32))


def kinds(digests: Array) -> tuple[Array, Array]:
    """The first place of each digest, in order, and which of those each place repeats."""
    _, firsts, inverse = np.unique(digests, return_index=True, return_inverse=True)
    return np.sort(firsts), firsts.argsort().argsort()[inverse]
