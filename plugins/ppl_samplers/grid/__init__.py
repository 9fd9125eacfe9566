"""Grid approximation: evaluate the posterior on a lattice, normalise it, and draw from that."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers import independent
from ppl_samplers.grid import automatic, manual
from ppl_samplers.grid.lattice import Lattice

CORRECTIONS = 6


def grid(run: ppl.Run, *, axes: Mapping[str, Any] | None = None) -> ppl.Draws:
    """Grid approximation (Gelman et al., Bayesian Data Analysis, 3rd edition, section 10.3).

    `axes` gives the values of each unknown to try. Without it, the range and resolution are found
    for up to 4 unknown numbers. The trace gains a `grid` group and `attrs["log_evidence"]`.
    """
    independent.require_movable(run.model, "grid")
    with np.errstate(all="ignore"):
        lattice = automatic.lattice(run) if axes is None else manual.lattice(run, axes)
        points = independent.natural(lattice.target, _draws(lattice, run))
        independent.require_proper(run.model, points)
        table = _table(lattice, run)
    attrs = independent.evidence(run.model, lattice.log_evidence)
    return ppl.Draws(points, groups={"grid": table}, attrs=attrs)


def _draws(lattice: Lattice, run: ppl.Run) -> Array:
    """Pick cells by their mass, and a point in each.

    Points spread evenly over cells are a little too dispersed. So each draw takes a few Metropolis
    steps of its own with more such points as proposals, which keeps the draws independent.
    """
    rng, mass, size = run.rng, lattice.mass.ravel(), independent.batch_size(run.model)
    cumulative = np.cumsum(mass)

    def propose() -> tuple[Array, Array, Array]:
        cells = cumulative.searchsorted(rng.random(run.draws) * cumulative[-1], "right")
        indices = np.unravel_index(cells, lattice.mass.shape)
        starts = np.column_stack([a.edges[i] for a, i in zip(lattice.axes, indices, strict=True)])
        ends = np.column_stack([a.edges[i + 1] for a, i in zip(lattice.axes, indices, strict=True)])
        points = lattice.sheared(rng.uniform(starts, ends))
        log_proposal = np.log(mass[cells]) - np.log(ends - starts).sum(1)
        return cells, points, independent.in_batches(lattice.target, points, size) - log_proposal

    cells, points, log_weight = propose()
    for _ in range(CORRECTIONS):
        _, proposed, new_log_weight = propose()
        accepted = np.log(rng.random(run.draws)) < new_log_weight - log_weight
        points[accepted], log_weight[accepted] = proposed[accepted], new_log_weight[accepted]
    outside = log_weight == -np.inf  # in a cell that the support only grazes
    points[outside] = lattice.points(cells[outside])
    return points


def _table(lattice: Lattice, run: ppl.Run) -> Any:
    """The `grid` group, with coordinates and densities on the natural scale."""
    import xarray as xr

    names, shape, log_prior = independent.labels(run.model), lattice.mass.shape, lattice.log_prior
    # The lattice has a target of its own. Show the run's the impossible nodes, to count any NaN.
    impossible = np.flatnonzero((lattice.log_likelihood == -np.inf) & (log_prior > -np.inf))
    values = independent.natural(lattice.target, lattice.points(impossible))
    size = independent.batch_size(run.model)
    independent.in_batches(run.target, values[np.isfinite(values).all(1)], size)

    lines = [axis.nodes for axis in lattice.axes]
    widths = [axis.widths for axis in lattice.axes]
    if lattice.target.transform:
        values = independent.natural(lattice.target, lattice.points(np.arange(log_prior.size)))
        log_prior = independent.in_batches(run.target.log_prior, values, size).reshape(shape)
        fields = list(values.T.reshape(-1, *shape))
        rows = [
            np.moveaxis(f, i, -1).reshape(-1, shape[i]) for i, f in enumerate(fields[: len(shape)])
        ]
        if len(fields) == len(shape) and all((row == row[0]).all() for row in rows):
            lines = [row[0].copy() for row in rows]
            widths = [np.gradient(line) if len(line) > 1 else np.ones(1) for line in lines]
        else:  # the lattice is sheared or curved, so each value depends on several of its axes
            fields_by_name, names = dict(zip(names, fields, strict=True)), []
    if names:
        whole = run.target.discrete
        coords: dict[str, Any] = {
            n: x.astype(int) if w else x for n, x, w in zip(names, lines, whole, strict=True)
        }
        coords |= {
            f"{name}_width": (name, width) for name, width in zip(names, widths, strict=True)
        }
    else:
        names = [f"axis_{i}" for i in range(len(shape))]
        coords = {name: (names, field) for name, field in fields_by_name.items()}
    arrays = {
        "log_prior": log_prior,
        "log_likelihood": lattice.log_likelihood,
        "posterior": lattice.mass,
    }
    attrs = {"axes": "automatic" if lattice.target.transform else "given"}
    return xr.Dataset({key: (names, array) for key, array in arrays.items()}, coords, attrs)


@ppl.hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    """Register the sampler."""
    register("grid", grid, needs={"natural"})
