"""The pictures that ArviZ lacks. Each draws on `ax`, or on a new figure, and returns the axes.

An element of an array is named by its position, as in "beta[0]".
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.distributions import Distribution
from ppl.dsl import Model
from ppl.errors import ModelError
from ppl.graph import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree

_REJECTED: dict[str, Any] = {"color": "C3", "marker": "x", "linewidths": 0.7, "alpha": 0.5, "s": 14}


def path(
    trace: DataTree, x: str, y: str, *, chain: int = 0, draws: int = 500, ax: Axes | None = None
) -> Axes:
    """A chain's first `draws` in a plane, with warm-up and rejected proposals if they were kept."""
    ax = _axes(ax, x, y)
    xs, ys = (_history(trace, "posterior", name, chain)[:draws] for name in (x, y))
    if "proposals" in trace.children:
        rejected = _history(trace, "sample_stats", "accepted", chain)[:draws] == 0
        tried = (_history(trace, "proposals", name, chain)[:draws][rejected] for name in (x, y))
        ax.scatter(*tried, label="rejected", **_REJECTED)
    ax.plot(xs, ys, ".-", linewidth=0.8, markersize=4, label="chain")
    ax.plot(xs[0], ys[0], "ko", label="first draw")
    ax.legend()
    return ax


def proposals(
    trace: DataTree, name: str, *, chain: int = 0, draws: int = 500, ax: Axes | None = None
) -> Axes:
    """A chain's first `draws` against time, with its rejected proposals, and warm-up if kept."""
    tried = _history(trace, "proposals", name, chain)[:draws]
    rejected = np.flatnonzero(_history(trace, "sample_stats", "accepted", chain)[:draws] == 0)
    ax = _axes(ax, "step", name)
    ax.scatter(rejected, tried[rejected], label="rejected", **_REJECTED)
    ax.plot(_history(trace, "posterior", name, chain)[:draws], linewidth=1, label="chain")
    ax.legend()
    return ax


def acceptance(trace: DataTree, name: str, *, bins: int = 60, ax: Axes | None = None) -> Axes:
    """Histograms of the accepted and the rejected proposals, of Metropolis or of rejection."""
    if "rejected" in trace.children:
        kept, lost = _values(trace, "posterior", name).ravel(), _values(trace, "rejected", name)
    else:
        tried = _values(trace, "proposals", name)
        accepted = _values(trace, "sample_stats", "accepted") != 0
        kept, lost = tried[accepted], tried[~accepted]
    ax = _axes(ax, name, "proposals")
    edges = _edges(np.concatenate([kept, lost]), bins)
    ax.hist(lost, edges.tolist(), color="C3", alpha=0.5, label="rejected")
    ax.hist(kept, edges.tolist(), color="C0", alpha=0.6, label="accepted")
    ax.legend()
    return ax


def histogram(
    trace: DataTree,
    name: str,
    density: Callable[[Array], Array] | None = None,
    *,
    bins: int = 80,
    ax: Axes | None = None,
) -> Axes:
    """The draws against a normalised `density`, which is a function of an array."""
    values = _values(trace, "posterior", name).ravel()
    ax, edges = _axes(ax, name, "density"), _edges(values, bins)
    heights = np.histogram(values, edges)[0] / (values.size * np.diff(edges))
    ax.stairs(heights, edges, fill=True, alpha=0.6, label="draws")
    if density is not None:
        whole = values.dtype.kind == "i"
        low, high = edges[0], edges[-1]
        at = np.arange(np.ceil(low), high) if whole else np.linspace(low, high, 801)
        ax.plot(at, density(at), "k." if whole else "k-", linewidth=1.2, label="true density")
        ax.legend()
    return ax


def scatter(trace: DataTree, x: str, y: str, *, ax: Axes | None = None) -> Axes:
    """All draws of two values."""
    ax = _axes(ax, x, y)
    ax.scatter(_values(trace, "posterior", x), _values(trace, "posterior", y), s=4, alpha=0.3)
    return ax


def lag(trace: DataTree, name: str, steps: int = 1, *, ax: Axes | None = None) -> Axes:
    """Each draw against the one `steps` before it in its chain, with their correlation."""
    values = _values(trace, "posterior", name)
    if not 0 < steps < values.shape[1]:
        raise ModelError(f"steps must be from 1 to {values.shape[1] - 1}, not {steps}.")
    before, after = values[:, :-steps].ravel(), values[:, steps:].ravel()
    ax = _axes(ax, f"{name} at step t", f"{name} at step t + {steps}")
    label = f"correlation {np.corrcoef(before, after)[0, 1]:.2f}"
    ax.scatter(before[:5000], after[:5000], s=4, alpha=0.3, label=label)
    ax.legend()
    return ax


