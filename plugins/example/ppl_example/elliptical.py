"""A Gibbs step with a native update."""

import numpy as np

import ppl
from ppl.graph import Array, broadcast


def elliptical(block: ppl.Block) -> ppl.Update | str:
    """Elliptical slice sampling (Murray, Adams and MacKay, 2010)."""
    unknown, *others = block.unknowns
    if others or type(unknown.dist) is not ppl.Normal or unknown.ordered:
        return "it takes one unknown, with a Normal prior"
    # The prior's parameters may depend on other unknowns, so a kernel computes them at each move.
    parameters = [broadcast(p, unknown.shape) for p in (unknown.dist.loc, unknown.dist.scale)]
    target = block.target(transform=False)
    return ppl.Update(_update, target.attach(target.kernel(parameters)), reason="a Normal prior")


@ppl.jit
def _update(
    target: ppl.Target, x: Array, state: Array, rng: np.random.Generator, tuning: bool
) -> None:
    parameters = np.empty(2 * x.size)
    target.evaluate(0, x, parameters)
    loc, scale = parameters[: x.size], parameters[x.size :]
    noise = scale * rng.standard_normal(x.size)
    level = target.log_likelihood(x) + np.log(rng.random())
    angle = 2 * np.pi * rng.random()
    low, high = angle - 2 * np.pi, angle
    while high - low > 1e-12:  # the bracket closes on x itself
        y = loc + (x - loc) * np.cos(angle) + noise * np.sin(angle)
        if target.log_likelihood(y) > level:
            x[:] = y
            return
        low, high = (angle, high) if angle < 0 else (low, angle)
        angle = low + (high - low) * rng.random()
