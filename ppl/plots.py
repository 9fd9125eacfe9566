"""The pictures that ArviZ lacks. Each draws on `ax`, or on a new figure, and returns the axes.

An element of an array is named by its position, as in "beta[0]".
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.distributions import Distribution
from ppl.dsl import Model
from ppl.dsl.models import require_model
from ppl.errors import ModelError, require_count
from ppl.graph import Array, as_array
from ppl.trace.building import settings_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from xarray import DataTree

COARSE = {1: 50, 2: 25}  # up to so many nodes an axis, a curve or a heat map would invent detail
HEADROOM = 0.25  # above a curve, for its legend
MOST_DARTS = 1500  # more would hide each other
_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}  # a name may hold $ or _
_REJECTED: dict[str, Any] = {"color": "C3", "marker": "x", "linewidths": 0.7, "alpha": 0.5, "s": 14}


def path(
    trace: DataTree, x: str, y: str, *, chain: int = 0, draws: int = 500, ax: Axes | None = None
) -> Axes:
    """A chain's first `draws` in a plane, with warm-up and rejected proposals if they were kept.

    Where Gibbs moves x and y in turn and no draw was thinned out, the path is its staircase.
    """
    xs, ys = (_history(trace, "posterior", name, chain, draws) for name in (x, y))
    ax = _axes(ax, x, y)
    if "proposals" in trace.children:
        rejected = _history(trace, "sample_stats", "accepted", chain, draws) == 0
        tried = (_history(trace, "proposals", name, chain, draws)[rejected] for name in (x, y))
        ax.scatter(*tried, label="rejected", **_REJECTED)
    style = _drawstyle(trace, x, y)
    ax.plot(xs, ys, ".-", drawstyle=style, linewidth=0.8, markersize=4, label="chain")
    ax.plot(xs[0], ys[0], "ko", label="first draw")
    return _legend(ax)


def _drawstyle(trace: DataTree, x: str, y: str) -> str:
    sweep = json.loads(trace.attrs.get("sweep", "[]"))
    bases = (_split(_group(trace, "posterior"), name)[0] for name in (x, y))
    across, up = ([i for i, block in enumerate(sweep) if base in block] for base in bases)
    if not (across and up) or settings_of(trace)["thin"] > 1:
        return "default"
    return "steps-post" if across[-1] < up[0] else "steps-pre" if up[-1] < across[0] else "default"


def proposals(
    trace: DataTree, name: str, *, chain: int = 0, draws: int = 500, ax: Axes | None = None
) -> Axes:
    """A chain's first `draws` against time, with its rejected proposals, and warm-up if kept."""
    tried = _history(trace, "proposals", name, chain, draws)
    rejected = np.flatnonzero(_history(trace, "sample_stats", "accepted", chain, draws) == 0)
    ax = _axes(ax, "step", name)
    ax.scatter(rejected, tried[rejected], label="rejected", **_REJECTED)
    ax.plot(_history(trace, "posterior", name, chain, draws), linewidth=1, label="chain")
    return _legend(ax)


def acceptance(trace: DataTree, name: str, *, bins: int = 60, ax: Axes | None = None) -> Axes:
    """Histograms of the accepted and the rejected proposals, of Metropolis or of rejection."""
    if "rejected" in getattr(trace, "children", ()):
        kept, lost = _values(trace, "posterior", name).ravel(), _values(trace, "rejected", name)
    else:
        tried = _values(trace, "proposals", name)
        accepted = _values(trace, "sample_stats", "accepted") != 0
        kept, lost = tried[accepted], tried[~accepted]
    ax = _axes(ax, name, "proposals")
    edges = _edges(np.concatenate([kept, lost]), bins)
    ax.hist(lost, edges.tolist(), color="C3", alpha=0.5, label="rejected")
    ax.hist(kept, edges.tolist(), color="C0", alpha=0.6, label="accepted")
    return _legend(ax)


def histogram(
    trace: DataTree,
    name: str,
    density: Distribution | Callable[[Array], Array] | None = None,
    *,
    bins: int = 80,
    ax: Axes | None = None,
) -> Axes:
    """The draws against a `density`: a distribution, or a normalised function of an array."""
    values = _values(trace, "posterior", name).ravel()
    ax, edges = _axes(ax, name, "density"), _edges(values, bins)
    heights = np.histogram(values, edges)[0] / (values.size * np.diff(edges))
    ax.stairs(heights, edges, fill=True, alpha=0.6, label="draws")
    ax.margins(y=HEADROOM)
    if density is not None:
        whole = values.dtype.kind == "i"
        low, high = edges[0], edges[-1]
        at = np.arange(np.ceil(low), high) if whole else np.linspace(low, high, 801)
        if isinstance(density, Distribution):
            _require_univariate("density", density, whole)
            curve, label = np.exp(density.logp(at)), f"density of {density}"
        elif not callable(density) or np.shape(curve := density(at)) != at.shape:
            raise ModelError(
                "density is a ppl distribution, or a function with a value for each element of an "
                f"array, such as a SciPy distribution's .pdf, not {density!r:.80}."
            )
        else:
            label = "true density"
        ax.plot(at, curve, "k." if whole else "k-", linewidth=1.2, label=label)
    return _legend(ax)


