"""The graphs that the routines call. Each takes four buffers: time, state, shared values, a seed.

A whole explicit step is one graph, so that a small system stays in registers from stage to stage.
"""

import functools
from collections.abc import Sequence

from ppl.graph import Expr, broadcast, ops, substitute, take, total, variable
from ppl.graph.analysis.pieces import parted
from ppl.graph.gradient import pull_back
from ppl.graph.loops.body import Body, fresh
from ppl.graph.loops.scalars import is_small, written_out
from ppl.ode.methods import ERRORS, EXPLICIT, NODES, STAGES, WEIGHTS
from ppl.ode.pulses import unresolved

_WEIGHTS, _NODES = WEIGHTS[EXPLICIT].tolist(), NODES[EXPLICIT].tolist()


def forward(system: Body) -> list[Body | None]:
    """The rate, the explicit step, the steps that lead to any jump, and the check for pulses."""
    (t, y, *shared), (rate, *waits) = system.inputs, system.outputs
    h, rtol, atol = fresh(()), fresh(()), fresh(y.shape)
    stages, slopes = [], [fresh(y.shape)]
    for weights, node in zip(_WEIGHTS[1:], _NODES[1:], strict=True):
        stages.append(sum((h * w * k for w, k in zip(weights, slopes, strict=False)), y))
        slopes += substitute([rate], {t: t + node * h, y: stages[-1]})
    result = stages.pop()
    error = sum(h * w * k for w, k in zip(ERRORS[EXPLICIT].tolist(), slopes, strict=True))
    size = ops.where(abs(y) > abs(result), abs(y), abs(result))
    squared = total((error / (atol + rtol * size)) ** 2 + 0 * result)  # NaN if that overflowed
    step = _packed(
        [*stages, slopes[-1], result, squared], [t, h], [slopes[0], y], shared, [rtol, atol]
    )
    check = unresolved(t, h, y, rate)
    return [
        _packed([rate], [t], [y], shared, []),
        step,
        _packed(waits[1:], [t], [y], shared, []) if waits else None,
        None if check is None else _packed([check], [t, h], [y], shared, []),
    ]


@functools.lru_cache(maxsize=8)
def backward(system: Body, wanted: tuple[bool, ...]) -> list[Body]:
    """For all but the last: what its result's adjoint adds to those of y and the shared values."""
    (t, y, *shared), (rate, *waits) = system.inputs, system.outputs
    inputs = [y, *(x for x, want in zip(shared, wanted, strict=True) if want)]

    def pulled(output: Expr, seed: Expr, masked: bool) -> list[Expr]:
        found = dict(zip(inputs, pull_back([(output, seed)], inputs, masked), strict=True))
        return [found.get(x, broadcast(0.0, x.shape)) for x in (y, *shared)]

    h, seed, unused, *stages = fresh(()), *(fresh(y.shape) for _ in range(STAGES + 2))
    by_rate, later = pulled(rate, seed, masked=False), {STAGES: seed}
    sums = [broadcast(0.0, x.shape) for x in by_rate]
    for s in reversed(range(STAGES)):
        by_slope = functools.reduce(ops.add, (h * _WEIGHTS[j][s] * x for j, x in later.items()))
        shares = substitute(by_rate, {t: t + _NODES[s] * h, y: stages[s], seed: by_slope})
        later[s], sums = shares[0], list(map(ops.add, sums, shares))
    bodies = [
        _packed(by_rate, [t], [y], shared, [seed]),
        _packed(sums, [t, h], [unused, *stages], shared, [seed]),
    ]
    if waits:
        bodies.append(_packed(pulled(waits[0], h, masked=True), [t], [y], shared, [h]))
    return bodies


def _packed(outputs: Sequence[Expr], *buffers: Sequence[Expr]) -> Body:
    """A body with an input for each buffer, in which some variables lie end to end."""
    flats, parts = [], dict[Expr, Expr]()
    for i, items in enumerate(buffers):
        flats.append(variable(("buffer", i), (sum(x.size for x in items),)))
        parts.update(zip(items, parted(flats[-1], items), strict=True))
    if is_small(outputs):
        elements = {x: [take(part, i) for i in range(x.size)] for x, part in parts.items()}
        return Body(tuple(flats), tuple(x for xs in written_out(outputs, elements) for x in xs), 1)
    return Body(tuple(flats), tuple(substitute(outputs, parts)), 1)
