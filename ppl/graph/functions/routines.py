"""Native code for the operations in `linalg` and `spectral`. Importing this module loads Numba.

Each routine works on a stack of C-ordered matrices, which LAPACK sees transposed. Its sizes are
the stack's length, its dimensions and flags, and the addresses of the LAPACK functions it calls.
"""

import math
from typing import Any

from numba import carray, types

from ppl.caching import c_function, jit
from ppl.native.jitted.blas import address_of as address_of
from ppl.native.jitted.blas import fortran

N, T, U, V, LEFT, RIGHT, LOWER = map(ord, "NTUVLRL")
TAYLOR = tuple(1 / math.factorial(k) for k in range(17))
TAYLOR_RADIUS = 0.78  # within which those terms of exp are exact to rounding
routine = c_function("void(CPointer(CPointer(float64)), CPointer(int64))")


@jit
def _factor(a: Any, factor: Any, tolerance: float, potrf: int) -> bool:
    n, asymmetric = len(a), False
    for i in range(n):
        for j in range(i + 1):
            factor[i, j] = a[i, j]
            asymmetric |= abs(a[i, j] - a[j, i]) > tolerance * (a[i, i] + a[j, j])
        factor[i, i + 1 :] = 0
    failed = asymmetric or fortran(potrf, (U, n, factor, n, 0)) != 0
    for i in range(n):
        failed |= not factor[i, i] < math.inf
    return not failed


@routine
def cholesky(buffers: Any, sizes: Any) -> None:
    """Lower factors; all NaN for a matrix that is not symmetric and positive definite."""
    count, n, tolerance, potrf = sizes[0], sizes[1], 1 / sizes[2], sizes[3]
    a, result = carray(buffers[0], (count, n, n)), carray(buffers[1], (count, n, n))
    for k in range(count):
        if not _factor(a[k], result[k], tolerance, potrf):
            result[k] = math.nan


@routine
def cholesky_adjoint(buffers: Any, sizes: Any) -> None:
    """The matrix's adjoint, from the factor and its own."""
    shape = sizes[0], sizes[1], sizes[1]
    given, result = carray(buffers[1], shape), carray(buffers[2], shape)
    for k in range(sizes[0]):
        for i in range(sizes[1]):
            for j in range(sizes[1]):
                result[k, i, j] = given[k, i, j] if j <= i else 0.0
        _reverse(carray(buffers[0], shape)[k], result[k], sizes)


@routine
def cholesky_inverse(buffers: Any, sizes: Any) -> None:
    """The inverse of L Lᵀ, given L, which is the gradient of its log determinant."""
    shape = sizes[0], sizes[1], sizes[1]
    factors, result = carray(buffers[0], shape), carray(buffers[1], shape)
    for k in range(sizes[0]):
        for i in range(sizes[1]):
            for j in range(sizes[1]):
                result[k, i, j] = 2 / factors[k, i, i] if j == i else 0.0
        _reverse(factors[k], result[k], sizes)


@jit
def _reverse(factor: Any, adjoint: Any, sizes: Any) -> None:
    """Turn the factor's adjoint into the matrix's, by the blocks of Murray (arXiv:1602.07527).

    Columns j to k of the factor are a triangle D with C below it, and R and B are left of those.
    """
    n, block, gemm, trsm, trmm = sizes[1], sizes[2], sizes[3], sizes[4], sizes[5]
    x, bar = factor.reshape(-1), adjoint.reshape(-1)
    for k in range(n, 0, -block):
        j = max(k - block, 0)
        size, below, r, b, c, d = k - j, n - k, j * n, k * n, k * n + j, j * n + j
        fortran(trsm, (LEFT, U, N, N, size, below, 1.0, x[d:], n, bar[c:], n))
        fortran(gemm, (N, N, j, below, size, -1.0, x[r:], n, bar[c:], n, 1.0, bar[b:], n))
        fortran(gemm, (N, T, k, size, below, -1.0, x[b:], n, bar[c:], n, 1.0, bar[r:], n))
        fortran(trmm, (RIGHT, U, T, N, size, size, 1.0, x[d:], n, bar[d:], n))
        _mirror(adjoint, j, k, 1.0)
        fortran(trsm, (LEFT, U, N, N, size, size, 1.0, x[d:], n, bar[d:], n))
        fortran(trsm, (RIGHT, U, T, N, size, size, 1.0, x[d:], n, bar[d:], n))
        fortran(gemm, (N, N, j, size, size, -1.0, x[r:], n, bar[d:], n, 1.0, bar[r:], n))
    _mirror(adjoint, 0, n, 0.5)


@jit
def _mirror(a: Any, first: int, last: int, factor: float) -> None:
    """Set a block on the diagonal to a multiple of its lower triangle, mirrored."""
    for i in range(first, last):
        for j in range(first, i + 1):
            a[j, i] = a[i, j] = factor * a[i, j]


@jit
def _copy(target: Any, source: Any) -> None:
    for i in range(target.size):
        target.flat[i] = source.flat[i]


@routine
def solve_lower(buffers: Any, sizes: Any) -> None:
    """Each of m rows, multiplied by the inverse of a lower triangle or of its transpose."""
    count, n, m, transposed, trsm = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4]
    factors, result = carray(buffers[0], (count, n, n)), carray(buffers[2], (count, m, n))
    _copy(result, carray(buffers[1], (count, m, n)))
    for k in range(count):
        fortran(trsm, (LEFT, U, N if transposed else T, N, n, m, 1.0, factors[k], n, result[k], n))


