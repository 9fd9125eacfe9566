"""Continuous distributions on an interval, or on the circle."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from ppl.distributions.base import Fault
from ppl.distributions.family import (
    ABOVE_ZERO,
    FINITE,
    INSIDE_UNIT,
    NOT_NEGATIVE,
    Family,
    Relation,
    derived,
)
from ppl.distributions.positive import on_edge
from ppl.distributions.special import (
    LOG_2,
    NEGLIGIBLE,
    log1mexp,
    log_beta_tail,
    log_integral,
    log_sum,
)
from ppl.distributions.supports import UNIT, Support
from ppl.distributions.variates import ALMOST_ONE, Draw, Primitive
from ppl.errors import ModelError
from ppl.graph import Array, Expr, Shape, broadcast, ops
from ppl.graph.expr import common_shape


class Uniform(Family):
    """Uniform between `lower` and `upper`."""

    rules: ClassVar = {"lower": FINITE, "upper": FINITE}
    lower: Expr
    upper: Expr
    support: Any = derived(lambda self: Support(self.lower, self.upper))

    def __init__(self, lower: Any, upper: Any) -> None:
        self._set(lower=lower, upper=upper)

    def _relations(self) -> list[Relation]:
        return [(self.lower < self.upper, "upper", "above lower")]

    def _logp(self, x: Expr) -> Expr:
        return broadcast(-ops.log(self.upper - self.lower), common_shape(x.shape, self.shape))

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return ops.log(self.upper - x if upper else x - self.lower) + self._logp(x)

    def _mean(self) -> Any:
        return 0.5 * (self.lower + self.upper)

    def _quantile(self, p: Any) -> Any:
        return p * (self.upper - self.lower) + self.lower

    def _draw(self, draw: Draw) -> Any:
        return draw(Primitive.UNIFORM) * (self.upper - self.lower) + self.lower


class Beta(Family):
    """Density proportional to x^(alpha - 1) (1 - x)^(beta - 1).

    It can also be given by its `mean`, and its `concentration` alpha + beta.
    """

    rules: ClassVar = {"mean_": INSIDE_UNIT} | dict.fromkeys(
        ("alpha", "beta", "concentration"), ABOVE_ZERO
    )
    support = UNIT
    mean_: Expr | None = None
    alpha: Any = derived(lambda self: self.mean_ * self.concentration)
    beta: Any = derived(lambda self: (1 - self.mean_) * self.concentration)

    def __init__(
        self, alpha: Any = None, beta: Any = None, *, mean: Any = None, concentration: Any = None
    ) -> None:
        forms = {"alpha": alpha, "beta": beta, "mean_": mean, "concentration": concentration}
        given = {name: value for name, value in forms.items() if value is not None}
        if set(given) not in ({"alpha", "beta"}, {"mean_", "concentration"}):
            raise ModelError("Beta needs either alpha and beta, or mean= and concentration=.")
        self._set(**given)

    def _logp(self, x: Expr) -> Expr:
        a, b = self.alpha, self.beta
        return ops.times(a - 1, ops.log(x)) + ops.times(b - 1, ops.log1p(-x)) - ops.betaln(a, b)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return log_beta_tail(self.alpha, self.beta, ops.log(x) - ops.log1p(-x), upper)

    def _mean(self) -> Any:
        return self.alpha / (self.alpha + self.beta) if self.mean_ is None else self.mean_

    def _draw(self, draw: Draw) -> Any:
        return draw(Primitive.BETA, self.alpha, self.beta)

    def over_draws(self, values: Callable[[Expr], Array], shape: Shape) -> Self:
        """A mean from a large logit has been rounded to 1."""

        def inside(node: Expr) -> Array:
            return np.minimum(values(node), ALMOST_ONE) if node is self.mean_ else values(node)

        return super().over_draws(inside, shape)

    def _own_faults(self, data: Array) -> Iterator[Fault]:
        yield from on_edge(data, 0, self.alpha)
        yield from on_edge(data, 1, self.beta)


class VonMises(Family):
    """Angles from -π to π, with density proportional to exp(kappa cos(x - loc)).

    `loc` may be any angle. `mean()` is the mean direction.
    """

    rules: ClassVar = {"loc": FINITE, "kappa": NOT_NEGATIVE}
    support = Support(-np.pi, np.pi)
    loc: Expr
    kappa: Expr

    def __init__(self, loc: Any, kappa: Any) -> None:
        self._set(loc=loc, kappa=kappa)

    def _at(self, angle: Expr) -> Expr:
        height = -2 * self.kappa * ops.square(ops.sin(0.5 * angle))
        return height - ops.log(2 * np.pi * ops.i0e(self.kappa))

    def _logp(self, x: Expr) -> Expr:
        return self._at(x - self.loc)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        below, above = self._arc(-np.pi, x), self._arc(x, np.pi)
        wanted, other = (above, below) if upper else (below, above)
        return ops.where(other < -LOG_2, log1mexp(other), wanted)

    def _arc(self, start: Any, end: Any) -> Expr:
        """The log mass between two angles, summed over the flanks of the density's peaks."""
        loc, parts = self._mean(), []
        for peak, side in ((loc, -1), (loc, 1), (loc - 2 * np.pi, 1), (loc + 2 * np.pi, -1)):
            near, far = (side * (angle - peak) for angle in (start, end)[::side])
            near = ops.maximum(near, 0)
            faded = ops.arccos(ops.maximum(ops.cos(near) - NEGLIGIBLE / self.kappa, -1))
            parts.append(log_integral(self._at, near, ops.minimum(far, ops.fixed(faded))))
        return log_sum(parts)

    def _mean(self) -> Any:
        return self.loc - 2 * np.pi * ops.rint(self.loc / (2 * np.pi))

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        angle = rng.vonmises(0, self.kappa, shape) + self.loc
        return np.asarray((angle + np.pi) % (2 * np.pi) - np.pi)

    def _faults(self, data: Array) -> Iterator[Fault]:
        advice = "Give radians, wrapped to that range by np.angle(np.exp(1j * x))"
        yield abs(data) > np.pi, f"it is not between -π and π. {advice}"
        yield from super()._faults(data)
