"""Posteriors with known answers, for the samplers of independent draws."""

from dataclasses import dataclass

import numpy as np
from scipy import integrate, special, stats

import ppl


@dataclass
class Case:
    """A model, its log evidence, and the exact law of some functions of a draw."""

    model: ppl.Model
    log_evidence: float | None
    laws: list
    grid_error: float = 2e-4  # a grid promises only 1% where the density jumps along a line

    def check(self, trace):
        draws = {k: v.values.reshape(-1, *v.shape[2:]) for k, v in trace.posterior.items()}
        for statistic, law in self.laws:
            values = draws[statistic] if isinstance(statistic, str) else statistic(**draws)
            cdf = getattr(law, "cdf", law)
            if values.dtype.kind == "i":  # spread each whole number over its jump
                below, share = cdf(values - 1), np.random.default_rng(0).random(len(values))
                uniform = below + share * (cdf(values) - below)
            else:
                uniform = cdf(values)
            assert stats.kstest(uniform, "uniform").pvalue > 1e-5


def of(body):
    return ppl.model(body)()


def density(law, shape=()):
    """A flat prior with the law as a factor, so that the prior gives no hint."""
    return of(lambda: ppl.factor("f", law.logp(ppl.prior("x", ppl.Flat(), shape=shape))))


def narrow_and_far():
    model = of(lambda: ppl.observe("y", ppl.Normal(ppl.prior("x", ppl.Normal(0, 1)), 1e-5), 40.0))
    law = stats.norm(40 / (1 + 1e-10), 1e-5)
    return Case(model, stats.norm(0, np.hypot(1, 1e-5)).logpdf(40), [("x", law)])


def separate_modes():
    weights, means, sds = [0.3, 0.6, 0.1], [-50, 0, 200], [0.01, 2, 0.3]
    model = density(ppl.Mixture(weights, ppl.Normal(means, sds)))
    return Case(model, 0, [("x", lambda x: stats.norm(means, sds).cdf(x[:, None]) @ weights)])


def modes_in_a_plane():
    laws = [ppl.MvNormal([m, -m], cov=[[1, r], [r, 1]]) for m, r in ((-8, 0.9), (9, -0.7))]
    cdf = lambda x: stats.norm([-8, 9]).cdf(x[:, None]) @ [0.25, 0.75]  # noqa: E731
    return Case(density(ppl.Mixture([0.25, 0.75], laws), 2), 0, [(lambda x: x[:, 0], cdf)])


def correlated(dim, rho):
    sd = 10.0 ** np.arange(dim)
    cov = (rho + (1 - rho) * np.eye(dim)) * np.outer(sd, sd)
    laws = [
        (lambda x: x[:, 0], stats.norm(5, 1)),
        (lambda x: (x[:, 0] - 5) - (x[:, 1] - 5) / 10, stats.norm(0, np.sqrt(2 - 2 * rho))),
    ]
    return Case(density(ppl.MvNormal(np.full(dim, 5.0), cov=cov), dim), 0, laws)


def cauchy_pair():
    model = of(lambda: ppl.prior("x", ppl.Cauchy(0, 1), shape=2))
    return Case(model, 0, [(lambda x: x[:, 1], stats.cauchy())])


def pole():
    model = of(lambda: ppl.observe("y", ppl.Binomial(5, ppl.prior("p", ppl.Beta(0.5, 0.5))), 0))
    return Case(model, stats.betabinom(5, 0.5, 0.5).logpmf(0), [("p", stats.beta(0.5, 5.5))])


def cliff():
    model = of(lambda: ppl.observe("y", ppl.Uniform(0, ppl.prior("x", ppl.HalfFlat())), [1, 3, 2]))
    return Case(model, np.log(1 / 18), [("x", stats.pareto(2, scale=3))])


def banana():
    def body():
        x = ppl.prior("x", ppl.Normal(0, 1))
        ppl.prior("y", ppl.Normal(x**2, 0.3))

    return Case(of(body), 0, [("x", stats.norm()), (lambda x, y: y - x**2, stats.norm(0, 0.3))])


def dependent_bounds():
    model = of(lambda: ppl.prior("b", ppl.Uniform(0, ppl.prior("a", ppl.Uniform(0, 1)))))
    return Case(model, 0, [("b", lambda b: b - b * np.log(b)), (lambda a, b: b / a, lambda r: r)])


def funnel():
    def body():
        ppl.prior("x", ppl.Normal(0, np.exp(ppl.prior("v", ppl.Normal(0, 3)) / 2)), shape=2)

    laws = [("v", stats.norm(0, 3)), (lambda v, x: x[:, 0] / np.exp(v / 2), stats.norm())]
    return Case(of(body), 0, laws)


