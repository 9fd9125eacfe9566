"""Passes over a whole graph. None recurses, since a long chain would overflow the stack."""

import copyreg
import hashlib
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from operator import attrgetter, is_
from typing import Any

import numpy as np

from ppl.graph.data import Array
from ppl.graph.expr import CONST, VARIABLE, Expr, const, make


def walk(
    roots: Iterable[Expr],
    skip: Container[Expr] = (),
    below: Callable[[Expr], Sequence[Expr]] = attrgetter("args"),
) -> list[Expr]:
    """Every node that the roots depend on, arguments first, in an order fixed by structure.

    The walk does not enter the nodes in `skip`, and follows only the arguments that `below` gives.
    """
    order: list[Expr] = []
    seen: set[Expr] = set()
    path: list[Expr] = []
    unvisited = [iter(roots)]  # of the roots, and of the arguments of each node on the path
    while unvisited:
        for node in unvisited[-1]:
            if node not in seen and node not in skip:
                seen.add(node)
                if arguments := below(node):
                    path.append(node)
                    unvisited.append(iter(arguments))
                    break
                order.append(node)
        else:
            unvisited.pop()
            if path:
                order.append(path.pop())
    return order


def dependants(roots: Iterable[Expr], sources: Iterable[Expr]) -> set[Expr]:
    """The sources, and the nodes under the roots that depend on one."""
    found = set(sources)
    for node in walk(roots):
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def variables(roots: Iterable[Expr]) -> list[Expr]:
    """The inputs that the roots depend on."""
    return [node for node in walk(roots) if node.op is VARIABLE]


def with_args(node: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other arguments of the same shapes."""
    same = all(map(is_, args, node.args))
    return node if same else make(node.op, args, node.shape, node.params)


def substitute(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """The roots with some nodes replaced by others of the same shape."""
    return rebuild(roots, dict(replacements))


def rebuild(roots: Sequence[Expr], new: dict[Expr, Expr]) -> list[Expr]:
    """`substitute`, which keeps every node that it meets in `new` for the next call."""
    for node in walk(roots, skip=new):
        new[node] = with_args(node, [new[arg] for arg in node.args])
    return [new[root] for root in roots]


def evaluate(roots: Sequence[Expr], inputs: Mapping[Expr, Any]) -> list[Array]:
    """The roots' values by NumPy: the meaning that native code must reproduce."""
    values: dict[Expr, Array] = {}
    with np.errstate(all="ignore"):
        for node in walk(roots):
            args = (values[arg] for arg in node.args)
            value = inputs[node] if node in inputs else node.op.evaluate(node, *args)
            values[node] = np.asarray(value, dtype=np.float64).reshape(node.shape)
    return [values[root] for root in roots]


def fingerprint(roots: Sequence[Expr]) -> str:
    """A digest of structure and data that is the same in every process."""
    rows = [(op.name, *row) for op, _, *row in to_rows(roots)]
    return hashlib.sha256(repr(rows).encode()).hexdigest()


def to_rows(roots: Sequence[Expr]) -> list[tuple[Any, ...]]:
    """The graph as a flat table, in which arguments are the numbers of earlier rows."""
    number = {node: i for i, node in enumerate(walk(roots))}
    return [
        (n.op, n.value if n.op is CONST else None, [number[a] for a in n.args], n.shape, n.params)
        for n in number
    ]


def from_rows(rows: list[tuple[Any, ...]]) -> Expr:
    """The last node of such a table."""
    nodes: list[Expr] = []
    for op, value, numbers, shape, params in rows:
        args = [nodes[i] for i in numbers]
        nodes.append(const(value) if op is CONST else make(op, args, shape, params))
    return nodes[-1]


copyreg.pickle(Expr, lambda node: (from_rows, (to_rows([node]),)))
