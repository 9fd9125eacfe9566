"""Unknowns that a gradient cannot guide."""

from typing import Any

from ppl.graph import Expr, ops, walk

_STEPS = {ops.less, ops.less_equal, ops.equal, ops.not_equal, ops.position}
_STEPS |= {ops.floor, ops.ceil, ops.rint, ops.sign}


def stepwise(model: Any) -> list[str]:
    """The continuous unknowns that the rest of a model depends on only by jumps.

    The time `at` in `np.where(t < at, before, after)` is one.
    """
    roots = [term.log_density for term in (*model.observed.values(), *model.factors.values())]
    roots += [x for unknown in model.unknowns.values() for x in unknown.dist.parameters.values()]
    hidden = set(walk(roots)) - set(walk(roots, below=_smooth_arguments))
    return [n for n, u in model.unknowns.items() if u.value in hidden and not u.support.discrete]


def _smooth_arguments(node: Expr) -> tuple[Expr, ...]:
    return () if node.op in _STEPS else node.args
