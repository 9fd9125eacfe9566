"""Grid approximation, against closed forms."""

import warnings

import numpy as np
import pytest
import xarray as xr
from independent_cases import CASES, density, of
from scipy import stats

import ppl
from models.peak import peak
from models.two_rates import two_rates
from ppl.testing import check_sampler, known_posteriors

pytestmark = pytest.mark.filterwarnings("error::ppl.ConvergenceWarning")
RATES = np.linspace(0.01, 5, 100)


def grid(model, seed=0, draws=5000, **options):
    return ppl.sample(model, "grid", seed=seed, draws=draws, **options)


def moments(trace, name):
    table = trace["grid"].dataset
    mean = float((table.posterior * table[name]).sum())
    return mean, float((table.posterior * (table[name] - mean) ** 2).sum()) ** 0.5


@pytest.mark.parametrize("name", CASES)
def test_automatic_grid(name):
    case = CASES[name]()
    trace = grid(case.model)
    case.check(trace)
    assert trace.attrs.get("log_evidence") == pytest.approx(case.log_evidence, abs=case.grid_error)
    assert float(trace["grid"].posterior.sum()) == pytest.approx(1)


@pytest.mark.parametrize("axes", [None, RATES, np.linspace(-1, 6, 300), np.geomspace(0.01, 5, 400)])
def test_two_rates(axes):
    trace = grid(two_rates(), axes=None if axes is None else {"rate1": axes, "rate2": axes})
    assert trace.attrs["log_evidence"] == pytest.approx(-33.65266, abs=1e-4)
    assert moments(trace, "rate1") == pytest.approx((1.1, 0.33166), abs=3e-4)
    assert moments(trace, "rate2") == pytest.approx((3.38698, 0.56365), abs=3e-4)
    table = trace["grid"].dataset.sel(rate1=1, rate2=3, method="nearest")
    point = {name: float(table[name]) for name in ("rate1", "rate2")}
    assert float(table.log_prior) == pytest.approx(-np.log(25))
    assert float(table.log_likelihood) == pytest.approx(two_rates().log_likelihood(point))


def test_peak():
    trace = grid(peak())
    assert trace.attrs["log_evidence"] == pytest.approx(1.913860, abs=1e-4)
    assert moments(trace, "x") == pytest.approx((0.269624, 3.147503), abs=3e-4)


def test_cells_do_not_widen_the_draws():
    """Even points within cells one standard deviation wide would add 1/12 to the variance."""
    x = grid(density(ppl.Normal(0, 1)), axes={"x": np.arange(-8, 9)}, draws=25_000).posterior.x
    assert float(x.var()) == pytest.approx(1, abs=4 * np.sqrt(2 / x.size))


def test_axes_may_touch_an_infinite_edge_and_name_elements():
    model = of(lambda: ppl.prior("p", ppl.Beta([0.7, 2], [2, 2])))
    trace = grid(model, axes={"p": np.linspace(0, 1, 2001), "p[1]": np.linspace(1, 0, 101)})
    assert dict(trace["grid"].sizes) == {"p[0]": 2001, "p[1]": 101}
    assert moments(trace, "p[0]")[0] == pytest.approx(0.7 / 2.7, abs=1e-3)


def test_a_discrete_axis_is_exact():
    trace = grid(of(lambda: ppl.prior("k", ppl.Binomial(4, 0.1))), axes={"k": range(5)})
    np.testing.assert_allclose(trace["grid"].posterior, stats.binom(4, 0.1).pmf(range(5)))


@pytest.mark.parametrize(
    ("law", "axis", "message"),
    [
        (ppl.Normal(0, 1), np.linspace(-6, 2, 100), "cuts off posterior mass beyond 2"),
        (ppl.Normal(20, 1), np.linspace(-6, 6, 100), "cuts off posterior mass beyond 6"),
        (ppl.Cauchy(0, 1), np.linspace(-50, 50, 1000), "cuts off"),
        (ppl.Poisson(5), range(8), "cuts off posterior mass beyond 7"),
        (ppl.Normal(0, 0.1), np.arange(-5, 6), "too coarse for the peak near 0"),
        (ppl.Normal(0.5, 0.1), np.arange(-5, 6), "too coarse"),
        (ppl.Poisson(50), range(0, 200, 25), "too coarse"),
    ],
)
def test_a_poor_grid_is_reported(law, axis, message):
    with pytest.warns(ppl.ConvergenceWarning, match=f"axis for x .*{message}") as caught:
        grid(of(lambda: ppl.prior("x", law)), axes={"x": axis})
    assert caught[0].filename == __file__


def test_nan_is_rejected_counted_and_reported():
    model = of(lambda: ppl.factor("f", np.log(1 - ppl.prior("x", ppl.Normal(0, 1)))))
    with pytest.warns(RuntimeWarning, match="NaN"):
        trace = grid(model)
    assert trace.posterior.x.max() < 1


def flat_tail():
    ppl.factor("f", -np.log1p(abs(ppl.prior("x", ppl.Flat()))))


def flat_tail_of_a_scale():
    ppl.observe("y", ppl.Normal(0, ppl.prior("x", ppl.HalfFlat())), 1.0)


@pytest.mark.parametrize("sampler", ["grid", "rejection"])
@pytest.mark.parametrize("body", [flat_tail, flat_tail_of_a_scale])
def test_an_improper_posterior_is_an_error(sampler, body):
    with pytest.raises(ppl.SamplingError, match="improper"):
        ppl.sample(of(body), sampler, seed=0)


@pytest.mark.parametrize(
    ("law", "axes", "message"),
    [
        (ppl.Normal(np.zeros(5), 1), None, "1 to 4 unknown numbers.*'nuts'"),
        (ppl.Normal(np.zeros(4), 1), {"x": np.arange(1000)}, "past the limit of 50,000,000"),
        (ppl.Dirichlet([1, 1]), {"x": RATES}, "elements of x"),
        (ppl.Multinomial(3, [0.5, 0.5]), None, "cannot move x"),
        (ppl.Normal(0, 1), {}, "no values for x"),
        (ppl.Normal(0, 1), {"x": RATES, "y": RATES}, r"has \['y'\]"),
        (ppl.Normal(0, 1), {"x": (0, 1)}, "at least 3"),
        (ppl.Poisson(1), {"x": RATES}, "whole numbers"),
        (ppl.HalfNormal(1), {"x": -RATES}, "zero all over the grid"),
    ],
)
def test_refusals(law, axes, message):
    with pytest.raises((ppl.ModelError, ppl.SamplingError), match=message):
        grid(of(lambda: ppl.prior("x", law)), axes=axes)


@pytest.mark.parametrize("name", ["change_point", "simplex"])
def test_cores_do_not_matter_and_the_trace_saves(name, tmp_path):
    one, two = (grid(CASES[name]().model, cores=cores) for cores in (1, 2))
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        one.to_netcdf(tmp_path / "trace.nc")
    saved = xr.load_datatree(tmp_path / "trace.nc")
    for group in ("posterior", "grid"):
        xr.testing.assert_equal(saved[group].dataset, two[group].dataset)


@pytest.mark.parametrize("sampler", ["grid", "rejection"])
def test_conformance(sampler):
    assert set(check_sampler(sampler)) == set(known_posteriors())
