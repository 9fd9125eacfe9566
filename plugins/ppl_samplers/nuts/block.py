"""NUTS as a step inside Gibbs.

No search for the mass comes before it, so a block may start far away. There a trajectory turns a
huge potential into momentum, and flings unknowns further out. So the block first climbs, by
resilient gradient ascent (Riedmiller and Braun 1993), which uses only the gradient's signs.
"""

import math

import numpy as np

import ppl
from ppl.graph import Array
from ppl.native import lanes
from ppl_samplers.nuts.sampler import run
from ppl_samplers.nuts.state import STATS, lasting_size, new_state, unpack

MOST_RANK = 64  # each snapshot of the chain copies this many directions
CLIMB_UNTIL = 0.4  # the share of warm-up after which a climb would leave too little to learn from
ROUND, MOST_ROUNDS = 12, 50  # steps between looks at the gain; enough rounds to cross 1e100
GROW, STAY, SHRINK = 1.5, 0.8, 0.4  # a step that gained; that did not; that passed the top


def nuts_step(block: ppl.Block, *, target_accept: float | None = None) -> ppl.Update | str:
    """NUTS for a block of continuous unknowns, with its own metric and step size."""
    target = block.target()
    if target.discrete.any():
        return "NUTS cannot move discrete unknowns"
    if not target.differentiable:
        return "NUTS needs a gradient"
    stats = {name: kind for name, kind in STATS.items() if name not in ("lp", "energy")}
    rank = min(target.dim, MOST_RANK)
    flat = new_state(target, block.tune, target_accept=target_accept, most_rank=rank)
    # A hierarchy's density rises without end towards the neck of its funnel.
    values = {unknown.value for unknown in block.unknowns}
    if all(len(unknown.inputs & values) < 2 for unknown in block.unknowns):
        unpack(flat, target.dim).header[0].climb_until = CLIMB_UNTIL * block.tune
    saved = lasting_size(target.dim, rank)
    return ppl.Update(_update, target, flat, "differentiable", stats, saved)


@ppl.jit(allocate=False)
def _update(
    target: ppl.Target, x: Array, flat: Array, rng: np.random.Generator, tuning: bool
) -> None:
    """One draw. The state counts its own warm-up, so `tuning` changes nothing."""
    state = unpack(flat, x.size)
    header = state.header[0]
    if header.iteration == header.next_fit < header.climb_until:
        rounds = _climb(target, x, state.metric.scale)
        header.unreported_gradients += 1 + rounds * ROUND
        if rounds > 1:  # what came before no longer applies
            header.first_held, header.metric_rank, header.warp_count = header.iteration, 0, 0
    run(target, x, flat, rng, x.reshape((1, x.size)), flat[:0].reshape((1, 0)))


@ppl.jit(inner=True)
def _climb(target: ppl.Target, x: Array, scale: Array) -> int:
    """Move x uphill, and update the scales, while that gains more than chance explains.

    Returns the number of rounds, of which the last gained too little.
    """
    lanes.compact()
    chance = 3 * x.size + 20  # a typical draw lies about dim / 2 below the mode
    work = np.zeros((7, x.size))
    best, gradient, trial, new_gradient, step = work[0], work[1], work[2], work[3], work[4]
    moved, changed = work[5], work[6]  # recent steps, and what they did to the gradient
    for i in range(x.size):
        best[i], step[i] = x[i], scale[i] / 2
    reached = kept = target.logp_and_grad(best, gradient)
    for rounds in range(1, MOST_ROUNDS):
        for _ in range(ROUND):
            for i in range(x.size):
                trial[i] = best[i] + math.copysign(step[i], gradient[i])
            logp = target.logp_and_grad(trial, new_gradient)
            finite = math.isfinite(logp)
            for i in range(x.size):
                finite = finite and math.isfinite(new_gradient[i])
            for i in range(x.size):
                if finite:
                    moved[i] = moved[i] / 2 + step[i]
                    changed[i] = changed[i] / 2 + abs(new_gradient[i] - gradient[i])
                onward = finite and new_gradient[i] * gradient[i] > 0
                step[i] *= SHRINK if not onward else GROW if logp > reached else STAY
            if finite and logp > reached:
                reached = logp
                lanes.copy(trial, best)
                lanes.copy(new_gradient, gradient)
        if not reached > kept + chance:
            return rounds
        kept = reached
        for i in range(x.size):
            x[i], scale[i] = best[i], math.sqrt(moved[i] / changed[i]) if changed[i] else scale[i]
    return rounds
