"""The sum over the paths of a chain, and a draw of one, as operations of the graph.

`own` has the log weight of each state, and `links` that of each pair of states. Each has a column
for each kind of step. Series that begin alike share that work, so their steps form a tree.
"""

from collections.abc import Sequence
from ctypes import CFUNCTYPE, c_void_p
from dataclasses import dataclass

import numpy as np

from ppl.graph import Array, Expr, const, ops, take
from ppl.graph.arrays import end_to_end
from ppl.graph.expr import Op, Routine, make
from ppl.target.summing.twins import kinds, mixed

SIDE_BY_SIDE = 16  # so many series take turns, since each step has to wait for the one before


@dataclass(frozen=True, eq=False)
class Tree:
    """Row 0 of `nodes` is the root, and each series ends in a leaf. `filtering` names the columns.

    For each step, `onward` has the node after it. `order` is an order for the steps.
    """

    nodes: Array
    onward: Array
    order: Array
    linked: Array


def tree_of(linked: Array, digests: Array, columns: Array, links: Array) -> Tree:
    """From each step's digest and column of `own`, and each link's column of `links`.

    Series lie end to end, and `linked` is false where one begins.
    """
    after = np.append(np.flatnonzero(~linked)[1:], len(linked))  # where each series gets its leaf
    steps = np.full((len(linked), 2), -1)
    steps[linked, 0], steps[:, 1] = links, columns
    steps, joined = np.insert(steps, after, -1, axis=0), np.insert(linked, after, True)
    series = np.cumsum(~joined) - 1
    times = np.arange(len(joined)) - np.flatnonzero(~joined)[series]
    own = mixed(np.insert(digests, after, 0), times)
    sums = np.cumsum(own)
    order = np.lexsort([times, series // SIDE_BY_SIDE])
    firsts, repeats = kinds((sums - (sums - own)[~joined][series])[order])
    node = np.empty(len(order), np.intp)
    node[order] = 1 + repeats
    parent = np.where(joined, np.roll(node, 1), 0)
    nodes = np.c_[np.c_[parent, steps][order[firsts]], np.bincount(repeats)]
    real = np.flatnonzero(steps[:, 1] >= 0)
    return Tree(np.r_[[[0] * 4], nodes], node[real + 1], order.argsort()[real].argsort(), linked)


def log_total(own: Expr, links: Expr, tree: Tree) -> Expr:
    """The log of the summed weight of all paths, in time linear in their length."""
    chances = make(FORWARD_BACKWARD, [own, links, const(tree.nodes)], (1 + own.size + links.size,))
    return make(LOG_TOTAL, [own, links, chances], ())


def path(own: Expr, links: Expr, tree: Tree, places: Array, uniforms: Expr) -> Expr:
    """Each step's state, at its place, by forward filtering and backward sampling."""
    following = np.where(np.roll(tree.linked, -1), np.roll(places, -1), places)
    steps = np.c_[places, following, tree.onward][tree.order[::-1]]
    args = [own, links, const(tree.nodes), const(steps), uniforms]
    return make(FORWARD_BACKWARD, args, uniforms.shape)


def _gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr | None]:
    """The slope in a log weight is the chance of its state, or of its pair of states."""
    *logs, chances = node.args
    _, *places = end_to_end([(), *(x.shape for x in logs)])
    return [*(ops.times(adjoint, take(chances, at)) for at in places), None]


def _routine(node: Expr) -> Routine:
    from ppl.target.summing import filtering

    (states, columns), links, nodes = node.args[0].shape, *node.args[1:3]
    sizes = [states, columns, links.shape[-1], len(nodes), node.size, len(node.args)]
    return Routine(filtering.forward_backward(), sizes, filtering.scratch_size(*sizes[:4]))


def _evaluate(node: Expr, *args: Array) -> Array:
    routine = _routine(node)
    arrays = [*map(np.ascontiguousarray, args), np.empty(node.size), np.empty(routine.scratch)]
    buffers, sizes = np.array([x.ctypes.data for x in arrays]), np.array(routine.sizes)
    CFUNCTYPE(None, c_void_p, c_void_p)(routine.address)(buffers.ctypes, sizes.ctypes)
    return arrays[-2]


def _cost(node: Expr) -> float:
    own, _, nodes, *_ = node.args
    return len(nodes) * (250 + 10 * len(own) ** 2)  # each step waits for the last


FORWARD_BACKWARD = Op("forward_backward", _evaluate, native=_routine, cost=_cost)
LOG_TOTAL = Op(
    "chain_total",
    lambda node, own, links, chances: chances[0],
    _gradient,
    expand=lambda own, links, chances: take(chances, 0),
)
