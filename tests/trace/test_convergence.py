"""The check names the cause that it can see, and its advice cures the run."""

import re
import warnings

import numpy as np
import pytest
import xarray as xr

import ppl
from ppl.trace.convergence import problems

NOISE = np.random.default_rng(0).normal(size=(4, 1000))
FIRST = np.c_[[1, 0, 0, 0]]


@ppl.model
def flat():
    ppl.prior("x", ppl.Flat())
    ppl.prior("y", ppl.Normal(0, 1))


def said(x):
    draws = {"x": (("chain", "draw"), x), "y": (("chain", "draw"), NOISE[::-1])}
    return " ".join(problems(flat(), xr.DataTree.from_dict({"posterior": xr.Dataset(draws)})))


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        (NOISE + 0.5 * FIRST, "Run again"),
        (NOISE + 5 * FIRST, "region of its own"),
        (NOISE.cumsum(1), "improper"),
    ],
)
def test_chains_that_disagree_get_one_cause(x, cause):
    found = said(x)
    assert "R-hat" in found
    assert re.findall("Run again|region of its own|improper", found) == [cause]


def test_a_chain_that_freezes_in_one_unknown_is_stuck():
    found = said(np.where(FIRST, 3 + 1e-12 * NOISE, NOISE))
    assert "Chains [0] are stuck: x never moved" in found
    assert "Run again" not in found


def test_a_narrow_posterior_far_from_zero_is_not_stuck():
    assert said(1e9 + NOISE) == ""


def warned(model, *args, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ppl.sample(model, *args, seed=0, progress=False, **options)
    return " ".join(str(w.message) for w in caught if w.category is ppl.ConvergenceWarning)


def test_the_advised_thinning_cures_a_slow_chain():
    def sticky(chain):
        x = chain.rng.standard_normal(1)
        while True:
            x = 0.85 * x + np.sqrt(1 - 0.85**2) * chain.rng.standard_normal(1)
            yield x

    model = ppl.model(lambda: ppl.prior("x", ppl.Normal(0, 1)))()
    thin = int(re.search(r"thin=(\d+)", warned(model, sticky, tune=0)).group(1))
    assert warned(model, sticky, tune=0, thin=thin) == ""


def test_a_wall_is_cured_by_putting_it_in_the_prior():
    @ppl.model
    def walled():
        ppl.factor("wall", np.where(ppl.prior("x", ppl.Normal(0, 1)) > -1, 0.0, -np.inf))

    found = warned(walled(), "nuts")
    assert "diverged" in found and "ppl.Truncated" in found and "target_accept" not in found
    cured = ppl.model(lambda: ppl.prior("x", ppl.Truncated(ppl.Normal(0, 1), lower=-1)))
    assert warned(cured()) == ""


@pytest.mark.parametrize("seed", range(8))
def test_a_local_scale_that_sticks_near_zero_is_found_among_heavy_tails(seed):
    rng = np.random.default_rng(seed)
    x = abs(rng.standard_cauchy((4, 1000, 20)))
    x[0, 300:450, 7] = rng.uniform(0.01, 0.02, 150)
    posterior = xr.Dataset({"x": (("chain", "draw", "k"), x)})
    assert "x[7]" in " ".join(problems(flat(), xr.DataTree.from_dict({"posterior": posterior})))
