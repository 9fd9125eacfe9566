"""The loop of `_batch` in native code, with no array larger than a block of proposals."""

import numpy as np

import ppl
from ppl.graph import Array

WORD = 64  # proposals whose outcomes are the bits of one integer; a block is a multiple of this


@ppl.jit(allocate=False, inner=True)
def _uniforms(state: np.uint64, out: Array) -> np.uint64:
    """SplitMix64 (Steele, Lea and Flood, 2014). It hashes a counter, so the loop vectorises."""
    for i in range(len(out)):
        state += np.uint64(0x9E3779B97F4A7C15)
        z = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        z ^= z >> np.uint64(31)
        out[i] = np.int64(z >> np.uint64(11) | np.uint64(1)) * 2.0**-53
    return state


@ppl.jit(allocate=False, inner=True)
def _keep(heights: Array, ratio: Array, points: Array, kept: Array, count: int) -> int:
    """Append the accepted columns of `points`. The tests are made first, as vectors."""
    for first in range(0, len(heights), WORD):
        accepted, below, above = np.uint64(0), heights[first:], ratio[first:]
        for i in range(WORD):
            accepted |= np.uint64(below[i] < above[i]) << np.uint64(i)
        for slot in range(len(points)):
            row, at = points[slot, first:], np.uint64(count)
            for i in range(WORD):  # always write, and move on if accepted: no branch to mispredict
                kept[at, slot] = row[i]
                at += accepted >> np.uint64(i) & np.uint64(1)
        count = int(np.int64(at))
    return count


@ppl.jit
def accept_reject(
    target: ppl.Target, inputs: int, block: int, ceiling: float, seed: int, kept: Array
) -> tuple[int, float, float, bool]:
    """Make as many proposals as `kept` has rows, and put the accepted ones there.

    The target's attached kernel turns `inputs` uniform numbers into a block of ratios and of
    points. Returns the count accepted, the sum of the ratios and of their squares, and whether
    one was above the ceiling; that point is then `kept[0]`.
    """
    size, dim = kept.shape
    noise, heights, found = np.empty(inputs), np.empty(block), np.empty((1 + dim) * block)
    ratio, points = found[:block], found[block:].reshape(dim, block)
    state, count, total, squares = np.uint64(seed), 0, 0.0, 0.0
    for _ in range(size // block):
        state = _uniforms(_uniforms(state, noise), heights)
        target.evaluate(0, noise, found)
        odd = 0
        for i in range(block):
            odd += not ratio[i] <= ceiling
        for i in range(block if odd else 0):
            if ratio[i] > ceiling:
                kept[0] = points[:, i]
                return 0, 0.0, 0.0, True
            if np.isnan(ratio[i]):
                target.logp(points[:, i].copy())  # which counts it for the user
                ratio[i] = 0
        for i in range(block):
            total += ratio[i]
            squares += ratio[i] ** 2
        count = _keep(heights, ratio, points, kept, count)
    return count, total, squares, False
