"""The pass that integrates out Beta chances of binomial data, where their shapes are unknown.

The tails of a chance's logit are as long as one over the shapes, which makes a funnel that no
change of location and scale removes. Without the chances, the counts are beta-binomial.
"""

from collections.abc import Sequence

import numpy as np

from ppl.distributions import Bernoulli, Beta, BetaBinomial, Binomial
from ppl.distributions.special import log_choose
from ppl.distributions.variates import ALMOST_ONE, TINY
from ppl.graph import Array, Expr, as_expr, evaluate, ops, positions, variable
from ppl.graph.arrays import TAKE
from ppl.graph.expr import Op
from ppl.statements import Observed, Term, Unknown
from ppl.target.posterior import Posterior


def _quantile(node: Expr, *args: Array) -> Array:
    from scipy.special import betaincinv

    return np.asarray(betaincinv(*args))


BETA_QUANTILE = Op("beta_quantile", _quantile, native="scipy.betaincinv", elementwise=True)


def collapsed(posterior: Posterior) -> Posterior:
    """Integrate out each such unknown, and draw it from its Beta conditional for each draw."""
    for unknown in () if posterior.state else posterior.as_written():
        dist, x = unknown.dist, unknown.value
        if not isinstance(dist, Beta) or unknown.ordered or len(unknown.inputs) < 2:
            continue
        rest = [u for u in posterior.unknowns.values() if u is not unknown]
        readers = [term for term in (*rest, *posterior.children) if x in term.inputs]
        if not readers or (counts := _counts(unknown, readers)) is None:
            continue
        successes, trials = map(as_expr, counts)
        at_half = sum(
            map(np.sum, evaluate([t.log_density for t in readers], {x: 0 * counts[0] + 0.5}))
        )
        ways = (at_half + trials.sum() * np.log(2)) / x.size  # what does not depend on the chances
        law = BetaBinomial(trials, dist.alpha, dist.beta)
        density = law.logp(successes) + (ways - log_choose(trials, successes))
        children = [term for term in posterior.children if term not in readers]
        children.append(Term(readers[0].name, density, prior=False))
        noise = variable(("collapsed", unknown.name), x.shape)
        draw = BETA_QUANTILE(dist.alpha + successes, dist.beta + (trials - successes), noise)
        back = {x: ops.minimum(ops.maximum(draw, TINY), ALMOST_ONE)}
        plan = f"Integrated out {unknown.name}, and drew it exactly for each draw."
        posterior = posterior.marginal(rest, children, back, {noise: "uniform"}, plan)
    return posterior


def _counts(unknown: Unknown, terms: Sequence[Term]) -> Array | None:
    """Each element's successes and trials, if the terms are all plain counts with those chances."""
    x = unknown.value
    counts = np.zeros((2, x.size))
    for term in terms:
        if not isinstance(term, Observed) or term.ends is not None or term.weights is not None:
            return None
        if not isinstance(term.dist, Bernoulli | Binomial) or term.inputs != {x}:
            return None
        p, n = term.dist.p, as_expr(getattr(term.dist, "n", 1.0)).value
        taken = p.op is TAKE and p.args[0] is x
        at = positions(x.shape) if p is x else p.args[1].value if taken else None
        if at is None or n is None:
            return None
        at, n = (np.broadcast_to(each, term.shape)[term.present] for each in (at, n))
        counts += [np.bincount(at.astype(int), k, x.size) for k in (term.data[term.present], n)]
    return counts.reshape(2, *x.shape)
