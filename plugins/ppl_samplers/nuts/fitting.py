"""Fit the metric to draws and their gradients.

Its diagonal and its directions both minimise the Fisher divergence from a standard normal
(Seyboldt, Carlson and Carpenter, arXiv:2603.18845). The rank is the one with the least predicted
cost on draws held out of the fit.
"""

import math
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array
from ppl.native import blas, lanes
from ppl_samplers.nuts.metric import Metric
from ppl_samplers.nuts.state import AUTOMATIC

TINY, ROUNDING = 1e-100, 1e-11  # a floor for sums of squares; the share of one that is only error
FEWEST_DRAWS = 5  # one is held out, and a direction needs a few
HELD_OUT = 0.25  # the share of draws that judge the directions: a variance needs far fewer
LEAST_RESIDUAL = 0.3  # a direction in which the diagonal is less wrong than this cannot pay
ALWAYS_AFFORDABLE = 24  # draws whose linear algebra takes only microseconds


@ppl.jit(inner=True)
def fit_scale(scale: Array, draws: Array, gradients: Array) -> bool:
    """Set scale^2 = sd(draws) / sd(gradients), then centre and scale both in place.

    Returns whether the draws vary enough to say anything.
    """
    lanes.compact()
    count, dim = draws.shape
    sums = np.zeros((4, dim))
    draw_sum, gradient_sum, draw_squares, gradient_squares = sums[0], sums[1], sums[2], sums[3]
    for t in range(count):  # from the first row, so that equal rows leave exact zeros
        for i in range(dim):
            draw_sum[i] += draws[t, i] - draws[0, i]
            gradient_sum[i] += gradients[t, i] - gradients[0, i]
    for t in range(count - 1, -1, -1):
        for i in range(dim):
            draws[t, i] -= draws[0, i] + draw_sum[i] / count
            gradients[t, i] -= gradients[0, i] + gradient_sum[i] / count
            draw_squares[i] += draws[t, i] ** 2
            gradient_squares[i] += gradients[t, i] ** 2
    squares = 0.0
    for i in range(dim):
        ratio = draw_squares[i] / gradient_squares[i]
        if TINY**2 < ratio < TINY**-2:
            scale[i] = math.sqrt(math.sqrt(ratio))
        squares += draw_squares[i] / scale[i] ** 2 + gradient_squares[i] * scale[i] ** 2
    for t in range(count):
        for i in range(dim):
            draws[t, i] /= scale[i]
            gradients[t, i] *= scale[i]
    return 0 < squares < 1 / TINY


@ppl.jit(allocate=False, inner=True)
def _floored(values: Array, j: int) -> float:
    return float(max(values[j], 1e-14 * values[-1], TINY))


@ppl.jit(inner=True)
def _principal(a: Array, power: float) -> tuple[Array, Array]:
    """The eigenvalues of a a', and its eigenvectors as rows, each times its value to a power."""
    values, vectors = np.empty(len(a)), blas.product(a, a, True)
    if blas.eigh_in_place(vectors, values):
        raise np.linalg.LinAlgError("The metric's eigenvalues did not converge.")
    for j in range(values.size):
        factor = _floored(values, j) ** power
        for i in range(values.size):
            vectors[j, i] *= factor
    return values, vectors


@ppl.jit(inline=True)
def _subspace(draws: Array, gradients: Array, least: float) -> Array:
    """Orthonormal rows that span the directions in which the diagonal metric is wrong.

    Where it is right, the gradient is minus the draw, so their sum shows these with little noise.
    """
    count, dim = draws.shape
    if count > dim + 1:
        identity = np.zeros((dim, dim))
        for i in range(dim):
            identity[i, i] = 1.0
        return identity
    residuals = np.empty(draws.shape)
    for t in range(count):
        for i in range(dim):
            residuals[t, i] = draws[t, i] + gradients[t, i]
    values, weights = _principal(residuals, -0.5)
    start = 0
    while start < count and values[start] <= max(least * count, ROUNDING * values[-1]):
        start += 1
    return blas.product(weights[start:], residuals, False)


@ppl.jit(inline=True)
def _directions(draws: Array, gradients: Array, least: float) -> Array:
    """The eigenvectors, as rows, of the matrix M for which M cov(gradients) M = cov(draws)."""
    basis = _subspace(draws, gradients, least)
    if len(basis) < 2:
        return basis
    # With cov(gradients) = G'G, and H the inverse of G', M = H' sqrt(G cov(draws) G') H.
    values, root = _principal(blas.product(basis, gradients, True), 0.5)
    inverse = np.empty(root.shape)
    for j in range(len(root)):
        for i in range(len(root)):
            inverse[i, j] = root[j, i] / _floored(values, j)
    _, middle = _principal(blas.product(root, blas.product(draws, basis, True), True), 0.25)
    _, rotation = _principal(blas.product(inverse, middle, True), 0.0)
    return blas.product(rotation, basis, False)


