"""Point estimates, and the search for a density's separate modes."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.dsl import Model, Target
from ppl.dsl.models import require_model
from ppl.errors import ModelError, SamplingError
from ppl.graph import Array
from ppl.optimise.basins import Basin
from ppl.optimise.polishing import Mode, Summit, approach, on_a_ridge, polish
from ppl.optimise.search import Search
from ppl.optimise.starts import find_start
from ppl.process import one_blas_thread
from ppl.target.gaussian import without_gaps
from ppl.target.gaussian.principal import with_known_factors
from ppl.target.summing import Summed
from ppl.target.transforms import (
    gaps_of,
    unconstrained,
    unconstrained_without_jacobian,
    without_priors,
)

__all__ = ["Mode", "find_map", "find_mle", "find_modes"]

MOST_CLIMBS = 64
EFFORT = 8  # times that of the search before a run, since here it is the whole job
NEGLIGIBLE = 30  # a mode whose log mass is this far below the largest is left out
_WAY = np.linspace(0, 1, 24)[:, None]


def find_map(model: Model, *, init: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The values that maximise prior times likelihood on the natural scale, with no Jacobian.

    This is the highest peak found from many starts, or with `init`, the peak above that point.
    A maximum may lie on a bound. If none is finite, or the search fails, that is a SamplingError.
    Discrete unknowns are summed out, and left out of the result. Missing data is integrated out
    where it is Gaussian, and the result has its mean.
    """
    return _maximum(model, "map", init)


