"""What a NUTS chain knows, as named views of one flat array, which is what a run saves."""

from typing import Any, NamedTuple

import numpy as np

import ppl
from ppl.graph import Array
from ppl.native import lanes
from ppl_samplers.nuts.integrator import System, row_size
from ppl_samplers.nuts.metric import Metric
from ppl_samplers.nuts.tree import SCRATCH, row_count
from ppl_samplers.nuts.vectors import padded
from ppl_samplers.nuts.warp import WARP

TARGET_ACCEPT = 0.85  # over the usual 0.8, as the error that is left lies in the slowest directions
FIRST_STEP_SIZE = 0.25  # where the search for one begins
WINDOW_VALUES, FEWEST_IN_WINDOW = 2**22, 100  # 32 MB of draws, unless that is too few to fit
AUTOMATIC, FIXED = -1, -2  # values of `wanted_rank` that are not ranks

STATS = {
    "n_steps": int,
    "n_refined": int,
    "diverging": bool,
    "reached_max_treedepth": bool,
    "tree_depth": int,
    "metric_rank": int,
    "step_size": float,
    "acceptance_rate": float,
    "lp": float,
    "energy": float,
}
_FIELDS = (
    *STATS,  # of the latest transition
    "tune",
    "target_accept",
    "max_treedepth",
    "wanted_rank",
    "most_rank",
    "learn_step_size",
    "gradient_cost",
    "warp_count",
    "iteration",  # warm-up draws so far
    "first_held",  # the first of them that a fit may use
    "last_fit",
    "next_fit",
    "gradients",  # that warm-up has used
    "unreported_gradients",  # used between transitions, to add to the next one's n_steps
    "mean_log_step_size",
    "curvature",  # of the normal law that steps follow exactly: 1, or 0 for the plain leapfrog
)
HEADER = np.dtype((np.record, [(name, float) for name in _FIELDS]))
_FIELD_COUNT, _WARP_SIZE = len(_FIELDS), WARP.itemsize // 8
_METRIC_VECTORS = 4  # origin, scale, stretch and scratch


class State(NamedTuple):
    """In the array's order. Only the header and the metric outlast warm-up."""

    header: Array  # one record, as Numba cannot return a bare one in a tuple
    metric: Metric  # with room for the most directions and warps
    points: Array  # the tree's rows
    draws: Array  # a ring of the latest warm-up draws
    gradients: Array  # and of theirs


@ppl.jit(allocate=False, inner=True)
def _rows(flat: Array, count: int, width: int) -> tuple[Array, Array]:
    """The first rows of a flat array, and the rest of it."""
    return flat[: count * width].reshape((count, width)), flat[count * width :]


