"""Normal effects that sum to zero: exchangeable ones, and those of neighbouring areas."""

import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.family import ABOVE_ZERO, Family, derived
from ppl.distributions.multivariate import MvNormal
from ppl.distributions.special import LOG_ROOT_2PI
from ppl.distributions.supports import ZeroSum
from ppl.errors import ModelError
from ppl.graph import Array, Expr, Shape, as_expr, ops
from ppl.graph.expr import holds_expr


class Contrasts(Family):
    """A normal on a subspace, whose density is with respect to that subspace's own volume."""

    rules: ClassVar = {"scale": ABOVE_ZERO}
    event_ndim = 1
    scale: Expr

    def _set_scale(self, scale: Any) -> None:
        self._set(**self._along_last_axis(scale=scale))
        if self.scale.shape[-1] > 1:
            raise ModelError(
                f"{type(self).__name__} has one scale for all the elements along its last axis, "
                f"but scale has shape {self.scale.shape}. For one in each row, give scale[:, None]."
            )

    def _gaussian(self, contrasts: Expr, rank: int) -> Expr:
        squares = ops.square(contrasts * (1 / self.scale)).sum(-1)
        return -0.5 * squares - rank * (ops.log(self.scale[..., 0]) + LOG_ROOT_2PI)


class ZeroSumNormal(Contrasts):
    """Independent Normal(0, scale) values, less their mean along the last axis."""

    any_length = True
    support = ZeroSum()

    def __init__(self, scale: Any) -> None:
        self._set_scale(scale)

    def _event_shape(self) -> Shape:
        return (1,)

    def _logp(self, x: Expr) -> Expr:
        self._require_length(x.shape[-1], 2)
        return self._gaussian(x, x.shape[-1] - 1)

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        self._require_length(shape[-1], 2)
        z = rng.standard_normal(shape)
        return np.asarray((z - z.mean(-1, keepdims=True)) * self.scale)


class ICAR(Contrasts):
    """The intrinsic conditional autoregression of Besag, York and Mollié (1991).

    The density is proportional to exp(-Σ w (x[i] - x[j])² / 2 scale²) over pairs of neighbours,
    where w is their entry in the symmetric `adjacency` matrix, dense or from scipy.sparse. The
    values sum to zero in each connected component.
    """

    support: Any = derived(lambda self: ZeroSum(components=self.adjacency.components))

    def __init__(self, adjacency: Any, scale: Any) -> None:
        self.adjacency = _neighbours(adjacency)
        self._set_scale(scale)

    def _event_shape(self) -> Shape:
        return self.adjacency.components.shape

    def _logp(self, x: Expr) -> Expr:
        graph = self.adjacency
        differences = x[..., graph.first] - x[..., graph.second]
        if (graph.weights != 1).any():
            differences *= np.sqrt(graph.weights)
        return self._gaussian(differences, len(graph.free)) + 0.5 * graph.log_determinant

    def given(self, x: Expr, known: Array) -> MvNormal:
        """Further areas, from their neighbours. It is the known ones that go on summing to zero."""
        graph = self.adjacency
        if not np.isin(graph.components, graph.components[known]).all():
            raise ModelError("A new area of an ICAR needs a chain of neighbours to a fitted one.")
        edges = graph.incidence().tocsc()
        rows = (edges[:, np.flatnonzero(~known)].T @ edges).toarray()  # of the Laplacian
        near, cov = known & rows.any(0), np.linalg.inv(rows[:, ~known])
        loc = x[..., near] @ -(cov @ rows[:, near]).T
        return MvNormal(loc, chol=self.scale[..., None] * np.linalg.cholesky(cov))

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        """With the Laplacian L = Bᵀ B, a solution of L x = Bᵀ z has the right differences."""
        graph, count = self.adjacency, math.prod(shape[:-1])
        noise = graph.incidence().T @ rng.standard_normal((len(graph.weights), count))
        x = np.zeros((shape[-1], count))
        x[graph.free] = _factor(graph).solve(noise[graph.free])
        sizes = np.bincount(graph.components)
        means = np.zeros((len(sizes), count))
        np.add.at(means, graph.components, x / sizes[graph.components, None])
        return np.asarray((x - means[graph.components]).T.reshape(shape) * self.scale)


