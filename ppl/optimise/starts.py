"""The search for a point where the posterior is finite."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.dsl import Target, Unknown
from ppl.errors import ModelError, SamplingError
from ppl.graph import Array, Expr, as_expr, evaluate

ATTEMPTS = 200


def find_start(
    target: Target,
    rng: np.random.Generator,
    init: Mapping[str, Any] | None = None,
    gradient: bool = False,
    candidates: int = 1,
) -> Array:
    """A random point of a whole-model target with a finite density, and if asked, gradient.

    The unknowns named in `init` have exactly the values given. Of several `candidates`, it takes
    the first that is not vastly worse than the best: the worst lead into modes with no mass.
    """
    return starts(target, rng, init, gradient, candidates)[0]


def starts(
    target: Target,
    rng: np.random.Generator,
    init: Mapping[str, Any] | None,
    gradient: bool,
    candidates: int,
) -> list[Array]:
    """`find_start`'s point, and the best of the other candidates, if there is a finite one."""
    model = target.model
    free = target if target.transform else model.compile()
    given = {} if init is None else init
    names = [name for name in model.unknowns if name in given]
    model.join(given, names)  # refuses wrong names and shapes
    fixed = {name: model.join(given, [name]).reshape(model.unknowns[name].shape) for name in names}
    for name, value in fixed.items():
        if model.unknowns[name].support.discrete and (value != np.rint(value)).any():
            raise ModelError(f"{name} is discrete, so its init must be whole numbers, not {value}.")
    fault = ""
    for attempt in range(1 if len(fixed) == len(model.unknowns) else ATTEMPTS):
        if fixed or attempt or free is not target or target.discrete.any():
            point = _adjusted(free, _near_centre(free, rng, attempt), fixed, rng, attempt)
            rows = target.unconstrain(point)[None]
        else:
            point, rows = None, _near_centre(target, rng, attempt, candidates)
        logp, slopes = target.logp_and_grad(rows) if gradient else (target.logp(rows), rows)
        first = (logp >= logp.max() - 3 * target.dim - 20).argmax()
        x, numbers = rows[first].copy(), rows[first] + slopes[first]
        if np.isfinite(logp[first]) and np.isfinite(numbers).all():
            logp[first] = -np.inf
            return [x, rows[logp.argmax()].copy()] if np.isfinite(logp.max()) else [x]
        fault = fault or _explain(target, point or target.constrain(x), numbers)
    if len(fixed) == len(model.unknowns):
        raise SamplingError(f"The run cannot start at init: {fault}.")
    raise SamplingError(
        f"None of {ATTEMPTS} starting points had a finite density. At the first, {fault}. Check "
        "that this term can be finite under the priors, or give a valid point as init=."
    )


def _explain(target: Target, point: Mapping[str, Any], values: Array) -> str:
    names = [name for name, slots in target.slices.items() if not np.isfinite(values[slots]).all()]
    return target.model.explain(point) or (
        f"{', '.join(names) or 'the point'} is on the edge of its support or has no finite gradient"
    )


def _near_centre(target: Target, rng: np.random.Generator, attempt: int, *count: int) -> Array:
    """Within 2 of zero, or of a known prior location. Later attempts try other distances."""
    x = rng.uniform(-2, 2, (*count, target.dim))
    if attempt >= 10:
        x *= np.exp(rng.uniform(-5, 3))
    centre, spread = target.home
    return np.asarray(centre + spread * x)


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