def scatter(trace: DataTree, x: str, y: str, *, ax: Axes | None = None) -> Axes:
    """All draws of two values."""
    xs, ys = (_values(trace, "posterior", name) for name in (x, y))
    ax = _axes(ax, x, y)
    ax.scatter(xs, ys, s=4, alpha=0.3, label=f"{xs.size:,} draws")
    return _legend(ax)


def lag(trace: DataTree, name: str, steps: int = 1, *, ax: Axes | None = None) -> Axes:
    """Each draw against the one `steps` before it in its chain, with their correlation."""
    values = _values(trace, "posterior", name)
    require_count("steps", steps, 1)
    if steps >= values.shape[1]:
        raise ModelError(f"steps must be from 1 to {values.shape[1] - 1}, not {steps}.")
    before, after = values[:, :-steps].ravel(), values[:, steps:].ravel()
    ax = _axes(ax, f"{name} at step t", f"{name} at step t + {steps}")
    label = f"correlation {np.corrcoef(before, after)[0, 1]:.2f}"
    ax.scatter(before[:5000], after[:5000], s=4, alpha=0.3, label=label)
    return _legend(ax)


def envelope(
    model: Model,
    proposal: Distribution,
    bound: float,
    span: tuple[float, float],
    *,
    darts: DataTree | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The unnormalised density of one unknown, and `bound` times `proposal`, with any excess.

    `darts` is a trace of rejection sampling under this envelope, with `keep_rejected=True`.
    """
    require_model(model, "plots.envelope")
    target, ends = model.compile(transform=False), as_array(span, "span")
    if target.dim != 1:
        raise ModelError(f"An envelope is drawn for one unknown number, not {target.dim}.")
    _require_univariate("proposal", proposal, whole := target.discrete[0])
    if not (ends.shape == (2,) and 0 < ends[1] - ends[0] < np.inf and 0 < bound < np.inf):
        raise ModelError(f"span is (low, high), and bound is positive, not {span!r} and {bound!r}.")

    def curves(at: Array) -> tuple[Array, Array]:
        return np.exp(target.logp(at[:, None])), bound * np.exp(proposal.logp(at))

    at = (
        np.arange(np.ceil(ends[0]), ends[1] + 1e-9)
        if whole
        else np.linspace(ends[0], ends[1], 2001)
    )
    (density, cover), [name] = curves(at), target.names
    ax = _axes(ax, name, "unnormalised density")
    if darts is not None:
        kept, lost = (x[(ends[0] <= x) & (x <= ends[1])] for x in _darts(darts, name, bound))
        # A trace has no heights. Given its place and its outcome, a dart's height is uniform.
        rng = np.random.default_rng(0)
        ax.scatter(kept, rng.uniform(0, curves(kept)[0]), s=6, alpha=0.6, label="accepted")
        low, high = curves(lost)
        ax.scatter(lost, low + rng.random(lost.size) * (high - low), label="rejected", **_REJECTED)
    ax.plot(at, density, "k.-" if whole else "k-", label="density")
    ax.plot(at, cover, "--", color="C1", label=f"{bound:.4g} × {proposal}")
    if (above := density > cover).any():
        ax.fill_between(at, cover, density, where=above, color="C3", label="not covered")
    return _legend(ax, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)


def _darts(trace: DataTree, name: str, bound: float) -> list[Array]:
    """Some of the accepted and of the rejected proposals, in their true proportion."""
    both = [_group(trace, group).get(name) for group in ("posterior", "rejected")]
    if both[0] is None or not np.isclose(np.log(bound), trace.attrs["log_bound"], atol=0.01):
        raise ModelError(
            f"The darts are not of {name} under this envelope: theirs has the bound "
            f"{np.exp(trace.attrs['log_bound']):.5g}. Give the run's own model, proposal and bound."
        )
    share = min(1, MOST_DARTS / sum(x.size for x in both))
    return [x.values.ravel()[: round(share * x.size)] for x in both]


def grid(
    trace: DataTree,
    x: str,
    y: str | None = None,
    *,
    of: str = "posterior",
    truth: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A grid's "posterior", "prior" or "likelihood": a curve, a heat map, or if coarse, its points.

    Other unknowns are summed out; for the likelihood, maximised out. `truth` marks values.
    """
    if of not in ("posterior", "prior", "likelihood"):
        raise ModelError(f"of is 'posterior', 'prior' or 'likelihood', not {of!r}.")
    table, names = _group(trace, "grid"), [x] if y is None else [x, y]
    if x == y or (truth and not (isinstance(truth, Mapping) and set(names) <= set(truth))):
        raise ModelError(f"Name two different axes or one, and any truth as a dict for {names}.")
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
        widths = table.get(f"{dim}_width", 1)
        height = height.max(dim) if of == "likelihood" else (height * widths).sum(dim)
    values = (height / height.max()).transpose(*list(dict.fromkeys(kept))[::-1]).values
    at = [table[name].values.T for name in names]
    ax = _axes(ax, x, y or f"relative {of}")
    ax.set_title(of)
    coarse = max(values.shape) <= COARSE[len(names)]
    if y is None:
        ax.plot(at[0], values, "o" if coarse else "-", label=f"{of} at {values.size} nodes")
        ax.set_ylim(-0.03, 1 + HEADROOM)
        if coarse:
            ax.vlines(at[0], 0, values, linewidth=0.8)
        if truth:
            ax.axvline(truth[x], color="C3", label="true value")
    else:
        _colour_map(ax, at, values, coarse, f"relative {of}")
        if truth:
            ax.plot(truth[x], truth[y], "P", color="C3", ms=11, mec="w", label="true values")
    if table.attrs.get("axes") == "automatic":  # it reaches far into the tails
        for name, limit in zip(names, ("xlim", "ylim"), strict=False):
            if name not in table.dims or table[name].dtype.kind == "f":
                nodes, mass = table[name].broadcast_like(table.posterior), table.posterior
                span = np.quantile(nodes, [5e-4, 1 - 5e-4], weights=mass, method="inverted_cdf")
                ax.set(**{limit: tuple(span)})
    return _legend(ax) if truth or y is None else ax


def _colour_map(ax: Axes, at: list[Array], values: Array, coarse: bool, label: str) -> None:
    """Values from 0 to 1 over two axes, or over the nodes of a curved grid, with their key."""
    straight = at[0].ndim == 1
    if coarse:
        xs, ys = np.meshgrid(*at) if straight else at
        colours: Any = ax.scatter(xs, ys, c=values, s=800 / max(values.shape), vmin=0, vmax=1)
    else:
        shading: Any = "nearest" if straight else "gouraud"
        colours = ax.pcolormesh(*at, values, shading=shading, vmin=0, vmax=1, rasterized=True)
    bar = ax.figure.colorbar(colours, ax=ax, label=label)
    if not coarse and np.ptp(values) > 1e-6 and min(values.shape) > 1:
        levels = [0.01, 0.1, 0.3, 0.6, 0.9]
        bar.add_lines(ax.contour(*at, values, levels, colors="w", linewidths=0.7))


def _axes(ax: Axes | None, x: str, y: str) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1]
    ax.set_xlabel(x, **_TEXT)
    ax.set_ylabel(y, **_TEXT)
    return ax


