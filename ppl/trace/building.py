"""Arrays of draws as a labelled `xarray.DataTree`, which ArviZ reads and netCDF holds."""

from __future__ import annotations

import functools
import importlib.util
import json
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.dsl import Model
from ppl.dsl.labels import Labels
from ppl.errors import ModelError
from ppl.graph import Array
from ppl.process import loaded
from ppl.statements import default_dims
from ppl.trace.dimensions import dimensions

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 2
DRAWS = ("chain", "draw")
_NETCDF_NAME = re.compile(r"\w[^\x00-\x1f\x7f]*(?<! )")

type Variables = Mapping[str, tuple[Sequence[str], Array]]


def dataset(model: Model, variables: Variables, own: Mapping[str, Array] = {}) -> xr.Dataset:
    """A group of a trace from (dims, values) by name, with the model's labels, or its `own`."""
    import pandas as pd
    import xarray as xr

    named, sizes = dimensions(model), dict[str, int]()
    variables = {name: (named.of(dims), values) for name, (dims, values) in variables.items()}
    for dims, values in variables.values():
        sizes.update(zip(dims, values.shape, strict=True))
    coords, indexes = {}, {}
    for dim, size in sizes.items():
        labels = named.labels.get(dim)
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


def data_groups(model: Model) -> dict[str, xr.Dataset]:
    """`observed_data` and `constant_data`. A predictor shares the rows of its only outcome."""
    observed = {}
    for item in model.observed.values():
        if not item.to_predict:
            whole = item.dist.support.discrete and not item.absent.any()
            observed[item.name] = item.dims, item.data.astype(np.int64 if whole else float)
    constant, named = {}, dimensions(model)
    for name, values in model.constant_data.items():
        if name in named.labels:
            continue
        dims = list(default_dims(name, values.ndim))
        alike = (o for o in model.observed.values() if o.dims and o.shape[:1] == values.shape[:1])
        rows = {named.of(item.dims)[0] for item in alike}
        constant[name] = [*rows, *dims[1:]] if len(rows) == 1 else dims, values.copy()
    for item in model.observed.values():
        if item.ends:  # the status that ArviZ's Kaplan-Meier curves read: whether the event came
            constant[item.name] = [*item.dims], np.isfinite(item.ends.upper).astype(np.int64)
    groups: dict[str, Variables] = {"observed_data": observed, "constant_data": constant}
    return {name: dataset(model, variables) for name, variables in groups.items() if variables}


@functools.cache
def versions() -> dict[str, str]:
    names = ("numpy", "scipy", "numba", "llvmlite", "xarray")
    found = {name: module.__version__ for name in names if (module := loaded(name))}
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


def same_release(trace: Any) -> bool:
    """Whether the code that made a trace builds the same graphs and sampler states as this."""
    then, now = settings_of(trace)["versions"], versions()
    same = all(then.get(name) == now.get(name) for name in ("ppl", "numpy"))
    return same and bool(trace.attrs["format_version"] == FORMAT_VERSION)


def tree(groups: Mapping[str, xr.Dataset], attrs: Mapping[str, Any]) -> xr.DataTree:
    import xarray as xr

    from ppl.trace.netcdf import AnyNames

    # ArviZ divides 0 by 0 for each constant entry, as of a correlation matrix. Its NaN says enough.
    constant = "invalid value encountered in (scalar )?divide"
    warnings.filterwarnings(
        "ignore", constant, RuntimeWarning, r"arviz_stats\.base\.diagnostics", append=True
    )
    names = (str(name) for group in groups.values() for name in group.variables)
    usual = all(map(_NETCDF_NAME.fullmatch, names)) or not importlib.util.find_spec("netCDF4")
    kind = xr.DataTree if usual else AnyNames
    root = kind()  # given its children here, it would copy them
    root.children = {name: kind(group) for name, group in groups.items()}
    root.attrs = dict(attrs)
    return root
