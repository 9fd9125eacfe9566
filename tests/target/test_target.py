"""Targets in Python and in Numba, and what must never crash."""

import gc
import pickle
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import emcee
import numba
import numpy as np
import pytest
from helpers import output_of, start_python
from scipy import optimize, stats

import ppl

Y = np.random.default_rng(0).normal(3, 2, 30_000)


@ppl.model
def normal(y):
    mu, sigma = ppl.prior("mu", ppl.Flat()), ppl.prior("sigma", ppl.HalfFlat())
    ppl.observe("y", ppl.Normal(mu, sigma), y)


@ppl.model
def heavy():
    """Large enough to run without the GIL, with intermediate arrays in its workspace."""
    a, b = ppl.prior("a", ppl.Normal(0, 1)), ppl.prior("b", ppl.Normal(0, 1))
    wave = np.tanh(a * Y + b)
    ppl.factor("f", np.cos(wave - wave.mean()))


TARGET, X = normal(Y[:20]).compile(), np.array([3.0, 1.0])


@ppl.jit
def native_logp(target, x):
    return target.logp(x)


@ppl.jit
def native_slope(target, x, out):
    return target.logp_and_grad(x, out)


def test_scales_and_batches():
    likelihood = stats.norm(3, np.e).logpdf(Y[:20]).sum()
    assert TARGET.logp(X) == pytest.approx(likelihood + 1)
    assert (TARGET.log_likelihood(X), TARGET.log_prior(X)) == pytest.approx((likelihood, 1))
    assert normal(Y[:20]).compile(transform=False).logp([3, np.e]) == pytest.approx(likelihood)
    assert TARGET.constrain(X) == pytest.approx({"mu": 3, "sigma": np.e})
    np.testing.assert_allclose(TARGET.unconstrain({"sigma": np.e, "mu": 3}), X)
    batch = np.random.default_rng(0).normal(size=(2, 3, 2)).T
    values, slopes = TARGET.logp_and_grad(batch)
    for at in np.ndindex(2, 3):
        np.testing.assert_array_equal(
            np.r_[values[at], slopes[at]], np.r_[TARGET.logp_and_grad(batch[at])]
        )
    assert TARGET.logp(np.zeros((0, 2))).shape == (0,)
    assert pickle.loads(pickle.dumps(TARGET)).logp(X) == TARGET.logp(X)


def test_discrete_slots_are_rounded():
    target = ppl.model(lambda: ppl.prior("k", ppl.Poisson(2)))().compile()
    assert target.discrete.all() and target.constrain([2.7]) == {"k": 3}
    assert target.logp([2.7]) == pytest.approx(stats.poisson(2).logpmf(3))


def test_nan_is_counted_and_comes_back_as_minus_infinity():
    target = ppl.model(lambda: ppl.factor("f", np.log(ppl.prior("x", ppl.Flat()))))().compile()
    assert list(target.logp([[1], [-1], [0], [np.nan]])) == [0, -np.inf, -np.inf, -np.inf]
    assert target.nan_count >= 1


@pytest.mark.parametrize(
    "x",
    [
        [3, 1],
        X.astype(np.float32),
        X.astype(np.uint8),
        X.astype(">f8"),
        np.array([1.0, 0, 3])[::-2],
        np.frombuffer(b"\0" + np.tile(X, 3).tobytes(), offset=1).reshape(3, 2),
        np.broadcast_to(X, (5, 2)),
    ],
)
def test_any_dtype_or_stride_in_python(x):
    assert np.all(TARGET.logp(x) == TARGET.logp(X))


@pytest.mark.parametrize("x", [np.zeros(3), np.zeros((2, 1)), [], 1.0, None, ["a", "b"], {"mu": 0}])
def test_bad_points_in_python(x):
    with pytest.raises(ppl.ModelError):
        TARGET.logp(x)


def test_numba_agrees_with_python():
    out, (value, slope) = np.zeros(2), TARGET.logp_and_grad(X)
    assert native_logp(TARGET, X) == TARGET.logp(X)
    assert native_slope(TARGET, X, out) == value
    np.testing.assert_array_equal(out, slope)


def test_bad_points_in_numba():
    for x in (np.zeros(1), np.zeros(3), np.zeros(4)[::2], X[::-1]):
        with pytest.raises(ValueError, match="wrong length, or is not contiguous"):
            native_logp(TARGET, x)
    for x in (np.zeros(2, np.float32), np.zeros((1, 2))):
        with pytest.raises(numba.TypingError, match="one-dimensional float64"):
            native_logp(TARGET, x)
    with pytest.raises(ValueError, match="wrong length"):
        native_slope(TARGET, X, np.zeros(1))
    with pytest.raises(ValueError, match="overlap"):
        native_slope(TARGET, X, X)
    with pytest.raises(numba.TypingError, match="read-only"):
        native_slope(TARGET, X, np.frombuffer(bytes(16)))


@pytest.mark.parametrize("call", [ppl.Target.logp, native_logp], ids=["python", "numba"])
def test_one_target_in_several_threads(call):
    target, points = heavy().compile(), np.random.default_rng(0).normal(size=(200, 2))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: call(target, x), points))
    np.testing.assert_array_equal(found, target.logp(points))


def test_models_built_in_several_threads():
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda n: normal(Y[:n]).logp({"mu": 0, "sigma": 1}), range(1, 17))
    np.testing.assert_allclose(list(found), stats.norm.logpdf(Y[:16]).cumsum())


def test_a_target_outlives_its_model_and_the_code_cache():
    from ppl.native.link import link

    target = heavy().compile()
    before = native_logp(target, X)
    link.cache_clear()
    gc.collect()
    litter = [np.full(Y.size, np.nan) for _ in range(20)], normal(Y).compile().logp(X)
    assert litter and native_logp(target, X) == target.logp(X) == before


