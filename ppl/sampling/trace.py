"""Arrays of draws as a labelled `xarray.DataTree`, which ArviZ reads and netCDF holds."""

from __future__ import annotations

import functools
import json
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.dsl.labels import Labels
from ppl.dsl.parts import kind_of, unpacked
from ppl.errors import ModelError
from ppl.graph import Array
from ppl.sampling.job import Job
from ppl.sampling.records import Result
from ppl.sampling.snapshots import to_group

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 1
DRAWS = ("chain", "draw")

type Variables = Mapping[str, tuple[Sequence[str], Array]]


def dataset(model: Model, variables: Variables, own: Mapping[str, Array] = {}) -> xr.Dataset:
    """A group of a trace from (dims, values) by name, with the model's labels, or its `own`."""
    import pandas as pd
    import xarray as xr

    sizes: dict[str, int] = {}
    for dims, values in variables.values():
        sizes.update(zip(dims, values.shape, strict=True))
    coords, indexes = {}, {}
    for dim, size in sizes.items():
        labels = model.coords.get(dim)
        if dim in own:
            labels = Labels(dim, own[dim], labels.time_zone if labels else None)
        if labels is None:
            index = xr.indexes.PandasIndex(pd.RangeIndex(size), dim, np.dtype(np.int64))
        else:
            index = xr.indexes.PandasIndex(labels.index, dim, labels.values.dtype)
        indexes[dim], coords[dim] = index, index.create_variables()[dim]
        if labels and labels.time_zone:
            coords[dim].attrs["time_zone"] = labels.time_zone
    return xr.Dataset(variables, xr.Coordinates(coords, indexes))


def _split(job: Job, flat: Array) -> Variables:
    """The recorded variables, from their values end to end along the last axis."""
    arrays = unpacked(flat, [item.value for item in job.recorded])
    return {
        item.name: ((*DRAWS, *item.dims), values.astype(kind_of(item), copy=False))
        for item, values in zip(job.recorded, arrays, strict=True)
    }


def _axes(name: str, count: int) -> list[str]:
    return [f"{name}_dim_{axis}" for axis in range(count)]


def data_groups(model: Model) -> dict[str, xr.Dataset]:
    """`observed_data` and `constant_data`. A predictor shares the rows of its only outcome."""
    observed = {}
    for item in model.observed.values():
        if not item.to_predict:
            whole = item.dist.support.discrete and item.present.all()
            observed[item.name] = item.dims, item.data.astype(np.int64 if whole else float)
    constant = {}
    for name, values in model.constant_data.items():
        dims = _axes(name, values.ndim)
        rows = {
            o.dims[0] for o in model.observed.values() if o.dims and o.shape[:1] == values.shape[:1]
        }
        constant[name] = [*rows, *dims[1:]] if len(rows) == 1 else dims, values.copy()
    groups: dict[str, Variables] = {"observed_data": observed, "constant_data": constant}
    return {name: dataset(model, variables) for name, variables in groups.items() if variables}


def _draw_groups(job: Job, result: Result, prefix: str = "") -> dict[str, xr.Dataset]:
    stats = dict(result.stats)
    groups = {"posterior": _split(job, result.values)}
    if "proposal" in stats:
        with np.errstate(invalid="ignore"):
            groups["proposals"] = _split(job, stats.pop("proposal"))
    groups["sample_stats"] = {k: ([*DRAWS, *_axes(k, v.ndim - 2)], v) for k, v in stats.items()}
    found = {prefix + name: dataset(job.model, group) for name, group in groups.items() if group}
    return found | (_draw_groups(job, result.warmup, "warmup_") if result.warmup else {})


@functools.cache
def versions() -> dict[str, str]:
    names = ("numpy", "scipy", "numba", "llvmlite", "xarray")
    found = {name: sys.modules[name].__version__ for name in names if name in sys.modules}
    return {"python": sys.version.split()[0], "ppl": metadata.version("pluggable-ppl"), **found}


def described(value: Any) -> Any:
    """An option in a form that JSON holds. A function leaves only its name."""
    if isinstance(value, Mapping):
        return {
            key if isinstance(key, str) else f"<{key}>": described(item)
            for key, item in value.items()
        }
    if isinstance(value, np.ndarray | np.generic):
        return described(value.tolist())
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return f"<{getattr(value, '__name__', None) or type(value).__name__}>"


def attributes(model: Model, **settings: Any) -> dict[str, Any]:
    """The root's attrs. Those that netCDF cannot hold go into one JSON string."""
    settings |= {"model": model.name, "versions": versions()}
    return {"format_version": FORMAT_VERSION, "settings": json.dumps(described(settings))}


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


def tree(groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any]) -> xr.DataTree:
    import xarray as xr

    root = xr.DataTree(children={name: xr.DataTree(group) for name, group in groups.items()})
    root.attrs = dict(attrs)
    return root


def groups_of(job: Job, result: Result) -> dict[str, xr.Dataset]:
    """All the groups of a run's trace."""
    groups = _draw_groups(job, result) | data_groups(job.model)
    if result.snapshots:
        groups["sampler_state"] = to_group(result.snapshots)
    return groups | result.groups
