"""Textbook models and well-known traps, end to end, against their exact answers."""

import arviz as az
import numpy as np
import pytest
from scipy import stats

import ppl
from models.normal_scale import normal_scale
from models.sunspots import sunspots

SAMPLERS = ["nuts", "mh", "gibbs", "grid", "rejection"]


def assert_mean(values, exact):
    assert abs(values.mean() - exact) < 4.5 * az.mcse(values.values)


def test_a_normal_scale_from_a_poor_start():
    """At 0.5 the density underflows, so this also fails if anything takes log(pdf)."""
    y = np.random.default_rng(0).normal(10, 3, 1000)
    proposal = {"sigma": lambda sigma: ppl.Normal(sigma, 0.2)}
    exact = stats.invgamma((len(y) - 1) / 2, scale=np.sum((y - 10) ** 2) / 2)
    for options in ({"proposal": proposal}, {}):
        trace = ppl.sample(
            normal_scale(y), "mh", init={"sigma": 0.5}, seed=0, draws=3000, **options
        )
        variance = trace.posterior.sigma**2
        assert_mean(variance, exact.mean())
        assert_mean((variance - exact.mean()) ** 2, exact.var())


def test_zeros_are_outside_a_gamma():
    with pytest.raises(ppl.ModelError, match=r"y\[1\] is 0"):
        sunspots(np.array([12.5, 0, 3]) - 1)


def test_the_log_likelihood_is_not_summed():
    @ppl.model
    def pair():
        ppl.observe("y", ppl.Normal(ppl.prior("mu", ppl.Normal(0, 1)), 1), [0, 2])

    trace = ppl.log_likelihood(pair(), ppl.sample(pair(), draws=10, seed=0, check=False))
    exact = stats.norm.logpdf([0, 2], trace.posterior.mu.values[..., None])
    assert trace.log_likelihood.y.shape == (4, 10, 2)
    np.testing.assert_allclose(trace.log_likelihood.y, exact)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_bound_that_depends_on_an_unknown(sampler):
    @ppl.model
    def nested():
        ppl.prior("b", ppl.Uniform(0, ppl.prior("a", ppl.Uniform(0, 1))))

    posterior = ppl.sample(nested(), sampler, seed=0, draws=3000).posterior
    assert (posterior.b < posterior.a).all()
    assert_mean(posterior.b, 1 / 4)
    assert_mean((posterior.b - 1 / 4) ** 2, 7 / 144)


def test_whole_numbers_may_come_as_floats():
    @ppl.model
    def counts():
        ppl.observe("y", ppl.Poisson(ppl.prior("rate", ppl.HalfFlat())), [1.0, 2.0])

    assert counts().log_likelihood({"rate": 2}) == pytest.approx(-2.613705639, abs=1e-9)


@pytest.mark.parametrize(
    ("dist", "value", "exact"),
    [
        (ppl.Binomial(1, 1), 1, 0),
        (ppl.Binomial(5, 0), 0, 0),
        (ppl.Binomial(1, 1), 0, -np.inf),
        (ppl.NegativeBinomial(mean=3, concentration=1e17), 5, -2.294430299),
    ],
)
def test_edges_and_limits(dist, value, exact):
    assert dist.logp(value) == pytest.approx(exact, abs=1e-9)
