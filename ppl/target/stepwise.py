"""Unknowns that a gradient cannot guide."""

from typing import Any

import numpy as np

from ppl.graph import Array, Expr, dependants, evaluate, ops, variables, walk
from ppl.graph.blackbox import has_blackbox
from ppl.statements import Unknown

_STEPS = {ops.less, ops.less_equal, ops.equal, ops.not_equal, ops.position}
_STEPS |= {ops.floor, ops.ceil, ops.rint, ops.sign}
FEW_JUMPS, FEW_ELEMENTS = 8, 8  # that a gradient copes with, and that a slice does
REACH, HALVINGS = 30.0, 48  # in asinh: a switch within ±5e12 is found to 12 digits
CONTINUOUS = 1e-6  # a change this small across a switch, beside the largest value, is no jump


def stepwise(model: Any) -> list[str]:
    """The continuous unknowns that a model depends on only by jumps, or by a jump for each row.

    The time `at` in `np.where(t < at, before, after)` is one, even if `after` has `t - at` in it.
    """
    roots = [term.log_density for term in (*model.observed.values(), *model.factors.values())]
    roots += [x for unknown in model.unknowns.values() for x in unknown.dist.parameters.values()]
    hidden = set(walk(roots)) - set(walk(roots, below=_smooth_arguments))
    laws = [x for item in model.observed.values() for x in item.dist.parameters.values()]
    tests = [x for x in walk(laws) if x.op in (ops.less, ops.less_equal) and x.size > FEW_JUMPS]
    continuous = (u for u in model.unknowns.values() if not u.support.discrete)
    return [u.name for u in continuous if u.value in hidden or _jumps(u, tests, laws)]


def _smooth_arguments(node: Expr) -> tuple[Expr, ...]:
    return () if node.op in _STEPS else node.args


@np.errstate(all="ignore")
def _jumps(unknown: Unknown, tests: list[Expr], laws: list[Expr]) -> bool:
    """Whether a parameter jumps where a comparison of this unknown alone changes.

    A hinge has such a comparison and no jump, so only the values can tell.
    """
    x = unknown.value
    tests = [test for test in tests if x.size <= FEW_ELEMENTS and set(variables([test])) == {x}]
    moving = dependants(laws, tests) if tests else set()
    if not (laws := [law for law in laws if law in moving]) or has_blackbox(laws):
        return False
    rng = np.random.default_rng(0)
    others = {y: rng.uniform(0.3, 0.7, y.shape) for y in variables(laws)}

    def at(place: float, nodes: list[Expr]) -> Array:
        found = evaluate(nodes, others | {x: np.full(x.shape, np.sinh(place))})
        return np.concatenate([np.ravel(value) for value in found])

    low, high = -REACH, REACH
    first, last = at(low, tests), at(high, tests)
    if (switches := np.sum(first != last)) <= FEW_JUMPS:
        return False
    for _ in range(HALVINGS):  # to the middle one, as the ends of the data may be special
        passed = np.sum(at(middle := (low + high) / 2, tests) != first) > switches / 2
        low, high = (low, middle) if passed else (middle, high)
    pairs = ((at(low, [law]), at(high, [law])) for law in laws)
    return any(abs(a - b).max() > CONTINUOUS * abs(a).max() for a, b in pairs)
