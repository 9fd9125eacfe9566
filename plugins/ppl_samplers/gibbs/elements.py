"""Elements that share no term are independent given the rest, so one pass can update them all."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import ppl
from ppl.graph import (
    Array,
    Expr,
    add_all,
    pick,
    reshape,
    scatter,
    sources,
    substitute,
    summands,
    variable,
)


@dataclass(frozen=True)
class Elements:
    """`groups` numbers the elements so that no two of one group share a term.

    `density` has, for each element, the sum of the terms that read it. It is None where each
    element has a group to itself, as the block's whole density then serves.
    """

    groups: Array
    density: Expr | None = None


def elements_of(block: ppl.Block, count: int) -> Elements:
    """How to update `count` slots, or so many vectors with fixed totals, in few passes."""

    def find() -> Elements:
        [unknown] = block.unknowns
        return split(unknown, [term.log_density for term in (unknown, *block.children)], count)

    return Elements(np.arange(count)) if len(block.names) > 1 else block.once("elements", find)


def split(unknown: ppl.Unknown, densities: Sequence[Expr], count: int) -> Elements:
    """The same for one unknown, given the densities that read it."""
    alone, support = Elements(np.arange(count)), unknown.support
    if count < 2 or not (support.elementwise or support.discrete):
        return alone
    terms = [part for density in densities for part in summands(density, [unknown.value])]
    parts, shared = [], []
    for term in terms:
        reads = sources(term, unknown.value)
        if reads is None:
            return alone
        if not support.elementwise:
            reads = reads // unknown.shape[-1]
        if isinstance(reads, Expr):  # slot 0 takes the entries that read no element
            parts.append(scatter([(term, reads + 1)], (count + 1,))[1:])
            continue
        reads = np.array(reads).reshape(term.size, -1)
        reads[:, 1:][reads[:, 1:] == reads[:, :-1]] = -1
        shared += reads[(reads >= 0).sum(1) > 1].tolist()
        for column in reads.T:
            rows = np.flatnonzero(column >= 0)
            read = reshape(term, (term.size,)) if rows.size == term.size else pick(term, rows)
            parts.append(scatter([(read, column[rows])], (count,)))
    groups = _colour(count, shared)
    return alone if groups.max() + 1 == count else Elements(groups, add_all(parts, (count,)))


def _colour(count: int, shared: list[list[int]]) -> Array:
    """Give each element the first group that holds none of its neighbours."""
    neighbours: dict[int, set[int]] = defaultdict(set)
    for row in shared:
        for element in row:
            neighbours[element].update(row)
    groups: dict[int, int] = {}
    for element in sorted(neighbours.keys() - {-1}):
        taken = {groups.get(other) for other in neighbours[element]}
        groups[element] = min(set(range(len(taken) + 1)) - taken)
    result = np.zeros(count, int)
    result[list(groups)] = list(groups.values())
    return result


def by_element(block: ppl.Block) -> tuple[ppl.Target, Array, bool]:
    """The block's target, its groups, and whether its first kernel gives each slot's density."""
    discrete = all(unknown.support.discrete for unknown in block.unknowns)
    target = block.chain.target.conditional(block.names, block.state, transform=not discrete)
    unknown = block.unknowns[0]
    found = elements_of(block, target.dim)
    if (density := found.density) is None:
        return target, found.groups, False
    free = variable("free", unknown.shape)
    value, log_jacobian = unknown.support.constrain(free, unknown.shape)
    density = reshape(substitute([density], {unknown.value: value})[0], unknown.shape)
    kernel = target.kernel([density + log_jacobian], inputs=[free], check=density.sum())
    return target.attach(kernel), found.groups, True


@ppl.jit
def densities(target: ppl.Target, x: Array, separate: bool, out: Array) -> None:
    """Each slot's conditional log density at x. NaN stands for -inf: it fails every `>`."""
    if separate:
        target.evaluate(0, x, out)
    else:
        out[:] = target.logp(x)
