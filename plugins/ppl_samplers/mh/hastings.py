"""The textbook algorithm, with the user's own proposal."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import ppl
from ppl import draw_noise
from ppl.graph import Array, as_expr, ops, substitute


@ppl.jit
def step(
    target: ppl.Target, x: Array, logp: float, noise: Array, y: Array, rng: np.random.Generator
) -> tuple[float, bool]:
    """Move x to the proposal y with probability min(1, p(y) q(x | y) / (p(x) q(y | x)))."""
    out = np.empty(x.size + 1)
    target.evaluate(1, noise, out)
    log_q_ratio = out[-1]
    for i in range(x.size):
        y[i] = out[i]
    logp_y = target.logp(y) if log_q_ratio > -np.inf else -np.inf
    if logp_y < np.inf and np.log(rng.random()) < logp_y - logp + log_q_ratio:
        for i in range(x.size):
            x[i] = y[i]
        return logp_y, True
    return logp, False


@ppl.jit
def _steps(
    target: ppl.Target,
    x: Array,
    noise: Array,
    rng: np.random.Generator,
    points: Array,
    proposals: Array,
    accepted: Array,
) -> None:
    logp = target.logp(x)
    for n in range(len(points)):
        draw_noise(target, rng, noise)
        logp, accepted[n] = step(target, x, logp, noise, proposals[n], rng)
        for i in range(x.size):
            points[n, i] = x[i]  # after a rejection too: the old point counts again


def hastings(
    chain: ppl.Chain, proposal: Mapping[str, Any]
) -> Iterator[tuple[Array, Array, dict[str, Array]]]:
    """Batches of points, proposals and statistics, on the natural scale."""
    x, rng = chain.start, chain.rng
    target = chain.target.conditional(chain.target.names, x, transform=False)
    move, kernels = chain.once("proposal", lambda: _compile(target, proposal))
    target, noise = target.attach(*kernels), np.empty(move.noise_size)
    while True:
        points, proposals = np.empty((2, chain.room, x.size))
        accepted = np.empty(chain.room, bool)
        if move.native:
            _steps(target, x, noise, rng, points, proposals, accepted)
        else:
            logp = target.logp(x)
            for n in range(chain.room):
                logp, accepted[n] = step(target, x, logp, move.sample(x, rng), proposals[n], rng)
                points[n] = x
        yield points, proposals, {"accepted": accepted}


def _compile(target: ppl.Target, proposal: Mapping[str, Any]) -> tuple[ppl.Move, list[Any]]:
    if not isinstance(proposal, Mapping):
        raise ppl.ModelError("proposal is a dict, such as {'x': lambda x: ppl.Normal(x, 1)}.")
    move = ppl.Move(target.model, proposal, "proposal")
    if absent := [name for name in target.names if name not in proposal]:
        raise ppl.ModelError(
            f"proposal has nothing for {', '.join(absent)}, which would never move. Give every "
            "unknown a proposal, or leave proposal= out."
        )
    x, y = [unknown.value for unknown in move.unknowns], move.values
    ratio = move.log_density(x, y) - move.log_density(y, x)
    for unknown in move.unknowns:  # the model is not evaluated outside its support
        inside = as_expr(unknown.support.contains(unknown.value)).all()
        ratio = ops.where(substitute([inside], dict(zip(x, y, strict=True)))[0], ratio, -np.inf)
    return move, [move.kernel(target), target.kernel([*y, ratio], inputs=move.noise)]
