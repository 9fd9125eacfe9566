"""Conjugate pairs: priors whose conditional stays in their own family.

The table says which children keep it there, and structure alone is matched against it. Once the
conditional's form is known, its parameters are read off the score: the gradient of the
children's log density.
That sum has been reduced to sufficient statistics, so a draw need not visit every row.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import ppl
from ppl.graph import (
    Expr,
    add_all,
    as_expr,
    broadcast,
    degree,
    evaluate,
    gradient,
    ops,
    substitute,
    variable,
    variables,
)
from ppl_samplers.gibbs.exact import exact
from ppl_samplers.gibbs.gaussian import gaussian
from ppl_samplers.gibbs.structure import depends, is_chance, is_selection, power_of

type Link = Callable[[Expr, ppl.Block], bool]  # whether a parameter uses the block as it has to
type Children = Mapping[tuple[type, str], Link]  # by family and parameter
type Score = Callable[[Any], Expr]  # of the children's log density, at a value that is broadcast


def _values(block: ppl.Block) -> list[Expr]:
    return [block.model.unknowns[name].value for name in block.names]


def _affine(parameter: Expr, block: ppl.Block) -> bool:
    return degree(parameter, _values(block)) <= 1


def _power(k: float) -> Link:
    return lambda parameter, block: power_of(parameter, *_values(block)) == k


def _chance(parameter: Expr, block: ppl.Block) -> bool:
    switches = {u.value for u in block.model.unknowns.values() if type(u.dist) is ppl.Bernoulli}
    return is_chance(parameter, _values(block)[0], switches)


def _selection(parameter: Expr, block: ppl.Block) -> bool:
    return is_selection(parameter, *_values(block))


def _matrix(inverted: bool) -> Link:
    """The matrix, or whole ones from a stack of them; or else the inverse of that."""

    def link(parameter: Expr, block: ppl.Block) -> bool:
        [value] = _values(block)
        if inverted or parameter is value:
            return not inverted or parameter is as_expr(np.linalg.inv(value))
        if parameter.op.name != "take" or parameter.args[0] is not value:
            return False
        index, size = parameter.args[1], value.shape[-1] ** 2
        [at] = evaluate([index], {x: np.zeros(x.shape) for x in variables([index])})
        whole = index.shape[-2:] == value.shape[-2:] and not depends(index, [value])
        return whole and bool(
            (at.reshape(-1, size) - at[..., :1, :1].reshape(-1, 1) == range(size)).all()
        )

    return link


def _beta(prior: Any, score: Score) -> ppl.Distribution:
    """The children add A log p + B log(1 - p), whose score is A / p - B / (1 - p)."""
    a, b = (1, 1) if type(prior) is ppl.Uniform else (prior.alpha, prior.beta)
    successes = (3 * score(0.25) - 2 * score(0.5)) / 8
    failures = successes - score(0.5) / 2
    return ppl.Beta(a + ops.maximum(successes, 0), b + ops.maximum(failures, 0))


def _gamma(prior: Any, score: Score) -> ppl.Distribution:
    """The children add A log w - B w, whose score is A / w near zero, and -B far from it."""
    shape, rate = SMALL * score(SMALL), ops.maximum(-score(1 / SMALL), 0)
    if type(prior) is ppl.InverseGamma:
        return ppl.InverseGamma(prior.alpha + shape, scale=prior.scale + rate)
    return ppl.Gamma(getattr(prior, "alpha", 1) + shape, rate=prior.rate + rate)


def _dirichlet(prior: Any, score: Score) -> ppl.Distribution:
    """The children add the sum of N log p, whose scores are N / p."""
    p = 1 / prior.shape[-1]
    return ppl.Dirichlet(prior.alpha + p * score(p))


def _wishart(prior: Any, score: Score) -> ppl.Distribution:
    """The children add (N log |W| - tr(S W)) / 2, whose score at W = c I is (N I / c - S) / 2."""
    identity = np.eye(prior.shape[-1])
    df = prior.df + 2 * SMALL * score(SMALL * identity)[..., 0, 0]
    half = -score(identity / SMALL)
    squares = half + np.swapaxes(half, -1, -2)
    if type(prior) is ppl.InverseWishart:
        return ppl.InverseWishart(df, scale=prior.scale + squares)
    return ppl.Wishart(df, scale=np.linalg.inv(np.linalg.inv(prior.scale) + squares))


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
    conditional: Callable[[Any, Score], ppl.Distribution] | None = None  # None: a joint Gaussian
    value: Callable[[Expr], Any] = as_expr  # the unknown, from the variable of the score

    def step(self, block: ppl.Block) -> ppl.Update | str:
        """The step for this family alone, to register or to give in `steps`."""
        return conjugate(block, (self,))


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
        lambda w: 1 / w,
    ),
    Family(
        "Dirichlet",
        (ppl.Dirichlet,),
        {
            (ppl.Categorical, "p"): _selection,
            (ppl.Multinomial, "p"): _selection,
            (ppl.MarkovChain, "initial"): _selection,
            (ppl.MarkovChain, "transition"): _selection,
        },
        _dirichlet,
    ),
    Family(
        "Wishart",
        (ppl.Wishart,),
        {(ppl.MvNormal, "precision"): _matrix(False), (ppl.MvNormal, "cov"): _matrix(True)},
        _wishart,
    ),
    Family(
        "InverseWishart",
        (ppl.InverseWishart,),
        {(ppl.MvNormal, "cov"): _matrix(False), (ppl.MvNormal, "precision"): _matrix(True)},
        _wishart,
        np.linalg.inv,
    ),
)


def family_of(block: ppl.Block, families: tuple[Family, ...] = FAMILIES) -> Family | str:
    """The family of the block's conditional, or why it has none."""
    found = [_prior_family(unknown, families) for unknown in block.unknowns]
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
        if getattr(term, "ends", None) is not None:
            return f"{term.name} is censored"
        kind = type(term.dist).__name__
        for name, parameter in term.dist.parameters.items():
            if depends(parameter, values):
                if (link := family.children.get((type(term.dist), name))) is None:
                    return f"the {name} of {term.name} ~ {kind} is not conjugate to {family.name}"
                if not link(parameter, block):
                    return f"the {name} of {term.name} does not depend on it in a conjugate way"
    return family


def _prior_family(unknown: ppl.Unknown, families: tuple[Family, ...]) -> Family | None:
    dist = unknown.dist
    if type(dist) is ppl.Uniform:
        ends = dist.lower.value, dist.upper.value
        if not all(end is not None and (end == i).all() for i, end in enumerate(ends)):
            return None
    return None if unknown.ordered else next((f for f in families if type(dist) in f.priors), None)


def conjugate(block: ppl.Block, families: tuple[Family, ...] = FAMILIES) -> ppl.Update | str:
    """An exact draw from a conditional that the table of conjugate pairs gives."""
    family = block.once(("family", id(families[0])), lambda: family_of(block, families))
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
    scores = gradient(substitute([total], {unknown.value: family.value(w)})[0], [w])
    assert family.conditional is not None
    dist = family.conditional(
        unknown.dist, lambda at: substitute(scores, {w: broadcast(at, w.shape)})[0]
    )
    return ppl.Move(block.model, {unknown.name: dist})
