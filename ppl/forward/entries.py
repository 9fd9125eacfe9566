"""New entries of an unknown: whether they can be drawn, with the fitted ones left as they are."""

from collections.abc import Mapping, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

from ppl.distributions import Distribution, MvNormal
from ppl.dsl import Model, Unknown
from ppl.dsl.labels import Labels, counts
from ppl.errors import ModelError, say
from ppl.forward.fit import Fit
from ppl.forward.simulation import SINGULAR, Fitted, factors, parameters
from ppl.graph import Array, Expr, evaluate, variable, walk
from ppl.graph.analysis.dependence import sources, summands
from ppl.graph.functions.linalg import CHOLESKY
from ppl.statements import Observed

HISTORY = "To forecast, give the history followed by missing rows."
DECLARE = "Fit the model with them declared, and their outcomes missing."


def has_matrix(dist: Distribution) -> bool:
    """Whether a vector's entries are tied by a matrix, in which any of them may come next."""
    return any(key.rpartition(".")[2] in ("cov", "chol", "precision") for key in dist.parameters)


def has_cholesky(model: Model) -> bool:
    """Whether an outcome may use a Gaussian process that is written as `cholesky(K) @ z`."""
    return any(node.op is CHOLESKY for node in walk(laws_of(model)))


def failed_factor(model: Model, points: Mapping[str, Array]) -> str | None:
    """What to say if a Cholesky factor that an outcome uses does not exist at a posterior draw."""
    inputs = {o.gaps: np.ones(o.gaps.shape) for o in model.observed.values()}
    inputs |= {u.value: points[name][0] for name, u in model.unknowns.items()}
    roots = [node for node in walk(laws_of(model)) if node.op is CHOLESKY]
    if not any(np.isnan(x).any() for x in evaluate(roots, inputs)):
        return None
    return f"The covariance of the fitted and new points has no Cholesky factor. {SINGULAR}"


def by_position(model: Model, dim: str) -> bool:
    """Whether a dimension has no labels, or only numbers its entries from 0 or from 1."""
    if dim not in model.coords:
        return True
    return counts(model.coords[dim].values) and f"{dim}_index" not in model.constant_data


def require_sizes(model: Model, fit: Fit, may_grow: bool) -> None:
    for unknown in (u for u in model.unknowns.values() if u.name not in model.gaps):
        for dim, now in zip(unknown.dims, unknown.shape, strict=True):
            then = fit.posterior.sizes.get(dim, now)
            if by_position(model, dim) and (now < then or (now > then and not may_grow)):
                raise ModelError(
                    f"{unknown.name} has {now} entries along {dim!r}, and had {then} in the fit. "
                    f"{HISTORY} To match entries by label, use ppl.index and dims=."
                )


def require_drawable(model: Model, given: Model, fit: Fit, fresh: Mapping[str, int]) -> None:
    """Refuse new entries that a joint prior or a factor ties to fitted ones. Name the others."""
    values, told = fit.values(model, fresh), set()
    for unknown in model.unknowns.values():
        if unknown.value not in values or not (new := values[unknown.value].new).any():
            continue
        joint = tuple(range(-max(unknown.dist.event_ndim, unknown.ordered), 0))
        if partly := (new.any(joint) != new.all(joint)).any():
            _require_conditional(unknown, model, given, fit, fresh)
        for term in factors(model):
            for part in summands(term.log_density, [unknown.value]):
                read = read_by(part, unknown)
                old, added = ((mask.ravel()[read] & (read >= 0)).any(-1) for mask in (~new, new))
                if (added & (old | bool(term.prior))).any():
                    raise ModelError(
                        f"The factor {term.name} bears on new entries of {unknown.name}, and "
                        f"cannot be drawn from. {DECLARE}"
                    )
        how = "given the fitted ones" if partly else "from the prior"
        for dim in (dim for dim in unknown.dims if dim not in told):
            told.add(dim)
            if dim in fresh:
                say(f"{unknown.name}: these rows are new ones, so their entries are drawn {how}.")
            elif dim in fit.labels and not by_position(model, dim):
                unseen = model.coords[dim].values[fit.labels[dim].find(model.coords[dim]) < 0]
                if unseen.size:
                    say(
                        f"{dim}: {unseen.size} not in the fit, so drawn {how}: "
                        f"{Labels(dim, unseen)}."
                    )


