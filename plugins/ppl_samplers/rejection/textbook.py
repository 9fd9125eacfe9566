"""Rejection sampling, written to be read (von Neumann 1951).

    trace = ppl.sample(model, textbook.rejection, proposal={"x": ppl.Laplace(1, 3)}, bound=12.5)

Let f be prior times likelihood, and q a density with f ≤ M q everywhere. Throw darts evenly at the
area under the envelope M q. Those that land under f too are spread evenly under f, so their
positions are draws from the posterior. Their share is the area under f, the evidence, over M.
"""

from collections.abc import Mapping

import numpy as np

import ppl

BATCH, MOST_DARTS = 10_000, 10_000_000


def rejection(run: ppl.Run, *, proposal: Mapping[str, ppl.Distribution], bound: float) -> ppl.Draws:
    """q is the product of a `proposal` distribution for each unknown, and M is the `bound`."""
    unknowns, rng = run.model.unknowns, run.rng
    if set(proposal) != set(unknowns) or not bound > 0:
        raise ppl.ModelError(f"Give a positive bound, and a proposal for each of {list(unknowns)}.")
    kept, thrown = np.empty((0, run.target.dim)), 0
    while len(kept) < run.draws:
        if thrown >= MOST_DARTS:
            raise ppl.SamplingError(f"{thrown:,} darts gave {len(kept)} draws. Lower the envelope.")
        columns, log_envelope = [], np.log(bound)
        for name, unknown in unknowns.items():
            values = proposal[name].sample(rng, (BATCH, *unknown.shape))
            log_envelope += proposal[name].logp(values).reshape(BATCH, -1).sum(1)
            columns.append(values.reshape(BATCH, -1))
        x = np.hstack(columns)  # a row for each dart
        ratio = np.exp(run.target.logp(x) - log_envelope)  # f / (M q)
        if (worst := ratio.max()) > 1 + 1e-9:
            raise ppl.SamplingError(f"The density rises to {worst:.4g} times the envelope.")
        height = rng.random(BATCH)  # as a share of the envelope's
        kept, thrown = np.vstack([kept, x[height < ratio]]), thrown + BATCH
    share = len(kept) / thrown
    attrs = {"efficiency": share, "log_evidence": np.log(share * bound)}
    return ppl.Draws(kept[: run.draws], attrs=attrs)


rejection.needs = ["natural"]  # type: ignore[attr-defined]
