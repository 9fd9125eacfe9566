"""One exact draw of discrete unknowns that depend on each other, by variable elimination."""

import itertools
from collections.abc import Sequence

import numpy as np

import ppl
from ppl.graph import evaluate, sources, summands
from ppl.target import joint_draw
from ppl_samplers.gibbs.exact import from_noise
from ppl_samplers.supports import bounds


def joint(block: ppl.Block) -> ppl.Update | str:
    """Draw finite discrete unknowns together. For a chain, that is forward filtering."""
    found = block.once("joint", lambda: joint_draw(block.unknowns, block.children))
    if isinstance(found, str):
        return found
    uniforms, values, check = found
    return from_noise(block, values, "by variable elimination", uniforms=uniforms, check=check)


def is_linked(block: ppl.Block) -> bool:
    """Whether some term reads two of the block's elements at once."""
    values = [unknown.value for unknown in block.unknowns]
    for term in (*block.unknowns, *block.children):
        if not (read := [value for value in values if value in term.inputs]):
            continue  # as the flat prior of a gap in a series
        found = (sources(part, read[0]) for part in summands(term.log_density, read))
        if len(read) > 1 or any(not isinstance(x, np.ndarray) or x.shape[-1] > 1 for x in found):
            return True
    return False


def with_consequences(block: ppl.Block, unknowns: Sequence[ppl.Unknown]) -> tuple[str, ...]:
    """The block and those of the unknowns that a change in it can force to change, as in a = b | c.

    They are found by trying each one's least and greatest values, with its parents at theirs.
    """
    names, model = list(block.names), block.model
    start = {model.unknowns[name].value: x for name, x in block.point().items()}
    ends = {u.value: bounds(u).reshape(2, *u.shape) for u in unknowns}
    for child in unknowns:
        if child.name not in names and any(model.unknowns[n].value in child.inputs for n in names):
            for own, others in itertools.product(range(2), repeat=2):
                trial = {x: ends[x][own if x is child.value else others] for x in ends}
                if not np.isfinite(evaluate([child.log_density], start | trial)[0]).all():
                    names.append(child.name)
                    break
    return tuple(names)
