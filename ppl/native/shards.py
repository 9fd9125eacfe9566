"""Cut long sums over rows into shards, which several threads can compute at once.

The cuts depend on the graph alone, and the shards' sums are added in order. So a result is the
same, to the last bit, on any number of threads.
"""

import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from ppl.graph.analysis.cost import cost
from ppl.graph.analysis.pieces import joined, parted
from ppl.graph.arrays import MAX, SCATTER, SUM, TAKE, add_all, parts_of, positions, scatter, total
from ppl.graph.expr import CONST, Expr, Op, const, make, variable
from ppl.graph.loops.body import Body, Driver
from ppl.graph.traversal import substitute, walk
from ppl.process import loaded

SHARDS = 8  # enough for four chains on 32 cores, and each takes milliseconds to compile
WORTHWHILE = 3e6  # the cost of about 100 µs, against a few to hand shards over
LONG, ROWS = 1 << 16, 64 * SHARDS  # the fewest elements and rows in a sum that is cut
TRAFFIC = 16  # the longest sum must be this many times all that goes in and out of the shards
CACHED = 1 << 21  # numbers that a core's share of the last cache may hold


def _routine(node: Expr) -> Driver:
    from ppl.native.jitted import sharing

    sizes = [*node.shape, sharing.BOARD, sharing.GIVE_WAY]
    return Driver(sharing.routine(), sizes, sharing.LINE // 8, bodies=node.params)


# A row of results for each body. Only the compiler meets it, so it needs no NumPy meaning.
SHARED = Op("shards", NotImplemented, native=_routine)


def sharded(roots: Sequence[Expr]) -> Sequence[Expr]:
    """The roots with all work on long rows in shards; or as they are, if some cannot be."""
    if cost(roots) < WORTHWHILE:
        return roots
    nodes = walk(roots)
    summed = [x for node in nodes for x in _summed(node)]
    lengths = {x.shape[:1] for x in summed if x.size >= LONG and x.shape[0] >= ROWS}
    sums = [n for n in nodes if any(x.shape[:1] in lengths for x in _summed(n))]
    rows = walk(
        [x for node in sums for x in node.args if x.shape[:1] in lengths],
        below=lambda node: [x for x in node.args if x.shape[:1] in lengths],
    )
    read = dict.fromkeys(x for node in rows for x in node.args if x.shape[:1] not in lengths)
    inputs = [x for x in read if x.value is None]
    if not inputs or not all(_by_row(node, lengths) for node in rows):
        return roots
    traffic = sum(x.size for x in inputs) + SHARDS * sum(x.size for x in sums)
    if not set(sums).isdisjoint(walk(inputs)) or TRAFFIC * traffic > max(x.size for x in summed):
        return roots

    bodies = tuple(_shard(k, rows, sums, inputs) for k in range(SHARDS))
    found = total(make(SHARED, [joined(inputs)], (SHARDS, bodies[0].outputs[0].size), bodies), [0])
    whole = dict(zip(sums, parted(found, sums), strict=True))
    for node in walk(sums):  # a scatter's short parts stay outside, and may use the other sums
        if node in whole and node.op is SCATTER:
            short = [part for part in parts_of(node) if part[0].shape[:1] not in lengths]
            [rest] = substitute([scatter(short, node.shape)], whole)
            whole[node] = add_all([whole[node], rest], node.shape)
    result = substitute(roots, whole)
    left = any(x.shape[:1] in lengths and x.value is None for x in walk(result))
    return roots if left else result


def _summed(node: Expr) -> Sequence[Expr]:
    """The arrays whose rows the node adds up."""
    if node.op is SCATTER:
        return node.args[::2]
    return node.args if node.op is SUM and 0 in node.params else ()


def _by_row(node: Expr, lengths: Collection[tuple[int, ...]]) -> bool:
    """Whether each row of the node needs only the same row of its long arguments."""
    long = [x for x in node.args if x.shape[:1] in lengths]
    if node.value is not None or node.op.elementwise:
        return all(x.ndim == node.ndim for x in long)
    if node.op is not TAKE:
        return node.op in (SUM, MAX) and 0 not in node.params
    source, index = node.args
    if source.shape[:1] not in lengths:
        return True
    if index.value is None or len(source) != len(node):
        return False
    row = index.value.reshape(len(node), -1) // (source.size // len(source))
    return bool((row == positions((len(node), 1))).all())


def _shard(k: int, rows: Sequence[Expr], sums: Sequence[Expr], inputs: Sequence[Expr]) -> Body:
    """The sums over the k-th stretch of rows, end to end, from the inputs end to end."""
    packed = variable("packed", (sum(x.size for x in inputs),))
    new = dict(zip(inputs, parted(packed, inputs), strict=True))
    cut: dict[Expr, Expr] = {}
    for node in rows:
        start, stop = _stretches(len(node))[k]
        args = [cut[x] if x in cut else new.get(x, x) for x in node.args]
        if node.op is TAKE and (source := node.args[0]) in cut:
            args[1] = args[1] - start * (source.size // len(source))
        if node.value is None:
            cut[node] = make(node.op, args, (stop - start, *node.shape[1:]), node.params)
        else:
            cut[node] = const(node.value[start:stop])
    parts = [
        scatter([(cut[x], cut[at]) for x, at in parts_of(node) if x in cut], node.shape)
        if node.op is SCATTER
        else total(cut[node.args[0]], node.params)
        for node in sums
    ]
    return Body((packed,), (joined(parts),), runs=1)


def _stretches(length: int) -> list[tuple[int, int]]:
    """All but the last are equally long, so that they share their code."""
    return list(pairwise([*range(0, length, -(-length // SHARDS)), length]))


def apart(roots: Sequence[Expr]) -> tuple[Expr, Sequence[Body], Expr, list[Expr]] | None:
    """The shards' input, their bodies, a variable for their results, and the roots in that.

    It is None unless there are shards whose data, taken together, is too large for the cache.
    """
    for node in (x for x in walk(roots) if x.op is SHARED):
        data = (x for body in node.params for x in walk(body.outputs) if x.op is CONST)
        if sum(x.size for x in data) > CACHED:
            sums = variable("sums of shards", node.shape)
            return node.args[0], node.params, sums, substitute(roots, {node: sums})
    return None


@contextmanager
def assistants(count: int) -> Iterator[None]:
    """Meanwhile, keep so many threads to take shards, once any kernel has those."""

    def assist(others: int) -> None:
        while not (sharing := loaded("ppl.native.jitted.sharing")):
            if stop.wait(0.05):
                return
        if others and not stop.wait(0.01):  # each starts the next, so a short run starts only one
            threading.Thread(target=assist, args=[others - 1]).start()
        while not stop.is_set():
            if not sharing.assist():
                stop.wait(0.001)

    stop = threading.Event()
    try:
        if count:
            threading.Thread(target=assist, args=[count - 1]).start()
        yield
    finally:
        stop.set()
