"""Grid approximation: evaluate the posterior on a lattice, normalise it, and draw from that."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array, add_all
from ppl_samplers import independent
from ppl_samplers.grid import automatic, manual
from ppl_samplers.grid.lattice import Lattice
from ppl_samplers.supports import require_movable

MOST_CORRECTIONS = 8


def grid(run: ppl.Run, *, axes: Mapping[str, Any] | None = None) -> ppl.Draws:
    """Grid approximation (Gelman et al., Bayesian Data Analysis, 3rd edition, section 10.3).

    `axes` gives the values of each unknown to try. Without it, the range and resolution are found
    for up to 4 unknown numbers, besides effects that can be integrated out. The trace gains a
    `grid` group and `attrs["log_evidence"]`.
    """
    require_movable(run.model, "grid")
    with np.errstate(all="ignore"):
        lattice = automatic.lattice(run) if axes is None else manual.lattice(run, axes)
        points = independent.natural_draws(lattice.target, _draws(lattice, run), run.rng)
        _count_nans(lattice, run)
        table = _table(lattice)
    attrs = independent.evidence(run.model, lattice.log_evidence) | independent.plan(lattice.target)
    return ppl.Draws(points, groups={"grid": table}, attrs=attrs)


def _draws(lattice: Lattice, run: ppl.Run) -> Array:
    """Pick cells by their mass, and a point in each.

    Points spread evenly over cells are a little too dispersed. So each draw takes a few Metropolis
    steps of its own with more such points as proposals, which keeps the draws independent.
    """
    rng, mass, size = run.rng, lattice.mass.ravel(), lattice.batch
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
    uncorrected = 1.0
    for _ in range(MOST_CORRECTIONS):
        _, proposed, new_log_weight = propose()
        accepted = np.log(rng.random(run.draws)) < new_log_weight - log_weight
        points[accepted], log_weight[accepted] = proposed[accepted], new_log_weight[accepted]
        if (uncorrected := uncorrected * (1 - accepted.mean())) < 1e-4:
            break
    outside = log_weight == -np.inf  # in a cell that the support only grazes
    points[outside] = lattice.points(cells[outside])
    return points


def _count_nans(lattice: Lattice, run: ppl.Run) -> None:
    """A lattice has a target of its own. The run's, whose count is reported, sees suspect nodes."""
    suspect = np.flatnonzero((lattice.log_likelihood == -np.inf) & (lattice.log_prior > -np.inf))
    values = independent.natural(lattice.target, lattice.points(suspect))
    independent.in_batches(run.target, values[np.isfinite(values).all(1)], lattice.batch)


def _table(lattice: Lattice) -> Any:
    """The `grid` group, with coordinates and densities on the natural scale."""
    import xarray as xr

    target, shape, log_prior = lattice.target, lattice.shape, lattice.log_prior
    unknowns = independent.determined(target.posterior)
    names = _axis_names(unknowns, len(shape))
    if target.transform:
        prior = add_all(term.total for term in independent.prior_terms(target.posterior))
        kernel = target.kernel([prior, *(unknown.value for unknown in unknowns)])
        columns = target.attach(kernel).evaluate(0, lattice.points(np.arange(log_prior.size))).T
        log_prior = np.fmax(columns[0], -np.inf)  # a NaN counts as impossible
        fields = columns[1:].reshape(-1, *shape)
        lines = _lines(fields)
    else:
        lines = [axis.nodes for axis in lattice.axes]
    coords: dict[str, Any] = {}
    if lines is None:
        dims = [f"axis_{i}" for i in range(len(shape))]
        coords = {name: (dims, field) for name, field in zip(names, fields, strict=True)}
    else:
        dims = names
        for slot, (name, line, axis) in enumerate(zip(names, lines, lattice.axes, strict=True)):
            coords[name] = line.astype(np.int64) if target.discrete[slot] else line
            same = np.array_equal(line, axis.nodes)
            coords[f"{name}_width"] = name, axis.widths if same else np.gradient(line)
    arrays = {
        "log_prior": (dims, log_prior.reshape(shape)),
        "log_likelihood": (dims, lattice.log_likelihood),
        "posterior": (dims, lattice.mass),
    }
    return xr.Dataset(arrays, coords, {"axes": "automatic" if target.transform else "given"})


def _axis_names(unknowns: list[ppl.Unknown], count: int) -> list[str]:
    """The unknowns' labels, with `_` after any that the table needs for something else."""
    labels = independent.labels(unknowns)
    taken = {"log_prior", "log_likelihood", "posterior", *(f"axis_{i}" for i in range(count))}
    for i in range(len(labels)):
        while not taken.isdisjoint(needed := [labels[i], f"{labels[i]}_width"]):
            labels[i] += "_"
        taken.update(needed)
    return labels


def _lines(fields: Array) -> list[Array] | None:
    """Each natural value along an axis of its own; None if the lattice is sheared or curved."""
    if len(fields) != fields.ndim - 1:
        return None
    rows = [np.moveaxis(field, i, -1).reshape(-1, field.shape[i]) for i, field in enumerate(fields)]
    return [row[0].copy() for row in rows] if all((row == row[0]).all() for row in rows) else None


@ppl.hookimpl
def register_samplers(register: Callable[..., None]) -> None:
    """Register the sampler."""
    register("grid", grid, needs={"natural"})
