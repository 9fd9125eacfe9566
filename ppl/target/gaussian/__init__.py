"""Gaussian coordinates: the pass that takes funnels and ridges out of a hierarchy.

Given the other unknowns t, the effects u are nearly Gaussian, with a precision Q(t) and a mean
m(t). The sampler moves z, where u = m(t) + L(t)⁻ᵀ z and L Lᵀ = Q. That is a bijection, so the
posterior is exact however rough the approximation (Kleppe 2019, JCGS 28; Osmundsen, Kleppe and
Liesenfeld 2021, JCGS 30). If u is exactly Gaussian, z is mere noise, and u is integrated out.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from ppl.errors import listed
from ppl.graph import Expr, broadcast, ops, variable
from ppl.graph.analysis.pieces import joined, parted
from ppl.target.centring import centred
from ppl.target.gaussian.choice import Choice, choose
from ppl.target.gaussian.effects import hierarchical, is_real, select
from ppl.target.gaussian.principal import on_principal_axes, with_known_factors
from ppl.target.gaussian.shear import sheared
from ppl.target.gaussian.states import in_states, vector_steps
from ppl.target.gaussian.walls import with_soft_walls
from ppl.target.posterior import Posterior
from ppl.target.transforms import gaps_of, rounded, unconstrained

LAYERS = 3  # effects that scale other effects wait for a layer of their own


def gaussian_coordinates(posterior: Posterior, budget: float = 0) -> Posterior:
    """Unconstrain the posterior, with its effects in Gaussian coordinates where that pays.

    A `budget` raises what their precision may cost a gradient, in the units of `Target.cost`.
    """
    given, steps = posterior, vector_steps(posterior)
    posterior, likeness, standardised = _prepared(given, steps)
    if not posterior.standardised >= steps.keys():  # no states took their place
        posterior, likeness, standardised = _prepared(given, {})
    waiting = list(posterior.free)
    for layer in range(LAYERS):
        names, coefficients = select(likeness, waiting, by_hand=not layer)
        if not names:
            break
        if likeness is posterior:
            posterior = likeness = on_principal_axes(posterior, names)
        if choice := choose(likeness, names, coefficients, budget):
            names, exact = choice.names, choice.exact and likeness is posterior
            removable = len(names) < len(posterior.free) and not posterior.state
            rewrite = _integrated_out if exact and removable else _whitened
            posterior = likeness = rewrite(posterior, choice)
        waiting = [name for name in waiting if name not in names]
        standardised = [name for name in standardised if not (choice and name in names)]
    plan = [f"Non-centred {listed(standardised, 8)}."] if standardised else []
    return replace(posterior, plan=[*posterior.plan, *plan])


def without_gaps(posterior: Posterior) -> Posterior:
    """An unconstrained posterior with its missing data integrated out, if that is Gaussian."""
    names = [name for name in gaps_of(posterior) if is_real(posterior.unknowns[name])]
    if names and len(names) < len(posterior.free):
        choice = choose(posterior, names, [], math.inf)
        return _integrated_out(posterior, choice) if choice and choice.exact else posterior
    return posterior


def _prepared(
    posterior: Posterior, steps: Mapping[str, Expr]
) -> tuple[Posterior, Posterior, list[str]]:
    """The posterior unconstrained, the likeness to read Q from, and what was non-centred."""
    standardised = [name for name in hierarchical(posterior) if name not in steps]
    posterior = replace(posterior, prior={**posterior.prior, **steps}) if steps else posterior
    posterior, likeness = with_soft_walls(
        with_known_factors(rounded(centred(posterior, dict.fromkeys(standardised, 0))))
    )
    if likeness is posterior:
        posterior = in_states(unconstrained(posterior))
        return posterior, posterior, standardised
    return unconstrained(posterior), unconstrained(likeness), standardised


def _whitened(posterior: Posterior, choice: Choice) -> Posterior:
    names, transport = choice.names, choice.transport
    new = [variable(("gaussian", name), posterior.free[name].shape) for name in names]
    result = posterior.changed(
        dict(zip(names, new, strict=True)),
        dict(zip(transport.variables, transport.to_variables(joined(new)), strict=True)),
        lambda: dict(zip(new, parted(transport.to_coordinates(), new), strict=True)),
        prior={names[0]: posterior.prior[names[0]] + transport.log_volume(integrated=False)},
        learner=transport.learner,
        plan=f"Gaussian coordinates for {listed(names, 8)} ({choice.plan.layout.name}).",
    )
    nonlinear = result.nonlinear or choice.plan.approximation.predictors.mixed
    result = replace(result, standardised=result.standardised | set(names), nonlinear=nonlinear)
    return sheared(result, names) if choice.plan.labels.any() else result


def _integrated_out(posterior: Posterior, choice: Choice) -> Posterior:
    """The density is taken at the mean, and the way back adds the noise."""
    names, transport = choice.names, choice.transport
    noise = variable(("noise", *names), (transport.linear.size,))
    # The mean maximises the density, so that its own derivative adds nothing to the gradient.
    means = map(ops.fixed, transport.to_variables(broadcast(0.0, noise.shape)))
    log_volume = transport.log_volume(integrated=True) + noise.size / 2 * math.log(2 * math.pi)
    result = posterior.changed(
        dict.fromkeys(names),
        dict(zip(transport.variables, means, strict=True)),
        dict,
        prior={names[0]: posterior.prior[names[0]] + log_volume},
        noise={noise: "normal"},
        plan=f"Integrated out {listed(names, 8)} ({choice.plan.layout.name}), and drew them "
        "again for each kept draw.",
    )
    *earlier, last = result.changes
    drawn = dict(zip(transport.variables, transport.to_variables(noise), strict=True))
    return replace(result, changes=[*earlier, replace(last, back=drawn)])
