"""A trace, read as values for the unknowns of a model that may have other data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.dsl import Model, Observed, Unknown
from ppl.dsl.labels import Labels, counts_from
from ppl.errors import ModelError, say
from ppl.forward.simulation import Fitted
from ppl.graph import Array, Expr, evaluate, positions
from ppl.trace import provenance
from ppl.trace.building import DRAWS, settings_of, versions

type View = dict[tuple[str, str], Array]


class Fit:
    """The posterior of a trace, and the record of the model that it was fitted with."""

    def __init__(self, trace: Any, model: Model, check: bool) -> None:
        if "posterior" not in getattr(trace, "children", ()):
            raise ModelError(
                "The second argument must be a trace with a posterior group. Open a saved one "
                "with xarray.load_datatree(path)."
            )
        posterior = trace["posterior"].to_dataset()
        if lost := [dim for dim in DRAWS if dim not in posterior.variables]:
            raise ModelError(f"The posterior has no {lost[0]} coordinate. Give it unstacked.")
        self.posterior = posterior.expand_dims([d for d in DRAWS if d not in posterior.dims])
        self.coords = {dim: self.posterior[dim].values for dim in DRAWS}
        self.count = len(self.coords["chain"]) * len(self.coords["draw"])
        if not self.count:
            raise ModelError("The trace has no draws. Finish its run with ppl.sample(resume=...).")
        settings = settings_of(trace) if "settings" in trace.attrs else {}
        self.same = settings.get("fingerprint") == model.fingerprint
        # Another release may build another graph from the same function.
        self.comparable = settings.get("versions", {}).get("ppl") == versions()["ppl"]
        self.lost: set[Expr] = set()  # gaps that were inferred, but not kept
        self.known = "provenance" in settings
        self.record = settings["provenance"] if self.known else provenance.provenance(model)
        self.labels = {
            dim: Labels.of(dim, self.posterior[dim].values)
            for dim in model.coords
            if dim in self.posterior.dims and any(dim in u.dims for u in model.unknowns.values())
        }
        for dim, labels in self.labels.items():
            if self.known and provenance.digest(labels.values) != self.record["labels"].get(dim):
                raise ModelError(
                    f"The labels of {dim!r} in the trace are not those of the fit. Select only "
                    "chains and draws from a trace; to predict for some groups, give their rows."
                )
        if not self.known:
            say("The trace does not record its model: only names, shapes and labels are checked.")
        elif not self.same:
            self._require_model(model, check)

    def _require_model(self, model: Model, check: bool) -> None:
        then, now = self.record["families"], provenance.families(model)
        for name in [*then, *now]:
            a, b = (kinds.get(name, "absent") for kinds in (then, now))
            optional = "absent" in (a, b) and "observed" in a + b
            if a != b and not optional:
                raise ModelError(
                    f"The trace comes from another model: there {name} is {a}, and here it is {b}."
                )
        code = self.record["code"].get(provenance.python_version())
        if check and code not in (None, provenance.code_digest(model.function)):
            raise ModelError(
                f"The trace comes from another model: the code of {model.name} is not the code "
                "that was fitted. Fit it again; or, if its unknowns mean what they did, pass "
                "check=False."
            )

    def by_position(self, model: Model, dim: str) -> bool:
        """Whether a dimension has no labels, or only numbers its entries from 0 or from 1."""
        if dim not in self.labels:
            return True
        return f"{dim}_index" not in model.constant_data and any(
            all(counts_from(first, x[dim].values) for x in (self.labels, model.coords))
            for first in (0, 1)
        )

    def alike(self, a: Model, b: Model) -> bool:
        """Whether the unknowns of two models have the same shapes and labels."""
        labels = all(str(a.coords.get(dim)) == str(b.coords.get(dim)) for dim in self.labels)
        return labels and unknown_shapes(a) == unknown_shapes(b)

    def values(self, model: Model) -> dict[Expr, Fitted]:
        """The draws of each unknown that the trace holds, matched by label or by position."""
        return {
            unknown.value: self.matched(model, unknown)
            for name, unknown in model.unknowns.items()
            if name in self.posterior and name not in model.gaps
        }

    def matched(self, model: Model, unknown: Unknown) -> Fitted:
        array = self.posterior.variables[unknown.name]  # a DataArray would visit all the others
        if set(array.dims) != {*DRAWS, *unknown.dims}:
            raise ModelError(
                f"{unknown.name} has the dimensions {unknown.dims} in the model, and "
                f"{tuple(d for d in array.dims if d not in DRAWS)} in the trace."
            )
        draws = array.transpose(*DRAWS, *unknown.dims).values
        index, new = positions(draws.shape[2:]), np.zeros(unknown.shape, bool)
        for axis, (dim, length) in enumerate(zip(unknown.dims, unknown.shape, strict=True)):
            places = np.where(np.arange(length) < index.shape[axis], np.arange(length), -1)
            if not self.by_position(model, dim):
                places = _find(self.labels[dim], model.coords[dim])
            np.moveaxis(new, axis, 0)[places < 0] = True
            index = index.take(places, axis) if index.size else np.zeros(unknown.shape, int)
        flat = draws.reshape(self.count, -1) if draws.size else np.ones((self.count, 1))
        return Fitted(flat, index, new)

    def gaps(self, model: Model, item: Observed) -> Fitted:
        """The draws of an outcome's gaps. Those within its fitted shape are the fitted ones."""
        added = np.ones(item.present.shape, bool)
        shape = self.record["outcomes"][item.name][0]
        added[tuple(map(slice, shape[: added.ndim]))] = False
        # Added columns put new gaps between the fitted ones, which `matched` has first.
        places = np.argsort(np.argsort(added[~item.present], kind="stable"))
        found = self.matched(model, model.unknowns[item.gaps.params])
        return Fitted(found.draws, found.index[places], found.new[places])

    def view(self, model: Model, names: Sequence[str], moved: Mapping[Expr, Any] = {}) -> View:
        """What some statements are given at one draw, for comparing two calls of a function."""
        point: dict[Expr, Any] = {o.gaps: np.ones(o.gaps.shape) for o in model.observed.values()}
        point |= {u.value: np.ones(u.shape) for u in model.unknowns.values()}
        point |= {x: fitted.at([-1])[0] for x, fitted in self.values(model).items()} | dict(moved)
        nodes, shapes, data = {}, {}, dict[tuple[str, str], Array]()
        for name in names:
            if item := model.observed.get(name) or model.unknowns.get(name):
                batch = item.shape[: len(item.shape) - item.dist.event_ndim]
                for key, node in item.dist.parameters.items():
                    rank = item.dist.parameter_ranks[key]
                    nodes[name, key] = node
                    shapes[name, key] = batch + node.shape[max(node.ndim - rank, 0) :]
                data |= {(name, "data"): item.data} if hasattr(item, "data") else {}
            elif name in model.factors:
                nodes[name, "value"] = model.factors[name].log_density
            elif name in model.deterministics:
                nodes[name, "value"] = model.deterministics[name].value
        pairs = zip(nodes, evaluate(list(nodes.values()), point), strict=True)
        return {key: x + np.zeros(shapes.get(key, ())) for key, x in pairs} | data


