"""Random-walk Metropolis, written to be read (Metropolis et al. 1953).

    trace = ppl.sample(model, textbook.metropolis, scale=0.5)

A step from x to y is proposed as often as the step back, and taken with probability
min(1, p(y) / p(x)). So the flow from x to y, which is min(p(x), p(y)), equals the flow back: once
the chain is spread like the posterior p, it stays so. Only the ratio is needed, so p may be prior
times likelihood, without the evidence.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.supports import require_untied


def metropolis(chain: ppl.Chain, *, scale: float = 1.0) -> Iterator[tuple[Array, dict[str, Any]]]:
    """Add Normal noise with this standard deviation to every unknown, and accept or reject."""
    require_untied(chain.model.unknowns.values(), "Use the sampler 'mh'")
    if not 0 < scale < np.inf:
        raise ppl.ModelError(f"scale must be a positive number, not {scale}.")
    log_p, rng = chain.target.logp, chain.rng
    x = chain.start  # all the unknowns, end to end in one vector
    log_p_x = log_p(x)
    while True:  # ppl.sample takes as many draws as it needs
        y = rng.normal(x, scale)
        log_p_y = log_p(y)  # -inf where the model rules y out
        probability = np.exp(min(0.0, log_p_y - log_p_x))
        accepted = rng.random() < probability
        if accepted:
            x, log_p_x = y, log_p_y
        # After a rejection x counts again. Leaving it out would give the wrong distribution.
        yield x, {"accepted": accepted, "acceptance_rate": probability, "proposal": y}


metropolis.needs = ["natural"]  # type: ignore[attr-defined]
