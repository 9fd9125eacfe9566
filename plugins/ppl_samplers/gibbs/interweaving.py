"""Move a hierarchy's location or scale together with its effects.

Where the data say little about each effect, a small scale holds the effects together and they
hold the scale down, so plain Gibbs crawls. Updating the scale again, now with the standardised
effects fixed, cures that (Yu and Meng 2011, JCGS 20). Effects with a Normal conditional are
standardised by that, which is as good as integrating them out.
"""

from typing import Any

import numpy as np

import ppl
from ppl.graph import Array, Expr, add_all, as_expr, broadcast, gradient, ops, substitute, variable
from ppl_samplers.gibbs.conjugacy import NORMAL, family_of
from ppl_samplers.gibbs.gaussian import is_diagonal
from ppl_samplers.gibbs.slicing import new_state, slice_update
from ppl_samplers.gibbs.structure import depends


def effects_of(block: ppl.Block) -> tuple[str, ...]:
    """The unknowns whose location or scale the block's one continuous scalar sets."""
    [parent] = block.unknowns
    observed = any(isinstance(term, ppl.Observed) for term in block.children)
    if parent.shape or parent.support.discrete or observed:  # data of its own pin it down
        return ()
    priors = (term for term in block.children if isinstance(term, ppl.Unknown))
    forms = {u.name: u.dist.location_scale() for u in priors if not u.ordered}
    return tuple(
        name
        for name, form in forms.items()
        if form and any(depends(part, [parent.value]) for part in (form.loc, form.scale))
    )


def interweave(block: ppl.Block) -> ppl.Update:
    """Slice-sample a shift of the block's first unknown, which carries the others along."""
    target = block.target(transform=False)
    kernels = block.once("interweave", lambda: _kernels(block, target))
    state = new_state(True, np.zeros(1), np.zeros(1), np.array([[-np.inf], [np.inf]]))
    reason = f"moves {block.names[0]} with the standardised effects fixed"
    return ppl.Update(_update, target.attach(*kernels), state, reason)


def _kernels(block: ppl.Block, target: ppl.Target) -> list[Any]:
    """For a given shift: the log density with the Jacobian, and the block's new values."""
    (parent, *effects), shift = block.unknowns, variable("shift")
    free = parent.support.unconstrain(parent.value) + shift
    value, log_jacobian = parent.support.constrain(free, ())
    moved: dict[Expr, Expr] = {parent.value: value}
    terms = [as_expr(log_jacobian)]
    for effect in effects:
        form = effect.dist.location_scale()
        assert form is not None
        centre, shrinkage = _given_children(block, effect, form.loc, form.scale)
        loc, scale, shrunk = substitute([centre, form.scale, shrinkage], moved)
        ratio = as_expr(1.0) if scale is form.scale else scale / form.scale
        ratio = ratio if shrunk is shrinkage else ratio * ops.sqrt(shrunk / shrinkage)
        old = ops.log(effect.value) if form.log else effect.value
        new = loc + ratio * (old - centre)
        moved[effect.value] = ops.exp(new) if form.log else new
        stretch = ops.log(ratio) + (new - old if form.log else 0.0)
        terms.append(broadcast(stretch, effect.shape).sum())
    terms += substitute([term.total for term in (*block.unknowns, *block.children)], moved)
    values = [broadcast(moved[u.value], u.shape) for u in block.unknowns]
    return [target.kernel(outputs, inputs=[shift]) for outputs in ([add_all(terms)], values)]


def _given_children(
    block: ppl.Block, effect: ppl.Unknown, loc: Expr, scale: Expr
) -> tuple[Expr, Expr]:
    """An effect's conditional mean and its share of the prior's variance, if that is Normal."""
    alone, x = ppl.Block(block.chain, (effect.name,)), effect.value
    others = {unknown.value for unknown in block.unknowns} - {x}
    separate = not any(term.inputs & others for term in alone.children)
    if not (separate and family_of(alone) is NORMAL and is_diagonal(alone, effect)):
        return loc, as_expr(1.0)
    [score] = gradient(add_all(term.total for term in alone.children), [x])
    slope, curvature = substitute([score, *gradient(score.sum(), [x])], {x: broadcast(0, x.shape)})
    shrinkage = 1 / (1 - ops.square(scale) * curvature)
    return shrinkage * (loc + ops.square(scale) * slope), shrinkage


@ppl.jit
def _update(
    target: ppl.Target, x: Array, state: Array, rng: np.random.Generator, tuning: bool
) -> None:
    shift = np.zeros(1)
    slice_update(target, shift, state, rng, tuning)
    if shift[0]:
        target.evaluate(1, shift, x)
