"""Metropolis moves for counts that cannot get everywhere by small changes to one element."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import ppl
from ppl.graph import Expr, add_all, as_expr, ops, substitute, variable
from ppl_samplers.gibbs.elements import elements_of
from ppl_samplers.gibbs.exact import TURN, from_noise

# From three uniform numbers: new values, and the log of the ratio that Hastings's rule adds.
type Proposal = Callable[[Expr, Expr, Expr], tuple[Expr, Any]]


def _metropolis(block: ppl.Block, propose: Proposal, repeats: int, reason: str) -> ppl.Update:
    """Propose for every element, or every vector of counts, and accept each on its own."""
    [unknown] = block.unknowns
    x, rows = unknown.value, () if unknown.support.elementwise else (None,)
    units = x.shape[: x.ndim - len(rows)]
    found = elements_of(block, math.prod(units))
    passes, uniforms = int(found.groups.max()) + 1, variable(("uniforms",), (4, *units))

    def moved() -> Expr:
        *numbers, threshold = (u[(..., *rows)] for u in uniforms)
        proposed, log_ratio = propose(*numbers)
        y = ops.where(
            (ops.fmod(TURN, passes) == found.groups.reshape(units))[(..., *rows)], proposed, x
        )
        if found.density is None:
            density = add_all(term.total for term in (unknown, *block.children))
        else:
            density = found.density.reshape(units)[(..., *rows)]
        gain = substitute([density], {x: y})[0] - density + log_ratio
        return ops.where(ops.log(threshold) < gain, y, x)

    values = [block.once(propose.__name__, moved)]
    return from_noise(block, values, reason, uniforms=uniforms, turns=passes * repeats)


def components(dist: ppl.Distribution) -> list[Expr]:
    """The mean of each part of a mixture, as far as they have formulas."""
    if isinstance(dist, ppl.ZeroInflated):
        return [as_expr(0.0), *components(dist.dist)]
    if isinstance(dist, ppl.Mixture):
        return [mean for part in dist.components for mean in components(part)]
    try:
        return [as_expr(dist.mean())]
    except ppl.ModelError:
        return components(dist.dist) if hasattr(dist, "dist") else []


def jump(block: ppl.Block) -> ppl.Update | str:
    """Jumps to the point masses and other parts of a count's prior, across any gap between them.

    The proposal is a rounded Cauchy about one of their means, as wide as a Poisson there.
    """
    unknown = block.unknowns[0]
    means = components(unknown.dist)
    if len(block.names) > 1 or not unknown.support.discrete or len(means) < 2:
        return "it is not one count with a mixture as its prior"
    widths = [ops.sqrt(abs(mean)) + 0.1 for mean in means]

    def log_chance(x: Expr) -> Expr:
        parts = (
            ops.arctan2(w, w**2 + (x - m) ** 2 - 0.25) for m, w in zip(means, widths, strict=True)
        )
        return ops.log(sum(parts))

    def to_a_part(which: Expr, where: Expr, _: Expr) -> tuple[Expr, Expr]:
        y, cauchy = unknown.value, ops.tan(np.pi * (where - 0.5))
        for k, (mean, width) in enumerate(zip(means, widths, strict=True)):
            y = ops.where(ops.floor(which * len(means)) == k, ops.rint(mean + width * cauchy), y)
        return y, log_chance(unknown.value) - log_chance(y)

    return _metropolis(block, to_a_part, 1, f"between the {len(means)} parts of its prior")


def transfer(block: ppl.Block) -> ppl.Update | str:
    """Move some of a fixed total from one count to another."""
    unknown = block.unknowns[0]
    if len(block.names) > 1 or not unknown.support.discrete or unknown.support.elementwise:
        return "it is not one unknown of counts with a fixed total"
    size, total = unknown.shape[-1], as_expr(unknown.support.upper)
    if total.value is None:
        return (
            "its total is unknown too, and neither can change alone. Write it as a sequence of "
            "Binomials, or for a Poisson total, as independent Poisson counts"
        )

    def between_two(first: Expr, second: Expr, amount: Expr) -> tuple[Expr, float]:
        giver = ops.floor(first * size)
        taker = ops.fmod(giver + 1 + ops.floor(second * (size - 1)), size)
        count = ops.floor((2 + ops.sqrt(total)) ** amount)  # from 1 to about a standard deviation
        change = ops.subtract(taker == np.arange(size), giver == np.arange(size))
        return unknown.value + count * change, 0.0

    return _metropolis(block, between_two, 2 * size, "keeps its total")
