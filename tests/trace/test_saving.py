"""Traces in files: round trips, resuming, and checkpoints that outlive their process."""

import datetime
import errno
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppl
from ppl.trace import saving

QUIET = {"progress": False, "check": False}
SOURCE = """
import sys
import numpy as np
import ppl

@ppl.model
def groups(g, y=None):
    g = ppl.index("group", g)
    a = ppl.prior("a", ppl.Normal(0, ppl.prior("tau", ppl.HalfNormal(1))), dims="group")
    ppl.observe("y", ppl.Normal(a[g], 1), y)

model = groups(["é", "b", "é", "c"], [1.0, 2.0, np.nan, 0.0])
QUIET = {"progress": False, "check": False}
"""
exec(SOURCE, session := {"__name__": "__main__"})
groups, MODEL = session["groups"], session["model"]


def python(code, *args):
    return subprocess.Popen([sys.executable, "-c", SOURCE + textwrap.dedent(code), *map(str, args)])


def short(sampler="nuts", model=MODEL, **options):
    return ppl.sample(model, sampler, **({"draws": 20, "tune": 50, "seed": 1} | QUIET | options))


def assert_same_draws(a, b):
    assert a.children.keys() == b.children.keys()
    for name in a.children.keys() - {"sampler_state"}:  # which may hold a sampler's scratch space
        xr.testing.assert_identical(a[name].to_dataset(), b[name].to_dataset())


def saved(trace, folder):
    trace.to_netcdf(folder / "trace.nc")
    return xr.load_datatree(folder / "trace.nc")


LABELS = {
    "text": ["Zürich", "東京", "", "a/b 🙂"],
    "integers": [2**62, -1, 0, 7],
    "unsigned": np.array([2**63 + 1, 1, 2, 3], np.uint64),
    "floats": [0.1, 1e300, -2.5, np.inf],
    "booleans": [True, False, True, True],
    "bytes": np.array([b"a", b"b", b"cc", b"a"]),
    "categorical": pd.Categorical(list("baab"), list("zba"), ordered=True),
    "nullable": pd.array([3, 1, 2, 1], "Int64"),
    "dates": [datetime.date(1500 + 200 * i, 1, 2) for i in range(4)],
    "nanoseconds": pd.date_range("2020-01-01", periods=4, freq="7ns"),
    "zoned": pd.date_range("2021-10-31", periods=4, freq="h", tz="Europe/Berlin"),
    "durations": pd.to_timedelta([1, 2, 30, 4], "min"),
    "periods": pd.period_range("2020-01", periods=4, freq="M"),
    "intervals": pd.cut([1, 2, 3, 9], 3),
    "pairs": pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
    "mixed": [1, "b", 2.5, "b"],
}


@pytest.mark.parametrize("kind", LABELS)
def test_a_trace_survives_netcdf_whatever_its_labels(kind, tmp_path):
    model = groups(labels := LABELS[kind], [1.0, np.nan, 2.0, 0.0])
    trace = ppl.log_likelihood(model, ppl.predict(model, short(model=model, chains=2)))
    loaded = saved(trace, tmp_path)
    xr.testing.assert_identical(loaded, trace)
    new = groups(labels[2:])
    assert_same_draws(*(ppl.predict(new, tree, seed=1) for tree in (trace, loaded)))
    resumed = ppl.sample(model, resume=loaded, draws=5, **QUIET)
    assert resumed["posterior"]["group"].identical(trace["posterior"]["group"])


def test_an_outcome_may_be_indexed_by_pairs(tmp_path):
    days = pd.date_range("2024-03-30", periods=2, tz="Europe/Oslo")
    y = pd.Series([1.0, 2, 3, 4], pd.MultiIndex.from_product([["n", "s"], days]))

    @ppl.model
    def panel(y, cells):
        ppl.dim("cell", cells)
        ppl.observe("y", ppl.Normal(ppl.prior("m", ppl.Normal(0, 1), dims="cell"), 0.01), y)

    found = saved(short(model=panel(y, y.index), tune=200), tmp_path)["posterior"]["m"]
    np.testing.assert_allclose(found.mean(["chain", "draw"]), y, atol=0.02)
    with pytest.raises(ppl.ModelError, match="in another order"):
        panel(y[::-1], y.index)


