"""What grid and rejection have in common."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array, cost
from ppl.target import UNCONSTRAINED, Centred


def batch_size(model: ppl.Model) -> int:
    """How many points to evaluate at once: few enough to stay in cache and to heed Ctrl-C."""
    work = 1 + cost(term.total for term in model.terms)
    return int(2 ** np.clip(np.log2(1e9 / work) // 1, 4, 15))


def in_batches(function: Callable[[Array], Array], points: Array, size: int) -> Array:
    """A function of rows, applied to `size` of them at a time."""
    starts = range(0, max(len(points), 1), size)
    return np.concatenate([function(points[start : start + size]) for start in starts])


def scales(model: ppl.Model) -> Iterator[ppl.Target]:
    """Unconstrained targets to try: as written, then with any hierarchy non-centred."""
    yield model.compile()
    if (target := model.compile(passes=[Centred(0.0), *UNCONSTRAINED])).centred_slots.size:
        yield target


def on_some_scale[T](model: ppl.Model, function: Callable[[ppl.Target], T]) -> T:
    """The result on the first scale that gives one: a hierarchy may have no mode as written."""
    errors = []
    for target in scales(model):
        try:
            return function(target)
        except ppl.SamplingError as error:
            errors.append(error)
    raise errors[0]


def natural(target: ppl.Target, points: Array) -> Array:
    """Rows of a target as rows of natural values."""
    values = np.empty((len(points), target.natural_size))
    target.constrain(points, values)
    return values


def labels(model: ppl.Model) -> list[str]:
    """A name for each natural value, such as "beta[0]"."""
    return [
        f"{name}{list(index) or ''}"
        for name, unknown in model.unknowns.items()
        for index in np.ndindex(unknown.shape)
    ]


def place(target: ppl.Target, x: Array) -> str:
    """A point of a target in words."""
    values = zip(labels(target.model), natural(target, x[None])[0], strict=True)
    return ", ".join(f"{name} = {value:.4g}" for name, value in values)


def natural_draws(target: ppl.Target, points: Array) -> Array:
    """`natural`, but refuse draws from a tail that only the range of a float has ended."""
    draws = natural(target, points)
    if not (usable := abs(draws) < 1e100).all():
        where = place(target, points[usable.all(1).argmin()])
        raise ppl.SamplingError(
            f"The posterior seems improper: it has mass as far out as {where}. Use proper priors."
        )
    return draws


def evidence(model: ppl.Model, log_evidence: float, **more: Any) -> dict[str, Any]:
    """The attrs of the evidence; none if an order or a factor leaves a prior unnormalised."""
    proper = {u.value: u for u in model.unknowns.values() if u.dist.proper}
    reweighted = any(term.prior and term.inputs <= proper.keys() for term in model.factors.values())
    if reweighted or not all(u.normalised for u in proper.values()):
        return {}
    return {"log_evidence": float(log_evidence), **more}
