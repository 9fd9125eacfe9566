"""Bad arguments are refused, and a solve that cannot finish rejects its point."""

import numpy as np
import pytest

import ppl
from ppl.graph import variable


def decay(t, y):
    return -y


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"f": 3.0}, r"takes \(f, t0, y0, times\), and f is 3.0"),
        ({"t0": [0, 5]}, r"t0 is one time, not shape \(2,\)"),
        ({"t0": np.nan}, "t0 is nan"),
        ({"y0": []}, "at least one state"),
        ({"y0": [1, np.inf]}, r"y0\[1\] is inf"),
        ({"times": [1, None]}, r"times\[1\] is nan"),
        ({"times": [1, -2]}, r"from t0 = 0, and times\[1\] is -2"),
        ({"times": ["1", "2"]}, r"times\[0\] is '1'"),
        ({"rtol": 0}, "rtol must be one number from 1e-13"),
        ({"rtol": variable("r")}, "not unknowns"),
        ({"atol": 0}, "atol must be a positive number"),
        ({"atol": [1e-9] * 3}, "or one for each state"),
        ({"max_steps": 1.5}, "positive integer"),
        ({"max_steps": 10**9}, "over 2 GB"),
        ({"y0": np.ones(10**5)}, "over 2 GB"),
        ({"f": lambda t, y: None}, "returned None"),
        ({"f": lambda t, y: y[0]}, r"y0 has shape \(2,\), but f\(t, y\) returns shape \(\)"),
        ({"f": lambda t, y: [y[0], y[1], 0]}, r"returns shape \(3,\)"),
        ({"f": lambda t, y: y if t > 1 else -y}, "np.where"),
        ({"f": lambda t, y: np.array([y[1], y[0]])}, "np.stack"),
        ({"f": lambda t, y: np.log(y - 5)}, "at t = 0: f is NaN"),
        ({"f": lambda t, y: y**2}, r"at t = 0\.5\d*: no step is short enough"),
        ({"f": lambda t, y: -np.sqrt(1.5 - t) * y}, r"at t = 1\.5: no step is short enough"),
        ({"f": lambda t, y: [1e5 * y[1], -1e5 * y[0]]}, "used up its 10,080 steps"),
        ({"f": lambda t, y: -3 * np.sign(y)}, r"t = 0\.333.*smooth the switch"),
        ({"max_steps": 2}, "used up its 2 steps"),
    ],
)
def test_an_error_names_the_cause(changes, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.solve_ode(**{"f": decay, "t0": 0, "y0": [1, 2], "times": [1, 2]} | changes)


def model_of(f, **options):
    @ppl.model
    def model():
        k = ppl.prior("k", ppl.Normal(0, 1))
        ppl.observe("y", ppl.Normal(ppl.solve_ode(f(k), 0, 1, [1, 20]), 1), [1, 2])

    return model()


def test_a_statement_inside_f_is_refused():
    with pytest.raises(ppl.ModelError, match=r"declared inside the function of ppl\.solve_ode"):
        model_of(lambda k: lambda t, y: ppl.prior("b", ppl.Normal(0, 1)) * y)


def test_data_inside_f_is_checked():
    with pytest.raises(ppl.ModelError, match="NaN in it"):
        model_of(lambda k: lambda t, y: k * (t > np.array([1, np.nan])).sum())
    with pytest.raises(ppl.ModelError, match="from 0 to 2, but its axis has 2 entries"):
        model_of(lambda k: lambda t, y: k * ppl.constant([1, 2])[np.floor(t / 7)])
    model_of(lambda k: lambda t, y: k * ppl.constant([1, 2, 3])[np.floor(t / 7)])


@ppl.model
def explosive():
    """The solution reaches infinity at 1 / k, and a choice hides what a failed solve gives."""
    k = ppl.prior("k", ppl.Uniform(0, 2))
    y = ppl.solve_ode(lambda t, y: k * y**2, 0, 1, 1.0)
    ppl.factor("flat", np.where(y < 0, 1, 0), prior=False)


def test_a_failed_solve_rejects_the_point_and_is_counted():
    target = explosive().compile()
    good, bad = target.unconstrain({"k": 0.5}), target.unconstrain({"k": 1.5})
    assert target.logp(bad) == -np.inf and target.nan_count == 1
    assert np.isfinite(target.logp(good)) and target.nan_count == 1


def test_a_run_reports_failed_solves():
    with pytest.warns(RuntimeWarning, match="solve_ode.*max_steps"):
        trace = ppl.sample(explosive(), "mh", seed=1, check=False)
    k = trace.posterior["k"].values
    assert trace.attrs["nan_count"] > 0 and k.max() < 1
    assert k.mean() == pytest.approx(0.5, abs=0.05)


def test_an_unknown_time_before_the_start_is_a_failure():
    @ppl.model
    def model():
        start = ppl.prior("start", ppl.Normal(0, 1))
        ppl.observe("y", ppl.Normal(ppl.solve_ode(decay, start, 1, [1, 2]), 1), [1, 2])

    target = model().compile()
    assert np.isfinite(target.logp_and_grad([1.0])[1]).all()
    for start in (1.01, np.nan, -np.inf):
        assert target.logp_and_grad([start])[0] == -np.inf
    assert target.nan_count == 3


def test_a_model_whose_solves_all_fail_says_so():
    with pytest.raises((ppl.SamplingError, ppl.ModelError), match=r"failed ppl\.solve_ode"):
        ppl.sample(model_of(lambda k: lambda t, y: (1 + k**2) * y**2), seed=1)


def test_prior_draws_whose_solves_fail_say_so():
    with pytest.raises(ppl.ModelError, match=r"failed ppl\.solve_ode"):
        ppl.sample_prior(model_of(lambda k: lambda t, y: k * y**2), seed=1)
