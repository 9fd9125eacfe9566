"""Going on from an earlier run."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.errors import ModelError, say
from ppl.trace.building import FORMAT_VERSION, described, settings_of, versions
from ppl.trace.sameness import difference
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


class Earlier:
    """A run to extend."""

    def __init__(self, source: Any, model: Model) -> None:
        self.path = Path(source).resolve() if isinstance(source, str | os.PathLike) else None
        self.trace: xr.DataTree = _load(source) if self.path else source
        self.settings = settings_of(self.trace)
        if "finished" not in self.settings or "posterior" not in self.trace.children:
            raise ModelError("The trace to resume has no posterior from ppl.sample.")
        posterior, self.count = self.trace["posterior"].to_dataset(), self.settings["finished"]
        counts = {"chain": self.settings["chains"], "draw": self.count}
        whole = all(np.array_equal(posterior.get(d, []), np.arange(n)) for d, n in counts.items())
        shapes = {name: x.shape[2:] for name, x in posterior.data_vars.items()}
        wanted = {name: item.shape for name, item in model.variables.items()}
        whole &= all(shapes.get(name) == wanted.get(name) for name in self.settings["var_names"])
        if changed := difference(self.trace, model, whole):
            raise ModelError(
                f"The trace to resume comes from another model, or other data: {changed} has "
                "changed. Start a new run."
            )
        if not whole:
            raise ModelError("Part of the trace to resume was removed or moved. Give it whole.")
        self.left = self.settings["draws"] - self.count
        self.unknowns = [name for name in model.unknowns if name in posterior]
        # A sampler's state means something only to the code, and for the graph, that saved it.
        self.exact = (
            "sampler_state" in self.trace
            and self.trace.attrs["format_version"] == FORMAT_VERSION
            and self.settings["versions"]["ppl"] == versions()["ppl"]
            and self.settings["fingerprint"] == model.fingerprint
        )

    def is_started_by(self, checkpoint: Any, draws: int | None) -> bool:
        """Whether this is the call that made the checkpoint, run again, and not a call for more."""
        same_file = checkpoint is not None and Path(checkpoint).resolve() == self.path
        return same_file and draws in (None, self.settings["draws"])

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
        again = dict.fromkeys(() if self.count else saved.get("automatic", ()))  # to choose again
        return (
            {name: saved[name] for name in (*FIXED, "seed")}
            | again
            | {
                "options": self._options(given["options"]),
                "draws": given["draws"] or self.left or None,
                "save_warmup": given["save_warmup"] or saved["save_warmup"],
            }
        )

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

    def onward(self, tune: int) -> dict[str, Any]:
        """The arguments that differ for the draws still to come. `tune` is the sampler's own."""
        if self.exact:
            return {"tune": 0, "budget": self.settings.get("budget", 0)}
        say(
            f"The trace has no sampler state that this release of ppl can use. Its {self.count:,} "
            "draws a chain are kept, and each chain warms up again from its last draw."
        )
        posterior, saved = self.trace["posterior"].to_dataset(), self.settings
        last = [
            {name: posterior[name].values[chain, -1] for name in self.unknowns}
            for chain in range(saved["chains"])
        ]
        seed = saved["seed"] + (self.count << 128)  # the old draws used the first seed's numbers
        return {"tune": max(tune, saved["tune"]), "init": last, "seed": seed, "save_warmup": False}

    def snapshots(self) -> list[Snapshot]:
        if not (self.count and self.exact):  # stopped in warm-up, the seed gives the same run again
            return []
        return from_group(self.trace["sampler_state"].to_dataset())

    def extended(self, groups: dict[str, xr.Dataset]) -> dict[str, xr.Dataset]:
        """The new groups after the old. Those computed from the old draws are left out."""
        import xarray as xr

        old = {name: node.to_dataset() for name, node in self.trace.children.items()}
        joined = {name: old[name] for name in old if name.startswith(("warmup_", "prior"))} | groups
        draws = groups["posterior"].sizes["draw"]
        for name in {"posterior", "sample_stats", "proposals"} & (old.keys() | groups.keys()):
            before, after = old.get(name, xr.Dataset()), groups.get(name, xr.Dataset())
            if name == "posterior":
                # What the user added cannot be extended, and format 1 named fewer dimensions.
                kept = {key: (x.dims, before[key].values) for key, x in after.data_vars.items()}
                before = xr.Dataset(kept, after.drop_vars("draw").coords).assign_coords(
                    draw=before["draw"]
                )
            parts = [_padded(before, after, self.count), _padded(after, before, draws)]
            both = xr.concat(
                parts, "draw", data_vars="all", coords="minimal", compat="override", join="override"
            )
            joined[name] = both.assign_coords(draw=np.arange(both.sizes["draw"]))
        return joined


def _padded(part: xr.Dataset, other: xr.Dataset, draws: int) -> xr.Dataset:
    """`part`, with NaN or False for the statistics that only the other part's sampler gave."""
    absent = other.drop_vars(part.data_vars, errors="ignore")
    if not absent:
        return part
    blank = {name: False if x.dtype == bool else np.nan for name, x in absent.items()}
    return part.assign(absent.isel(draw=[]).reindex(draw=np.arange(draws), fill_value=blank))
