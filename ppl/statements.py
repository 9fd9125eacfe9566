"""The statements that a model is made of."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ppl.distributions import Distribution, Support
from ppl.errors import ModelError
from ppl.graph import Array, Expr, Shape, as_expr, variables
from ppl.graph.analysis.intervals import Interval, interval, spread
from ppl.graph.rewrites.data_reduction import reduced_sum


@dataclass(frozen=True, eq=False)
class Term:
    """A named part of the log posterior, with one entry for each element or observation.

    `prior` says whether it belongs to the prior or to the likelihood. It is None for a factor that
    does not say, which counts as likelihood.
    """

    name: str
    log_density: Expr
    prior: bool | None = field(default=None, kw_only=True)

    @cached_property
    def total(self) -> Expr:
        """The sum of `log_density`, with the data reduced as far as pays."""
        return reduced_sum(self.log_density)

    @cached_property
    def inputs(self) -> frozenset[Expr]:
        """The values of the unknowns that it depends on."""
        return frozenset(variables([self.log_density]))


@dataclass(frozen=True, eq=False)
class Unknown(Term):
    """A variable to infer. `value` stands for it in expressions, on its natural scale."""

    dist: Distribution
    value: Expr
    dims: tuple[str, ...]
    support: Support
    ordered: bool = False
    normalised: bool = True  # whether the prior is known to integrate to one
    prior: bool | None = field(default=True, kw_only=True)

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def law(self) -> str:
        """The prior in words."""
        return f"{self.dist}, ordered" if self.ordered else str(self.dist)


@dataclass(frozen=True, eq=False)
class Between:
    """Censored data for `ppl.observe`: each value lies from `lower` to `upper`, inclusive.

    Equal ends are an exact value, and an end may be infinite. NaN at both marks a missing entry.
    """

    lower: Any
    upper: Any

    def __float__(self) -> float:
        raise ModelError(
            "Censored data has no numbers to compute with. For a censored predictor, give the "
            "censored rows a prior that is ppl.Truncated to their ranges."
        )


@dataclass(frozen=True, eq=False)
class Observed(Term):
    """An outcome. `log_density` has the shape of its batch, or is flat if some of it is missing.

    `data` has NaN for missing entries, and is all NaN for an outcome to predict. `gaps` is the
    variable that stands for those entries; it is an unknown only if the model goes on to use it.
    """

    dist: Distribution
    data: Array
    dims: tuple[str, ...]
    gaps: Expr
    to_predict: bool = False
    ends: Between | None = field(default=None, kw_only=True)  # if censored; `data` then stands in
    weights: Array | None = field(default=None, kw_only=True)  # `log_density` already has them
    prior: bool | None = field(default=False, kw_only=True)

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @cached_property
    def present(self) -> Array:
        """Which observations of the batch have data, if only for some of their entries."""
        return np.asarray(~np.isnan(self.data).all(tuple(range(-self.dist.event_ndim, 0))))

    @cached_property
    def partial(self) -> bool:
        """Whether some vector is partly missing. Then `gaps` is flat, with one for each NaN."""
        return bool(self.dist.event_ndim and np.isnan(self.data[self.present]).any())

    @property
    def absent(self) -> Array:
        """Which observations are missing; or which entries, if some vector is partly missing."""
        return np.isnan(self.data) if self.partial else ~self.present

    @property
    def missing(self) -> int:
        """How many observations were given as NaN."""
        return 0 if self.to_predict else int(self.absent.sum())


@dataclass(frozen=True, eq=False)
class Deterministic:
    """A value to record in the trace."""

    name: str
    value: Expr
    dims: tuple[str, ...]

    @property
    def shape(self) -> Shape:
        return self.value.shape


type Variable = Unknown | Observed | Deterministic


def default_dims(name: str, count: int) -> tuple[str, ...]:
    """Names for axes that have none."""
    return tuple(f"{name}_dim_{axis}" for axis in range(count))


def kind_of(item: Variable) -> type:
    """The type in which a variable's values are given to the user."""
    discrete = not isinstance(item, Deterministic) and item.dist.support.discrete
    return np.int64 if discrete else float


def ranges_of(
    unknowns: Iterable[Unknown], reach: float = np.inf, least: Mapping[Expr, Array] = {}
) -> dict[Expr, Interval]:
    """Bounds on each unknown's value, whatever the values of those that its support depends on.

    A count with no upper bound is cut off at `reach` above its lower one, or above its `least`.
    """
    known: dict[Expr, Interval] = {}
    for unknown in unknowns:
        lower, _ = interval(as_expr(unknown.support.lower), known)
        _, upper = interval(as_expr(unknown.support.upper), known)
        if unknown.support.discrete and reach < np.inf:
            floor = np.maximum(lower, least.get(unknown.value, -np.inf))
            lower, upper = (
                np.where(upper < np.inf, lower, floor),
                np.where(upper < np.inf, upper, floor + reach),
            )
        known[unknown.value] = spread(unknown.value, lower, upper)
    return known


def unpacked(flat: Array, nodes: Iterable[Expr]) -> Iterator[Array]:
    """A view in the shape of each node, of values that lie end to end along the last axis."""
    start = 0
    for node in nodes:
        yield flat[..., start : start + node.size].reshape(flat.shape[:-1] + node.shape)
        start += node.size
