"""Fitting the learned changes of variables to some draws."""

from collections.abc import Callable, Sequence

import numpy as np

from ppl.graph import Array
from ppl.target.posterior import Change, Compile, Posterior

NEWTON_STEPS = 12
SHARES = 1 - 0.25 ** np.arange(8)[:, None]  # of z that is kept in a step: none, up to nearly all


def adapted(posterior: Posterior, parameters: Array, points: Array, compile: Compile) -> Array:
    """Set the `parameters`, and return the same points in the coordinates that they give.

    If some of those are not finite, everything stays as it was.
    """
    before, moved = parameters.copy(), points
    for change in reversed(_from_first_learned(posterior)):
        moved = compile(change.backward, change.after)(moved)
    if np.isfinite(moved := _learned(posterior, parameters, moved, compile)).all():
        return moved
    parameters[:] = before
    return points


def settle(
    posterior: Posterior,
    parameters: Array,
    slots: Array,
    logp_and_grad: Callable[[Array], tuple[Array, Array]],
    compile: Compile,
) -> None:
    """Set the first parameters, by Newton's method from the origin. z = 0 is a whole step."""
    size = sum(x.size for x in _from_first_learned(posterior)[0].before)
    x = _learned(posterior, parameters, np.zeros((1, size)), compile)
    for _ in range(NEWTON_STEPS):
        trials = np.repeat(x, len(SHARES) + 1, axis=0)
        trials[1:, slots] *= SHARES
        heights = logp_and_grad(trials)[0]
        if not heights.max() > heights[0] + 1:
            return
        x = adapted(posterior, parameters, trials[heights.argmax(), None], compile)


@np.errstate(all="ignore")
def _learned(posterior: Posterior, parameters: Array, points: Array, compile: Compile) -> Array:
    """Learn from points in the variables before the first learned change, and carry them over."""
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
