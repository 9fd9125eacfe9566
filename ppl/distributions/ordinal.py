"""Ordered categories, as the place of a noisy score among some cutpoints."""

from typing import Any, ClassVar

import numpy as np

from ppl.distributions.discrete import choose
from ppl.distributions.family import FINITE, Family, Rule, derived
from ppl.distributions.real import Located, Logistic, Normal
from ppl.distributions.special import log1mexp, log_difference
from ppl.distributions.supports import Support, every
from ppl.distributions.variates import Draw
from ppl.graph import Expr, as_expr, ops
from ppl.graph.functions.reductions import plain

INCREASING = Rule("increasing", lambda c: [every(ops.less_equal(c[..., :-1], c[..., 1:]))], False)


class Ordinal(Family):
    """How many of the `cutpoints` lie below `eta` plus noise. One at infinity is never passed."""

    rules: ClassVar = {"eta": FINITE, "cutpoints": INCREASING}
    ranks: ClassVar = {"cutpoints": 1}
    noise: ClassVar[Located]
    eta: Expr
    cutpoints: Expr
    support: Any = derived(lambda self: Support(0.0, self.cutpoints.shape[-1], discrete=True))

    def __init__(self, eta: Any, cutpoints: Any) -> None:
        self._set(eta=eta, cutpoints=cutpoints)

    @property
    def p(self) -> Any:
        """The probability of each category, along a new last axis."""
        labels = np.arange(self.support.upper + 1).reshape(-1, *[1] * len(self.shape))
        return plain(ops.exp(np.moveaxis(self.logp(as_expr(labels)), 0, -1)))

    def _ends(self) -> tuple[Expr, Expr]:
        """Of each category."""
        end = np.full((*self.cutpoints.shape[:-1], 1), np.inf)
        lower = as_expr(np.concatenate([-end, self.cutpoints], axis=-1))
        return lower, as_expr(np.concatenate([self.cutpoints, end], axis=-1))

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return self.noise._tail(choose(self.cutpoints, x) - self.eta, upper)

    def _mean(self) -> Any:
        return ops.exp(self.noise._tail(self.cutpoints - self.eta[..., None], True)).sum(-1)

    def _draw(self, draw: Draw) -> Any:
        latent = self.noise.map(np.asarray)._draw(draw) + self.eta
        return (self.cutpoints < latent[..., None]).sum(-1)


class OrderedLogistic(Ordinal):
    """How many of the increasing `cutpoints` lie below `eta` plus standard logistic noise."""

    noise = Logistic(0, 1)

    def _logp(self, x: Expr) -> Expr:
        # expit(b) - expit(a) = expit(b) expit(-a) (1 - exp(a - b)), which does not cancel.
        a, b = self._ends()
        sides = ops.softplus(choose(a, x) - self.eta) + ops.softplus(self.eta - choose(b, x))
        return choose(ops.where(a == b, -np.inf, log1mexp(a - b)), x) - sides


class OrderedProbit(Ordinal):
    """How many of the increasing `cutpoints` lie below `eta` plus standard normal noise."""

    noise = Normal(0, 1)

    def _logp(self, x: Expr) -> Expr:
        a, b = (choose(ends, x) - self.eta for ends in self._ends())
        mirror = a + b > 0  # so that both ends are in the lower tail, which does not round to 1
        lower, upper = ops.where(mirror, -b, a), ops.where(mirror, -a, b)
        return log_difference(ops.log_ndtr(upper), ops.log_ndtr(lower))
