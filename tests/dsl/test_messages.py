"""The slips of a first day, and habits from other libraries, are answered with the fix."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.linalg

import ppl


@ppl.model
def mean(y=None):
    ppl.observe("y", ppl.Normal(ppl.prior("m", ppl.Normal(0, 1)), 1), y)


def within(statement):
    return lambda: ppl.model(statement)()


def pair():
    return ppl.prior("v", ppl.Normal(0, 1), shape=2)


def count():
    return ppl.prior("z", ppl.Poisson(3))


@pytest.mark.parametrize(
    ("slip", "fix"),
    [
        (lambda: ppl.Gamma(2, 3), "Gamma(alpha, *, rate=None, scale=None)"),
        (lambda: ppl.Normal(mu=0, sigma=1), "Normal(loc, scale=None, *, precision=None)"),
        (lambda: ppl.Beta(a=1, b=1), "Write Beta(alpha"),
        (lambda: ppl.sample(mean(1), random_seed=1), "takes seed="),
        (lambda: ppl.sample(mean(1), 1000), "draws=1000"),
        (lambda: ppl.predict(mean(1), "trace.nc"), "load_datatree"),
        (lambda: mean(pd.Series(pd.Categorical(["low"], ordered=True))), ".cat.codes"),
        (within(lambda: ppl.observe("y", [1], ppl.Normal(0, 1))), "distribution comes first"),
        (within(lambda: ppl.prior("a", ppl.Normal(0, 1), dims="g")), "before it is declared"),
        (lambda: mean(pl.Series(["1.5", None, "NA"])), "y[2] is 'NA'"),
        (lambda: mean(pl.Series(["NA", "1.5"])), "null_values='NA'"),
        (lambda: mean(pd.Series(["1.5", "2"])), "pd.to_numeric"),
        (within(lambda: ppl.index("g", [1, "1"])), "1 and '1', which are the same as text"),
        (within(lambda: ppl.dim("g", pd.Categorical([1, "1"]))), "the same as text"),
        (within(lambda: np.zeros(3).__setitem__([0, 2], pair())), "np.concatenate([[0], v])"),
        (within(lambda: scipy.linalg.expm(np.diag(pair()))), "expm"),
        (within(lambda: scipy.linalg.toeplitz(pair())), "ppl.blackbox"),
        (within(lambda: ppl.observe("y", ppl.OrderedLogistic(0, [0, 1]), [1, 3])), "subtract 1"),
        (within(lambda: ppl.observe("y", ppl.Bernoulli(0.5), [2, np.nan, 1])), "subtract 1"),
        (within(lambda: ppl.observe("y", ppl.Categorical([0.5, 0.5]), [0, 2])), "1. Correct"),
        (within(lambda: count() & 1), "are logical"),
        (within(lambda: np.array([1, 2]) | count()), "are logical"),
    ],
)
def test_the_error_names_the_fix(slip, fix):
    with pytest.raises((ppl.ModelError, TypeError)) as caught:
        slip()
    assert fix in str(caught.value)


@pytest.mark.parametrize(("y", "said"), [(None, 1), ([], 1), ([np.nan], 1), ([1, np.nan], 0)])
def test_a_fit_without_data_says_so(y, said, caplog):
    ppl.sample(mean(y), draws=5, tune=5, seed=1, check=False, progress=False)
    assert caplog.text.count("No data was given for y") == said


def test_the_advice_for_filling_an_array_works():
    @ppl.model
    def filled():
        ppl.deterministic("W", np.concatenate([[0], pair()])[np.array([[1, 0], [0, 2]])])

    model = filled()
    point = {model.unknowns["v"].value: [5.0, 7.0]}
    assert ppl.graph.evaluate([model.variables["W"].value], point)[0].tolist() == [[5, 0], [0, 7]]


@pytest.mark.parametrize(
    ("labels", "said"), [(["Oak", "Oak "], 1), (["\xe9", "e\u0301"], 1), (["AA", "Aa"], 0)]
)
def test_labels_that_only_look_alike_are_pointed_out(labels, said, caplog):
    within(lambda: ppl.index("g", labels))()
    assert caplog.text.count("look alike") == said
