"""An interval of a truncated law, as for delays that are seen by the day, and only if short."""

import numpy as np
import pytest
from scipy import stats

import ppl


@pytest.mark.parametrize(
    ("law", "exact"),
    [
        (lambda s: ppl.Gamma(3, scale=s), stats.gamma(3, scale=2.5)),
        (lambda s: ppl.Poisson(s), stats.poisson(2.5)),
    ],
)
def test_its_mass_is_that_of_the_part_inside_the_bounds(law, exact):
    low, top = np.array([0.0, 1, 4, 7]), np.array([3, 9, 5, np.inf])

    @ppl.model
    def delays():
        cut = ppl.Truncated(law(ppl.prior("s", ppl.HalfFlat())), lower=1, upper=top)
        ppl.observe("y", cut, ppl.Between(low, low + 2))

    inside = exact.cdf(np.minimum(low + 2, top)) - exact.cdf(np.maximum(low, 1) - 1e-12)
    expected = np.log(inside / (exact.cdf(top) - exact.cdf(1 - 1e-12))).sum()
    assert delays().log_likelihood({"s": 2.5}) == pytest.approx(expected, rel=1e-9)
    assert delays().log_likelihood({"s": -1.0}) == -np.inf
