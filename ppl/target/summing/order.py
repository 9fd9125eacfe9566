"""The order in which to sum elements out, found from their links alone.

Each round takes elements that share no factor, and groups those of like structure, so the number
of steps does not grow with the data.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ppl.graph import Array
from ppl.graph.analysis.dependence import grouped
from ppl.target.summing.factors import Tangled

SHORTEST_CHAIN = 4  # a shorter one takes no more than two rounds


@dataclass(frozen=True, eq=False)
class Group:
    """Elements that go side by side. Each has a row of the `neighbours` that it leaves linked."""

    elements: Array
    neighbours: Array


@dataclass(frozen=True, eq=False)
class Chains:
    """Series of elements end to end. Each is `linked` to the one before, or begins a series."""

    elements: Array
    linked: Array


def elimination_order(scopes: Sequence[Array], sizes: Array, budget: float) -> list[Group | Chains]:
    """Steps whose tables have at most `budget` entries in all. `sizes` counts each one's values."""
    count, steps = len(sizes), []
    log_sizes, left = np.log(np.maximum(sizes, 2)), np.ones(count, bool)
    shuffled = np.random.default_rng(0).permutation(count)
    links = _links(scopes, count)
    while left.any():
        start, end = np.divmod(links, count)
        degree = np.bincount(start, minlength=count)
        log_cost = log_sizes + np.bincount(start, log_sizes[end], count)
        found: list[Group | Chains] = [*_chains(start, end, degree, sizes)]
        groups = []
        if not found:
            # Ties go to the later statement, or at random where one after another would be slow.
            ties = np.where(degree < 2, -np.arange(count), shuffled)
            rank = np.argsort(np.lexsort([ties, log_cost.round(9)]))
            chosen = left.copy()
            chosen[start[rank[end] < rank[start]]] = False
            # Twigs go first, since what they hang on may then be a chain.
            twigs = (degree[start] == 1) & ((degree[end] > 2) | (sizes[start] != sizes[end]))
            chosen &= degree < 2 if chosen[start[twigs]].any() else True
            if (budget := budget - np.exp(log_cost[chosen].clip(max=99)).sum()) < 0:
                raise Tangled("their elements are tied together in too many ways")
            found += (groups := [*_groups(chosen, start, end, sizes)])
        for step in found:
            left[step.elements] = False
        new = _links([group.neighbours for group in groups], count)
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


def _chains(start: Array, end: Array, degree: Array, sizes: Array) -> Iterator[Chains]:
    """The parts of the graph that are plain paths, by the number of their states."""
    tips = (degree[start] == 1) & (degree[end] == 2)
    paths: dict[int, list[list[int]]] = {}
    if tips.any():  # within a path, the next element is the sum of the neighbours less the last
        sums, inner = np.bincount(start, end).astype(int).tolist(), (degree == 2).tolist()
        for path in np.column_stack([start[tips], end[tips]]).tolist():
            while inner[path[-1]]:
                path.append(sums[path[-1]] - path[-2])
            whole = degree[path[-1]] == 1 and path[0] < path[-1]
            if whole and len(path) >= SHORTEST_CHAIN and not np.ptp(sizes[path]):
                paths.setdefault(sizes[path[0]], []).append(path)
    for series in paths.values():
        yield Chains(
            np.concatenate(series), np.concatenate([np.arange(len(x)) > 0 for x in series])
        )
