"""The factor graph: which discrete elements each entry of the log density reads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.graph import Array, Expr, as_expr, const, dependants, sources, summands, walk
from ppl.graph.analysis.dependence import distinct
from ppl.graph.arrays import is_basic
from ppl.graph.rewrites.batch import lifted


class Tangled(Exception):
    """The sum would cost too much. The message says why."""


@dataclass(frozen=True, eq=False)
class Factor:
    """The entries of `log_weight` at the flat positions `rows`, and the elements that each reads.

    A row of `scopes` lists positions in the one vector of all discrete elements, padded with -1.
    """

    log_weight: Expr
    rows: Array
    scopes: Array

    def part(self, chosen: Array) -> "Factor":
        return Factor(self.log_weight, self.rows[chosen], self.scopes[chosen])


type Placed = Sequence[tuple[Factor, Array]]  # factors, and the place that each row falls on


def factors_of(terms: Sequence[Expr], state: Expr) -> Iterator[Factor]:
    """The terms as factors of the elements of `state`."""
    parts = [part for term in terms for part in summands(term, [state])]
    for part in _stacked(parts, state):
        scopes = sources(part, state)
        if not isinstance(scopes, np.ndarray):
            raise Tangled("one term ties too many of their elements together")
        yield Factor(part, np.arange(part.size), distinct(scopes.reshape(part.size, -1)))


def _stacked(parts: Sequence[Expr], state: Expr) -> Iterator[Expr]:
    """Parts that differ only in their inputs, as those from a Python loop do, become one array."""
    moving = dependants(parts, [state]) - {state}
    families: dict[Any, list[tuple[Expr, list[Expr]]]] = defaultdict(list)
    for i, part in enumerate(parts):
        nodes = walk([part], below=lambda node: node.args if node in moving else ())
        number = {node: n for n, node in enumerate(nodes)}
        form = tuple(
            (x.op, x.shape, x.params, *map(number.get, x.args)) if x in moving else x.shape
            for x in nodes
        )
        basic = part in moving and all(is_basic(x) for x in nodes if x in moving)
        families[form if basic else i].append((part, [x for x in nodes if x not in moving]))
    for (first, inputs), *others in families.values():
        columns = zip(inputs, *(leaves for _, leaves in others), strict=True)
        if others:
            [first] = lifted([first], {xs[0]: _stack(xs) for xs in columns}, leading=True)
        copies = 1 if not others or first.shape[0] > 1 else 1 + len(others)
        yield first * copies


def _stack(nodes: Sequence[Expr]) -> Expr:
    if len(set(nodes)) == 1:
        return nodes[0][None]
    if all(node.value is not None for node in nodes):
        return const([node.value for node in nodes])
    return as_expr(np.stack(nodes))
