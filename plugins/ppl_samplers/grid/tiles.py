"""Evaluate a large lattice in tiles, whose points share the work that they have in common."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

import ppl
from ppl import graph
from ppl.graph import Array
from ppl_samplers.grid.separable import tiled

LEAST_WORK = 2e8  # operations that are worth compiling a tile for
MOST_POINTS, MOST_VALUES = 1 << 14, 1 << 22  # in a tile, and in its points times its longest array


def tabulated(run: ppl.Run, target: ppl.Target, axes: Sequence[Array]) -> Array | None:
    """The log prior and log likelihood at each node, with NaN for any left to do; or None."""
    inputs, *roots = target.expressions
    sizes = [node.size for node in graph.walk(roots) if node.args] or [1]
    shape = [len(axis) for axis in axes]
    if math.prod(shape) * (sum(sizes) + 100) < LEAST_WORK:
        return None
    most = max(min(MOST_POINTS, MOST_VALUES // max(sizes)), 1)
    choices = dict.fromkeys(_tile(shape, most, long) for long in (*range(len(axes)), None))
    if (found := tiled(inputs, roots, choices)) is None:
        return None
    tile = found[1][0].shape
    compiled = target.attach(target.kernel(found[1], found[0]))
    padded = [np.pad(x, (0, -len(x) % n), "edge") for x, n in zip(axes, tile, strict=True)]
    table = np.empty((2, *map(len, padded)))

    def fill(cuts: tuple[slice, ...]) -> None:
        values = np.concatenate([x[cut] for x, cut in zip(padded, cuts, strict=True)])
        table[:, *cuts] = compiled.evaluate(0, values).reshape(2, *tile)

    cuts = (
        [slice(i, i + n) for i in range(0, size, n)] for size, n in zip(shape, tile, strict=True)
    )
    run.map(fill, itertools.product(*cuts))
    return np.ascontiguousarray(table[:, *map(slice, shape)])


def _tile(shape: list[int], most: int, long: int | None) -> tuple[int, ...]:
    """Halve the longest axis until there are few enough points, and the `long` one last of all."""
    tile = shape.copy()
    while math.prod(tile) > most:
        i = max(range(len(tile)), key=lambda i: (tile[i] > 1, i != long, tile[i]))
        tile[i] = -(-tile[i] // 2)
    return tuple(tile)
