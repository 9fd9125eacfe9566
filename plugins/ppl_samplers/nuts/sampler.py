"""A chain: a transition for each draw, and adaptation between them during warm-up."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array
from ppl.native import lanes
from ppl_samplers.nuts.adaptation import depth_limit, learn, refit, window
from ppl_samplers.nuts.integrator import evaluate, point
from ppl_samplers.nuts.state import (
    STATS,
    State,
    lasting_size,
    new_state,
    resumed,
    system_of,
    unpack,
)
from ppl_samplers.nuts.tree import DRAW, transition


def nuts(
    chain: ppl.Chain,
    *,
    target_accept: float | None = None,
    max_treedepth: int = 10,
    metric: Any = "auto",
    centring: Any = "auto",
    step_size: float | None = None,
) -> Iterator[tuple[Array, dict[str, Array]]]:
    """Multinomial NUTS (Hoffman and Gelman 2014; Betancourt, arXiv:1701.02434).

    `target_accept` is by default 0.85. `metric` is "auto", "diagonal", "dense", a rank to learn, or
    fixed variances or a covariance. `centring` is "auto", or a fixed weight from 0 (non-centred) to
    1 (centred), or a dict of weights by name, with 0 for the rest.
    """
    target, x = chain.target, chain.start
    if "nuts" in chain.state:
        flat = resumed(chain.state["nuts"], target.dim, chain.tune)
    else:
        options = metric, target_accept, max_treedepth, step_size
        flat = new_state(target, chain.tune, *options, chain.widths)
    state = unpack(flat, target.dim)
    header = state.header[0]
    while True:
        room, tuning = chain.room, header.iteration < header.tune
        if tuning and target.adaptive and header.next_fit >= 0:
            if header.iteration == header.next_fit:
                _adapt_target(target, x, state)
            room = min(room, max(1, int(header.next_fit - header.iteration)))  # stop at a fit
        wanted = STATS if chain.save_warmup or not tuning else {"n_steps": int, "n_refined": int}
        points, table = np.empty((room, x.size)), np.empty((room, len(wanted)))
        run(target, x, flat, chain.rng, points, table)
        chain.state["nuts"] = flat[: lasting_size(x.size, header.metric_rank)]
        columns = zip(wanted.items(), table.T, strict=True)
        yield points, {key: np.asarray(column, kind) for (key, kind), column in columns}


def _adapt_target(target: ppl.Target, x: Array, state: State) -> None:
    """Let the target improve its coordinates, and carry the window over to them. x is its end."""
    first, count = window(state)
    if count:
        rows = np.arange(first, first + count) % len(state.draws)
        state.draws[rows[-1]] = x
        state.draws[rows] = moved = target.adapt(state.draws[rows])
        state.gradients[rows], x[:] = target.logp_and_grad(moved)[1], moved[-1]
        state.header[0].unreported_gradients += count


@ppl.jit(allocate=False)
def run(
    target: ppl.Target,
    x: Array,
    flat: Array,
    rng: np.random.Generator,
    points: Array,
    stats: Array,
) -> None:
    """Move x on, and fill the rows with draws and their statistics."""
    lanes.compact()
    state = unpack(flat, x.size)
    header, here = state.header[0], point(state.points[DRAW])
    lanes.copy(x, here.position)
    evaluate(target, here)
    for t in range(len(points)):
        tuning = header.iteration < header.tune
        if tuning and header.iteration == header.next_fit:
            refit(target, state, rng)
        transition(
            system_of(target, state), state.points, header.step_size, depth_limit(header), rng
        )
        if tuning:
            learn(state)
        lanes.copy(here.position, points[t])
        lanes.copy(flat, stats[t])
    lanes.copy(here.position, x)
