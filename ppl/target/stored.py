"""Priors of values that are held fixed on the natural scale, where they may have been rounded.

A Beta draw with a small shape can lie nearer to 1 than any float does. The stored value then stands
for all that round to it, and what it says about the shape is the mass of that interval: the
density at its end, times its width, over the shape.
"""

from dataclasses import replace

from ppl.distributions import Beta, Dirichlet, Gamma, InverseGamma
from ppl.distributions.variates import ALMOST_ONE, TINY
from ppl.graph import Expr, as_expr, ops, substitute
from ppl.statements import Term, Unknown

ROUNDS_UP = 1.5  # in steps between floats: all from this far below 1 becomes ALMOST_ONE


def as_stored(term: Term) -> Term:
    """The term as a conditional density of its parents. Most are left as they are."""
    if not isinstance(term, Unknown) or term.ordered:
        return term
    dist, x = term.dist, term.value
    if not isinstance(dist, Beta | Dirichlet | Gamma | InverseGamma):
        return term
    alpha, inverse = as_expr(dist.alpha), isinstance(dist, InverseGamma)
    inside = ops.minimum(x, 1 / TINY) if inverse else ops.maximum(x, TINY)
    gain: Expr = ops.where(x >= 1 / TINY if inverse else x <= TINY, -ops.log(alpha), 0)
    if isinstance(dist, Beta):
        inside, beta = ops.minimum(inside, ALMOST_ONE), as_expr(dist.beta)
        gain += ops.where(x >= ALMOST_ONE, beta * ops.log(ROUNDS_UP) - ops.log(beta), 0)
    elif alpha.value is not None:
        return term
    [density] = substitute([term.log_density], {x: inside})
    return replace(term, log_density=density + (gain.sum(-1) if dist.event_ndim else gain))
