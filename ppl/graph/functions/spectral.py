"""Eigenvalues of symmetric matrices, and the matrix exponential, singly or in stacks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.errors import ModelError
from ppl.graph import ops
from ppl.graph.arrays import largest, positions, take
from ppl.graph.data import Array
from ppl.graph.expr import NUMPY, Expr, Op, Routine, as_expr, holds_expr, make
from ppl.graph.functions.linalg import (
    cubic_cost,
    if_used,
    lapack_routine,
    outer_sum,
    square,
    transpose,
)

# The gradient of a function of eigenvectors divides by the gaps between eigenvalues. At a repeated
# one it is a limit, which a first derivative does not give. So each is kept above the one before,
# by one part in this many of itself: values and that quotient both keep about seven digits.
GAP = 10**8
ROUNDING = 10**15  # and by one in this many of the largest, which LAPACK cannot resolve anyway


class Eigensystem(NamedTuple):
    """What `np.linalg.eigh` returns."""

    eigenvalues: Expr
    eigenvectors: Expr


def eigh(a: Any, UPLO: str = "L") -> Eigensystem:
    """The eigenvalues in ascending order, and the eigenvectors as columns."""
    both = _decomposed(a, UPLO, apart=True)
    return Eigensystem(both[..., 0, :], transpose(both[..., 1:, :]))


def eigvalsh(a: Any, UPLO: str = "L") -> Expr:
    """The eigenvalues in ascending order."""
    return _decomposed(a, UPLO, apart=False)[..., 0, :]


def _decomposed(a: Any, triangle: str, apart: bool) -> Expr:
    """A row of eigenvalues, then the eigenvectors as rows. As in NumPy, one triangle is read."""
    if triangle not in ("L", "U", "l", "u"):
        raise ModelError(f"UPLO names the triangle to read, 'L' or 'U', not {triangle!r}.")
    a = square(a)
    index, n = positions(a.shape), a.shape[-1]
    mirrored = take(a, (np.maximum if triangle in "Ll" else np.minimum)(index, index.mT))
    return make(EIGH, [mirrored], (*a.shape[:-2], n + 1, n), apart)


def _eigh(node: Expr, a: Array) -> Array:
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    values, vectors = np.linalg.eigh(np.where(finite, a, 0))
    top = np.abs(values).max(-1)
    least = np.where(top > 0, top / ROUNDING, 1 / GAP)
    for i in range(1, a.shape[-1]) if node.params else ():
        below = values[..., i - 1]
        values[..., i] = np.maximum(values[..., i], below + abs(below) / GAP + least)
    return np.where(finite, np.concatenate([values[..., None, :], vectors.mT], -2), np.nan)


def _eigh_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr]:
    """V M Vᵀ, where M has the eigenvalues' adjoints on its diagonal (Giles, 2008)."""
    values, rows, by_values = node[..., 0, :], node[..., 1:, :], adjoint[..., 0, :, None]
    if not node.params:
        return [if_used(adjoint, outer_sum(rows, by_values * rows))]
    turns = adjoint[..., 1:, :] @ transpose(rows)
    gaps = values[..., :, None] - values[..., None, :]
    inner = ops.where(np.eye(node.shape[-1]), by_values, 0.5 * (turns - transpose(turns)) / gaps)
    return [if_used(adjoint, outer_sum(rows, inner @ rows))]


def _eigh_routine(node: Expr) -> Routine:
    n = node.shape[-1]
    return lapack_routine(
        "eigh", node, [n, node.params, GAP, ROUNDING], "dsyevd", 2 * n * n + 11 * n + 4
    )


def expm(a: Any) -> Any:
    """The exponential of a square matrix, or of each in a stack.

    `expm(a * t) @ y0` solves dy/dt = a @ y, and `expm(rates * t)` holds the transition
    probabilities of a Markov chain in continuous time.
    """
    matrix = square(a)
    result = make(EXPM, [matrix], matrix.shape)
    return result if holds_expr(a) else np.array(result.value)


def _expm(node: Expr, a: Array) -> Array:
    import scipy.linalg

    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    return np.where(finite, scipy.linalg.expm(np.where(finite, a, 0)), np.nan)


def _expm_gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr]:
    """The top right of the exponential of [[Aᵀ, Ḡ], [0, Aᵀ]] (Mathias, 1996), linear in Ḡ."""
    a, n = transpose(node.args[0]), node.shape[-1]
    size = ops.fixed(largest(abs(adjoint), [node.ndim - 2, node.ndim - 1]))[..., None, None]
    size = ops.where(size > 0, size, 1)
    block = as_expr(NUMPY["block"]([[a, adjoint / size], [np.zeros(a.shape), a]]))
    return [if_used(adjoint, size * expm(block)[..., :n, n:])]


def _expm_routine(node: Expr) -> Routine:
    n = node.shape[-1]
    return lapack_routine("expm", node, [n], "dgemm", 5 * n * n)


EIGH = Op(
    "eigh", _eigh, _eigh_gradient, _eigh_routine, core_axes=(2,), cost=lambda x: 30 * cubic_cost(x)
)
EXPM = Op(
    "expm", _expm, _expm_gradient, _expm_routine, core_axes=(2,), cost=lambda x: 10 * cubic_cost(x)
)

NUMPY.update(eigh=eigh, eigvalsh=eigvalsh)