@pytest.mark.parametrize(("name", "column"), [("(Intercept)", "x"), ("a", "% change"), ("a ", "x")])
def test_any_name_survives_netcdf(name, column, tmp_path, monkeypatch):
    """With a netCDF4 that xarray prefers, and that cannot write these names."""
    (tmp_path / "netCDF4.py").write_text("raise RuntimeError('Name contains illegal characters')")
    monkeypatch.syspath_prepend(tmp_path)

    @ppl.model
    def named(table):
        ppl.observe("y", ppl.Normal(ppl.prior(name, ppl.Normal(0, 1)), table[column]), table["y"])

    model = named(pd.DataFrame({"y": [1.0, 2.0], column: [3.0, 4.0]}))
    trace = ppl.predict(model, short(model=model)).isel(chain=[0, 1]).copy()
    trace.to_netcdf(path := tmp_path / "trace.nc")
    assert xr.load_datatree(path, engine="h5netcdf").identical(trace)


def test_the_metadata_says_how_the_run_was_made(tmp_path):
    loaded = saved(short(seed=2**100, target_accept=0.9, save_warmup=True), tmp_path)
    settings = json.loads(loaded.attrs["settings"])
    assert loaded.attrs["format_version"] == 2
    assert (settings["seed"], settings["options"]) == (2**100, {"target_accept": 0.9})
    assert settings["versions"]["numpy"] == np.__version__
    assert all(x.dtype != object for node in loaded.subtree for x in node.data_vars.values())
    loaded.attrs["format_version"] = 3
    with pytest.raises(ppl.ModelError, match="newer ppl"):
        ppl.sample(MODEL, resume=loaded)


def test_prior_draws_survive_netcdf(tmp_path):
    xr.testing.assert_identical(saved(tree := ppl.sample_prior(MODEL, 5), tmp_path), tree)


RUNS = {
    "nuts": ("nuts", {}),
    "thinned": ("nuts", {"thin": 3, "save_warmup": True, "var_names": "tau"}),
    "mh": ("mh", {"keep_rejected": True}),
    "gibbs": ("gibbs", {}),
    "gibbs with nuts": ("gibbs", {"steps": {"tau": "slice", "a": "nuts"}}),
}


@pytest.mark.parametrize("name", RUNS)
def test_resuming_gives_the_draws_of_one_run(name, tmp_path):
    sampler, options = RUNS[name]
    trace = short(sampler, draws=1, **options)
    trace = ppl.sample(MODEL, resume=saved(trace, tmp_path), draws=12, **QUIET)
    before = trace.copy(deep=True)
    resumed = ppl.sample(MODEL, resume=trace, draws=7, cores=1, **QUIET)
    assert_same_draws(resumed, short(sampler, **options))
    assert trace.identical(before)


def test_a_function_among_the_options_must_be_given_again():
    proposal = {"a": lambda a: ppl.Normal(a, 0.5), "tau": lambda tau: ppl.Normal(tau, 0.5)}
    trace = short("mh", draws=8, proposal=proposal)
    with pytest.raises(ppl.ModelError, match=r"proposal=\. Give it again"):
        ppl.sample(MODEL, resume=trace)
    resumed = ppl.sample(MODEL, resume=trace, draws=12, proposal=proposal, **QUIET)
    assert_same_draws(resumed, short("mh", proposal=proposal))


def test_another_process_resumes_and_predicts(tmp_path):
    short(draws=5).to_netcdf(path := tmp_path / "part.nc")
    code = """
    trace = ppl.sample(model, resume=sys.argv[1], draws=15, **QUIET)
    ppl.predict(groups(["c", "new"]), trace, seed=1).to_netcdf(sys.argv[1])
    """
    assert python(code, path).wait() == 0
    assert_same_draws(xr.load_datatree(path), ppl.predict(groups(["c", "new"]), short(), seed=1))


