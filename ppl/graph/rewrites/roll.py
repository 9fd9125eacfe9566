"""Turn the scalars that a Python loop made back into arrays.

Two thousand scalar priors are sixty thousand nodes, which take long to compile and cannot be
vectorised. Scalars that are computed in the same way never depend on each other, so each such
family becomes one array operation.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.graph.analysis.pieces import parted
from ppl.graph.arrays import SCATTER, TAKE, end_to_end, parts_of, scatter, take
from ppl.graph.expr import Expr, const, variable
from ppl.graph.traversal import substitute, walk, with_args

LONG = 1000  # a graph with fewer scalars than this is left alone
FAMILY = 8  # the fewest scalars that are worth an array


def rolled(
    roots: Sequence[Expr], outputs: Sequence[Expr], *inputs: Sequence[Expr]
) -> tuple[Sequence[Expr], ...]:
    """The same arguments, rewritten. `outputs` and each list of inputs become one flat array."""
    if sum(not node.shape for node in walk([*roots, *outputs])) < LONG:
        return roots, outputs, *inputs
    pieces: dict[Expr, Expr] = {}
    flats = [variable(("flat", i), (sum(x.size for x in xs),)) for i, xs in enumerate(inputs)]
    for flat, nodes in reversed(list(zip(flats, inputs, strict=True))):  # so the first list wins
        pieces.update(zip(nodes, parted(flat, nodes), strict=True))
    places = end_to_end(x.shape for x in outputs)
    joined = scatter(zip(outputs, places, strict=True), (sum(x.size for x in outputs),))
    *roots, joined = _Roller().run(substitute([*roots, joined], pieces))
    return roots, [joined], *([flat] for flat in flats)


def _families(roots: Sequence[Expr]) -> list[list[Expr]]:
    """The nodes, grouped by how they are computed. A family comes after its arguments' families."""
    numbers: dict[Any, int] = {}
    kind: dict[Expr, int] = {}
    families: dict[int, list[Expr]] = defaultdict(list)
    for node in walk(roots):
        key: Any = id(node)
        if not node.shape and (node.op.elementwise or node.value is not None or _is_read(node)):
            key = (node.op, *(kind[arg] for arg in node.args))
        kind[node] = numbers.setdefault(key, len(numbers))
        families[kind[node]].append(node)
    return list(families.values())


class _Roller:
    def __init__(self) -> None:
        self.new: dict[Expr, Expr] = {}
        self.elements: dict[Expr, tuple[Expr, int]] = {}  # scalars that are now part of an array

    def run(self, roots: Sequence[Expr]) -> list[Expr]:
        for family in _families(roots):
            first = family[0]
            if len(family) >= FAMILY and first.op.elementwise:
                array = first.op(*map(self._joined, zip(*(x.args for x in family), strict=True)))
                self.elements |= {node: (array, i) for i, node in enumerate(family)}
            elif _is_read(first):
                source = self._single(first.args[0])
                self.elements |= {node: (source, int(node.args[1])) for node in family}
            elif first.op is SCATTER:
                self.new[first] = self._scatter(parts_of(first), first.shape)
            else:
                self.new |= {x: with_args(x, [*map(self._single, x.args)]) for x in family}
        return [self._single(root) for root in roots]

    def _single(self, node: Expr) -> Expr:
        return take(*self.elements[node]) if node in self.elements else self.new.get(node, node)

    def _joined(self, nodes: Sequence[Expr]) -> Expr:
        if len(set(nodes)) == 1:
            return self._single(nodes[0])
        if all(node.value is not None for node in nodes):
            return const([node.value for node in nodes])
        return self._scatter([(node, const(i)) for i, node in enumerate(nodes)], (len(nodes),))

    def _scatter(self, parts: Sequence[tuple[Expr, Expr]], shape: tuple[int, ...]) -> Expr:
        """Parts that are elements of one array become one part."""
        moves: dict[Expr, list[tuple[int, int]]] = defaultdict(list)
        others = []
        for values, index in parts:
            if values in self.elements and index.value is not None:
                source, at = self.elements[values]
                moves[source].append((at, int(index)))
            else:
                others.append((self._single(values), self._single(index)))
        pairs = {source: np.array(rows).T for source, rows in moves.items()}
        return scatter([*others, *((take(x, at), to) for x, (at, to) in pairs.items())], shape)


def _is_read(node: Expr) -> bool:
    return not node.shape and node.op is TAKE and node.args[1].value is not None
