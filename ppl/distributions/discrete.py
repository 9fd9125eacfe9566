"""Distributions on the integers."""

from typing import Any, ClassVar

import numpy as np

from ppl.distributions.family import (
    ABOVE_ZERO,
    COUNT,
    NOT_NEGATIVE,
    NUMBER,
    PROBABILITY,
    WEIGHTS,
    WHOLE,
    Family,
    Relation,
    derived,
)
from ppl.distributions.special import (
    log1mexp,
    log_beta_tail,
    log_choose,
    log_gamma_tail,
    log_rising,
    log_sum,
)
from ppl.distributions.supports import COUNTS, Support
from ppl.distributions.variates import Draw, Primitive
from ppl.errors import ModelError
from ppl.graph import (
    Expr,
    as_expr,
    broadcast,
    logsumexp,
    ops,
    positions,
    softmax,
    take,
)
from ppl.graph.expr import common_shape
from ppl.graph.functions.reductions import slices

FEW = 8  # so many categories or components are written out one by one, to join the loop over rows


class Trials(Family):
    """A family with a chance of success `p`, which may be given as `logits`."""

    rules: ClassVar = {"n": COUNT, "p": PROBABILITY, "logits": NUMBER}
    logits: Expr | None = None
    p: Any = derived(lambda self: 1 / (1 + np.exp(-self.logits)))

    def _log_chances(self) -> tuple[Expr, Expr]:
        """Of success, and of failure."""
        if self.logits is None:
            return ops.log(self.p), ops.log1p(-self.p)
        return -ops.softplus(-self.logits), -ops.softplus(self.logits)


class Bernoulli(Trials):
    """1 with probability `p`, or expit(logits), and otherwise 0."""

    support = Support(0.0, 1.0, discrete=True)

    def __init__(self, p: Any = None, *, logits: Any = None) -> None:
        self._set(**self._either(p=p, logits=logits))

    def _logp(self, x: Expr) -> Expr:
        if self.logits is not None or self.p.op is ops.expit:
            logits = self.p.args[0] if self.logits is None else self.logits
            return -ops.softplus((1 - 2 * x) * logits)
        if self.p.op is ops.ndtr:
            return ops.log_ndtr((2 * x - 1) * self.p.args[0])
        success, failure = self._log_chances()
        return ops.times(x, success) + ops.times(1 - x, failure)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return self._log_chances()[0 if upper else 1]

    def _mean(self) -> Any:
        return self.p

    def _draw(self, draw: Draw) -> Any:
        return draw(Primitive.UNIFORM) < self.p


class Binomial(Trials):
    """The successes in `n` trials, each with probability `p` or expit(logits)."""

    n: Expr
    support: Any = derived(lambda self: Support(0.0, self.n, discrete=True))

    def __init__(self, n: Any, p: Any = None, *, logits: Any = None) -> None:
        self._set(n=n, **self._either(p=p, logits=logits))

    def _logp(self, x: Expr) -> Expr:
        success, failure = self._log_chances()
        return ops.times(x, success) + ops.times(self.n - x, failure) + log_choose(self.n, x)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        success, failure = self._log_chances()
        return log_beta_tail(x + 1, self.n - x, success - failure, not upper)

    def _mean(self) -> Any:
        return self.n * self.p

    def _draw(self, draw: Draw) -> Any:
        return draw(Primitive.BINOMIAL, self.n, self.p)


class Poisson(Family):
    """Poisson with mean `rate`, or exp(log_rate)."""

    rules: ClassVar = {"rate": NOT_NEGATIVE, "log_rate": NUMBER}
    support = COUNTS
    rate: Any = derived(lambda self: np.exp(self.log_rate))

    def __init__(self, rate: Any = None, *, log_rate: Any = None) -> None:
        self._set(**self._either(rate=rate, log_rate=log_rate))

    def _logp(self, x: Expr) -> Expr:
        return ops.times(x, ops.log(self.rate)) - as_expr(self.rate) - ops.gammaln(x + 1)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return log_gamma_tail(x + 1, ops.log(self.rate), not upper)

    def _mean(self) -> Any:
        return self.rate

    def _draw(self, draw: Draw) -> Any:
        return draw(Primitive.POISSON, self.rate)


class NegativeBinomial(Family):
    """Counts with this mean, and variance mean + mean² / concentration."""

    rules: ClassVar = {"mean_": NOT_NEGATIVE, "concentration": ABOVE_ZERO}
    support = COUNTS
    mean_: Expr
    concentration: Expr

    def __init__(self, *, mean: Any, concentration: Any) -> None:
        self._set(mean_=mean, concentration=concentration)

    def _logp(self, x: Expr) -> Expr:
        r = self.concentration
        by_mean = ops.times(x, ops.log(self.mean_)) - (x + r) * ops.log1p(self.mean_ * (1 / r))
        return by_mean + log_rising(r, x) - ops.gammaln(x + 1)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        r = self.concentration
        return log_beta_tail(r, x + 1, ops.log(r) - ops.log(self.mean_), upper)

    def _mean(self) -> Any:
        return self.mean_

    def _draw(self, draw: Draw) -> Any:
        return draw(Primitive.NEGATIVE_BINOMIAL, self.mean_, self.concentration)


