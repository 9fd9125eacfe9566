"""Fitting the learned changes of variables to some draws."""

from collections.abc import Sequence

import numpy as np

from ppl.graph import Array
from ppl.target.posterior import Change, Compile, Posterior


def adapted(posterior: Posterior, parameters: Array, points: Array, compile: Compile) -> Array:
    """Set the `parameters`, and return the same points in the coordinates that they give."""
    changes = _from_first_learned(posterior)
    for change in reversed(changes):
        points = compile(change.backward, change.after)(points)
    return learned(posterior, parameters, points, compile)


def learned(posterior: Posterior, parameters: Array, points: Array, compile: Compile) -> Array:
    """The same, from points in the variables before the first learned change."""
    start = 0
    for change in _from_first_learned(posterior):
        if change.learner:
            found = change.learner.learn(points, compile)
            parameters[start : start + found.size] = found
            start += found.size
        points = compile(change.forward, change.before)(points)
    return np.asarray(points)


def _from_first_learned(posterior: Posterior) -> Sequence[Change]:
    changes = posterior.changes
    return next((changes[i:] for i, change in enumerate(changes) if change.learner), ())
