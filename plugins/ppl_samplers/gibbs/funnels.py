"""Effects that shrink with their scale form a funnel, which NUTS can only enter in its units."""

from collections.abc import Sequence

import numpy as np

import ppl
from ppl.graph import Array, Expr, broadcast, ops


def scaled_effects(model: ppl.Model, names: Sequence[str]) -> list[tuple[Expr, Expr]]:
    """For each of these with an unknown scale: its distance from its location, and that scale."""
    found = []
    for unknown in (model.unknowns[name] for name in names):
        form = None if unknown.ordered else unknown.dist.location_scale()
        if form and form.scale.value is None:
            offset = (ops.log(unknown.value) if form.log else unknown.value) - form.loc
            found.append((offset, broadcast(form.scale, unknown.shape)))
    return found


def has_funnel(target: ppl.Target, effects: Sequence[tuple[Expr, Expr]], points: Array) -> bool:
    """Whether a scale ranges widely in these draws, and the data say little about its effects."""
    for pair in effects:
        offset, scale = np.split(target.attach(target.kernel(pair)).evaluate(0, points), 2, axis=1)
        with np.errstate(all="ignore"):
            wide = np.log(scale).std(0) > 0.35
            # Given its scale, the prior leaves an effect a standardised variance of about 1.
            loose = (offset / scale).var(0) > 0.5
        if (wide & loose).mean() > 0.5:
            return True
    return False
