"""Which unknowns are latent: their law is part of the model's structure, not a prior belief.

Power-scaling the density of group effects changes the estimate of their spread, however vague its
prior is, so a sensitivity check must leave them out (Kallioinen and others, 2024).
"""

from collections.abc import Iterable

from ppl.distributions.supports import REAL
from ppl.dsl import Model, Observed, Term, Unknown
from ppl.graph import Expr, ops, variables, walk

_SUMS = ("add", "subtract", "negative", "broadcast")
_PRODUCTS = ("multiply", "divide", "matmul")


def latent(model: Model) -> set[str]:
    """The names of the group effects, centred or not, hidden states and missing values."""
    likelihood = [term.log_density for term in model.terms if not term.prior]
    direct = set(variables(likelihood))
    uses = [x for item in model.terms for x in _uses(item)]
    return {
        name
        for name, unknown in model.unknowns.items()
        if name in model.gaps
        or not direct.issuperset(variables(_uses(unknown)))  # it has hyperparameters of its own
        or (_is_standard(unknown) and _is_always_scaled(unknown.value, uses))
    }


def _uses(term: Term) -> Iterable[Expr]:
    if isinstance(term, Unknown | Observed):
        return term.dist.parameters.values()
    return [term.log_density]


def _is_standard(unknown: Unknown) -> bool:
    """Whether this is an array whose prior has location 0 and scale 1."""
    form = unknown.dist.location_scale()
    if form is None or form.log or unknown.value.size < 2 or unknown.support is not REAL:
        return False
    standard = ops.logical_and(form.loc == 0, form.scale == 1).value
    return standard is not None and bool(standard.all())


def _is_always_scaled(z: Expr, uses: list[Expr]) -> bool:
    """Whether other unknowns multiply z before it is added to any, as in `tau * z`."""
    unscaled, nodes = {z}, walk(uses)
    for node in nodes:
        if unscaled.isdisjoint(node.args):
            continue
        alone = all(x in unscaled or x.value is not None for x in node.args)
        linear = not node.op.elementwise or node.op.name in _SUMS + _PRODUCTS
        if node.op.name == "take" or (alone and linear):
            unscaled.add(node)
        elif node.op.name not in _PRODUCTS:
            return False
    return z in set(nodes) and unscaled.isdisjoint(uses)
