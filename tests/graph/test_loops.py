"""Native loops against NumPy's meaning, at the sizes where the way they are written changes."""

import numpy as np
import pytest
from helpers import inputs_for, native

import ppl
from ppl.graph import evaluate, gradient, total
from ppl.graph.arrays import largest
from ppl.native import kernel


def assert_compiles_right(function, *values):
    inputs = inputs_for(values)
    outputs = function(*inputs)
    outputs += gradient(sum(np.sin(output).sum() for output in outputs), inputs)
    expected = evaluate(outputs, dict(zip(inputs, values, strict=True)))
    for found, array in zip(native(inputs, outputs, values), expected, strict=True):
        np.testing.assert_allclose(found, array, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("lanes", [4, 8])
@pytest.mark.parametrize("columns", [2, 3, 4, 5])
@pytest.mark.parametrize("rows", [(7,), (8,), (13,), (3, 5)])
def test_short_rows(rows, columns, lanes, monkeypatch):
    monkeypatch.setattr(kernel, "host_lanes", lambda: lanes)
    rng = np.random.default_rng(0)
    groups, order = rng.integers(3, size=rows), rng.permutation(columns)

    def function(x, by_column, by_row, table):
        y = x * by_column + by_row * table[groups] + x[..., order] * table[0, order // 2]
        chosen = table.ravel()[np.where(x > 0, 1, columns)]
        sums = [reduce(y * chosen, [axis]) for reduce in (total, largest) for axis in range(y.ndim)]
        return [y, *sums, largest(y), np.logaddexp(y, by_column).sum()]

    shapes = (*rows, columns), (columns,), (*rows, 1), (3, columns)
    assert_compiles_right(function, *(rng.normal(size=shape) for shape in shapes))


@pytest.mark.parametrize("lanes", [4, 8])
@pytest.mark.parametrize(
    "lengths",
    [[5] * 3, [8] * 4, [11] * 2, [40] * 7, [6, 5], [1, 20, 1, 1, 9, 8, 16, 2], [900, 3, 1500]],
    ids=str,
)
@pytest.mark.parametrize("other", ["none", "within", "nested", "crossed"])
def test_rows_in_long_form(lengths, other, lanes, monkeypatch):
    monkeypatch.setattr(kernel, "host_lanes", lambda: lanes)
    rng, n = np.random.default_rng(0), sum(lengths)
    group, x = rng.permutation(len(lengths)).repeat(lengths), rng.normal(size=n)
    second = {
        "none": group,
        "within": np.concatenate([np.arange(k) for k in lengths]),
        "nested": np.arange(len(lengths)).repeat(lengths) // 2,
        "crossed": rng.integers(4, size=n),
    }[other]

    def only_sums(a, b, each):
        eta = a[group] * x + b[second] + each
        # A lane that ran on into another group would take the log of a negative number.
        own = np.log(1 - 100 * (a[group] - values[0][group]) ** 2)
        return [np.logaddexp(0, eta / 1000).sum(), total(eta * eta + own) / n, largest(eta)]

    values = [rng.normal(size=size) for size in (len(lengths), max(lengths), ())]
    assert_compiles_right(only_sums, *values)
    assert_compiles_right(lambda a, b, _: [a[group] * b[second]], *values)


@pytest.mark.parametrize("steps", [1, 2, 5])
@pytest.mark.parametrize("size", [1, 3, 10])  # the last is too large to be written out in scalars
def test_carries_that_swap_repeat_and_stand_still(size, steps):
    def function(start, xs, matrix):
        def step(carry, x):
            a, b, _, still, flag = carry
            new = np.tanh(matrix @ a + x * b[::-1]) + flag * largest(b) + still
            return (b, new, new, still, a[0] > 0), (a, new, x, 1.5)

        last, ys = ppl.scan(step, (start, -start, start, start[0], 0.0), xs)
        return [*last, *ys]

    rng = np.random.default_rng(0)
    shapes = (size,), (steps, size), (size, size)
    assert_compiles_right(function, *(rng.normal(size=shape) for shape in shapes))


def test_a_step_too_long_for_one_block_of_registers():
    def function(start, xs):
        def step(carry, x):
            a, b = carry
            new = a
            for i in range(40):
                new = np.sin(new[::-1] + x / (i + 2)) * b
            return (b, new), a

        last, ys = ppl.scan(step, (start, 1 + start), xs)
        return [*last, ys]

    rng = np.random.default_rng(0)
    assert_compiles_right(function, rng.uniform(0, 0.1, 5), rng.normal(size=(3, 5)))