def unknown_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    return {name: u.shape for name, u in model.unknowns.items() if name not in model.gaps}


def _find(fitted: Labels, given: Labels) -> Array:
    """The place of each label among the fitted ones, or -1."""
    if given.values.dtype.kind == "U" and fitted.values.dtype.kind != "U":
        fitted = Labels(fitted.dim, fitted.values.astype(str))
    return fitted.find(given)


def crop(values: Array, shape: Sequence[int]) -> Array:
    return values[tuple(map(slice, shape))] if values.ndim == len(shape) else values


def difference(small: View, large: View) -> str | None:
    """The first thing in one view that the other does not begin with."""
    for key, values in small.items():
        other = crop(large.get(key, values), values.shape)
        if other.shape != values.shape or not np.allclose(other, values, 1e-9, 1e-12, True):
            return f"the {key[1]} of {key[0]}"
    return None


def ends_with(small: View, large: View) -> bool:
    """Whether one view is the last rows of the other."""
    flipped = ({key: x[::-1] for key, x in view.items() if x.ndim} for view in (small, large))
    return not difference(*flipped)


def among(small: View, large: View) -> bool:
    """Whether every value in one view is somewhere in the other, as when rows are sorted."""
    return all(np.isin(x[x == x], large.get(key, x)).all() for key, x in small.items())
