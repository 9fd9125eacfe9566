"""Sum a pointwise term over its data ahead of time.

Known weights flow down the graph through everything linear. Where they stop, at an atom, the rows
are replaced by sufficient statistics (`sufficient`) or merged with their equals (`rows`).
"""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ppl.graph import ops
from ppl.graph.arrays import BROADCAST, SUM, TAKE, add_all, kept_shape, reshape
from ppl.graph.data import Array, Shape
from ppl.graph.expr import Expr, const
from ppl.graph.rewrites.rows import FEW_ROWS, is_leaf, merged_totals, row_nodes, weighted_total
from ppl.graph.rewrites.sufficient import (
    Factor,
    affine_total,
    is_linear_predictor,
    scaled,
    split_factor,
)
from ppl.graph.simplify import is_truth, number
from ppl.graph.traversal import walk, with_args

# Limits that keep the time spent here linear in the size of the graph.
MAX_FACTORS = 8
MAX_ATOMS = 64

type Factors = tuple[Factor, ...]  # the unknown scalars that multiply a sum, outermost first
type Weights = Array  # finite, and either one number or of the shape of their node

_SUMS = (ops.add, ops.subtract, ops.negative, BROADCAST)
_LINEAR = (*_SUMS, ops.multiply, ops.times, ops.divide, ops.where, TAKE, SUM)


def reduced_sum(term: Expr) -> Expr:
    """Return a scalar equal to `term.sum()`, as cheap as possible to evaluate and differentiate.

    The two differ by rounding, and where `term` is NaN through `0 * inf` or `inf - inf`.
    """
    if term.size == 1:
        return _reduce_inner_sums(reshape(term, ()), depth=4)
    if not all(_can_square(x.value) for x in row_nodes([term]) if x.value is not None):
        return term.sum()
    with np.errstate(all="ignore"):
        flow = _Flow()
        flow.send(term, (), np.array(1.0), term.shape)
        for node in reversed(walk([term], below=_linear_args)):
            arrivals = flow.waiting.pop(node, {})
            for factors, weights in arrivals.items():
                room = max(len(arrivals), len(factors)) < MAX_FACTORS
                if weights.any() and not (room and _distribute(flow, node, factors, weights)):
                    flow.atoms.append((factors, node, weights))
        return _assemble(flow)


def _can_square(data: Array) -> bool:
    """Whether this data's units leave its squares well within the range of a float."""
    size = np.abs(data).max(where=np.isfinite(data), initial=0)
    return bool(size == 0 or 1e-100 < size < 1e100)


def _reduce_inner_sums(node: Expr, depth: int) -> Expr:
    """A term that was summed by hand, as in `-0.5 * np.sum(r**2)`."""
    if node.op is SUM and node.args[0].size >= FEW_ROWS:
        return reduced_sum(node.args[0])
    if depth and node.op.elementwise:
        return with_args(node, [_reduce_inner_sums(arg, depth - 1) for arg in node.args])
    return node


def _linear_args(node: Expr) -> Sequence[Expr]:
    return node.args if node.size > 1 and node.op in _LINEAR else ()


@dataclass
class _Flow:
    """The weights on their way down, and where they stopped."""

    waiting: dict[Expr, dict[Factors, Weights]] = field(default_factory=dict)
    atoms: list[tuple[Factors, Expr, Weights]] = field(default_factory=list)
    # The sum under these factors is this fill unless the test holds on each weighted row.
    guards: list[tuple[Factors, float, Expr, Weights]] = field(default_factory=list)

    def send(self, node: Expr, factors: Factors, weights: Array, shape: Shape) -> None:
        """Add weights for the node broadcast to this shape."""
        arrivals = self.waiting.setdefault(node, {})
        weights = _unbroadcast(weights, shape, node)
        arrivals[factors] = arrivals[factors] + weights if factors in arrivals else weights


