"""Matrix products and factorisations, of single matrices or of stacks.

A matrix that cannot be factorised gives NaN. Tiny ones are written out as scalar expressions, so
that they join the loops around them. Small ones get loops of their own in `native.matrices`, and
the rest go to LAPACK through `routines`.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ModelError
from ppl.graph import ops
from ppl.graph.arrays import broadcast, positions, reshape, take, total
from ppl.graph.data import Array
from ppl.graph.expr import Expr, Op, Routine, as_expr, common_shape, const, linear_in, make
from ppl.graph.functions.reductions import slices, sum_

FEW_COLUMNS = 12  # X @ b is written out column by column, so that it joins the loop over rows
TINY = 3  # the largest order that is written out
MANY_PRODUCTS = 500  # from this many multiplications a matrix, a product goes to BLAS
BLOCK = 16  # the adjoint of a larger factor goes so many columns at a time, in a sixth of the work
BLAS_COST = 0.6  # of one multiplication in a matrix product
SYMMETRY = 10**6  # mirrored entries must agree to one part in this many of their diagonal entries


def matmul(a: Any, b: Any) -> Expr:
    """`a @ b`."""
    a, b = as_expr(a), as_expr(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ModelError(f"Shapes {a.shape} and {b.shape} do not match in a matrix product.")
    if a.value is not None and b.value is not None:
        return const(a.value @ b.value)
    if b.ndim == 1:
        if a.ndim > 1 and 0 < b.size <= FEW_COLUMNS and a.size >= 32 * b.size:
            columns = map(_number_if_uniform, slices(a, -1))  # as an intercept's is
            return broadcast(reduce(ops.add, map(ops.multiply, columns, b)), a.shape[:-1])
        return total(a * b, [a.ndim - 1])
    if a.ndim == 1:
        return as_expr(sum_(a[:, None] * b, -2))
    return _product(a, b)


def _number_if_uniform(x: Expr) -> Expr:
    return x if x.value is None or (x.value != x.value.flat[0]).any() else const(x.value.flat[0])


def _product(a: Expr, b: Expr, flip_a: bool = False, flip_b: bool = False) -> Expr:
    """The product of two matrices, each transposed first if its flag says so."""
    m, inner = a.shape[-2:][::-1] if flip_a else a.shape[-2:]
    n = b.shape[-2 if flip_b else -1]
    # With an infinity in the data, only the elementwise form keeps unused rows out of the gradient.
    finite = all(x.value is None or np.isfinite(x.value).all() for x in (a, b))
    if m * n * inner >= MANY_PRODUCTS and min(m, n, inner) > 1 and finite:
        a, b = _stacked_alike(a, b)
        return make(PRODUCT, [a, b], (*a.shape[:-2], m, n), (m, n, inner, flip_a, flip_b))
    a, b = transpose(a) if flip_a else a, transpose(b) if flip_b else b
    return a * b if inner == 1 else as_expr(sum_(a[..., None] * b[..., None, :, :], -2))


def transpose(a: Expr) -> Expr:
    return take(a, positions(a.shape).mT)


def _stacked_alike(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    stack = common_shape(a.shape[:-2], b.shape[:-2])
    return broadcast(a, stack + a.shape[-2:]), broadcast(b, stack + b.shape[-2:])


def square(a: Any) -> Expr:
    a = as_expr(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or not a.shape[-1]:
        raise ModelError(f"`{a}` has shape {a.shape}, where a square matrix is needed.")
    return as_expr(a)


def entries(a: Expr) -> list[list[Expr]]:
    """A matrix as rows of scalars, or a stack of matrices as rows of arrays."""
    return [slices(row, -1) for row in slices(a, -2)]


def cholesky_entries(a: Expr) -> list[list[Expr]]:
    """The entries of the Cholesky factor. The last one is NaN if there is no factor."""
    given, n = entries(a), a.shape[-1]
    factor = [[const(0.0)] * n for _ in range(n)]
    for i, j in zip(*np.tril_indices(n), strict=True):
        rest = given[i][j] - sum(factor[i][k] * factor[j][k] for k in range(j))
        if i == j:
            factor[i][j] = ops.sqrt(ops.where((rest > 0) & (rest < np.inf), rest, np.nan))
        else:
            skew = abs(given[i][j] - given[j][i]) * SYMMETRY > given[i][i] + given[j][j]
            rest = rest if given[i][j] is given[j][i] else ops.where(skew, np.nan, rest)
            factor[i][j] = rest * (1 / factor[j][j])
    return factor


def solve_entries(lower: list[list[Expr]], vector: list[Expr]) -> list[Expr]:
    """The entries of L⁻¹ v, by forward substitution, from the rows of L."""
    x: list[Expr] = []
    for i, (row, given) in enumerate(zip(lower, vector, strict=True)):
        x.append((given - sum(row[j] * x[j] for j in range(i))) * (1 / row[i]))
    return x


def cholesky(a: Any, *, upper: bool = False) -> Expr:
    """The lower triangular L with L Lᵀ = a; NaN unless a is symmetric and positive definite."""
    a = square(a)
    if a.shape[-1] > TINY:
        factor = make(CHOLESKY, [a], a.shape)
    else:
        rows = cholesky_entries(a)
        flat = [ops.where(rows[-1][-1] > 0, entry, np.nan) for row in rows for entry in row]
        factor = reshape(as_expr(np.stack([broadcast(x, a.shape[:-2]) for x in flat], -1)), a.shape)
    return transpose(factor) if upper else factor


def solve_rows(a: Expr, rows: Expr, *, lower: bool = False, transposed: bool = False) -> Expr:
    """Each row r as a⁻¹ r, or a⁻ᵀ r. With `lower`, only a's lower triangle is read."""
    if a.ndim == 2 < rows.ndim:  # one matrix serves the whole stack
        flat = reshape(rows, (math.prod(rows.shape[:-1]), rows.shape[-1]))
        return reshape(solve_rows(a, flat, lower=lower, transposed=transposed), rows.shape)
    a, rows = _stacked_alike(a, rows)
    return make(SOLVE, [a, rows], rows.shape, (lower, transposed))


