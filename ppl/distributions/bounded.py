"""Distributions cut off at bounds: by truncation, or by censoring."""

import warnings
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import Distribution, Fault
from ppl.distributions.discrete import Poisson
from ppl.distributions.family import NUMBER, Family, Relation, derived, guard
from ppl.distributions.real import Normal
from ppl.distributions.special import LOG_2, log_difference
from ppl.distributions.supports import Support
from ppl.distributions.variates import TINY
from ppl.distributions.wrapping import Wrapper, highest, lowest
from ppl.errors import ModelError, quiet
from ppl.graph import Array, Expr, Shape, as_expr, ops


def just_below(dist: Distribution, x: Expr) -> Expr:
    """The point y with P(X <= y) = P(X < x)."""
    if dist.support.discrete:
        return ops.ceil(x) - 1
    return ops.where(x > 0, x * (1 - 2**-52), x * (1 + 2**-52)) - TINY if dist.mixed else x


def log_mass(dist: Family, lower: Expr | None, upper: Expr | None) -> Expr:
    """log P(lower < X <= upper), from whichever tail is the smaller there."""
    if lower is None:
        return as_expr(0.0 if upper is None else dist.logcdf(upper))
    if upper is None:
        return as_expr(dist.logsf(lower))
    if type(dist) is Truncated:  # its own tails would each take three of the inner ones
        cut = dist._symbolic()
        lower = lower if (start := cut._start()) is None else ops.maximum(lower, start)
        upper = upper if cut.upper is None else ops.minimum(upper, cut.upper)
        return guard(log_mass(cut.inner, lower, upper) - cut._log_mass(), cut._valid())
    left = dist.logcdf(lower)
    from_left = log_difference(dist.logcdf(upper), left)
    return ops.where(left < -LOG_2, from_left, log_difference(dist.logsf(lower), dist.logsf(upper)))


class Bounded(Wrapper):
    """A univariate distribution with a `lower` bound, an `upper` bound, or both."""

    rules: ClassVar = {"lower": NUMBER, "upper": NUMBER}
    lower: Expr | None = None
    upper: Expr | None = None
    _advice: ClassVar[str]

    def __init__(self, dist: Distribution, *, lower: Any = None, upper: Any = None) -> None:
        bounds = {"lower": lower, "upper": upper}
        self._wrap(dist, **{name: bound for name, bound in bounds.items() if bound is not None})
        if lower is None and upper is None:
            raise ModelError(f"{type(self).__name__} needs lower=, upper=, or both.")

    def _ends(self) -> tuple[Any, Any]:
        lower, upper = self.lower, self.upper
        return -np.inf if lower is None else lower, np.inf if upper is None else upper

    def _relations(self) -> list[Relation]:
        if self.lower is None or self.upper is None:
            return []
        if isinstance(self, Truncated) and self.dist.support.discrete:
            return [(self.lower <= self.upper, "upper", "at least lower")]
        return [(self.lower < self.upper, "upper", "above lower")]

    def _faults(self, data: Array) -> Iterator[Fault]:
        lower, upper = self._ends()
        for beyond in (ops.less(data, lower), ops.less(upper, data)):
            if beyond.value is not None:
                yield beyond.value != 0, f"it is beyond its {self._advice}"
        yield from super()._faults(data)