def _unbroadcast(weights: Array, shape: Shape, node: Expr) -> Weights:
    if weights.ndim == 0:
        return np.asarray(weights * (np.prod(shape) // max(node.size, 1)))
    padded = (1,) * (len(shape) - node.ndim) + node.shape
    axes = tuple(axis for axis, n in enumerate(padded) if n != shape[axis])
    weights = np.broadcast_to(weights, shape)
    return np.reshape(weights.sum(axes) if axes else weights, node.shape)


def _distribute(flow: _Flow, node: Expr, factors: Factors, weights: Weights) -> bool:
    """Pass the weights on to the node's arguments, if it is linear in them."""
    op, args, shape = node.op, node.args, node.shape
    if node.value is not None or not _linear_args(node):
        return False
    if op in _SUMS and not _may_cancel(node):
        for place, arg in enumerate(args, 1):
            minus = op in (ops.subtract, ops.negative) and place == len(args)
            flow.send(arg, factors, -weights if minus else weights, shape)
    elif op is TAKE and (index := args[1].value) is not None:
        spread = np.broadcast_to(weights, shape).ravel()
        counts = np.bincount(index.ravel().astype(np.intp), spread, args[0].size)
        flow.send(args[0], factors, counts.reshape(args[0].shape), args[0].shape)
    elif op is SUM:
        kept = weights.reshape(kept_shape(node)) if weights.ndim else weights
        flow.send(args[0], factors, kept, args[0].shape)
    elif op is ops.where:
        return _choose(flow, node, factors, weights)
    elif split := split_factor(node, lambda x: x.size == 1 and x.value is None):
        x, (_, scalar) = split
        flow.send(x, (*factors, (op, reshape(scalar, ()))), weights, shape)
    elif split := split_factor(node, lambda x: x.value is not None):
        x, (_, known) = split
        if (product := _weigh(weights, known, op is ops.divide)) is None:
            return False
        flow.send(x, factors, product, shape)
    elif op is ops.divide and args[0].value is not None and args[0].size > 1:
        if (product := _weigh(weights, args[0])) is None:
            return False
        flow.atoms.append((factors, 1 / args[1], _unbroadcast(product, shape, args[1])))
    else:
        return False
    return True


def _may_cancel(node: Expr) -> bool:
    """Whether this is a residual such as `y - mu`, whose sides may be far larger than itself."""
    if node.op is ops.subtract and all(map(is_leaf, node.args)):
        return True
    has_data = any(arg.value is not None and arg.size > 1 for arg in node.args)
    return has_data and is_linear_predictor(node)


def _weigh(weights: Weights, known: Expr, divide: bool = False) -> Array | None:
    """The weights with a known factor folded in, or None if that is not finite."""
    product = (np.divide if divide else np.multiply)(weights, np.asarray(known.value))
    if not np.isfinite(product).all():
        product = np.where(weights == 0, 0.0, product)
    return np.asarray(product) if np.isfinite(product).all() else None


def _choose(flow: _Flow, node: Expr, factors: Factors, weights: Weights) -> bool:
    test, a, b = node.args
    if test.value is not None:
        flow.send(a, factors, weights * (test.value != 0), node.shape)
        flow.send(b, factors, weights * (test.value == 0), node.shape)
        return True
    holds = test if is_truth(test) else test != 0
    branches = ((holds, a, b), (test == 0, b, a))
    for condition, value, otherwise in branches:
        fill = number(otherwise)
        if fill is not None and not np.isfinite(fill) and not weights.min() < 0 < weights.max():
            fill = fill if weights.max() > 0 else -fill
            rows = _unbroadcast(np.abs(weights), node.shape, condition)
            flow.guards.append((factors, fill, condition, rows))
            flow.send(value, factors, weights, node.shape)
            return True
    if test.size == 1:
        for condition, value, _ in branches:
            flow.send(value, (*factors, (ops.times, reshape(condition, ()))), weights, node.shape)
    return test.size == 1


def _all_hold(test: Expr, weights: Weights) -> Expr:
    """Whether the test holds on each row of positive weight."""
    verdicts, by_row = [], []
    for node in walk([test], below=lambda x: x.args if x.op is ops.logical_and else ()):
        if node.op is ops.logical_and:
            continue
        rows = np.asarray(_unbroadcast(weights, test.shape, node) > 0, dtype=float)
        simple = all(arg.size == 1 or arg.value is not None for arg in node.args)
        if node.size == 1:
            verdicts.append(reshape(node, ()))
        elif node.op in (ops.less, ops.less_equal) and simple:  # only the data's extreme matters
            live = np.broadcast_to(rows > 0, node.shape)
            low, high = (
                reshape(x, ()) if x.value is None else extreme(x.value[live])
                for x, extreme in zip(node.args, (np.max, np.min), strict=True)
            )
            verdicts.append(node.op(low, high))
        else:
            by_row.append((node == 0, rows))
    verdicts += [failures == 0 for failures in _totals(by_row)]
    return functools.reduce(ops.logical_and, verdicts)


def _assemble(flow: _Flow) -> Expr:
    atoms = [_unscaled(*atom) for atom in flow.atoms]
    parts: dict[Factors, list[Expr]] = defaultdict(list)
    for (factors, _, _), part in zip(atoms, _totals([atom[1:] for atom in atoms]), strict=True):
        parts[factors].append(part)
    guards: dict[Factors, list[tuple[Expr, float]]] = defaultdict(list)
    for factors, fill, test, weights in flow.guards:
        guards[factors].append((_all_hold(test, weights), fill))
    nested = dict.fromkeys(f[:n] for f in [(), *parts, *guards] for n in range(len(f) + 1))
    for factors in sorted(nested, key=len, reverse=True):
        result = add_all(parts[factors])
        for holds, fill in sorted(guards[factors], key=lambda guard: math.isnan(guard[1])):
            result = ops.where(holds, result, fill)
        if factors:
            parts[factors[:-1]].append(scaled(result, factors[-1]))
    return result


def _unscaled(factors: Factors, atom: Expr, weights: Weights) -> tuple[Factors, Expr, Weights]:
    """Move unknown scalars out of a square: Σ (x / s)² = (Σ x²) / s / s."""
    if atom.size == 1 or not (atom.op is ops.square or _is_self_product(atom)):
        return factors, atom, weights
    x = atom.args[0]
    while split := split_factor(x, lambda s: not s.shape and s.value is None):
        x, factor = split
        factors = (*factors, factor, factor)
    return factors, ops.square(x), weights


def _is_self_product(node: Expr) -> bool:
    return node.op is ops.multiply and node.args[0] is node.args[1]


def _totals(atoms: Sequence[tuple[Expr, Weights]]) -> list[Expr]:
    """The weighted sum of each atom."""
    large = [atom.value is None and atom.size >= FEW_ROWS for atom, _ in atoms]
    analyse = sum(large) <= MAX_ATOMS
    totals: dict[int, Expr] = {}
    for i, (atom, weights) in enumerate(atoms):
        if atom.value is not None:
            totals[i] = const(np.where(weights == 0, 0.0, weights * atom.value).sum())
        elif not (large[i] and analyse and weights.any()):
            totals[i] = weighted_total(atom, weights)
        elif (folded := affine_total(atom, weights)) is not None:
            totals[i] = folded
    rest = [i for i in range(len(atoms)) if i not in totals]
    totals.update(zip(rest, merged_totals([atoms[i] for i in rest]), strict=True))
    return [totals[i] for i in range(len(atoms))]
