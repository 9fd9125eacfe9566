"""Shared settings. With `HYPOTHESIS_PROFILE=long`, the property tests search harder."""

import os

import pytest
from hypothesis import HealthCheck, settings

from ppl.run import registry

common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=50, derandomize=True, **common)
settings.register_profile("long", max_examples=2500, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture
def fresh_registry(monkeypatch):
    """Let a test register plugins that no other test sees."""
    monkeypatch.setattr(registry, "_current", [])
