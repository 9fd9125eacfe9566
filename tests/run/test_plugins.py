"""Registering samplers, and what happens when a plugin is at fault."""

import itertools

import numpy as np
import pytest
import xarray as xr
from helpers import random_walk

import ppl

pytestmark = pytest.mark.usefixtures("fresh_registry")
MODEL = ppl.model(lambda: ppl.prior("x", ppl.HalfNormal(1), shape=2))()
QUICK = {"draws": 5, "chains": 2, "seed": 0, "check": False}


def plugin(name, function, **settings):
    @ppl.hookimpl
    def register_samplers(register):
        register(name, function, **settings)

    return register_samplers


def still(chain):
    while True:
        yield chain.start, {"tune": chain.tune, "transform": chain.target.transform}


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a package as pip would."""
    monkeypatch.syspath_prepend(tmp_path)

    def install(name, source):
        (tmp_path / f"{name}.py").write_text(source)
        (info := tmp_path / f"{name}-1.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[ppl]\n{name} = {name}\n")

    return install


OFFER = """
import helpers, ppl

@ppl.hookimpl
def register_samplers(register):
    register({!r}, helpers.random_walk)
"""


def test_ctrl_c_while_plugins_load_loses_none(install, monkeypatch):
    monkeypatch.setenv("INTERRUPT", "yes")
    stop = "import os\nif os.environ.pop('INTERRUPT', None): raise KeyboardInterrupt\n"
    install("slow", stop + OFFER.format("patient"))
    with pytest.raises(KeyboardInterrupt):
        ppl.samplers()
    assert "patient" in ppl.samplers()


def test_a_broken_plugin_is_reported_and_the_others_work(install):
    install("a_broken", "import no_such_module")
    install("a_usurper", OFFER.format("nuts"))
    install("b_sound", OFFER.format("walk"))
    with pytest.warns(RuntimeWarning) as caught:
        listing = ppl.samplers()
    messages = "\n".join(str(warning.message) for warning in caught)
    assert "a_broken: ModuleNotFoundError" in messages and "a_usurper" in messages
    assert listing["nuts"].package == "pluggable-ppl"
    assert (listing["walk"].package, listing["walk"].options) == ("b_sound", {"scale": 1.0})
    assert "not loaded: plugin 'a_broken'" in repr(listing)
    assert ppl.sample(MODEL, "walk", **QUICK).attrs["sampler"] == "walk"
    assert ppl.sample(MODEL, tune=5, **QUICK).attrs["sampler"] == "nuts"


def test_use_takes_a_function_an_object_or_a_class():
    class Plugin:
        @ppl.hookimpl
        def register_steps(self, register):
            register("idle", still)

    for item in (plugin("walk", random_walk), Plugin(), Plugin):
        ppl.use(item)
    assert "walk" in ppl.samplers() and "idle" in ppl.steps()
    with pytest.raises(ppl.ModelError, match="hookimpl"):
        ppl.use(random_walk)


def test_a_name_cannot_be_taken_twice():
    ppl.use(plugin("walk", random_walk))
    for name in ("walk", "nuts", "auto"):
        with pytest.raises(ppl.ModelError, match=rf"'{name}' \(from test_plugins\) has the same"):
            ppl.use(plugin(name, still))


def test_a_notebook_cell_can_be_run_again():
    for value in (1, 2):

        def edited(chain, value=value):
            yield from itertools.repeat(np.full(2, value))

        ppl.use(plugin("edited", edited, needs="natural"))
    assert (ppl.sample(MODEL, "edited", **QUICK).posterior.x == 2).all()


def test_unknown_samplers_and_options():
    ppl.use(plugin("walk", random_walk))
    with pytest.raises(ppl.ModelError, match="Did you mean 'walk'"):
        ppl.sample(MODEL, "wlak")
    with pytest.raises(ppl.ModelError, match=r"'walk' \(from test_plugins\).*'step'.*: scale"):
        ppl.sample(MODEL, "walk", step=1)


def test_tune_and_needs():
    ppl.use(plugin("still", still, tune=lambda model, options: 7, needs=["natural"]))
    stats = ppl.sample(MODEL, "still", **QUICK).sample_stats
    assert (stats.tune == 7).all() and not stats["transform"].any()


@pytest.mark.parametrize("needs", [[], ["gradient"]])
def test_room_is_one_until_a_draw_has_been_timed(needs):
    """It also sets the first snapshot, before which Ctrl-C and checkpoints keep nothing."""
    rooms = []

    def watchful(chain):
        while True:
            rooms.append(chain.room)
            yield chain.start

    ppl.use(plugin("watchful", watchful, tune=0, needs=needs))
    ppl.sample(MODEL, "watchful", chains=1, draws=5, check=False, progress=False)
    assert rooms[0] == 1


@pytest.mark.parametrize(
    ("need", "statement", "message"),
    [
        ("continuous", lambda: ppl.prior("k", ppl.Poisson(1)), "cannot move the discrete k"),
        (
            "gradient",
            lambda: ppl.factor("f", ppl.blackbox(abs)(ppl.prior("x", ppl.Normal(0, 1)))),
            "needs a gradient",
        ),
        ("luck", lambda: ppl.prior("k", ppl.Poisson(1)), r"needs \['luck'\]"),
    ],
)
def test_needs_that_the_model_does_not_meet(need, statement, message):
    ppl.use(plugin("still", still, needs=need))
    with pytest.raises((ppl.SamplingError, ppl.ModelError), match=f"'still'.*{message}"):
        ppl.sample(ppl.model(statement)(), "still")


X = np.zeros(2)


@pytest.mark.parametrize(
    "draws",
    [
        [np.zeros(3)],
        [0.0],
        [None],
        [{"x": X}],
        ["text"],
        [[0, [1]]],
        [np.array([0, np.nan])],
        [X, np.zeros(1)],
        [np.zeros((0, 2))],
        [np.zeros((99, 2))],
        [np.zeros((1, 1, 2))],
        [(X, 1.0)],
        [(X, {}, {})],
        [(X, {"note": "text"})],
        [(X, {"note": [1, [2]]})],
        [(X, {"chain": 1})],
        [(X, {"a": 1}), (X, {"b": 1})],
        [(X, {"a": 1}), (X, {"a": [1, 2]})],
        [(X[None], {"a": 1})],
        [(X, {"proposal": np.zeros(3)})],
        [],
    ],
    ids=repr,
)
def test_a_malformed_draw_names_the_sampler(draws):
    def faulty(chain):
        yield from itertools.cycle(draws)

    with pytest.raises(ppl.SamplingError, match=r"'faulty' \(from test_plugins\)"):
        ppl.sample(MODEL, faulty, tune=0, **QUICK)


def test_chains_must_agree_on_their_statistics():
    def faulty(chain):
        yield from itertools.repeat((X, {f"stat{chain.index}": 1}))

    with pytest.raises(ppl.SamplingError, match="'faulty'"):
        ppl.sample(MODEL, faulty, tune=0, **QUICK)


def test_an_error_in_a_sampler_says_where_it_arose():
    def faulty(chain):
        yield 1 / 0

    with pytest.raises(ZeroDivisionError, match=r"chain \d of sampler 'faulty'"):
        ppl.sample(MODEL, faulty)


def test_an_independent_sampler():
    def exact(run):
        points = np.arange(2.0 * run.draws).reshape(-1, 2)
        groups = {"extra": xr.Dataset({"one": 1})}
        return ppl.Draws(points, {"row": np.arange(run.draws)}, groups, {"log_evidence": -1.5})

    trace = ppl.sample(MODEL, exact, **QUICK)
    np.testing.assert_allclose(np.log(trace.posterior.x), np.arange(20).reshape(2, 5, 2))
    np.testing.assert_array_equal(trace.sample_stats.row, np.arange(10).reshape(2, 5))
    assert (trace.attrs["log_evidence"], trace["extra"].one) == (-1.5, 1)
    for result in (None, np.zeros((10, 2)), ppl.Draws(np.zeros((9, 2))), ppl.Draws(np.zeros(10))):
        with pytest.raises(ppl.SamplingError, match="lambda"):
            ppl.sample(MODEL, lambda run, result=result: result, **QUICK)