def test_what_cannot_be_resumed_is_refused(tmp_path):
    trace = short()
    (tmp_path / "notes.txt").write_text("notes")
    for model, options, why in [
        (groups(["é", "b", "é", "c"], [1.0, 2.0, np.nan, 0.1]), {}, "other data"),
        (groups(["é", "b", "é", "d"], [1.0, 2.0, np.nan, 0.0]), {}, "other data"),
        (MODEL, {"chains": 2}, "chains=4"),
        (MODEL, {"seed": 2}, "seed=1"),
        (MODEL, {"sampler": "mh"}, "sampler='nuts'"),
        (MODEL, {"target_accept": 0.9}, "cannot change"),
        (MODEL, {"resume": trace.isel(draw=slice(10))}, "whole"),
        (MODEL, {"resume": trace.isel(chain=[1, 0, 2, 3])}, "whole"),
        (MODEL, {"resume": trace.isel(chain=0)}, "whole"),
        (MODEL, {"resume": trace.isel(group=[0])}, "whole"),
        (MODEL, {"resume": ppl.sample_prior(MODEL, 2)}, "no posterior"),
        (MODEL, {"resume": tmp_path / "absent.nc"}, "There is no"),
        (MODEL, {"resume": tmp_path / "notes.txt"}, "not a saved trace"),
    ]:
        with pytest.raises(ppl.ModelError, match=why):
            ppl.sample(model, **({"resume": trace} | options))


def test_data_that_only_a_black_box_sees_cannot_change():
    @ppl.model
    def boxed(y):
        misfit = ppl.blackbox(lambda mu: -np.sum((y - mu) ** 2))
        ppl.factor("fit", misfit(ppl.prior("mu", ppl.Normal(0, 1))))

    trace = short("mh", boxed([1.0, 2.0]))
    assert (
        ppl.sample(boxed([1.0, 2.0]), resume=trace, draws=1, **QUIET)["posterior"].sizes["draw"]
        == 21
    )
    with pytest.raises(ppl.ModelError, match="other data"):
        ppl.sample(boxed([1.0, 3.0]), resume=trace)


@pytest.mark.parametrize("place", ["scan", "deterministic"])
def test_a_black_box_cannot_change_wherever_it_is(place):
    settings = {"gain": 1.0}
    squash = ppl.blackbox(lambda x: settings["gain"] * np.tanh(x))

    @ppl.model
    def boxed(y):
        mu = ppl.prior("mu", ppl.Normal(0, 1))
        if place == "scan":
            mu = ppl.scan(lambda carry, _: (squash(carry) + mu, carry), 0.1, y)[1]
        else:
            ppl.deterministic("squashed", squash(mu))
        ppl.observe("y", ppl.Normal(mu, 1), y)

    trace = short("mh", boxed(np.ones(3)))
    assert ppl.sample(boxed(np.ones(3)), resume=trace, draws=1, **QUIET).posterior.draw.size == 21
    settings["gain"] = -5.0
    with pytest.raises(ppl.ModelError, match="at the first draw has changed"):
        ppl.sample(boxed(np.ones(3)), resume=trace)


def test_a_steps_state_keeps_its_length_when_only_part_is_saved():
    seen = []

    def step(block):
        def update(target, x, state, rng, tuning):
            state[0] += 1
            seen.append(state.tolist())

        return ppl.Update(update, block.target(), np.array([0.0, 2, 3]), saved=1)

    options = {"steps": {"tau": step}, "draws": 5}
    first = short("gibbs", chains=1, **options)
    ppl.sample(MODEL, resume=first, **options, **QUIET)
    assert seen[-1] == [60, 2, 3]


@pytest.mark.parametrize("length", [{}, {"draws": 30}])
def test_the_call_that_made_a_checkpoint_only_finishes_it(length, tmp_path, caplog):
    path = tmp_path / "run.nc"
    first, again = (
        ppl.sample(MODEL, checkpoint=path, resume=resume, seed=1, **length, **QUIET)
        for resume in (None, path)
    )
    assert_same_draws(first, again)
    assert "is finished" in caplog.text
    longer = ppl.sample(MODEL, checkpoint=path, resume=again, draws=30, **QUIET)
    assert finished(path) == longer["posterior"].sizes["draw"] == length.get("draws", 1000) + 30


