"""What `ppl.sample` does for every sampler."""

import io
import itertools
import os
import signal
import sys
import time
import warnings

import numpy as np
import pytest
from helpers import output_of, random_walk, start_python

import ppl

N = ppl.Normal(0, 1)


@ppl.model
def groups(county, floor, y):
    county = ppl.index("county", county)
    a, sigma = ppl.prior("a", N, dims="county"), ppl.prior("sigma", ppl.HalfNormal(1))
    ppl.deterministic("variance", sigma**2)
    ppl.observe("y", ppl.Normal(a[county] + floor, sigma), y)


MODEL = groups(["z", "x", "z"], [0, 1, 1], [0.5, 1.0, -1.0])
LINE = ppl.model(lambda: ppl.prior("x", N))()


def run(model=MODEL, sampler=random_walk, **options):
    return ppl.sample(
        model, sampler, **{"tune": 10, "draws": 30, "seed": 1, "check": False} | options
    )


def counting(chain, *, batches=False):
    """Yields 0, 1, 2, ..."""
    done = 0
    while True:
        steps = done + np.arange(chain.room if batches else 1)
        done += len(steps)
        yield (steps[:, None], {"step": steps}) if batches else (steps, {"step": steps[0]})


def replaying(draws):
    def replay(chain):
        yield from itertools.cycle(np.reshape(draws[chain.index], (len(draws[0]), -1)))

    return replay


def test_the_trace_is_labelled():
    trace = run()
    assert dict(trace.posterior.a.sizes) == {"chain": 4, "draw": 30, "county": 2}
    assert list(trace.posterior.county.values) == ["x", "z"]
    np.testing.assert_allclose(trace.posterior.variance, trace.posterior.sigma**2)
    assert trace.sample_stats.accepted.dtype == bool
    assert list(trace.observed_data.y.values) == [0.5, 1, -1]
    assert list(trace.constant_data.floor.values) == [0, 1, 1]


@pytest.mark.parametrize("sampler", [random_walk, "nuts"])
def test_one_seed_fixes_the_run_on_any_cores(sampler):
    first, *others = (run(MODEL, sampler, cores=cores).posterior for cores in (1, 2, 7))
    assert all(first.equals(other) for other in others)
    assert len(set(first.sigma.values[:, -1])) == 4
    assert not first.equals(run(MODEL, sampler, seed=2).posterior)
    assert first.isel(chain=[0]).equals(run(MODEL, sampler, chains=1).posterior)


def test_kinds_of_seed():
    for seed in (
        lambda: 2**100,
        lambda: np.random.default_rng(3),
        lambda: np.random.SeedSequence(3),
    ):
        assert run(seed=seed()).posterior.equals(run(seed=seed()).posterior)
    assert not run(seed=None).posterior.equals(run(seed=None).posterior)


@pytest.mark.parametrize("batches", [False, True])
@pytest.mark.parametrize(("tune", "thin"), [(0, 1), (7, 1), (7, 3), (100, 41)])
def test_warm_up_and_thinning(batches, tune, thin):
    trace = run(LINE, counting, batches=batches, tune=tune, thin=thin, save_warmup=True)
    kept = tune + thin * np.arange(1, 31) - 1
    assert (trace.posterior.x == kept).all() and (trace.sample_stats.step == kept).all()
    if tune:
        np.testing.assert_array_equal(trace.warmup_posterior.x[0], np.arange(tune))


def test_a_sampler_may_reuse_its_arrays():
    def in_place(chain):
        x, stats = np.zeros(1), {"copy": np.zeros(1)}
        while True:
            x += 1
            stats["copy"] += 1
            yield x, stats

    trace = run(LINE, in_place, tune=0)
    assert (trace.posterior.x == np.arange(1, 31)).all()
    assert (trace.sample_stats["copy"][..., 0] == np.arange(1, 31)).all()


def test_var_names():
    assert list(run(var_names="variance").posterior) == ["variance"]
    assert run(var_names=["a"]).posterior.a.equals(run().posterior.a)


