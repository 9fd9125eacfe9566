"""A grid on the user's axes, and what is wrong with it."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

import ppl
from ppl.graph import as_array
from ppl_samplers import independent
from ppl_samplers.grid.lattice import Axis, Lattice
from ppl_samplers.supports import bounds, require_untied

MOST_LOST = 1e-3


def lattice(run: ppl.Run, given: Mapping[str, Any]) -> Lattice:
    """Evaluate the grid, and warn if it cuts off mass or is too coarse."""
    model, names = run.model, independent.labels(run.model.unknowns.values())
    if not isinstance(given, Mapping):
        raise ppl.ModelError(f"axes is a dict of values for {', '.join(names)}.")
    if extra := set(given) - {*names, *model.unknowns}:
        raise ppl.ModelError(f"axes has {sorted(extra)}, but the unknowns are {', '.join(names)}.")
    require_untied(
        model.unknowns.values(), "Leave out axes=, and the grid will follow the constraint"
    )
    owners = [name for name, u in model.unknowns.items() for _ in range(u.value.size)]
    limits = np.hstack([bounds(unknown) for unknown in model.unknowns.values()]).T
    axes = []
    for name, owner, whole, ends in zip(names, owners, run.target.discrete, limits, strict=True):
        if name not in given and owner not in given:
            raise ppl.ModelError(f"axes has no values for {name}. Give all, or leave out axes=.")
        axes.append(_axis(name, given[name if name in given else owner], whole, *ends))
    result = Lattice(run, model.compile(transform=False), axes)
    for slot, name in enumerate(names):
        if faults := _faults(result, slot, *limits[slot]):
            message = f"The grid's axis for {name} {faults}, or leave out axes=."
            warnings.warn(message, ppl.ConvergenceWarning, stacklevel=6)
    return result


def _axis(name: str, values: Any, discrete: bool, lower: float, upper: float) -> Axis:
    nodes = as_array(values, f"the axis of {name}")
    usable = nodes.ndim == 1 and np.isfinite(nodes).all()
    nodes = np.unique(nodes)
    if not usable or len(nodes) < (1 if discrete else 3):
        raise ppl.ModelError(
            f"The axis of {name} must be a vector of finite values, such as np.linspace(0, 5, 100)"
            f"{'' if discrete else ', with at least 3 different ones'}."
        )
    if discrete:
        if (nodes != np.rint(nodes)).any():
            raise ppl.ModelError(f"{name} is discrete, so its axis must hold whole numbers.")
        return Axis.of_integers(nodes)
    # An axis that stops within a step of a bound is meant to reach it.
    first = lower if 0 < nodes[0] - lower <= 1.001 * (nodes[1] - nodes[0]) else nodes[0]
    last = upper if 0 < upper - nodes[-1] <= 1.001 * (nodes[-1] - nodes[-2]) else nodes[-1]
    axis = Axis.around(nodes, first, last)
    # Where it runs past a bound, the outermost nodes inside stand for everything up to the bound.
    edges, inside = axis.edges, np.flatnonzero((lower <= nodes) & (nodes <= upper))
    if inside.size and inside[0] > 0:
        edges[inside[0]] = lower
    if inside.size and inside[-1] < len(nodes) - 1:
        edges[inside[-1] + 1] = upper
    return Axis(nodes, edges, np.diff(edges))


def _faults(grid: Lattice, slot: int, lower: float, upper: float) -> str:
    axis, discrete, faults = grid.axes[slot], grid.target.discrete[slot], []
    density = grid.marginal(slot) / axis.widths
    for end, inner, room in ((0, 1, axis.edges[0] - lower), (-1, -2, upper - axis.edges[-1])):
        # Continue the density's last rate of decay, as far as the support allows.
        if len(density) > 1 and density[inner] > density[end] > 0:
            step = abs(axis.nodes[end] - axis.nodes[inner])
            decay = np.log(density[inner] / density[end]) / step
            beyond = np.exp(-decay * abs(axis.edges[end] - axis.nodes[end])) / decay
            room = min(room + 0.5 * discrete, beyond)
        if room > 0 and density[end] * room > MOST_LOST:
            faults.append(f"cuts off posterior mass beyond {axis.nodes[end]:g}: extend it")
    if grid.roughness(slot) > 1.1:
        peak = axis.nodes[density.argmax()]
        faults.append(f"is too coarse for the peak near {peak:g}: put more points there")
    return "; and it ".join(faults)