def test_groups_computed_from_the_old_draws_are_dropped():
    trace = ppl.log_likelihood(MODEL, short(draws=5))
    trace["posterior"]["twice"] = 2 * trace["posterior"]["tau"]
    assert_same_draws(ppl.sample(MODEL, resume=trace, draws=15, **QUIET), short())


def test_an_unrelated_file_is_never_overwritten(tmp_path):
    (text := tmp_path / "notes.txt").write_text("notes")
    short(seed=2).to_netcdf(other := tmp_path / "other.nc")
    short(draws=40).to_netcdf(longer := tmp_path / "longer.nc")
    for path in (text, other, longer):
        content = path.read_bytes()
        for options in ({}, {"resume": short()}):
            with pytest.raises(ppl.ModelError, match="would be overwritten"):
                short(checkpoint=path, **options)
        assert path.read_bytes() == content
    with pytest.raises(ppl.ModelError, match="needs a folder"):
        short(checkpoint=tmp_path / "absent" / "run.nc")


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    path = tmp_path / "run.nc"

    def meddling(chain):
        path.write_text("notes")
        while True:
            yield chain.start

    with pytest.warns(RuntimeWarning, match="something else has written"):
        short(meddling, checkpoint=path)
    assert path.read_text() == "notes"


def finished(path):
    with xr.open_datatree(path) as trace:
        return json.loads(trace.attrs["settings"])["finished"]


@pytest.mark.parametrize("moment", ["sampling", "writing"])
def test_a_killed_run_resumes_from_its_checkpoint(moment, tmp_path):
    code = """
    import os, time
    from ppl.trace import saving
    saving.INTERVAL, saving.SLACK, sync = 0, 0, os.fsync

    def stall(descriptor):
        if os.path.exists(sys.argv[1] + ".stall"):
            os.ftruncate(descriptor, 1000)
            os.rename(sys.argv[1] + ".stall", sys.argv[1] + ".stalled")
            time.sleep(600)
        sync(descriptor)

    os.fsync = stall
    ppl.sample(model, draws=10**5, thin=50, tune=50, seed=1, checkpoint=sys.argv[1], **QUIET)
    """
    path = tmp_path / "run.nc"
    process = python(code, path)

    def wait_for(condition):
        while not condition():
            assert process.poll() is None
            time.sleep(0.05)

    try:
        wait_for(lambda: path.exists() and finished(path))
        if moment == "writing":
            Path(f"{path}.stall").touch()
            wait_for(Path(f"{path}.stalled").exists)
            Path(f"{path}.stalled").unlink()
    finally:
        process.kill()
        process.wait()
    count = finished(path)
    resumed = ppl.sample(MODEL, resume=path, checkpoint=path, draws=5, **QUIET)
    assert_same_draws(resumed, short(draws=count + 5, thin=50))
    assert_same_draws(resumed, xr.load_datatree(path))
    assert os.listdir(tmp_path) == ["run.nc"]


@pytest.mark.parametrize("saves", [1, 2])
def test_a_full_disk_keeps_the_last_checkpoint_and_the_run(saves, tmp_path, monkeypatch):
    path, calls = tmp_path / "run.nc", []

    def full(descriptor):
        calls.append(descriptor)
        if len(calls) > saves:
            os.ftruncate(descriptor, 1000)
            raise OSError(errno.ENOSPC, "No space left on device")

    def slow(chain):
        x = chain.start
        while True:
            time.sleep(0.1 * (len(calls) < saves))
            yield (x := x + chain.rng.normal(size=x.size) / 10)

    monkeypatch.setattr(saving, "INTERVAL", 0)
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="No space"):
        patch.setattr(os, "fsync", full)
        whole = short(slow, tune=0, draws=500, chains=2, checkpoint=path)
    assert os.listdir(tmp_path) == ["run.nc"]
    assert finished(path) < 500
    assert_same_draws(ppl.sample(MODEL, slow, resume=path, checkpoint=path, **QUIET), whole)
