"""Everything that a NUTS chain knows, in one flat array.

A header of numbers comes first. Rows as long as the padded point follow: the metric, the rows that
the tree works in, and the recent warm-up draws with their gradients. Only the header and the
metric outlast warm-up.
"""

from typing import Any

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.nuts.lanes import LANES

# The header starts with the latest transition's statistics.
STATS = {
    "diverging": bool,
    "reached_max_treedepth": bool,
    "n_steps": int,
    "tree_depth": int,
    "metric_rank": int,
    "step_size": float,
    "acceptance_rate": float,
    "lp": float,
    "energy": float,
}
DIVERGED, SATURATED, STEPS, DEPTH, RANK, STEP, ACCEPT, LOGP, ENERGY = range(9)
# Settings.
TUNE, TARGET_ACCEPT, MAX_DEPTH, WANTED_RANK, LEARN_STEP, LEARN_CENTRING = range(9, 15)
# Sizes: a gradient's cost, a natural point, the first rows of the tree and window, its length.
COST, NATURAL_SIZE, WORK, WINDOW, CAPACITY = range(15, 20)
# Warm-up draws so far, the first that still counts, when to fit next, and the work done.
COUNT, FIRST, NEXT_FIT, SINCE_FIT, LEAPFROGS = range(20, 25)
# For the step size: its average, its search, and the largest posterior sd of a prior's log scale.
LOG_STEP_SUM, WEIGHT_SUM, SEARCHES, FACTOR, SCALE_RANGE = range(25, 30)
EXTRA = 30  # gradients that warm-up used outside the tree, to add to the next draw's n_steps
DIVERGENCES = 31  # in the settled part of warm-up
WARPS = 32  # how many coordinates are warped
USUAL_DEPTH = 33  # the mean depth of trees since the last fit
HEADER = 40

# The metric's rows: x = scale * (1 + sum of stretch[j] u[j] u[j]') y, for a whitened y.
# The next four have a column for each warp. LENGTHS is scratch.
SCALE, STRETCH, SLOT, OFFSET, WIDTH, BEND, LENGTHS, DIRECTIONS = range(8)

AUTOMATIC, FROZEN = -1, -2  # values of WANTED_RANK that are not ranks
TREE_ROWS = 23  # and four more for each level


def new_state(
    target: ppl.Target,
    tune: int,
    metric: Any = "auto",
    target_accept: float | None = None,
    max_treedepth: int = 10,
    step_size: float | None = None,
) -> Array:
    """A chain's state before its first transition."""
    if target_accept is not None and not 0 < target_accept < 1:
        raise ppl.ModelError(f"target_accept must be between 0 and 1, not {target_accept}.")
    if not isinstance(max_treedepth, int | np.integer) or not 1 <= max_treedepth <= 30:
        raise ppl.ModelError(
            f"max_treedepth must be a whole number from 1 to 30, not {max_treedepth}."
        )
    if step_size is not None and not 0 < step_size < np.inf:
        raise ppl.ModelError(f"step_size must be positive, not {step_size}.")
    dim = target.dim
    wanted, given = _metric(metric, dim)
    capacity = min(tune // 2 + 2, max(100, 2**22 // dim))
    work = DIRECTIONS + max(len(given) - DIRECTIONS, min(dim, capacity))
    window = work + TREE_ROWS + 4 * (max_treedepth + 1)
    state = _aligned(HEADER + padded(dim) * (window + 2 * capacity))
    state[[TUNE, MAX_DEPTH, WANTED_RANK]] = tune, max_treedepth, wanted
    state[TARGET_ACCEPT] = target_accept or 0  # 0 leaves it to warm-up
    state[[WORK, WINDOW, CAPACITY, COST]] = work, window, capacity, target.cost
    state[[STEP, LEARN_STEP, RANK]] = step_size or 0.25, step_size is None, len(given) - DIRECTIONS
    state[NATURAL_SIZE] = target.natural_size
    state[HEADER:].reshape(-1, padded(dim))[: len(given), :dim] = given
    return state


def lasting(state: Array, dim: int) -> Array:
    """The part that decides the future once warm-up is over."""
    return state[: HEADER + padded(dim) * (DIRECTIONS + int(state[RANK]))]


def resumed(saved: Array, dim: int) -> Array:
    """The lasting part, followed by new rows for the tree."""
    if saved.size != HEADER + padded(dim) * (DIRECTIONS + saved[RANK]):
        raise ppl.ModelError("This NUTS state is from another version of ppl. Start a new run.")
    state = _aligned(saved.size + padded(dim) * (TREE_ROWS + 4 * int(saved[MAX_DEPTH] + 1)))
    state[: saved.size] = saved
    state[WORK] = DIRECTIONS + state[RANK]
    return state


@ppl.jit(allocate=False, inner=True)
def padded(dim: int) -> int:
    return -(-dim // LANES) * LANES


def _aligned(size: int) -> Array:
    block = np.zeros(size + LANES)
    return block[-block.ctypes.data // 8 % LANES :][:size]


def _metric(metric: Any, dim: int) -> tuple[int, Array]:
    """The rank to learn, and the metric's first rows."""
    identity = np.zeros((DIRECTIONS, dim))
    identity[SCALE] = 1
    names = {"auto": AUTOMATIC, "diagonal": 0, "dense": dim}
    if isinstance(metric, str) and metric in names:
        return names[metric], identity
    if isinstance(metric, int | np.integer) and not isinstance(metric, bool) and metric >= 0:
        return int(metric), identity
    if np.shape(metric) == (dim,) and np.all(np.asarray(metric) > 0):
        return FROZEN, identity * np.sqrt(metric)
    if np.shape(metric) == (dim, dim) and np.all(np.diag(metric) > 0):
        scale = np.sqrt(np.diag(metric))
        correlation = np.asarray(metric) / np.outer(scale, scale)
        variances, directions = np.linalg.eigh(correlation)
        if variances[0] > 0 and np.allclose(correlation, correlation.T):
            identity[SCALE], identity[STRETCH] = scale, np.sqrt(variances) - 1
            return FROZEN, np.vstack([identity, directions.T])
    raise ppl.ModelError(
        "metric must be 'auto', 'diagonal', 'dense', a rank, or the variances or positive definite "
        f"covariance of the {dim} unconstrained values, not {metric!r}."
    )