@dataclass(frozen=True, eq=False)
class Neighbours:
    """An undirected graph: the two ends and the weight of each edge, and each node's component."""

    first: Array
    second: Array
    weights: Array
    components: Array

    @property
    def free(self) -> Array:
        """All nodes but one in each component. Among them, the Laplacian is positive definite."""
        return ZeroSum(components=self.components).free(len(self.components))

    def incidence(self) -> Any:
        """The sparse B that gives each edge's difference, times the root of its weight."""
        from scipy import sparse

        nodes = sparse.eye_array(len(self.components), format="csr")
        return sparse.diags_array(np.sqrt(self.weights)) @ (nodes[self.first] - nodes[self.second])

    @functools.cached_property
    def log_determinant(self) -> float:
        """Of the Laplacian's non-zero eigenvalues, by Kirchhoff's theorem."""
        pivots = _factor(self).U.diagonal()
        return float(np.log(pivots).sum() + np.log(np.bincount(self.components)).sum())

    def __repr__(self) -> str:
        return f"{len(self.components)} areas"


@functools.lru_cache(maxsize=2)  # not kept on the graph, as it cannot be pickled
def _factor(graph: Neighbours) -> Any:
    from scipy.sparse.linalg import splu

    edges = graph.incidence().tocsc()[:, graph.free]
    laplacian = (edges.T @ edges).tocsc()
    return splu(laplacian, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _neighbours(adjacency: Any) -> Neighbours:
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    if not sparse.issparse(adjacency):
        if holds_expr(adjacency) and as_expr(adjacency).value is None:
            raise ModelError(
                "ICAR's adjacency depends on an unknown. Use ppl.MvNormal(0, precision=) instead."
            )
        adjacency = as_expr(adjacency, "ICAR's adjacency").value
    shape = adjacency.shape
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] < 2:
        raise ModelError(
            f"ICAR's adjacency has shape {shape}, and needs a row and a column for each area. From "
            "pairs of neighbours i and j, make W = scipy.sparse.coo_array((np.ones(len(i)), (i, "
            "j)), shape=(n, n)), and give W.maximum(W.T)."
        )
    matrix = sparse.csr_array(adjacency, dtype=float, copy=True)
    matrix.sum_duplicates()
    entries = matrix.tocoo()
    if (bad := np.flatnonzero(~np.isfinite(entries.data) | (entries.data < 0))).size:
        i, j = entries.row[bad[0]], entries.col[bad[0]]
        raise ModelError(
            f"ICAR's adjacency[{i}, {j}] is {matrix[i, j]:g}. Give 1, or a positive weight, for "
            "neighbours and 0 for other pairs."
        )
    rows, columns = (abs(matrix - matrix.T) > 1e-9 * matrix).nonzero()
    if rows.size:
        i, j = rows[0], columns[0]
        raise ModelError(
            f"ICAR's adjacency must be symmetric, but [{i}, {j}] is {matrix[i, j]:g} and "
            f"[{j}, {i}] is {matrix[j, i]:g}. Give (W + W.T) > 0, which makes each link mutual."
        )
    pairs = (entries.row < entries.col) & (entries.data > 0)
    components = connected_components(matrix > 0, directed=False)[1]
    if (islands := np.flatnonzero(np.bincount(components)[components] == 1)).size:
        raise ModelError(
            f"Area {islands[0]} has no neighbours in ICAR's adjacency ({islands.size} of "
            f"{shape[0]} areas), so its effect could only be 0. Link each such island to its "
            "nearest area, or leave it out of the matrix and give it a Normal effect of its own."
        )
    return Neighbours(entries.row[pairs], entries.col[pairs], entries.data[pairs], components)
