"""Metropolis-Hastings: propose a move, then accept it or repeat the current point."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ppl
from ppl.graph import Array
from ppl_samplers.mh.adaptive import adaptive
from ppl_samplers.mh.hastings import hastings, random_walk


def mh(
    chain: ppl.Chain,
    *,
    scale: Any = None,
    proposal: Mapping[str, Any] | None = None,
    keep_rejected: bool = False,
) -> Iterator[tuple[Array, dict[str, Array]]]:
    """Metropolis-Hastings (Metropolis et al. 1953; Hastings 1970).

    By default it learns its moves during warm-up. `scale` asks for a plain random walk with steps
    of that size; `proposal` gives each unknown a function of current values that returns a
    distribution. With either, the chain makes one such move a draw, with no adaptation.
    `keep_rejected` records each draw's last proposal in the trace's `proposals` group.
    """
    if scale is not None:
        if proposal is not None:
            raise ppl.ModelError(
                "scale= makes a proposal of its own. Give it or proposal=, not both."
            )
        proposal = random_walk(chain.model, scale)
    batches = adaptive(chain) if proposal is None else hastings(chain, proposal)
    for points, proposals, stats in batches:
        yield points, stats | ({"proposal": proposals} if keep_rejected else {})


def _learns(options: Mapping[str, Any]) -> bool:
    return options.get("proposal") is None and options.get("scale") is None


def _needs(model: ppl.Model, options: Mapping[str, Any]) -> list[str]:
    return ["centring", "jumps", "stages"] if _learns(options) else ["natural"]


def _tune(model: ppl.Model, options: Mapping[str, Any]) -> int:
    few = sum(unknown.value.size for unknown in model.unknowns.values()) <= 5
    return 500 if few and _learns(options) else 1000


@ppl.hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    register("mh", mh, tune=_tune, needs=_needs)
