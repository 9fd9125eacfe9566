"""Which unknowns go into Gaussian coordinates. Any choice is exact; a good one makes them easy.

*Effects* are the unknowns that need it: those with a hierarchical or a structured prior, however
that is written. *Coefficients* are the other Normal or flat unknowns that enter beside them.
"""

from collections.abc import Collection, Sequence

import numpy as np

from ppl.distributions import Flat, MvNormal, Normal
from ppl.distributions.supports import ZeroSum
from ppl.graph import Expr, dependants, ops, variables, walk
from ppl.graph.analysis.affine import affine_nodes
from ppl.graph.analysis.quadratic import quadratic_form
from ppl.graph.functions.linalg import PRODUCT
from ppl.graph.simplify import is_truth
from ppl.statements import Observed, Unknown
from ppl.target.forms import location_scale
from ppl.target.posterior import Posterior

DEEPEST = 6  # a longer chain of priors is a series, which non-centring would make dense
FEW = 20  # with so few elements and a fixed precision, the sampler's own metric does as well


def hierarchical(posterior: Posterior) -> list[str]:
    """The unknowns to non-centre first, so that no scale is too small to divide by."""
    depths: dict[Expr, int] = {}
    for unknown in posterior.as_written():
        if form := location_scale(unknown):
            depths[unknown.value] = 1 + max(
                (depths.get(x, 0) for x in variables([form.loc])), default=0
            )
    return [u.name for u in posterior.as_written() if depths.get(u.value, np.inf) <= DEEPEST]


def is_real(unknown: Unknown) -> bool:
    """Whether the unknown is a linear function of its unconstrained numbers."""
    support = unknown.support
    linear = support.elementwise or type(support) is ZeroSum
    return linear and not (support.bounded or support.discrete)


def select(
    posterior: Posterior, names: Collection[str], by_hand: bool
) -> tuple[list[str], list[str]]:
    """The effects and the coefficients among some unknowns of an unconstrained posterior.

    With `by_hand`, it also looks for effects whose priors do not show what they are.
    """
    free, unknowns = posterior.free, posterior.unknowns
    sure = {n for n in names if n in posterior.standardised or _is_structured(unknowns[n])}
    left = [n for n in names if n in sure or is_real(unknowns[n])]
    if not sure and not (by_hand and any(free[name].size > 1 for name in left)):
        return [], []
    scales = {x for name in sure for x in _scales_of(posterior, name, sure)}
    left = [name for name in left if free[name] not in scales and free[name].size]
    left = _without_multipliers(posterior, left, sure)
    vectors = [free[name] for name in left if by_hand and name not in sure and free[name].size > 1]
    found = _scaled(posterior, vectors, [free[n] for n in left]) | _penalised(posterior, vectors)
    effects = [name for name in left if name in sure or free[name] in found]
    plain = [n for n in left if n not in effects and type(unknowns[n].dist) in (Normal, Flat)]
    return effects, _beside(posterior, plain, effects) if effects else []


def _scales_of(posterior: Posterior, name: str, effects: Collection[str]) -> set[Expr]:
    """What scales an effect; and other effects that its prior is not jointly Gaussian with."""
    form, own = location_scale(posterior.unknowns[name]), posterior.free[name]
    found = set(variables(posterior.express([form.scale]))) if form else set()
    prior = posterior.prior[name]
    for other in set(variables([prior])) & {posterior.free[x] for x in effects} - {own}:
        found |= {other} & set(variables([quadratic_form(prior, [own, other]).rest]))
    return found


def _is_structured(unknown: Unknown) -> bool:
    dist = unknown.dist
    if not is_real(unknown) or (isinstance(dist, MvNormal) and dist.precision is None):
        return False
    if not dist.event_ndim:
        return location_scale(unknown) is not None
    return unknown.value.size > FEW or any(p.value is None for p in dist.parameters.values())


def _without_multipliers(posterior: Posterior, names: list[str], sure: set[str]) -> list[str]:
    """Leave out the few that multiply many, as the log of a scale does."""
    sizes = [posterior.free[name].size for name in names]
    reads = {posterior.free[name]: frozenset([i]) for i, name in enumerate(names)}
    dropped: set[int] = set()
    for node in walk([posterior.log_density], skip=reads):
        if not (at := [i for i, arg in enumerate(node.args) if arg in reads]):
            continue
        reads[node] = frozenset().union(*(reads[node.args[i]] for i in at))
        if len(at) > 1 and node.op is not ops.where and not node.op.linear(node, at):
            counts = {i: sum(sizes[k] for k in reads[node.args[i]]) for i in at}
            if node.op.linear(node, [most := max(at, key=counts.__getitem__)]):
                fewer = [
                    i
                    for i in at
                    if counts[i] < counts[most] and not node.op.linear(node, [i, most])
                ]
                dropped.update(*(reads[node.args[i]] for i in fewer))
    return [name for i, name in enumerate(names) if i not in dropped or name in sure]


def _scaled(posterior: Posterior, vectors: Sequence[Expr], others: Sequence[Expr]) -> set[Expr]:
    """The vectors that an unknown multiplies before any data is taken away: non-centred by hand."""
    root = posterior.log_density
    affine, pure, scaled = affine_nodes([root], others) if vectors else set(), set(vectors), []
    for node in walk([root]) if vectors else ():
        if node not in affine or pure.isdisjoint(node.args):
            continue
        rest = [arg for arg in node.args if arg not in pure]
        if node.op in (ops.multiply, ops.divide, PRODUCT) and rest[0].value is None:
            scaled.append(node)
        if not rest or node.op not in (ops.add, ops.subtract):
            pure.add(node)
    return set(variables(scaled)) & set(vectors)


def _penalised(posterior: Posterior, vectors: Sequence[Expr]) -> set[Expr]:
    """The vectors whose squares are in a factor: structured priors by hand."""
    terms, found = {**posterior.prior, **posterior.likelihood}, set()
    for term in posterior.children if vectors else ():
        if not isinstance(term, Observed | Unknown):
            for weight, *sides in quadratic_form(terms[term.name], vectors).products:
                fixed = weight.value is not None and set(variables(sides)) <= set(vectors)
                found |= {x for x in variables(sides) if x.size > FEW or not fixed}
    return found & set(vectors)


def _beside(posterior: Posterior, names: list[str], effects: list[str]) -> list[str]:
    """Those that are added to effects, and go into nothing curved without them."""
    root, free = posterior.log_density, posterior.free
    affine = affine_nodes([root], [free[name] for name in (*names, *effects)])
    with_effects = dependants([root], [free[name] for name in effects])
    form = quadratic_form(root, [free[name] for name in (*names, *effects)])
    readers = (x for x in walk([form.rest]) if x not in affine and not is_truth(x))
    alone = [arg for x in readers for arg in x.args if arg in affine and arg not in with_effects]
    curved = set(variables(alone))
    beside = set(variables([x for x in affine if x in with_effects]))
    return [name for name in names if free[name] in beside - curved]
