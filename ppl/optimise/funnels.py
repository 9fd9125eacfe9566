"""The slots along which a climb would slide down the neck of a funnel, and leave the mass."""

from collections.abc import Callable, Iterator

import numpy as np

from ppl.dsl import Target
from ppl.graph import Array, Expr, variables
from ppl.graph.analysis.affine import affine_nodes
from ppl.statements import Observed, Unknown
from ppl.target.posterior import Posterior


def spread_slots(target: Target) -> Array:
    """Which slots set a spread that can shrink to nothing, as the density grows without limit."""
    spreads = {*_of_effects(target.posterior), *_of_noise(target.posterior)}
    return slots_where(target, lambda unknown: unknown.value in spreads)


def noise_slots(target: Target) -> Array:
    """Those of them that belong to an outcome."""
    spreads = {*_of_noise(target.posterior)}
    return slots_where(target, lambda unknown: unknown.value in spreads)


def slots_where(target: Target, test: Callable[[Unknown], bool]) -> Array:
    """Which slots belong to the unknowns that pass a test."""
    found = np.zeros(target.dim, bool)
    for name, unknown in target.posterior.unknowns.items():
        found[target.slices[name]] = test(unknown)
    return found


def _of_effects(posterior: Posterior) -> Iterator[Expr]:
    """Of those that no pass has standardised."""
    for effects in posterior.unknowns.values():
        if effects.name not in posterior.standardised and len(effects.inputs) > 1:
            form = effects.dist.location_scale()
            yield from variables([form.scale]) if form else effects.inputs - {effects.value}


def _of_noise(posterior: Posterior) -> Iterator[Expr]:
    """Of an outcome with an effect for each row, if a curve keeps it out of their precision."""
    names = [name for name in posterior.unknowns if name in posterior.standardised]
    for term in (term for term in posterior.children if isinstance(term, Observed)):
        own = [name for name in names if posterior.unknowns[name].value in term.inputs]
        free = [posterior.free[name] for name in own]
        if sum(x.size for x in free) >= term.present.sum() and (form := term.dist.location_scale()):
            [loc] = posterior.express([form.loc])
            if not set(free).isdisjoint(variables([loc])) and loc not in affine_nodes([loc], free):
                effects = {posterior.unknowns[name].value for name in names}
                yield from set(variables([form.scale])) - effects