class Truncated(Bounded):
    """`dist`, given that its value lies from `lower` to `upper` inclusive."""

    _advice = "truncation bound. Correct the data, or widen the bound"

    def __init__(self, dist: Distribution, *, lower: Any = None, upper: Any = None) -> None:
        super().__init__(dist, lower=lower, upper=upper)
        mass = self._log_mass().value
        if mass is not None and not np.all(mass > -np.inf):
            raise ModelError(f"{self} has no probability between its bounds. Widen them.")

    @derived
    def support(self) -> Support:
        inner, (lower, upper) = self.dist.support, self._ends()
        if inner.discrete:
            lower, upper = np.ceil(lower), np.floor(upper)
        return Support(highest(lower, inner.lower), lowest(upper, inner.upper), inner.discrete)

    def _start(self) -> Expr | None:
        return None if self.lower is None else just_below(self.dist, self.lower)

    def _log_mass(self) -> Expr:
        return log_mass(self.inner, self._start(), self.upper) if self.proper else as_expr(0.0)

    def _valid(self) -> list[Expr]:
        return [*super()._valid(), self._log_mass() > -np.inf]

    def _logp(self, x: Expr) -> Expr:
        return ops.subtract(self.inner.logp(x), self._log_mass())

    def _tail(self, x: Expr, upper: bool) -> Expr:
        ends = (x, self.upper) if upper else (self._start(), x)
        return log_mass(self.inner, *ends) - self._log_mass()

    def _mean(self) -> Any:
        dist, (lower, upper) = self.dist, self._ends()
        if type(dist) is Poisson:  # k P(k) is rate P(k - 1)
            below = log_mass(dist, just_below(dist, as_expr(lower - 1)), as_expr(upper - 1))
            return dist.rate * ops.exp(below - self._log_mass())
        if type(dist) is Normal and any(p.value is None for p in self.parameters.values()):
            at_lower, at_upper = ops.exp(self.logp(lower)), ops.exp(self.logp(upper))
            return dist.loc + ops.square(dist.scale) * (at_lower - at_upper)
        return super()._mean()

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        """By rejection, and by inversion for the elements where that keeps failing."""
        lower, upper = (np.broadcast_to(end, shape).ravel() for end in self._ends())
        x = np.array(self.inner.sample(rng, shape), float).ravel()
        left = np.flatnonzero((x < lower) | (x > upper))
        for _ in range(100):
            if not left.size:
                return x.reshape(shape)
            x[left] = again = self.inner.select(shape, left).sample(rng, left.shape)
            left = left[(again < lower[left]) | (again > upper[left])]
        rest = self.select(shape, left)
        if np.any(rest.logcdf(np.inf) != 0):
            raise ValueError("it has no probability between its bounds")
        x[left] = rest.quantile(rng.random(left.size))
        return x.reshape(shape)

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        return self.dist._own_faults(data)


class Censored(Bounded):
    """`dist`, with a value beyond `lower` or `upper` recorded as that bound."""

    mixed: Any = derived(lambda self: not self.dist.support.discrete)
    _advice = "censoring bound. Record a censored value as the bound itself"

    def __init__(self, dist: Distribution, *, lower: Any = None, upper: Any = None) -> None:
        super().__init__(dist, lower=lower, upper=upper)
        for name in self.rules:
            if dist.support.discrete and (bound := getattr(self, name)) is not None:
                self._require(bound == ops.floor(bound), name, f"a whole number for {dist}")

    @derived
    def support(self) -> Support:
        inner, (lower, upper) = self.dist.support, self._ends()
        least, most = (lowest(highest(end, lower), upper) for end in (inner.lower, inner.upper))
        return Support(least, most, inner.discrete)

    def _logp(self, x: Expr) -> Expr:
        value = self.inner.logp(x)
        if self.lower is not None:
            value = ops.where(x == self.lower, self.inner.logcdf(self.lower), value)
        if self.upper is not None:
            beyond = self.inner.logsf(just_below(self.dist, self.upper))
            value = ops.where(x == self.upper, beyond, value)
        return as_expr(value)

    def _mean(self) -> Any:
        dist, (lower, upper) = self.dist, map(as_expr, self._ends())
        if type(dist) is not Normal:
            return super()._mean()
        below, above = ops.exp(dist.logcdf(lower)), ops.exp(dist.logsf(upper))
        at_lower, at_upper = ops.exp(dist.logp(lower)), ops.exp(dist.logp(upper))
        inside = dist.loc * ops.exp(log_mass(dist, lower, upper))
        inside += ops.square(dist.scale) * (at_lower - at_upper)
        # An infinite bound has no mass, and must not make the mean or its slopes NaN.
        low, high = (ops.where(abs(end) < np.inf, end, 0) for end in (lower, upper))
        return below * low + inside + above * high

    def _quantile(self, p: Any) -> Any:
        return np.clip(self.dist.quantile(p), self.lower, self.upper)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.asarray(np.clip(self.inner.sample(rng, shape), *self._ends()))

    def check(self, name: str, data: Array) -> None:
        super().check(name, data)
        lower, upper = self._ends()
        x = as_expr(data)
        censored = ((x == lower) | (x == upper) | (x != x)).value
        if censored is not None and censored.all() and not (np.isnan(data).all() or quiet.get()):
            warnings.warn(
                f"Every value of {name} is censored. A value counts as censored when it equals its "
                "bound, so give the others an infinite one: upper=np.where(event, np.inf, time).",
                stacklevel=2,
            )

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        (lower, upper), inner = self._ends(), self.dist.support
        at_lower = ops.equal(data, lower) & ops.less(inner.lower, lower)
        at_upper = ops.equal(data, upper) & ops.less(upper, inner.upper)
        if (censored := (at_lower | at_upper).value) is not None:
            yield from ((mask & (censored == 0), why) for mask, why in self.dist._own_faults(data))
