"""Places to start from, and the search for one where the posterior is finite."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.distributions.supports import POSITIVE, REAL
from ppl.dsl import Target, Unknown
from ppl.errors import ModelError, SamplingError
from ppl.graph import Array, Expr, as_expr, evaluate
from ppl.ode import failure_advice
from ppl.optimise import feasibility

ATTEMPTS = 200
PLAIN_ATTEMPTS = 10  # before any at other distances
REPAIR_EVERY = 40  # attempts: a repair compiles a kernel, so chance goes first


def find_start(
    target: Target,
    rng: np.random.Generator,
    init: Mapping[str, Any] | None = None,
    gradient: bool = False,
) -> Array:
    """A random point of a whole-model target with a finite density, and if asked, gradient.

    The unknowns named in `init` have exactly the values given.
    """
    model = target.model
    given = {} if init is None else init
    names = [name for name in model.unknowns if name in given]
    model.join(given, names)  # refuses wrong names and shapes
    fixed = {name: model.join(given, [name]).reshape(model.unknowns[name].shape) for name in names}
    for name, value in fixed.items():
        if model.unknowns[name].support.discrete and (value != np.rint(value)).any():
            raise ModelError(f"{name} is discrete, so its init must be whole numbers, not {value}.")
    direct = target.transform and not (fixed or target.discrete.any())
    for attempt in range(1 if len(fixed) == len(model.unknowns) else ATTEMPTS):
        repair = attempt % REPAIR_EVERY == REPAIR_EVERY - 1
        if direct and attempt % 2 == 0:
            point, x = None, _near_home(target, rng, attempt)
        else:
            free = model.compile()
            point = _adjusted(free, _near_home(free, rng, attempt), fixed, rng, attempt)
            point = feasibility.repaired(model, point, fixed) if repair else point
            x = target.unconstrain(point)
        logp, slopes = target.logp_and_grad(x) if gradient else (target.logp(x), x)
        if np.isfinite(logp) and np.isfinite(x + slopes).all():
            return x
        if not attempt:
            first = point or target.constrain(x), x + slopes
    fault = _explain(target, *first)
    if len(fixed) == len(model.unknowns):
        raise SamplingError(f"The run cannot start at init: {fault}.")
    raise SamplingError(
        f"None of {ATTEMPTS} starting points had a finite density. At the first, {fault}. Check "
        "that this term can be finite under the priors, or give a valid point as init=."
        + failure_advice(term.log_density for term in model.terms)
    )


def scattered(target: Target, rng: np.random.Generator, count: int) -> Array:
    """Rows of an unconstrained target. Every fourth is from the unit box, and most from the priors.

    The rest are from wider boxes, since a prior may be flat, or may conflict with the data.
    """
    centre, spread = target.home
    points, turn = spread * rng.uniform(-2, 2, (count, target.dim)), np.arange(count)[:, None] % 8
    decades = rng.random((count, 1)) * (turn % 4 > 0)
    for name, unknown in target.posterior.unknowns.items():
        if name in target.posterior.standardised:
            continue
        own, support = points[:, target.slices[name]], unknown.support
        own *= 10 ** (decades * (3 if support is REAL and not unknown.dist.proper else 1))
        own += centre[target.slices[name]]
        if unknown.dist.proper and support.elementwise and unknown.inputs <= {unknown.value}:
            with contextlib.suppress(ValueError):  # it has no way to draw
                draws = unknown.dist.sample(rng, (count, *unknown.shape))
                draws = _unconstrained(unknown, draws).reshape(own.shape)
                np.copyto(own, draws, where=np.isfinite(draws) & (turn % 4 > 0) & (turn != 3))
    return np.where(target.discrete, np.rint(points), points) if target.discrete.any() else points


@np.errstate(all="ignore")
def _unconstrained(unknown: Unknown, draws: Array) -> Array:
    """The two usual supports are done directly: a graph would take a third of a small search."""
    if unknown.support is REAL or unknown.support is POSITIVE:
        return draws if unknown.support is REAL else np.log(draws)
    return np.asarray(unknown.support.unconstrain(np.sort(draws) if unknown.ordered else draws))


def _explain(target: Target, point: Mapping[str, Any], values: Array) -> str:
    names = [name for name, slots in target.slices.items() if not np.isfinite(values[slots]).all()]
    if fault := target.model.explain(point):
        return f"{fault}{feasibility.cause(target.model, point)}"
    return (
        f"{', '.join(names) or 'the point'} is on the edge of its support or has no finite gradient"
    )


def _near_home(target: Target, rng: np.random.Generator, attempt: int) -> Array:
    """Within 2 of zero, or of a known prior location. Later attempts try other distances."""
    centre, spread = target.home
    x = spread * rng.uniform(-2, 2, target.dim)
    if attempt < PLAIN_ATTEMPTS:
        return np.asarray(centre + x)
    if attempt % 4 == 0:  # the coefficients of unscaled predictors must be tiny
        return np.asarray((centre + x) * 0.1 ** (attempt / 4))
    return np.asarray(centre + x * np.exp(rng.uniform(-5, 3)))


def _adjusted(
    target: Target, x: Array, fixed: Mapping[str, Array], rng: np.random.Generator, attempt: int
) -> dict[str, Any]:
    """Natural values for x, but for those that are fixed, discrete, or this time from the prior."""
    values: dict[Expr, Any] = {}
    point = target.constrain(x)
    for name, unknown in target.model.unknowns.items():
        if name in fixed:
            point[name] = fixed[name]
        elif unknown.support.discrete or attempt % 2:
            point[name] = _from_prior(unknown, values, point[name], rng, attempt)
        values[unknown.value] = point[name]
    return dict(point)


def _from_prior(
    unknown: Unknown,
    values: Mapping[Expr, Any],
    otherwise: Any,
    rng: np.random.Generator,
    attempt: int,
) -> Any:
    support = unknown.support
    if support.discrete:
        lower, upper = evaluate([as_expr(support.lower), as_expr(support.upper)], values)
        otherwise = np.clip(otherwise, lower, upper)
        if attempt % 4 == 2:  # latent counts and indicators often have to be at least the data
            sign = -1 if attempt % 16 == 6 else 1
            return np.clip(np.full(unknown.shape, sign * 2.0 ** (attempt // 4)), lower, upper)
    try:
        draw = unknown.dist.map(lambda p: evaluate([p], values)[0]).sample(rng, unknown.shape)
    except ValueError:  # improper, without a sampler, or given invalid parameters
        return otherwise
    return np.sort(draw) if unknown.ordered else draw