@ppl.jit(allocate=False, inner=True)
def unpack(flat: Array, dim: int) -> State:
    header, width = flat[:_FIELD_COUNT].view(HEADER), padded(dim)
    vectors, rest = _rows(flat[padded(_FIELD_COUNT) :], _METRIC_VECTORS, width)
    warps, rest = rest[: _WARP_SIZE * width].view(WARP), rest[_WARP_SIZE * width :]
    directions, rest = _rows(rest, int(header[0].most_rank), width)
    points, rest = _rows(rest, row_count(header[0].max_treedepth), row_size(width))
    draws, rest = _rows(rest, rest.size // (2 * dim), dim)
    gradients, rest = _rows(rest, len(draws), dim)
    metric = Metric(vectors[0], vectors[1], vectors[2], directions, warps, vectors[3])
    return State(header, metric, points, draws, gradients)


@ppl.jit(allocate=False, inner=True)
def system_of(target: ppl.Target, state: State) -> System:
    """The Hamiltonian under the metric as it now stands."""
    header, (origin, scale, stretch, directions, warps, scratch) = state.header[0], state.metric
    directions, warps = directions[: int(header.metric_rank)], warps[: int(header.warp_count)]
    metric = Metric(origin, scale, stretch, directions, warps, scratch)
    return System(target, metric, state.header, state.points[SCRATCH])


def lasting_size(dim: int, rank: float) -> int:
    """How much of the array decides the future once warm-up is over."""
    return padded(_FIELD_COUNT) + padded(dim) * (_METRIC_VECTORS + _WARP_SIZE + int(rank))


def _allocate(dim: int, beginning: Array, window: int) -> Array:
    """A state that begins with these numbers, on a cache line."""
    header = beginning[:_FIELD_COUNT].view(HEADER)[0]
    points = row_count(header.max_treedepth) * row_size(padded(dim))
    size = lasting_size(dim, header.most_rank) + points + 2 * window * dim
    block = np.zeros(size + lanes.LANES)
    flat = block[-block.ctypes.data // 8 % lanes.LANES :][:size]
    flat[: beginning.size] = beginning
    return flat


def _window(dim: int, tune: int) -> int:
    return min(tune // 2 + 2, max(FEWEST_IN_WINDOW, WINDOW_VALUES // dim))


def resumed(saved: Array, dim: int, tune: int) -> Array:
    """A whole state from its lasting part. With `tune`, its warm-up goes on for that many more."""
    header = saved[:_FIELD_COUNT].view(HEADER)[0]
    if saved.size != lasting_size(dim, header.metric_rank):
        raise ppl.ModelError("This NUTS state is from another version of ppl. Start a new run.")
    header.most_rank = max(header.metric_rank, min(dim, _window(dim, tune)))
    header.first_held = header.last_fit = header.iteration
    header.tune, header.next_fit = header.iteration + tune, header.iteration + tune // 4
    return _allocate(dim, saved, _window(dim, tune))


def new_state(
    target: ppl.Target,
    tune: int,
    metric: Any = "auto",
    target_accept: float | None = None,
    max_treedepth: int = 10,
    step_size: float | None = None,
    widths: Array | float = 1.0,
    most_rank: int | None = None,
) -> Array:
    """A chain's state before its first transition. `widths` is the first guess at the scales."""
    if target_accept is not None and not 0 < target_accept < 1:
        raise ppl.ModelError(f"target_accept must be between 0 and 1, not {target_accept}.")
    if not isinstance(max_treedepth, int | np.integer) or not 1 <= max_treedepth <= 30:
        raise ppl.ModelError(
            f"max_treedepth must be a whole number from 1 to 30, not {max_treedepth}."
        )
    if step_size is not None and not 0 < step_size < np.inf:
        raise ppl.ModelError(f"step_size must be positive, not {step_size}.")
    dim = target.dim
    wanted_rank, scale, stretch, directions = _first_metric(metric, dim, widths)
    window = _window(dim, tune)
    fields = {
        "metric_rank": len(directions),
        "step_size": step_size or FIRST_STEP_SIZE,
        "tune": tune,
        "target_accept": target_accept or TARGET_ACCEPT,
        "max_treedepth": max_treedepth,
        "wanted_rank": wanted_rank,
        "most_rank": len(directions) or min(dim, most_rank or window),
        "learn_step_size": step_size is None,
        "gradient_cost": target.cost,
    }
    flat = _allocate(dim, np.array([fields.get(name, 0) for name in _FIELDS], float), window)
    first = unpack(flat, dim).metric
    first.scale[:dim], first.stretch[: len(stretch)] = scale, stretch
    first.directions[: len(directions), :dim] = directions
    return flat


def _first_metric(metric: Any, dim: int, widths: Any) -> tuple[int, Any, Array, Array]:
    """The rank to learn, and the first scale, stretch and directions."""
    diagonal = np.zeros(0), np.zeros((0, dim))
    names = {"auto": AUTOMATIC, "diagonal": 0, "dense": dim}
    if isinstance(metric, str) and metric in names:
        return names[metric], widths, *diagonal
    if isinstance(metric, int | np.integer) and not isinstance(metric, bool) and metric >= 0:
        return int(metric), widths, *diagonal
    if np.shape(metric) == (dim,) and np.all(np.asarray(metric) > 0):
        return FIXED, np.sqrt(metric), *diagonal
    if np.shape(metric) == (dim, dim) and np.all(np.diag(metric) > 0):
        scale = np.sqrt(np.diag(metric))
        correlation = np.asarray(metric) / np.outer(scale, scale)
        variances, directions = np.linalg.eigh(correlation)
        if variances[0] > 0 and np.allclose(correlation, correlation.T):
            return FIXED, scale, np.sqrt(variances) - 1, directions.T
    raise ppl.ModelError(
        "metric must be 'auto', 'diagonal', 'dense', a rank, or the variances or positive definite "
        f"covariance of the {dim} unconstrained values, not {metric!r}."
    )
