"""Going on from an earlier run, and saving a run as it goes."""

from __future__ import annotations

import glob
import json
import os
import time
import uuid
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.errors import ModelError
from ppl.graph import walk
from ppl.graph.blackbox import BLACKBOX
from ppl.sampling.provenance import provenance
from ppl.sampling.trace import FORMAT_VERSION, described
from ppl.sampling.walker import Snapshot

if TYPE_CHECKING:
    import xarray as xr

ONE_RUN = (
    "fingerprint",
    "seed",
    "sampler",
    "options",
    "chains",
    "thin",
    "tune",
    "var_names",
    "init",
)
INTERVAL = 2.0  # the least number of seconds between checkpoints
SLACK = 10  # and the least, as a multiple of the time that one takes


def settings_of(trace: Any) -> dict[str, Any]:
    """The settings of the run that made a trace."""
    attrs = getattr(trace, "attrs", {})
    if "settings" not in attrs or "format_version" not in attrs:
        raise ModelError("This is not a trace from ppl: its attrs have no settings.")
    if attrs["format_version"] > FORMAT_VERSION:
        raise ModelError(
            f"This trace has format {attrs['format_version']}, from a newer ppl. Upgrade ppl."
        )
    return dict(json.loads(attrs["settings"]))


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
        recorded: dict[str, Any] = {**model.unknowns, **model.deterministics}
        if not whole or any(
            shapes.get(name) != recorded[name].value.shape for name in self.settings["var_names"]
        ):
            raise ModelError("Part of the trace to resume was removed or moved. Give it whole.")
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
            new = groups.get(name)  # variables that the user added cannot be extended
            parts = [old[name]] if new is None else [old[name][list(new.data_vars)], new]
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
        if not (self.path.parent.is_dir() and os.access(self.path.parent, os.W_OK)):
            raise ModelError(f"The checkpoint needs a folder to write in, not {self.path.parent}.")
        self.written = self._stamp()
        for left in self.path.parent.glob(f".{glob.escape(self.path.name)}.{'?' * 32}.partial"):
            left.unlink(missing_ok=True)  # by a run that was killed as it wrote

    def _stamp(self) -> tuple[int, ...] | None:
        found = self.path.stat() if self.path.exists() else None
        return found and (found.st_ino, found.st_size, found.st_mtime_ns)

    def _precedes(self, earlier: Earlier) -> bool:
        import xarray as xr

        try:
            with xr.open_datatree(self.path, engine="h5netcdf") as saved:
                settings = settings_of(saved)
        except (OSError, ValueError):
            return False
        same = all(json.dumps(settings.get(k)) == json.dumps(earlier.settings[k]) for k in ONE_RUN)
        return same and bool(settings["finished"] <= earlier.count)

    def update(self, build: Callable[[], xr.DataTree], force: bool = False) -> None:
        """Save if it is time to. Saving takes at most a tenth of the run."""
        if (began := time.perf_counter()) < self.due and not force:
            return
        try:
            self._write(build().to_netcdf(engine="h5netcdf"))
        except OSError as error:
            if not (self.due or force):  # no draws are lost by stopping now
                raise
            message = f"Could not update {self.path}, so it stays as it was: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        now = time.perf_counter()  # the first save is slowed by imports, so it says nothing
        self.due = now + max(INTERVAL, SLACK * (now - began) if self.due else 0)

    def _write(self, content: Any) -> None:
        aside = self.path.with_name(f".{self.path.name}.{uuid.uuid4().hex}.partial")
        try:
            with open(aside, "xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if self._stamp() not in (None, self.written):
                raise FileExistsError("something else has written to it")
            os.replace(aside, self.path)
            self.written = self._stamp()
        finally:
            aside.unlink(missing_ok=True)
