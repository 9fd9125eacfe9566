"""A parameter that is NaN is counted as a NaN density, and one that is out of range is not."""

import numpy as np
import pytest

import ppl

ROWS = np.linspace(1, 2, 100)
CASES = {
    "scale": (lambda r: ppl.Normal(0, r), 0.5),
    "scale, reduced": (lambda r: ppl.Normal(ROWS, r), ROWS**2),
    "rate by row": (lambda r: ppl.Poisson(ROWS * r), np.ones(100)),
    "probability": (lambda r: ppl.Bernoulli(r), [0, 1]),
    "another category": (lambda r: ppl.Categorical(np.stack([0.5, r, 0.5 - r])), 0),
    "bound": (lambda r: ppl.Uniform(-1, r), 0.0),
    "concentration": (lambda r: ppl.Dirichlet(np.stack([1, r])), [0.4, 0.6]),
    "covariance": (lambda r: ppl.MvNormal(np.zeros(4), cov=r * np.eye(4)), np.ones(4)),
    "truncated": (lambda r: ppl.Truncated(ppl.Normal(0, r), lower=0), ROWS),
    "censored": (lambda r: ppl.Censored(ppl.Normal(0, r), upper=1), [0.5, 1.0]),
    "component": (lambda r: ppl.Mixture([0.5, 0.5], [ppl.Normal(0, 1), ppl.Normal(0, r)]), ROWS),
    "components": (lambda r: ppl.Mixture([0.5, 0.5], ppl.Normal(0, np.stack([1, r]))), ROWS),
}


def model_of(case, parameter):
    dist, data = CASES[case]

    @ppl.model
    def model():
        ppl.observe("y", dist(parameter(ppl.prior("x", ppl.Normal(0, 1)))), data)

    return model()


@pytest.mark.parametrize("case", CASES)
def test_only_nan_is_counted(case):
    target = model_of(case, lambda x: np.sqrt(x) - 2).compile()
    assert target.logp([0.25]) == -np.inf
    assert np.isfinite(target.logp([2.25**2]))
    assert target.nan_count == 0
    assert target.logp([-1.0]) == -np.inf
    assert target.nan_count == 1


def test_a_run_reports_the_root_of_a_negative_variance():
    with pytest.warns(RuntimeWarning, match="was NaN at"):
        ppl.sample(model_of("scale", np.sqrt), "mh", draws=200, seed=1, check=False)


def test_the_check_is_not_compiled_for_a_positive_parameter():
    target = model_of("scale, reduced", lambda x: np.sqrt(np.exp(x))).compile()
    assert "logical_or" not in {node.op.name for node in ppl.graph.walk(target.expressions[1:])}