@routine
def solve(buffers: Any, sizes: Any) -> None:
    """Each of m rows, multiplied by the inverse of a matrix or of its transpose."""
    count, n, m, transposed = sizes[0], sizes[1], sizes[2], sizes[3]
    getrf, getrs = sizes[4], sizes[5]
    a, result = carray(buffers[0], (count, n, n)), carray(buffers[2], (count, m, n))
    scratch = carray(buffers[3], (n + 1, n))
    lu, pivots = scratch[:n], scratch[n]
    _copy(result, carray(buffers[1], (count, m, n)))
    for k in range(count):
        _copy(lu, a[k])
        if fortran(getrf, (n, n, lu, n, pivots, 0)):
            result[k] = math.nan
        else:
            fortran(getrs, (N if transposed else T, n, m, lu, n, pivots, result[k], n, 0))


@routine
def slogdet(buffers: Any, sizes: Any) -> None:
    """The determinant's sign, and the log of its size."""
    count, n, getrf = sizes[0], sizes[1], sizes[2]
    a, result = carray(buffers[0], (count, n, n)), carray(buffers[1], (count, 2))
    scratch = carray(buffers[2], (n + 1, n))
    lu, pivots = scratch[:n], scratch[n].view(types.int32)
    for k in range(count):
        _copy(lu, a[k])
        sign, size = 0.0 if fortran(getrf, (n, n, lu, n, pivots, 0)) else 1.0, 0.0
        stride = 2 if pivots[1] == 0 else 1  # pivots count from 1, so 0 is half of a 64-bit one
        for i in range(n):
            sign = -sign if (lu[i, i] < 0) != (pivots[stride * i] != i + 1) else sign
            size += math.log(abs(lu[i, i]))
        result[k, 0], result[k, 1] = sign, size


@routine
def product(buffers: Any, sizes: Any) -> None:
    """An m by n product over `inner` terms, of matrices that may each be stored transposed."""
    count, m, n, inner, flip_a, flip_b = sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5]
    a, b = carray(buffers[0], (count, m * inner)), carray(buffers[1], (count, inner * n))
    result = carray(buffers[2], (count, m * n))
    a_form, a_row = (T, m) if flip_a else (N, inner)
    b_form, b_row = (T, inner) if flip_b else (N, n)
    for k in range(count):
        fortran(
            sizes[6],
            (b_form, a_form, n, m, inner, 1.0, b[k], b_row, a[k], a_row, 0.0, result[k], n),
        )


@routine
def eigh(buffers: Any, sizes: Any) -> None:
    """A row of eigenvalues, kept apart if a flag says so, and then a row for each eigenvector."""
    count, n, apart, gap, rounding = sizes[0], sizes[1], sizes[2], 1 / sizes[3], 1 / sizes[4]
    a, result = carray(buffers[0], (count, n, n)), carray(buffers[1], (count, n + 1, n))
    scratch = carray(buffers[2], 2 * n * n + 11 * n + 4)
    counts, work = scratch[: 5 * n + 3], scratch[5 * n + 3 :]
    for k in range(count):
        values, vectors = result[k, 0], result[k, 1:]
        _copy(vectors, a[k])
        arguments = V, LOWER, n, vectors, n, values, work, work.size, counts, counts.size, 0
        if not _norm(vectors) < math.inf or fortran(sizes[5], arguments):
            result[k] = math.nan
        elif apart:
            top = max(abs(values[0]), abs(values[-1]))
            least = rounding * top if top else gap
            for i in range(1, n):
                values[i] = max(values[i], values[i - 1] + gap * abs(values[i - 1]) + least)


@jit
def _norm(a: Any) -> float:
    """The largest sum of sizes in a row; NaN if any entry is."""
    largest = 0.0
    for row in a:
        total = 0.0
        for x in row:
            total += abs(x)
        largest = total if total > largest or total != total else largest
    return largest


@jit
def _times(gemm: int, a: Any, b: Any, result: Any) -> None:
    n = len(a)
    fortran(gemm, (N, N, n, n, n, 1.0, b, n, a, n, 0.0, result, n))


@routine
def expm(buffers: Any, sizes: Any) -> None:
    """Halve the matrix until Taylor's series will do, sum that in powers of A⁴, and square.

    The norms of A³ and A⁴ set the halvings, since that of A can ask for far too many (Al-Mohy and
    Higham, 2009).
    """
    count, n, gemm = sizes[0], sizes[1], sizes[2]
    a, result = carray(buffers[0], (count, n, n)), carray(buffers[1], (count, n, n))
    powers = carray(buffers[2], (5, n, n))  # the first four, and room for a product
    for k in range(count):
        x, spare = result[k], powers[4]
        _copy(powers[0], a[k])
        for p in range(3):
            _times(gemm, powers[p], powers[0], powers[p + 1])
        size = max(_norm(powers[3]) ** (1 / 4), _norm(powers[2]) ** (1 / 3))
        if not size < math.inf:
            x[:] = math.nan
            continue
        halvings = max(math.frexp(size / TAYLOR_RADIUS)[1], 0)
        half = math.ldexp(1.0, -halvings)
        x[:] = 0
        for p in range(12, -1, -4):  # Horner's rule, four terms at a time
            for q in range(4):
                weight = TAYLOR[p + q + 1] * half ** (q + 1)
                for i in range(n):
                    for j in range(n):
                        x[i, j] += weight * powers[q, i, j]
            if p:
                _times(gemm, x, powers[3], spare)
                for i in range(n):
                    for j in range(n):
                        x[i, j] = spare[i, j] * half**4
        for i in range(n):
            x[i, i] += 1
        for _ in range(halvings):
            _times(gemm, x, x, spare)
            _copy(x, spare)