@ppl.jit(inner=True)
def _variances(directions: Array, draws: Array, gradients: Array) -> Array:
    """The best variance along each direction, in units of that for all other directions."""
    lanes.compact()
    along, against = (
        blas.product(directions, draws, True),
        blas.product(directions, gradients, True),
    )
    draws_left = gradients_left = 0.0  # sums of squares, outside the directions
    for t in range(draws.shape[0]):
        for i in range(draws.shape[1]):
            draws_left += draws[t, i] ** 2
            gradients_left += gradients[t, i] ** 2
    variances, noise = np.empty(len(directions)), ROUNDING * (draws_left + gradients_left)
    for j in range(len(directions)):
        draw_squares = gradient_squares = TINY
        for t in range(draws.shape[0]):
            draw_squares += along[j, t] ** 2
            gradient_squares += against[j, t] ** 2
        variances[j] = math.sqrt(draw_squares / gradient_squares)
        draws_left, gradients_left = draws_left - draw_squares, gradients_left - gradient_squares
    if len(directions) < draws.shape[1] and min(draws_left, gradients_left) > noise:
        for j in range(len(directions)):
            variances[j] /= math.sqrt(draws_left / gradients_left)
    return variances


@ppl.jit(allocate=False, inner=True)
def _step_cost(header: Any, dim: int, rank: int) -> float:
    """Operations in a leapfrog step, as timed: the gradient, the tree and the directions."""
    return float(header.gradient_cost + 12 * dim + 300 + 60 * (rank > 0) + rank * (2 * dim + 30))


@ppl.jit(allocate=False, inner=True)
def _steps_needed(variances: Array, dim: int) -> float:
    """Steps for an independent draw, up to a factor: the distance to go over the step size."""
    widest, stiffness = 1.0, float(dim - variances.size)
    for variance in variances:
        widest, stiffness = max(widest, variance), stiffness + 1 / variance**2
    return math.sqrt(widest * math.sqrt(stiffness))


@ppl.jit(allocate=False, inner=True)
def _fit_cost(count: int, dim: int) -> float:
    """Operations to find directions from `count` draws: products, and then eigenvectors."""
    order = min(count, dim)
    return float(count * order * (dim + 40 * order))


@ppl.jit(inner=True)
def fit_directions(header: Any, metric: Metric, draws: Array, gradients: Array) -> int:
    """Set the directions from what `fit_scale` left, oldest first. Returns their number."""
    lanes.compact()
    (count, dim), automatic = draws.shape, header.wanted_rank == AUTOMATIC
    if header.wanted_rank == 0 or dim == 1 or count < FEWEST_DRAWS:
        return 0
    used = split = count - int(HELD_OUT * count)
    if automatic:  # spend no more on linear algebra than on the sampling so far
        budget = header.gradients * _step_cost(header, dim, 0)
        while used > ALWAYS_AFFORDABLE and _fit_cost(used, dim) > budget:
            used -= 1
    seen = draws[split - used : split], gradients[split - used : split]
    directions = _directions(seen[0], seen[1], LEAST_RESIDUAL if automatic else 0.0)
    fitted = _variances(directions, seen[0], seen[1])
    tested = _variances(directions, draws[split:], gradients[split:])
    final = _variances(directions, draws, gradients)

    # Add the directions in order of how much each helps on the held-out draws.
    gains, best_rank = np.empty(len(directions)), 0
    for j in range(gains.size):
        gains[j] = abs(math.log(tested[j])) - abs(math.log(tested[j] / fitted[j]))
    lowest = _steps_needed(tested, dim) * _step_cost(header, dim, 0)
    for rank in range(1, min(gains.size, len(metric.directions)) + 1):
        best = 0
        for j in range(gains.size):
            best = j if gains[j] > gains[best] else best
        tested[best], gains[best] = tested[best] / fitted[best], -math.inf
        lanes.copy(directions[best], metric.directions[rank - 1])
        metric.stretch[rank - 1] = math.sqrt(final[best]) - 1
        cost = _steps_needed(tested, dim) * _step_cost(header, dim, rank)
        if cost < lowest if automatic else rank <= header.wanted_rank:
            lowest, best_rank = cost, rank
    return best_rank
