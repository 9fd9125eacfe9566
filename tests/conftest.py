"""Shared settings. With `HYPOTHESIS_PROFILE=long`, the property tests search harder."""

import copy
import os
import random

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from ppl.run import registry

common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=50, derandomize=True, **common)
settings.register_profile("long", max_examples=2500, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def repeatable(request, monkeypatch):
    """Give a test the same random numbers in every run, whichever tests came before it.

    That covers calls with no seed, and a generator that its module shares. Any value of
    `TEST_ENTROPY` changes the numbers of both, to find a test that passes by luck.
    """
    salt = os.environ.get("TEST_ENTROPY", "")
    entropy = random.Random(request.node.nodeid + salt)
    monkeypatch.setattr(np.random.bit_generator, "randbits", entropy.getrandbits)
    for name, value in list(vars(request.module).items()):
        if isinstance(value, np.random.Generator):
            own = np.random.default_rng() if salt else copy.deepcopy(value)
            monkeypatch.setattr(request.module, name, own)


@pytest.fixture
def fresh_registry(monkeypatch):
    """Let a test register plugins that no other test sees."""
    monkeypatch.setattr(registry, "_current", [])
