"""Gaussian coordinates: the pass that takes funnels and ridges out of a hierarchy.

Given the other unknowns t, the effects u are nearly Gaussian, with a precision Q(t) and a mean
m(t). The sampler moves z, where u = m(t) + L(t)⁻ᵀ z and L Lᵀ = Q. That is a bijection, so the
posterior is exact however rough the approximation (Kleppe 2019, JCGS 28; Osmundsen, Kleppe and
Liesenfeld 2021, JCGS 30). If u is exactly Gaussian, z is mere noise, and u is integrated out.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ppl.distributions import Normal
from ppl.errors import listed
from ppl.graph import (
    Expr,
    add_all,
    broadcast,
    evaluate,
    ops,
    total,
    variable,
    variables,
)
from ppl.graph.analysis.cost import cost
from ppl.graph.analysis.pieces import joined, parted
from ppl.graph.analysis.quadratic import Product, QuadraticForm, quadratic_form
from ppl.statements import Observed, Unknown
from ppl.target.centring import centred, location_scale
from ppl.target.gaussian.effects import hierarchical, is_real, select
from ppl.target.gaussian.plan import Approximation, Plan
from ppl.target.gaussian.states import in_states
from ppl.target.gaussian.walls import with_soft_walls
from ppl.target.posterior import Posterior
from ppl.target.transforms import rounded, unconstrained

LAYERS = 3  # effects that scale other effects wait for a layer of their own
ENOUGH_GROUPS = 8  # with fewer, the coefficients are in the effects' funnel too
GAIN = 8.0


def gaussian_coordinates(posterior: Posterior) -> Posterior:
    """Unconstrain the posterior, with its effects in Gaussian coordinates where that pays."""
    posterior = rounded(centred(posterior, dict.fromkeys(hierarchical(posterior), 0.0)))
    posterior, likeness = with_soft_walls(posterior)
    if likeness is posterior:
        real = [
            n for n, u in posterior.unknowns.items() if is_real(u) or n in posterior.standardised
        ]
        posterior = likeness = in_states(unconstrained(posterior), real)
    else:
        posterior, likeness = unconstrained(posterior), unconstrained(likeness)
    waiting = list(posterior.free)
    for layer in range(LAYERS):
        effects, coefficients = select(likeness, waiting, by_hand=not layer)
        if not effects:
            break
        if found := next(_plans(likeness, effects, coefficients), None):
            names, plan, exact = found
            posterior = likeness = _transported(
                posterior, names, plan, exact and likeness is posterior
            )
        waiting = [name for name in waiting if name not in (found[0] if found else effects)]
    return posterior


def _plans(
    posterior: Posterior, effects: list[str], coefficients: list[str]
) -> Iterator[tuple[list[str], Plan, bool]]:
    """The affordable plans, best first: whose unknowns, and whether those are exactly Gaussian."""
    size = sum(posterior.free[name].size for name in effects)
    step = (
        3 * cost([posterior.log_density]) + 12 * sum(x.size for x in posterior.free.values()) + 3000
    )

    def attempt(names: list[str]) -> tuple[Approximation, bool]:
        free = [posterior.free[name] for name in names]
        form, exact = _form(posterior, names, lumped=False)
        return Approximation(form, free), exact

    own, exact = attempt(effects)
    gain = GAIN * (size**0.25 if exact else 1)
    if (size >= ENOUGH_GROUPS or not coefficients) and (plan := own.plan(None, 1000)):
        yield effects, plan, exact
    whole, exact = attempt([*effects, *coefficients]) if coefficients else (own, exact)
    if plan := whole.plan(None, gain * step):
        yield [*effects, *coefficients], plan, exact and not whole.linear.sums
    own = Approximation(_form(posterior, effects, lumped=True)[0], own.variables)
    for labels in (own.linear.columns.piece_of(np.arange(size)), np.arange(size)):
        if plan := own.plan(labels, gain * step):
            yield effects, plan, False


def _form(posterior: Posterior, names: list[str], lumped: bool) -> tuple[QuadraticForm, bool]:
    """The density's form in these unknowns, and whether it is exactly quadratic.

    Where Q is to couple only some of them, the outcomes all become pseudo-data, which can hold the
    others at their means.
    """
    free, terms = [posterior.free[n] for n in names], {**posterior.prior, **posterior.likelihood}
    stand_ins = {
        n: total(-0.5 * ops.square(posterior.free[n])) for n in names if _heavy(posterior, n)
    }
    terms |= stand_ins
    written = {term.name: term for term in posterior.children}
    outcomes = [terms.pop(n) for n, t in written.items() if lumped and isinstance(t, Observed)]
    factors = [terms.pop(n) for n, t in written.items() if not isinstance(t, Observed | Unknown)]
    form, other = (
        quadratic_form(add_all(terms.values()), free),
        quadratic_form(add_all(factors), free),
    )
    rest, guarded = add_all([form.rest, other.rest, *outcomes]), form.guarded or other.guarded
    exact = not (stand_ins or guarded) and set(variables([rest])).isdisjoint(free)
    # Q must be positive definite wherever there is mass. Only distributions see to that.
    safe = [exact or _is_penalty(product) for product in other.products]
    products = [*form.products, *(x for x, ok in zip(other.products, safe, strict=True) if ok)]
    unsafe = [
        total(w * (a * b)) for (w, a, b), ok in zip(other.products, safe, strict=True) if not ok
    ]
    return QuadraticForm(
        products, form.linear + other.linear, add_all([rest, *unsafe]), guarded
    ), exact


def _heavy(posterior: Posterior, name: str) -> bool:
    """Whether the unknown was standardised to something other than a Normal."""
    form = location_scale(posterior.unknowns[name])
    is_free = posterior.free[name].params == ("centred", name)
    return bool(form and is_free and type(form.standard) is not Normal)


def _is_penalty(product: Product) -> bool:
    """Whether this is a square whose weight is negative, near the origin and far from it."""
    inputs = variables([product.weight])
    weights = (
        evaluate([product.weight], {x: np.full(x.shape, at) for x in inputs})[0]
        for at in (-4, 0.1, 4)
    )
    return product.left is product.right and not any((weight > 0).any() for weight in weights)


def _transported(posterior: Posterior, names: list[str], plan: Plan, exact: bool) -> Posterior:
    old, tag = [posterior.free[name] for name in names], len(posterior.changes)
    transport = plan.transport([*posterior.free.values()], tag)
    size, subject = sum(x.size for x in old), f"{listed(names, 8)} ({plan.layout.name})"
    prior = posterior.prior[names[0]] + transport.log_jacobian
    if exact and len(names) < len(posterior.free):
        noise = variable(("noise", tag), (size,))
        # The mean maximises the density, so that its own derivative adds nothing to the gradient.
        means = map(ops.fixed, transport.to_variables(broadcast(0.0, (size,))))
        result = posterior.changed(
            dict.fromkeys(names),
            dict(zip(old, means, strict=True)),
            dict,
            prior={names[0]: prior + size / 2 * math.log(2 * math.pi)},
            noise={noise: "normal"},
            plan=f"Integrated out {subject}, and drew them again for each kept draw.",
        )
        drawn = dict(zip(old, transport.to_variables(noise), strict=True))
        return replace(
            result, changes=[*result.changes[:-1], replace(result.changes[-1], back=drawn)]
        )

    new = [variable(("gaussian", name), x.shape) for name, x in zip(names, old, strict=True)]

    def there() -> dict[Expr, Expr]:
        z = transport.to_coordinates()
        return dict(zip(new, parted(z, new), strict=True))

    result = posterior.changed(
        dict(zip(names, new, strict=True)),
        dict(zip(old, transport.to_variables(joined(new)), strict=True)),
        there,
        prior={names[0]: prior},
        learner=transport.learner,
        plan=f"Gaussian coordinates for {subject}.",
    )
    return replace(result, standardised=result.standardised | set(names))