def envelope(
    model: Model,
    proposal: Distribution,
    bound: float,
    span: tuple[float, float],
    *,
    ax: Axes | None = None,
) -> Axes:
    """The unnormalised density of one unknown, and `bound` times `proposal`, with any excess."""
    target = model.compile(transform=False)
    if target.dim != 1:
        raise ModelError(f"An envelope is drawn for one unknown number, not {target.dim}.")
    at = np.arange(span[0], span[1] + 1) if target.discrete[0] else np.linspace(*span, 2001)
    density, cover = np.exp(target.logp(at[:, None])), bound * np.exp(proposal.logp(at))
    ax = _axes(ax, target.names[0], "unnormalised density")
    ax.plot(at, density, label="density")
    ax.plot(at, cover, "--", label=f"{bound:.4g} × {proposal}")
    if (above := density > cover).any():
        ax.fill_between(at, cover, density, where=above, color="C3", label="not covered")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    return ax


def grid(
    trace: DataTree,
    x: str,
    y: str | None = None,
    *,
    of: str = "posterior",
    truth: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A grid's "posterior", "prior" or "likelihood": a curve, or a heat map with contours.

    Other unknowns are summed out; for the likelihood, maximised out. `truth` marks values.
    """
    if of not in ("posterior", "prior", "likelihood"):
        raise ModelError(f"of is 'posterior', 'prior' or 'likelihood', not {of!r}.")
    table, names = _group(trace, "grid"), [x] if y is None else [x, y]
    curved = len(table.dims) == 2 == len(names) and all(name in table.coords for name in names)
    if not curved and (missing := [name for name in names if name not in table.dims]):
        raise ModelError(
            f"The grid has no axis {missing[0]!r}, only {list(table.dims)}. Choose from those, "
            "give axes= when sampling, or plot the draws."
        )
    logs = table.log_prior + table.log_likelihood if of == "posterior" else table[f"log_{of}"]
    logs = logs.where(logs < np.inf, -np.inf)
    height = np.exp(logs - logs.max())
    kept = [dim for name in names for dim in table[name].dims]
    for dim in (dim for dim in table.dims if dim not in kept):
        height = height.max(dim) if of == "likelihood" else height.dot(table[f"{dim}_width"])
    values = (height / height.max()).transpose(*list(dict.fromkeys(kept))[::-1]).values
    at = [table[name].values.T for name in names]
    ax = _axes(ax, x, y or f"relative {of}")
    ax.set_title(of)
    if y is None:
        ax.plot(at[0], values)
        if truth:
            ax.axvline(truth[x], color="C3", label="true value")
    else:
        shading: Any = "nearest" if x in table.dims else "gouraud"
        ax.pcolormesh(*at, values, shading=shading, vmin=0, rasterized=True)
        if np.ptp(values) > 1e-6 and min(values.shape) > 1:
            ax.contour(*at, values, [0.01, 0.1, 0.3, 0.6, 0.9], colors="w", linewidths=0.7)
        if truth:
            ax.plot(truth[x], truth[y], "P", color="C3", ms=11, mec="w", label="true values")
    if table.attrs["axes"] == "automatic":  # it reaches far into the tails
        for name, limit in zip(names, ("xlim", "ylim"), strict=False):
            if name not in table.dims or table[name].dtype.kind == "f":
                nodes, mass = table[name].broadcast_like(table.posterior), table.posterior
                span = np.quantile(nodes, [5e-4, 1 - 5e-4], weights=mass, method="inverted_cdf")
                ax.set(**{limit: tuple(span)})
    if truth:
        ax.legend()
    return ax


def _axes(ax: Axes | None, x: str, y: str) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    ax.set(xlabel=x, ylabel=y)
    return ax


def _group(trace: DataTree, group: str) -> Any:
    if group not in trace.children:
        how = "with the sampler 'grid'" if group == "grid" else "by 'mh' with keep_rejected=True"
        raise ModelError(f"The trace has no {group} group. Sample {how}.")
    return trace[group].dataset


def _values(trace: DataTree, group: str, name: str) -> Array:
    """One number for each draw."""
    table = _group(trace, group)
    base, _, rest = (name, "", "") if name in table else name.partition("[")
    if base not in table:
        raise ModelError(f"The trace's {group} has no {base!r}, only {list(table.data_vars)}.")
    values = table[base].values
    shape = values.shape[1 if group == "rejected" else 2 :]
    try:
        index = [int(part) for part in rest.removesuffix("]").split(",") if rest]
        if len(index) == len(shape):
            return np.asarray(values[(..., *index)])
    except (ValueError, IndexError):
        pass
    example = f"{base}{[0] * len(shape) or ''}"
    raise ModelError(f"{name!r} is not one number: {base} has shape {shape}. Try {example!r}.")


def _history(trace: DataTree, group: str, name: str, chain: int) -> Array:
    groups = [f"warmup_{group}"] * ("warmup_posterior" in trace.children) + [group]
    return np.concatenate([_values(trace, each, name)[chain] for each in groups])


def _edges(values: Array, bins: int) -> Array:
    """Bins that leave out the farthest values, which would squeeze the rest."""
    low, high = np.nanquantile(values, [0.001, 0.999])
    if values.dtype.kind == "i":
        step = np.ceil((high - low + 1) / bins)
        return np.arange(np.floor(low) - 0.5, high + step + 0.5, step)
    return np.histogram_bin_edges(values, bins, (low, high))
