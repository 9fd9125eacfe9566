"""Each row's likelihood, summed over the discrete unknowns that are its own.

Given its own label, a row's likelihood swings too widely for importance sampling to leave that row
out (Vehtari et al. 2016, JMLR 17).
"""

from collections.abc import Mapping, Sequence

import numpy as np

from ppl.errors import ModelError
from ppl.graph import (
    Array,
    Expr,
    add_all,
    gradient,
    ops,
    pick,
    scatter,
    sources,
    substitute,
    take,
    variable,
)
from ppl.graph.arrays import end_to_end
from ppl.statements import Term, Unknown, ranges_of
from ppl.target.summing.factors import Tangled
from ppl.target.summing.sums import sum_over

NO_ROW, SEVERAL = -1, -2
FLOOR = 150  # log ε is this far below the row's log density at the draw
FLOORED = 1e-6  # the share of the sum that ε may have, as it can beside a gross outlier


def integrated_rows(
    unknowns: Sequence[Unknown], terms: Sequence[Term], reach: float
) -> dict[str, Expr]:
    """The log density of each of these likelihood terms. Unbounded counts stop at `reach`."""
    found = {term.name: term.log_density for term in terms}
    rows = _numbered_rows(terms)
    owners = {u: x for u, x in _owners(unknowns, terms, rows).items() if (x >= 0).any()}
    if not owners:
        return found
    owner = np.concatenate([x[x >= 0] for x in owners.values()])
    parts = [pick(u.log_density, np.flatnonzero(x >= 0)) for u, x in owners.items()]
    parts += [pick(x, np.flatnonzero(np.isin(rows[name], owner))) for name, x in found.items()]
    whole = [ops.where(x == x, x, -np.inf) for x in parts]  # a guard keeps a row together
    ranges, masks = ranges_of(unknowns, reach), {u.value: x >= 0 for u, x in owners.items()}
    try:
        totals = sum_over(whole, {value: ranges[value] for value in masks}, masks).totals
    except Tangled:
        return found
    if any(x.size != len(elements) for elements, x in totals):  # chains are summed all in one
        return found
    sums = scatter([(x, owner[at]) for at, x in totals], (sum(x.size for x in rows.values()),))
    return {k: ops.where(np.isin(at, owner), take(sums, at), found[k]) for k, at in rows.items()}


def given_the_others(
    unknowns: Sequence[Unknown], terms: Sequence[Term], reach: float
) -> dict[str, Expr]:
    """The same for the fitted rows, each given the others, with every discrete unknown summed out.

    A shared element needs that: a site's only detection rules out its absence in every draw.
    With ε added to one row's likelihood, the slope of the log of the sum in ε is one over that
    row's density given the others. Where that fails or costs too much, shared elements stay.
    """
    alone = integrated_rows(unknowns, terms, reach)
    discrete = [u for u in unknowns if u.support.discrete]
    values = {u.value for u in discrete}
    owners = _owners(unknowns, terms, _numbered_rows(terms)) if discrete else {}
    if not any((owners[u] == SEVERAL).any() for u in discrete):
        return alone
    readers = [term for term in (*unknowns, *terms) if term.inputs & values]
    scored = [term for term in readers if not term.prior]
    floors = [variable(("floor", term.name), term.log_density.shape) for term in scored]
    parts = [term.log_density for term in readers if term.prior]
    parts += [
        ops.logaddexp(ops.where(x == x, x, -np.inf), floor)
        for x, floor in zip((term.log_density for term in scored), floors, strict=True)
    ]
    ranges = ranges_of(unknowns, reach)
    try:
        shares = gradient(
            sum_over(parts, {u.value: ranges[u.value] for u in discrete}).log_sum, floors
        )
    except (Tangled, ModelError):
        return alone
    low = {floor: term.log_density - FLOOR for floor, term in zip(floors, scored, strict=True)}
    exact = add_all(share.sum() for share in shares) < FLOORED
    return alone | {
        term.name: substitute([ops.where(exact, floor - ops.log(share), alone[term.name])], low)[0]
        for term, floor, share in zip(scored, floors, shares, strict=True)
    }


def _numbered_rows(terms: Sequence[Term]) -> dict[str, Array]:
    numbers = end_to_end(term.log_density.shape for term in terms)
    return dict(zip((term.name for term in terms), numbers, strict=True))


def _owners(
    unknowns: Sequence[Unknown], terms: Sequence[Term], rows: Mapping[str, Array]
) -> dict[Unknown, Array]:
    """For each element, the one row that depends on it, directly or through other unknowns."""
    readers = {term: np.where(bool(term.prior), SEVERAL, rows[term.name]) for term in terms}
    for unknown in reversed(unknowns):
        shape, lone = unknown.log_density.shape, not unknown.dist.event_ndim
        owner = np.full(shape, NO_ROW if unknown.support.discrete and lone else SEVERAL)
        for term, own in readers.items() if (owner == NO_ROW).any() else ():
            if unknown.value in term.inputs:
                _claim(owner.reshape(-1), sources(term.log_density, unknown.value), own)
        readers[unknown] = owner
    return {unknown: readers[unknown] for unknown in unknowns}


def _claim(owner: Array, reads: Array | Expr | None, rows: Array) -> None:
    if not isinstance(reads, np.ndarray):
        owner[:] = SEVERAL
        return
    live = (reads >= 0) & (rows[..., None] != NO_ROW)
    elements, claims = reads[live], np.broadcast_to(rows[..., None], reads.shape)[live]
    owner[elements] = np.where(owner[elements] == NO_ROW, claims, owner[elements])
    owner[elements[owner[elements] != claims]] = SEVERAL
