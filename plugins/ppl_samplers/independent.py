"""What grid and rejection have in common."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array, walk


def batch_size(model: ppl.Model) -> int:
    """How many points to evaluate at once: few enough to stay in cache and to heed Ctrl-C."""
    cost = 1
    for node in walk(term.total for term in model.terms):
        plain = node.op.elementwise or not node.args or node.op.name in ("take", "scatter", "sum")
        cost += node.size if plain else 50 * max(each.size for each in (node, *node.args))
        cost += 10**6 * (node.op.name == "blackbox")
    return int(2 ** np.clip(np.log2(2e8 / cost) // 1, 4, 15))


def in_batches(function: Callable[[Array], Array], points: Array, size: int) -> Array:
    """A function of rows, applied to `size` of them at a time."""
    starts = range(0, max(len(points), 1), size)
    return np.concatenate([function(points[start : start + size]) for start in starts])


def scales(model: ppl.Model) -> Iterator[ppl.Target]:
    """Unconstrained targets to try: as written, then with any hierarchy non-centred."""
    yield model.compile()
    if (target := model.compile(centring=True)).centred_slots.size:
        target.centring[:] = 0
        yield target


def natural(target: ppl.Target, points: Array) -> Array:
    """Rows of a target as rows of natural values."""
    values = np.empty((len(points), sum(u.value.size for u in target.model.unknowns.values())))
    target.constrain(points, values)
    return values


def labels(model: ppl.Model) -> list[str]:
    """A name for each natural value, such as "beta[0]"."""
    return [
        f"{name}{list(index) or ''}"
        for name, unknown in model.unknowns.items()
        for index in np.ndindex(unknown.shape)
    ]


def place(model: ppl.Model, values: Array) -> str:
    """A row of natural values in words."""
    return ", ".join(f"{name} = {x:.4g}" for name, x in zip(labels(model), values, strict=True))


def require_movable(model: ppl.Model, sampler: str) -> None:
    """Refuse counts with a fixed sum, which cannot be varied one at a time."""
    for name, unknown in model.unknowns.items():
        if unknown.support.discrete and not unknown.support.elementwise:
            raise ppl.SamplingError(
                f"The sampler {sampler!r} cannot move {name} ~ {unknown.dist}, whose counts are "
                "tied together. Write it as Binomials, each given the counts before it."
            )


def require_proper(model: ppl.Model, draws: Array) -> None:
    """Refuse draws from a tail that only the range of a float has brought to an end."""
    if not (usable := abs(draws) < 1e100).all():
        raise ppl.SamplingError(
            f"The posterior seems improper: it has mass as far out as "
            f"{place(model, draws[usable.all(1).argmin()])}. Use proper priors."
        )


def evidence(model: ppl.Model, log_evidence: float, **more: Any) -> dict[str, Any]:
    """The attrs of the evidence; none if an ordered prior has an unknown normalising constant."""
    if any(u.dist.proper and not u.normalised for u in model.unknowns.values()):
        return {}
    return {"log_evidence": float(log_evidence), **more}
