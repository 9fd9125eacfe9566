"""The No-U-Turn sampler, with a metric and a centring that it picks for itself."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array
from ppl.target import UNCONSTRAINED, Centred, Pass
from ppl_samplers.nuts import state as s
from ppl_samplers.nuts.lanes import compact, copy
from ppl_samplers.nuts.state import lasting, new_state, padded, resumed
from ppl_samplers.nuts.tree import transition
from ppl_samplers.nuts.warmup import adapt, arrive, depth_limit, learn, refit, search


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

    `target_accept` is by default 0.8, and higher where warm-up finds uneven curvature.
    `metric` is "auto", "diagonal", "dense", a rank to learn, or fixed variances or a covariance.
    `centring` is "auto", or a fixed weight from 0 (non-centred) to 1 (centred), or a dict of
    weights by name, with 0 for the rest.
    """
    target, x = chain.target, chain.start
    state = new_state(target, chain.tune, metric, target_accept, max_treedepth, step_size)
    if chain.state:
        state = resumed(chain.state["nuts"], target.dim)
    rows = state[s.HEADER :].reshape(-1, padded(x.size))
    while True:
        wanted = s.STATS if chain.save_warmup or state[s.COUNT] >= state[s.TUNE] else {}
        if target.adaptive and state[s.COUNT] == state[s.NEXT_FIT] and state[s.COUNT]:
            adapt(target, x, state, rows)
        points, table = np.empty((chain.room, x.size)), np.empty((chain.room, len(wanted)))
        count = _run(target, x, state, rows, chain.rng, points, table, target.adaptive)
        chain.state["nuts"] = lasting(state, x.size)
        columns = zip(wanted.items(), table[:count].T, strict=True)
        yield points[:count], {key: np.asarray(column, kind) for (key, kind), column in columns}


@ppl.jit
def _run(
    target: ppl.Target,
    x: Array,
    state: Array,
    rows: Array,
    rng: np.random.Generator,
    points: Array,
    headers: Array,
    one_centring: bool,
) -> int:
    """Fill the rows with draws. With `one_centring`, stop short of a change to the centring."""
    compact()
    arrive(target, x, state, rows)
    for t in range(len(points)):
        tuning = state[s.COUNT] < state[s.TUNE]
        if tuning and state[s.COUNT] == state[s.NEXT_FIT]:
            if one_centring and t:
                return t
            refit(target, x, state, rows)
        while True:
            transition(target, x, state, rows, rng, depth_limit(state))
            if not state[s.SEARCHES]:
                break
            search(state)
        if tuning:
            learn(x, state, rows)
        copy(x, points[t])
        copy(state[: headers.shape[1]], headers[t])
    return len(points)


def nuts_step(block: ppl.Block, *, target_accept: float | None = None) -> ppl.Update | str:
    """NUTS for a block of continuous unknowns, with its own metric and step size."""
    target = block.target()
    if target.discrete.any():
        return "NUTS cannot move discrete unknowns"
    if not target.differentiable:
        return "NUTS needs a gradient"
    stats = dict(list(s.STATS.items())[: s.LOGP])  # a block's density and energy mean little
    state = new_state(target, block.tune, target_accept=target_accept)
    without_window = s.HEADER + padded(target.dim) * int(state[s.WINDOW])
    return ppl.Update(_update, target, state, "differentiable", stats, saved=without_window)


@ppl.jit
def _update(
    target: ppl.Target, x: Array, state: Array, rng: np.random.Generator, tuning: bool
) -> None:
    """One draw, with no centring. The state counts its own warm-up, so `tuning` changes nothing."""
    rows = state[s.HEADER :].reshape((-1, padded(x.size)))
    points, headers = np.empty((1, x.size)), np.empty((1, 0))
    _run(target, x, state, rows, rng, points, headers, tuning)


def _passes(model: ppl.Model, options: Mapping[str, Any]) -> list[Pass] | None:
    """Weights by hand, or a fixed metric, which has to know its axes, switch the rewrites off."""
    centring = options.get("centring", "auto")
    if isinstance(centring, str) and centring == "auto":
        if np.ndim(options.get("metric", "auto")) == 0:
            return None
        centring = 0.0
    return [Centred(centring), *UNCONSTRAINED]


@ppl.hookimpl
def register_samplers(register: Any) -> None:
    register(
        "nuts",
        nuts,
        tune=400,
        needs=("gradient", "continuous", "centring", "jumps"),
        passes=_passes,
    )


@ppl.hookimpl
def register_steps(register: Any) -> None:
    register("nuts", nuts_step)
