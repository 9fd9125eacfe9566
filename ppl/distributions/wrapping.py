"""What distributions that are built from others share."""

from typing import Any

import numpy as np

from ppl.distributions.base import Distribution
from ppl.distributions.family import Family, derived
from ppl.errors import ModelError
from ppl.graph import Array, Expr, Shape, as_expr, ops
from ppl.graph.expr import common_shape


class Wrapper(Family):
    """A distribution made from `dist`. As it stands, it gives a user's own the built-in guards."""

    dist: Distribution
    support: Any = derived(lambda self: self.dist.support)
    proper: Any = derived(lambda self: self.dist.proper)
    mixed: Any = derived(lambda self: self.dist.mixed)
    event_ndim: Any = derived(lambda self: self.dist.event_ndim)

    def __init__(self, dist: Distribution) -> None:
        self.dist = dist

    @property
    def inner(self) -> Family:
        """`dist`, guarded."""
        return guarded(self.dist)

    @property
    def shape(self) -> Shape:
        own = (np.shape(value) for name, value in vars(self).items() if name != "dist")
        return common_shape(self.dist.shape, *own)

    def _wrap(self, dist: Distribution, **parameters: Any) -> None:
        if not isinstance(dist, Distribution) or dist.event_ndim:
            raise ModelError(f"{type(self).__name__} needs a univariate distribution, not {dist}.")
        self.dist = dist
        self._set(**parameters)

    def _valid(self) -> list[Expr]:
        return super()._valid() + (self.dist._valid() if isinstance(self.dist, Family) else [])

    def _logp(self, x: Expr) -> Expr:
        return as_expr(self.dist.logp(x))

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return as_expr(self.dist.logsf(x) if upper else self.dist.logcdf(x))

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.asarray(self.dist.sample(rng, shape))


def guarded(dist: Distribution) -> Family:
    """The distribution, with a log density of -inf outside its support whoever wrote it."""
    return dist if isinstance(dist, Family) else Wrapper(dist)


def highest(a: Any, b: Any) -> Expr:
    """The larger of two bounds. It stays known, and stays finite or infinite, where it can."""
    a, b = as_expr(a), as_expr(b)
    for x, y in ((a, b), (b, a)):
        if y.value is not None and np.all(y.value == -np.inf):
            return as_expr(x)
        if y.value is not None and np.all(y.value == np.inf):
            return as_expr(y)
    return as_expr(a) if a is b else ops.maximum(a, b)


def lowest(a: Any, b: Any) -> Expr:
    """The smaller of two bounds."""
    return -highest(-as_expr(a), -as_expr(b)) + 0.0  # adding zero turns -0 into 0
