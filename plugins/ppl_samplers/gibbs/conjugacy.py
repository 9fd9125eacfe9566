"""Conjugate pairs: priors whose conditional stays in their own family.

The table says which children keep it there, and structure alone is matched against it. Once the
conditional's form is known, its parameters are read off the slope of the children's log density.
That sum has been reduced to sufficient statistics, so a draw need not visit every row.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import ppl
from ppl.graph import Expr, add_all, broadcast, gradient, ops, substitute, variable
from ppl_samplers.gibbs.exact import exact
from ppl_samplers.gibbs.gaussian import gaussian
from ppl_samplers.gibbs.structure import depends, is_affine, is_chance, is_selection, power_of

type Link = Callable[[Expr, ppl.Block], bool]  # whether a parameter uses the block as it has to
type Children = Mapping[tuple[type, str], Link]  # by family and parameter
type Slope = Callable[[float], Expr]  # of the children's log density, with every element at a value


def _values(block: ppl.Block) -> list[Expr]:
    return [block.model.unknowns[name].value for name in block.names]


def _affine(parameter: Expr, block: ppl.Block) -> bool:
    return is_affine(parameter, _values(block))


def _power(k: float) -> Link:
    return lambda parameter, block: power_of(parameter, *_values(block)) == k


def _chance(parameter: Expr, block: ppl.Block) -> bool:
    switches = {u.value for u in block.model.unknowns.values() if type(u.dist) is ppl.Bernoulli}
    return is_chance(parameter, _values(block)[0], switches)


def _selection(parameter: Expr, block: ppl.Block) -> bool:
    return is_selection(parameter, *_values(block))


def _beta(prior: Any, slope: Slope) -> ppl.Distribution:
    """The children add A log p + B log(1 - p), whose slope is A / p - B / (1 - p)."""
    a, b = (1, 1) if type(prior) is ppl.Uniform else (prior.alpha, prior.beta)
    successes = (3 * slope(0.25) - 2 * slope(0.5)) / 8
    failures = successes - slope(0.5) / 2
    return ppl.Beta(a + ops.rint(successes), b + ops.rint(failures))


def _gamma(prior: Any, slope: Slope) -> ppl.Distribution:
    """The children add A log w - B w, whose slope is A / w near zero, and -B far from it."""
    shape, rate = SMALL * slope(SMALL), ops.maximum(-slope(1 / SMALL), 0)
    if type(prior) is ppl.InverseGamma:
        return ppl.InverseGamma(prior.alpha + shape, scale=prior.scale + rate)
    return ppl.Gamma(getattr(prior, "alpha", 1) + shape, rate=prior.rate + rate)


def _dirichlet(prior: Any, slope: Slope) -> ppl.Distribution:
    """The children add the sum of N log p, whose slopes are N / p."""
    p = 1 / prior.shape[-1]
    return ppl.Dirichlet(prior.alpha + ops.rint(p * slope(p)))


SMALL = 2.0**-200

# A child's log density is A log w - B w where this parameter is a multiple of this power of w.
RATES = {
    (ppl.Poisson, "rate"): 1,
    (ppl.Exponential, "rate"): 1,
    (ppl.Exponential, "scale"): -1,
    (ppl.Gamma, "rate"): 1,
    (ppl.Gamma, "scale"): -1,
    (ppl.InverseGamma, "scale"): 1,
    (ppl.Laplace, "scale"): -1,
    (ppl.Normal, "precision"): 1,
    (ppl.Normal, "scale"): -0.5,
    (ppl.HalfNormal, "scale"): -0.5,
    (ppl.LogNormal, "scale"): -0.5,
}


@dataclass(frozen=True)
class Family:
    """Priors, and the children that are conjugate to them."""

    name: str
    priors: Collection[type]
    children: Children
    conditional: Callable[[Any, Slope], ppl.Distribution] | None = None  # None: a joint Gaussian
    power: int = 1  # the slope is taken in this power of the unknown


NORMAL = Family(
    "Normal",
    (ppl.Normal, ppl.MvNormal, ppl.Flat),
    {(family, "loc"): _affine for family in (ppl.Normal, ppl.MvNormal, ppl.LogNormal)},
)
FAMILIES = (
    NORMAL,
    Family(
        "Beta",
        (ppl.Beta, ppl.Uniform),
        {(ppl.Bernoulli, "p"): _chance, (ppl.Binomial, "p"): _chance},
        _beta,
    ),
    Family(
        "Gamma", (ppl.Gamma, ppl.Exponential), {key: _power(k) for key, k in RATES.items()}, _gamma
    ),
    Family(
        "InverseGamma",
        (ppl.InverseGamma,),
        {key: _power(-k) for key, k in RATES.items()},
        _gamma,
        power=-1,
    ),
    Family(
        "Dirichlet",
        (ppl.Dirichlet,),
        {(ppl.Categorical, "p"): _selection, (ppl.Multinomial, "p"): _selection},
        _dirichlet,
    ),
)


def family_of(block: ppl.Block) -> Family | str:
    """The family of the block's conditional, or why it has none."""
    found = [_prior_family(unknown) for unknown in block.unknowns]
    for unknown, family in zip(block.unknowns, found, strict=True):
        if family is None:
            kind = "ordered " * unknown.ordered + type(unknown.dist).__name__
            return f"the {kind} prior of {unknown.name} is in no conjugate pair"
        if len(found) > 1 and family is not NORMAL:
            return "only Normal unknowns are drawn jointly"
    assert family is not None
    values = _values(block)
    for term in (*block.unknowns, *block.children):
        if not isinstance(term, ppl.Unknown | ppl.Observed):
            return f"the factor {term.name} has no known form"
        kind = type(term.dist).__name__
        for name, parameter in term.dist.parameters.items():
            if depends(parameter, values):
                if (link := family.children.get((type(term.dist), name))) is None:
                    return f"the {name} of {term.name} ~ {kind} is not conjugate to {family.name}"
                if not link(parameter, block):
                    return f"the {name} of {term.name} does not depend on it in a conjugate way"
    return family


def _prior_family(unknown: ppl.Unknown) -> Family | None:
    dist = unknown.dist
    if type(dist) is ppl.Uniform:
        ends = dist.lower.value, dist.upper.value
        if not all(end is not None and (end == i).all() for i, end in enumerate(ends)):
            return None
    return None if unknown.ordered else next((f for f in FAMILIES if type(dist) in f.priors), None)


def conjugate(block: ppl.Block) -> ppl.Update | str:
    """An exact draw from a conditional that the table of conjugate pairs gives."""
    family = block.once("family", lambda: family_of(block))
    if isinstance(family, str):
        return family
    children = {type(getattr(term, "dist", None)).__name__: None for term in block.children}
    reason = f"{family.name} with {' and '.join(children) or 'no'} children"
    if family is NORMAL:
        return gaussian(block, reason)
    return exact(block, block.once("conditional", lambda: _move(block, family)), reason)


def _move(block: ppl.Block, family: Family) -> ppl.Move:
    [unknown] = block.unknowns
    w = variable("conjugate", unknown.shape)
    total = add_all(term.total for term in block.children)
    slopes = gradient(substitute([total], {unknown.value: w**family.power})[0], [w])
    assert family.conditional is not None
    dist = family.conditional(
        unknown.dist, lambda at: substitute(slopes, {w: broadcast(at, w.shape)})[0]
    )
    return ppl.Move(block.model, {unknown.name: dist})
