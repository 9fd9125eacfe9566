"""Variable elimination, and the way back by backward sampling (Dechter 1999; Dawid 1992).

Summing an element out of the factors that read it leaves one factor of its neighbours. Afterwards
the steps run in reverse, and draw each element given its neighbours.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ppl.distributions.special import log_sum
from ppl.graph import (
    Array,
    Expr,
    add_all,
    broadcast,
    const,
    logsumexp,
    ops,
    pick,
    positions,
    scatter,
    substitute,
    take,
    variables,
)
from ppl.graph.simplify import number
from ppl.target.summing import chains
from ppl.target.summing.factors import Factor, Placed
from ppl.target.summing.order import Chains, Group
from ppl.target.summing.tables import Table, compact, summed
from ppl.target.summing.twins import digests, kinds, mixed

FEW_CASES = 8  # so many combinations are written out one by one, and simplified as numbers
MANY_ENTRIES = 256  # in a smaller table, merging twins saves less than the compiling that it causes

# Some elements, and how far each is above its lower bound, given the state so far and uniforms.
type Draw = tuple[Array, Callable[[Expr, Expr], Expr]]


class Tables(NamedTuple):
    """Tables with an entry for each of `scopes`. Each place has its `twin` among those."""

    tables: list[Expr]
    scopes: Array
    twin: Array
    digests: Array


class Elimination:
    """The sum over `state`, whose elements take `sizes` whole values from `lower` up.

    Its log is the sum of the `totals`. Each comes with the elements at which its entries ended.
    """

    def __init__(
        self,
        state: Expr,
        lower: Array,
        sizes: Array,
        factors: Sequence[Factor],
        steps: Sequence[Group | Chains],
    ) -> None:
        self.state, self.lower, self.sizes, self._factors = state, lower, sizes, list(factors)
        self.totals: list[tuple[Array, Expr]] = []
        self.undefined: list[Expr] = []  # NaN for each table that has a NaN, and otherwise 0
        self._draws = [self._group(x) if isinstance(x, Group) else self._chains(x) for x in steps]
        # The rows that are left read no element, but may be cut from an array in which others do.
        left = substitute(
            [pick(f.log_weight, f.rows) for f in self._factors], {state: const(lower)}
        )
        self.totals += [(f.scopes[:, 0], x) for f, x in zip(self._factors, left, strict=True)]

    @property
    def log_sum(self) -> Expr:
        return add_all(x.sum() for _, x in self.totals)

    def draw(self, uniforms: Expr) -> Expr:
        """An exact draw of the state, from one uniform number for each element."""
        parts: list[tuple[Expr, Array]] = []
        for elements, draw in reversed(self._draws):
            unused = sum(len(at) for _, at in parts) + np.arange(len(elements))
            steps = draw(scatter(parts, self.state.shape), take(uniforms, unused))
            parts.append((steps + compact(self.lower[elements]), elements))
        return scatter(parts, self.state.shape)

    def _taken(self, elements: Array) -> Placed:
        """Remove the factors that read these elements. Each row has the place of its last one."""
        places = np.full(self.state.size + 1, -1)
        places[elements] = np.arange(len(elements))
        found = [(f, places[f.scopes].max(1)) for f in self._factors]
        self._factors = [f.part(at < 0) for f, at in found if (at < 0).any()]
        return [(f.part(at >= 0), at[at >= 0]) for f, at in found if (at >= 0).any()]

    def _joint(self, factors: Placed, scopes: Array, steps: Sequence[Array]) -> Expr:
        """The sum of the factors' tables, with one row for each of the scopes."""
        count, lead, parts = len(scopes), np.broadcast_shapes(*(k.shape for k in steps)), []
        for factor, places in factors:
            repeats = np.bincount(places, minlength=count)
            if np.ptp(repeats):
                table = Table(self.state, self.lower, scopes[places].T, [*steps])
                part = _written_out(table.of(factor.log_weight, factor.rows))
                starts = count * positions((*part.shape[:-1], 1))
                parts.append(scatter([(part, starts + places)], (*part.shape[:-1], count)))
            else:  # as many rows fall on each, so they get an axis of their own
                rows = factor.rows[np.argsort(places, kind="stable")].reshape(count, -1).T
                wider = [k[..., None] for k in steps] if len(rows) > 1 and lead else steps
                part = Table(self.state, self.lower, scopes.T, wider).of(factor.log_weight, rows)
                parts.append(summed(part, -2, len(rows)) if len(rows) > 1 else _written_out(part))
        if -np.inf in map(number, parts):
            return const(-np.inf)
        return reduce(ops.add, sorted(parts, key=lambda part: part.size), const(0.0))

    def _distinct(
        self, factors: Placed, scopes: Array, cases: Sequence[Sequence[Array]], apart: Array | None
    ) -> Tables:
        """The joint table for each case. Twins are merged, unless their rows of `apart` differ.

        With no `apart`, twins are not looked for.
        """
        tables = [self._joint(factors, scopes, steps) for steps in cases]
        twin = np.arange(len(scopes))
        found = twin.astype(np.uint64)
        if apart is not None:
            found = mixed(digests(tables, len(scopes)), *apart.T)
            firsts, repeats = kinds(found)
            if 0 < 2 * len(firsts) <= len(scopes):
                twin, scopes = repeats, scopes[firsts]
                kept = [(f, twin[at], firsts[twin[at]] == at) for f, at in factors]
                factors = [(f.part(first), at[first]) for f, at, first in kept if first.any()]
                if any(table.shape[-1:] == twin.shape for table in tables):
                    tables = [self._joint(factors, scopes, steps) for steps in cases]
        self.undefined += [ops.where(x == x, 0, np.nan).sum() for x in tables]
        tables = [ops.where(x == x, x, -np.inf) for x in tables]  # as a sampler rejects a NaN
        return Tables(tables, scopes, twin, found)

    def _group(self, group: Group) -> Draw:
        factors, scopes = self._taken(group.elements), np.c_[group.elements, group.neighbours]
        size, *others = self.sizes[scopes[0]].tolist()
        cases = math.prod(others)
        numbers = len(variables(factor.log_weight for factor, _ in factors)) == 1
        one_by_one = size * cases <= FEW_CASES and not numbers
        steps = [np.indices((size, *others, 1), sparse=True)[:-1]]
        if one_by_one:
            steps = [tuple(map(np.array, ks)) for ks in np.ndindex(size, *others)]
        many = len(scopes) > 1 and len(scopes) * size * cases >= MANY_ENTRIES
        flat, scopes, twin, _ = self._distinct(
            factors, scopes, steps, group.neighbours if many else None
        )
        count, neighbours = len(scopes), scopes[:, 1:]

        def case(state: Expr) -> Expr:
            """The neighbours' values as one number."""
            digits = enumerate(neighbours.T)
            scaled = (
                (take(state, x) - compact(self.lower[x])) * math.prod(others[i + 1 :])
                for i, x in digits
            )
            return add_all(scaled, (count,))

        def chosen(options: Sequence[Expr], case: Expr) -> Expr:
            found = options[0]
            for i, option in enumerate(options[1:], 1):
                found = ops.where(case == i, option, found)
            return broadcast(found, (count,))

        if one_by_one:
            columns = [[x for x in flat[i::cases] if number(x) != -np.inf] for i in range(cases)]
            message = chosen([log_sum(x or [const(-np.inf)]) for x in columns], case(self.state))

            def weight(k: Any, case: Expr) -> Expr:
                return chosen(flat[k * cases : (k + 1) * cases], case)
        else:
            [joint] = flat
            rows = joint.shape[-1] if joint.shape else 1  # one, if they are all alike
            joint = broadcast(joint, (size, *others, rows))
            message = take(logsumexp(joint, 0), case(self.state) * rows + np.arange(count) % rows)

            def weight(k: Any, case: Expr) -> Expr:
                return take(joint, case * rows + (k * cases * rows + np.arange(count) % rows))

        def draw(state: Expr, uniforms: Expr) -> Expr:
            given = case(state)
            if size > FEW_CASES:
                logs = weight(np.arange(size)[:, None], given)
                masses = ops.exp(logs - logs.max(0))
                edges = masses.cumsum(0) if masses.value is None else const(masses.value.cumsum(0))
                return (edges[:-1, twin] <= uniforms * edges[-1, twin]).sum(0)
            passed = [
                take(x, twin) <= uniforms for x in _edges([weight(k, given) for k in range(size)])
            ]
            return reduce(ops.add, passed, broadcast(0.0, uniforms.shape))

        if others:
            message = message * compact(np.bincount(twin))
            self._factors.append(Factor(message, np.arange(count), neighbours))
        else:
            self.totals.append((group.elements, take(message, twin)))
        return group.elements, draw

    def _chains(self, chain: Chains) -> Draw:
        steps, size = chain.steps, int(self.sizes[chain.steps[0, 0]])
        digits = np.indices([size] * steps.shape[1]).reshape(steps.shape[1], -1, 1)
        (times, slots), states = np.nonzero(steps >= 0), digits.shape[1]
        time = np.full(self.state.size + 1, len(steps))
        time[chain.elements] = times
        ends, single, paired = np.flatnonzero(chain.linked), [], []
        for factor, places in self._taken(chain.elements):
            pair = time[factor.scopes].min(1) < (last := times[places])
            single += [(factor.part(~pair), last[~pair])] * (not pair.all())
            paired += [(factor.part(pair), np.searchsorted(ends, last[pair]))] * bool(pair.any())

        [own], scopes, column, found = self._distinct(single, steps, [[*digits]], steps[:, :0])
        own, scopes = broadcast(own, (states, len(scopes))), np.c_[steps[ends - 1], steps[ends]]
        pairs = [*digits[..., None], *digits]
        [links], _, link, between = self._distinct(paired, scopes, [pairs], scopes[:, :0])
        links = broadcast(links, (states, states, *(links.shape[-1:] or (1,))))
        found[ends] = mixed(found[ends], between)
        tree = chains.tree_of(chain.linked, found, column, link % links.shape[-1])
        padding = (steps < 0).sum() * math.log(size)  # which was summed over too
        self.totals.append((chain.elements, chains.log_total(own, links, tree) - padding))
        order, place = chain.elements.argsort(), steps[:, 0].argsort().argsort()

        def draw(state: Expr, uniforms: Expr) -> Expr:
            path = chains.path(own, links, tree, place, uniforms[: len(steps)])
            path = take(path, place[times[order]])
            return take(const(digits), path + states * slots[order]) if slots.any() else path

        return chain.elements[order], draw


def _written_out(table: Expr) -> Expr:
    if not 1 < table.size <= FEW_CASES or table.value is not None:
        return table
    return scatter([(pick(table, at), at) for at in map(np.array, range(table.size))], table.shape)


def _edges(log_weights: Sequence[Expr]) -> list[Expr]:
    """The chance of each value or a lower one, for all but the last."""
    if len(log_weights) == 2:
        return [ops.expit(log_weights[0] - log_weights[1])]
    top = reduce(ops.maximum, log_weights)
    *sums, whole = accumulate(ops.exp(x - top) for x in log_weights)
    return [x / whole for x in sums]
