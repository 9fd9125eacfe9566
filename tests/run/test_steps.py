"""The contract for steps, as a third party uses it."""

import numba
import numpy as np
import pytest

import ppl
import ppl.testing

QUIET = {"seed": 1, "check": False, "progress": False}


@ppl.model
def nested():
    a = ppl.prior("a", ppl.Uniform(0, 1))
    b = ppl.prior("b", ppl.Uniform(0, a))
    ppl.prior("c", ppl.Normal(b, 1))


def walk(target, x, state, rng, tuning):
    y = x + state[2] * rng.standard_normal(x.size)
    state[0] = np.log(rng.random()) < target.logp(y) - target.logp(x)
    state[1] += tuning
    for i in range(x.size):
        x[i] = y[i] if state[0] else x[i]


native_walk = ppl.jit(walk)


def walker(function):
    def step(block, *, scale=1.5):
        stats = {"accepted": bool, "tuned": int}
        return ppl.Update(function, block.target(), np.array([0, 0, scale]), "it walks", stats)

    return step


def test_python_and_native_updates_give_the_same_draws_in_a_mixed_sweep():
    plans = [{"a": walker(f), "b": walker(native_walk)} for f in (walk, native_walk)]
    traces = [ppl.sample(nested(), "gibbs", steps=s, tune=30, draws=100, **QUIET) for s in plans]
    for name in "abc":
        assert np.allclose(traces[0].posterior[name], traces[1].posterior[name])
    assert traces[0].sample_stats.equals(traces[1].sample_stats)
    assert (traces[0].sample_stats.tuned_a == 30).all()
    assert "it walks" in traces[0].attrs["plan"]


def test_a_step_as_a_sampler():
    sampler = ppl.as_sampler(walker(native_walk))
    ppl.testing.check_sampler(sampler, posteriors=["bounded"], resumable=True, scale=2.0)
    with pytest.raises(ppl.SamplingError, match="cannot move a: it is shy"):
        ppl.sample(nested(), ppl.as_sampler(lambda block: "it is shy"), **QUIET)


def test_what_a_block_shows():
    model = nested()
    state = model.flatten({"a": 0.5, "b": 0.25, "c": 1.0})
    chain = ppl.Chain(model, model.compile(False), state, np.random.default_rng(0), tune=7)
    block = ppl.Block(chain, ("b",))
    assert [term.name for term in block.children] == ["c"] and block.tune == 7
    state[0] = 0.8
    assert block.prior().logp(0.1) == pytest.approx(-np.log(0.8))
    expected = ppl.Normal(0.1, 1).logp(1.0) - np.log(0.8)
    assert block.target(transform=False).logp([0.1]) == pytest.approx(expected)


def test_an_error_in_a_native_update_reaches_the_user():
    @numba.njit
    def broken(target, x, state, rng, tuning):
        if tuning:
            raise OverflowError("from native code")

    with pytest.raises(OverflowError, match="from native code"):
        ppl.sample(nested(), ppl.as_sampler(walker(broken)), **QUIET)


def test_an_update_that_returns_its_point_is_refused():
    with pytest.raises(TypeError, match="change x in place"):
        ppl.sample(nested(), ppl.as_sampler(walker(lambda target, x, *_: x + 1)), **QUIET)


def test_a_nuts_block_climbs_from_where_its_gradient_overflows():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(100), rng.normal(50, 10, 100), rng.normal(2000, 300, 100)])
    y = (rng.random(100) < 0.7) * rng.poisson(np.exp(X @ [5, 0.04, 0]))

    @ppl.model
    def counts():
        present = ppl.prior("present", ppl.Bernoulli(0.7), shape=100)
        rate = np.exp(X @ ppl.prior("b", ppl.Normal(0, 10), shape=3))
        ppl.observe("y", ppl.Poisson(present * rate), y)

    init = [{"b": [0, 0, slope]} for slope in (-0.1, 0.001, 0.05, 0.18)]
    trace = ppl.sample(counts(), "gibbs", steps={"b": "nuts"}, init=init, draws=50, **QUIET)
    assert abs(trace.posterior["b"][..., 1] - 0.04).max() < 0.003
