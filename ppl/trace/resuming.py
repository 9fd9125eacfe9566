"""Going on from an earlier run."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.errors import ModelError
from ppl.graph import walk
from ppl.graph.blackbox import BLACKBOX
from ppl.trace.building import described, settings_of
from ppl.trace.provenance import provenance
from ppl.trace.snapshots import Snapshot, from_group

if TYPE_CHECKING:
    import xarray as xr

FIXED = ("tune", "chains", "thin", "var_names", "init")  # settings that hold for a whole run


def _load(path: str | os.PathLike[str]) -> xr.DataTree:
    import xarray as xr

    try:
        return xr.load_datatree(path, engine="h5netcdf")
    except FileNotFoundError:
        raise ModelError(
            f"There is no {path} to resume. For a new run, leave out resume=."
        ) from None
    except (OSError, ValueError) as error:
        raise ModelError(f"{path} is not a saved trace: {error}") from error


def _same_model(settings: Mapping[str, Any], model: Model) -> bool:
    """The fingerprint cannot see into a black box, so there the code and arguments must match."""
    if settings["fingerprint"] != model.fingerprint:
        return False
    if all(node.op is not BLACKBOX for node in walk(term.log_density for term in model.terms)):
        return True
    then, now = settings["provenance"], provenance(model)
    keys = ["columns", "scalars", *(["code"] if then["code"].keys() == now["code"].keys() else [])]
    return all(json.dumps(then[key]) == json.dumps(now[key]) for key in keys)


class Earlier:
    """A run to extend."""

    def __init__(self, source: Any, model: Model) -> None:
        self.trace = _load(source) if isinstance(source, str | os.PathLike) else source
        self.settings = settings_of(self.trace)
        if "finished" not in self.settings or "posterior" not in self.trace.children:
            raise ModelError("The trace to resume has no posterior from ppl.sample.")
        if not _same_model(self.settings, model):
            raise ModelError(
                "The trace to resume comes from another model, or other data. Start a new run."
            )
        posterior, self.count = self.trace["posterior"].to_dataset(), self.settings["finished"]
        counts = {"chain": self.settings["chains"], "draw": self.count}
        whole = all(np.array_equal(posterior.get(d, []), np.arange(n)) for d, n in counts.items())
        shapes = {name: x.shape[2:] for name, x in posterior.data_vars.items()}
        names = self.settings["var_names"]
        if not whole or any(shapes.get(name) != model.variables[name].shape for name in names):
            raise ModelError("Part of the trace to resume was removed or moved. Give it whole.")
        if self.count and "sampler_state" not in self.trace:
            raise ModelError(
                f"The trace has no sampler_state to go on from. If {self.settings['sampler']!r} "
                "makes independent draws, run it again with more."
            )

    def continues(self, other: Mapping[str, Any]) -> bool:
        """Whether these are the settings of the same run, at this point or before it."""
        keys = ("fingerprint", "seed", "sampler", "options", *FIXED)
        same = all(json.dumps(other.get(key)) == json.dumps(self.settings[key]) for key in keys)
        return same and bool(other["finished"] <= self.count)

    def arguments(self, sampler: str, given: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments with which the run goes on. Those given may not contradict its own."""
        saved = self.settings
        claimed = {"sampler": sampler} | {name: given[name] for name in FIXED}
        if isinstance(given["seed"], int | np.integer):
            claimed["seed"] = given["seed"]
        for name, value in claimed.items():
            if value is not None and described(value) != saved[name]:
                raise ModelError(f"The run to resume has {name}={saved[name]!r}, not {value!r}.")
        return {name: saved[name] for name in (*FIXED, "seed")} | {
            "options": self._options(given["options"]),
            "draws": given["draws"] or saved["draws"] - self.count or None,
            "save_warmup": given["save_warmup"] or saved["save_warmup"],
        }

    def _options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        saved = self.settings["options"]
        for name in given.keys() | saved.keys():
            if name not in given and '"<' in json.dumps(saved[name]):
                raise ModelError(
                    f"A trace cannot hold the option {name}=. Give it again to resume."
                )
            if name in given and described(given[name]) != saved.get(name):
                raise ModelError(
                    f"The run to resume has {name}={saved.get(name)!r}. Its options cannot change."
                )
        return {**saved, **given}

    def snapshots(self) -> list[Snapshot]:
        if not self.count:  # stopped in warm-up: the seed gives the same run again
            return []
        return from_group(self.trace["sampler_state"].to_dataset())

    def extended(self, groups: dict[str, xr.Dataset]) -> dict[str, xr.Dataset]:
        """The new groups after the old. Those computed from the old draws are left out."""
        import xarray as xr

        old = {name: node.to_dataset() for name, node in self.trace.children.items()}
        joined = {name: old[name] for name in old if name.startswith(("warmup_", "prior"))} | groups
        for name in {"posterior", "sample_stats", "proposals"} & old.keys():
            new = groups.get(name)  # variables that the user added cannot be extended
            parts = [old[name]] if new is None else [old[name][list(new.data_vars)], new]
            both = xr.concat(
                parts, "draw", data_vars="all", coords="minimal", compat="override", join="override"
            )
            joined[name] = both.assign_coords(draw=np.arange(both.sizes["draw"]))
        return joined
