"""Find discrete unknowns whose draws never reach values that have plenty of mass.

No diagnostic of the draws alone can: all chains may keep to the same values. So at some of the
draws the unknowns are drawn again, together and exactly, given the rest.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ppl.dsl import Model, Unknown
from ppl.graph import Array, evaluate
from ppl.target.summing import joint_draw, reach_past

REDRAWS, MISSES = 50, 5  # with 400 effective draws, so many misses come by chance once in 10⁶ times
MOST_BLOCKS = 8  # to try, in a model that is too tangled to draw all at once


def unvisited(model: Model, draws: Mapping[str, Array]) -> Iterator[tuple[str, int]]:
    """The name and flat position of each such element. `draws` are (chain, draw, element)."""
    discrete = [u for u in model.unknowns.values() if u.support.discrete]
    if not discrete or model.unknowns.keys() - draws.keys():
        return
    rows = {name: x.reshape(x.shape[0] * x.shape[1], -1) for name, x in draws.items()}
    found = _misses(model, discrete, rows)
    if found is None:
        still = [u for u in discrete if not np.ptp(rows[u.name], axis=0).all()][:MOST_BLOCKS]
        blocks = ([v for v in discrete if u.value in v.inputs] for u in still)
        found = {k: n for block in blocks for k, n in (_misses(model, block, rows) or {}).items()}
    for name, misses in found.items():
        yield from ((name, int(i)) for i in np.flatnonzero(misses >= MISSES))


def _misses(
    model: Model, block: Sequence[Unknown], rows: Mapping[str, Array]
) -> dict[str, Array] | None:
    """How often each element's exact draws fall outside the range of the run's."""
    values, own = {u.value for u in block}, set(block)
    children = [term for term in model.terms if term not in own and term.inputs & values]
    reach = reach_past(rows[u.name] for u in block)
    if isinstance(found := joint_draw(block, children, reach), str):
        return None
    (uniforms, outputs, _), rng = found, np.random.default_rng(0)
    misses = {u.name: np.zeros(u.value.size) for u in block}
    ends = {name: (rows[name].min(0), rows[name].max(0)) for name in misses}
    for i in rng.integers(len(rows[block[0].name]), size=REDRAWS):
        point = {u.value: rows[name][i] for name, u in model.unknowns.items()}
        drawn = evaluate(outputs, point | {uniforms: rng.random(uniforms.shape)})
        for name, x in zip(misses, drawn, strict=True):
            misses[name] += x.ravel() != x.ravel().clip(*ends[name])
    return misses
