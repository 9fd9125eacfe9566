"""`python -m ppl.testing [sampler ...]`: simulation-based calibration on several small models."""

import argparse
import sys
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

import ppl
from ppl.run.registry import registry
from ppl.testing.calibration import calibrate
from ppl.testing.conformance import suits


@ppl.model
def normal(y: Any = None) -> None:
    mu, sigma = ppl.prior("mu", ppl.Normal(0, 2)), ppl.prior("sigma", ppl.LogNormal(0, 0.7))
    ppl.observe("y", ppl.Normal(mu * np.ones(4), sigma), y)


@ppl.model
def counts(y: Any = None, heads: Any = None) -> None:
    rate, p = ppl.prior("rate", ppl.Gamma(2, rate=1)), ppl.prior("p", ppl.Beta(1, 2))
    ppl.observe("y", ppl.Poisson(rate * np.array([0.5, 1])), y)
    ppl.observe("heads", ppl.Binomial(3, p), heads)


@ppl.model
def groups(y: Any = None) -> None:
    effect = ppl.prior("effect", ppl.Normal(0, ppl.prior("tau", ppl.LogNormal(0, 0.5))), shape=2)
    ppl.observe("y", ppl.Binomial(6, logits=effect), y)


@ppl.model
def change_point(y: Any = None) -> None:
    day, rate = ppl.prior("day", ppl.DiscreteUniform(0, 5)), ppl.prior("rate", ppl.Gamma(4, rate=1))
    ppl.observe("y", ppl.Poisson(np.where(np.arange(6) < day, 1, rate)), y)


@ppl.model
def states(y: Any = None) -> None:
    first = ppl.prior("first", ppl.Bernoulli(0.3))
    second = ppl.prior("second", ppl.Binomial(3, 0.2 + 0.5 * first))
    ppl.observe("y", ppl.Poisson(np.stack([1 + first, 1 + second])), y)


MODELS = (normal, counts, groups, change_point, states)


def _obstacle(sampler: str, model: ppl.Model) -> str | None:
    """The kind of unknown in this model that the sampler is not for, if any."""
    if sampler == "exact":
        return None if model.compile().discrete.all() else "continuous"
    return None if suits(registry().find("sampler", sampler), model, {}) else "discrete"


def main(arguments: Sequence[str] | None = None) -> int:
    """Print a line for each sampler and model, and return the number that failed."""
    parser = argparse.ArgumentParser("python -m ppl.testing", description=__doc__)
    parser.add_argument("samplers", nargs="*", help="by default, all that are installed")
    parser.add_argument("--replications", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    given, failures = parser.parse_args(arguments), 0
    for sampler in given.samplers or ppl.samplers():
        for function in MODELS:
            began, result = time.perf_counter(), "passed"
            try:
                if kind := _obstacle(sampler, function()):
                    result = f"skipped: it has a {kind} unknown"
                else:
                    calibrate(function, sampler, replications=given.replications, seed=given.seed)
            except (AssertionError, ppl.SamplingError) as error:
                notes = getattr(error, "__notes__", [])
                result, failures = "\n".join([f"FAILED: {error}", *notes]), failures + 1
            seconds = time.perf_counter() - began
            print(f"{sampler:12}{function.__name__:14}{seconds:6.1f} s  {result}", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main())
