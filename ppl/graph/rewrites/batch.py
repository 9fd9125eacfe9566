"""One graph for many points at once, so that a small model becomes vector loops over points."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ppl.graph import ops
from ppl.graph.arrays import (
    BROADCAST,
    MAX,
    SCATTER,
    SUM,
    TAKE,
    broadcast,
    is_basic,
    parts_of,
    positions,
    reshape,
    scatter,
    take,
)
from ppl.graph.data import Shape
from ppl.graph.expr import Expr, Op, common_shape, make, variable
from ppl.graph.traversal import dependants, walk

LONG = 32  # an array longer than this already fills the vector registers
MOST_NODES = 400  # a larger graph takes longer to compile again than a batch takes to run

# Its argument, in a new loop. The processor overlaps the turns of a loop only if they are short.
PAUSE = Op("pause", lambda node, x: x, native="copy", elementwise=True)


def lifted(
    roots: Sequence[Expr],
    inputs: Mapping[Expr, Expr],
    leading: bool,
    apply: Callable[..., Expr] = lambda node, operand: node.op(*map(operand, node.args)),
) -> list[Expr]:
    """The roots of a basic graph, on inputs that have more axes in front of their own, or behind.

    `apply(node, operand)` builds an elementwise node, given a function that lifts its arguments.
    """
    new = dict(inputs)
    rank = max(wide.ndim - x.ndim for x, wide in inputs.items())

    def joined(batch: Shape, shape: Shape) -> Shape:
        return batch + shape if leading else shape + batch

    def batch_of(x: Expr) -> Shape:
        return (
            (1,) * rank
            if x not in new
            else new[x].shape[:rank]
            if leading
            else new[x].shape[-rank:]
        )

    def operand(x: Expr, ndim: int) -> Expr:
        if x not in new and (leading or not x.shape):
            return x
        return reshape(
            new.get(x, x), joined(batch_of(x), (1,) * (ndim - x.ndim) * leading + x.shape)
        )

    def spread(index: Expr, batch: Shape, size: int) -> Expr:
        """Positions in an array of this size, as positions in each of a batch of them."""
        starts = positions(joined(batch, (1,) * index.ndim))
        at = operand(index, index.ndim)
        return at + starts * size if leading else at * starts.size + starts

    for node in walk(roots, skip=inputs):
        if not any(arg in new for arg in node.args):
            continue
        batch, first = common_shape(*map(batch_of, node.args)), node.args[0]
        shape = joined(batch, node.shape)
        if node.op is TAKE:
            result = take(new.get(first, first), spread(node.args[1], batch_of(first), first.size))
        elif node.op is SCATTER:
            parts = [(operand(x, x.ndim), spread(at, batch, node.size)) for x, at in parts_of(node)]
            result = scatter(parts, shape)
        elif node.op in (SUM, MAX):
            axes = tuple(axis + rank * leading for axis in node.params)
            result = make(node.op, [new[first]], shape, axes)
        elif node.op is BROADCAST:
            result = operand(first, node.ndim)
        else:
            result = apply(node, partial(operand, ndim=node.ndim))
        new[node] = broadcast(result, shape)
    return [operand(root, root.ndim) for root in roots]


def batched(
    inputs: Sequence[Expr], roots: Sequence[Expr], count: int
) -> tuple[list[Expr], list[Expr]] | None:
    """The inputs and roots with a last axis of `count` points; None if that fails or is no gain."""
    varying = dependants(roots, inputs)
    nodes = [node for node in walk(roots) if node in varying and node.args]
    if len(nodes) > MOST_NODES or any(node.size > LONG or not is_basic(node) for node in nodes):
        return None
    new = {node: variable(("batch", i), (*node.shape, count)) for i, node in enumerate(inputs)}
    readers = Counter([*roots, *(arg for node in nodes for arg in node.args)])

    def paused(op: Op, *args: Expr) -> Expr:
        return PAUSE(op(*args)) if op in (ops.exp, ops.log, ops.log1p) else op(*args)

    def apply(node: Expr, operand: Callable[[Expr], Expr]) -> Expr:
        def choice(test: Expr, a: Expr, b: Expr) -> Expr:
            """Both branches are computed, so choose between the arguments of an op they share."""
            shared = a.op is b.op and a.op.elementwise and a.op is not BROADCAST
            if shared and all(x in varying and readers[x] == 1 for x in (a, b)):
                return paused(a.op, *map(partial(choice, test), a.args, b.args))
            return ops.where(*map(operand, (test, a, b)))

        return (
            choice(*node.args)
            if node.op is ops.where
            else paused(node.op, *map(operand, node.args))
        )

    found = zip(lifted(roots, new, leading=False, apply=apply), roots, strict=True)
    return list(new.values()), [broadcast(x, (*root.shape, count)) for x, root in found]
