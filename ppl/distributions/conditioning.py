"""Some entries of a vector, given its others."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import Distribution
from ppl.graph import Array, Expr, Shape, as_expr, pick, positions, reshape, scatter


def patterns(
    dist: Distribution, x: Expr, known: Array
) -> Iterator[tuple[Array, Array, Distribution, Expr]]:
    """The vectors that have the same entries known: their rows, that mask, their law and values."""
    flat = known.reshape(-1, known.shape[-1])
    masks, which = np.unique(flat, axis=0, return_inverse=True)
    for i, mask in enumerate(masks):
        rows = np.flatnonzero(which == i)
        law = dist.select(known.shape[:-1], rows).map(as_expr)
        yield rows, mask, law, pick(x, positions(flat.shape)[rows])


class Completion(Distribution):
    """The entries of `x` that are not `known`, as one flat vector, given those that are."""

    event_ndim = 1
    ranks: ClassVar = {"parts": 2}  # each has an axis of rows
    settings: ClassVar = ("places", "source")

    def __init__(self, dist: Distribution, x: Expr, known: Array) -> None:
        numbers = (np.cumsum(~known) - 1).reshape(-1, known.shape[-1])
        self.parts, self.places, self.source, self.support = [], [], str(dist), dist.support
        for rows, mask, law, values in patterns(dist, x, known):
            if not mask.all():
                self.parts.append(law.given(values, mask) if mask.any() else law)
                self.places.append(numbers[rows][:, ~mask])

    @property
    def shape(self) -> Shape:
        return (sum(places.size for places in self.places),)

    def logp(self, x: Any) -> Any:
        pairs = zip(self.parts, self.places, strict=True)
        return sum(as_expr(part.logp(x[..., places])).sum(-1) for part, places in pairs)

    def sample(self, rng: np.random.Generator, shape: Any = None) -> Any:
        draws = np.empty(shape)
        for part, places in zip(self.parts, self.places, strict=True):
            draws[..., places] = part.sample(rng, (*shape[:-1], *places.shape))
        return draws

    def __repr__(self) -> str:
        return f"{self.source}, given the known entries"


def marginal_logp(dist: Distribution, data: Array) -> Expr | None:
    """The log density of the present entries of each vector that has any, if in closed form."""
    known, parts = ~np.isnan(data), []
    numbers = np.cumsum(known.any(-1)) - 1
    for rows, mask, law, values in patterns(dist, as_expr(np.nan_to_num(data)), known):
        if mask.any():
            if (marginal := law if mask.all() else law.marginal(mask)) is None:
                return None
            parts.append((as_expr(marginal.logp(values[:, mask])), numbers[rows]))
    density = scatter(parts, (int(numbers[-1]) + 1,))
    return reshape(density, known.shape[:-1]) if known.any(-1).all() else density


def block(matrix: Expr, rows: Array, columns: Array) -> Expr:
    """The part of a matrix, or of a stack, that two masks choose. The rest is never computed."""
    return pick(matrix, positions(matrix.shape)[..., rows, :][..., columns])
