"""Move a change point or a choice of model far, and refit the few unknowns that depend on it.

Those keep their standardised place in the Laplace approximation given the old value and given the
new one. That is Green's automatic reversible jump (Highly Structured Stochastic Systems, 2003).
Each approximation is found from where warm-up ended, so the move is exact however poor they are.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array, add_all, as_expr, broadcast, gradient, substitute, variable
from ppl_samplers.gibbs.enumeration import value_count
from ppl_samplers.supports import bounds

MOST_CHOICES, MOST_FOLLOWERS = 8, 16  # elements; the work grows with the square of the second
WORK, TRIES = 500_000, (0.5, 16)  # for a Hessian at each of a sweep's proposals, and their limits
NEWTON_STEPS, HALVINGS, SETTLED = 12, 20, 0.1  # the last is twice a step's gain in log density
DIFFERENCE = 1e-6
DENSITY, NATURAL, FREE, PRIOR = range(4)  # the kernels
# The state has the choice's size, the length of its ordered rows, whether it is discrete, its range
# and the proposals in a sweep. The point that approximations are found from follows.
COUNT, ROW, DISCRETE, RANGE, TRIED, REFERENCE = range(6)


def followers_of(block: ppl.Block, by_jumps: Collection[str]) -> tuple[str, ...]:
    """The smallest of the continuous unknowns that share a term with the block's one.

    Those that act `by_jumps` have no gradient to fit them by.
    """
    [choice], model = block.unknowns, block.model
    many = choice.value.size > (MOST_CHOICES if value_count(block) > MOST_CHOICES else 1)
    if many or not choice.dist.support.elementwise:
        return ()
    shared = {x for term in block.children for x in term.inputs}
    near = [
        u
        for u in model.unknowns.values()
        if u.value in shared and u.name not in by_jumps and u.support.elementwise
        if not u.support.discrete
        if all(as_expr(end).value is not None for end in (u.support.lower, u.support.upper))
    ]
    near.sort(key=lambda u: u.value.size)
    totals = np.cumsum([u.value.size for u in near])
    names = tuple(u.name for u, total in zip(near, totals, strict=True) if total <= MOST_FOLLOWERS)
    return names if names and ppl.Block(block.chain, names).target().differentiable else ()


def refit(block: ppl.Block) -> ppl.Update:
    """Propose a new value for one element of the block's first unknown, which the rest follow."""
    choice, target = block.model.unknowns[block.names[0]], block.target(transform=False)
    kernels = block.once("refit", lambda: _kernels(block, choice, target))
    lower, upper = bounds(choice)
    tries = np.clip(WORK / (target.cost * target.dim + 1), *TRIES)
    row = choice.shape[-1] if choice.ordered else 1
    header = [lower.size, row, choice.support.discrete, (upper - lower).max(), tries]
    state = np.concatenate([header, np.zeros(target.dim)])
    reason = f"moves {choice.name} far, and the others to their place given it"
    return ppl.Update(_update, target.attach(*kernels), state, reason)


def _kernels(block: ppl.Block, choice: ppl.Unknown, target: ppl.Target) -> list[Any]:
    """Of the choice and the unconstrained followers, and the way there from natural values."""
    followers = [u for u in block.unknowns if u is not choice]
    free = [variable(("free", u.name), u.shape) for u in followers]
    pairs = [u.support.constrain(x, u.shape) for u, x in zip(followers, free, strict=True)]
    values = {u.value: broadcast(x, u.shape) for u, (x, _) in zip(followers, pairs, strict=True)}
    terms = substitute([term.total for term in (*block.unknowns, *block.children)], values)
    density = add_all([*terms, *(as_expr(log_jacobian).sum() for _, log_jacobian in pairs)])
    inputs, natural = [choice.value, *free], [u.value for u in block.unknowns]
    there = [choice.value, *(u.support.unconstrain(u.value) for u in followers)]
    return [
        target.kernel([density, *gradient(density, free)], inputs=inputs),
        target.kernel(substitute(natural, values), inputs=inputs),
        target.kernel(there, inputs=natural),
        target.kernel(substitute([choice.total], values), inputs=inputs),
    ]


