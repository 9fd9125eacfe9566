"""Laplace effects that are sampled as a mixture of Normals, against quadrature."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special, stats

import ppl
from ppl import Laplace, Normal, observe, prior
from ppl.run.auxiliary import kinked

RNG = np.random.default_rng(0)
Y = RNG.laplace(1, 0.7, 80) + RNG.normal(size=80)


@ppl.model
def effects(outcome=lambda x: Normal(x, 1), y=Y):
    effect = prior("effect", Laplace(1, prior("scale", ppl.HalfNormal(1))), shape=80)
    observe("y", outcome(ppl.deterministic("same", effect)), y)


@pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")
@pytest.mark.parametrize("counts", [False, True])
def test_the_posterior_is_that_of_the_model_as_written(counts):
    grid, scales = np.arange(-12, 14, 0.005), np.arange(0.02, 2.5, 0.01)
    model, likelihood = effects(), stats.norm(grid, 1).pdf(Y[:, None])
    if counts:
        y = np.rint(np.exp(Y / 2))
        model = effects(lambda x: ppl.Poisson(log_rate=x), y)
        likelihood = stats.poisson(np.exp(grid)).pmf(y[:, None])
    priors = stats.laplace(1, scales).pdf(grid[:, None])
    weights = special.softmax(np.log(likelihood @ priors).sum(0) - scales**2 / 2)
    first = (likelihood[0] * grid) @ priors / (likelihood[0] @ priors)

    found = ppl.sample(model, seed=0).posterior
    assert kinked(model) == ["effect"] and list(found) == ["scale", "effect", "same"]
    for draws, truth in (found["scale"].values, scales), (found["same"].values[..., 0], first):
        assert abs(draws.mean() - weights @ truth) < 4.5 * array_stats.mcse(draws, method="mean")


def test_a_run_starts_from_init_and_resumes_exactly():
    model, init = effects(), {"scale": 0.5, "effect": Y}
    options = {"tune": 50, "thin": 1, "seed": 3, "check": False, "init": init}
    whole = ppl.sample(model, draws=40, cores=4, **options)
    with ThreadPoolExecutor(2) as pool:
        part = ppl.sample(effects(), draws=15, executor=pool, **options)
    assert ppl.sample(model, resume=part, draws=25, check=False).posterior.equals(whole.posterior)


def test_effects_that_hop_or_have_a_tall_design_stay_as_they_are():
    design = RNG.normal(size=(80, 80))
    assert not kinked(effects(lambda x: ppl.StudentT(3, x, 1)))
    assert not kinked(effects(lambda x: Normal(design @ x, 1)))
    assert kinked(effects(lambda x: Normal(design[:20] @ x, 1), Y[:20]))