def mean_and_scale():
    y = np.array([1.0, 2.5, 0.2, 4.0])

    def body():
        mu, sigma = ppl.prior("mu", ppl.Flat()), ppl.prior("sigma", ppl.HalfFlat())
        ppl.observe("y", ppl.Normal(mu, sigma), y)

    squares = 4 * y.var()
    laws = [("mu", stats.t(2, y.mean(), np.sqrt(squares / 8)))]
    return Case(of(body), np.log((2 * np.pi) ** -1.5 / (2 * squares)), laws)


def simplex():
    def body():
        ppl.observe("y", ppl.Multinomial(9, ppl.prior("p", ppl.Dirichlet([1, 2, 0.5]))), [6, 3, 0])

    evidence = stats.dirichlet_multinomial([1, 2, 0.5], 9).logpmf([6, 3, 0])
    return Case(of(body), evidence, [(lambda p: p[:, 2], stats.beta(0.5, 12))])


def ordered():
    model = of(lambda: ppl.prior("x", ppl.Normal(0, 1), shape=2, ordered=True))
    return Case(model, 0, [(lambda x: x[:, 1], lambda x: special.ndtr(x) ** 2)])


def ordered_unnormalised():
    model = of(lambda: ppl.prior("x", ppl.Normal([0, 1], 1), ordered=True))
    gap = stats.truncnorm(-(0.5**0.5), np.inf, 1, 2**0.5)
    return Case(model, None, [(lambda x: x[:, 1] - x[:, 0], gap)])


def correlation_factor():
    model = of(lambda: ppl.prior("L", ppl.LKJCholesky(3, 2)))
    return Case(model, 0, [(lambda L: (L[:, 1] * L[:, 2]).sum(1), stats.beta(2.5, 2.5, -1, 2))])


def large_count():
    return Case(of(lambda: ppl.prior("n", ppl.Poisson(1e6))), 0, [("n", stats.poisson(1e6))])


def count_and_chance():
    def body():
        n, p = ppl.prior("n", ppl.Poisson(30)), ppl.prior("p", ppl.Beta(2, 3))
        ppl.observe("y", ppl.Binomial(n, p), 12)

    counts = np.arange(200)
    mass = stats.poisson(30).pmf(counts) * np.nan_to_num(stats.betabinom(counts, 2, 3).pmf(12))
    return Case(of(body), np.log(mass.sum()), [("n", lambda n: mass.cumsum()[n] / mass.sum())])


def switch():
    def body():
        z = ppl.prior("z", ppl.Bernoulli(0.2))
        ppl.prior("x", ppl.Normal(30 * z, np.where(z, 0.1, 1)))

    laws = [("z", stats.bernoulli(0.2)), (lambda z, x: (x - 30 * z) / (1 - 0.9 * z), stats.norm())]
    return Case(of(body), 0, laws)


def change_point():
    y = np.random.default_rng(0).poisson(np.repeat([3, 1.5], [25, 35]))

    def body():
        k = ppl.prior("k", ppl.DiscreteUniform(1, 59))
        rate = ppl.prior("rate", ppl.Exponential(rate=1), shape=2)
        ppl.observe("y", ppl.Poisson(np.where(np.arange(60) < k, rate[0], rate[1])), y)

    def part(y):
        shape = y.sum() + 1
        return special.gammaln(shape) - shape * np.log(len(y) + 1) - special.gammaln(y + 1).sum()

    mass = np.exp([-np.inf] + [part(y[:k]) + part(y[k:]) for k in range(1, 60)]) / 59
    return Case(of(body), np.log(mass.sum()), [("k", lambda k: mass.cumsum()[k] / mass.sum())])


def box():
    def body():
        x = ppl.prior("x", ppl.Flat(), shape=2)
        ppl.factor("f", np.where(abs(x).max() < 1, -0.01 * (x @ x), -np.inf))

    law, side = stats.truncnorm(-(0.02**0.5), 0.02**0.5, 0, 50**0.5), 10 * np.sqrt(np.pi)
    return Case(of(body), 2 * np.log(side * special.erf(0.1)), [(lambda x: x[:, 0], law)], 0.01)


def black_box():
    function = ppl.blackbox(lambda x: -(abs(x) ** 3))
    model = of(lambda: ppl.factor("f", function(ppl.prior("x", ppl.Flat()))))
    area = integrate.quad(lambda x: np.exp(-(abs(x) ** 3)), -9, 9)[0]
    return Case(model, np.log(area), [("x", stats.gennorm(3))])


CASES = {
    make.__name__: make
    for make in (
        narrow_and_far,
        separate_modes,
        modes_in_a_plane,
        cauchy_pair,
        pole,
        cliff,
        box,
        banana,
        dependent_bounds,
        funnel,
        mean_and_scale,
        simplex,
        ordered,
        ordered_unnormalised,
        correlation_factor,
        large_count,
        count_and_chance,
        switch,
        change_point,
        black_box,
    )
} | {
    "correlated_pair": lambda: correlated(2, 0.99),
    "ridge": lambda: correlated(2, 0.9999999),
    "correlated_four": lambda: correlated(4, 0.99),
}
