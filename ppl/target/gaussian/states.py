"""A linear recurrence, such as a `cumsum` of steps, in terms of its states rather than its steps.

Each state depends on every earlier step, so the precision of the steps is dense. That of the states
is a band. A step's *innovation* is an element that it alone reads, and the state takes its place.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ppl.distributions.supports import diagonal
from ppl.graph import (
    Array,
    Expr,
    affine_form,
    broadcast,
    const,
    ops,
    scatter,
    substitute,
    take,
    total,
    variable,
    variables,
    walk,
)
from ppl.graph.analysis.affine import affine_nodes
from ppl.graph.analysis.pieces import joined, parted
from ppl.graph.functions.linalg import solve_rows
from ppl.graph.loops.recurrence import RECURRENCE, updates_of
from ppl.target.forms import location_scale
from ppl.target.gaussian.effects import is_real
from ppl.target.posterior import Posterior

LONGEST_GAP = 9  # steps in a row with no innovation; a lag carries a value on for one step each


def vector_steps(posterior: Posterior) -> dict[str, Expr]:
    """The unknowns whose rows are correlated steps of a series, and their priors as plain squares.

    They must stay centred: otherwise each element enters several steps, and is no innovation.
    """
    found = {}
    for unknown in (u for u in posterior.as_written() if u.dist.event_ndim and u.shape[1:]):
        x, form = unknown.value, location_scale(unknown)
        loops = (node for node in walk([posterior.log_density]) if node.op is RECURRENCE)
        if form and form.scale.ndim == 2 and x in set(variables(loops)):
            white = (x - form.loc) @ solve_rows(form.scale, const(np.eye(x.shape[-1])), lower=True)
            pivots = diagonal(form.scale)
            value = total(form.standard.logp(white)) - x.size / pivots.size * total(ops.log(pivots))
            [found[unknown.name]] = posterior.express(
                [ops.where((pivots > 0).all(), value, -np.inf)]
            )
    return found


def in_states(posterior: Posterior) -> Posterior:
    """Rewrite each recurrence whose innovations are real unknowns, inner ones first."""
    names = [n for n, u in posterior.unknowns.items() if is_real(u) or n in posterior.standardised]
    states = {name: np.zeros(posterior.free[name].size, bool) for name in names}
    while True:
        nodes = (node for node in walk([posterior.log_density]) if node.op is RECURRENCE)
        found = next(filter(None, (_rewritten(posterior, node, states) for node in nodes)), None)
        if found is None:
            return posterior
        posterior = found


def _rewritten(posterior: Posterior, node: Expr, states: dict[str, Array]) -> Posterior | None:
    """`states` marks the elements that are states already: the last choice for an innovation."""
    count, steps = node.shape[0], node.shape[1] - 1
    before = [variable(("before", i), (steps,)) for i in range(count)]
    updates = [broadcast(x, (steps,)) for x in updates_of(node, before)]
    starts = list(node.args[:count])
    everything = joined([*updates, *starts])
    names = _linear_inputs(posterior, everything, before, states)
    if node.params.backward or not names:
        return None

    old = [posterior.free[name] for name in names]
    form = affine_form(everything, old)
    (own,) = np.nonzero(
        (np.bincount(form.columns)[form.columns] == 1) & (form.rows < count * steps)
    )
    own = own[np.argsort(np.concatenate([*map(states.get, names)])[form.columns[own]], stable=True)]
    rows, first = np.unique(form.rows[own], return_index=True)
    entries = own[first]
    columns, scales = form.columns[entries], take(form.values, entries)
    is_state = np.isin(np.arange(form.shape[1]), columns)
    if 2 * rows.size < steps:
        return None

    new = [
        variable(("states", name, len(posterior.changes)), x.shape)
        for name, x in zip(names, old, strict=True)
    ]
    kept = ops.where(is_state, 0, joined(new))
    updates, starts = (
        substitute(x, dict(zip(old, parted(kept, old), strict=True))) for x in (updates, starts)
    )
    given = scatter([(take(joined(new), columns), rows)], (count * steps,))
    has_own = np.isin(np.arange(count * steps), rows).reshape(count, steps)
    if (after := _filled(given.reshape(count, steps), has_own, updates, before, starts)) is None:
        return None
    expected = joined(substitute(updates, _lagged(after, before, starts)))
    innovations = scatter(
        [((take(given, rows) - take(expected, rows)) / scales, columns)], kept.shape
    )
    back = {
        node: joined(x for pair in zip(starts, after, strict=True) for x in pair).reshape(
            node.shape
        )
    }
    back |= zip(old, parted(kept + innovations, old), strict=True)

    def there() -> Mapping[Expr, Expr]:
        found = scatter([(take(node[:, 1:], rows), columns)], kept.shape)
        return dict(zip(new, parted(ops.where(is_state, found, joined(old)), new), strict=True))

    masks = np.split(is_state, np.cumsum([x.size for x in old])[:-1])
    for name, mask in zip(names, masks, strict=True):
        states[name] |= mask
    prior = {names[0]: posterior.prior[names[0]] - total(ops.log(abs(scales)))}
    result = posterior.changed(dict(zip(names, new, strict=True)), back, there, prior=prior)
    moved = {name for name, mask in zip(names, masks, strict=True) if mask.any()}
    return replace(result, standardised=result.standardised | moved)


def _linear_inputs(
    posterior: Posterior, root: Expr, carries: Sequence[Expr], names: Collection[str]
) -> list[str]:
    """As many of the unknowns as the root is affine in, beside the carries, the largest first."""
    free, used = posterior.free, set(variables([root]))
    found: list[str] = []
    for name in sorted((n for n in names if free[n] in used), key=lambda n: -free[n].size):
        if root in affine_nodes([root], [*carries, free[name], *(free[n] for n in found)]):
            found.append(name)
    return found


def _filled(
    given: Expr, known: Array, updates: list[Expr], before: list[Expr], starts: Sequence[Expr]
) -> list[Expr] | None:
    """Each carry's states. Those with no innovation follow from earlier ones, if that is soon."""
    own, after = known, list(given)
    reads = [[x in set(variables([update])) for x in before] for update in updates]
    for _ in range(LONGEST_GAP):
        if known.all():
            return after
        stepped = substitute(updates, _lagged(after, before, starts))
        after = [ops.where(*choice) for choice in zip(own, given, stepped, strict=True)]
        earlier = np.insert(known[:, :-1], 0, True, axis=1)
        known = own | np.array([earlier[each].all(0) for each in reads])
    return None


def _lagged(after: list[Expr], before: list[Expr], starts: Sequence[Expr]) -> dict[Expr, Expr]:
    pairs = zip(starts, after, strict=True)
    return dict(zip(before, (joined([start, x[:-1]]) for start, x in pairs), strict=True))
