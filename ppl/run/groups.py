"""A run's result as the groups of a trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ppl.graph import Array
from ppl.run.job import Job
from ppl.run.records import Result
from ppl.statements import default_dims, kind_of, unpacked
from ppl.trace import fitted_data
from ppl.trace.building import DRAWS, Variables, data_groups, dataset
from ppl.trace.snapshots import to_group

if TYPE_CHECKING:
    import xarray as xr


def groups_of(job: Job, result: Result) -> dict[str, xr.Dataset]:
    """All the groups of a run's trace."""
    groups = _draw_groups(job, result) | data_groups(fitted_data.public(job.model, job.var_names))
    groups["fitted_data"] = fitted_data.to_group(job.model, job.var_names)
    if result.snapshots:
        groups["sampler_state"] = to_group(result.snapshots)
    return groups | result.groups


def _draw_groups(job: Job, result: Result, prefix: str = "") -> dict[str, xr.Dataset]:
    stats = dict(result.stats)
    groups = {"posterior": _split(job, result.values, np.ndarray.view)}
    if "proposal" in stats:
        with np.errstate(invalid="ignore"):
            groups["proposals"] = _split(job, stats.pop("proposal"), np.ndarray.astype)
    groups["sample_stats"] = {
        k: ([*DRAWS, *default_dims(k, v.ndim - 2)], v) for k, v in stats.items()
    }
    found = {prefix + name: dataset(job.model, group) for name, group in groups.items() if group}
    return found | (_draw_groups(job, result.warmup, "warmup_") if result.warmup else {})


def _split(job: Job, flat: Array, convert: Callable[[Array, type], Array]) -> Variables:
    """The recorded variables, from their values end to end along the last axis."""
    arrays = unpacked(flat, [item.value for item in job.recorded])
    return {
        item.name: ((*DRAWS, *item.dims), convert(values, kind_of(item)))
        for item, values in zip(job.recorded, arrays, strict=True)
    }
