"""A joint draw of unknowns whose log density is quadratic.

With score g at the current x, and precision Q, the conditional is Normal(x + Q⁻¹ g, Q⁻¹). One
unknown may have many elements that share no term, as group effects do. Its part of Q is diagonal,
so it is integrated out, the other values are drawn, and then it is drawn given them.
"""

from typing import Any

import numpy as np

import ppl
from ppl.graph import Array, add_all, gradient, sources, variable


def is_diagonal(block: ppl.Block, unknown: ppl.Unknown) -> bool:
    """Whether the unknown's elements are independent, given all else."""

    def compute() -> bool:
        terms = (unknown, *ppl.Block(block.chain, (unknown.name,)).children)
        reads = (sources(term.log_density, unknown.value) for term in terms)
        return all(
            r is not None and (not isinstance(r, np.ndarray) or r.shape[-1] == 1) for r in reads
        )

    return unknown.value.size == 1 or block.chain.once(("diagonal", unknown.name), compute)


def gaussian(block: ppl.Block, reason: str) -> ppl.Update:
    """The update for a block that is known to be Gaussian."""
    target = block.target(transform=False)
    kernels = block.once("gaussian", lambda: _kernels(block, target))
    spans = [target.slices[u.name] for u in block.unknowns if is_diagonal(block, u)]
    diagonal = max(spans, key=lambda span: span.stop - span.start, default=slice(0, 0))
    state = np.array([diagonal.start, diagonal.stop], float)
    jointly = ", drawn jointly" * (target.dim > max(diagonal.stop - diagonal.start, 1))
    return ppl.Update(_update, target.attach(*kernels), state, reason + jointly)


def _kernels(block: ppl.Block, target: ppl.Target) -> list[Any]:
    """The score at the current values, and the product of the precision with a vector."""
    values = [unknown.value for unknown in block.unknowns]
    scores = gradient(add_all(t.total for t in (*block.unknowns, *block.children)), values)
    vector = [variable(("vector", i), value.shape) for i, value in enumerate(values)]
    along = add_all((score * part).sum() for score, part in zip(scores, vector, strict=True))
    product = gradient(-along, values)
    return [target.kernel(scores, inputs=[]), target.kernel(product, inputs=vector)]


@ppl.jit
def _update(
    target: ppl.Target, x: Array, state: Array, rng: np.random.Generator, tuning: bool
) -> None:
    first, last = int(state[0]), int(state[1])  # the diagonal part's slots
    k, work = x.size - (last - first), np.zeros((3, x.size))
    dense = np.empty(k, np.int64)  # the other slots
    for a in range(k):
        dense[a] = a if a < first else a + last - first
    score, vector, own = work[0], work[1], work[2]
    target.evaluate(0, x[:0], score)
    rows = np.empty((k, x.size))  # of Q, for the dense part
    for a in range(k):
        vector[dense[a]] = 1.0
        target.evaluate(1, vector, rows[a])
        vector[dense[a]] = 0.0
    if last > first:
        vector[first:last] = 1.0
        target.evaluate(1, vector, own)
    own, own_score, effects = own[first:last], score[first:last], x[first:last]
    for i in range(own.size):
        own[i] = 1 / _positive(own[i], 0.0)  # now each element's variance

    # Factor what is left of Q as L Lᵀ, and solve L shift = what is left of g.
    factor, shift = np.empty((k, k)), np.empty(k)
    for a in range(k):
        links = rows[a, first:last]
        for b in range(a + 1):
            rest = rows[a, dense[b]] - _product(links, own, rows[b, first:last])
            for c in range(b):
                rest -= factor[a, c] * factor[b, c]
            if b < a:
                factor[a, b] = rest / factor[b, b]
            else:
                factor[a, a] = np.sqrt(_positive(rest, rows[a, dense[a]]))
        rest = score[dense[a]] - _product(links, own, own_score)
        for c in range(a):
            rest -= factor[a, c] * shift[c]
        shift[a] = rest / factor[a, a]

    for a in range(k - 1, -1, -1):  # solve Lᵀ change = shift + noise
        change = (shift[a] + rng.standard_normal()) / factor[a, a]
        x[dense[a]] += change
        for c in range(a):
            shift[c] -= factor[a, c] * change
        links = rows[a, first:last]
        for i in range(own.size):
            own_score[i] -= links[i] * change
    for i in range(own.size):
        effects[i] += own_score[i] * own[i] + rng.standard_normal() * np.sqrt(own[i])


@ppl.jit
def _product(a: Array, b: Array, c: Array) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i] * c[i]
    return total


@ppl.jit
def _positive(precision: float, before: float) -> float:
    """A precision that is more than the rounding error of the one that it was reduced from."""
    if not 1e-14 * before < precision < np.inf:
        raise ppl.SamplingError(
            "A Normal conditional has no finite variance, so the posterior is improper or nearly "
            "so. Centre the predictors, drop any that are collinear, or use tighter priors."
        )
    return precision
