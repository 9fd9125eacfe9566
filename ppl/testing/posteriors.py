"""Small posteriors with exact answers. Each exposes some faults that the others hide."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array


@dataclass(frozen=True)
class Known:
    """A model, and scalar quantities whose posterior distributions are known.

    `laws` takes each unknown's draws by name, and returns `{label: (values, law)}`, where a law
    is a frozen distribution from scipy.stats. A sampler that reports an evidence is held to
    `log_evidence`, if that is given.
    """

    model: ppl.Model
    laws: Callable[..., Mapping[str, tuple[Array, Any]]]
    log_evidence: float | None = None


@ppl.model
def correlated() -> None:
    x = ppl.prior("x", ppl.Normal(1, 1))
    ppl.prior("y", ppl.Normal(2 * x, 1.5))
    ppl.observe("seen", ppl.Normal(x, 2), 6)


@ppl.model
def skewed() -> None:
    ppl.observe("counts", ppl.Poisson(ppl.prior("rate", ppl.Gamma(2, rate=1))), [0, 1])
    ppl.observe("heads", ppl.Binomial(5, ppl.prior("p", ppl.Beta(1, 1))), 1)


@ppl.model
def bounded() -> None:
    a = ppl.prior("a", ppl.Uniform(0, 1))
    ppl.prior("b", ppl.Uniform(0, a))
    ppl.observe("heads", ppl.Binomial(2, a), 2)


@ppl.model
def hierarchical() -> None:
    tau = ppl.prior("tau", ppl.LogNormal(0, 0.5))
    ppl.prior("x", ppl.Normal(0, tau))
    ppl.observe("spread", ppl.LogNormal(np.log(tau), 0.5), np.exp(1))


@ppl.model
def vector() -> None:
    x = ppl.prior("x", ppl.Normal([0, 1], [1, 2]))
    ppl.observe("y", ppl.Normal(x[0] + x[1], 2), 4)


@ppl.model
def simplex() -> None:
    ppl.observe("counts", ppl.Multinomial(4, ppl.prior("p", ppl.Dirichlet([1, 2, 2]))), [1, 0, 3])


@ppl.model
def ordered() -> None:
    ppl.observe("y", ppl.Normal(ppl.prior("x", ppl.Normal(0, 2), shape=2, ordered=True), 2), [2, 2])


@ppl.model
def two_modes() -> None:
    x = ppl.prior("x", ppl.Normal(1, 3))
    ppl.prior("y", ppl.Normal(0, 1))
    ppl.observe("size", ppl.Mixture([0.5, 0.5], ppl.Normal(x * np.array([1, -1]), 0.3)), 3)


@ppl.model
def coins() -> None:
    z = ppl.prior("z", ppl.Bernoulli(0.5), shape=2)
    ppl.observe("heads", ppl.Bernoulli(0.3 + 0.4 * z), [1, 1])


@ppl.model
def mixed() -> None:
    k = ppl.prior("k", ppl.Poisson(3))
    ppl.observe("seen", ppl.Binomial(k, 0.5), 1)
    ppl.prior("x", ppl.Normal(k, 2))


def known_posteriors() -> dict[str, Known]:
    """The posteriors that the checks use, by name. Each has two degrees of freedom."""
    from scipy.stats import Mixture, Normal, bernoulli, beta, binom, gamma, norm, poisson, uniform

    sides, noise = np.array([3, -3]), 0.3  # of the two modes
    masses, variance = norm(1, np.hypot(3, noise)).pdf(sides) / 2, 1 / (1 / 9 + 1 / noise**2)
    modes = [Normal(mu=variance * (1 / 9 + x / noise**2), sigma=variance**0.5) for x in sides]
    found = [
        Known(
            correlated(),
            lambda x, y: {"x": (x, norm(2, 0.8**0.5)), "y - 2x": (y - 2 * x, norm(0, 1.5))},
            norm(1, 5**0.5).logpdf(6),
        ),
        Known(
            skewed(),
            lambda rate, p: {"rate": (rate, gamma(3, 0, 1 / 3)), "p": (p, beta(2, 5))},
            np.log(2 / 27 / 6),
        ),
        Known(
            bounded(), lambda a, b: {"a": (a, beta(3, 1)), "b / a": (b / a, uniform())}, -np.log(3)
        ),
        Known(
            hierarchical(),
            lambda tau, x: {
                "log tau": (np.log(tau), norm(0.5, 0.125**0.5)),
                "x / tau": (x / tau, norm()),
            },
            norm(0, 0.5**0.5).logpdf(1) - 1,
        ),
        Known(
            vector(),
            lambda x: {
                "x[0]": (x[..., 0], norm(1 / 3, (8 / 9) ** 0.5)),
                "x[0] + x[1]": (x.sum(-1), norm(8 / 3, (20 / 9) ** 0.5)),
            },
            norm(1, 3).logpdf(4),
        ),
        Known(
            simplex(),
            lambda p: {"p[0]": (p[..., 0], beta(2, 7)), "p[2]": (p[..., 2], beta(5, 4))},
            np.log(2 / 35),
        ),
        Known(
            ordered(),
            lambda x: {
                f"Φ(x[{i}])": (norm(1, 2**0.5).cdf(x[..., i]), beta(1 + i, 2 - i)) for i in (0, 1)
            },
            2 * norm(0, 8**0.5).logpdf(2),
        ),
        Known(
            two_modes(),
            lambda x, y: {
                "x": (x, Mixture(modes, weights=masses / masses.sum())),
                "y": (y, norm()),
            },
            np.log(masses.sum()),
        ),
        Known(
            coins(),
            lambda z: {"z[0]": (z[..., 0], bernoulli(0.7)), "sum": (z.sum(-1), binom(2, 0.7))},
            np.log(0.25),
        ),
        Known(
            mixed(),
            lambda k, x: {"k": (k, poisson(1.5, 1)), "x - k": (x - k, norm(0, 2))},
            poisson(1.5).logpmf(1),
        ),
    ]
    return {known.model.name: known for known in found}
