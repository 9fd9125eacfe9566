"""The check at the end of a run: what went wrong, in which variables, and what to try."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.graph import Array

if TYPE_CHECKING:
    import xarray as xr

R_HAT, ESS_PER_CHAIN = 1.01, 100
SHORTLIST = 24  # elements that get ArviZ's full diagnostics, for each sign of trouble
_BATCHES = 10  # in each half of each chain


def problems(model: Model, trace: xr.DataTree) -> list[str]:
    """A sentence or two for each fault found."""
    posterior = trace["posterior"].dataset
    chains, count = posterior.sizes["chain"], posterior.sizes["draw"]
    if count < 4 * _BATCHES:
        return [f"{count} draws a chain are too few to judge convergence. Use more draws."]
    names = [str(name) for name in posterior if name in model.unknowns] or list(map(str, posterior))
    columns = {name: posterior[name].values.reshape(chains, count, -1) for name in names}
    stats = trace["sample_stats"].dataset if "sample_stats" in trace.children else {}
    diverging = (
        stats["diverging"].values.astype(bool)
        if "diverging" in stats
        else np.zeros((chains, count), bool)
    )
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        places = [(name, i) for name, values in columns.items() for i in range(values.shape[2])]
        scores = np.concatenate(
            [_screen(part, diverging) for part in _chunks(columns.values())], axis=1
        )
        worst = np.unique(np.argsort(-np.nan_to_num(scores[:3], nan=-np.inf))[:, :SHORTLIST])
        worst = worst[~np.isnan(scores[0, worst])]  # constants
        draws = np.array([columns[places[i][0]][..., places[i][1]] for i in worst], float)
        r_hat, ess = _diagnose(draws) if worst.size else (np.zeros(0), np.zeros(0))

    def listed(chosen: Iterable[int], values: Any = None, form: str = "") -> str:
        rows = [_label(posterior[places[i][0]], places[i][1]) for i in chosen]
        shown = [f"{row} ({values[k]:{form}})" if form else row for k, row in enumerate(rows[:5])]
        return ", ".join(shown) + (" and others" if len(rows) > 5 else "")

    found = []
    moving = [
        name
        for name in names
        if name not in model.unknowns or not model.unknowns[name].support.discrete
    ]
    stuck = [
        c
        for c in range(chains)
        if moving and all((columns[n][c, -1] == columns[n][c, count // 2 :]).all() for n in moving)
    ]
    if stuck:
        found.append(
            f"Chains {stuck} are stuck: {', '.join(moving[:5])} never moved. Try other init= values, or a larger tune=."
        )
    if (order := np.argsort(-r_hat)[: (r_hat > R_HAT).sum()]).size:
        found.append(
            f"The chains disagree: R-hat is above {R_HAT} for {listed(worst[order], r_hat[order], '.3f')}. "
            "Use more draws= and tune=. If it stays high, look for separate modes with az.plot_trace_dist."
        )
    if (order := np.argsort(ess)[: (ess < min(ESS_PER_CHAIN, count / 4) * chains).sum()]).size:
        factor = int(np.ceil(1.5 * ESS_PER_CHAIN * chains / max(ess[order[0]], 1)))
        found.append(
            f"The effective sample size is low for {listed(worst[order], ess[order], '.0f')}. "
            f"Use about {factor} times the draws=, with thin= if memory is short."
        )
    improper = [name for name, unknown in model.unknowns.items() if not unknown.dist.proper]
    runaway = any(
        np.abs(columns[name]).max(initial=0) > 1e30 for name in improper if name in columns
    )
    if improper and (found or runaway or diverging.mean() > 0.05):
        found.append(
            f"The posterior may be improper, as {', '.join(improper[:5])} has a flat prior. Try a proper one."
        )
    if diverging.any():
        shifts = np.nan_to_num(scores[3])
        involved = np.argsort(-shifts)[: max(1, min(3, (shifts > shifts.max() / 2).sum()))]
        found.append(
            f"{diverging.sum()} of {diverging.size} transitions diverged, most often at unusual values of "
            f"{listed(involved)}. Try target_accept=0.95, or a tighter prior there."
        )
    if (
        "reached_max_treedepth" in stats
        and (share := stats["reached_max_treedepth"].values.mean()) > 0.05
    ):
        found.append(
            f"{share:.0%} of transitions reached the maximum tree depth; slowest to move is "
            f"{listed(worst[np.argsort(ess)[:3]])}. Look for unknowns that the data cannot tell "
            "apart with az.plot_pair, or raise max_treedepth=."
        )
    return found


def _chunks(columns: Iterable[Array]) -> Iterable[Array]:
    for values in columns:
        step = max(1, (1 << 21) // (values.shape[0] * values.shape[1]))
        yield from (
            values[..., start : start + step] for start in range(0, max(values.shape[2], 1), step)
        )


def _screen(values: Array, diverging: Array) -> Array:
    """For each element, cheap signs of trouble, larger when worse.

    They are the variance between half chains, that between batches, how much the spread differs
    between half chains, and how far the divergent draws lie from the rest.
    """
    chains, count, size = values.shape
    scaled = values - values.mean((0, 1))
    scaled /= np.sqrt(np.einsum("ijk,ijk->k", scaled, scaled) / (chains * count))
    length = count // (2 * _BATCHES)
    batches = scaled[:, : length * 2 * _BATCHES].reshape(2 * chains, _BATCHES, length, size)
    means = batches.mean(2)
    spreads = np.einsum("ijkl,ijkl->il", batches, batches) / (length * _BATCHES)
    shift = (
        np.abs((scaled[diverging] > 0).mean(0) - (scaled > 0).mean((0, 1)))
        if diverging.any()
        else np.zeros(size)
    )
    return np.array([means.mean(1).var(0), means.var((0, 1)), spreads.var(0), shift])


def _diagnose(draws: Array) -> tuple[Array, Array]:
    """Rank R-hat, and the smaller of bulk and tail ESS. One chain is judged by its halves."""
    from arviz_stats.base import array_stats

    if draws.shape[1] == 1:
        draws = draws[..., : draws.shape[2] // 2 * 2].reshape(len(draws), 2, -1)
    bulk = array_stats.ess(draws, method="bulk")
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    return np.nan_to_num(array_stats.rhat(draws), nan=1.0, posinf=np.inf), np.fmin(bulk, tail)


def _label(array: xr.DataArray, flat: int) -> str:
    place = zip(array.dims[2:], np.unravel_index(flat, array.shape[2:]), strict=True)
    labels = ", ".join(str(array[dim].values[i]) for dim, i in place)
    return f"{array.name}[{labels}]" if labels else str(array.name)