def solve(a: Any, b: Any) -> Expr:
    """The x with a @ x = b."""
    a = square(a)
    return _solve_columns(a, as_expr(b), lower=a.op is CHOLESKY)


def solve_triangular(a: Any, b: Any) -> Expr:
    """The x with tril(a) @ x = b."""
    return _solve_columns(square(a), as_expr(b), lower=True)


def _solve_columns(a: Expr, b: Expr, lower: bool) -> Expr:
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ModelError(f"Shapes {a.shape} and {b.shape} do not match in a linear system.")
    if b.ndim == 1:
        return solve_rows(a, b[None], lower=lower)[..., 0, :]
    return transpose(solve_rows(a, transpose(b), lower=lower))


def inv(a: Any) -> Expr:
    """The inverse."""
    a = square(a)
    return solve_rows(a, const(np.eye(a.shape[-1])), lower=a.op is CHOLESKY, transposed=True)


class Determinant(NamedTuple):
    """What `np.linalg.slogdet` returns."""

    sign: Expr
    logabsdet: Expr


def slogdet(a: Any) -> Determinant:
    """The determinant's sign, and the log of its size."""
    a = square(a)
    pair = make(SLOGDET, [a], (*a.shape[:-2], 2))
    return Determinant(pair[..., 0], pair[..., 1])


def det(a: Any) -> Expr:
    """The determinant."""
    sign, size = slogdet(a)
    return sign * ops.exp(size)


def cholesky_inverse(factor: Expr) -> Expr:
    """The inverse of L Lᵀ, given L."""
    return make(CHOLESKY_INVERSE, [factor], factor.shape)


def outer_sum(a: Expr, b: Expr) -> Expr:
    """The sum, over their rows, of the outer products of a row of a and the same row of b."""
    return _product(a, b, flip_a=True)


def row_products(a: Expr) -> Expr:
    """a aᵀ."""
    return _product(a, a, flip_b=True)


def if_used(adjoint: Expr, share: Expr, axes: int = 2) -> Expr:
    """A matrix's adjoint, or zero if its result is unused: a failure there must not spread NaN."""
    used = total(adjoint != 0, range(adjoint.ndim - axes, adjoint.ndim)) > 0
    return ops.where(used[..., None, None] if used.ndim else used, share, 0)


