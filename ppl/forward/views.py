"""What a model's statements are given at two test points, for comparing calls of a function."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from ppl.dsl import Model, Observed, Unknown
from ppl.forward.simulation import Fitted
from ppl.graph import Array, Expr, Shape, as_expr, evaluate, positions
from ppl.graph.loops.body import error_of
from ppl.statements import Deterministic, default_dims

type Key = tuple[str, str]  # a statement's name, and that of a parameter, or "value" or "data"

TOLERANCE = 1e-9  # well above what rounding does to a sum that is taken in another order


@dataclass(frozen=True)
class Entry:
    """A parameter, value or data. `values` has an axis of points, then broadcasts to `shape`."""

    dims: tuple[str, ...]
    shape: Shape
    values: Array


@dataclass(frozen=True)
class View:
    model: Model
    entries: dict[Key, Entry]
    tolerance: float


@dataclass(frozen=True)
class Alignment:
    """Where the entries of one model are in a larger one.

    They go by label if they can. Along the dimensions in `fresh`, the larger model has the
    fitted entries, of which this gives the number, and then the new ones.
    """

    fresh: Mapping[str, int]

    def along(self, small: Model, large: Model, dim: str, n: int, total: int, last: bool) -> Array:
        if dim in self.fresh or dim not in small.coords.keys() & large.coords.keys():
            found = np.arange(n) + (total - n if last and dim in self.fresh else 0)
            return np.where(found < total, found, -1)
        return large.coords[dim].find(small.coords[dim], last)

    def places(self, small: Model, large: Model, name: str, last: bool = True) -> Array:
        """The flat position in the larger model of each element of a statement."""
        (dims, shape), (_, wider) = axes_of(small, name), axes_of(large, name)
        index = positions(wider)[(-1,) * (len(wider) - len(shape))]
        for axis, dim in enumerate(dims):
            at = self.along(small, large, dim, shape[axis], index.shape[axis], last)
            index = index.take(at, axis)
        return np.asarray(index)

    def part(self, small: View, large: View, key: Key, last: bool) -> Array:
        """The larger view's values for an entry of the smaller, or inf where it has none."""
        a, b = small.entries[key], large.entries[key]
        values = b.values
        while values.ndim > a.values.ndim:  # an outcome of None has only the shape of its law
            values = values[:, -last]
        for k in range(-1, -values.ndim, -1):
            at = self.along(small.model, large.model, a.dims[k], a.shape[k], b.shape[k], last)
            values = values.take(at, k) if values.shape[k] > 1 else values
            if (at < 0).any():
                values = np.where((at < 0).reshape(-1, *[1] * (-1 - k)), np.inf, values)
        return values.reshape(2, *[1] * (a.values.ndim - values.ndim), *values.shape[1:])

    def matches(self, small: View, large: View, last: bool) -> dict[Key, Array]:
        """For each entry, which of its elements the larger model has as they are."""
        found = {}
        for key in (key for key in small.entries if key in large.entries):
            x, y = small.entries[key].values, self.part(small, large, key, last)
            found[key] = close(x, y, large.tolerance) | (key[1] == "data") & (
                np.isnan(x) | np.isnan(y)
            )
        return found

    def differences(self, small: View, large: View, last: bool = False) -> list[Key]:
        return [key for key, same in self.matches(small, large, last).items() if not same.all()]

    def repeats(self, small: View, large: View) -> bool:
        """Whether the larger model has the smaller one's rows alike, at its start and its end."""
        for key in small.entries.keys() & large.entries.keys():
            first, last = (self.part(small, large, key, end) for end in (False, True))
            if not close(first, last, large.tolerance).all():
                return False
        return True


def close(x: Array, y: Array, tolerance: float = TOLERANCE) -> Array:
    size = np.median(abs(x[np.isfinite(x)])) if np.isfinite(x).any() else 0
    return np.isclose(x, y, tolerance, tolerance * size + 1e-14, equal_nan=True)


def axes_of(model: Model, name: str) -> tuple[tuple[str, ...], Shape]:
    if name in model.variables:
        return model.variables[name].dims, model.variables[name].shape
    shape = model.factors[name].log_density.shape
    return default_dims(name, len(shape)), shape


def sizes_of(model: Model) -> dict[str, int]:
    axes = (axes_of(model, name) for name in (*model.variables, *model.factors))
    return {dim: n for dims, shape in axes for dim, n in zip(dims, shape, strict=True)}


