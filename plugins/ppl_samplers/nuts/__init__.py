"""The No-U-Turn sampler, with steps that refine themselves and a metric that it learns.

Read `integrator`, `tree`, `sampler` and `adaptation`, in that order.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

import ppl
from ppl.target import UNCONSTRAINED, Centred, Pass
from ppl_samplers.nuts.block import nuts_step
from ppl_samplers.nuts.sampler import nuts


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
        needs=("gradient", "continuous", "centring", "auxiliary", "jumps", "stages"),
        passes=_passes,
    )


@ppl.hookimpl
def register_steps(register: Any) -> None:
    register("nuts", nuts_step)
