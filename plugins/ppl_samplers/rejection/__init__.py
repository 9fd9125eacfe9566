"""Rejection sampling: draw under an envelope, and keep what falls under the density too."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers import independent
from ppl_samplers.rejection import automatic, manual
from ppl_samplers.rejection.envelope import ROUNDING, Compiled, Envelope
from ppl_samplers.supports import require_movable

STREAMS = 32  # of random numbers. A round takes one batch from each, on any number of cores
MOST_BATCHES = 30_000  # at an efficiency under one in a thousand
MOST_REFITS = 20
MOST_REJECTED = 100_000_000  # numbers to keep


def rejection(
    run: ppl.Run,
    *,
    proposal: Mapping[str, Any] | None = None,
    bound: float | None = None,
    log_bound: float | None = None,
    keep_rejected: bool = False,
) -> ppl.Draws:
    """Rejection sampling (von Neumann, "Various techniques used in connection with random digits").

    `proposal` gives each unknown a distribution q, such that prior times likelihood is at most
    `bound` times q. Without a bound, the least one is found; without a proposal, one is built.
    The trace's attrs gain the `efficiency`, `log_bound`, `log_evidence` and `log_evidence_error`.
    """
    require_movable(run.model, "rejection")
    with np.errstate(all="ignore"):
        if proposal is not None:
            envelope: Envelope = manual.envelope(run, proposal, bound, log_bound)
        elif bound is None and log_bound is None:
            envelope = automatic.envelope(run)
        else:
            raise ppl.ModelError("A bound belongs to a proposal. Give proposal= too, or neither.")
        for _ in range(MOST_REFITS):
            result = _attempt(run, envelope, keep_rejected)
            if isinstance(result, ppl.Draws):
                return result
            envelope = envelope.covering(result)  # and all the draws so far are thrown away
    raise ppl.SamplingError(
        "The density keeps rising above each new envelope. It may be unbounded or improper. "
        "Use the sampler 'nuts'."
    )


@dataclass(frozen=True)
class Batch:
    """The accepted proposals, the sum of all ratios and of their squares, and any violation."""

    kept: Array
    total: float
    squares: float
    violation: Array | None
    proposals: tuple[Array, Array] | None = None  # every proposal, and whether it was accepted


def _batch(run: ppl.Run, envelope: Envelope, size: int, rng: np.random.Generator) -> Batch:
    points = envelope.draw(rng, size)
    ratio = envelope.ratio(points)  # density / (bound * proposal)
    if (undefined := np.isnan(ratio)).any():
        values = independent.natural(envelope.target, points[undefined])
        run.target.logp(values[np.isfinite(values).all(1)])  # which counts them for the user
        ratio[undefined] = 0
    accepted = rng.random(size) < ratio
    violation = points[ratio.argmax()] if ratio.max() > 1 + ROUNDING else None
    kept = points.compress(accepted, axis=0)
    return Batch(kept, ratio.sum(), float(ratio @ ratio), violation, (points, accepted))


def _native_batch(compiled: Compiled, rng: np.random.Generator, buffer: Array) -> Batch:
    from ppl_samplers.rejection.native import accept_reject  # loads Numba

    seed = int(rng.integers(2**63))
    count, total, squares, violated = accept_reject(
        compiled.target, compiled.inputs, compiled.block, 1 + ROUNDING, seed, buffer
    )
    return Batch(buffer[:count], total, squares, buffer[0] if violated else None)


def _attempt(run: ppl.Run, envelope: Envelope, keep_rejected: bool) -> ppl.Draws | Array:
    """All the draws; or a point that the envelope fails to cover."""
    size, dim = independent.batch_size(envelope.target), envelope.target.dim
    streams, buffers = run.rng.spawn(STREAMS), np.empty((STREAMS, size, dim))
    draws, rejected = np.empty((run.draws, dim)), []
    filled = tried = accepted = 0
    total = squares = 0.0
    compiled = None if keep_rejected else envelope.compiled

    def propose(i: int) -> Batch:
        if compiled:
            return _native_batch(compiled, streams[i], buffers[i])
        with np.errstate(all="ignore"):
            return _batch(run, envelope, size, streams[i])

    while filled < run.draws:
        efficiency = max(total / tried, 1e-200) if tried else 1.0
        needed = (run.draws - filled) / efficiency
        if tried > STREAMS * size:
            _require_feasible(efficiency, needed / size)
        if keep_rejected and min(needed, 10 * tried) * dim > MOST_REJECTED:
            raise ppl.SamplingError(
                f"About {needed:.2g} rejected proposals are too many to keep. Ask for fewer draws."
            )
        for batch in run.map(propose, range(math.ceil(min(needed / size, STREAMS)))):
            if batch.violation is not None:
                return batch.violation
            kept = batch.kept[: run.draws - filled]
            if keep_rejected and batch.proposals:
                points, passed = batch.proposals
                rejected.append(points[~passed & (filled + passed.cumsum() < run.draws)])
            draws[filled : (filled := filled + len(kept))] = kept
            tried, accepted = tried + size, accepted + len(batch.kept)
            total, squares = total + batch.total, squares + batch.squares
    if envelope.target.transform:
        draws = independent.natural_draws(envelope.target, draws, run.rng)
    # The mean probability of acceptance is the evidence over the bound.
    log_evidence = envelope.log_bound + math.log(total / tried)
    error = math.sqrt(max(squares / total**2 - 1 / tried, 0))
    attrs = {"efficiency": accepted / tried, "proposed": tried, "log_bound": envelope.log_bound}
    attrs |= independent.evidence(run.model, log_evidence, log_evidence_error=error)
    groups = {"rejected": _table(envelope.target, np.concatenate(rejected))} if rejected else {}
    return ppl.Draws(draws, groups=groups, attrs=attrs | independent.plan(envelope.target))


def _require_feasible(efficiency: float, batches: float) -> None:
    if efficiency < 1e-3 and batches > MOST_BATCHES:
        raise ppl.SamplingError(
            f"Rejection is hopeless here: it would accept about {efficiency:.1g} of its proposals. "
            "Use the sampler 'nuts' (or 'gibbs' for discrete unknowns, 'grid' for up to 4), or a "
            "proposal and bound that lie closer to the posterior."
        )


def _table(target: ppl.Target, points: Array) -> Any:
    import xarray as xr

    model, values = target.model, target.constrain(points)
    unknowns = independent.determined(target.posterior)
    variables = {u.name: (("proposal", *u.dims), values[u.name]) for u in unknowns}
    dims = {dim for unknown in unknowns for dim in unknown.dims}
    coords = {dim: labels.values for dim, labels in model.coords.items() if dim in dims}
    return xr.Dataset(variables, coords)


@ppl.hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    """Register the sampler."""
    register("rejection", rejection, needs={"natural"})