def test_a_model_dropped_during_a_run():
    def forgetful(chain):
        target, x = chain.target, chain.start
        chain.model = chain.target = None
        while True:
            gc.collect(0)
            yield x, {"lp": native_logp(target, x)}

    model = heavy()
    reference, expected = weakref.ref(model), model.logp({"a": 3, "b": 1})
    trace = ppl.sample(model, forgetful, init={"a": 3, "b": 1}, tune=0, draws=20, check=False)
    np.testing.assert_allclose(trace.sample_stats.lp, expected)
    del model
    gc.collect()
    assert reference() is None


def test_scipy_optimize():
    target = normal(Y[:20]).compile(transform=False)
    found = optimize.minimize(
        lambda x: tuple(-part for part in target.logp_and_grad(x)), [0, 9], jac=True
    )
    np.testing.assert_allclose(found.x, [Y[:20].mean(), Y[:20].std()], rtol=1e-4)


@pytest.mark.parametrize("vectorize", [False, True])
def test_emcee(vectorize):
    sampler = emcee.EnsembleSampler(20, 2, TARGET, vectorize=vectorize)
    start = X + 0.3 * np.random.default_rng(0).normal(size=(20, 2))
    sampler.run_mcmc(emcee.State(start, random_state=np.random.RandomState(0).get_state()), 700)
    mu = TARGET.constrain(sampler.get_chain(discard=100))["mu"]
    exact = stats.t(18, Y[:20].mean(), Y[:20].std() / 18**0.5)
    assert abs(mu.mean() - exact.mean()) < 5 * exact.std() / (mu.size / 35) ** 0.5


def test_a_thousand_different_models_leak_no_memory():
    script = """
        import gc, resource, sys
        import numpy as np
        import ppl

        @ppl.model
        def model(y):
            ppl.factor("f", (ppl.prior("a", ppl.Flat(), shape=y.size) * y).sum())

        def peak_after(sizes):
            for n in sizes:
                model(np.arange(n)).logp({"a": 1})
                n % 50 or gc.collect()
            scale = 1 if sys.platform == "darwin" else 1024
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * scale

        print(peak_after(range(1001, 701, -1)), peak_after(range(701, 1, -1)))
    """
    warm, final = map(int, output_of(start_python(script))[0].split())
    assert final - warm < 700 * 5000


PLUGIN = """
import ppl

@ppl.jit
def twice(target, x):
    return 2 * target.logp(x)

@ppl.model
def model():
    ppl.factor("f", ppl.prior("x", ppl.Flat()))
"""
USE = "import numpy, plugin; print(plugin.twice(plugin.model().compile(), numpy.full(1, 21.0)))"


def test_two_processes_fill_the_numba_cache_at_once(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    where = {"PYTHONPATH": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "cache"}
    first = [output_of(run) for run in [start_python(USE, **where) for _ in range(2)]]
    assert [out for out, _ in first] == ["42.0\n"] * 2
    assert any("once per installation" in err for _, err in first)
    assert output_of(start_python(USE, **where)) == ("42.0\n", "")


LIBRARIES = """
import numpy as np
import ppl

@ppl.jit
def everything(rng, x):
    table = {"two": 2.0, "three": 3.0}
    np.random.seed(0)
    noise = rng.gamma(2.0) + np.random.random()
    solved = np.linalg.solve(np.eye(2) * table["t" + "wo"], np.sort(x))
    return solved[1] * len({1, 2, 2}) + (noise < 0), [str(len(x))]
"""


def test_cached_code_finds_the_parts_of_numba_that_it_calls(tmp_path):
    (tmp_path / "plugin.py").write_text(LIBRARIES)
    use = "from plugin import *; print(everything(np.random.default_rng(), np.array([7.0, 1])))"
    where = {"PYTHONPATH": tmp_path, "NUMBA_CACHE_DIR": tmp_path / "cache"}
    assert "once per installation" in output_of(start_python(use, **where))[1]
    assert output_of(start_python(use, **where)) == ("(7.0, ['2'])\n", "")


def test_an_installation_with_nowhere_to_write(tmp_path):
    """A file stands wherever a cache folder would go, since permissions do not stop root."""
    shutil.copytree(Path(ppl.__file__).parent, tmp_path / "ppl", ignore=lambda *_: ["__pycache__"])
    (tmp_path / "plugin.py").write_text(PLUGIN)
    for folder in [tmp_path, *tmp_path.rglob("*/")]:
        (folder / "__pycache__").touch()
    blocked = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], tmp_path / "__pycache__")
    process = start_python(USE, PYTHONPATH=tmp_path, PYTHONSAFEPATH=1, **blocked)
    assert output_of(process)[0] == "42.0\n"
    assert not list(tmp_path.rglob("*.nbi"))


def test_importing_ppl_loads_nothing_heavy():
    heavy = {"numba", "scipy", "xarray", "pandas", "arviz", "matplotlib", "ppl_samplers"}
    script = "import sys, ppl; ppl.testing.check_sampler; print(*sys.modules)"
    assert not heavy & set(output_of(start_python(script))[0].split())


def test_unconstrain_takes_the_rows_that_constrain_gives():
    @ppl.model
    def model():
        ppl.prior("p", ppl.Dirichlet(np.ones(3) * ppl.prior("s", ppl.HalfNormal(1))))

    target, rows = model().compile(), np.random.default_rng(0).normal(size=(2, 5, 3))
    np.testing.assert_allclose(target.unconstrain(target.constrain(rows)), rows)
