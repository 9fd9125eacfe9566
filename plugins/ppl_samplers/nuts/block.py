"""NUTS as a step inside Gibbs."""

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.nuts.sampler import run
from ppl_samplers.nuts.state import STATS, lasting_size, new_state

MOST_RANK = 64  # each snapshot of the chain copies this many directions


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
    saved = lasting_size(target.dim, rank)
    # From far below, a trajectory turns a huge potential into momentum, and flings unknowns out.
    return ppl.Update(_update, target, flat, "differentiable", stats, saved, climbs=True)


@ppl.jit(allocate=False)
def _update(
    target: ppl.Target, x: Array, flat: Array, rng: np.random.Generator, tuning: bool
) -> None:
    """One draw. The state counts its own warm-up, so `tuning` changes nothing."""
    run(target, x, flat, rng, x.reshape((1, x.size)), flat[:0].reshape((1, 0)))
