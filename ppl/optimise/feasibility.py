"""The inequalities that a finite density needs: reaching them, and naming the one that fails."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.dsl import Model, Observed, Term, Unknown
from ppl.errors import listed
from ppl.graph import Array, Expr, add_all, evaluate, ops, total, walk
from ppl.optimise.climbing import climb
from ppl.target.pipeline import UNCONSTRAINED
from ppl.target.posterior import Posterior

STEEP = 1e6  # so that a climb, which ignores tiny gains, does not stop just outside
STEPS = 200
JITTER = "Add jitter, such as 1e-6 * np.eye(n)"


def repaired(model: Model, point: dict[str, Any], fixed: Collection[str]) -> dict[str, Any]:
    """The point after a climb that shrinks the amounts by which it breaks the inequalities."""
    target = model.compile(passes=[*UNCONSTRAINED, _shortfall])
    widths = np.where(target.discrete, 0.0, 1.0)
    for name in fixed:
        widths[target.slices[name]] = 0
    found = target.constrain(climb(target, target.unconstrain(point), widths, STEPS)[-1])
    return {name: (point if name in fixed else found)[name] for name in point}


def cause(model: Model, point: Mapping[str, Any]) -> str:
    """A clause on why the density is not finite at a point, if the graph shows it."""
    inputs = {unknown.value: point[name] for name, unknown in model.unknowns.items()}
    for term in model.terms:
        nodes = walk([term.log_density])
        values = dict(zip(nodes, evaluate(nodes, inputs), strict=True))
        if np.isfinite(values[term.log_density]).all():
            continue
        if term.name in singular_terms(model, point):
            return f", as its covariance is singular, or not positive definite. {JITTER}"
        for low, high in _inequalities(term.log_density):
            if not (values[low] <= values[high]).all():
                return f", as `{low} <= {high}` does not hold"
    return ""


def singular_terms(model: Model, point: Mapping[str, Any]) -> list[str]:
    """The terms whose covariance is singular at a point, to within rounding."""
    inputs = {unknown.value: point[name] for name, unknown in model.unknowns.items()}
    return [t.name for t in model.terms if any(map(_singular, evaluate(_covariances(t), inputs)))]


def covariance_advice(model: Model) -> str:
    """What to add to a message about NaN, if a Cholesky factor may be the cause."""
    names = [term.name for term in model.terms if _covariances(term)]
    return f" The covariance of {listed(names)} may be singular there. {JITTER}." * bool(names)


def _covariances(term: Term) -> list[Expr]:
    given = term.dist.parameters if isinstance(term, Unknown | Observed) else {}
    found = [node.args[0] for node in walk([term.log_density]) if node.op.name == "cholesky"]
    found += [given[name] for name in given if name.endswith("cov")]
    return [matrix for matrix in found if matrix.value is None]


def _singular(matrix: Array) -> bool:
    if not np.isfinite(matrix).all():
        return False
    values = np.linalg.eigvalsh(matrix)
    return bool((values[..., 0] <= 1e-14 * values[..., -1]).any())


def _shortfall(posterior: Posterior) -> Posterior:
    terms = [*posterior.unknowns.values(), *posterior.children]
    pairs = dict.fromkeys(pair for term in terms for pair in _inequalities(term.log_density))
    gaps = [total(ops.where(low > high, STEEP * (high - low), 0)) for low, high in pairs]
    return replace(posterior, prior={}, likelihood={"": posterior.express([add_all(gaps)])[0]})


def _inequalities(log_density: Expr) -> Iterator[tuple[Expr, Expr]]:
    """Pairs (low, high) that must be in that order, from each choice between a value and -inf."""
    for node in walk([log_density]):
        if node.op is ops.where:
            test, passed, failed = node.args
            if _impossible(failed):
                yield from _comparisons(test, ops.logical_and)
            elif _impossible(passed):
                yield from ((high, low) for low, high in _comparisons(test, ops.logical_or))


def _impossible(branch: Expr) -> bool:
    """Whether it is -inf; or NaN for a NaN parameter, and otherwise -inf."""
    if branch.op is ops.where:
        return all(map(_impossible, branch.args[1:]))
    return branch.value is not None and not (branch.value > -np.inf).any()


def _comparisons(test: Expr, joint: Any) -> Iterator[tuple[Expr, Expr]]:
    if test.op is joint:
        for part in test.args:
            yield from _comparisons(part, joint)
    elif test.op in (ops.less, ops.less_equal):
        yield test.args[0], test.args[1]
