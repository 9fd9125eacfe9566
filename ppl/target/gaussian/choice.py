"""How much of the effects' precision is worth its cost.

| Q couples | It suits |
|---|---|
| All the effects, in small blocks | One grouping factor, with varying intercepts and slopes |
| All the effects and the coefficients | Series, nested effects, few groups, splines, GPs |
| The elements of each unknown | A series or small field, crossed with many groups |
| The elements of each series | Many series, which each row of data reads across |
| The few effects of one row, or nothing | Large fields, and large crossed effects |
"""

from typing import NamedTuple

import numpy as np

from ppl.distributions import Normal
from ppl.graph import Expr, add_all, cost, evaluate, ops, total, variables
from ppl.graph.analysis.quadratic import Product, QuadraticForm, quadratic_form
from ppl.statements import Observed, Unknown
from ppl.target.forms import location_scale
from ppl.target.gaussian.approximation import Approximation, Plan
from ppl.target.gaussian.factors import LARGEST_BLOCK
from ppl.target.gaussian.transport import RESOLUTION, Transport
from ppl.target.posterior import Posterior

FEW_GROUPS = 8  # with fewer, the coefficients are in the effects' funnel too
LEAPFROG = 12  # the cost of a step for each number, beside the gradient

GAIN = 8  # the steps that a factor may cost, if groups are few or rows long: it saves as many
LEAST_STEP = 100_000  # a cheaper step counts as this, some microseconds, as the run is short anyway
THIN = 750  # for each effect, that any factor may cost: enough for a narrow band, and not for a map


class Choice(NamedTuple):
    names: list[str]
    plan: Plan
    transport: Transport
    exact: bool  # whether the unknowns are exactly Gaussian, with this Q


def choose(
    posterior: Posterior, effects: list[str], coefficients: list[str], budget: float
) -> Choice | None:
    """The first of the plans above that is affordable; None if the effects are best as they are."""

    def approximate(names: list[str], lumped: bool = False) -> tuple[Approximation, bool]:
        form, exact = _form(posterior, names, lumped)
        return Approximation(form, [posterior.free[name] for name in names]), exact

    def chosen(names: list[str], plan: Plan, exact: bool) -> Choice:
        transport = Transport(plan, [*posterior.free.values()])
        return Choice(names, plan, transport, exact and not plan.approximation.linear.sums)

    (own, exact), sizes = approximate(effects), [posterior.free[name].size for name in effects]
    if not own.predictors.differentiable:
        return None
    size, longest = sum(sizes), own.longest_row(np.zeros(sum(sizes), np.intp))
    alone = longest <= LARGEST_BLOCK and (size >= FEW_GROUPS or not coefficients)
    if alone and (plan := own.plan(None, most=0)):
        return chosen(effects, plan, exact)

    step = 3 * cost([posterior.log_density]) + LEAPFROG * size
    few, long = min(sizes) < FEW_GROUPS * (1 + exact), longest > LARGEST_BLOCK * len(effects)
    gain = GAIN if few or long else 1
    if exact:
        gain *= size**0.25  # as the steps of a draw grow with the dimension
    elif all(_is_heavy_tailed(posterior, name) for name in effects) and not few:
        gain, budget = 1, 0  # Q is then too rough to save steps
    most = max(gain * max(step, LEAST_STEP), THIN * size, budget)
    whole, exact = approximate(effects + coefficients) if coefficients else (own, exact)
    if plan := whole.plan(None, most):
        found = chosen(effects + coefficients, plan, exact)
        return (
            choose(posterior, effects, [], budget)
            if coefficients and _is_collinear(found)
            else found
        )

    own = approximate(effects, lumped=True)[0]
    if longest > sum(part.value.size for part in own.learned) > 0:
        return None  # with more effects than rows, each alone seems far better known than it is
    by_unknown = np.repeat(np.arange(len(sizes)), sizes)
    if not (plan := own.plan(by_unknown, most)):
        blocks = own.small_blocks()
        plan = own.plan(own.with_bands(blocks), most) or own.plan(blocks, most)
    return chosen(effects, plan, False) if plan else None


def _is_collinear(choice: Choice) -> bool:
    """Whether the factor loses most of its digits at the origin, as on raw powers of years."""
    cancellation, learner = choice.transport.factor.cancellation, choice.transport.learner
    point = {x: np.zeros(x.shape) for x in variables([cancellation])}
    if learner:
        point[learner.parameters[0]] = learner.assembly.values(np.ones(learner.size))
    return not evaluate([cancellation], point)[0] < RESOLUTION / 1000


def _form(posterior: Posterior, names: list[str], lumped: bool) -> tuple[QuadraticForm, bool]:
    """The density's form in these unknowns, and whether it is exactly quadratic.

    Where Q is to couple only some of them, the outcomes all become pseudo-data, which can hold the
    others at their means.
    """
    free = [posterior.free[name] for name in names]
    heavy = [name for name in names if _is_heavy_tailed(posterior, name)]
    terms = {**posterior.prior, **posterior.likelihood}
    terms |= {name: total(-0.5 * ops.square(posterior.free[name])) for name in heavy}
    children = posterior.children
    outcomes = [terms.pop(x.name) for x in children if lumped and isinstance(x, Observed)]
    factors = [terms.pop(x.name) for x in children if not isinstance(x, Observed | Unknown)]
    stated, by_hand, data = (
        quadratic_form(add_all(x), free) for x in (terms.values(), factors, outcomes)
    )
    rest = [stated.rest, by_hand.rest, data.rest, *map(_value, data.products)]
    guarded = stated.guarded or by_hand.guarded
    exact = not (heavy or guarded) and set(variables(rest)).isdisjoint(free)

    # Q must be positive definite wherever there is mass, which a factor need not see to.
    products = [*stated.products]
    for product in by_hand.products:
        if exact or _is_penalty(product):
            products.append(product)
        else:
            rest.append(_value(product))
    linear = stated.linear + by_hand.linear + data.linear
    return QuadraticForm(products, linear, add_all(rest), guarded), exact


def _value(product: Product) -> Expr:
    return total(product.weight * (product.left * product.right))


def _is_heavy_tailed(posterior: Posterior, name: str) -> bool:
    """Whether the unknown was standardised to something other than a Normal."""
    form = location_scale(posterior.unknowns[name])
    is_standard = posterior.free[name].params == ("centred", name)
    return bool(form and is_standard and type(form.standard) is not Normal)


def _is_penalty(product: Product) -> bool:
    """Whether this is a square whose weight is negative, near the origin and far from it."""
    inputs = variables([product.weight])
    points = ({x: np.full(x.shape, value) for x in inputs} for value in (-4, 0.1, 4))
    weights = (evaluate([product.weight], point)[0] for point in points)
    return product.left is product.right and not any((weight > 0).any() for weight in weights)