def points_for(model: Model, fitted: Mapping[Expr, Fitted]) -> dict[str, Array]:
    """Two posterior draws of each unknown, with new entries high in one and low in the other.

    So the new entries would show in a maximum or a minimum. A discrete unknown takes the ends of
    its range, since a zero would hide whatever it multiplies.
    """
    rng, points = np.random.default_rng(0), {}
    for name, unknown in model.unknowns.items():
        if not (found := fitted.get(unknown.value)):
            points[name] = np.ones((2, *unknown.shape))
        elif unknown.support.discrete:
            points[name] = np.array([found.draws.max(0), found.draws.min(0)])[:, found.index]
        else:
            points[name] = x = found.at([0, -1])
            reach = 3 * abs(x).max(initial=0) + 7
            for i, (bound, end) in enumerate(
                [(unknown.support.upper, 1), (unknown.support.lower, -1)]
            ):
                if found.new.any():
                    edge, limit = end * (end * x).max(), as_expr(bound).value
                    far = edge if limit is None else np.clip(limit, -reach, reach)
                    x[i] = np.where(
                        found.new, far + rng.uniform(0.1, 0.5, x[i].shape) * (edge - far), x[i]
                    )
    return points


def view(
    model: Model,
    names: Iterable[str],
    base: Model,
    points: Mapping[str, Array],
    alignment: Alignment,
    last: bool,
) -> View:
    """Some statements of a model, at points that are laid out as the unknowns of `base` are."""
    nodes: dict[Key, tuple[tuple[str, ...], Shape, Expr]] = {}
    for name in names:
        (dims, shape), item = axes_of(model, name), model.variables.get(name)
        if not isinstance(item, Unknown | Observed):
            value = (
                item.value if isinstance(item, Deterministic) else model.factors[name].log_density
            )
            nodes[name, "value"] = dims, shape, value
            continue
        batch, ranks = len(shape) - item.dist.event_ndim, item.dist.parameter_ranks
        for key, node in item.dist.parameters.items():
            if key == "precision" and ranks[key] == 1:
                continue  # the entries of a sparse one have no places
            own = node.shape[max(node.ndim - ranks[key], 0) :]
            joint = [dims[-1] if (n,) == shape[batch:] else "" for n in own]
            nodes[name, key] = (*dims[:batch], *joint), shape[:batch] + own, node
        if isinstance(item, Observed):
            nodes[name, "data"] = dims, shape, as_expr(item.data)
    inputs = {o.gaps: np.ones((2, *o.gaps.shape)) for o in model.observed.values()}
    for name, unknown in model.unknowns.items():
        if name not in model.gaps:
            flat = points[name].reshape(2, -1) if points[name].size else np.ones((2, 1))
            inputs[unknown.value] = flat[
                :,
                alignment.places(model, base, name, last)
                if points[name].size
                else np.zeros(unknown.shape, int),
            ]
    roots = [node for *_, node in nodes.values()]
    found = [evaluate(roots, {x: values[i] for x, values in inputs.items()}) for i in range(2)]
    entries = {}
    for (key, (dims, shape, node)), *pair in zip(nodes.items(), *found, strict=True):
        x = np.reshape(pair, (2, *[1] * (len(shape) - node.ndim), *node.shape))
        if key[1] == "chol":  # its later rows depend on the earlier ones, though the law does not
            x = x @ x.mT
        elif key[1] == "precision" and len(shape) > 1 and x.shape[-1] == x.shape[-2] > 1:
            x = x * (1 - np.eye(shape[-1]))  # a new neighbour adds to the diagonal
        entries[key] = Entry(dims, shape, x)
    return View(model, entries, max(TOLERANCE, error_of(roots)))


def are_shuffled(parts: list[View], whole: View, names: Iterable[str]) -> bool:
    """Whether the rows of some statements, with their data, are in the whole in another order."""

    def keys(of: View, name: str) -> Array:
        entries = [x for key, x in of.entries.items() if key[0] == name and x.shape]
        sums = [np.nan_to_num(x.values[0]).reshape(x.values.shape[1], -1).mean(1) for x in entries]
        mixed = sum(x * np.sqrt(i + 2) for i, x in enumerate(sums))
        return np.sort(np.broadcast_to(mixed, axes_of(of.model, name)[1][:1]).ravel())

    for name in names:
        some, rows = (
            np.sort(np.concatenate([keys(part, name) for part in parts])),
            keys(whole, name),
        )
        if len(parts) == 1 and len(some) < len(rows):
            nearest = np.searchsorted((rows[1:] + rows[:-1]) / 2, some)
            rows = rows[nearest]
        if (
            name in whole.model.unknowns
            or some.shape != rows.shape
            or not close(some, rows, whole.tolerance).all()
        ):
            return False
    return True