def require_uninformed(
    model: Model, wanted: Sequence[str], fit: Fit, fitted: Mapping[Expr, Fitted]
) -> None:
    """Refuse to predict a missing outcome from new entries that other new data would inform."""
    given = [item for item in model.observed.values() if fit.lacks_data_of(item)]
    targets = [model.observed[name] for name in wanted if name in model.observed]
    targets = [item for item in targets if given and _newly_missing(item, fit).any()]
    for unknown in (u for u in model.unknowns.values() if u.value in fitted):
        new = np.flatnonzero(fitted[unknown.value].new)
        for target, item in product(targets, given) if new.size else ():
            informed = np.intersect1d(read_by(item.log_density, unknown), new)
            read = read_by(target.dist.logp(variable(("outcome",), target.shape)), unknown)
            if (np.isin(read, informed).any(-1) & _newly_missing(target, fit)).any():
                raise ModelError(
                    f"{target.name} depends on new entries of {unknown.name}, which would be drawn "
                    f"from the prior, whatever the data for {item.name} says of them. To use that "
                    f"data, fit the model with these rows too, and NaN where {target.name} is to "
                    "be predicted. To ignore it, pass check=False."
                )


def report_shared(model: Model, fit: Fit, fitted: Mapping[Expr, Fitted]) -> None:
    """Say if two outcomes with new data share new entries, as neither is scored given the other."""
    given = [item for item in model.observed.values() if fit.lacks_data_of(item)]
    for unknown in (u for u in model.unknowns.values() if u.value in fitted):
        new = np.flatnonzero(fitted[unknown.value].new)
        for a, b in combinations(given, 2) if new.size else ():
            both = np.intersect1d(read_by(a.log_density, unknown), read_by(b.log_density, unknown))
            if np.isin(new, both).any():
                say(
                    f"{a.name} and {b.name} share new entries of {unknown.name}, and neither is "
                    "scored given the other. For that, fit with these rows too, and NaN in one."
                )


def _newly_missing(item: Observed, fit: Fit) -> Array:
    """Which observations lack some entry, other than in the fitted data."""
    missing = np.isnan(item.data) & (item.to_predict | ~fit.covers(item))
    return np.asarray(missing.any(tuple(range(-item.dist.event_ndim, 0))))


def _require_conditional(
    unknown: Unknown, model: Model, given: Model, fit: Fit, fresh: Mapping[str, int]
) -> None:
    dist, dim = unknown.dist, unknown.dims[-1]
    if unknown.ordered or type(dist).given is Distribution.given:
        raise ModelError(
            f"{unknown.name} has a joint prior, {unknown.law}, so new entries would change "
            f"what the fitted ones mean. {DECLARE}"
        )
    placed: Any = dim not in fresh
    if placed and dim in fit.labels:
        new = fit.labels[dim].find(given.coords[dim]) < 0
        placed = (model.coords[dim].index.is_unique or isinstance(dist, MvNormal)) and (
            has_matrix(dist) or (new[:-1] <= new[1:]).all()
        )
    if not (placed or (dim in fresh and has_matrix(dist))):
        raise ModelError(
            f"{unknown.name} has a joint prior, {unknown.law}, so it needs its fitted entries once "
            f"and in their order, with the new ones after them. {HISTORY}"
        )


def laws_of(model: Model) -> list[Expr]:
    """The parameters of a model's outcomes."""
    return [x for item in model.observed.values() for x in parameters(item.dist)]


def read_by(expr: Expr, unknown: Unknown) -> Array:
    """The elements of an unknown that each entry of an expression may read, padded with -1."""
    found = sources(expr, unknown.value)
    return found if isinstance(found, np.ndarray) else np.arange(unknown.value.size)
