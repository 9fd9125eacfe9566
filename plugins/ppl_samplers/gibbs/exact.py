"""Draw a block straight from its conditional distribution, ours or the user's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import ppl
from ppl import draw_noise
from ppl.graph import Array, Expr, evaluate, variable
from ppl_samplers.gibbs.structure import depends

CHECKS = 5  # states at which a user's conditional is compared with the model's
TURN, NO_UNIFORMS = variable(("turn",)), variable(("uniforms",), (0,))


def exact(block: ppl.Block, move: ppl.Move, reason: str) -> ppl.Update:
    """The update that draws from `move`, which has to be the block's conditional."""
    target, state = block.target(transform=False), block.state

    def in_python(_: Any, x: Array, __: Array, rng: np.random.Generator, tuning: bool) -> None:
        x[:] = move.sample(state, rng)

    if not move.native:
        return ppl.Update(in_python, target, reason=f"{reason}, drawn in Python")
    if move.values[0] is move.noise[0]:
        return ppl.Update(_direct, target.attach(move.kernel(target)), reason=reason)
    return from_noise(block, move.values, reason, move=move)


def from_noise(
    block: ppl.Block,
    values: Sequence[Expr],
    reason: str,
    *,
    move: ppl.Move | None = None,
    uniforms: Expr = NO_UNIFORMS,
    turns: int = 1,
    check: Any = 0.0,
) -> ppl.Update:
    """The update that sets the block to these expressions of fresh noise, `turns` times over."""
    target, noise = block.target(transform=False), move.noise if move else []
    inputs = [*noise, uniforms, *(unknown.value for unknown in block.unknowns), TURN]
    kernel = target.kernel(values, inputs=inputs, check=check)
    state = np.array([sum(x.size for x in noise), uniforms.size, turns], float)
    attached = target.attach(move.kernel(target) if move else kernel, kernel)
    return ppl.Update(_from_noise, attached, state, reason)


@ppl.jit
def _direct(
    target: ppl.Target, x: Array, state: Array, rng: np.random.Generator, tuning: bool
) -> None:
    draw_noise(target, rng, x)


@ppl.jit
def _from_noise(
    target: ppl.Target, x: Array, state: Array, rng: np.random.Generator, tuning: bool
) -> None:
    noises, uniforms, turns = int(state[0]), int(state[1]), int(state[2])
    inputs = np.empty(noises + uniforms + x.size + 1)
    for turn in range(turns):
        if noises:
            draw_noise(target, rng, inputs[:noises])
        for i in range(noises, noises + uniforms):
            inputs[i] = rng.random()
        for i in range(x.size):
            inputs[noises + uniforms + i] = x[i]
        inputs[-1] = turn
        target.evaluate(1, inputs, x)


def by_hand(function: Any, block: ppl.Block) -> ppl.Update | str:
    """The step for a user's conditional."""
    if len(block.names) > 1:
        return "a conditional is for one unknown. Give each its own, or name a step"
    move = block.once("by hand", lambda: _checked(block, function))
    return exact(block, move, "checked against the model")


def _checked(block: ppl.Block, function: Any) -> ppl.Move:
    """The move, if its density is in proportion to the model's at several random states."""
    model, [unknown] = block.model, block.unknowns
    move = ppl.Move(model, {unknown.name: function}, "conditional")
    subject = f"The conditional of {unknown.name}, {move.dists[0]},"
    if any(depends(p, [unknown.value]) for p in move.dists[0].parameters.values()):
        raise ppl.ModelError(
            f"{subject} depends on {unknown.name} itself. For a proposal, use the sampler 'mh'."
        )
    whole, rng, new = model.compile(False), np.random.default_rng(0), variable("new", unknown.shape)
    log_density, slots = move.log_density([new], [unknown.value]), whole.slices[unknown.name]
    states = [ppl.find_start(whole, rng) for _ in range(CHECKS)]
    for state in states:
        # Values from the other states show whether the conditional leaves some of the support out.
        values = [state[slots], *(move.sample(state, rng) for _ in range(8))]
        values += [other[slots] for other in states]
        point = whole.constrain(state)
        given = {u.value: point[name] for name, u in model.unknowns.items()}
        ours = whole.conditional(block.names, state, transform=False).logp(np.array(values))
        theirs = np.array([evaluate([log_density], given | {new: x})[0] for x in values])
        with np.errstate(invalid="ignore"):
            slack = 1e-6 + 1e-10 * (abs(ours) + abs(ours[0]))
            agree = np.isfinite(ours) & (abs((ours - ours[0]) - (theirs - theirs[0])) <= slack)
            agree |= (ours == -np.inf) & ~(theirs > -np.inf) | (ours == np.inf) & (theirs == np.inf)
            if not agree.all():
                at = len(agree) - 1 - int(np.argmin(agree[::-1]))
                shown = ", ".join(f"{name} = {_short(x)}" for name, x in list(point.items())[:6])
                raise ppl.ModelError(
                    f"{subject} is not the model's. From {shown} to {unknown.name} = "
                    f"{_short(values[at].reshape(unknown.shape))}, its log density changes by "
                    f"{theirs[at] - theirs[0]:.6g}, and the model's by {ours[at] - ours[0]:.6g}. "
                    "Check for a variance in place of a scale, or leave it out of steps=."
                )
    return move


def _short(value: Any) -> str:
    return np.array2string(np.asarray(value), precision=4, threshold=6, edgeitems=2)
