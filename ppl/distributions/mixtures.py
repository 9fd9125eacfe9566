"""Distributions that draw from one of several others."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import Distribution, Fault
from ppl.distributions.bounded import just_below, log_mass
from ppl.distributions.discrete import FEW, category
from ppl.distributions.family import FINITE, PROBABILITY, WEIGHTS, Family, derived
from ppl.distributions.special import log_sum
from ppl.distributions.supports import Support, every
from ppl.distributions.wrapping import Wrapper, guarded, highest, lowest
from ppl.errors import ModelError
from ppl.graph import Array, Expr, Shape, as_expr, broadcast, logsumexp, ops, pick, positions
from ppl.graph.expr import common_shape
from ppl.graph.functions.reductions import slices


class PointMass(Family):
    """Always `value`. In a Mixture with densities, it alone accounts for that value."""

    rules: ClassVar = {"value": FINITE}
    value: Expr
    mixed: Any = derived(lambda self: bool(np.any(np.asarray(self.value) % 1)))
    support: Any = derived(lambda self: Support(self.value, self.value, not self.mixed))

    def __init__(self, value: Any) -> None:
        self._set(value=value)
        if self.value.value is None:
            raise ModelError(
                f"PointMass's value, {self.value}, depends on an unknown. Give a number or data, "
                "or a narrow Normal in its place."
            )

    def _logp(self, x: Expr) -> Expr:
        return broadcast(0.0, common_shape(x.shape, self.shape))

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return self._logp(x)  # the ends of the support settle every x

    def _mean(self) -> Any:
        return self.value

    def _quantile(self, p: Any) -> Any:
        return self.value

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.full(shape, self.value)


class Mixture(Family):
    """A draw from component k with probability `weights[..., k]`.

    The components are a list of distributions, or one whose last batch axis runs over them.
    """

    rules: ClassVar = {"weights": WEIGHTS}
    weights: Expr
    dist: Distribution | list[Distribution]
    event_ndim: Any = derived(lambda self: self._given()[0].event_ndim)
    mixed: Any = derived(lambda self: bool(self._points()) and not self.support.discrete)

    def __init__(self, weights: Any, dist: Distribution | Sequence[Distribution]) -> None:
        self.dist = list(dist) if isinstance(dist, Sequence) else dist
        given = self._given()
        if not given or not all(isinstance(d, Distribution) for d in given):
            raise ModelError(f"Mixture needs a distribution or a list of them, not {dist}.")
        others = [d for d in given if not isinstance(d, PointMass)]
        kinds = {(d.support.discrete, d.event_ndim, type(d.support)) for d in others}
        discrete = any(d.support.discrete for d in others)
        kinds |= {(discrete and not point.mixed, 0, Support) for point in self._points()}
        if len(kinds) > 1:
            raise ModelError(
                f"The components {given} must be all discrete or all continuous, with values of "
                "one kind. Only a PointMass mixes with a density."
            )
        if any(d.mixed or not d.proper for d in others):
            raise ModelError(
                f"The components {given} must be proper, and have no point mass in a continuous "
                "support. Apply Censored or ZeroInflated to the whole Mixture."
            )
        self._set(weights=weights)

    def _given(self) -> list[Distribution]:
        return self.dist if isinstance(self.dist, list) else [self.dist]

    def _points(self) -> list[PointMass]:
        return [d for d in self._given() if isinstance(d, PointMass)]

    def _rank(self, name: str) -> int:
        return 1 if name == "weights" else int(self.event_ndim) + (not isinstance(self.dist, list))

    def _event_shape(self) -> Shape:
        return common_shape(*(d.shape[len(d.shape) - self.event_ndim :] for d in self._given()))

    @property
    def shape(self) -> Shape:
        batches = [d.shape[: len(d.shape) - self.event_ndim] for d in self._given()]
        count = (len(batches),) if isinstance(self.dist, list) else batches[0][-1:]
        if count != self.weights.shape[-1:]:
            raise ModelError(
                f"Mixture has {self.weights.shape[-1]} weights but {count[0] if count else 1} "
                "components. Pass a list, or put the components along the last batch axis."
            )
        batches = batches if isinstance(self.dist, list) else [batches[0][:-1]]
        return common_shape(self.weights.shape[:-1], *batches) + self._event_shape()

    @property
    def components(self) -> list[Distribution]:
        """The components, one by one."""
        if isinstance(self.dist, list):
            return self.dist
        return [_component(self.dist, k) for k in range(self.weights.shape[-1])]

    @derived
    def support(self) -> Support:
        supports = [d.support for d in self._given()]
        if not isinstance(self.dist, list) and np.ndim(supports[0].lower + supports[0].upper):
            supports = [d.support for d in self.components]
        if not supports[0].elementwise:
            return supports[0]
        lower, upper = [s.lower for s in supports], [s.upper for s in supports]
        discrete = all(s.discrete for s in supports)
        return Support(reduce(lowest, lower), reduce(highest, upper), discrete)

    def _conditions(self, x: Expr) -> list[Expr]:
        return []  # each component has its own

    def _valid(self) -> list[Expr]:
        tests = [test for d in self._given() for test in guarded(d)._valid()]
        if not isinstance(self.dist, list):
            tests = [every(test) if test.ndim else test for test in tests]
        return super()._valid() + tests

    def _averaged(self, method: str, x: Expr) -> Expr:
        if isinstance(self.dist, list) or self.weights.shape[-1] <= FEW:
            pairs = zip(slices(self.weights, -1), self.components, strict=True)
            return log_sum([ops.log(w) + getattr(guarded(d), method)(x) for w, d in pairs])
        terms = getattr(guarded(self.dist), method)(np.expand_dims(x, -1 - self.event_ndim))
        return as_expr(logsumexp(ops.log(self.weights) + terms))

    def _logp(self, x: Expr) -> Expr:
        if not (self.mixed and isinstance(self.dist, list)):
            return self._averaged("logp", x)
        at_point = reduce(ops.logical_or, (x == point.value for point in self._points()))
        masses: list[Expr] = []
        densities: list[Expr] = []
        for weight, dist in zip(slices(self.weights, -1), self.dist, strict=True):
            terms = masses if isinstance(dist, PointMass) else densities
            terms.append(ops.log(weight) + guarded(dist).logp(x))
        return ops.where(at_point, log_sum(masses), log_sum(densities or masses))

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return self._averaged("logsf" if upper else "logcdf", x)

    def _mean(self) -> Any:
        pairs = zip(slices(self.weights, -1), self.components, strict=True)
        return sum(ops.times(w[(..., *[None] * self.event_ndim)], d.mean()) for w, d in pairs)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        batch, event = shape[: len(shape) - self.event_ndim], self._event_shape()
        labels = category(np.asarray(self.weights), rng.random(batch))
        if not isinstance(self.dist, list):
            count = self.weights.shape[-1]
            chosen = self.dist.select((*batch, count), positions(batch) * count + labels)
            return np.asarray(chosen.sample(rng, shape))
        x = np.empty((labels.size, *event))
        for k, dist in enumerate(self.dist):
            rows = np.flatnonzero(labels == k)
            x[rows] = dist.select(batch, rows).sample(rng, (rows.size, *event))
        return x.reshape(shape)

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        def impossible(dist: Distribution, data: Array) -> Any:
            return reduce(np.logical_or, (mask for mask, _ in dist._faults(data)))

        if isinstance(self.dist, list):
            mask = reduce(np.logical_and, (impossible(d, data) for d in self.dist))
        else:
            mask = impossible(self.dist, np.expand_dims(data, -1 - self.event_ndim)).all(-1)
        yield mask, "no component has a finite density there. Correct the data, or add a component"


def _component(dist: Distribution, k: int) -> Distribution:
    """Entry k along the last batch axis. Each parameter keeps its own, smaller, shape."""

    def entry(name: str, value: Any, rank: int) -> Expr:
        x = as_expr(value)
        axis = x.ndim - rank - 1
        return x if axis < 0 else pick(x, positions(x.shape).take(k, axis, mode="clip"))

    return dist._rebuild(entry)


class ZeroInflated(Wrapper):
    """Zero with probability `p_zero`, and otherwise a draw from `dist`, which may be zero too."""

    rules: ClassVar = {"p_zero": PROBABILITY}
    p_zero: Expr
    mixed: Any = derived(lambda self: not self.dist.support.discrete)

    def __init__(self, dist: Distribution, p_zero: Any) -> None:
        self._wrap(dist, p_zero=p_zero)

    @derived
    def support(self) -> Support:
        inner = self.dist.support
        return Support(lowest(inner.lower, 0), highest(inner.upper, 0), inner.discrete)

    def _logp(self, x: Expr) -> Expr:
        zero, rest, origin = ops.log(self.p_zero), ops.log1p(-self.p_zero), as_expr(0.0)
        if self.dist.support.discrete:
            zero = ops.logaddexp(zero, rest + self.inner.logp(origin))
        elif self.dist.mixed:
            mass = log_mass(self.inner, just_below(self.dist, origin), origin)
            zero = ops.logaddexp(zero, rest + mass)
        return ops.where(x == 0, zero, rest + self.inner.logp(x))

    def _tail(self, x: Expr, upper: bool) -> Expr:
        zero = ops.where(x < 0 if upper else x >= 0, ops.log(self.p_zero), -np.inf)
        tail = self.inner.logsf(x) if upper else self.inner.logcdf(x)
        return ops.logaddexp(zero, ops.log1p(-self.p_zero) + tail)

    def _mean(self) -> Any:
        return ops.times(1 - self.p_zero, self.dist.mean())

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        return np.where(rng.random(shape) < self.p_zero, 0, self.inner.sample(rng, shape))

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        return ((mask & (data != 0), why) for mask, why in self.dist._faults(data))
