"""Recurrences in a few scalars, with only the work that must wait for the step before.

A step is given as an elementwise expression over the whole series, in which each carry is a
variable. Whatever does not depend on a carry is then an ordinary array, computed before the loop,
and whatever no carry depends on is computed from their history after it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ppl.graph.analysis.degree import is_linear_loop
from ppl.graph.arrays import broadcast, positions, take
from ppl.graph.data import Array
from ppl.graph.expr import Expr, Op, make, variable
from ppl.graph.gradient import pull_back
from ppl.graph.loops.body import Body, fresh
from ppl.graph.loops.linear import affine_forms
from ppl.graph.simplify import number
from ppl.graph.traversal import dependants, evaluate, substitute, walk


@dataclass(frozen=True, eq=False, repr=False)
class Step(Body):
    """A closed graph of scalars, from the carries and then other inputs to the next carries.

    The node's arguments are the first carries, then a series or a scalar for each other input.
    Its value has a row for each carry, from before the first step to after the last.
    """

    backward: bool

    def __repr__(self) -> str:
        return f"{self.backward} {super().__repr__()}"


def recur(
    updates: Mapping[Expr, Expr], starts: Mapping[Expr, Expr], backward: bool
) -> tuple[dict[Expr, Expr], dict[Expr, Expr]]:
    """What to substitute for the carries and their updates, and each carry's last value."""
    for carry, update in updates.items() if len(updates) > 1 else ():
        others = {key: x for key, x in updates.items() if key is not carry}
        if carry not in set(walk(others.values())) and affine_forms([update], [carry]):
            series, last = recur(others, starts, backward)  # a running sum, say, comes after
            after, end = recur({carry: substitute([update], series)[0]}, starts, backward)
            return series | after, last | end
    inner = dependants(updates.values(), updates)
    nodes = [node for node in walk(updates.values()) if node in inner and node.args]
    used = [*updates.values(), *(arg for node in nodes for arg in node.args)]
    outer = [x for x in dict.fromkeys(used) if x not in inner and number(x) is None]
    closed = {x: variable(("step", i)) for i, x in enumerate([*updates, *outer])}
    outputs, steps = _reshaped(list(updates.values()), closed), len(next(iter(updates)))
    step = Step(tuple(closed.values()), tuple(outputs), steps, backward)
    shape = len(updates), steps + 1
    history = make(RECURRENCE, [*(starts[carry] for carry in updates), *outer], shape, step)
    series, last = {}, {}
    for (carry, update), row in zip(updates.items(), positions(shape), strict=True):
        before, after_ = (row[1:], row[:-1]) if backward else (row[:-1], row[1:])
        series[carry], last[carry] = take(history, before), take(history, row[backward - 1])
        if update in inner and update.args:
            series[update] = take(history, after_)
    return series, last


def updates_of(node: Expr, carries: Sequence[Expr]) -> list[Expr]:
    """What each step of a recurrence gives, if the series of carries that it meets are these."""
    values = [*carries, *node.args[len(carries) :]]
    return _reshaped(node.params.outputs, dict(zip(node.params.inputs, values, strict=True)))


def _reshaped(roots: Sequence[Expr], inputs: Mapping[Expr, Expr]) -> list[Expr]:
    """An elementwise graph on inputs of other shapes."""
    new = dict(inputs)
    for node in walk(roots, skip=new):
        new[node] = node.op(*(new[arg] for arg in node.args)) if node.args else node
    return [new[root] for root in roots]


def _evaluate(node: Expr, *args: Array) -> Array:
    step: Step = node.params
    count, steps = node.shape[0], node.shape[1] - 1
    columns = [list(args[:count])]
    for t in range(steps)[:: -1 if step.backward else 1]:
        values = [*columns[-1], *(x[t] if x.ndim else x for x in args[count:])]
        columns.append(evaluate(step.outputs, dict(zip(step.inputs, values, strict=True))))
    return np.transpose(columns[:: -1 if step.backward else 1])


def _gradient(
    node: Expr, adjoint: Expr, wanted: Sequence[bool], masked: bool = True
) -> list[Expr | None]:
    """The carries' adjoints follow an affine recurrence the other way, and give all the others."""
    step: Step = node.params
    count, shape, index = node.shape[0], (node.shape[1] - 1,), positions(node.shape)
    before, after = (index[:, 1:], index[:, :-1])[:: 1 if step.backward else -1]
    values = [*(take(node, row) for row in before), *node.args[count:]]
    inputs, seeds = [fresh(x.shape) for x in values], [fresh(shape) for _ in before]
    outputs = _reshaped(step.outputs, dict(zip(step.inputs, inputs, strict=True)))
    pairs = [(broadcast(x, shape), seed) for x, seed in zip(outputs, seeds, strict=True)]
    order = [i for i in range(len(inputs)) if i < count or wanted[i]]
    pulled = pull_back(pairs, [inputs[i] for i in order], masked)
    known = {x: take(node, row) for x, row in zip(outputs, after, strict=True) if x.shape}
    pulled = substitute(pulled, known | dict(zip(inputs, values, strict=True)))
    updates = {x: take(adjoint, before[i]) + pulled[i] for i, x in enumerate(seeds)}
    starts = {x: take(adjoint, index[i, step.backward - 1]) for i, x in enumerate(seeds)}
    series, first = recur(updates, starts, not step.backward)
    shares = [first[seed] for seed in seeds] + substitute(pulled[count:], series)
    found = dict(zip(order, shares, strict=True))
    return [found.get(i) for i in range(len(inputs))]


RECURRENCE = Op(
    "recurrence",
    _evaluate,
    _gradient,
    plain_gradient=partial(_gradient, masked=False),
    linear=lambda node, at: is_linear_loop(node, at, node.shape[0]),
)