def _product_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr | None]:
    (a, b), (*_, flip_a, flip_b) = node.args, node.params
    if a is b and flip_b and not flip_a:  # the two shares are one product
        return [if_used(adjoint, _product(adjoint + transpose(adjoint), a)), None]
    by_a = (b, adjoint, flip_b, True) if flip_a else (adjoint, b, False, not flip_b)
    by_b = (adjoint, a, True, flip_a) if flip_b else (a, adjoint, not flip_a, False)
    return [
        if_used(adjoint, _product(*by)) if want else None
        for by, want in zip((by_a, by_b), wanted, strict=True)
    ]


def _cholesky_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr]:
    """Half of L⁻ᵀ M L⁻¹, where M mirrors the lower triangle of Lᵀ L̄ (Murray, 2016)."""
    if node.shape[-1] > BLOCK:
        return [if_used(adjoint, make(_CHOLESKY_ADJOINT, [node, adjoint], node.shape))]
    inner = outer_sum(node, ops.where(np.tri(node.shape[-1]), adjoint, 0))
    index = positions(node.shape)
    half = solve_rows(node, take(inner, np.maximum(index, index.mT)), lower=True, transposed=True)
    return [if_used(adjoint, 0.5 * solve_rows(node, transpose(half), lower=True, transposed=True))]


def _adjoint_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr]:
    """That of the last formula in its turn."""
    lower = np.tri(node.shape[-1])
    factor, given = (ops.where(lower, x, 0) for x in node.args)
    half = solve_rows(factor, adjoint + transpose(adjoint), lower=True)
    inner = solve_rows(factor, transpose(half), lower=True) * (lower - np.eye(len(lower)) / 2) / 2
    shares = given @ transpose(inner) - node @ half, factor @ inner
    return [if_used(adjoint, ops.where(lower, share, 0)) for share in shares]


def _solve_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr | None]:
    a, (lower, transposed) = node.args[0], node.params
    by_rows = solve_rows(a, adjoint, lower=lower, transposed=not transposed)
    by_a = None
    if wanted[0]:
        outer = outer_sum(node, by_rows) if transposed else outer_sum(by_rows, node)
        by_a = if_used(adjoint, -outer)
        by_a = ops.where(np.tri(a.shape[-1]), by_a, 0) if lower else by_a
    return [by_a, if_used(adjoint, by_rows)]


def _inverse_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr]:
    share = -(node @ (adjoint + transpose(adjoint)) @ node @ node.args[0])
    return [if_used(adjoint, ops.where(np.tri(node.shape[-1]), share, 0))]


def _slogdet_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr]:
    inverse = solve_rows(node.args[0], const(np.eye(node.args[0].shape[-1])))
    return [ops.times(adjoint[..., 1:, None], inverse)]


def _or_nan(function: Callable[..., Array], *stacks: Array) -> Array:
    """NumPy's result, which is shaped like the last argument, with NaN for matrices that fail."""
    try:
        return function(*stacks)
    except np.linalg.LinAlgError:
        if stacks[0].ndim == 2:
            return np.full(stacks[-1].shape, np.nan)
        return np.stack([_or_nan(function, *each) for each in zip(*stacks, strict=True)])


def _cholesky(node: Expr, a: Array) -> Array:
    factor, diagonal = _or_nan(np.linalg.cholesky, a), np.diagonal(a, 0, -2, -1)
    skew = abs(a - a.mT) * SYMMETRY > diagonal[..., None] + diagonal[..., None, :]
    return np.where((skew | ~np.isfinite(factor)).any((-2, -1), keepdims=True), np.nan, factor)


def _cholesky_adjoint(node: Expr, factor: Array, adjoint: Array) -> Array:
    inner = np.tril(factor.mT @ np.tril(adjoint))
    half = _substitute(factor, inner + np.tril(inner, -1).mT, True)
    return 0.5 * _substitute(factor, half.mT, True)


