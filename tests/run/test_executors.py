"""Chains as tasks, on a real Dask cluster of processes."""

import importlib.util
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
import xarray as xr
from distributed import Client, LocalCluster

import ppl
from ppl.run import registry

RUN = {"draws": 30, "tune": 50, "seed": 1, "progress": False, "check": False}
NOTEBOOK = """
import numpy as np
import ppl

class Wide(ppl.Distribution):
    def __init__(self, loc):
        self.loc = loc

    def logp(self, x):
        return -abs(x - self.loc) - np.log(2)

def mean(x):
    return ppl.prior("slope", ppl.Normal(0, 1)) * x

@ppl.model
def line(x, y):
    ppl.observe("y", Wide(mean(x) + ppl.prior("level", ppl.Normal(0, 1))), y)

def propose(x, rng):
    return x + 0.5 * rng.standard_normal(x.size)

def walk(chain):
    x, logp = chain.start, chain.target.logp(chain.start)
    while True:
        logp_y = chain.target.logp(y := propose(x, chain.rng))
        if np.log(chain.rng.random()) < logp_y - logp:
            x, logp = y, logp_y
        yield x

@ppl.hookimpl
def register_samplers(register):
    register("notebook_walk", walk)

class SolverFailed(Exception):
    pass

def solver(x):
    raise SolverFailed("no root")

@ppl.model
def failing():
    ppl.factor("f", ppl.blackbox(solver)(ppl.prior("x", ppl.Normal(0, 1))))
"""
exec(NOTEBOOK, notebook := {"__name__": "__main__"})
MODEL = notebook["line"]([1.0, 2.0, 3.0], [1.0, 3.0, 2.0])


@pytest.fixture(scope="module")
def client():
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=quiet
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_current", [])


def assert_as_threads(executor, model, sampler, **options):
    here, there = (
        ppl.sample(model, sampler, executor=e, **RUN, **options) for e in (None, executor)
    )
    assert here.children.keys() == there.children.keys()
    for name in here.children.keys() - {"sampler_state"}:
        xr.testing.assert_identical(here[name].to_dataset(), there[name].to_dataset())


@pytest.mark.parametrize("sampler", ["nuts", "mh", "gibbs"])
def test_a_cluster_gives_the_draws_of_threads(client, sampler):
    assert_as_threads(client.get_executor(), MODEL, sampler, thin=2, save_warmup=True)


def test_the_standard_executors_do_too():
    context = multiprocessing.get_context("spawn")
    for executor in (ThreadPoolExecutor(2), ProcessPoolExecutor(1, context)):
        with executor:
            assert_as_threads(executor, MODEL, notebook["walk"])


def test_a_plugin_from_a_notebook_reaches_the_workers(client):
    ppl.use(notebook["register_samplers"])
    assert_as_threads(client.get_executor(), MODEL, "notebook_walk")


def test_a_module_that_the_workers_cannot_import_reaches_them(client, tmp_path, monkeypatch):
    (path := tmp_path / "only_here.py").write_text(NOTEBOOK)
    spec = importlib.util.spec_from_file_location("only_here", path)
    monkeypatch.setitem(sys.modules, "only_here", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    ppl.use(module)
    assert_as_threads(client.get_executor(), module.line([1.0], [2.0]), "notebook_walk")


def test_helpers_in_a_second_module_reach_the_workers(client, tmp_path, monkeypatch):
    (tmp_path / "own_tools").mkdir()
    (tmp_path / "own_tools" / "__init__.py").write_text("def cube(x): return x**3")
    (tmp_path / "own_tools" / "laws.py").write_text(NOTEBOOK)
    (tmp_path / "own_model.py").write_text(
        "import own_tools, ppl\nfrom own_tools.laws import Wide, mean\n"
        "model = ppl.model(lambda: ppl.observe('y', Wide(own_tools.cube(mean(2))), 1))()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model = importlib.import_module("own_model").model
    assert_as_threads(client.get_executor(), model, "mh")


def test_a_run_resumes_on_a_cluster(client):
    part = ppl.sample(MODEL, **(RUN | {"draws": 10}))
    whole = ppl.sample(MODEL, resume=part, executor=client.get_executor(), **(RUN | {"draws": 20}))
    assert whole["posterior"].equals(ppl.sample(MODEL, **RUN)["posterior"])


def test_a_failed_task_raises_its_own_error(client):
    with pytest.raises(notebook["SolverFailed"], match="no root"):
        ppl.sample(notebook["failing"](), executor=client.get_executor(), **RUN)
    assert_as_threads(client.get_executor(), MODEL, "mh")


def test_a_client_is_not_an_executor(client):
    with pytest.raises(ppl.ModelError, match="get_executor"):
        ppl.sample(MODEL, executor=client, **RUN)


def test_a_whole_fit_can_be_a_task(client):
    exec("def fit(y, run): return ppl.sample(line([1.0, 2.0, 3.0], y), **run)", notebook)
    there = client.submit(notebook["fit"], [1.0, 3.0, 2.0], RUN).result()
    assert there["posterior"].equals(ppl.sample(MODEL, **RUN)["posterior"])
