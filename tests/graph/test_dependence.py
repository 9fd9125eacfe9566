"""Which elements an expression reads, against what changes when each element does."""

import numpy as np
import pytest

import ppl
from ppl.graph import evaluate, sources, summands, variable

x, other = variable("x", (3, 4)), variable("other", (3,))
GROUP = np.array([2, 0, 0, 1, 2])


def stack_of_matrices():
    return x[:, :, None] * x[:, None, :] + 5 * np.eye(4)


CASES = {
    "elementwise": lambda: np.exp(x) * x[::-1] + other[:, None],
    "gather": lambda: x[GROUP, 1] + x[0, 0],
    "sum": lambda: np.square(x).sum(0),
    "join": lambda: np.concatenate([x[0], other, x[:, 1]]),
    "stack of factors": lambda: np.linalg.slogdet(stack_of_matrices()).logabsdet,
    "stack of densities": lambda: ppl.MvNormal(x, cov=stack_of_matrices()).logp(np.ones((3, 4))),
}


@pytest.mark.parametrize("name", CASES)
def test_sources_are_the_elements_that_change_an_entry(name):
    expr, rng = CASES[name](), np.random.default_rng(0)
    point = {x: rng.normal(size=x.shape), other: rng.normal(size=3)}
    [before], found = evaluate([expr], point), sources(expr, x)
    for i in range(x.size):
        [after] = evaluate([expr], point | {x: point[x] + (np.arange(12) == i).reshape(3, 4)})
        assert np.array_equal(after != before, (found == i).any(-1))


def test_an_unknown_index_reads_only_what_it_can_reach():
    z = variable("z", (40,))
    rows = ppl.constant(np.ones((12, 12)))[z[:-1]]
    found = sources(rows[np.arange(39), z[1:]], z)
    assert np.array_equal(found, np.column_stack([np.arange(39), np.arange(1, 40)]))


def test_a_chosen_element_is_an_expression_and_many_are_none():
    [position] = evaluate([sources(x[1][other], x)], {other: [3, 0, 1]})
    assert position.tolist() == [7, 4, 5]
    long = variable("long", (100,))
    assert sources(np.cumsum(long), long) is None


def test_summands_undo_a_sum():
    z = variable("z", (50,))
    energy = other[0] * (z[1:] * z[:-1]).sum() - (z + other[1]).sum() / 2
    parts = summands(energy, [z])
    point = {z: np.random.default_rng(1).normal(size=50), other: [0.3, -2, 0]}
    assert sum(map(np.sum, evaluate(parts, point))) == pytest.approx(evaluate([energy], point)[0])
    assert max(sources(part, z).shape[-1] for part in parts) == 2
