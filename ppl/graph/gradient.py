"""Reverse-mode differentiation, from graph to graph."""

from collections import defaultdict
from collections.abc import Sequence

from ppl.errors import ModelError
from ppl.graph.arrays import add_all, broadcast, unbroadcast
from ppl.graph.expr import Expr, const, dependants, walk


def gradient(output: Expr, inputs: Sequence[Expr]) -> list[Expr]:
    """The derivative of the sum of `output` with respect to each input."""
    return pull_back([(output, const(1.0))], inputs)


def pull_back(seeds: Sequence[tuple[Expr, Expr]], inputs: Sequence[Expr]) -> list[Expr]:
    """The inputs' adjoints, given (output, adjoint) pairs."""
    outputs = [output for output, _ in seeds]
    active = dependants(outputs, inputs)
    leaves = set(inputs)
    shares: dict[Expr, list[Expr]] = defaultdict(list)
    for output, adjoint in seeds:
        shares[output].append(broadcast(adjoint, output.shape))
    for node in reversed(walk(outputs)):
        if node not in shares or node not in active or node in leaves:
            continue
        if node.op.gradient is None:
            raise ModelError(f"`{node}` has no gradient.")
        wanted = [arg in active for arg in node.args]
        adjoints = node.op.gradient(node, add_all(shares.pop(node), node.shape), wanted)
        for arg, want, share in zip(node.args, wanted, adjoints, strict=True):
            if want and share is not None:
                if node.op.elementwise:
                    share = unbroadcast(broadcast(share, node.shape), arg.shape)
                shares[arg].append(share)
    return [add_all(shares.get(node, []), node.shape) for node in inputs]
