"""What can go wrong, and how the user is told."""

import logging
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

quiet = ContextVar("quiet", default=False)  # while a model is called on data that no user gave


class ModelError(ValueError):
    """The model, its data or an argument is wrong. The message names the place and the fix."""


class TooFewEntries(ModelError):
    """An axis lacks an entry that the model needs, as rows to predict may lack a fitted label."""

    labelled = False  # whether the model had declared any labels by then


class SamplingError(RuntimeError):
    """A sampler or an optimiser cannot give a trustworthy answer for this model."""


class ConvergenceWarning(UserWarning):
    """The run finished, but its draws may not represent the posterior."""


def say(message: str) -> None:
    """Tell the user something that is worth knowing, but is no fault."""
    if not quiet.get():
        logging.getLogger("ppl").warning(message)


def listed(names: Iterable[Any], most: int = 12) -> str:
    """The first few names, for a message."""
    words = list(map(str, names))
    return ", ".join(words[:most]) + (", ..." if len(words) > most else "")


def require_count(name: str, value: Any, least: int) -> None:
    """Refuse an argument that is not a whole number of at least `least`."""
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise ModelError(f"{name} must be a whole number of at least {least}, not {value!r}.")
