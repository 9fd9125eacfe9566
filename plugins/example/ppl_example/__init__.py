"""The hooks that ppl finds through the entry point in pyproject.toml."""

from collections.abc import Callable

import ppl
from ppl_example.elliptical import elliptical
from ppl_example.ensemble import ensemble


@ppl.hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    """Offer the sampler."""
    register("ensemble", ensemble, tune=2000, needs="continuous")


@ppl.hookimpl
def register_steps(register: Callable[..., None]) -> None:
    """Offer the step."""
    register("elliptical", elliptical)
