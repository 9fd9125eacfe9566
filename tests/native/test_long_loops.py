"""Loops that are written twice: once for a row's odd vector, and once for all the others."""

import numpy as np
import pytest

from ppl.graph import evaluate, gradient, ops, total, variable
from ppl.native import Kernel

LENGTHS = {
    "one row": [2049],
    "whole vectors": [16 * 500 * 3],
    "one past a block": [16 * 500 + 1],
    "equal rows": [301] * 9,
    "unequal runs": [1, 5000, 7, 8, 9, 8 * 500, 8 * 500 + 1, 2, 30_000, 3],
}


@pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)
@pytest.mark.parametrize("spread", [0, 3], ids=["every factor is 2", "any factors"])
def test_long_loops_agree_with_numpy(lengths, spread):
    rng, group = np.random.default_rng(0), np.repeat(np.arange(len(lengths)), lengths)
    a, b = variable("a", (len(lengths),)), variable("b", ())
    logits = a[group] + b * rng.normal(size=group.size)
    density = total(ops.softplus(logits))
    point = rng.normal(0, spread, a.size + 1)
    for outputs in gradient(density, [a, b]), [logits, logits.max()]:
        expected = evaluate([density, *outputs], {a: point[:-1], b: point[-1]})
        found = Kernel([a, b], outputs, log_density=density)(point)
        np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-10, atol=1e-12)
