"""Gibbs sampling: update one block of unknowns at a time, given all the others."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ppl
from ppl.graph import Array
from ppl_samplers.gibbs.conjugacy import conjugate
from ppl_samplers.gibbs.enumeration import enumeration
from ppl_samplers.gibbs.joint import joint
from ppl_samplers.gibbs.plan import describe, make_plan
from ppl_samplers.gibbs.proposals import jump, transfer
from ppl_samplers.gibbs.slicing import slice_step

type Batches = Iterator[tuple[Array, dict[str, Array]]]


def gibbs(
    chain: ppl.Chain,
    *,
    steps: Mapping[Any, Any] | None = None,
    explain: bool = False,
    target_accept: float | None = None,
) -> Batches:
    """Gibbs sampling (Geman and Geman 1984; Gelfand and Smith 1990).

    `steps` maps a name, or a tuple of names, to a registered step or to a function of current
    values that returns the conditional distribution. Other unknowns get steps from the model's
    structure. The plan is kept in `trace.attrs["plan"]`, and `explain` prints it before the run.
    `target_accept` goes to the NUTS steps.
    """
    steps = {} if steps is None else steps
    plan = chain.once("plan", lambda: make_plan(chain, steps, target_accept))
    chain.attrs["sweep"] = chain.once("sweep", lambda: json.dumps([row.names for row in plan]))
    updates = [row.update(chain) for row in plan]
    chain.attrs["plan"] = describe(plan, updates)
    if explain:
        chain.once("explain", lambda: print(chain.attrs["plan"]))
    yield from ppl.sweep(chain, updates)


def _needs(model: ppl.Model, options: Mapping[str, Any]) -> list[str]:
    return ["natural"] if options.get("steps") else ["natural", "jumps", "stages"]


@ppl.hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    register("gibbs", gibbs, needs=_needs)


@ppl.hookimpl
def register_steps(register: Callable[..., None]) -> None:
    register("conjugate", conjugate)
    register("enumerate", enumeration)
    register("joint", joint)
    register("jump", jump)
    register("transfer", transfer)
    register("slice", slice_step)
