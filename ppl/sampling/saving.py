"""Going on from an earlier run, and saving a run as it goes."""

from __future__ import annotations

import json
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.errors import ModelError
from ppl.sampling.trace import FORMAT_VERSION, described
from ppl.sampling.walker import Snapshot

if TYPE_CHECKING:
    import xarray as xr


def settings_of(trace: Any) -> dict[str, Any]:
    """The settings of the run that made a trace."""
    attrs = getattr(trace, "attrs", {})
    if "settings" not in attrs or "format_version" not in attrs:
        raise ModelError("This is not a trace from ppl: its attrs have no settings.")
    if attrs["format_version"] > FORMAT_VERSION:
        raise ModelError(
            f"This trace has format {attrs['format_version']}, from a newer ppl. Upgrade to read it."
        )
    return dict(json.loads(attrs["settings"]))


class Earlier:
    """A run to extend."""

    def __init__(self, source: Any, model: Model) -> None:
        import xarray as xr

        self.trace = xr.load_datatree(source) if isinstance(source, str | os.PathLike) else source
        self.settings = settings_of(self.trace)
        if self.settings.get("fingerprint") != model.fingerprint:
            raise ModelError(
                "The trace to resume comes from another model, or other data. Start a new run."
            )
        sizes = self.trace["posterior"].sizes
        self.count = self.settings["finished"]
        if (sizes["chain"], sizes["draw"]) != (self.settings["chains"], self.count):
            raise ModelError(
                "Chains or draws were removed from the trace to resume. Give it whole."
            )
        if self.count and "sampler_state" not in self.trace:
            raise ModelError(
                f"The trace has no sampler_state to go on from. If {self.settings['sampler']!r} "
                "makes independent draws, run it again with more."
            )

    def keep(self, **given: Any) -> dict[str, Any]:
        """The earlier run's value of each setting, which a new value may not contradict."""
        for name, value in given.items():
            if value is not None and described(value) != self.settings[name]:
                raise ModelError(
                    f"The run to resume has {name}={self.settings[name]!r}, not {value!r}."
                )
        return {name: self.settings[name] for name in given}

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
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
        group = self.trace["sampler_state"].to_dataset()
        content, offset, snapshots = group["content"].values.tobytes(), 0, []
        for chain in json.loads(group["layout"].values.tobytes()):
            arrays = []
            for dtype, shape in chain["arrays"]:
                arrays.append(
                    np.frombuffer(content, dtype, int(np.prod(shape)), offset).reshape(shape)
                )
                offset += arrays[-1].nbytes
            snapshots.append(
                Snapshot(
                    arrays[0],
                    chain["rng"],
                    arrays[1],
                    dict(zip(chain["names"], arrays[2:], strict=True)),
                )
            )
        return snapshots

    def extended(self, groups: dict[str, xr.Dataset]) -> dict[str, xr.Dataset]:
        """The new groups after the old. Those computed from the old draws are left out."""
        import xarray as xr

        if not self.count:
            return groups
        old = {name: node.to_dataset() for name, node in self.trace.children.items()}
        joined = {
            name: group for name, group in old.items() if name.startswith(("warmup_", "prior"))
        } | groups
        for name in {"posterior", "sample_stats", "proposals"} & old.keys():
            parts = [old[name], groups[name]] if name in groups else [old[name]]
            both = xr.concat(
                parts, "draw", data_vars="all", coords="minimal", compat="override", join="override"
            )
            joined[name] = both.assign_coords(draw=np.arange(both.sizes["draw"]))
        return joined


class Checkpoint:
    """A file that always holds a whole trace: each version is written aside, then renamed."""

    def __init__(self, path: Any, earlier: Earlier | None) -> None:
        self.path, self.due = Path(path).resolve(), 0.0
        if self.path.exists() and not (earlier and self._precedes(earlier)):
            raise ModelError(
                f"{path} exists, and would be overwritten. If it is this run's checkpoint, add "
                f"resume={str(path)!r}. Otherwise choose another path."
            )

    def _precedes(self, earlier: Earlier) -> bool:
        import xarray as xr

        try:
            with xr.open_datatree(self.path) as saved:
                settings = settings_of(saved)
        except (OSError, ValueError):
            return False
        same = all(
            settings.get(key) == earlier.settings[key]
            for key in (
                "fingerprint",
                "seed",
                "sampler",
                "options",
                "chains",
                "thin",
                "tune",
                "var_names",
            )
        )
        return same and bool(settings["finished"] <= earlier.count)

    def update(self, build: Callable[[], xr.DataTree], force: bool = False) -> None:
        """Save if it is time to. Saving takes at most a tenth of the run."""
        if (began := time.perf_counter()) < self.due and not force:
            return
        try:
            self._write(build().to_netcdf(engine="h5netcdf"))
        except OSError as error:
            if not self.due:
                raise
            message = f"Could not update {self.path}, which keeps its earlier draws: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        self.due = (now := time.perf_counter()) + max(2.0, 10 * (now - began))

    def _write(self, content: Any) -> None:
        with tempfile.TemporaryDirectory(
            dir=self.path.parent, prefix=f".{self.path.name}."
        ) as folder:
            with open(aside := Path(folder, "partial"), "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(aside, self.path)
