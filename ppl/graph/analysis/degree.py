"""What an expression is linear or quadratic in. Each op's row says where it is linear."""

import math
from collections.abc import Collection, Iterable, Sequence

from ppl.graph import ops
from ppl.graph.expr import Expr
from ppl.graph.traversal import walk


def degrees(roots: Sequence[Expr], variables: Iterable[Expr]) -> dict[Expr, float]:
    """Each node's degree as a polynomial in the variables, or inf. Those of degree 0 are left out.

    The coefficients may depend on any other variables.
    """
    found: dict[Expr, float] = dict.fromkeys(variables, 1)
    for node in walk(roots, skip=found):
        at = [i for i, arg in enumerate(node.args) if arg in found]
        if not at:
            continue
        inner = [found[node.args[i]] for i in at]
        if node.op.linear(node, at):
            found[node] = max(inner)
        elif node.op is ops.square:
            found[node] = 2 * inner[0]
        else:
            is_product = all(node.op.linear(node, [i]) for i in at) and len(at) == 2
            found[node] = sum(inner) if is_product else math.inf
    return found


def degree(expression: Expr, variables: Iterable[Expr]) -> float:
    """0 if free of the variables, 1 if affine in them, 2 if quadratic, and so on up to inf."""
    return degrees([expression], variables).get(expression, 0)


def is_linear_loop(node: Expr, at: Collection[int], carries: int) -> bool:
    """For the row of an op whose body's first inputs are carries: whether it is linear in these."""
    body = node.params
    inputs = [x for i, x in enumerate(body.inputs) if i < carries or i in at]
    found = degrees(body.outputs, inputs)
    return all(found.get(output, 0) <= 1 for output in body.outputs)
