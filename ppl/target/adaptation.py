"""Fitting the learned changes of variables to some draws."""

from collections.abc import Callable, Sequence

import numpy as np

from ppl.graph import Array
from ppl.graph.analysis.pieces import Pieces
from ppl.native.link import meanwhile
from ppl.target.posterior import Change, Compile, Posterior

NEWTON_STEPS = 12
SHARES = 1 - 0.25 ** np.arange(8)[:, None]  # of z that is kept in a step: none, up to nearly all


def adapted(posterior: Posterior, parameters: Array, points: Array, compile: Compile) -> Array:
    """Set the `parameters`, and return the same points in the coordinates that they give.

    If some of those are not finite, everything stays as it was.
    """
    before, moved = parameters.copy(), _before_learned(posterior, points, compile)
    if np.isfinite(moved := _learned(posterior, parameters, moved, compile)).all():
        return moved
    parameters[:] = before
    return points


def settle(
    posterior: Posterior,
    parameters: Array,
    home: Array,
    slots: Array,
    logp_and_grad: Callable[[Array], tuple[Array, Array]],
    compile: Compile,
) -> None:
    """Set the first parameters, by Newton's method. z = 0 is a whole step.

    It starts with the effects at zero and the rest at `home`, so that of several modes it tends to
    reach the one that the priors point to.
    """
    x = _without_effects(posterior, home[None])

    def begin() -> None:
        x[:] = _learned(posterior, parameters, x, compile)
        _before_learned(posterior, x[:0], compile)  # only to compile it while LLVM is busy

    with meanwhile(begin):
        logp_and_grad(x[:0])
    for _ in range(NEWTON_STEPS):
        trials = np.repeat(x, len(SHARES) + 1, axis=0)
        trials[1:, slots] *= SHARES
        heights = logp_and_grad(trials)[0]
        if not heights.max() > heights[0] + 1:
            return
        x = adapted(posterior, parameters, trials[heights.argmax(), None], compile)


def at_prior_means(posterior: Posterior, points: Array, compile: Compile) -> Array:
    """The points with their effects where the priors alone put them, not the pseudo-data."""
    moved = _without_effects(posterior, points)
    for change in _from_first_learned(posterior):
        moved = compile(change.forward, change.before)(moved)
    return moved


def _before_learned(posterior: Posterior, points: Array, compile: Compile) -> Array:
    """The points in the variables before the first learned change."""
    for change in reversed(_from_first_learned(posterior)):
        points = compile(change.backward, change.after)(points)
    return points


def _without_effects(posterior: Posterior, points: Array) -> Array:
    """The points in the variables before the first learned change. Those that change are zero."""
    starts = Pieces(posterior.free.values()).starts
    return np.hstack(
        [
            points[:, starts[x] :][:, : x.size] if x in starts else np.zeros((len(points), x.size))
            for x in _from_first_learned(posterior)[0].before
        ]
    )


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
