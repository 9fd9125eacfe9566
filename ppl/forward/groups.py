"""Groups that are absent, reordered or new: the fitted values must keep their meaning."""

from collections.abc import Mapping

import numpy as np

from ppl.dsl import Model, Unknown
from ppl.dsl.labels import Labels
from ppl.dsl.tracing import Replay, trace
from ppl.errors import ModelError, say
from ppl.forward.fit import Fit, crop, difference
from ppl.forward.simulation import factors
from ppl.graph import as_expr
from ppl.trace.provenance import is_coupled


def relabelled(model: Model, fit: Fit) -> tuple[Model, dict[str, Labels]]:
    """The model traced with the fitted labels first, and the labels that this replaced.

    Where no expression combines the entries of a dimension, their order cannot matter. Then the
    model's own labels serve if it has other data in their order.
    """
    own, replaced = model, dict[str, Labels]()
    for dim, fitted in fit.labels.items():
        if fit.by_position(own, dim):
            continue
        given, wanted = own.coords[dim], _appended(fitted, own.coords[dim])
        coupled, coded = dim in fit.record["coupled"], f"{dim}_index" in own.constant_data
        complete = len(wanted.values) == len(given.values)
        if not np.array_equal(wanted.find(given), np.arange(len(wanted.values))):
            # Data in the order of the labels shows by no longer fitting, or by changing a result.
            other = _replayed(own, replaced | {dim: wanted}) if coded else None
            if other and not (complete and _differ(fit, model, other)):
                model, replaced = other, replaced | {dim: wanted}
            elif coupled:
                raise ModelError(
                    f"The model combines entries along {dim!r}, so it needs the fitted labels "
                    f"{fitted} in that order, with any new ones after them. Declare them "
                    "with ppl.dim. To forecast, give the history followed by missing rows."
                )
        if coupled and dim in replaced and wanted.values.dtype.kind != "U":
            _require_sequence(fit, model, replaced, dim)
        if count := len(wanted.values) - len(fitted.values):
            unseen = Labels(dim, wanted.values[-count:])
            say(f"{dim}: {count} not in the fit, so drawn from the prior: {unseen}.")
    return model, replaced


def _appended(fitted: Labels, given: Labels) -> Labels:
    places = fitted.find(given)
    kinds = [x.values.dtype.kind.translate(str.maketrans("biu", "fff")) for x in (fitted, given)]
    if kinds[0] != kinds[1] and given.values.size and (kinds[0] != "U" or (places < 0).all()):
        raise ModelError(
            f"The labels of {fitted.dim!r} were like {fitted} in the fit, and are now "
            f"{given}. Convert them to the same type."
        )
    unseen = given.values[places < 0]
    values = np.append(fitted.values, unseen) if unseen.size else fitted.values
    return Labels(fitted.dim, values, given.time_zone)


def _replayed(model: Model, labels: Mapping[str, Labels]) -> Model | None:
    try:
        return trace(model.function, *model.arguments, Replay(labels))
    except (ValueError, IndexError):
        return None


def _differ(fit: Fit, a: Model, b: Model) -> bool:
    return bool(difference(*(fit.view(model, list(a.observed)) for model in (a, b))))


def _require_sequence(fit: Fit, model: Model, labels: dict[str, Labels], dim: str) -> None:
    """Refuse a new step in the middle of a series, which would be taken as its last."""
    if fit.labels[dim].index.is_monotonic_increasing:
        other = _replayed(model, labels | {dim: Labels(dim, np.sort(labels[dim].values))})
        if other and _differ(fit, model, other):
            raise ModelError(
                f"The model depends on the order of {dim!r}, and a new label comes before a "
                "fitted one. Declare every label in the fit, with ppl.dim."
            )


def require_same_meaning(
    model: Model, fit: Fit, labels: Mapping[str, Labels], pointwise: bool
) -> None:
    """Refuse new entries of an unknown that the fitted entries, or their rows, depend on."""
    values = fit.values(model)
    for unknown in model.unknowns.values():
        if unknown.value not in values or not (new := values[unknown.value].new).any():
            continue
        joint = tuple(range(-max(unknown.dist.event_ndim, unknown.ordered), 0))
        sizes = fit.posterior.sizes
        grown = [d for d, n in zip(unknown.dims, unknown.shape, strict=True) if n > sizes[d]]
        if (new.any(joint) != new.all(joint)).any():
            raise ModelError(
                f"{unknown.name} has a joint prior, {unknown.law}, so new entries would change "
                "what the fitted ones mean. Fit the model with them declared, and their outcomes "
                "missing."
            )
        for dim in (dim for dim in grown if dim in fit.record["coupled"] or is_coupled(model, dim)):
            _require_apart(model, fit, labels, unknown, dim, pointwise)


def _require_apart(
    model: Model,
    fit: Fit,
    labels: Mapping[str, Labels],
    unknown: Unknown,
    dim: str,
    pointwise: bool,
) -> None:
    """With every row given a fitted label, nothing may depend on an unknown's new entries."""
    values, sizes = fit.values(model), fit.posterior.sizes
    new = values[unknown.value].new
    coded = f"{dim}_index" in model.constant_data
    replay = Replay(labels, fitted={dim: sizes[dim]})
    old = trace(model.function, *model.arguments, replay) if coded else model
    names = [*old.observed, *(term.name for term in factors(old))]
    names += [u.name for u in old.unknowns.values() if u.value in values]
    added = unknown.shape[unknown.dims.index(dim)] - sizes[dim]
    before = fit.view(old, names)
    for (name, key), x in before.items():
        item = old.observed.get(name) or old.unknowns.get(name)
        if item and dim in item.dims[: x.ndim]:
            part = [*x.shape]
            part[item.dims.index(dim)] -= added
        elif coded or not (item or pointwise):  # a factor is part of the entries' prior
            continue
        elif name in old.observed:  # without codes, new entries come with the last rows
            had = fit.record["outcomes"].get(name, [[0]])[0]
            part = [*had, *x.shape[len(had) :]]
        else:
            part = [n - added if n > added else n for n in x.shape]
        before[name, key] = crop(x, part)
    x = values[unknown.value].at([-1])[0]
    real = np.all(as_expr(unknown.support.lower).value == -np.inf)
    for moved in (x + 3 * abs(x) + 7, x - 3 * abs(x) - 7 if real else x / 2):
        after = fit.view(old, names, {unknown.value: np.where(new, moved, x)})
        if changed := difference(before, after):
            raise ModelError(
                f"New entries of {unknown.name} along {dim!r} would change {changed} for "
                "the fitted ones, as a mean over them does. Fit the model with them "
                "declared, and their outcomes missing."
            )
