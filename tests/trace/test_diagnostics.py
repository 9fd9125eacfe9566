"""The check's R-hat and ESS are ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from ppl.trace.diagnostics import diagnose

KINDS = {
    "plain": lambda x: x,
    "tied": np.round,
    "binary": lambda x: (x > 0) * 1.0,
    "rare": lambda x: (x == x.max()) * 1.0,
    "shifted": lambda x: x + np.arange(len(x))[:, None],
    "stretched": lambda x: x * np.arange(1, len(x) + 1)[:, None],
    "one stuck": lambda x: x * (np.arange(len(x)) > 0)[:, None],
    "huge": lambda x: 1e200 * x,
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("correlation", [-0.9, 0, 0.6, 0.995])
@pytest.mark.parametrize("shape", [(4, 1000), (2, 20), (3, 333)])
def test_the_numbers_are_those_of_arviz(kind, correlation, shape):
    noise = np.random.default_rng(0).normal(size=shape)
    draws = KINDS[kind](lfilter([1], [1, -correlation], noise))
    with np.errstate(all="ignore"):
        bulk = array_stats.ess(draws, method="bulk")
        tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
        np.testing.assert_allclose(diagnose(draws), [array_stats.rhat(draws), min(bulk, tail)])