class BetaBinomial(Family):
    """Binomial(n, p), with p drawn from Beta(alpha, beta)."""

    rules: ClassVar = {"n": COUNT, "alpha": ABOVE_ZERO, "beta": ABOVE_ZERO}
    n: Expr
    alpha: Expr
    beta: Expr
    support: Any = derived(lambda self: Support(0.0, self.n, discrete=True))

    def __init__(self, n: Any, alpha: Any, beta: Any) -> None:
        self._set(n=n, alpha=alpha, beta=beta)

    def _logp(self, x: Expr) -> Expr:
        n, a, b = self.n, self.alpha, self.beta
        binomial = log_choose(n, x) - x * ops.log1p(b / a) - (n - x) * ops.log1p(a / b)
        return binomial + log_rising(a, x) + log_rising(b, n - x) - log_rising(a + b, n)

    def _tail(self, x: Expr, upper: bool) -> Expr:
        if self.n.value is not None:
            return _summed_tail(self, x, upper, self.n.value.max(initial=0))
        if x.value is None:
            raise ModelError(f"The distribution function of {self} needs a known n or a known x.")
        below = _summed_tail(self, x, False, x.value[np.isfinite(x.value)].max(initial=0))
        return log1mexp(below) if upper else below

    def _mean(self) -> Any:
        return self.n * self.alpha / (self.alpha + self.beta)

    def _draw(self, draw: Draw) -> Any:
        return draw(Primitive.BETA_BINOMIAL, self.n, self.alpha, self.beta)


def _summed_tail(dist: Family, x: Expr, upper: bool, last: float) -> Expr:
    """A tail as the sum of its masses, among those of 0 to `last`."""
    k = np.arange(last + 1).reshape(-1, *[1] * max(x.ndim, len(dist.shape)))
    terms = ops.where(x < k if upper else x >= k, dist.logp(as_expr(k)), -np.inf)
    return as_expr(logsumexp(terms, axis=0))


class DiscreteUniform(Family):
    """Each integer from `lower` to `upper`, inclusive, equally likely."""

    rules: ClassVar = {"lower": WHOLE, "upper": WHOLE}
    lower: Expr
    upper: Expr
    support: Any = derived(lambda self: Support(self.lower, self.upper, discrete=True))

    def __init__(self, lower: Any, upper: Any) -> None:
        self._set(lower=lower, upper=upper)

    def _relations(self) -> list[Relation]:
        return [(self.lower <= self.upper, "upper", "at least lower")]

    def _logp(self, x: Expr) -> Expr:
        return broadcast(-ops.log(self.upper - self.lower + 1), common_shape(x.shape, self.shape))

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return ops.log(self.upper - x if upper else x - self.lower + 1) + self._logp(x)

    def _mean(self) -> Any:
        return 0.5 * (self.lower + self.upper)

    def _draw(self, draw: Draw) -> Any:
        return np.floor(draw(Primitive.UNIFORM) * (self.upper - self.lower + 1)) + self.lower


def choose(table: Expr, k: Expr) -> Expr:
    """Entry k along the last axis of the table, with k broadcast against the other axes."""
    n = table.shape[-1]
    if table.size > n and n <= FEW:
        chosen = as_expr(0.0)
        for j, column in enumerate(slices(table, -1)):
            chosen = ops.where(k == j, column, chosen)
        return chosen
    return take(table, ops.position(k, n) + n * positions(table.shape[:-1]))


def category(weights: Any, uniform: Any) -> Any:
    """Labels with chances in proportion to the weights along the last axis."""
    edges = np.cumsum(weights, axis=-1)
    u = uniform * edges[..., -1]
    if edges.ndim == 1 and not isinstance(u, Expr):
        return np.searchsorted(edges[:-1], u, side="right")
    return (edges[..., :-1] <= u[..., None]).sum(-1)


class Choices(Family):
    """A family with probabilities `p` along the last axis, which may be given as `logits`."""

    rules: ClassVar = {"n": COUNT, "p": WEIGHTS, "logits": NUMBER}
    ranks: ClassVar = {"n": 0, "p": 1, "logits": 1}
    logits: Expr | None = None
    p: Any = derived(lambda self: softmax(self.logits))

    def _validate(self) -> None:
        super()._validate()
        if self.logits is not None:
            usable = abs(self.logits.max(-1)) < np.inf
            self._require(usable, "logits", "below inf, and not all -inf")

    def _table(self) -> Any:
        return self.p if self.logits is None else self.logits


class Categorical(Choices):
    """A label from 0 to K - 1, with probabilities `p` or softmax(logits) along the last axis."""

    def __init__(self, p: Any = None, *, logits: Any = None) -> None:
        self._set(**self._either(p=p, logits=logits))

    @derived
    def support(self) -> Support:
        return Support(0.0, self._table().shape[-1] - 1.0, discrete=True)

    def _logp(self, x: Expr) -> Expr:
        if self.logits is None:
            if x.ndim < self.p.ndim:  # there are fewer values than probabilities to take logs of
                return ops.log(choose(self.p, x))
            return choose(ops.log(self.p), x)
        if self.logits.shape[-1] <= FEW:
            return choose(self.logits, x) - log_sum(slices(self.logits, -1))
        return ops.subtract(choose(self.logits, x), logsumexp(self.logits))

    def _tail(self, x: Expr, upper: bool) -> Expr:
        return _summed_tail(self, x, upper, self.support.upper)

    def _mean(self) -> Any:
        return (self.p * np.arange(self.p.shape[-1])).sum(-1)

    def _draw(self, draw: Draw) -> Any:
        logits = self.logits
        weights = self.p if logits is None else np.exp(logits - logits.max(-1, keepdims=True))
        return category(weights, draw(Primitive.UNIFORM))
