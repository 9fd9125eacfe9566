"""Independent draws for a model whose unknowns are all discrete, and can all be summed out."""

from collections.abc import Callable, Iterator

import numpy as np

import ppl
from ppl.graph import Array


def exact(chain: ppl.Chain) -> Iterator[Array]:
    """Variable elimination and backward sampling (Dawid 1992).

    Summing out leaves nothing to move, and the core draws the unknowns afresh for each point.
    """
    if chain.target.dim:
        names = ", ".join(chain.target.names[:5])
        raise ppl.SamplingError(f"The sampler 'exact' cannot draw {names}. Use 'nuts'.")
    chain.attrs["log_evidence"] = float(chain.target.logp(chain.start))
    while True:
        yield np.empty((chain.room, 0))


@ppl.hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    register("exact", exact, tune=0, needs="continuous")
