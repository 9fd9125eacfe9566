"""The dimensions and labels that deterministics and outcomes take from what they are built of."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ppl.dsl import Model, Observed
from ppl.dsl.axes import axis_in_result
from ppl.dsl.labels import Labels
from ppl.dsl.tracing import RESERVED
from ppl.graph import Expr, const, walk
from ppl.graph.arrays import TAKE
from ppl.graph.loops.recurrence import RECURRENCE
from ppl.statements import Variable
from ppl.trace.arguments import leaves


@dataclass(frozen=True)
class Dimensions:
    names: dict[str, str]  # in place of the automatic ones, such as `mu_dim_0`
    labels: dict[str, Labels]

    def of(self, dims: Iterable[str]) -> list[str]:
        return [self.names.get(dim, dim) for dim in dims]


_found: weakref.WeakKeyDictionary[Model, Dimensions] = weakref.WeakKeyDictionary()


def dimensions(model: Model) -> Dimensions:
    """How a trace names the axes of a model's variables. Those of an unknown stay as declared."""
    if model not in _found:
        _found[model] = found = Dimensions({}, dict(model.coords))
        items: list[Variable] = [*model.observed.values(), *model.deterministics.values()]
        items = [x for x in items if x.dims and not model.coords.keys() & x.dims]
        _from_labelled(model, items, found)
        for item in items:  # outcomes first, as deterministics may share their rows
            if item.dims[0] not in found.names:
                (_from_times if isinstance(item, Observed) else _from_rows)(model, item, found)
    return _found[model]


def _from_labelled(model: Model, items: list[Variable], found: Dimensions) -> None:
    """Follow the declared dimensions through the graph. Axes are counted from the last."""
    axes: dict[Expr, dict[int, str]] = {}
    for x in (x for x in model.variables.values() if not isinstance(x, Observed)):
        if x.value.value is None and model.coords.keys() & x.dims:
            axes.setdefault(x.value, dict(enumerate(x.dims[::-1])))
    for node in walk(x for item in items for x in _roots(item)) if axes else ():
        own = axes.setdefault(node, {})
        for arg in node.args:
            for axis, dim in axes[arg].items():
                series = node.op is RECURRENCE or (node.op is TAKE and arg.op is RECURRENCE)
                for place in [0] if series else axis_in_result(node, arg, axis):
                    own.setdefault(place, dim)
    for item in items:
        for root in _roots(item):
            for axis, dim in axes.get(root, {}).items():
                fits = axis < len(item.dims) and item.shape[~axis] == len(model.coords[dim].values)
                if fits and dim not in map(found.names.get, item.dims):
                    found.names.setdefault(item.dims[~axis], dim)


def _roots(item: Variable) -> list[Expr]:
    """The expressions whose last axes are those of a variable."""
    if not isinstance(item, Observed):
        return [item.value]
    ranks = item.dist.parameter_ranks
    parameters = item.dist.parameters.items()
    return [x for key, x in parameters if ranks[key] == item.dist.event_ndim]


def _from_times(model: Model, item: Variable, found: Dimensions) -> None:
    """Label an outcome's rows by the dates that index its data. Other indexes may name people."""
    indexes = [x for value in leaves(model).values() for x in Labels.axes_of(value)[:1]]
    times = [x for x in indexes if hasattr(x, "to_period") or hasattr(x, "to_timestamp")]
    times = [x for x in times if len(x) == item.shape[0]]
    if times and times[0].is_unique and not times[0].hasnans and all(map(times[0].equals, times)):
        name, taken = times[0].name, {*model.variables, *RESERVED}
        dim = (
            name
            if isinstance(name, str) and name not in taken and "/" not in name
            else item.dims[0]
        )
        labels = Labels.of(dim, times[0])
        if found.labels.setdefault(dim, labels).index.equals(labels.index):
            found.names[item.dims[0]] = dim


def _from_rows(model: Model, item: Variable, found: Dimensions) -> None:
    """Give a deterministic the rows of the outcome with which it shares a column of data."""

    def columns(roots: list[Expr]) -> set[Expr]:
        nodes = walk(roots)
        slices = {x.args[1] for x in nodes if x.op is TAKE and _is_run(x.args[1])}
        return {x for x in nodes if x.value is not None and x.shape[:1] == item.shape[:1]} - slices

    own, dims = columns(_roots(item)), set()
    for outcome in (x for x in model.observed.values() if x.shape[:1] == item.shape[:1]):
        dim, law = (
            found.names.get(outcome.dims[0], outcome.dims[0]),
            set(outcome.dist.parameters.values()),
        )
        is_parameter = dim in found.labels and not law.isdisjoint(_roots(item))
        if is_parameter or own & columns([*law, const(outcome.data)]):
            dims.add(dim)
    if len(dims) == 1 and not dims & {*map(found.names.get, item.dims)}:
        found.names[item.dims[0]] = dims.pop()


def _is_run(index: Expr) -> bool:
    return index.value is not None and bool((np.diff(index.value.ravel()) == 1).all())
