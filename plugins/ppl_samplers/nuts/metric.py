"""A diagonal plus low-rank metric, from draws and their gradients.

Both parts minimise the Fisher divergence from a standard normal (Seyboldt, Carlson and Carpenter,
arXiv:2603.18845). The rank is the one with the least predicted cost on draws held out of the fit.
"""

import math

import numpy as np
from numba import types

import ppl
from ppl.graph import Array
from ppl_samplers.nuts import state as s
from ppl_samplers.nuts.lanes import compact, copy

# The routines behind Numba's `dot` and `eigh`, whose wrappers are slow to compile.
_CHAR, _SIZE, _DATA = types.char, types.intp, types.CPointer(types.float64)
_GEMM = [_CHAR] * 3 + [_SIZE] * 3 + [_DATA, _DATA, _SIZE, _DATA, _SIZE, _DATA, _DATA, _SIZE]
_gemm = types.ExternalFunction("numba_xxgemm", types.intc(*_GEMM))
_syevd = types.ExternalFunction("numba_ez_xxxevd", types.intc(*_GEMM[:4], _DATA, _SIZE, _DATA))
_D, _T, _N, _V, _L = b"dtnVL"
_ONE, _ZERO = np.ones(1), np.zeros(1)


@ppl.jit(inner=True)
def _product(a: Array, b: Array, flip: bool) -> Array:
    """a b, or with `flip`, a b'."""
    (m, k), width, one, zero = a.shape, b.shape[1], _ONE.ctypes, _ZERO.ctypes
    n, form = (len(b), _T) if flip else (width, _N)
    c = np.empty((m, n))
    if c.size:
        _gemm(_D, form, _N, n, m, k, one, b.ctypes, width, a.ctypes, k, zero, c.ctypes, n)
    return c


@ppl.jit(inner=True)
def _principal(a: Array, power: float) -> tuple[Array, Array]:
    """The eigenvalues of a a', and its eigenvectors as rows, each times its value to a power."""
    values, vectors = np.empty(len(a)), _product(a, a, True)
    if _syevd(_D, _V, _L, len(a), vectors.ctypes, len(a), values.ctypes):
        raise np.linalg.LinAlgError("The metric's eigenvalues did not converge.")
    for j in range(values.size):
        factor = max(values[j], 1e-14 * values[-1], 1e-100) ** power
        for i in range(values.size):
            vectors[j, i] *= factor
    return values, vectors


@ppl.jit(inline=True)
def _subspace(draws: Array, gradients: Array, least: float) -> Array:
    """Orthonormal rows that span the directions in which the diagonal metric is wrong.

    Where it is right, the gradient is minus the draw, so their sum shows these with little noise.
    """
    residuals = np.empty(draws.shape)
    for t in range(draws.shape[0]):
        for i in range(draws.shape[1]):
            residuals[t, i] = draws[t, i] + gradients[t, i]
    values, weights = _principal(residuals, -0.5)
    start = 0
    while start < values.size and values[start] <= max(least * values.size, 1e-11 * values[-1]):
        start += 1
    return _product(weights[start:], residuals, False)


@ppl.jit(inline=True)
def _directions(draws: Array, gradients: Array, least: float) -> Array:
    """The eigenvectors, as rows, of the matrix M for which M cov(gradients) M = cov(draws)."""
    count, dim = draws.shape
    if count > dim + 1:
        basis = np.zeros((dim, dim))
        for i in range(dim):
            basis[i, i] = 1.0
    else:
        basis = _subspace(draws, gradients, least)
    if len(basis) < 2:
        return basis
    # With cov(gradients) = G'G, and H the inverse of G', M = H' sqrt(G cov(draws) G') H.
    values, root = _principal(_product(basis, gradients, True), 0.5)
    inverse = np.empty(root.shape)
    for j in range(len(root)):
        for i in range(len(root)):
            inverse[i, j] = root[j, i] / max(values[j], 1e-14 * values[-1], 1e-100)
    _, middle = _principal(_product(root, _product(draws, basis, True), True), 0.25)
    _, rotation = _principal(_product(inverse, middle, True), 0.0)
    return _product(rotation, basis, False)