def _legend(ax: Axes, **options: Any) -> Axes:
    for text in ax.legend(**options).get_texts():
        text.set(**_TEXT)
    return ax


def _require_univariate(role: str, dist: Any, whole: bool) -> None:
    usable = isinstance(dist, Distribution) and dist.proper and not dist.shape
    if not usable or dist.support.discrete != whole:
        kind = (
            "whole number, such as ppl.Poisson(3)"
            if whole
            else "real number, such as ppl.Normal(0, 1)"
        )
        raise ModelError(f"{role} must be the distribution of one {kind}, not {dist!r:.80}.")


def _group(trace: DataTree, group: str) -> Any:
    if "posterior" not in getattr(trace, "children", ()):
        raise ModelError(f"A picture needs a trace from ppl.sample, not a {type(trace).__name__}.")
    if group not in trace.children:
        sampler = {"grid": "the sampler 'grid'", "rejected": "'rejection' and keep_rejected=True"}
        how = sampler.get(group, "'mh' and keep_rejected=True")
        raise ModelError(f"The trace has no {group} group. Sample with {how}.")
    return trace[group].dataset


def _split(table: Any, name: str) -> tuple[str, str]:
    """A variable's name, and what follows the bracket that opens a position in it."""
    return (name, "") if name in table or "[" not in str(name) else name.rpartition("[")[::2]


def _values(trace: DataTree, group: str, name: str) -> Array:
    """One number for each draw."""
    table = _group(trace, group)
    base, rest = _split(table, name)
    if base not in table.data_vars:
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


def _history(trace: DataTree, group: str, name: str, chain: int, draws: int) -> Array:
    values = _values(trace, group, name)
    require_count("draws", draws, 1)
    if chain not in range(-len(values), len(values)):
        raise ModelError(f"chain must be from 0 to {len(values) - 1}, not {chain!r}.")
    if "warmup_posterior" in trace.children:
        values = np.hstack([_values(trace, f"warmup_{group}", name), values])
    return np.asarray(values[chain, :draws])


def _edges(values: Array, bins: int) -> Array:
    """Bins that leave out the farthest values, which would squeeze the rest."""
    require_count("bins", bins, 1)
    low, high = np.nanquantile(values, [0.001, 0.999])
    if values.dtype.kind == "i":
        step = np.ceil((high - low + 1) / bins)
        return np.arange(np.floor(low) - 0.5, high + step + 0.5, step)
    return np.histogram_bin_edges(values, bins, (low, high))
