"""What every distribution offers, a user's own included."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from ppl.distributions import numerical
from ppl.distributions.supports import REAL, Support
from ppl.distributions.variates import Draw
from ppl.errors import ModelError
from ppl.graph import (
    Array,
    Expr,
    Shape,
    as_expr,
    broadcast,
    ops,
    pick,
    positions,
    reshape,
    variable,
)
from ppl.graph.arrays import broadcast_positions
from ppl.graph.data import element, subscript
from ppl.graph.expr import common_shape, holds_expr
from ppl.graph.functions.reductions import plain

type Fault = tuple[Array, str]  # which observations are impossible; why, and what to do


@dataclasses.dataclass(frozen=True)
class LocationScale:
    """A distribution as that of `loc + scale * standard`, or with `log`, of its exponential."""

    loc: Expr
    scale: Expr
    standard: Distribution
    log: bool = False


class Distribution:
    """A probability distribution, as a plain value.

    For one of your own, store the parameters as attributes and write `logp` in NumPy. Set
    `support` unless it is the real line. `logcdf`, `logsf` and `sample` are optional. Parameters
    broadcast against each other, apart from as many last axes as `ranks` gives for each name
    (by default `event_ndim`, the number of axes in one value). Attributes named in `settings` are
    not parameters, and are left as they are.
    """

    event_ndim: int = 0
    ranks: ClassVar[Mapping[str, int]] = {}
    settings: ClassVar[tuple[str, ...]] = ()
    support: Support = REAL
    proper: bool = True
    mixed: bool = False  # whether a continuous support holds point masses
    any_length: bool = False  # whether a vector's length is left to the value, where `shape` has 1

    def logp(self, x: Any) -> Any:
        """The normalised log density or log mass of each value."""
        self._lacks("logp(self, x)", "Every model")

    def logcdf(self, x: Any) -> Any:
        """log P(X <= x)."""
        self._lacks("logcdf(self, x)", "Truncation or censoring")

    def logsf(self, x: Any) -> Any:
        """log P(X > x)."""
        self._lacks("logsf(self, x)", "Truncation or censoring")

    def cdf(self, x: Any) -> Any:
        """P(X <= x)."""
        return np.exp(self.logcdf(x))

    def quantile(self, p: Any) -> Any:
        """The least x with P(X <= x) >= p. On unknowns, it needs a family with a formula."""
        self._require_univariate("quantiles")
        chance = as_expr(p, "p")
        if chance.value is not None and (bad := ~((chance.value >= 0) & (chance.value <= 1))).any():
            raise ModelError(
                f"A quantile's p must be between 0 and 1, but {subscript('p', element(bad))} is "
                f"{show(chance.value[element(bad)])}."
            )
        value = ops.where((chance >= 0) & (chance <= 1), self._symbolic()._quantile(chance), np.nan)
        return plain(broadcast(value, common_shape(chance.shape, self.shape)), p)

    def mean(self) -> Any:
        """The expected value, or NaN if there is none. On unknowns, it needs a formula."""
        return plain(broadcast(self._symbolic()._mean(), self.shape))

    def sample(self, rng: np.random.Generator, shape: Any = None) -> Any:
        """Random values. The parameters broadcast to `shape`, which includes the event axes."""
        self._lacks("sample(self, rng, shape)", "Drawing from it")

    def given(self, x: Expr, known: Array) -> Distribution:
        """The law of `x[..., ~known]` given `x[..., known]`, for a mask of the last axis."""
        self._lacks("given(self, x, known)", "Drawing some entries given the others")

    def marginal(self, known: Array) -> Distribution | None:
        """The law of `x[..., known]` alone, if it has a closed form."""
        return None

    def leave_one_out(self, x: Expr) -> Expr | None:
        """The log density of each entry of a vector given its others, if it has a closed form."""
        return None

    def location_scale(self) -> LocationScale | None:
        """This distribution as a shifted and scaled standard one, if it is such a family."""
        return None

    def recipe(self, draw: Draw) -> Expr | None:
        """A draw as an expression of the primitive draws that `draw` gives, or None."""
        return None

    @property
    def shape(self) -> Shape:
        """The batch shape, then the event shape."""
        if self.event_ndim == 0:
            return as_expr(self.logp(variable("x"))).shape
        return common_shape(*(value.shape for value in self.parameters.values()))

    def fits(self, shape: Shape) -> bool:
        """Whether values can have this shape. Parameters broadcast to it, never it to them."""
        own, fixed = self.shape, self.event_ndim - self.any_length
        pairs = enumerate(zip(reversed(own), reversed(shape), strict=False))
        return len(own) <= len(shape) and all(
            n == m or (n == 1 and i >= fixed) for i, (n, m) in pairs
        )

    @property
    def parameters(self) -> dict[str, Expr]:
        """Every parameter by name, with those of nested distributions."""
        return {name: as_expr(value, name) for name, value, _ in self._slots()}

    @property
    def parameter_ranks(self) -> dict[str, int]:
        """For each of `parameters`, how many of its last axes are not batch axes."""
        return {name: rank for name, _, rank in self._slots()}

    def map(self, function: Callable[[Expr], Any]) -> Self:
        """A copy, not validated, with each parameter replaced by an expression or an array."""
        return self._rebuild(lambda name, value, rank: function(as_expr(value, name)))

    def over_draws(self, values: Callable[[Expr], Array], shape: Shape) -> Self:
        """A copy whose `sample(rng, (draws, *shape))` gives one value for each draw.

        `values` maps a parameter that is not known to its draws, stacked along a first axis.
        """

        def stacked(name: str, value: Any, rank: int) -> Any:
            if (value := as_expr(value, name)).value is not None:
                return value
            draws = values(value)
            padding = (1,) * (len(shape) - self.event_ndim + rank - value.ndim)
            return draws.reshape(len(draws), *padding, *value.shape)

        return self._rebuild(stacked)

    def select(self, shape: Shape, flat_positions: Array) -> Self:
        """The distribution of the elements at these flat positions in a batch of this shape."""

        def picked(name: str, value: Any, rank: int) -> Any:
            value = as_expr(value, name) if holds_expr(value) else np.asarray(value, float)
            batch = value.shape[: max(value.ndim - rank, 0)]
            event = value.shape[len(batch) :]
            if np.prod(batch) == 1:
                return reshape(value, event) if isinstance(value, Expr) else value.reshape(event)
            rows = broadcast_positions(batch, shape).flat[flat_positions]
            index = np.add.outer(rows * int(np.prod(event)), positions(event))
            return pick(value, index) if isinstance(value, Expr) else value.take(index)

        return self._rebuild(picked)

    def check(self, name: str, data: Array) -> None:
        """Raise a ModelError if some of the data is impossible. NaN marks a missing entry."""
        data = np.asarray(data, dtype=float)
        missing = np.isnan(data).any(self._event_axes)
        for mask, reason in self._faults(data):
            mask = mask & ~missing
            if mask.any():
                at, count = element(mask), int(mask.sum())
                value = np.broadcast_to(data, mask.shape + data.shape[missing.ndim :])[at]
                extent = f" ({count} of {mask.size} values)" if mask.size > 1 else ""
                raise ModelError(
                    f"{subscript(name, at)} is {show(value)}, which {self} cannot give{extent}: "
                    f"{reason}."
                )

    def _symbolic(self) -> Any:
        return self

    def _quantile(self, p: Expr) -> Any:
        self._require_numbers("quantile", p)
        return numerical.quantile(self, np.asarray(p))

    def _mean(self) -> Any:
        self._require_univariate("mean()")
        self._require_numbers("mean")
        return numerical.mean(self)

    def _require_univariate(self, what: str) -> None:
        if self.event_ndim or not self.proper:
            raise ModelError(f"{self} has no {what}: it is not univariate and proper.")

    def _require_numbers(self, method: str, *arguments: Expr) -> None:
        if any(x.value is None for x in (*self.parameters.values(), *arguments)):
            raise ModelError(
                f"{self} has no formula for its {method}, which so cannot depend on an unknown. "
                f"After sampling, give the distribution the draws and call .{method} on that."
            )

    def _faults(self, data: Array) -> Iterator[Fault]:
        """Each way in which data can be impossible whatever the unknowns are."""
        support = self.support
        fix = "Correct the data, mark it missing with NaN, or choose another distribution"
        tests = [(np.isinf(data), "it is infinite")]
        lower, upper = as_expr(support.lower), as_expr(support.upper)
        low, high = (np.nan if x.value is None else x.value for x in (lower, upper))
        labels = support.discrete and not hasattr(self, "n")  # successes never count from 1
        if labels and lower.value is not None and not ((data < low + 1) | (data > high + 1)).any():
            tests.append((data > high, "it is one too high. If the data counts from 1, subtract 1"))
        for bound, beyond, side in (
            (lower, data < low, "below the lower"),
            (upper, data > high, "above the upper"),
        ):
            shown = "" if bound.shape else f", {bound}"
            tests.append((beyond, f"it is {side} bound of the support{shown}"))
        if support.discrete:
            tests.append((np.floor(data) < data, "it is not a whole number"))
        for test, reason in tests:
            yield np.any(test, self._event_axes), f"{reason}. {fix}"
        if support.violation:
            yield ~support.contains(data), support.violation
        yield from self._own_faults(data)
        if all(value.value is not None for value in self.parameters.values()):
            with np.errstate(all="ignore"):
                density = as_expr(self.logp(as_expr(data))).value
            if density is not None:
                yield ~np.isfinite(density), f"its log density is not finite. {fix}"

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        return iter(())

    @property
    def _event_axes(self) -> tuple[int, ...]:
        return tuple(range(-self.event_ndim, 0))

    def _rank(self, name: str) -> int:
        return self.ranks.get(name, self.event_ndim)

    def _slots(self) -> list[tuple[str, Any, int]]:
        found: list[tuple[str, Any, int]] = []

        def note(name: str, value: Any, rank: int) -> Any:
            found.append((name, value, rank))
            return value

        self._rebuild(note)
        return found

    def _rebuild(
        self, function: Callable[[str, Any, int], Any], prefix: str = "", extra: int = 0
    ) -> Self:
        """A copy with `function(name, value, rank)` in place of each parameter."""

        def visit(name: str, value: Any, rank: int) -> Any:
            if isinstance(value, Distribution):
                return value._rebuild(function, f"{name}.", rank - value.event_ndim)
            if isinstance(value, Support):
                ends = {end: getattr(value, end) for end in ("lower", "upper")}
                ends = {end: visit(f"{name}.{end}", bound, rank) for end, bound in ends.items()}
                return dataclasses.replace(value, **ends)
            if isinstance(value, list | tuple) and any(isinstance(v, Distribution) for v in value):
                return [visit(f"{name}[{i}]", item, rank) for i, item in enumerate(value)]
            return self._keep(value, function(name, value, rank)) if _is_numeric(value) else value

        result = copy.copy(self)
        for name, value in vars(self).items():
            if name not in self.settings:
                vars(result)[name] = visit(prefix + public(name), value, self._rank(name) + extra)
        return result

    def _keep(self, old: Any, new: Any) -> Any:
        """What to store for a parameter. A user's code gets known values back as plain numbers."""
        if new is old or not isinstance(new, Expr) or new.value is None:
            return new
        return old if np.isscalar(old) and new is as_expr(old) else new.value

    def _lacks(self, method: str, purpose: str) -> NoReturn:
        raise ModelError(f"{type(self).__name__} has no method {method}. {purpose} needs one.")

    def __repr__(self) -> str:
        shown = (
            str(as_expr(value)) if _is_numeric(value) else repr(value)
            for value in vars(self).values()
            if _is_numeric(value) or isinstance(value, Distribution)
        )
        return f"{type(self).__name__}({', '.join(shown)})"


def public(name: str) -> str:
    """A parameter's name. One that a method has too is stored with an underscore, as `mean_`."""
    return name[:-1] if name.endswith("_") and hasattr(Distribution, name[:-1]) else name


def show(value: Array) -> str:
    """A number or a small array, on one line."""
    text = np.array2string(value, threshold=8) if np.ndim(value) else f"{value:.15g}"
    return " ".join(text.split())


def _is_numeric(value: Any) -> bool:
    if holds_expr(value):
        return True
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value))
    if isinstance(value, bool | int | float):
        return not isinstance(value, bool)
    return hasattr(value, "__array__") and np.asarray(value).dtype.kind in "biuf"
