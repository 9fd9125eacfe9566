"""Let the coefficients of similar predictors change places, under a prior with local scales.

Such a prior, as a horseshoe is, keeps one of two similar predictors and shrinks the other away. A
chain seldom crosses from the one choice to the other, since neither both nor none is probable. So
propose to exchange their coefficients and scales, as the swap move of variable selection does
(Brown, Vannucci and Fearn 1998, JRSS B 60). The Metropolis-Hastings rule keeps that exact.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ppl.dsl import Model, Target
from ppl.graph import Array, Expr, evaluate, gradient, ops, variables, walk
from ppl.graph.analysis.degree import degree
from ppl.target import UNCONSTRAINED, Centred

TRIES, FEW = 16, 1.5  # in one round, and the median rank of the scale that is tried
PARTNERS, SIMILAR = 12, 0.5  # the most for a coefficient, and their least similarity
IDLE = 0.1  # the weight of no partner: or equal predictors would end each round as they began
MOST_COEFFICIENTS = 20_000  # each takes two gradients to find its partners
BLOCK, STEP = 128, 1e-6  # rows of the likelihood's Hessian at once, and the step that gives them


@dataclass(frozen=True)
class Exchange:
    """`scales` has the sign with which each local unknown raises the scale of the `coefficients`.

    `chances[i]` maps each partner of element i to its chance, negated if their effects are opposed.
    """

    coefficients: str
    scales: dict[str, float]
    chances: list[dict[int, float]]

    def move(self, target: Target, x: Array, rng: np.random.Generator) -> None:
        """Change x by a round of exchanges. Each picks an element by the rank of its scale.

        The rank goes with the element, so that only the choice of its partner is not symmetric.
        """
        scales = [x[target.slices[name]] for name in self.scales]
        signed = [x[target.slices[self.coefficients]]] if self.coefficients in target.slices else []
        order = np.argsort(-(np.array([*self.scales.values()]) @ scales))
        height = target.logp(x)

        def exchange(i: int, j: int, sign: float) -> None:
            for values in scales:
                values[i], values[j] = values[j], values[i]
            for values in signed:
                values[i], values[j] = sign * values[j], sign * values[i]

        for depth, pick, luck in rng.random((TRIES, 3)).tolist():
            rank = int(FEW * depth / (1 - depth)) % order.size
            i = int(order[rank])
            for j, chance in self.chances[i].items():
                if (pick := pick - abs(chance)) < 0:
                    exchange(i, j, sign := math.copysign(1, chance))
                    new = target.logp(x)
                    if math.log1p(-luck) < new - height + math.log(self.chances[j][i] / chance):
                        height, order[order == j], order[rank] = new, i, j
                    else:
                        exchange(i, j, sign)
                    break


def exchanges(model: Model) -> list[Exchange]:
    """One for each vector of coefficients that has local scales, though none may have partners."""
    unknowns = model.unknowns.values()
    as_written = _products([x.log_density for x in model.terms], [u.value for u in unknowns])
    if any(u.support.discrete for u in unknowns) or not any(as_written):
        return []
    plain = model.compile(passes=[Centred(), *UNCONSTRAINED])
    found = [*_locally_scaled(plain)]
    if found and not plain.differentiable:
        return []
    return [Exchange(name, scales, _chances(plain, name)) for name, scales in found]


def _products(roots: list[Expr], inputs: Iterable[Expr]) -> Iterator[tuple[Expr, list[Expr]]]:
    """The nodes that multiply functions of several inputs element by element, and those inputs."""
    reads = {x: [x] for x in inputs if 1 < x.size <= MOST_COEFFICIENTS}
    for node in walk(roots) if len(reads) > 1 else ():
        parts = [reads[arg] for arg in node.args if arg in reads and arg.shape == node.shape]
        if parts and node.op.elementwise:
            reads[node] = vectors = list(dict.fromkeys(x for part in parts for x in part))
            if len(parts) > 1 and len(vectors) > 1 and node.op in (ops.multiply, ops.divide):
                yield node, vectors


def _locally_scaled(target: Target) -> Iterator[tuple[str, dict[str, float]]]:
    """Each vector that the likelihood takes times a scale, and the vectors in that scale.

    The likelihood must read them through that product alone, or they are more than a prior's parts.
    """
    free, unknowns = target.posterior.free, target.posterior.unknowns
    names = {x: name for name, x in free.items() if unknowns[name].support.elementwise}
    likelihood, last = target.posterior.log_likelihood, {}
    for node, vectors in _products([likelihood], names):
        if linear := [x for x in vectors if degree(node, [x]) == 1]:
            last[linear[0]] = node, [x for x in vectors if x is not linear[0]]
    for z, (node, others) in last.items():
        origin = {x: np.zeros(x.shape) for x in variables([node])}
        alone = {z, *others}.isdisjoint(walk([likelihood], skip={node}))
        if alone and not evaluate([node], origin)[0].any():  # or it is a residual over its scale
            slopes = evaluate(gradient(abs(node).sum(), others), origin | {z: np.ones(z.shape)})
            yield (
                names[z],
                {names[x]: np.sign(s.sum()) for x, s in zip(others, slopes, strict=True)},
            )


def _hessian_rows(target: Target, name: str) -> Iterator[tuple[Array, Array]]:
    """Some elements, and their rows of the log likelihood's Hessian in them all, at the origin."""
    own: Expr = target.posterior.free[name]
    slopes = target.attach(target.kernel(gradient(target.posterior.log_likelihood, [own])))
    at_origin = slopes.evaluate(0, np.zeros(target.dim))
    for start in range(0, own.size, BLOCK):
        elements = np.arange(start, min(start + BLOCK, own.size))
        points = np.zeros((elements.size, target.dim))
        points[elements - start, target.slices[name].start + elements] = STEP
        yield elements, slopes.evaluate(0, points) - at_origin


@np.errstate(all="ignore")
def _chances(target: Target, name: str) -> list[dict[int, float]]:
    """Partners are those that are among each other's most similar, by 2 Hᵢⱼ / (Hᵢᵢ + Hⱼⱼ)."""
    diagonal = np.hstack([rows[at - at[0], at] for at, rows in _hessian_rows(target, name)])
    nearest: list[dict[int, float]] = []
    for at, rows in _hessian_rows(target, name):
        rows *= 2 / (diagonal[at, None] + diagonal)
        rows[at - at[0], at] = 0
        for row in rows:
            (close,) = np.nonzero((abs(row) > SIMILAR) & np.isfinite(row))
            close = close[np.argsort(-abs(row[close]), kind="stable")[:PARTNERS]].tolist()
            nearest.append({j: math.copysign(1 / k, row[j]) for k, j in enumerate(close, 2)})
    mutual = [
        {j: weight for j, weight in own.items() if nearest[j].get(i, 0) * weight > 0}
        for i, own in enumerate(nearest)
    ]
    totals = (IDLE + sum(map(abs, own.values())) for own in mutual)
    return [
        {j: w / total for j, w in own.items()} for own, total in zip(mutual, totals, strict=True)
    ]
