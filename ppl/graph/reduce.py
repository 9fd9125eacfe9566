"""Sum a pointwise term over its data ahead of time."""

from ppl.graph.expr import Expr
from ppl.graph.reductions import total


def reduced_sum(term: Expr) -> Expr:
    """Return a scalar equal to `term.sum()`, as cheap as possible to evaluate and differentiate."""
    return total(term)
