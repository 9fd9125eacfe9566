"""Reverse-mode differentiation, from graph to graph.

An adjoint of zero must stay zero against an infinite or NaN slope, or a branch that was not taken
would poison the gradient. That costs a comparison at each product, so it is done only below a node
that can *mask* its arguments: a choice, or an op that flattens out on an infinite argument.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from ppl.errors import ModelError
from ppl.graph import ops
from ppl.graph.arrays import BROADCAST, MAX, SCATTER, SUM, add_all, broadcast, unbroadcast
from ppl.graph.expr import Expr, const
from ppl.graph.loops.body import body_of
from ppl.graph.simplify import is_positive, number
from ppl.graph.traversal import dependants, walk

_CHOICES = (ops.where, ops.maximum, ops.minimum, MAX)
_LINEAR = (ops.add, ops.subtract, ops.negative, BROADCAST, SUM, SCATTER)
_POLES = {ops.log: 0, ops.log1p: 0, ops.sqrt: 0, ops.power: 0, ops.divide: 1}  # by argument
_POLES |= {ops.log2: 0, ops.log10: 0}
_PARTIAL = (ops.arcsin, ops.arccos, ops.arccosh, ops.arctanh, ops.arctan2, ops.fmod)


def gradient(output: Expr, inputs: Sequence[Expr]) -> list[Expr]:
    """The derivative of the sum of `output` with respect to each input, where that is finite."""
    return pull_back([(output, const(1.0))], inputs, masked=False)


def pull_back(
    seeds: Sequence[tuple[Expr, Expr]], inputs: Sequence[Expr], masked: bool
) -> list[Expr]:
    """The inputs' adjoints, given (output, adjoint) pairs that may themselves be `masked`."""
    outputs = [output for output, _ in seeds]
    nodes, active, leaves = walk(outputs), dependants(outputs, inputs), set(inputs)
    singular, careful = _singular(nodes), set(outputs if masked else ())
    shares: dict[Expr, list[Expr]] = defaultdict(list)
    for output, adjoint in seeds:
        shares[output].append(broadcast(adjoint, output.shape))
    for node in reversed(nodes):
        if node not in shares or node not in active or node in leaves:
            continue
        wanted = [arg in active for arg in node.args]
        adjoint = add_all(shares.pop(node), node.shape)
        if node not in careful and is_guard(node):
            found: Sequence[Expr | None] = [None, adjoint, None]  # if it fails, so does the point
        else:
            found = _adjoints(node, adjoint, wanted, node in careful, node in singular)
            if node in careful or _masks(node, singular):
                careful.update(node.args)
        for arg, want, share in zip(node.args, wanted, found, strict=True):
            if want and share is not None:
                if node.op.elementwise:
                    share = unbroadcast(broadcast(share, node.shape), arg.shape)
                shares[arg].append(share)
    return [add_all(shares.get(node, []), node.shape) for node in inputs]


def is_guard(node: Expr) -> bool:
    """Whether this is a value where a test passes, and -inf or NaN elsewhere."""
    fill = number(node.args[2]) if node.op is ops.where else None
    return fill is not None and not fill > -np.inf


def _adjoints(
    node: Expr, adjoint: Expr, wanted: list[bool], careful: bool, singular: bool
) -> Sequence[Expr | None]:
    op = node.op
    if op.gradient is None:
        raise ModelError(f"`{node}` has no gradient.")
    if op in _CHOICES or not op.elementwise:
        plain = None if careful or singular else op.plain_gradient
        return (plain or op.gradient)(node, adjoint, wanted)
    slopes = op.gradient(node, const(1.0), wanted)
    return [None if slope is None else _product(adjoint, slope, careful) for slope in slopes]


def _product(adjoint: Expr, slope: Expr, careful: bool) -> Expr:
    """A zero in the data beats an infinite adjoint too, as in sqrt(k * dose) at dose 0."""
    if slope.value is not None and np.isfinite(slope.value).all():
        return ops.times(slope, adjoint) if _is_steep(adjoint) else adjoint * slope
    return ops.times(adjoint, slope) if careful else adjoint * slope


def _is_steep(adjoint: Expr, depth: int = 4) -> bool:
    """Whether one of the last few ops that made this adjoint has a pole."""
    if adjoint.op in _POLES:
        return True
    return depth > 0 and any(_is_steep(arg, depth - 1) for arg in adjoint.args[:3])


def _singular(nodes: list[Expr]) -> set[Expr]:
    """The nodes that can be infinite or NaN, or have such a slope, short of overflow."""
    found: set[Expr] = set()
    for node in nodes:
        if not found.isdisjoint(node.args) or _can_fail(node):
            found.add(node)
    return found


def _can_fail(node: Expr) -> bool:
    """Whether the node can be singular although its arguments are not."""
    op = node.op
    if node.value is not None:
        return not np.isfinite(node.value).all()
    if body := body_of(node):  # a step's choices can mask the step before it
        return any(inner.op in _CHOICES or _can_fail(inner) for inner in walk(body.outputs))
    if op in _POLES:
        return not is_positive(node.args[_POLES[op]])
    foreign = callable(op.native) or str(op.native).startswith("scipy")
    return op in _PARTIAL or (foreign and op.name != "matmul")


def _masks(node: Expr, singular: set[Expr]) -> bool:
    if node.op in _CHOICES:
        return True
    return node.op not in _LINEAR and not singular.isdisjoint(node.args)
