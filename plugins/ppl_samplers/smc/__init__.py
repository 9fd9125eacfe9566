"""Sequential Monte Carlo: carry particles from the prior to the posterior, by tempering."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array
from ppl.target import Summed
from ppl_samplers import independent
from ppl_samplers.smc.moves import Mover
from ppl_samplers.smc.tempering import Tempered

FEWEST_PARTICLES = 4000
KEPT = 0.5  # the effective share of the particles after each rise in temperature
MOST_STAGES = 2000
WORST_ERROR = 0.5  # of the log evidence: all particles then descend from a handful of prior draws


def smc(run: ppl.Run, *, particles: int | None = None) -> ppl.Draws:
    """Adaptive tempering (Del Moral, Doucet and Jasra 2006), with the evidence and its error.

    The target is prior * likelihood^β. Each stage raises β, resamples and moves the `particles`,
    of which there are by default as many as draws, and at least 4,000.
    """
    run.model.require_declared_factors("smc")
    count = max(run.draws, FEWEST_PARTICLES) if particles is None else particles
    ppl.require_count("particles", count, least=max(100, 4 * run.target.dim))
    tempered, rng = Tempered(run), run.rng
    cloud, mover = tempered.from_prior(count), Mover(tempered, rng)
    beta, log_evidence, ancestors, stages = 0.0, 0.0, np.arange(count), 0
    while beta < 1:
        if (stages := stages + 1) > MOST_STAGES:
            raise ppl.SamplingError(
                f"'smc' reached only β = {beta:.3g} in {MOST_STAGES:,} stages. Use narrower "
                "priors, or the sampler 'nuts'."
            )
        following = _next_beta(cloud.log_likelihood, beta)
        log_weights, beta = (following - beta) * cloud.log_likelihood, following
        log_evidence += ppl.logsumexp(log_weights) - math.log(count)
        chosen = ppl.resample(log_weights, count, rng)
        cloud, ancestors = mover.moved(cloud[chosen], beta), ancestors[chosen]
        run.progress(beta)
    # The more unevenly the prior draws left descendants, the larger the error (Chan and Lai 2013).
    error = float(np.linalg.norm(np.bincount(ancestors, minlength=count) - 1) / count)
    problems = []
    if error > WORST_ERROR:
        problems.append(
            f"All particles descend from about {1 / error**2:.0f} prior draws, so the draws and "
            "the evidence may be far off. Use more particles=, or the sampler 'nuts'."
        )
    attrs = independent.evidence(run.model, log_evidence, log_evidence_error=error)
    cloud = cloud[ppl.resample(np.zeros(count), run.draws, rng)]
    cloud = mover.moved(cloud, beta) if count < run.draws else cloud
    return ppl.Draws(cloud.x, attrs=attrs | {"stages": stages}, problems=problems)


def _next_beta(log_likelihood: Array, beta: float) -> float:
    """The highest β, up to 1, at which the weights keep their share of the possible particles."""
    possible = log_likelihood[np.isfinite(log_likelihood)] - log_likelihood.max()

    def holds(rise: float) -> bool:
        weights = np.exp(rise * possible)
        return bool(weights.sum() ** 2 / (weights @ weights) > KEPT * possible.size)

    if holds(1 - beta):
        return 1.0
    low, high = -700.0, math.log(1 - beta)  # bisect the log: vague priors need tiny first rises
    for _ in range(16):
        middle = (low + high) / 2
        low, high = (middle, high) if holds(math.exp(middle)) else (low, middle)
    return beta + math.exp(low)


def _needs(model: ppl.Model, options: Mapping[str, Any]) -> list[str]:
    """Have the discrete unknowns summed out, if that can be done and leaves the others' priors."""
    discrete = {u.value for u in model.unknowns.values() if u.support.discrete}
    others = [u for u in model.unknowns.values() if not u.support.discrete]
    apart = discrete and others and all(discrete.isdisjoint(u.inputs) for u in others)
    return ["continuous"] if apart and not model.compile(passes=[Summed()]).discrete.any() else []


@ppl.hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    register("smc", smc, needs=_needs)
