"""How much work a graph is. Each op's row gives its own cost."""

from collections.abc import Iterable

from ppl.graph.expr import Expr
from ppl.graph.loops.body import body_of
from ppl.graph.traversal import walk

OVERHEAD = 4  # of any node, however small


def node_cost(node: Expr) -> float:
    """Roughly the work for one node, in units of one element of a vectorised addition."""
    if not node.args:
        return 0
    each, body = node.op.cost, body_of(node)
    own = each(node) if callable(each) else each * node.size
    return own + OVERHEAD + (body.runs * cost(body.outputs) if body else 0)


def cost(roots: Iterable[Expr]) -> float:
    """The work for all that the roots depend on. It is counted, not timed."""
    return sum(map(node_cost, walk(roots)))
