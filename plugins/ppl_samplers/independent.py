"""What the samplers of independent draws have in common."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array, cost, variables
from ppl.target import AUTOMATIC, Posterior


def batch_size(target: ppl.Target) -> int:
    """How many points to evaluate at once: few enough to stay in cache and to heed Ctrl-C."""
    work = 1 + cost([target.posterior.log_density])
    return int(2 ** np.clip(np.log2(1e9 / work) // 1, 4, 15))


def in_batches(function: Callable[[Array], Array], points: Array, size: int) -> Array:
    """A function of rows, applied to `size` of them at a time."""
    starts = range(0, max(len(points), 1), size)
    return np.concatenate([function(points[start : start + size]) for start in starts])


def scales(model: ppl.Model, most: int, sampler: str) -> Iterator[ppl.Target]:
    """Targets of at most `most` numbers to try: as written, then in Gaussian coordinates."""
    if (written := model.compile()).dim <= most:
        yield written
    target = model.compile(passes=[*AUTOMATIC, _marginal_likelihood])
    if min(written.dim, target.dim) > most:
        left = f", or {target.dim} with its effects integrated out" * (target.dim < written.dim)
        raise ppl.SamplingError(
            f"{sampler} takes 1 to {most} unknown numbers, and this model has {written.dim}{left}. "
            "Use the sampler 'nuts', or for discrete unknowns 'gibbs'."
        )
    if target.posterior.plan or target.centred_slots.size:
        yield target


def determined(posterior: Posterior) -> list[ppl.Unknown]:
    """The unknowns that a point fixes. The others are drawn, as they were integrated out."""
    values = posterior.express([unknown.value for unknown in posterior.outputs])
    pairs = zip(posterior.outputs, values, strict=True)
    return [u for u, x in pairs if posterior.noise.keys().isdisjoint(variables([x]))]


def prior_terms(posterior: Posterior) -> list[ppl.Term]:
    """The parts of the prior that a point fixes."""
    known = {unknown.value for unknown in determined(posterior)}
    terms = (*posterior.outputs, *posterior.children)
    return [term for term in terms if term.prior and term.inputs <= known]


def _marginal_likelihood(posterior: Posterior) -> Posterior:
    """The pass that counts the density of effects that were integrated out as likelihood."""
    prior = {term.name: posterior.prior[term.name] for term in prior_terms(posterior)}
    moved = {name: term for name, term in posterior.prior.items() if name not in prior}
    return replace(posterior, prior=prior, likelihood={**posterior.likelihood, **moved})


def on_some_scale[T](targets: Iterable[ppl.Target], function: Callable[[ppl.Target], T]) -> T:
    """The result for the first target that gives one: a hierarchy may have no mode as written."""
    errors = []
    for target in targets:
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


def values_of(unknowns: Iterable[ppl.Unknown], target: ppl.Target, points: Array) -> Array:
    """`natural`, for some of the unknowns."""
    return target.attach(target.kernel([u.value for u in unknowns])).evaluate(0, points)


def labels(unknowns: Iterable[ppl.Unknown]) -> list[str]:
    """A name for each natural value, such as "beta[0]"."""
    return [
        f"{unknown.name}{list(index) or ''}"
        for unknown in unknowns
        for index in np.ndindex(unknown.shape)
    ]


def place(target: ppl.Target, x: Array) -> str:
    """A point of a target in words."""
    unknowns = determined(target.posterior)
    values = zip(labels(unknowns), values_of(unknowns, target, x[None])[0], strict=True)
    return ", ".join(f"{name} = {value:.4g}" for name, value in values)


def natural_draws(target: ppl.Target, points: Array, rng: np.random.Generator) -> Array:
    """Draws of all the unknowns. Those from a tail that only a float's range ends are refused."""
    draws = target.recover(points, rng)
    if not (usable := abs(draws) < 1e100).all():
        where = place(target, points[usable.all(1).argmin()])
        raise ppl.SamplingError(
            f"The posterior seems improper: it has mass as far out as {where}. Use proper priors."
        )
    return draws


def plan(target: ppl.Target) -> dict[str, str]:
    """The attr that says how the target was rewritten, if it was."""
    return {"plan": "\n".join(steps)} if (steps := target.posterior.plan) else {}


def evidence(model: ppl.Model, log_evidence: float, **more: Any) -> dict[str, Any]:
    """The attrs of the evidence; none if an order or a factor leaves a prior unnormalised."""
    proper = {u.value: u for u in model.unknowns.values() if u.dist.proper}
    reweighted = any(term.prior and term.inputs <= proper.keys() for term in model.factors.values())
    if reweighted or not all(u.normalised for u in proper.values()):
        return {}
    return {"log_evidence": float(log_evidence), **more}