def find_mle(model: Model, *, init: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The values that maximise the likelihood, as in `find_map`. Priors give only their bounds."""
    require_model(model, "find_mle")
    model.require_declared_factors("find_mle")
    return _maximum(model, "mle", init)


def _maximum(model: Model, form: str, init: Mapping[str, Any] | None) -> dict[str, Any]:
    require_model(model, f"find_{form}")
    target = model.compile(
        passes=[
            Summed(),
            *[without_priors] * (form == "mle"),
            with_known_factors,
            unconstrained_without_jacobian,
            without_gaps,
        ]
    )
    discrete = [name for name, u in model.unknowns.items() if u.support.discrete]
    if (
        target.discrete.any()
        or target.posterior.neglected is not None
        or (discrete and not target.dim)
    ):
        raise ModelError(
            f"find_{form} cannot maximise over the discrete {', '.join(discrete)}. Use ppl.sample."
        )
    if not target.dim:
        raise ModelError("The model has no unknowns to estimate. Declare one with ppl.prior.")
    if gaps := gaps_of(target.posterior):
        warnings.warn(
            f"find_{form} maximises over {', '.join(gaps)} too, as only Gaussian gaps can be "
            "integrated out. That biases the other estimates, and scales most. Use ppl.sample.",
            RuntimeWarning,
            stacklevel=3,
        )
    used = {value for term in target.children for value in term.inputs}
    if form == "mle" and (
        names := [n for n in target.names if model.unknowns[n].value not in used]
    ):
        raise ModelError(
            f"The likelihood does not depend on {', '.join(names)}, so it has no maximum there. "
            "Use ppl.find_map or ppl.sample, or leave it out of the model."
        )
    rng = np.random.default_rng(0)
    best = _polished(target, [find_start(target, rng, init)] if init else _starts(target, rng))[0]
    if names := on_a_ridge(target, best):
        raise SamplingError(
            f"No single maximum was found: the density never falls off along a ridge in "
            f"{', '.join(names)}. The data cannot tell those apart. Fix one, or use ppl.sample."
        )
    x = best.x
    for slot in np.flatnonzero(abs(x) > 10):  # a bound is infinitely far away: try the bound itself
        moved = np.where(np.arange(len(x)) == slot, 800 * np.sign(x), x)
        x = moved if target.logp(moved) >= target.logp(x) - 1e-13 and abs(x[slot]) < 800 else x
    return {name: value for name, value in target.constrain(x).items() if name not in discrete}


def find_modes(
    target: Target, rng: np.random.Generator, init: Mapping[str, Any] | None = None
) -> list[Mode]:
    """The modes of an unconstrained target that hold any mass, highest first.

    The search starts from hundreds of points, `init` among them. It can still miss a narrow mode
    that no slope leads to. A density with no finite maximum is a SamplingError.
    """
    if not target.transform:
        raise ModelError("find_modes needs an unconstrained target: use model.compile().")
    modes = _polished(target, _tops(Search(target, rng, [init], True).run(EFFORT)))
    masses = np.array([mode.logp + np.linalg.slogdet(mode.scale)[1] for mode in modes])
    return [mode for mode, m in zip(modes, masses, strict=True) if m > masses.max() - NEGLIGIBLE]


def _starts(target: Target, rng: np.random.Generator) -> list[Array]:
    """Points near the peaks of a target that has no Jacobian, highest first.

    On rough ground, a component whose size has shrunk to its bound shows no way to a better peak.
    The posterior's Jacobian keeps climbs off bounds, so its modes are tried too.
    """
    starts = _tops(basins := Search(target, rng, [None], True).run(EFFORT))
    if sum(basin.peak for basin in basins) > 1:
        passes = Summed(), with_known_factors, unconstrained, without_gaps
        posterior = target.model.compile(passes=passes)
        starts += _tops(Search(posterior, rng, [None], True).run(EFFORT))
    return sorted(starts, key=lambda x: -target.logp(x))


def _tops(basins: list[Basin]) -> list[Array]:
    """Where a search's climbs ended, highest first, without those that cannot matter."""
    basins = sorted(basins, key=lambda basin: -basin.logp)
    floor = max(basin.log_mass for basin in basins) - NEGLIGIBLE - basins[0].x.size
    return [basins[0].x, *(basin.x for basin in basins[1:] if basin.log_mass > floor)]


def _polished(target: Target, starts: list[Array]) -> list[Mode]:
    """Polish each start that a valley parts from all known modes, while that finds new ones."""
    summits: list[Summit] = []
    failed: list[Summit] = []
    repeats = 0
    patience = 12 if target.dim <= 10 else 3
    with np.errstate(all="ignore"), one_blas_thread():
        for start in starts:
            if repeats >= patience or len(summits) >= (MOST_CLIMBS if target.dim <= 10 else 8):
                break
            if (crest := _crest(target, start, summits)) is None:
                continue
            crest, widths = approach(target, crest, np.ones(target.dim))
            if _crest(target, crest, summits) is None:
                repeats += 1
                continue
            summit = polish(target, crest, widths)
            new = not summit.fault and _crest(target, summit.x, summits) is not None
            repeats = 0 if new else repeats + 1
            if new or summit.fault:
                (summits if new else failed).append(summit)
            if summit.logp == np.inf:
                break
    best = max(failed + summits, key=lambda summit: summit.logp)
    if best.fault:
        point = target.constrain(best.x)
        places = ", ".join(
            f"{name} = {np.array2string(np.asarray(point[name]), precision=4, threshold=6)}"
            for name, slots in target.slices.items()
            if best.slots[slots].any()
        )
        raise SamplingError(
            f"No finite maximum was found: the density {best.fault} at {places}. The optimum may "
            "be unbounded, or the posterior improper. Use priors that rule such values out, "
            "start near a peak with init=, or sample with 'nuts'."
        )
    return sorted(summits, key=lambda summit: -summit.logp)


def _crest(target: Target, start: Array, tops: list[Summit]) -> Array | None:
    """Where the straight way to a known top first goes downhill; None if some way never does.

    That is the hill-valley test of Ursem (CEC 1999).
    """
    crest = start
    for top in reversed(tops):
        way = start + _WAY * (top.x - start)
        heights = target.logp(way)
        falls = heights[1:] < heights[:-1] - 1e-7 - 1e-12 * abs(heights[:-1])
        if not falls.any():
            return None
        crest = way[falls.argmax()]
    return crest
