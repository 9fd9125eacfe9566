"""All the tests that a plugin needs, but for its own options."""

import ppl_example
import pytest

import ppl

ppl.use(ppl_example)  # does nothing once the package is installed


def test_the_sampler():
    ppl.testing.check_sampler("ensemble", resumable=True)


def test_the_step():
    ppl.testing.check_step("elliptical", resumable=True)


@pytest.mark.parametrize("options", [{"walkers": 3}, {"stretch": 1}])
def test_options_that_cannot_work(options):
    with pytest.raises(ppl.ModelError, match="walkers >= 4 and stretch > 1"):
        ppl.sample(ppl.testing.known_posteriors()["correlated"].model, "ensemble", **options)
