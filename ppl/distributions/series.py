"""Gaussian series, with time along the last axis."""

import copy
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.base import Distribution
from ppl.distributions.family import ABOVE_ZERO, FINITE, Family, derived
from ppl.distributions.multivariate import MvNormal
from ppl.distributions.real import Flat, Normal
from ppl.distributions.special import LOG_ROOT_2PI
from ppl.distributions.wrapping import guarded
from ppl.errors import ModelError
from ppl.graph import (
    Array,
    Expr,
    Shape,
    add_all,
    as_expr,
    broadcast,
    gradient,
    ops,
    substitute,
    variable,
)
from ppl.graph.expr import common_shape


class AR(Family):
    """x[t] - loc = Σ coefficients[j] (x[t - 1 - j] - loc) + Normal(0, scale).

    The p lags lie along the last axis of `coefficients`. `loc` and `scale` broadcast against the
    series, so they may change with time. `start` is the distribution of the first value, or of the
    first p. Without one, the series is stationary.
    """

    rules: ClassVar = {"coefficients": FINITE, "scale": ABOVE_ZERO, "loc": FINITE}
    event_ndim = 1
    any_length = True
    coefficients: Expr
    scale: Expr
    loc: Expr
    start: Distribution | None = None
    past: Expr | None = None  # in a forecast, the p values before the first, less their loc
    proper: Any = derived(lambda self: self.start is None or self.start.proper)

    def __init__(
        self, coefficients: Any, scale: Any, loc: Any = 0, start: Distribution | None = None
    ) -> None:
        self._set(**self._along_last_axis(coefficients=coefficients, scale=scale, loc=loc))
        if start is not None:
            self._start_from(start)
        for test in self._stationary():
            self._require(
                test, "coefficients", "those of a stationary series, unless it has a start="
            )

    @property
    def order(self) -> int:
        """The number of lags."""
        return self.coefficients.shape[-1]

    def _start_from(self, start: Any) -> None:
        family = type(self).__name__
        if not isinstance(start, Distribution):
            raise ModelError(
                f"{family}'s start is the distribution of the first value, not {start!r:.60}. To "
                "step away from a known value c, give start=ppl.Normal(c, scale)."
            )
        support = start.support
        if support.bounded or support.discrete or start.mixed or not support.elementwise:
            raise ModelError(
                f"{family}'s start must have a density on the whole real line, as ppl.Normal has. "
                f"{start} does not."
            )
        lengths = ((), (self.order,)) if start.event_ndim else ((), (1,), (self.order,))
        if start.event_ndim > (self.order > 1) or (
            self.order > 1 and start.shape[-1:] not in lengths
        ):
            raise ModelError(
                f"{family}'s start covers the first {self.order} of each series' values, but "
                f"{start} has shape {start.shape}. Give a univariate one, such as ppl.Normal(0, 1)."
            )
        self.start = start
        _ = self.shape  # raises if it does not broadcast

    def marginal(self, known: Array) -> Distribution | None:
        """The distribution of the `known` entries, if they are the start of the series."""
        count = int(known.sum())
        return self._during(slice(count)) if known[:count].all() and count > self.order else None

    def given(self, x: Expr, known: Array) -> Distribution:
        """The forecast of the other entries of x, from the start of the series that is `known`."""
        count = int(known.sum())
        if count < self.order or not known[:count].all():
            raise ModelError(
                f"{self} can be continued only at its end, and from {self.order} or more values. "
                "Fit it with every time in place, and with NaN for outcomes that are missing."
            )
        forecast = self._during(slice(count, None))
        forecast.start, forecast.past = None, (x - self.loc)[..., count - self.order : count]
        return forecast

    def leave_one_out(self, x: Expr) -> Expr | None:
        """The log density of each entry given the others, if the start is normal or flat."""
        if not isinstance(self.start, Normal | MvNormal | Flat | None):
            return None
        at = variable(("series",), common_shape(x.shape, self.shape))
        [slope] = gradient(self._logp(at).sum(), [at])
        # Entries over p apart do not interact, so p + 1 products give the precision's diagonal.
        combs = (np.arange(x.shape[-1]) % (self.order + 1) == k for k in range(self.order + 1))
        precision = add_all(-gradient((slope * comb).sum(), [at])[0] * comb for comb in combs)
        density = normal_logp(slope / precision, precision**-0.5)
        return substitute([density], {at: broadcast(x, at.shape)})[0]

    def _during(self, times: slice) -> "AR":
        part = copy.copy(self)
        vars(part).update(
            {k: _at(v, times) for k, v in vars(self).items() if k in ("loc", "scale")}
        )
        return part

    def _rank(self, name: str) -> int:
        return int(name != "start" or self.order > 1)

    def _event_shape(self) -> Shape:
        return common_shape(self.scale.shape[-1:], self.loc.shape[-1:])

    def _predictors(self) -> list[tuple[Any, Any]]:
        """For 0 to p earlier values of a stationary series, their weights in the best prediction.

        Each comes with its error variance, in units of scale². This is Durbin's recursion run
        backwards, and a variance is positive if the partial autocorrelations lie in (-1, 1).
        """
        weights = self.coefficients
        variance: Any = 1.0
        found = [(weights, variance)]
        for _ in range(self.order):
            partial, rest = weights[..., -1:], weights[..., :-1]
            unexplained = (1 - partial) * (1 + partial)
            weights = (rest + partial * rest[..., ::-1]) / unexplained
            variance = variance / unexplained[..., 0]
            found.append((weights, variance))
        return found[::-1]

    def _stationary(self) -> list[Any]:
        if self.start is not None or self.past is not None:
            return []
        return [abs(weights[..., -1]) < 1 for weights, _ in self._predictors()[1:]]

    def _valid(self) -> list[Expr]:
        tests = [*super()._valid(), *self._stationary()]
        for test in guarded(self.start)._valid() if self.start else ():
            by_lag = self.order > 1 and not self.start.event_ndim and test.ndim  # type: ignore[union-attr]
            tests.append(test.all(-1) if by_lag else test)
        return tests

    def _logp(self, x: Expr) -> Expr:
        p, centred = self.order, x - self.loc
        if self.past is not None:
            return normal_logp(self._innovations(self._after_past(centred)), self.scale).sum(-1)
        self._require_length(x.shape[-1], p + 1)
        value = normal_logp(self._innovations(centred), _at(self.scale, slice(p, None))).sum(-1)
        if self.start is not None:
            first = guarded(self.start).logp(x[..., 0] if p == 1 else x[..., :p])
            return value + as_expr(first if p == 1 or self.start.event_ndim else first.sum(-1))
        for t, (weights, variance) in enumerate(self._predictors()[:p]):
            error = centred[..., t] - (weights[..., ::-1] * centred[..., :t]).sum(-1)
            value += normal_logp(error, _at(self.scale, t) * ops.sqrt(variance))
        return value

    def _innovations(self, centred: Expr) -> Expr:
        p, n = self.order, centred.shape[-1]
        errors = centred[..., p:]
        for j in range(p):
            errors -= self.coefficients[..., j : j + 1] * centred[..., p - 1 - j : n - 1 - j]
        return errors

    def _after_past(self, x: Any) -> Any:
        batch = common_shape(x.shape[:-1], self.shape[:-1])
        parts = [
            np.broadcast_to(part, (*batch, part.shape[-1]))
            for part in (self.past, x)
            if part is not None
        ]
        return np.concatenate(parts, axis=-1)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        p = self.order
        x = rng.standard_normal(shape) * np.asarray(self.scale)  # the innovations, to begin with
        if self.past is not None:
            return np.asarray(self._continued(self._after_past(x))[..., p:] + self.loc)
        self._require_length(shape[-1], p + 1)
        if self.start is None:
            for t, (weights, variance) in enumerate(self._predictors()[:p]):
                x[..., t] = x[..., t] * np.sqrt(variance) + np.vecdot(
                    weights[..., ::-1], x[..., :t]
                )
        else:
            first = self.start.sample(rng, shape[:-1] if p == 1 else (*shape[:-1], p))
            x[..., :p] = np.reshape(first, x[..., :p].shape) - _at(self.loc, slice(p))
        return np.asarray(self._continued(x) + self.loc)

    def _continued(self, x: Array) -> Array:
        """The series, from its first p values followed by its innovations."""
        p, weights = self.order, np.asarray(self.coefficients)[..., ::-1]
        for t in range(p, x.shape[-1]):
            x[..., t] += np.vecdot(weights, x[..., t - p : t])
        return x


def normal_logp(error: Expr, scale: Expr) -> Expr:
    return -0.5 * ops.square(error * (1 / scale)) - (ops.log(scale) + LOG_ROOT_2PI)


def _at(parameter: Any, times: int | slice) -> Any:
    """A parameter at these times. One that does not change with time stays as small as it is."""
    if parameter.shape[-1] > 1:
        return parameter[..., times]
    return parameter if isinstance(times, slice) else parameter[..., 0]


class RandomWalk(AR):
    """x[t] = x[t - 1] + Normal(0, scale), where `scale` broadcasts against the series.

    `start` is the distribution of the first value. Without one that is flat, and so improper.
    """

    coefficients = broadcast(1.0, (1,))
    loc = broadcast(0.0, (1,))

    def __init__(self, scale: Any, start: Distribution | None = None) -> None:
        self._set(**self._along_last_axis(scale=scale))
        self._start_from(Flat() if start is None else start)

    def _continued(self, x: Array) -> Array:
        return x.cumsum(-1)
