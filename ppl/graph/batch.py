"""One graph for many points at once, so that a small model becomes vector loops over points."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ppl.graph import ops
from ppl.graph.arrays import (
    BROADCAST,
    MAX,
    SCATTER,
    SUM,
    TAKE,
    broadcast,
    is_basic,
    reshape,
    scatter,
    take,
)
from ppl.graph.expr import Expr, Op, make, variable
from ppl.graph.traversal import dependants, walk

LONG = 32  # an array longer than this already fills the vector registers
MOST_NODES = 400  # a larger graph takes longer to compile again than a batch takes to run

# Its argument, in a new loop. The processor overlaps the turns of a loop only if they are short.
PAUSE = Op("pause", lambda node, x: x, native="copy", elementwise=True)


def _apply(op: Op, *args: Expr) -> Expr:
    return PAUSE(op(*args)) if op in (ops.exp, ops.log, ops.log1p) else op(*args)


def batched(
    inputs: Sequence[Expr], roots: Sequence[Expr], count: int
) -> tuple[list[Expr], list[Expr]] | None:
    """The inputs and roots with a last axis of `count` points; None if that fails or is no gain."""
    varying = dependants(roots, inputs)
    nodes = [node for node in walk(roots) if node in varying and node.args]
    if len(nodes) > MOST_NODES or any(node.size > LONG or not is_basic(node) for node in nodes):
        return None
    new = {node: variable(("batch", i), (*node.shape, count)) for i, node in enumerate(inputs)}

    def lifted(node: Expr) -> Expr:
        return new[node] if node in new else reshape(node, (*node.shape, 1)) if node.shape else node

    def whole(node: Expr) -> Expr:
        return broadcast(lifted(node), (*node.shape, count))

    def spread(index: Expr) -> Expr:
        return lifted(index) * count + np.arange(count)

    readers = Counter([*roots, *(arg for node in nodes for arg in node.args)])

    def choice(test: Expr, a: Expr, b: Expr) -> Expr:
        """Both branches are computed, so choose between the arguments of an op that they share."""
        shared = a.op is b.op and a.op.elementwise and a.op is not BROADCAST
        if shared and all(x in varying and readers[x] == 1 for x in (a, b)):
            return _apply(a.op, *(choice(test, x, y) for x, y in zip(a.args, b.args, strict=True)))
        return ops.where(*map(lifted, (test, a, b)))

    for node in nodes:
        shape, first = (*node.shape, count), node.args[0]
        if node.op is TAKE:
            index = node.args[1]
            new[node] = take(new[first], spread(index)) if first in new else take(first, new[index])
        elif node.op is SCATTER:
            parts = zip(map(whole, node.args[::2]), map(spread, node.args[1::2]), strict=True)
            new[node] = scatter(parts, shape)
        elif node.op in (SUM, MAX):
            new[node] = make(node.op, [whole(first)], shape, node.params)
        elif node.op is ops.where:
            new[node] = broadcast(choice(*node.args), shape)
        elif node.op is BROADCAST:
            new[node] = broadcast(new[first], shape)
        else:
            new[node] = broadcast(_apply(node.op, *map(lifted, node.args)), shape)
    return [new[node] for node in inputs], [whole(root) for root in roots]
