"""Gibbs sampling: update one block of unknowns at a time, given all the others."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import ppl
from ppl.graph import Array
from ppl_samplers.gibbs.conjugacy import conjugate
from ppl_samplers.gibbs.enumeration import enumeration
from ppl_samplers.gibbs.plan import describe, make_plan
from ppl_samplers.gibbs.slicing import slice_step


def gibbs(
    chain: ppl.Chain, *, steps: Mapping[Any, Any] | None = None, explain: bool = False
) -> Iterator[tuple[Array, dict[str, Array]]]:
    """Gibbs sampling (Geman and Geman 1984; Gelfand and Smith 1990).

    `steps` maps a name, or a tuple of names, to a registered step or to a function of current
    values that returns the conditional distribution. Other unknowns get steps from the model's
    structure. The plan is kept in `trace.attrs["plan"]`, and `explain` prints it before the run.
    """
    plan = chain.once("plan", lambda: make_plan(chain, {} if steps is None else steps))
    updates = [row.update(chain) for row in plan]
    chain.attrs["plan"] = describe(plan, updates)
    if explain:
        chain.once("explain", lambda: print(chain.attrs["plan"]))
    yield from ppl.sweep(chain, updates)


@ppl.hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    register("gibbs", gibbs, needs="natural")


@ppl.hookimpl
def register_steps(register: Callable[..., None]) -> None:
    register("conjugate", conjugate)
    register("enumerate", enumeration)
    register("slice", slice_step)
