"""What several samplers need to know about the values that unknowns can take."""

import math
from collections.abc import Iterable

import numpy as np

import ppl
from ppl.graph import Array, as_expr


def bounds(unknown: ppl.Unknown) -> Array:
    """Rows of each element's lowest and highest value, infinite where that is not known."""
    lower, upper = as_expr(unknown.support.lower).value, as_expr(unknown.support.upper).value
    ends = -np.inf if lower is None else lower, np.inf if upper is None else upper
    return np.array([np.broadcast_to(end, unknown.shape).ravel() for end in ends])


def slot_bounds(unknowns: Iterable[ppl.Unknown]) -> Array:
    """The same for the slots of an unconstrained target, where only discrete ones have bounds."""
    parts = []
    for unknown in unknowns:
        count = math.prod(unknown.support.free_shape(unknown.shape))
        endless = np.repeat([[-np.inf], [np.inf]], count, axis=1)
        parts.append(bounds(unknown) if unknown.support.discrete else endless)
    return np.hstack(parts)


def immovable(unknowns: Iterable[ppl.Unknown]) -> str:
    """Why these cannot be moved one element at a time, if they cannot."""
    for unknown in unknowns:
        if unknown.support.discrete and not unknown.support.elementwise:
            return (
                f"the counts in {unknown.name} have a fixed total, so none can change alone. Write "
                "it as a sequence of Binomials, or give 'mh' a proposal or 'gibbs' a conditional"
            )
    return ""


def require_movable(model: ppl.Model, sampler: str) -> None:
    """Refuse a model with such an unknown."""
    for name, unknown in model.unknowns.items():
        if reason := immovable([unknown]):
            raise ppl.SamplingError(f"The sampler {sampler!r} cannot move {name}: {reason}.")


def require_untied(unknowns: Iterable[ppl.Unknown], advice: str) -> None:
    """Refuse an unknown whose elements cannot each take any value, as those of a simplex cannot."""
    for unknown in unknowns:
        if immovable([unknown]) or unknown.support.free_shape(unknown.shape) != unknown.shape:
            raise ppl.SamplingError(
                f"The elements of {unknown.name} ~ {unknown.dist} are tied together, so they "
                f"cannot vary one by one. {advice}."
            )