def _substitute(factor: Array, rows: Array, transposed: bool) -> Array:
    x = np.array(rows)
    for i in range(x.shape[-1])[:: -1 if transposed else 1]:
        done = slice(i + 1, None) if transposed else slice(i)
        weights = factor[..., done, i] if transposed else factor[..., i, done]
        x[..., i] -= np.matvec(x[..., done], weights)
        x[..., i] /= factor[..., i, i, None]
    return x


def _solve(node: Expr, a: Array, rows: Array) -> Array:
    lower, transposed = node.params
    if lower:
        return _substitute(a, rows, transposed)
    return _or_nan(np.linalg.solve, a.mT if transposed else a, rows.mT).mT


def _cholesky_inverse(node: Expr, factor: Array) -> Array:
    inverse = _substitute(factor, np.broadcast_to(np.eye(node.shape[-1]), node.shape), True)
    return np.matmul(inverse.mT, inverse)  # type: ignore[no-any-return]


def lapack_routine(
    name: str, node: Expr, sizes: Sequence[int], calls: str, scratch: int = 0
) -> Routine:
    routines = importlib.import_module("ppl.graph.functions.routines")
    count = math.prod(node.args[0].shape[:-2])
    addresses = map(routines.address_of, calls.split())
    return Routine(getattr(routines, name)(), [count, *sizes, *addresses], scratch)


def _reverse_routine(node: Expr) -> Routine:
    n = node.shape[-1]  # past some hundreds, wider blocks make better use of the cache
    return lapack_routine(node.op.name, node, [n, BLOCK * (1 + n // 300)], "dgemm dtrsm dtrmm")


def _solve_routine(node: Expr) -> Routine:
    (m, n), (lower, transposed) = node.shape[-2:], node.params
    if lower:
        return lapack_routine("solve_lower", node, [n, m, transposed], "dtrsm")
    return lapack_routine("solve", node, [n, m, transposed], "dgetrf dgetrs", n * (n + 1))


def _slogdet_routine(node: Expr) -> Routine:
    n = node.args[0].shape[-1]
    return lapack_routine("slogdet", node, [n], "dgetrf", n * (n + 1))


def cubic_cost(node: Expr) -> float:
    return BLAS_COST * node.args[0].size * (node.args[0].shape[-1] + 20)


def _solve_cost(node: Expr) -> float:
    return 2 * BLAS_COST * node.size * node.shape[-1] + (0 if node.params[0] else cubic_cost(node))


PRODUCT = Op(
    "matmul",
    lambda node, a, b: (a.mT if node.params[3] else a) @ (b.mT if node.params[4] else b),
    _product_gradient,
    lambda node: lapack_routine("product", node, node.params, "dgemm"),
    core_axes=(2, 2),
    linear=linear_in([0], [1]),
    cost=lambda node: BLAS_COST * node.size * node.params[2],
)
CHOLESKY = Op(
    "cholesky",
    _cholesky,
    _cholesky_gradient,
    lambda node: lapack_routine("cholesky", node, [node.shape[-1], SYMMETRY], "dpotrf"),
    core_axes=(2,),
    cost=cubic_cost,
)
_CHOLESKY_ADJOINT = Op(
    "cholesky_adjoint",
    _cholesky_adjoint,
    _adjoint_gradient,
    _reverse_routine,
    core_axes=(2, 2),
    linear=linear_in([1]),
    cost=lambda node: 2 * cubic_cost(node),
)
CHOLESKY_INVERSE = Op(
    "cholesky_inverse",
    _cholesky_inverse,
    _inverse_gradient,
    _reverse_routine,
    core_axes=(2,),
    cost=cubic_cost,
)
SOLVE = Op(
    "solve",
    _solve,
    _solve_gradient,
    _solve_routine,
    core_axes=(2, 1),
    linear=linear_in([1]),
    cost=_solve_cost,
)
SLOGDET = Op(
    "slogdet",
    lambda node, a: np.stack(np.linalg.slogdet(a), axis=-1),
    _slogdet_gradient,
    _slogdet_routine,
    core_axes=(2,),
    cost=cubic_cost,
)

FUNCTIONS = {f.__name__: f for f in (matmul, cholesky, solve, inv, slogdet, det)}
