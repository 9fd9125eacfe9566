"""A trace, read as values for the unknowns of a model that may have other data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.dsl import Model, Observed, Unknown
from ppl.dsl.labels import Labels
from ppl.errors import ModelError
from ppl.forward.simulation import Fitted
from ppl.graph import Array, Expr, Shape, positions
from ppl.trace import fitted_data, format_1, provenance, usage
from ppl.trace.arguments import Arguments, arguments_of, called
from ppl.trace.building import DRAWS, same_release, settings_of
from ppl.trace.sameness import changed_value

UNCHECKED = "Fit it again; or, if its unknowns mean what they did, pass check=False."


class Fit:
    """The posterior of a trace, and the record of the model that it was fitted with."""

    def __init__(self, trace: Any) -> None:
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
        self.trace, self.settings = trace, settings_of(trace) if "settings" in trace.attrs else {}
        self.record = self.settings.get("provenance", {})  # a posterior built by hand has none
        self.doubtful: list[str] = []  # the fitted columns for which others stand in
        dims = self.record.get("labels", self.posterior.indexes).keys() - {*DRAWS}
        self.labels = {d: Labels.of(d, posterior[d].values) for d in dims if d in posterior.dims}

    def require_labels(self, model: Model) -> None:
        for dim in self.labels.keys() & {d for u in model.unknowns.values() for d in u.dims}:
            if provenance.digest(self.labels[dim].values) != self.record["labels"][dim]:
                raise ModelError(
                    f"The labels of {dim!r} in the trace are not those of the fit. Select only "
                    "chains and draws from a trace; to predict for some groups, give their rows."
                )

    def require_model(self, model: Model, check: bool) -> None:
        """Refuse other unknowns, distributions or code."""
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
                f"that was fitted. {UNCHECKED}"
            )

    def unused(self, model: Model) -> set[usage.Place]:
        """The columns among a model's arguments that are not known to matter."""
        arguments = arguments_of(model)
        places = usage.places_of(arguments)
        if "fitted_data" in self.trace:
            kept = {x for x in places if usage.name_of(x) in self.record["columns"]}
        else:
            kept = usage.named(model, places)
        return places - kept - usage.evident(model, arguments) if places - kept else set()

    def is_of(self, model: Model) -> bool:
        """Whether this is the very model that was fitted."""
        same = self.settings.get("fingerprint") == model.fingerprint
        return same and not provenance.is_opaque(model)

    def rebuilt(self, model: Model, check: bool) -> tuple[Model, Arguments, set[Any]] | None:
        """The model on the fitted data, that data, and its used columns, if the trace has them."""
        if held := "fitted_data" in self.trace and "layout" in self.trace["fitted_data"].attrs:
            arguments, used, whole = fitted_data.from_group(self.trace["fitted_data"].to_dataset())
        else:
            arguments, used, self.doubtful = format_1.recovered(self.trace, self.record, model)
            whole = True
        if not whole:
            return None
        try:
            old = called(model, arguments)
            if not (changed := self._difference(old, held and check)):
                return old, arguments, used
        except Exception as error:  # the user's code may fail in any way
            changed = f"result ({error})"
        if not (held and check) or any(t.kind == "opaque" for t in arguments.values()):
            return None
        raise ModelError(
            f"The trace comes from another model: on the fitted data, {model.name} now gives "
            f"another {changed}. Has a value that it reads from outside changed? {UNCHECKED}"
        )

    def _difference(self, old: Model, values: bool) -> str | None:
        kept = [u for name, u in old.unknowns.items() if name in self.posterior]
        if any(
            self.posterior.sizes.get(d) != n
            for u in kept
            for d, n in zip(u.dims, u.shape, strict=True)
        ):
            return "shape"
        if not values or self.is_of(old):
            return None
        # On another processor, rounding may alter a fingerprint. So values decide, if they can.
        first = self.trace["posterior"].sizes.keys() >= {*DRAWS} and all(
            x[0] == 0 for x in self.coords.values()
        )
        if first and (name := changed_value(self.trace, old)):
            return f"value of {name}"
        decided = first and all(term.name in self.settings["log_densities"] for term in old.terms)
        same = self.settings["fingerprint"] == old.fingerprint
        return None if decided or same or not same_release(self.trace) else "density"

    def values(self, model: Model, fresh: Mapping[str, int] = {}) -> dict[Expr, Fitted]:
        """The draws of each unknown, by label or by position.

        Along a dimension in `fresh`, entries from that position on are new, whatever their labels.
        """
        return {
            unknown.value: self.matched(model, unknown, fresh)
            for name, unknown in model.unknowns.items()
            if name in self.posterior and name not in model.gaps
        }

    def matched(self, model: Model, unknown: Unknown, fresh: Mapping[str, int] = {}) -> Fitted:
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
            if dim in fresh:
                places[fresh[dim] :] = -1
            elif dim in self.labels and dim in model.coords:
                places = self.labels[dim].find(model.coords[dim])
            np.moveaxis(new, axis, 0)[places < 0] = True
            index = index.take(places, axis) if index.size else np.zeros(unknown.shape, int)
        flat = draws.reshape(self.count, -1) if draws.size else np.ones((self.count, 1))
        return Fitted(flat, index, new)

    def begins(self, item: Observed) -> bool:
        """Whether an outcome begins with the fitted one."""
        shape, content = self.record.get("outcomes", {}).get(item.name, (item.shape, None))
        start = item.data[tuple(map(slice, shape))] if len(shape) == item.data.ndim else item.data
        return content in (None, provenance.digest(start))

    def covers(self, item: Observed) -> Array:
        """Which entries of an outcome are those of the fitted one."""
        return np.asarray(self._within_fitted(item, item.shape) & self.begins(item))

    def _within_fitted(self, item: Observed, shape: Shape) -> Array:
        """A mask over the leading axes of an outcome, true within its fitted shape."""
        fitted = self.record.get("outcomes", {}).get(item.name, [item.shape])[0]
        within = np.zeros(shape, bool)
        within[tuple(map(slice, fitted[: within.ndim]))] = True
        return within

    def lacks_data_of(self, item: Observed) -> bool:
        """Whether an outcome has data that was not fitted."""
        return bool((~np.isnan(item.data) & ~self.covers(item)).any())

    def gaps(self, model: Model, item: Observed) -> Fitted:
        """The draws of an outcome's gaps. Those within its fitted shape are the fitted ones."""
        added = np.asarray(~self._within_fitted(item, item.absent.shape))
        # Added columns put new gaps between the fitted ones, which `matched` has first.
        places = np.argsort(np.argsort(added[item.absent], kind="stable"))
        found = self.matched(model, model.unknowns[item.gaps.params])
        return Fitted(found.draws, found.index[places], found.new[places])
