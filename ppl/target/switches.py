"""Labels that take other unknowns out of the likelihood, as in `z * b` or a choice of models.

While it is out, such an unknown roams its whole prior. Summing the label out then leaves a spike
on a wide shelf, and a chain seldom gets from one to the other.
"""

from typing import Any

import numpy as np

from ppl.distributions.supports import REAL
from ppl.graph import Expr, as_expr, broadcast, ops, substitute, variables, walk
from ppl.statements import Unknown

FEW_VALUES, FEW_SLOTS = 8, 16  # of a choice of models, and of what it can take out


def has_shelves(model: Any) -> bool:
    """Whether a label takes out unknowns whose priors may be far wider than their posteriors.

    A learned scale is not. NUTS was 4 to 10 times quicker than Gibbs on such effects for each row.
    """
    labels = [u for u in model.unknowns.values() if u.support.discrete]
    return any(
        label.value.size == 1 or not _has_learned_scale(model, model.unknowns[name])
        for label in labels
        for name in switched_off(model, label)
    )


def _has_learned_scale(model: Any, effect: Unknown) -> bool:
    """In its prior, or as a factor beside it."""
    others = {u.value for u in model.unknowns.values() if not u.support.discrete} - {effect.value}
    nodes = walk(term.log_density for term in model.terms if term is not effect)
    products = [x for x in nodes if x.op is ops.multiply and effect.value in set(x.args)]
    return not others.isdisjoint(variables([effect.log_density, *products]))


def switched_off(model: Any, label: Unknown) -> list[str]:
    """The continuous unknowns that some value of a label takes out, if they are few.

    For an array of labels, they are those with one real element for each label.
    """
    lower, upper = (as_expr(x).value for x in (label.support.lower, label.support.upper))
    if lower is None or upper is None or not label.value.size:
        return []
    if not upper.max() - lower.min() < FEW_VALUES:
        return []
    others = [u for u in model.unknowns.values() if not u.support.discrete]
    if label.value.size > 1:
        others = [u for u in others if u.shape == label.shape and u.support is REAL]
    roots = [x for item in model.observed.values() for x in item.dist.parameters.values()]
    roots += [term.log_density for term in model.factors.values()]
    read, out = set(walk(roots) if others else ()), set[Expr]()
    for value in np.arange(lower.min(), upper.max() + 1) if label.value in read else ():
        fixed = substitute(roots, {label.value: broadcast(value, label.shape)})
        out |= read.difference(walk(fixed, below=_unless_times_zero))
    found = [u for u in others if u.value in out]
    few = label.value.size > 1 or sum(u.value.size for u in found) <= FEW_SLOTS
    return [u.name for u in found] if few else []


def _unless_times_zero(node: Expr) -> tuple[Expr, ...]:
    zero = any(x.value is not None and not x.value.any() for x in node.args)
    return () if zero and node.op in (ops.multiply, ops.times) else node.args
