"""A Uniform prior on a series is a flat one between walls, and can be treated nearly as such.

The usual logistic map bends everywhere, so that a Gaussian factor on the values would not be
Gaussian in the free numbers. This map is the identity until it comes close to a wall.
"""

from dataclasses import replace

import numpy as np

from ppl.distributions import Uniform
from ppl.graph import Expr, as_expr, ops, total, variable
from ppl.statements import Observed, Unknown
from ppl.target.posterior import Posterior

BENDS = 50  # the range, in units of the distance over which the map bends
FEWEST = 20  # elements; the metric copes with fewer


def with_soft_walls(posterior: Posterior) -> tuple[Posterior, Posterior]:
    """The posterior after that map, and its likeness in which a wide Normal replaces the walls."""
    factors = [t for t in posterior.children if not isinstance(t, Observed | Unknown)]
    used = {value for term in factors for value in term.inputs}
    exact = likeness = posterior
    for unknown in posterior.as_written():
        dist, is_long = unknown.dist, unknown.value.size >= FEWEST and not unknown.ordered
        known = all(end.value is not None for end in dist.parameters.values())
        if type(dist) is Uniform and known and is_long and unknown.value in used:
            exact, likeness = _walled(exact, likeness, unknown, dist.lower, dist.upper)
    return exact, likeness


def _walled(
    exact: Posterior, likeness: Posterior, unknown: Unknown, lower: Expr, upper: Expr
) -> tuple[Posterior, Posterior]:
    name, x, unit = unknown.name, unknown.value, (upper - lower) / BENDS
    y = variable(("walled", name), unknown.shape)
    v = y / unit + BENDS / 2

    def there() -> dict[Expr, Expr]:
        p = (x - lower) / unit
        return {y: unit * (ops.log(ops.expm1(p)) - ops.log(-ops.expm1(p - BENDS)) - BENDS / 2)}

    value = lower + unit * (ops.softplus(v) - ops.softplus(v - BENDS))
    log_slope = np.log1p(-np.exp(-BENDS)) - ops.softplus(-v) - ops.softplus(v - BENDS)
    density = total(log_slope - ops.log(upper - lower))
    wide = total(-0.5 * ops.square(y / (upper - lower)))
    found = (
        exact.changed(
            {name: y}, {x: as_expr(np.clip(value, lower, upper))}, there, prior={name: density}
        ),
        likeness.changed({name: y}, {x: lower + unit * v}, there, prior={name: wide}),
    )
    first, second = (replace(p, standardised=p.standardised | {name}) for p in found)
    return first, second
