"""The check at the end of a run: what went wrong, in which variables, and what to try."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import TYPE_CHECKING

import numpy as np

from ppl.dsl import Model
from ppl.errors import listed
from ppl.graph import Array
from ppl.target.summing import SUMMED_OUT
from ppl.trace.building import settings_of
from ppl.trace.diagnostics import diagnose
from ppl.trace.unvisited import unvisited

if TYPE_CHECKING:
    import xarray as xr

R_HAT, ESS_PER_CHAIN = 1.01, 100
FAR_APART = 1.1  # an R-hat that a run which is only a little short does not reach
SHORTLISTS = (4, 24)  # elements that get the full diagnostics, for each sign of trouble
SAFE_R_HAT, SAFE_ESS = 1.007, 300  # if the first few are this good, the rest need no closer look
HEAVY_TAILS = 0.03  # spreads that differ more between half chains can hide trouble from the signs
FROZEN = 1e-6  # a range that is this small, beside the value and beside all chains', is no move
_BATCHES = 10  # in each half of each chain


def problems(model: Model, trace: xr.DataTree) -> list[str]:
    """A sentence or two for each fault found."""
    if trace.attrs.get("sampler") == "exact":
        return []
    if (count := trace["posterior"].sizes["draw"]) < 4 * _BATCHES:
        return [f"{count} draws a chain are too few to judge convergence. Use more draws."]
    with np.errstate(all="ignore"):
        survey = _Survey(model, trace)
        stuck = [*_stuck(survey), *_unvisited(model, survey)]
        unmixed = [*_disagreeing(survey), *_slow(survey)]
        apart = survey.r_hat.max(initial=1) > FAR_APART
        modes = list(_separate_modes(survey)) if apart and not stuck else []
    improper = list(_improper(survey, bool(stuck) or (apart and not modes)))
    causes = [*stuck, *modes, *improper]
    remedy = causes or ([_by_hand(survey) or _longer_run(survey)] if unmixed else [])
    return [*unmixed, *remedy, *_diverged(survey), *(() if causes else _saturated(survey))]


class _Survey:
    """Cheap scores for every element, and the full diagnostics for the `worst` of them."""

    def __init__(self, model: Model, trace: xr.DataTree) -> None:
        self.unknowns, self.posterior = model.unknowns, trace["posterior"].dataset
        self.shape = self.posterior.sizes["chain"], self.posterior.sizes["draw"]
        self.stats = trace["sample_stats"].dataset if "sample_stats" in trace.children else {}
        self.settings = settings_of(trace) if "settings" in trace.attrs else {}
        self.options = self.settings.get("options", {})
        recorded = list(map(str, self.posterior))
        # Exact draws of what was summed out mix at least as well as the rest.
        self.summed = str(trace.attrs.get("plan")).startswith(SUMMED_OUT)
        moved = {k for k, u in model.unknowns.items() if not (self.summed and u.support.discrete)}
        names = [name for name in recorded if name in moved] or recorded
        self.columns = {
            k: self.posterior.variables[k].values.reshape(*self.shape, -1) for k in names
        }
        self.places = [(k, i) for k, v in self.columns.items() for i in range(v.shape[2])]
        parts = [_screen(part, self.flag("diverging")) for part in _chunks(self.columns.values())]
        *signs, self.shifts = np.concatenate(parts, axis=1)
        ranked = np.argsort(-np.nan_to_num(signs, nan=-np.inf))
        first = np.clip((signs[2] > HEAVY_TAILS).sum(), *SHORTLISTS)  # with room for all of those
        for count in sorted({first, SHORTLISTS[-1]}):
            worst = np.unique(ranked[:, :count])
            self._examine(worst[~np.isnan(signs[0][worst])])  # without constants
            safe = (self.r_hat < SAFE_R_HAT) & (self.ess > SAFE_ESS * self.shape[0])
            if safe.all() or count >= len(self.places):
                break

    def _examine(self, elements: Array) -> None:
        draws = [self.columns[k][..., i] for k, i in map(self.places.__getitem__, elements)]
        self.worst, self.draws = elements, np.array(draws, float).reshape(-1, *self.shape)
        self.continuous = np.array([x.dtype == float for x in draws], bool)
        self.r_hat, self.ess = _diagnose(self.draws)

    def flag(self, name: str) -> Array:
        found = self.stats[name].values if name in self.stats else np.zeros(self.shape)
        return found.astype(bool)

    def listed(self, elements: Array, notes: Iterable[str] = repeat("")) -> str:
        pairs = zip(elements[:5], notes, strict=False)
        rows = [self._label(*self.places[i]) + note for i, note in pairs]
        return ", ".join(rows) + " and others" * (len(elements) > 5)

    def _label(self, name: str, flat: int) -> str:
        array = self.posterior[name]
        place = zip(array.dims[2:], np.unravel_index(flat, array.shape[2:]), strict=True)
        labels = ", ".join(str(array[dim].values[i]) for dim, i in place)
        return f"{name}[{labels}]" if labels else name


def _stuck(survey: _Survey) -> Iterator[str]:
    """A chain that stays put in every continuous unknown, or in one that has other values too."""
    late = slice(survey.shape[1] // 2, None)
    moving = {k: v[:, late] for k, v in survey.columns.items() if v.dtype == float and v.size}
    still = np.all([(half == half[:, :1]).all((1, 2)) for half in moving.values()], axis=0)
    halves = survey.draws[..., late]
    yardstick = np.minimum(abs(halves).max(2), np.ptp(halves, axis=(1, 2))[:, None])
    frozen = (np.ptp(halves, axis=2) < FROZEN * yardstick) & survey.continuous[:, None]
    if moving and (chains := np.flatnonzero(still | frozen.any(0))).size:
        names = survey.listed(survey.worst[frozen.any(1)]) or listed(moving, 5)
        yield (
            f"Chains {chains.tolist()} are stuck: {names} never moved. Look for a scale that is "
            "nearly zero there, or a cliff in the density, and keep it away with the prior."
        )


def _unvisited(model: Model, survey: _Survey) -> Iterator[str]:
    if not survey.summed and (found := set(unvisited(model, survey.columns))):
        elements = np.flatnonzero([place in found for place in survey.places])
        yield (
            f"The chains are stuck: {survey.listed(elements)} never took values that have plenty "
            "of mass. Leave out sampler= and steps=, so that tied unknowns move together."
        )


def _disagreeing(survey: _Survey) -> Iterator[str]:
    """Chance alone lifts the largest of many R-hats, so past 100 elements the limit rises."""
    limit = 1 + (R_HAT - 1) * np.log(max(len(survey.places), 100)) / np.log(100)
    if (order := np.argsort(-survey.r_hat)[: (survey.r_hat > limit).sum()]).size:
        listed = survey.listed(survey.worst[order], (f" ({x:.3f})" for x in survey.r_hat[order]))
        yield f"The chains disagree: R-hat is above {limit:.4g} for {listed}."


def _slow(survey: _Survey) -> Iterator[str]:
    (chains, count), ess = survey.shape, survey.ess
    if (order := np.argsort(ess)[: (ess < min(ESS_PER_CHAIN, count / 4) * chains).sum()]).size:
        listed = survey.listed(survey.worst[order], (f" ({x:.0f})" for x in ess[order]))
        yield f"The effective sample size is low for {listed}, in the bulk or the 5% tails."


def _separate_modes(survey: _Survey) -> Iterator[str]:
    """Chains that are far apart, though each mixes well by itself."""
    (chains, count), draws = survey.shape, survey.draws[survey.r_hat.argmax()]
    own_ranks = draws.argsort(1, kind="stable").argsort(1)
    if chains > 1 and _diagnose(own_ranks[None])[1][0] > chains * min(ESS_PER_CHAIN, count / 4) / 2:
        proper = all(unknown.dist.proper for unknown in survey.unknowns.values())
        yield (
            "Each chain keeps to a region of its own, so a longer run will not help. See them with "
            "az.plot_trace_dist. The sampler 'smc' weighs separate modes"
            f"{'' if proper else ', given priors that are not flat'}."
        )


def _longer_run(survey: _Survey) -> str:
    """R-hat passes reliably only at about four times the least effective sample size."""
    (chains, count), thin = survey.shape, survey.settings.get("thin", 1)
    factor = max(2, int(np.ceil(4 * ESS_PER_CHAIN * chains / max(survey.ess.min(), 1))))
    if count < 10 * ESS_PER_CHAIN:
        return f"Run again with draws={factor * count}."
    return f"Run again with thin={factor * thin}, which takes {factor} times as long."


def _improper(survey: _Survey, mixed_badly: bool) -> Iterator[str]:
    flat = [name for name, unknown in survey.unknowns.items() if not unknown.dist.proper]
    runaway = any(np.abs(survey.columns.get(name, 0)).max(initial=0) > 1e30 for name in flat)
    if flat and (mixed_badly or runaway or survey.flag("diverging").mean() > 0.05):
        yield (
            f"The posterior may be improper, as the prior is flat for {listed(flat, 5)}. Try a "
            "proper one."
        )


def _diverged(survey: _Survey) -> Iterator[str]:
    if (diverging := survey.flag("diverging")).any():
        shifts = np.nan_to_num(survey.shifts)
        involved = np.argsort(-shifts)[: np.clip((shifts > shifts.max() / 2).sum(), 1, 3)]
        remedy = _by_hand(survey) or (
            "If the density ends there, put that limit in the prior, as with ppl.Truncated. "
            "Otherwise a prior that keeps away from those values helps."
        )
        yield (
            f"{diverging.sum()} of {diverging.size} transitions diverged, most often at unusual "
            f"values of {survey.listed(involved)}. {remedy}"
        )


def _saturated(survey: _Survey) -> Iterator[str]:
    if (share := survey.flag("reached_max_treedepth").mean()) > 0.05:
        remedy = _by_hand(survey) or (
            "Look for unknowns that the data cannot tell apart with az.plot_pair, or use "
            f"max_treedepth={survey.options.get('max_treedepth', 10) + 2}."
        )
        yield (
            f"{share:.0%} of transitions reached the maximum tree depth; slowest to move is "
            f"{survey.listed(survey.worst[np.argsort(survey.ess)[:3]])}. {remedy}"
        )


def _by_hand(survey: _Survey) -> str:
    """Advice to drop the options that stop NUTS from fitting itself to the posterior."""
    names = ("centring", "metric", "step_size")
    given = [f"{name}=" for name in names if survey.options.get(name) not in (None, "auto")]
    return f"Leave out {' and '.join(given)}." if given else ""


def _chunks(columns: Iterable[Array]) -> Iterable[Array]:
    for values in columns:
        step = max(1, (1 << 19) // (values.shape[0] * values.shape[1]))
        for start in range(0, max(values.shape[2], 1), step):
            yield values[..., start : start + step]


def _screen(values: Array, diverging: Array) -> Array:
    """For each element, cheap signs of trouble, larger when worse.

    They are the variance between half chains, that between batches, how much the spread differs
    between half chains, and how far the divergent draws lie from the rest.
    """
    chains, count, size = values.shape
    length = count // (2 * _BATCHES)
    centred = values[:, : length * 2 * _BATCHES] - values[0, 0].astype(float)
    batches = centred.reshape(2 * chains, _BATCHES, length, size)
    means = np.full(length, 1 / length) @ batches
    halves, mean = means.mean(1), means.mean((0, 1))
    spreads = np.einsum("ijkl,ijkl->il", batches, batches) / (length * _BATCHES)
    spreads += mean * (mean - 2 * halves)  # about the mean, and no longer about the first draw
    variance = spreads.mean(0)
    shift = np.abs((values[diverging] - values[0, 0] - mean).sum(0)) / np.sqrt(variance)
    signs = halves.var(0), means.var((0, 1)), spreads.var(0) / variance
    return np.array([*(sign / variance for sign in signs), shift])


def _diagnose(draws: Array) -> tuple[Array, Array]:
    """Rank R-hat, and the smaller of bulk and tail ESS. One chain is judged by its halves."""
    if draws.shape[1] == 1:
        draws = np.concatenate(np.split(draws[..., : draws.shape[2] // 2 * 2], 2, axis=2), axis=1)
    r_hat, ess = np.reshape([diagnose(element) for element in draws], (-1, 2)).T
    return np.nan_to_num(r_hat, nan=1.0, posinf=np.inf), ess
