"""Arithmetic on vectors that are padded with zeros to whole machine vectors.

Numba's own loops check for overlap and leftovers each time they start, which for a small model
takes longer than the gradient.
"""

import ppl
from ppl.graph import Array
from ppl.native import lanes


@ppl.jit(allocate=False, inner=True)
def padded(size: int) -> int:
    return -(-size // lanes.LANES) * lanes.LANES


@ppl.jit(allocate=False, inner=True)
def add_scaled(out: Array, a: Array, factor: float, b: Array) -> None:
    """out = a + factor b."""
    for i in range(0, out.size, lanes.LANES):
        lanes.store(out, i, lanes.load(a, i) + lanes.spread(factor) * lanes.load(b, i))


@ppl.jit(allocate=False, inner=True)
def dot(a: Array, b: Array) -> float:
    products = lanes.spread(0.0)
    for i in range(0, a.size, lanes.LANES):
        products += lanes.load(a, i) * lanes.load(b, i)
    return float(lanes.total(products))