def test_init_is_used_exactly():
    def still(chain):
        yield from itertools.repeat(chain.start)

    posterior = run(MODEL, still, init={"sigma": 0.25}).posterior
    np.testing.assert_allclose(posterior.sigma, 0.25, rtol=1e-15)
    assert len(set(posterior.a.values[:, 0, 0])) == 4
    posterior = run(LINE, still, chains=2, init=[{"x": 30}, {"x": -4}]).posterior
    assert list(posterior.x.values[:, 0]) == [30, -4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 0}, "draws must be"),
        ({"draws": 1e3}, "draws must be"),
        ({"tune": -1}, "tune must be"),
        ({"chains": 0}, "chains must be"),
        ({"thin": 0}, "thin must be"),
        ({"cores": 0}, "cores must be"),
        ({"seed": -1}, "seed must be"),
        ({"seed": 1.5}, "seed must be"),
        ({"var_names": ["y"]}, "var_names has"),
        ({"var_names": []}, "var_names"),
        ({"init": [{}]}, "list of 4"),
        ({"init": [1, 2, 3, 4]}, "dict of values"),
        ({"init": {"sgima": 1}}, "sgima: not in this model"),
        ({"init": {"a": [1, 2, 3]}}, r"a has shape \(2,\)"),
        ({"draws": 10**13}, r"trace would take .* GB.*var_names"),
        ({"model": groups}, "Call the @ppl.model function"),
        ({"model": ppl.model(lambda: None)()}, "no unknowns"),
        ({"model": ppl.model(lambda: ppl.prior("x", ppl.Flat()))()}, "improper: x"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ppl.ModelError, match=message):
        run(**options)


def test_a_failed_start_names_the_term():
    @ppl.model
    def impossible():
        ppl.observe("y", ppl.Uniform(0, ppl.prior("top", ppl.Uniform(0, 1))), [1e-9, 2])

    with pytest.raises(ppl.SamplingError, match=r"y\[1\] ~ Uniform\(0, top\) has log density -inf"):
        run(impossible())
    with pytest.raises(ppl.SamplingError, match=r"cannot start at init: sigma ~ HalfNormal"):
        run(init={"a": 0, "sigma": -1})


@pytest.mark.parametrize(
    "statements",
    [
        lambda: ppl.observe("y", ppl.Uniform(0, ppl.prior("x", ppl.HalfCauchy(100))), [3, 900]),
        lambda: ppl.observe("y", ppl.Uniform(0, ppl.prior("x", ppl.HalfFlat())), [3, 900]),
        lambda: ppl.observe(
            "y", ppl.Binomial(ppl.prior("x", ppl.Poisson(5), shape=9), 0.5), [20] * 9
        ),
        lambda: ppl.observe("y", ppl.Poisson(np.exp(ppl.prior("x", N) * [2e3, -2e3])), [1, 1]),
        lambda: ppl.prior("x", ppl.Normal(1e9, 1e-3)),
    ],
)
def test_awkward_starts_are_found(statements):
    target = ppl.model(statements)().compile()
    for seed in range(5):
        assert np.isfinite(target.logp(ppl.find_start(target, np.random.default_rng(seed))))


@pytest.mark.parametrize("sampler", [random_walk, "nuts"])
def test_nan_densities_are_rejected_counted_and_reported(sampler):
    model = ppl.model(lambda: ppl.factor("f", 1e-9 * np.sqrt(1 - ppl.prior("x", N))))()
    with pytest.warns(RuntimeWarning, match=r"NaN at \d+ points"):
        trace = run(model, sampler, draws=200)
    assert trace.posterior.x.max() <= 1 and trace.attrs["nan_count"] > 20


def test_progress_in_a_log_and_in_a_terminal(capsys, monkeypatch):
    run()
    run(progress=False)
    assert capsys.readouterr().err == ""
    run(progress=True)
    log = capsys.readouterr().err
    assert "160 of 160 draws" in log and "\r" not in log

    monkeypatch.setattr(sys, "stderr", terminal := io.StringIO())
    terminal.isatty = lambda: True
    run(progress=True)
    assert "\r" in terminal.getvalue() and "160/160" in terminal.getvalue()


