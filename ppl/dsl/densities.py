"""The log density that a distribution gives to a statement's value."""

import math

import numpy as np

from ppl.distributions import Distribution
from ppl.errors import ModelError
from ppl.graph import Expr, Shape, as_expr, ops
from ppl.graph.arrays import BROADCAST, broadcast
from ppl.graph.expr import named
from ppl.statements import Unknown


def unknown_of(
    name: str, dist: Distribution, shape: Shape, dims: tuple[str, ...], ordered: bool = False
) -> Unknown:
    """The statement that a variable of this shape has this prior."""
    value = named(name, shape)
    support, density, normalised = dist.support, log_density_of(name, dist, value), dist.proper
    if ordered:
        support = support.ordered()
        alike = not dist.event_ndim and all(map(_same_along_last_axis, dist.parameters.values()))
        # With identical elements this is the law of the sorted vector, and each order counts.
        density += math.lgamma(shape[-1] + 1) / shape[-1] if alike and dist.proper else 0.0
        density = ops.where(support.contains(value)[..., None], density, -np.inf)
        normalised &= alike
    return Unknown(name, density, dist, value, dims, support, ordered, normalised)


def _same_along_last_axis(parameter: Expr) -> bool:
    node = parameter.args[0] if parameter.op is BROADCAST else parameter
    if node.shape[-1:] in ((), (1,)):
        return True
    return node.value is not None and bool((node.value == node.value[..., :1]).all())


def log_density_of(name: str, dist: Distribution, value: Expr) -> Expr:
    """The density of each element. A user's own `logp` need not look after its support."""
    density = as_expr(dist.logp(value))
    batch = value.shape[: value.ndim - dist.event_ndim]
    if density.shape != batch and (density.value is None or density.shape):
        raise ModelError(
            f"{name}: {type(dist).__name__}.logp gave shape {density.shape}, not one value for "
            f"each element, {batch}. Leave it unsummed, or set event_ndim on the class."
        )
    if not type(dist).logp.__module__.startswith("ppl."):
        for condition in dist.support.conditions(value):
            inside = condition.all(tuple(range(len(batch), condition.ndim)))
            density = ops.where(inside, density, -np.inf)
    return broadcast(density, batch)
