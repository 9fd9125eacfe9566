"""Variable elimination, and the way back by backward sampling (Dechter 1999; Dawid 1992).

Summing an element out of the factors that read it leaves one factor of its neighbours. Afterwards
the steps run in reverse, and draw each element given its neighbours.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ppl.distributions.special import log_sum
from ppl.graph import (
    Array,
    Expr,
    add_all,
    as_expr,
    broadcast,
    const,
    logsumexp,
    ops,
    pick,
    positions,
    scatter,
    substitute,
    take,
)
from ppl.graph.simplify import number
from ppl.target.summing import chains
from ppl.target.summing.factors import Factor
from ppl.target.summing.order import Chains, Group
from ppl.target.summing.tables import Table, summed

FEW_CASES = 8  # so many combinations are written out one by one, and simplified as numbers

type Draw = Callable[[Expr, Expr], Expr]  # a step's values, from the state so far and uniforms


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
        self._draws = [
            (step.elements, self._group(step) if isinstance(step, Group) else self._chains(step))
            for step in steps
        ]
        # The rows that are left read no element, but may be cut from an array in which others do.
        left = substitute(
            [pick(f.log_weight, f.rows) for f in self._factors], {state: const(lower)}
        )
        self.totals += [(f.scopes[:, 0], x) for f, x in zip(self._factors, left, strict=True)]

    def draw(self, uniforms: Expr) -> Expr:
        """An exact draw of the state, from one uniform number for each element."""
        parts: list[tuple[Expr, Array]] = []
        for elements, draw in reversed(self._draws):
            steps = draw(scatter(parts, self.state.shape), take(uniforms, elements))
            parts.append((steps + self.lower[elements], elements))
        return scatter(parts, self.state.shape)

    def _taken(self, elements: Array) -> list[tuple[Factor, Array]]:
        """Remove the factors that read these elements. Each row has the place of its last one."""
        places = np.full(self.state.size + 1, -1)
        places[elements] = np.arange(len(elements))
        found = [(f, places[f.scopes].max(1)) for f in self._factors]
        self._factors = [f.part(at < 0) for f, at in found if (at < 0).any()]
        return [(f.part(at >= 0), at[at >= 0]) for f, at in found if (at >= 0).any()]

    def _joint(
        self, factors: Sequence[tuple[Factor, Array]], scopes: Array, steps: Sequence[Array]
    ) -> Expr:
        """The sum of the factors' tables, with one row for each of the scopes."""
        count, lead, parts = len(scopes), np.broadcast_shapes(*(k.shape for k in steps)), []
        for factor, places in factors:
            repeats = np.bincount(places, minlength=count)
            if np.ptp(repeats):
                table = Table(self.state, self.lower, scopes[places].T, [*steps])
                part = table.of(factor.log_weight, factor.rows)
                starts = count * positions((*part.shape[:-1], 1))
                parts.append(scatter([(part, starts + places)], (*part.shape[:-1], count)))
            else:  # as many rows fall on each, so they get an axis of their own
                rows = factor.rows[np.argsort(places, kind="stable")].reshape(count, -1).T
                wider = [k[..., None] for k in steps] if len(rows) > 1 and lead else steps
                part = Table(self.state, self.lower, scopes.T, wider).of(factor.log_weight, rows)
                parts.append(summed(part, -2, len(rows)) if len(rows) > 1 else part)
        if -np.inf in map(number, parts):
            return const(-np.inf)
        joint = reduce(ops.add, sorted(parts, key=lambda part: part.size), const(0.0))
        self.undefined.append(ops.where(joint == joint, 0, np.nan).sum())
        return ops.where(joint == joint, joint, -np.inf)  # as a sampler rejects a NaN

    def _group(self, group: Group) -> Draw:
        factors, scopes = self._taken(group.elements), np.c_[group.elements, group.neighbours]
        count, (size, *others) = len(scopes), self.sizes[scopes[0]].tolist()
        cases = math.prod(others)

        def case(state: Expr) -> Expr:
            """The neighbours' values as one number."""
            digits = enumerate(group.neighbours.T)
            scaled = (
                (take(state, x) - self.lower[x]) * math.prod(others[i + 1 :]) for i, x in digits
            )
            return add_all(scaled, (count,))

        def chosen(options: Sequence[Expr], state: Expr) -> Expr:
            found = options[0]
            for i, option in enumerate(options[1:], 1):
                found = ops.where(case(state) == i, option, found)
            return broadcast(found, (count,))

        if size * cases <= FEW_CASES:
            flat = [
                self._joint(factors, scopes, [*map(np.array, ks)])
                for ks in np.ndindex(size, *others)
            ]
            columns = [[x for x in flat[i::cases] if number(x) != -np.inf] for i in range(cases)]
            message = chosen(
                [log_sum(column or [const(-np.inf)]) for column in columns], self.state
            )

            def weights(state: Expr) -> Expr:
                rows = (flat[k * cases : (k + 1) * cases] for k in range(size))
                return as_expr(np.stack([chosen(row, state) for row in rows]))
        else:
            steps = np.indices((size, *others, 1), sparse=True)[:-1]
            joint = self._joint(factors, scopes, steps)
            joint = broadcast(joint, (size, *others, *(joint.shape[-1:] or (1,))))

            def looked_up(table: Expr, state: Expr, first: Array) -> Expr:
                rows = table.shape[-1]  # one, if they are all alike
                return take(table, (first + case(state)) * rows + np.arange(count) % rows)

            message = looked_up(logsumexp(joint, 0), self.state, np.array(0))

            def weights(state: Expr) -> Expr:
                return looked_up(joint, state, cases * np.arange(size)[:, None])

        if others:
            self._factors.append(Factor(message, np.arange(count), group.neighbours))
        else:
            self.totals.append((group.elements, message))
        return lambda state, uniforms: _inverted(weights(state), uniforms)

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
        own = broadcast(self._joint(single, steps, [*digits]), (states, len(steps)))
        scopes = np.c_[steps[ends - 1], steps[ends]]
        links = self._joint(paired, scopes, [*digits[..., None], *digits])
        links = broadcast(links, (states, states, *(links.shape[-1:] or (1,))))
        padding = (steps < 0).sum() * math.log(size)  # which was summed over too
        self.totals.append((chain.elements, chains.log_total(own, links, chain.linked) - padding))

        def draw(state: Expr, uniforms: Expr) -> Expr:
            path = chains.path(own, links, chain.linked, take(uniforms, np.flatnonzero(slots == 0)))
            return take(const(digits), take(path, times) + states * slots) if slots.any() else path

        return draw


def _inverted(log_weights: Expr, uniforms: Expr) -> Expr:
    """For each column, a row with a chance in proportion to its weight."""
    edges = ops.exp(log_weights - log_weights.max(0)).cumsum(0)
    return (edges[:-1] <= uniforms * edges[-1]).sum(0)
