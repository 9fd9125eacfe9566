"""The benchmark harness: one tiny case from end to end, and the rules that it judges by."""

import json
import sys

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from benchmarks.__main__ import main
from benchmarks.comparisons import Ratio, against_best_peer, arrange
from benchmarks.diagnostics import elements, summarise
from benchmarks.report import report


def test_a_run_is_kept_and_a_later_one_adds_to_it(tmp_path, capsys):
    out = tmp_path / "results.jsonl"
    command = ["sunspots_yearly", "--peers", "--out", str(out)]
    main([*command, "--limit", "0.0001"])
    assert "over 0.0001 s" in capsys.readouterr().out

    main([*command, "--limit", "300"])
    main([*command, "--limit", "300", "--baseline", sys.executable])
    stopped, ours, baseline = map(json.loads, out.read_text().splitlines())
    assert "timed_out" in stopped
    assert (ours["engine"], baseline["engine"]) == ("ppl", "baseline")
    assert ours["moments"].keys() == {"a", "b"}
    printed = capsys.readouterr().out
    assert "| Easy | ppl | 1 of 1 | 1 of 1 |" in printed
    assert "checked against baseline: sunspots_yearly" in printed


def test_a_posterior_needs_its_checkout(capsys):
    with pytest.raises(SystemExit):
        main(["rats"])
    assert "rats needs --posteriordb" in capsys.readouterr().err


@pytest.mark.parametrize("correlation", [-0.3, 0, 0.9])
@pytest.mark.parametrize("shape", [np.positive, np.exp, np.round])
def test_diagnostics_are_those_of_arviz(correlation, shape):
    noise = np.random.default_rng(0).normal(size=(4, 1000)) * np.sqrt(1 - correlation**2)
    x = shape(lfilter([1], [1, -correlation], noise))
    found = summarise({"x": x, "constant": np.ones_like(x)})
    assert found["rhat"] == pytest.approx(array_stats.rhat(x), abs=1e-6)
    assert found["ess"] == pytest.approx(array_stats.ess(x, method="bulk"), rel=0.01)
    errors = [float(array_stats.mcse(x, method=method)) for method in ("mean", "sd")]
    expected = [x.mean(), errors[0], x.std(), errors[1]]
    assert found["moments"] == {"x": pytest.approx(expected, rel=0.01)}


def fit(engine, seconds, loc=0.0, scale=1.0, divergences=0):
    x = np.random.default_rng(list(engine.encode())).normal(loc, scale, (4, 1000, 2))
    label = {"case": "rats", "engine": engine, "seed": 1}
    return label | {"seconds": seconds, "divergences": divergences} | summarise(elements({"x": x}))


def test_the_ratio_is_to_the_best_peer_that_converged():
    apart = np.arange(4)[:, None, None]
    ours, slow = fit("ppl", 1), fit("stanli", 10)
    row = arrange([ours, slow, fit("numpyro", 1e-6, loc=apart), fit("baseline", 0.1)])["rats"]
    assert against_best_peer(row) == Ratio(pytest.approx(10 * ours["ess"] / slow["ess"]), "stanli")


def test_a_peer_that_timed_out_gives_only_a_bound():
    ours = fit("ppl", 2)
    table = arrange([ours, {"case": "rats", "engine": "stanli", "seed": 1, "timed_out": 40}])
    bound = Ratio(pytest.approx(ours["ess"] / 200), "stanli", is_bound=True)
    assert against_best_peer(table["rats"]) == bound
    assert "The peer timed out on rats" in report(table)


@pytest.mark.parametrize("mistake", [{"loc": 0.2}, {"scale": 1.15}])
def test_a_wrong_fit_is_not_clean_and_has_no_speed(mistake):
    table = arrange([fit("ppl", 1, **mistake), fit("stanli", 10)])
    assert not table["rats"]["ppl"][0]["clean"]
    assert "as ppl has no speed: rats" in report(table)


@pytest.mark.parametrize(
    ("seconds", "divergences", "clean"), [(39, 4, True), (39, 5, False), (41, 0, False)]
)
def test_what_is_clean(seconds, divergences, clean):
    table = arrange([fit("ppl", seconds, divergences=divergences)])
    assert table["rats"]["ppl"][0]["clean"] is clean
