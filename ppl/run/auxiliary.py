"""Many Laplace effects as Normal ones, each with an exponential variance (Park and Casella 2008).

A leapfrog step errs at each kink that it crosses, so with hundreds of them the steps must be tiny.
The mixture is smooth, and Gaussian coordinates suit it exactly. No trace shows the variances.
"""

import weakref
from dataclasses import replace

from ppl.distributions import Exponential, Laplace, Normal
from ppl.dsl import Model, Unknown
from ppl.dsl.densities import unknown_of
from ppl.graph import dependants, ops
from ppl.optimise.conditionals import has_bent_squares
from ppl.target.gaussian.approximation import LOW_RANK

FEWEST = 64  # with fewer kinks, the larger target costs about as much as it saves

# None for a model that stays as it is: as its own value, it would never be freed.
_made: weakref.WeakKeyDictionary[Model, Model | None] = weakref.WeakKeyDictionary()


def kinked(model: Model) -> list[str]:
    """The unknowns to rewrite. Hops and exchanges would leave the variances behind."""
    laplace = (u for u in model.unknowns.values() if type(u.dist) is Laplace and not u.ordered)
    names = [u.name for u in laplace if u.value.size >= FEWEST and _suits(model, u)]
    return [] if names and has_bent_squares(model.terms) else names


def _suits(model: Model, unknown: Unknown) -> bool:
    """Not with local scales, nor under a tall design, where a dense Q was 2 to 25 times slower."""
    scale, size = unknown.dist.parameters["scale"], unknown.value.size
    readers = dependants([term.log_density for term in model.terms], [unknown.value])
    tall = any(x.size > LOW_RANK * size**2 for node in readers for x in node.args)
    return not tall and (scale.value is not None or scale.size < FEWEST)


def with_variances(model: Model) -> Model:
    """A model with the same posterior for this one's unknowns."""
    if model not in _made:
        names = kinked(model)
        unknowns = [
            new for u in model.unknowns.values() for new in (_mixed(u) if u.name in names else [u])
        ]
        mixed = replace(model, unknowns={u.name: u for u in unknowns}) if names else None
        _made.setdefault(model, mixed)
    return _made[model] or model


def _mixed(unknown: Unknown) -> list[Unknown]:
    axes, given = (unknown.shape, unknown.dims), unknown.dist.parameters
    variance = unknown_of(f"{unknown.name}/variance", Exponential(rate=0.5), *axes)
    law = Normal(given["loc"], given["scale"] * ops.sqrt(variance.value))
    return [variance, unknown_of(unknown.name, law, *axes)]