def test_ctrl_c_in_native_code_keeps_the_finished_draws():
    script = """
        import signal
        import numpy as np
        import ppl

        @ppl.model
        def model(x):
            ppl.factor("f", np.tanh(ppl.prior("a", ppl.Normal(0, 1)) * x) / x.size)

        slow = model(np.linspace(0, 1, 5000))
        ppl.sample(slow, "nuts", tune=5, draws=5, check=False)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print(flush=True)
        trace = ppl.sample(slow, "nuts", tune=20, draws=10**6, seed=0)
        print(trace.posterior.sizes["draw"], float(trace.posterior.a.std()))
    """
    process = start_python(script)
    process.stdout.readline()
    time.sleep(1.5)
    process.send_signal(signal.SIGINT)
    out, err = output_of(process)
    draws, spread = map(float, out.split())
    assert "Interrupted" in err
    assert 0 < draws < 10**6 and 0.3 < spread < 2


def test_the_draws_kept_at_ctrl_c_are_checked():
    def apart(chain):
        for i in itertools.count():
            if (chain.index, i) == (0, 20_000):
                signal.raise_signal(signal.SIGINT)
            yield 5 * chain.index + chain.rng.standard_normal(1)

    model = ppl.model(lambda: ppl.prior("x", N))()
    with pytest.warns(ppl.ConvergenceWarning, match="R-hat"):
        trace = run(model, apart, tune=0, draws=10**6, chains=2, cores=1, check=True)
    assert trace.posterior.sizes["draw"] < 10**6


def checked(draws, model=LINE):
    """The convergence warning for these draws, of shape (chain, draw, ...)."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run(model, replaying(draws), tune=0, chains=len(draws), draws=len(draws[0]), check=True)
    return "\n".join(str(w.message) for w in caught if w.category is ppl.ConvergenceWarning)


NOISE = np.random.default_rng(0).normal(size=(4, 1000))


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (NOISE + np.c_[[0, 0, 0, 1]], "R-hat is above 1.01 for x"),
        (NOISE * np.c_[[1, 1, 1, 3]], "R-hat is above 1.01 for x"),
        (NOISE[:1] + np.linspace(0, 2, 1000), "R-hat is above 1.01 for x"),
        (np.tile(np.repeat(NOISE[0, :25], 20), (4, 2)), "sample size is low for x"),
        (NOISE * np.c_[[1, 1, 0, 1]], "Chains [2] are stuck"),
        (0 * NOISE, "are stuck"),
        (NOISE[:, :10], "too few"),
    ],
)
def test_convergence_warnings(draws, message):
    assert message in checked(draws)


def test_good_draws_get_no_warning():
    assert checked(NOISE) == checked(NOISE[:1]) == ""


def test_one_bad_element_among_many_is_named():
    @ppl.model
    def wide():
        ppl.dim("town", [f"town{i}" for i in range(500)])
        ppl.prior("x", N, dims="town")

    draws = np.random.default_rng(0).normal(size=(4, 600, 500))
    draws[0, :, 321] += 1
    assert "R-hat is above 1.013 for x[town321]" in checked(draws, wide())


def ridge():
    a, b = ppl.prior("a", ppl.Flat()), ppl.prior("b", ppl.Flat())
    ppl.observe("y", ppl.Normal(a + b, 1), [0, 1])


def separated():
    slope = ppl.prior("slope", ppl.Flat())
    ppl.observe("y", ppl.Bernoulli(logits=slope * [-1, 1]), [0, 1])


def too_little_data():
    ppl.observe("y", ppl.Normal(0, ppl.prior("sigma", ppl.HalfFlat())), 1.0)


@pytest.mark.parametrize("sampler", ["nuts", "mh", "gibbs"])
@pytest.mark.parametrize("statements", [ridge, separated, too_little_data])
def test_an_improper_posterior_is_called_so(statements, sampler):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", ppl.ConvergenceWarning)
        with pytest.raises((ppl.ConvergenceWarning, ppl.SamplingError), match="improper"):
            ppl.sample(ppl.model(statements)(), sampler, seed=0, chains=2, draws=300)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs thread affinity")
def test_a_black_box_and_the_caller_keep_all_their_cores():
    allowed, seen = os.sched_getaffinity(0), []

    @ppl.blackbox
    def square(x):
        seen.append(os.sched_getaffinity(0))
        return x * x

    @ppl.model
    def model(function):
        ppl.factor("f", -function(ppl.prior("x", ppl.Flat())))

    for function in square, np.square:
        ppl.sample(model(function), "mh", tune=10, draws=10, check=False)
    assert seen
    assert all(cores == allowed for cores in [*seen, os.sched_getaffinity(0)])
