"""Change a label together with the effects whose prior it chooses, as in a spike and slab.

An effect in the spike holds its label there, and the label holds the effect. So each label is also
updated with the standardised effects fixed, as `interweaving` does for a scale. The same serves
an indicator that multiplies its effect. Where each label has an effect of its own, that is
standardised by its conditional, which for a Normal outcome is as good as integrating it out.
"""

from typing import Any

import ppl
from ppl.graph import Expr, add_all, as_expr, broadcast, ops, substitute, variable
from ppl.target import switched_off
from ppl_samplers.gibbs.elements import split
from ppl_samplers.gibbs.enumeration import value_count
from ppl_samplers.gibbs.exact import TURN, from_noise
from ppl_samplers.gibbs.structure import depends
from ppl_samplers.supports import slot_bounds

MOST_PASSES = 16  # in a sweep; labels that need more take turns at random
DIFFERENCE = 1e-5  # in prior scales, for the conditional: a slab may be 1,000 times as wide as it


def switched_by(block: ppl.Block) -> tuple[str, ...]:
    """The unknowns whose location or scale the block's finite labels choose."""
    [label] = block.unknowns
    if not (label.support.elementwise and 1 < value_count(block) < float("inf")):
        return ()
    gated = switched_off(block.model, label) if label.value.size > 1 else []
    names = {*gated, *(term.name for term in block.children if isinstance(term, ppl.Unknown))}
    effects = [u for name, u in block.model.unknowns.items() if name in names]
    values = [u.value for u in effects]
    forms = {u.name: u.dist.location_scale() for u in effects if not u.ordered}
    parts = {name: (form.loc, form.scale) for name, form in forms.items() if form}
    return tuple(
        name
        for name, pair in parts.items()
        if name in gated or any(depends(x, [label.value]) for x in pair)
        if not any(depends(x, values) for x in pair)
    )


def switch(block: ppl.Block) -> ppl.Update:
    """Propose another value for each label in the block's first unknown, which carries the rest."""
    label = block.model.unknowns[block.names[0]]
    uniforms = variable(("uniforms",), (3, *label.shape))
    values, turns = block.once("switch", lambda: _moved(block, label, uniforms))
    reason = f"changes {label.name} with the standardised effects fixed"
    return from_noise(block, values, reason, uniforms=uniforms, turns=turns)


def _moved(block: ppl.Block, label: ppl.Unknown, uniforms: Expr) -> tuple[list[Expr], int]:
    """The block's values after one pass, and the number of passes in a sweep."""
    z, (for_value, for_acceptance, for_turn) = label.value, uniforms
    effects = [u for u in block.unknowns if u is not label]
    paired = next((u for u in effects if u.shape == z.shape), None)
    # `carried` has each effect in terms of the labels and its standardised value, and `now` has
    # that value at present. The paired one's is written as `own + z`: a term that reads an effect
    # then reads its label too, so that `split` keeps apart the labels whose effects share a term.
    own, carried, now, priors = variable(("own",), z.shape), {}, {}, []
    for effect in effects:
        form, e = effect.dist.location_scale(), variable(("standard", effect.name), effect.shape)
        assert form is not None
        now[e] = ((ops.log(effect.value) if form.log else effect.value) - form.loc) / form.scale
        if effect is paired:
            now[own], e = now.pop(e) - z, own + z
        x = form.loc + form.scale * e
        carried[effect.value] = ops.exp(x) if form.log else x
        priors.append(as_expr(form.standard.logp(e)))
    terms = label, *block.children
    found = split(label, [*priors, *substitute([t.log_density for t in terms], carried)], z.size)
    if found.density is None:
        totals = substitute([term.total for term in terms], carried)
        density = add_all([*totals, *(x.sum() for x in priors)])
    else:
        density = found.density.reshape(z.shape)

    lower, upper = (x.reshape(z.shape) for x in slot_bounds([label]))
    other = lower + ops.fmod(
        z - lower + 1 + ops.floor(for_value * (upper - lower)), upper - lower + 1
    )
    passes = int(found.groups.max()) + 1
    turn = TURN if passes <= MOST_PASSES else ops.floor(passes * for_turn.reshape(-1)[0])
    active = turn == found.groups.reshape(z.shape)

    def at(labels: Expr, e: Any) -> Expr:
        """The density with these labels, and paired effects, in the active places."""
        new = {z: ops.where(active, labels, z), own: ops.where(active, e - labels, own)}
        return substitute([density], new)[0]

    def conditional(labels: Expr) -> tuple[Any, Any]:
        """The paired effect's mean and scale, by one step of Newton's method."""
        if not paired:
            return 0.0, 1.0
        left, middle, right = (at(labels, k * DIFFERENCE) for k in (-1, 0, 1))
        precision = ops.maximum((2 * middle - left - right) / DIFFERENCE**2, 1)
        return (right - left) / (2 * DIFFERENCE) / precision, precision**-0.5

    (mean, scale), (new_mean, new_scale) = conditional(z), conditional(other)
    moved = new_mean + new_scale / scale * (own + z - mean)
    taken = active & (ops.log(for_acceptance * scale / new_scale) < at(other, moved) - density)
    new = {z: ops.where(taken, other, z), own: ops.where(taken, moved - other, own)}
    values = substitute([carried.get(u.value, z) for u in block.unknowns], new)
    pairs = zip(substitute(values, now), block.unknowns, strict=True)
    return [broadcast(x, u.shape) for x, u in pairs], min(passes, MOST_PASSES)
