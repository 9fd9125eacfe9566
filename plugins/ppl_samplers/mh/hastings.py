"""One move a draw, from a proposal that the user chooses."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import ppl
from ppl import draw_noise
from ppl.graph import Array, as_array, as_expr, ops, substitute
from ppl_samplers.supports import require_untied


@ppl.jit
def step(
    target: ppl.Target, x: Array, logp: float, noise: Array, y: Array, rng: np.random.Generator
) -> tuple[float, float, bool]:
    """Move x to the proposal y with probability min(1, p(y) q(x | y) / (p(x) q(y | x))).

    Returns the log density at x, that probability, and whether it moved.
    """
    out = np.empty(x.size + 1)
    target.evaluate(1, noise, out)
    log_q_ratio = out[-1]
    for i in range(x.size):
        y[i] = out[i]
    logp_y = target.logp(y) if log_q_ratio > -np.inf else -np.inf
    log_ratio = logp_y - logp + log_q_ratio
    probability = np.exp(min(log_ratio, 0.0)) if logp_y < np.inf and log_ratio > -np.inf else 0.0
    if rng.random() < probability:
        for i in range(x.size):
            x[i] = y[i]
        return logp_y, probability, True
    return logp, probability, False


@ppl.jit
def _steps(
    target: ppl.Target,
    x: Array,
    noise: Array,
    rng: np.random.Generator,
    points: Array,
    proposals: Array,
    rates: Array,
    accepted: Array,
) -> None:
    logp = target.logp(x)
    for n in range(len(points)):
        draw_noise(target, rng, noise)
        logp, rates[n], accepted[n] = step(target, x, logp, noise, proposals[n], rng)
        for i in range(x.size):
            points[n, i] = x[i]  # after a rejection too: the old point counts again


def hastings(
    chain: ppl.Chain, proposal: Mapping[str, Any]
) -> Iterator[tuple[Array, Array, dict[str, Array]]]:
    """Batches of points, proposals and statistics, on the natural scale."""
    x, rng = chain.start, chain.rng
    target = chain.target.conditional(chain.target.names, x, transform=False)
    move, kernels = chain.once("proposal", lambda: _compile(target, proposal))
    target, noise = target.attach(*kernels), np.empty(move.noise_size)
    while True:
        points, proposals = np.empty((2, chain.room, x.size))
        rates, accepted = np.empty(chain.room), np.empty(chain.room, bool)
        if move.native:
            _steps(target, x, noise, rng, points, proposals, rates, accepted)
        else:
            logp = target.logp(x)
            for n in range(chain.room):
                noise = move.sample(x, rng)
                logp, rates[n], accepted[n] = step(target, x, logp, noise, proposals[n], rng)
                points[n] = x
        yield points, proposals, {"accepted": accepted, "acceptance_rate": rates}


def random_walk(model: ppl.Model, scale: Any) -> dict[str, Any]:
    """The proposal that steps by Normal noise, or for whole numbers by up to `scale` either way."""
    require_untied(model.unknowns.values(), "Give proposal= in place of scale=, or neither")
    scales = scale if isinstance(scale, Mapping) else dict.fromkeys(model.unknowns, scale)
    if set(scales) != set(model.unknowns):
        raise ppl.ModelError(
            f"scale is a number, or a dict with one for each of {list(model.unknowns)}, not for "
            f"{list(scales)}."
        )

    def walk(name: str, unknown: ppl.Unknown) -> Any:
        size = as_array(scales[name], f"the scale of {name}")
        if size.shape not in ((), unknown.shape) or not np.all((size > 0) & (size < np.inf)):
            raise ppl.ModelError(
                f"The scale of {name} must be a positive number, or an array of them of shape "
                f"{unknown.shape}, not {scales[name]!r:.80}."
            )
        if unknown.support.discrete:
            return ppl.DiscreteUniform(unknown.value - np.ceil(size), unknown.value + np.ceil(size))
        return ppl.Normal(unknown.value, size)

    return {name: walk(name, unknown) for name, unknown in model.unknowns.items()}


def _compile(target: ppl.Target, proposal: Mapping[str, Any]) -> tuple[ppl.Move, list[Any]]:
    if not isinstance(proposal, Mapping):
        raise ppl.ModelError("proposal is a dict, such as {'x': lambda x: ppl.Normal(x, 1)}.")
    move = ppl.Move(target.model, proposal, "proposal")
    if absent := [name for name in target.names if name not in proposal]:
        raise ppl.ModelError(
            f"proposal has nothing for {', '.join(absent)}, which would never move. Give every "
            "unknown a proposal, or leave proposal= out."
        )
    x, y = [unknown.value for unknown in move.unknowns], move.values
    ratio = move.log_density(x, y) - move.log_density(y, x)
    for unknown in move.unknowns:  # the model is not evaluated outside its support
        inside = as_expr(unknown.support.contains(unknown.value)).all()
        ratio = ops.where(substitute([inside], dict(zip(x, y, strict=True)))[0], ratio, -np.inf)
    return move, [move.kernel(target), target.kernel([*y, ratio], inputs=move.noise)]
