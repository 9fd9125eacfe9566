"""The pictures show the numbers that they claim to."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from independent_cases import CASES
from matplotlib.figure import Figure
from scipy import stats

import ppl
from models.bivariate_normal import CONDITIONALS, bivariate_normal
from models.peak import peak
from models.two_rates import two_rates
from ppl_samplers.gibbs import textbook


@pytest.fixture
def ax():
    axes = Figure().subplots()
    yield axes
    axes.figure.draw_without_rendering()


@pytest.fixture(scope="module")
def chain():
    moves = {"x": lambda x: ppl.Normal(x, 1)}
    options = {"keep_rejected": True, "save_warmup": True, "tune": 50, "check": False, "seed": 0}
    model = ppl.model(lambda: ppl.prior("x", ppl.Normal(0, 1), shape=2))()
    return ppl.sample(model, "mh", proposal=moves, **options)


def test_importing_ppl_leaves_matplotlib_alone():
    code = "import sys, ppl; ppl.plots.path; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_path_starts_in_warm_up_and_marks_what_was_rejected(chain, ax):
    ppl.plots.path(chain, "x[0]", "x[1]", draws=50, ax=ax)
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), chain.warmup_posterior.x[0])
    rejected = chain.warmup_proposals.x.values[0][chain.warmup_sample_stats.accepted[0] == 0]
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), rejected)


def test_a_rejected_proposal_is_where_the_chain_stood_still(chain, ax):
    ppl.plots.proposals(chain, "x[1]", ax=ax)
    still = np.flatnonzero(np.diff(ax.lines[0].get_ydata()) == 0) + 1
    assert set(ax.collections[0].get_offsets()[:, 0]) - {0} == set(still)


def test_acceptance_of_metropolis_and_of_rejection(chain, ax):
    trace = ppl.sample(peak(), "rejection", keep_rejected=True, seed=0)
    ppl.plots.acceptance(chain, "x[0]", ax=ax)
    ppl.plots.acceptance(trace, "x", ax=ax)
    accepted = int(chain.sample_stats.accepted.sum())
    counts = [4000 - accepted, accepted, trace["rejected"].x.size, 4000]
    assert [bars.datavalues.sum() for bars in ax.containers] == pytest.approx(counts, abs=30)


def test_histogram_of_whole_numbers(ax):
    trace = ppl.sample(ppl.model(lambda: ppl.prior("k", ppl.Poisson(3)))(), "grid", seed=0)
    ppl.plots.histogram(trace, "k", stats.poisson(3).pmf, ax=ax)
    np.testing.assert_allclose(ax.patches[0].get_data().values, ax.lines[0].get_ydata(), atol=0.03)


def test_lag_and_scatter(chain, ax):
    x = chain.posterior.x.values
    ppl.plots.lag(chain, "x[0]", 2, ax=ax)
    ppl.plots.scatter(chain, "x[0]", "x[1]", ax=ax)
    np.testing.assert_array_equal(ax.collections[0].get_offsets()[0], x[0, [0, 2], 0])
    np.testing.assert_array_equal(ax.collections[1].get_offsets(), x.reshape(-1, 2))


def test_envelope_marks_only_what_is_not_covered(ax):
    assert not ppl.plots.envelope(peak(), ppl.Laplace(1, 3), 12.5, (-25, 25), ax=ax).collections
    ppl.plots.envelope(peak(), ppl.Normal(1, 4), 75, (-25, 25), ax=ax)
    left, right = (path.vertices[:, 0] for path in ax.collections[0].get_paths())
    assert (left.max(), right.min()) == pytest.approx((-13.97, 20.33), abs=0.03)


def test_heat_map_and_marginal_of_a_grid(ax):
    trace = ppl.sample(two_rates(), "grid", seed=0)
    ppl.plots.grid(trace, "rate2", "rate1", truth={"rate1": 1, "rate2": 3}, ax=ax)
    first, second = trace["grid"].rate1.values, trace["grid"].rate2.values
    exact = np.outer(stats.gamma(11, scale=0.1).pdf(first), stats.gamma(34, scale=0.1).pdf(second))
    np.testing.assert_allclose(ax.collections[0].get_array(), exact / exact.max(), atol=1e-9)
    curve = ppl.plots.grid(trace, "rate1", ax=ax).lines[-1].get_ydata()
    np.testing.assert_allclose(curve, exact.sum(1) / exact.sum(1).max(), atol=1e-9)


def test_a_curved_grid_is_drawn_in_natural_values(ax):
    ppl.plots.grid(ppl.sample(CASES["ordered"]().model, "grid", seed=0), "x[0]", "x[1]", ax=ax)
    mesh = ax.collections[0]
    exact = np.exp(-0.5 * (mesh.get_coordinates() ** 2).sum(-1))
    np.testing.assert_allclose(mesh.get_array(), exact / exact.max(), atol=1e-9)


@pytest.mark.parametrize(
    ("sampler", "options", "corner"),
    [
        ("gibbs", {"steps": {"x": "slice", "y": "slice"}}, (1, 0)),
        ("gibbs", {"steps": {"y": "slice", "x": "slice"}}, (0, 1)),
        (textbook.gibbs, {"conditionals": CONDITIONALS}, (1, 0)),
        ("gibbs", {"steps": {"x": "slice", "y": "slice"}, "thin": 2}, (1, 1)),
        ("gibbs", {}, (1, 1)),  # one joint draw
    ],
)
def test_the_staircase_turns_where_the_chain_did(sampler, options, corner, ax):
    trace = ppl.sample(bivariate_normal(), sampler, tune=5, draws=5, check=False, **options)
    second = ppl.plots.path(trace, "x", "y", ax=ax).lines[0].get_path().vertices[1]
    assert tuple(second) == (trace.posterior.x[0, corner[0]], trace.posterior.y[0, corner[1]])


def test_darts_fall_on_their_own_side_of_the_density(ax):
    laplace = ppl.Laplace(1, 3)
    options = {"proposal": {"x": laplace}, "bound": 12.5, "keep_rejected": True, "seed": 0}
    trace = ppl.sample(peak(), "rejection", **options)
    ppl.plots.envelope(peak(), laplace, 12.5, (-99, 99), darts=trace, ax=ax)
    for darts, accepted in zip(ax.collections, (True, False), strict=True):
        x, height = np.array(darts.get_offsets()).T
        assert ((height < np.exp(peak().compile(False).logp(x[:, None]))) == accepted).all()
    x, height = np.vstack([darts.get_offsets() for darts in ax.collections]).T
    assert stats.kstest(height / (12.5 * stats.laplace(1, 3).pdf(x)), "uniform").pvalue > 1e-4
    with pytest.raises(ppl.ModelError, match=r"theirs has the bound 12\.5"):
        ppl.plots.envelope(peak(), laplace, 20, (-9, 9), darts=trace, ax=ax)


@pytest.mark.filterwarnings("ignore:The grid's axis")
def test_a_coarse_grid_is_its_points(ax):
    first, second = np.linspace(0.5, 2, 4), np.linspace(2, 5, 7)
    trace = ppl.sample(two_rates(), "grid", axes={"rate1": first, "rate2": second})
    [points] = ppl.plots.grid(trace, "rate1", "rate2", ax=ax).collections
    exact = stats.gamma([11, 34], scale=0.1).pdf(points.get_offsets()).prod(1)
    np.testing.assert_allclose(np.ravel(points.get_array()), exact / exact.max())
    assert exact.size == 28 and points.colorbar.ax.get_ylabel() == "relative posterior"
    assert ppl.plots.grid(trace, "rate1", ax=ax).lines[0].get_linestyle() == "None"


def test_histogram_against_a_distribution(chain, ax):
    x, y = ppl.plots.histogram(chain, "x[0]", ppl.Normal(0, 2), ax=ax).lines[0].get_data()
    np.testing.assert_allclose(y, stats.norm(0, 2).pdf(x))


@pytest.mark.parametrize("name", [r"$\nonsense$ <b> & c", "_a[1]"])
def test_names_stay_text_and_each_picture_has_a_key(name):
    model = ppl.model(lambda: ppl.prior(name, ppl.Normal(0, 1)))()
    walk = ppl.sample(model, "mh", scale=2, keep_rejected=True, check=False)
    for picture, arguments in {
        "path": (walk, name, name),
        "proposals": (walk, name),
        "acceptance": (walk, name),
        "histogram": (walk, name),
        "scatter": (walk, name, name),
        "lag": (walk, name),
        "envelope": (model, ppl.Cauchy(0, 1), 2, (-4, 4)),
        "grid": (ppl.sample(model, "grid"), name),
    }.items():
        ax = getattr(ppl.plots, picture)(*arguments, ax=Figure().subplots())
        ax.figure.draw_without_rendering()  # which fails on mathematics that it cannot read
        assert name in ax.get_xlabel() + ax.get_ylabel() and ax.get_legend().get_texts()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda t: ppl.plots.scatter(peak(), "x", "x"), "needs a trace.*not a Model"),
        (lambda t: ppl.plots.path(t, "x[0]", "x[1]", chain=4), "chain must be from 0 to 3"),
        (lambda t: ppl.plots.proposals(t, "x[0]", draws=0), "draws must be"),
        (lambda t: ppl.plots.histogram(t, "x[0]", ppl.Poisson(1)), "of one real number"),
        (lambda t: ppl.plots.histogram(t, "x[0]", stats.norm()), r"SciPy distribution's \.pdf"),
        (lambda t: ppl.plots.envelope(peak(), {"x": ppl.Normal(0, 1)}, 2, (0, 1)), "proposal must"),
        (lambda t: ppl.plots.envelope(peak(), ppl.Normal(0, 1), 2, (1, 0)), "span is"),
        (lambda t: ppl.plots.envelope(peak(), ppl.Normal(0, 1), 2, (0, 1), darts=t), "'rejection'"),
    ],
)
def test_bad_input_names_the_cause(chain, call, message):
    with pytest.raises(ppl.ModelError, match=message):
        call(chain)
    plt.close("all")


def test_errors_say_what_to_do(chain, ax):
    with pytest.raises(ppl.ModelError, match=r"Try 'x\[0\]'"):
        ppl.plots.lag(chain, "x", ax=ax)
    with pytest.raises(ppl.ModelError, match="sampler 'grid'"):
        ppl.plots.grid(chain, "x", ax=ax)
