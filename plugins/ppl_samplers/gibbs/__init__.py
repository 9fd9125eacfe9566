"""Gibbs sampling: update one block of unknowns at a time, given all the others."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.gibbs.conjugacy import conjugate
from ppl_samplers.gibbs.enumeration import enumeration
from ppl_samplers.gibbs.funnels import has_funnel, scaled_effects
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
    moved_by_nuts = [row.names if row.label == "nuts" else () for row in plan]
    effects = [scaled_effects(chain.model, names) for names in moved_by_nuts]
    funnels = chain.state.setdefault("funnels", np.zeros(len(plan), bool))

    def sweeps(part: ppl.Chain, count: float) -> Batches:
        updates = [row.update(part, funnel) for row, funnel in zip(plan, funnels, strict=True)]
        chain.attrs["plan"] = describe(plan, updates)
        if explain:
            chain.once("explain", lambda: print(chain.attrs["plan"]))
        batches = ppl.sweep(part, updates)
        while count:
            part.room = int(min(chain.room, count))
            count -= part.room
            yield next(batches)

    # The first part of warm-up shows which NUTS blocks should move in units of their scales.
    trial = int(0.4 * chain.tune) if any(effects) and chain.tune >= 100 else 0
    if trial:
        seen = []
        for points, stats in sweeps(replace(chain, tune=trial, state={}), trial):
            seen.append(points)
            yield points, stats
        later = np.concatenate(seen)[trial // 3 :]
        funnels[:] = [has_funnel(chain.target, pairs, later) for pairs in effects]
    yield from sweeps(replace(chain, tune=chain.tune - trial), np.inf)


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
