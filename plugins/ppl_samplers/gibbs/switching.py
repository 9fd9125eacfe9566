"""Change a label together with the effects whose prior it chooses, as in a spike and slab.

An effect in the spike holds its label there, and the label holds the effect. So each label is also
updated with the standardised effects fixed, as `interweaving` does for a scale.
"""

import ppl
from ppl.graph import Expr, add_all, as_expr, broadcast, ops, substitute, variable
from ppl_samplers.gibbs.elements import split
from ppl_samplers.gibbs.enumeration import value_count
from ppl_samplers.gibbs.exact import TURN, from_noise
from ppl_samplers.gibbs.structure import depends
from ppl_samplers.supports import slot_bounds

MOST_PASSES = 16  # in a sweep; labels that need more take turns at random


def switched_by(block: ppl.Block) -> tuple[str, ...]:
    """The unknowns whose location or scale the block's finite labels choose."""
    [label] = block.unknowns
    if not (label.support.elementwise and 1 < value_count(block) < float("inf")):
        return ()
    priors = [term for term in block.children if isinstance(term, ppl.Unknown)]
    forms = {u.name: u.dist.location_scale() for u in priors if not u.ordered}
    parts = {name: (form.loc, form.scale) for name, form in forms.items() if form}
    others = [u.value for u in priors]
    return tuple(
        name
        for name, pair in parts.items()
        if any(depends(x, [label.value]) for x in pair)
        and not any(depends(x, others) for x in pair)
    )


def switch(block: ppl.Block) -> ppl.Update:
    """Propose another value for each label in the block's first unknown, which carries the rest."""
    uniforms = variable(("uniforms",), (3, *block.unknowns[0].shape))
    values, turns = block.once("switch", lambda: _moved(block, uniforms))
    reason = f"changes {block.names[0]} with the standardised effects fixed"
    return from_noise(block, values, reason, uniforms=uniforms, turns=turns)


def _moved(block: ppl.Block, uniforms: Expr) -> tuple[list[Expr], int]:
    """The block's values after one pass, and the number of passes in a sweep."""
    (label, *effects), (choice, threshold, lot) = block.unknowns, uniforms
    z, carried, fixed, standard = label.value, {}, {}, []
    for effect in effects:
        form, e = effect.dist.location_scale(), variable(("standard", effect.name), effect.shape)
        assert form is not None
        x, old = form.loc + form.scale * e, ops.log(effect.value) if form.log else effect.value
        carried[effect.value], fixed[e] = (
            ops.exp(x) if form.log else x,
            (old - form.loc) / form.scale,
        )
        standard.append(as_expr(form.standard.logp(e)))
    terms = label, *block.children
    found = split(label, [*standard, *substitute([t.log_density for t in terms], carried)], z.size)
    if found.density is None:
        totals = substitute([term.total for term in terms], carried)
        density = add_all([*totals, *(x.sum() for x in standard)])
    else:
        density = found.density.reshape(z.shape)

    lower, upper = (x.reshape(z.shape) for x in slot_bounds([label]))
    other = lower + ops.fmod(z - lower + 1 + ops.floor(choice * (upper - lower)), upper - lower + 1)
    passes = int(found.groups.max()) + 1
    turn = TURN if passes <= MOST_PASSES else ops.floor(passes * lot.reshape(-1)[0])
    proposed = ops.where(turn == found.groups.reshape(z.shape), other, z)
    gain = substitute([density], {z: proposed})[0] - density
    new = ops.where(ops.log(threshold) < gain, proposed, z)
    values = substitute([new, *substitute(list(carried.values()), {z: new})], fixed)
    shaped = [broadcast(x, u.shape) for x, u in zip(values, block.unknowns, strict=True)]
    return shaped, min(passes, MOST_PASSES)