@ppl.jit(inner=True)
def _widths(directions: Array, draws: Array, gradients: Array) -> Array:
    """The best variance along each direction, and last, for all other directions together."""
    compact()
    along, against = _product(directions, draws, True), _product(directions, gradients, True)
    widths = np.empty(len(directions) + 1)
    widths[-1] = 1.0
    spread_left = slope_left = 0.0
    for t in range(draws.shape[0]):
        for i in range(draws.shape[1]):
            spread_left += draws[t, i] ** 2
            slope_left += gradients[t, i] ** 2
    noise = 1e-11 * (spread_left + slope_left)
    for j in range(len(directions)):
        spread = slope = 1e-100
        for t in range(draws.shape[0]):
            spread += along[j, t] ** 2
            slope += against[j, t] ** 2
        widths[j] = math.sqrt(spread / slope)
        spread_left, slope_left = spread_left - spread, slope_left - slope
    if len(directions) < draws.shape[1] and min(spread_left, slope_left) > noise:
        widths[-1] = math.sqrt(spread_left / slope_left)
    return widths


@ppl.jit(allocate=False, inner=True)
def _cost(widths: Array, dim: int, work: float) -> float:
    """Work for an independent draw: the distance to travel over the step size, times a step's."""
    widest, stiffness = 1.0, dim - widths.size + 0.0
    for width in widths:
        widest, stiffness = max(widest, width), stiffness + 1 / width**2
    return math.sqrt(widest * math.sqrt(stiffness)) * work


@ppl.jit(inner=True)
def fit(state: Array, rows: Array, draws: Array, gradients: Array) -> None:
    """Set the metric. The draws and gradients, oldest first, are centred and scaled in place."""
    compact()
    count, dim = draws.shape
    moments = np.zeros((4, dim))
    for t in range(count):
        for i in range(dim):
            moments[0, i] += draws[t, i] - draws[0, i]
            moments[1, i] += gradients[t, i] - gradients[0, i]
    for t in range(count - 1, -1, -1):
        for i in range(dim):
            draws[t, i] -= draws[0, i] + moments[0, i] / count
            gradients[t, i] -= gradients[0, i] + moments[1, i] / count
            moments[2, i] += draws[t, i] ** 2
            moments[3, i] += gradients[t, i] ** 2
    total = misfit = 0.0
    for i in range(dim):
        ratio = moments[2, i] / moments[3, i]
        if 1e-200 < ratio < 1e200:
            rows[s.SCALE, i] = math.sqrt(math.sqrt(ratio))
        total += moments[2, i] / rows[s.SCALE, i] ** 2 + moments[3, i] * rows[s.SCALE, i] ** 2
    for t in range(count):
        for i in range(dim):
            draws[t, i] /= rows[s.SCALE, i]
            gradients[t, i] *= rows[s.SCALE, i]
            misfit += (draws[t, i] + gradients[t, i]) ** 2 / count
    state[s.RANK], wanted = 0, state[s.WANTED_RANK]
    if wanted == 0 or dim == 1 or count < 5 or not 0 < total < 1e100:
        return

    step_work, held = state[s.COST] + 12 * dim + 300, count // 4
    used = count - held
    if wanted == s.AUTOMATIC:  # spend no more on linear algebra than a share of the sampling so far
        work = state[s.LEAPFROGS] * step_work
        if state[s.NEXT_FIT] >= 0 and misfit * work < 4e5 * min(count, dim):
            return  # the diagonal is so nearly right that directions can wait for a later fit
        while used > 24 and used * min(used, dim) * (dim + 40 * min(used, dim)) > work:
            used = used * 7 // 8
    least = 0.3 if wanted == s.AUTOMATIC else 0.0
    first = count - held - used
    directions = _directions(draws[first:][:used], gradients[first:][:used], least)
    fitted = _widths(directions, draws[first:][:used], gradients[first:][:used])
    tested = _widths(directions, draws[count - held :], gradients[count - held :])
    final = _widths(directions, draws, gradients)

    # Add the directions in order of how much each helps on the held-out draws.
    size = len(directions)
    widths, gains = np.empty(size), np.empty(size)
    for j in range(size):
        widths[j], fitted[j] = tested[j] / tested[-1], fitted[j] / fitted[-1]
        gains[j] = abs(math.log(widths[j])) - abs(math.log(widths[j] / fitted[j]))
    lowest = _cost(widths, dim, step_work)
    for rank in range(1, size + 1):
        best = 0
        for j in range(size):
            best = j if gains[j] > gains[best] else best
        widths[best], gains[best] = widths[best] / fitted[best], -math.inf
        copy(directions[best], rows[s.DIRECTIONS + rank - 1])
        rows[s.STRETCH, rank - 1] = math.sqrt(final[best] / final[-1]) - 1
        cost = _cost(widths, dim, step_work + 60 + rank * (2 * dim + 30))
        cost *= 1.002**rank  # so that noise in the estimates adds no direction
        if cost < lowest if wanted == s.AUTOMATIC else rank <= wanted:
            lowest, state[s.RANK] = cost, rank
