"""Turn effects with one scale and a dense, known design to that design's principal axes.

That covers ridge regression, splines, and a known covariance times an unknown variance, as in
genetic and phylogenetic models. If the outcome is Normal, its residuals can be turned as well,
since only their length matters. With both turned by the design's singular vectors, each effect is
read by one row, and Q is diagonal where it was dense.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.graph import (
    Array,
    Expr,
    as_expr,
    broadcast,
    const,
    gradient,
    ops,
    scatter,
    substitute,
    total,
    variable,
    variables,
    walk,
)
from ppl.graph.analysis.affine import Entries, Linearisation, stacked
from ppl.graph.analysis.pieces import Pieces, joined
from ppl.graph.analysis.quadratic import quadratic_form
from ppl.graph.functions.linalg import CHOLESKY, cholesky
from ppl.graph.rewrites.sufficient import split_factor
from ppl.process import one_blas_thread
from ppl.target.posterior import Posterior

FEWEST = 24  # effects; a dense Q of lower order costs as little
MOST_OTHERS = 64  # columns beside the design, such as the outcome's and the coefficients'
LEAST_FILLED = 0.2  # the share of a design that is not zero; a sparser one has a sparse Q


def with_known_factors(posterior: Posterior) -> Posterior:
    """Take unknown scalars out of the Cholesky factors of matrices that are otherwise known."""
    back = {}
    for node in (node for node in walk([posterior.log_density]) if node.op is CHOLESKY):
        matrix, variance = node.args[0], const(1.0)
        while split := split_factor(matrix, lambda x: not x.shape):
            matrix, (op, scalar) = split
            variance = op(variance, scalar)
        if matrix.value is not None:
            with one_blas_thread():
                factor = cholesky(matrix)
            if np.isfinite(np.asarray(factor)).all():
                back[node] = ops.sqrt(variance) * factor
    return posterior.changed({}, back, dict) if back else posterior


def on_principal_axes(posterior: Posterior, names: Sequence[str]) -> Posterior:
    """Turn each of these unknowns whose only terms are its own squares and those of residuals."""
    known = (x for x in walk([posterior.log_density]) if x.value is not None and x.ndim == 2)
    widths = {n for x in known for n in x.shape if n >= FEWEST}  # that a design could have
    for name in names:
        x = posterior.free[name]
        if x.ndim == 1 and x.size in widths and (found := _residuals(posterior, x)):
            posterior = _turned(posterior, name, found)
    return posterior


class _Residuals(NamedTuple):
    """Some vectors, and their entries end to end, each times the root of its row's weight."""

    vectors: list[Expr]
    weights: Array
    own: Entries
    offsets: Entries
    factors: Pieces


def _residuals(posterior: Posterior, x: Expr) -> _Residuals | None:
    """The rows that read x, if the density needs only their length, and that of x."""
    form, linear = quadratic_form(posterior.log_density, [x]), Linearisation([x])
    if form.guarded or x in set(variables([form.linear, form.rest])):
        return None
    if any(left is not right for _, left, right in form.products):
        return None
    weights = {side: linear.weights(weight, side.shape) for weight, side, _ in form.products}
    distinct = len(weights) == len(form.products) > 1
    if not distinct or x not in weights or np.ptp(weights.pop(x), axis=1).any():
        return None
    factor, value = map(np.concatenate, zip(*weights.values(), strict=True))
    if np.ptp(factor) or not (value * value[0] > 0).all():
        return None
    (own, chunks), relative = linear.entries(joined(weights)), value / value[0]
    root = np.sqrt(relative)
    own, offsets = (x._replace(value=x.value * root[x.row]) for x in (own, stacked(chunks)))
    return _Residuals([*weights], relative, own, offsets, linear.factors)


def _turned(posterior: Posterior, name: str, residuals: _Residuals) -> Posterior:
    x, rows = posterior.free[name], residuals.weights.size
    own, offsets = residuals.own, residuals.offsets
    others, columns = np.unique(offsets.factor, return_inverse=True)
    finite = np.isfinite(own.value).all() and np.isfinite(offsets.value).all()
    dense = finite and own.row.size >= LEAST_FILLED * rows * x.size
    if not dense or np.ptp(own.factor) or not 0 < others.size <= MOST_OTHERS:
        return posterior
    y, scale = variable(("principal", name), x.shape), residuals.factors.gather(own.factor)
    beside = offsets._replace(column=columns).dense((rows, others.size))
    factors = joined([residuals.factors.gather(others)])
    with one_blas_thread():
        left, lengths, right = np.linalg.svd(own.dense((rows, x.size)), full_matrices=False)
        along = left.T @ beside
        across = np.linalg.qr(beside - left @ along, "r")
        back = _completed(right.T, y)

    # The first residual's square gives its place to the sum of all the new ones.
    turned = joined(
        [along @ factors + scale * (lengths * y[: lengths.size]), as_expr(across @ factors)]
    )
    first, *rest = residuals.vectors
    squares = {x: ops.square(y), first: scatter([(total(ops.square(turned)), 0)], first.shape)}
    squares |= {vector: broadcast(0.0, vector.shape) for vector in rest}
    nodes = filter(_is_square, walk([posterior.log_density]))
    atoms = {node: squares[node.args[0]] for node in nodes if node.args[0] in squares}

    def rewritten(terms: Mapping[str, Expr]) -> dict[str, Expr]:
        return dict(zip(terms, substitute([*terms.values()], atoms), strict=True))

    def there() -> dict[Expr, Expr]:
        return {y: gradient(back * x, [y])[0]}  # the transpose of a rotation undoes it

    prior, likelihood = rewritten(posterior.prior), rewritten(posterior.likelihood)
    posterior = replace(posterior, prior=prior, likelihood=likelihood)
    return posterior.changed({name: y}, {x: back}, there)


def _completed(axes: Array, y: Expr) -> Expr:
    """V y, for an orthogonal V whose first columns are these. The others are never formed."""
    rank = axes.shape[1]
    if rank == y.size:
        return as_expr(axes @ y)
    top, bottom = axes[:rank], axes[rank:]
    u, cosines, v = np.linalg.svd(top)
    overlap = y[rank:] @ bottom
    return joined(
        [
            top @ y[:rank] - (u @ v) @ overlap,
            y[rank:] + bottom @ (y[:rank] - (v.T / (1 + cosines) @ v) @ overlap),
        ]
    )


def _is_square(node: Expr) -> bool:
    return node.op in (ops.square, ops.multiply, ops.times) and node.args[0] is node.args[-1]
