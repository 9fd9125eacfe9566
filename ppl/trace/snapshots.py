"""What a chain needs in order to go on, and its form in a trace's `sampler_state` group."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.graph import Array

if TYPE_CHECKING:
    import xarray as xr


@dataclass
class Snapshot:
    """A chain between two draws."""

    position: Array
    rng: dict[str, Any]
    parameters: Array
    state: dict[str, Array]
    recovery_rng: dict[str, Any]


def to_group(snapshots: Sequence[Snapshot]) -> xr.Dataset:
    """Each chain's arrays end to end, with a description of where each one lies."""
    import xarray as xr

    chains, content = [], []
    for snapshot in snapshots:
        arrays = [snapshot.position, snapshot.parameters, *snapshot.state.values()]
        layout = [(array.dtype.str, array.shape) for array in arrays]
        streams = {"rng": snapshot.rng, "recovery_rng": snapshot.recovery_rng}
        chains.append({**streams, "names": list(snapshot.state), "arrays": layout})
        content += [array.tobytes() for array in arrays]
    parts = {"layout": json.dumps(chains).encode(), "content": b"".join(content)}
    return xr.Dataset({k: (f"{k}_byte", np.frombuffer(v, np.uint8)) for k, v in parts.items()})


def from_group(group: xr.Dataset) -> list[Snapshot]:
    """The inverse of `to_group`."""
    content, offset, snapshots = group["content"].values.tobytes(), 0, []
    for chain in json.loads(group["layout"].values.tobytes()):
        arrays = []
        for dtype, shape in chain["arrays"]:
            arrays.append(np.frombuffer(content, dtype, math.prod(shape), offset).reshape(shape))
            offset += arrays[-1].nbytes
        position, parameters, *rest = arrays
        state = dict(zip(chain["names"], rest, strict=True))
        snapshots.append(Snapshot(position, chain["rng"], parameters, state, chain["recovery_rng"]))
    return snapshots
