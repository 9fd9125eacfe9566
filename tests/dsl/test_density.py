"""A model from a bare log density."""

import pickle

import numpy as np
import pytest

import ppl


def test_the_area_under_a_banana():
    model = ppl.density(lambda x, y: -(x**2) / 2 - (y - x**2) ** 2 / 2)
    assert ppl.sample(model, "grid", seed=0).attrs["log_evidence"] == pytest.approx(
        np.log(2 * np.pi), abs=1e-4
    )
    assert pickle.loads(pickle.dumps(model)).logp({"x": 2, "y": 1}) == -6.5


def test_shapes_defaults_and_any_names():
    def bowl(log_f, /, log_density, depth=3.0, *, table=None):
        return -depth * log_f**2 - log_density**2 - table.sum() ** 2

    model = ppl.density(bowl, log_f=2, table=(2, 3))
    point = {"log_f": [1, 2], "log_density": 1, "table": np.ones((2, 3))}
    assert model.name == "bowl" and model.logp(point) == -15 - 2 - 72


@pytest.mark.parametrize(
    ("log_f", "shapes", "message"),
    [
        (ppl.Normal(0, 1), {}, "takes a function"),
        (lambda *x: -(x[0] ** 2), {}, "must name each unknown"),
        (lambda x: -(x**2), {"y": 2}, r"y has a shape.*only \(x\)"),
        (lambda x: -(x**2), {"x": 1.5}, "x cannot have shape=1.5"),
        (lambda x, y: -(x**2), {}, "does not depend on y"),
        (lambda x: None, {}, "result of the log density"),
        (lambda x: ppl.Normal(x, 1), {}, "result of the log density"),
        (lambda x: -x if x > 0 else -np.inf, {}, "np.where"),
    ],
)
def test_refusals(log_f, shapes, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.density(log_f, **shapes)
