"""ArviZ pairs `log_likelihood` with the outcomes and their predictions, entry by entry.

An outcome that is missing, or has weight 0, has no likelihood. So in a trace with that group, the
others too lack those entries. Each also stays whole, as `all_<group>`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

PAIRED = ("observed_data", "constant_data", "posterior_predictive")


def paired(groups: dict[str, xr.Dataset], event_ndim: dict[str, int]) -> dict[str, xr.Dataset]:
    """The groups, cut to the entries that `log_likelihood` has."""
    if not groups.keys() >= {"log_likelihood", "observed_data"}:
        return groups
    scored, cut = groups["log_likelihood"], {key: groups[key] for key in PAIRED if key in groups}
    for name, data in groups["observed_data"].items():
        if name not in scored or scored[name].ndim != 3:
            continue
        rows = scored[scored[name].dims[-1]]
        for key, group in cut.items():
            if rows.name in group.dims and group.sizes[rows.name] > rows.size:
                cut[key] = group.sel({rows.name: rows})
            elif rows.name == f"{name}_present" and name in group:
                places = _places(data, rows, data.ndim - event_ndim.get(str(name), 0))
                cut[key] = group.assign({name: group[name].drop_vars(places).isel(places)})
    return groups | cut | {f"all_{key}": groups[key] for key in cut if cut[key] is not groups[key]}


def _places(data: xr.DataArray, rows: xr.DataArray, axes: int) -> dict[str, xr.DataArray]:
    """Where the rows lie in the data's first `axes`. They are labels of one, or flat positions."""
    if axes > 1:
        places = [*np.unravel_index(rows.values, data.shape[:axes])]
    else:
        places = [data.get_index(data.dims[0]).get_indexer(rows.to_index())]
    return {str(dim): rows.copy(data=at) for dim, at in zip(data.dims, places, strict=False)}


def unpaired(groups: dict[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """The inverse of `paired`."""
    whole = {key: groups[f"all_{key}"] for key in PAIRED if f"all_{key}" in groups}
    return {key: x for key, x in groups.items() if key.removeprefix("all_") not in whole} | whole
