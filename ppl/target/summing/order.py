"""The order in which to sum elements out, found from their links alone.

Each round takes elements that share no factor, and groups those of like structure, so the number
of steps does not grow with the data. What is long and thin goes in one step, as a chain.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ppl.graph import Array
from ppl.graph.analysis.dependence import grouped
from ppl.target.summing.factors import Tangled

SHORTEST_CHAIN = 4  # a shorter one takes no more than two rounds
MOST_JOINT_STATES = 32  # of several elements as one step of a chain, whose links cost its square
MOST_IN_TURN = 32  # the elements of a larger part go in random order, so that rounds are few


@dataclass(frozen=True, eq=False)
class Group:
    """Elements that go side by side. Each has a row of the `neighbours` that it leaves linked."""

    elements: Array
    neighbours: Array


@dataclass(frozen=True, eq=False)
class Chains:
    """Series end to end. A step is a row of elements, padded with -1, and may be `linked` back."""

    steps: Array
    linked: Array

    @property
    def elements(self) -> Array:
        return np.asarray(self.steps[self.steps >= 0])


def elimination_order(scopes: Sequence[Array], sizes: Array, budget: float) -> list[Group | Chains]:
    """Steps whose tables have at most `budget` entries in all. `sizes` counts each one's values."""
    count, steps = len(sizes), list[Group | Chains]()
    log_sizes, left = np.log(np.maximum(sizes, 2)), np.ones(count, bool)
    shuffled = np.random.default_rng(0).permutation(count)
    links = _links(scopes, count)
    while left.any():
        start, end = np.divmod(links, count)
        degree = np.bincount(start, minlength=count)
        log_cost = log_sizes + np.bincount(start, log_sizes[end], count)
        # Twigs go first, since what they hang on may then be a chain.
        twigs = (degree[start] == 1) & ((degree[end] > 2) | (sizes[start] < sizes[end]))
        parts = [] if twigs.any() else list(_parts(start, end, degree))
        found: Sequence[Group | Chains] = list(_chains(parts, sizes))
        if not found:
            ties = -np.arange(count)  # the later statement first, and so alike in like parts
            for part in map(np.concatenate, parts):
                ties[part] = shuffled[part] if len(part) > MOST_IN_TURN else ties[part]
            late = (degree > 1) & twigs.any()
            rank = np.argsort(np.lexsort([ties, log_cost.round(9), late]))
            chosen = left & ~late
            chosen[start[rank[end] < rank[start]]] = False
            if (budget := budget - np.exp(log_cost[chosen].clip(max=99)).sum()) < 0:
                raise Tangled("their elements are tied together in too many ways")
            found = list(_groups(chosen, start, end, sizes))
        for step in found:
            left[step.elements] = False
        new = _links([step.neighbours for step in found if isinstance(step, Group)], count)
        links = np.union1d(links[left[start] & left[end]], new)
        steps += found
    return steps


def _links(scopes: Sequence[Array], count: int) -> Array:
    """Each ordered pair of elements that share a scope, as one number."""
    pairs = [np.zeros(0, np.intp)]
    for scope in scopes:
        pairs += [(a * count + b)[(a >= 0) & (b >= 0)] for a, b in permutations(scope.T, 2)]
    return np.unique(np.concatenate(pairs))


def _groups(chosen: Array, start: Array, end: Array, sizes: Array) -> Iterator[Group]:
    elements, own = np.flatnonzero(chosen), chosen[start]
    at = grouped(np.searchsorted(elements, start[own]), len(elements))
    neighbours = np.append(end[own], -1)[at]
    shapes = np.append(sizes, 0)[np.column_stack([elements, neighbours])]
    kinds = np.zeros(len(elements), np.intp)
    for column in shapes.T:
        kinds = np.unique(kinds * (column.max() + 1) + column, return_inverse=True)[1]
    for kind in range(kinds.max() + 1):
        rows = neighbours[kinds == kind]
        yield Group(elements[kinds == kind], rows[:, rows[0] >= 0])


def _parts(start: Array, end: Array, degree: Array) -> Iterator[list[list[int]]]:
    """Each connected part of three elements or more, in levels by distance from one of its ends.

    A factor's elements lie in one level, or in two that are next to each other.
    """
    edges, others, seen = np.append(0, degree.cumsum()).tolist(), end.tolist(), set[int]()
    firsts = np.unique(start[degree[end] > 1])
    for first in firsts[np.argsort(degree[firsts], kind="stable")].tolist():
        levels, level = [], {first}
        while level := level - seen:
            seen |= level
            levels.append(sorted(level))
            level = {other for x in level for other in others[edges[x] : edges[x + 1]]}
        if levels:
            yield levels


def _chains(parts: Sequence[list[list[int]]], sizes: Array) -> Iterator[Chains]:
    """The parts whose levels are many and narrow, by their width and their elements' size."""
    kinds: dict[tuple[int, int], list[list[list[int]]]] = {}
    for levels in parts:
        width, (size, *others) = max(map(len, levels)), set(sizes[np.concatenate(levels)].tolist())
        narrow = width == 1 or size**width <= MOST_JOINT_STATES
        if narrow and not others and len(levels) >= SHORTEST_CHAIN:
            kinds.setdefault((width, size), []).append(levels)
    for (width, _), series in kinds.items():
        steps = [level + [-1] * (width - len(level)) for levels in series for level in levels]
        yield Chains(np.array(steps), np.concatenate([np.arange(len(x)) > 0 for x in series]))