@ppl.jit
def _update(
    target: ppl.Target, x: Array, state: Array, rng: np.random.Generator, tuning: bool
) -> None:
    k, n, tries = int(state[COUNT]), x.size, int(state[TRIED] + rng.random())
    points, factors, found = np.empty((4, n)), np.empty((2, n, n)), np.empty(n - k + 1)
    here, there, old, new = points[0], points[1], points[2], points[3]
    reference, fitted = state[REFERENCE:], False
    target.evaluate(FREE, x, here)
    for i in range(n if tuning else 0):
        reference[i] = here[i]
    for _ in range(tries):
        for i in range(n):
            new[i] = here[i] if i < k else reference[i]
            old[i] = old[i] if fitted else new[i]
        _propose(new[:k], state, rng)
        target.evaluate(PRIOR, new, found[:1])  # first, as a black box may fail outside it
        if not (found[0] > -np.inf and _fit(target, k, new, factors[1])):
            continue
        if not (fitted := fitted or _fit(target, k, old, factors[0])):
            return
        log_ratio = _carried(k, points, factors) + _density(target, there, found)
        if -rng.standard_exponential() < log_ratio - _density(target, here, found) < np.inf:
            target.evaluate(NATURAL, there, x)
            target.evaluate(FREE, x, here)
            fitted = False


@ppl.jit(inline=True)
def _propose(choice: Array, state: Array, rng: np.random.Generator) -> None:
    """A symmetric step in one element, which may pass its neighbours in an order."""
    i, row, step = int(rng.random() * choice.size), int(state[ROW]), state[RANGE]
    if step == np.inf:  # one scale for all, or passing a neighbour would not be symmetric
        step = 1.0
        for j in range(choice.size):
            step = max(step, abs(state[REFERENCE + j]))
    step *= rng.random() * 1000 ** -(rng.random() ** 2)  # often far, and at times near
    choice[i] += (np.ceil(step) if state[DISCRETE] else step) * (1 if rng.random() < 0.5 else -1)
    first = i - i % row
    for _ in range(row - 1):
        for j in range(first, first + row - 1):
            choice[j], choice[j + 1] = min(choice[j], choice[j + 1]), max(choice[j], choice[j + 1])


@ppl.jit(inner=True)
def _carried(k: int, points: Array, factors: Array) -> float:
    """Solve L'ᵀ (there - new) = Lᵀ (here - old) from slot k on, and return the log Jacobian."""
    here, there, old, new, log_jacobian = points[0], points[1], points[2], points[3], 0.0
    for i in range(here.size - 1, -1, -1):
        there[i] = new[i]
        if i >= k:
            rest = factors[0, i, i] * (here[i] - old[i])
            for j in range(i + 1, here.size):
                rest += factors[0, j, i] * (here[j] - old[j])
                rest -= factors[1, j, i] * (there[j] - new[j])
            there[i] += rest / factors[1, i, i]
            log_jacobian += np.log(factors[0, i, i] / factors[1, i, i])
    return log_jacobian


@ppl.jit(inner=True)
def _density(target: ppl.Target, point: Array, found: Array) -> float:
    """`found` gets it too, followed by its gradient."""
    target.evaluate(DENSITY, point, found)
    return float(found[0])


@ppl.jit(inner=True)
def _fit(target: ppl.Target, k: int, point: Array, factor: Array) -> bool:
    """Take the slots from k on to their top, by Newton's method, and factor the curvature there.

    Returns whether that worked. Where the density is not concave, a pivot counts by its size.
    """
    n, work = point.size, np.empty((4, point.size + 1))
    at, nearby, step, trial = work[0, k:], work[1, k:], work[2, :n], work[3, :n]
    slope, nearby_slope = work[0, 1:], work[1, 1:]  # the same gradients, numbered as the slots are
    height = _density(target, point, at)
    if not abs(height) < np.inf:
        return False
    for _ in range(NEWTON_STEPS):
        gain = 0.0
        for i in range(k, n):
            start, h = point[i], DIFFERENCE * (1 + abs(point[i]))
            point[i] += h
            _density(target, point, nearby)
            point[i], step[i] = start, slope[i]
            for j in range(k, i + 1):
                rest = (slope[j] - nearby_slope[j]) / h
                for m in range(k, j):
                    rest -= factor[i, m] * factor[j, m]
                factor[i, j] = rest / factor[j, j] if j < i else np.sqrt(abs(rest) + 1e-100)
                step[i] -= factor[i, j] * step[j] if j < i else 0.0
            step[i] /= factor[i, i]
            gain += step[i] ** 2
        for i in range(n - 1, k - 1, -1):
            for j in range(i + 1, n):
                step[i] -= factor[j, i] * step[j]
            step[i] /= factor[i, i]
        for halving in range(HALVINGS):
            for i in range(n):
                trial[i] = point[i] + (step[i] * 0.5**halving if i >= k else 0.0)
            if gain < SETTLED or height < _density(target, trial, at) < np.inf:
                break
        else:
            return False
        for i in range(n):
            point[i] = trial[i]
        if gain < SETTLED:
            break
        height = at[0]
    return True
