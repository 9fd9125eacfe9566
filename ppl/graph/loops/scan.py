"""`ppl.scan`: one node that holds the graph of a single step, or for a small step, a recurrence."""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, chain
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.graph.arrays import broadcast, end_to_end, pick, positions, reshape, scatter, take
from ppl.graph.data import Array, Shape
from ppl.graph.expr import Expr, Op, as_expr, make, variable
from ppl.graph.gradient import pull_back
from ppl.graph.loops.recurrence import fresh, recur
from ppl.graph.loops.scalars import is_small, written_out
from ppl.graph.traversal import dependants, evaluate, fingerprint, substitute, walk

in_step: ContextVar[bool] = ContextVar("in_step", default=False)  # while a step is traced


@dataclass(frozen=True, eq=False)
class Body:
    """One step, as a closed graph from (carries, xs, shared) to (updates, ys).

    The node's arguments follow `inputs`. Its value is flat: the last carries, then each stacked y.
    """

    carries: tuple[Expr, ...]
    xs: tuple[Expr, ...]
    shared: tuple[Expr, ...]
    updates: tuple[Expr, ...]
    ys: tuple[Expr, ...]
    steps: int
    backward: bool

    @property
    def inputs(self) -> tuple[Expr, ...]:
        return self.carries + self.xs + self.shared

    @property
    def outputs(self) -> tuple[Expr, ...]:
        return self.updates + self.ys

    @cached_property
    def result_shapes(self) -> list[Shape]:
        return [c.shape for c in self.carries] + [(self.steps, *y.shape) for y in self.ys]

    @cached_property
    def offsets(self) -> list[int]:
        return list(accumulate(map(math.prod, self.result_shapes), initial=0))

    def unpack(self, flat: Expr) -> list[Expr]:
        return [take(flat, index) for index in end_to_end(self.result_shapes)]

    def __repr__(self) -> str:
        return f"{self.steps} {self.backward} {[fingerprint([e]) for e in self.outputs]}"


def scan(fn: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any) -> tuple[Any, Any]:
    """Run `carry, y = fn(carry, x)` along the first axis of `xs`; return `(last_carry, ys)`.

    `init`, `xs` and `y` may each be a tuple, and `y` may be None. `fn` is traced once and
    compiled as a loop, so the length of the series does not affect compile time.
    """
    inits, series = _items(init), _items(xs)
    if len({x.shape[:1] for x in series}) != 1 or not series[0].shape:
        shapes = ", ".join(str(x.shape) for x in series)
        raise ModelError(f"ppl.scan needs xs of one length along their first axis, not {shapes}.")
    carries = [fresh(x.shape) for x in inits]
    items = [fresh(x.shape[1:], "x") for x in series]
    token = in_step.set(True)
    try:
        result = fn(_like(init, carries), _like(xs, items))
    finally:
        in_step.reset(token)
    if not isinstance(result, tuple) or len(result) != 2:
        raise ModelError("The function given to ppl.scan must return a pair: (carry, y).")
    updates, ys = _items(result[0]), _items(result[1])
    before, after = [x.shape for x in inits], [x.shape for x in updates]
    if before != after:
        raise ModelError(
            f"In ppl.scan the carry starts with shapes {before} but one step gives {after}. "
            "Give init the shapes that the step returns."
        )
    # The reverse pass needs the carry that each step began with, so that is recorded too.
    results = _loop(carries, items, updates, ys + carries, inits + series, backward=False)
    return _like(init, results[: len(inits)]), _like(result[1], results[len(inits) :][: len(ys)])


def _items(value: Any) -> list[Expr]:
    items = () if value is None else value if isinstance(value, tuple) else (value,)
    return [as_expr(item) for item in items]


def _like(template: Any, items: list[Expr]) -> Any:
    return None if template is None else tuple(items) if isinstance(template, tuple) else items[0]


def _numbered(kind: str, nodes: list[Expr]) -> tuple[Expr, ...]:
    return tuple(variable((kind, i), node.shape) for i, node in enumerate(nodes))


def _loop(
    carries: list[Expr],
    items: list[Expr],
    updates: list[Expr],
    ys: list[Expr],
    args: list[Expr],
    backward: bool,
) -> list[Expr]:
    """Close the step over whatever does not change between steps, which is computed outside."""
    outputs = updates + ys
    inner = dependants(outputs, carries + items)
    used = outputs + [arg for node in walk(outputs) if node in inner for arg in node.args]
    outer = [node for node in dict.fromkeys(used) if node not in inner and node.value is None]
    named = _numbered("carry", carries), _numbered("x", items), _numbered("shared", outer)
    renaming = dict(zip(carries + items + outer, sum(named, ()), strict=True))
    closed = tuple(substitute(outputs, renaming))
    steps = len(args[len(carries)])
    body = Body(*named, closed[: len(updates)], closed[len(updates) :], steps, backward)
    if not steps:
        return args[: len(carries)] + [broadcast(0.0, (0, *y.shape)) for y in ys]
    if is_small(body.inputs + body.outputs):
        return _in_scalars(body, args + outer)
    return body.unpack(make(SCAN, args + outer, (body.offsets[-1],), body))


def _in_scalars(body: Body, args: list[Expr]) -> list[Expr]:
    """The same results from a recurrence, in which each element of the step is a series."""
    n, m, steps = len(body.carries), len(body.xs), body.steps
    firsts = [[take(x, i) for i in range(x.size)] for x in args[:n] + args[n + m :]]
    carries = [[fresh((steps,)) for _ in range(x.size)] for x in body.carries]
    columns = [
        [x] if x.ndim == 1 else [pick(x, at) for at in positions(x.shape).reshape(steps, -1).T]
        for x in args[n : n + m]
    ]
    inputs = dict(zip(body.inputs, carries + columns + firsts[n:], strict=True))
    outputs = written_out(body.outputs, inputs)
    updates, starts = (
        dict(zip(chain(*carries), chain(*each[:n]), strict=True)) for each in (outputs, firsts)
    )
    series, last = recur(updates, starts, body.backward) if updates else ({}, {})
    results = [[last[x] for x in carry] for carry in carries]
    results += [[broadcast(x, (steps,)) for x in substitute(y, series)] for y in outputs[n:]]
    return [_joined(items, shape) for items, shape in zip(results, body.result_shapes, strict=True)]


def _joined(items: list[Expr], shape: Shape) -> Expr:
    """The items side by side along the last axes."""
    if len(items) == 1:
        return reshape(items[0], shape)
    places = (np.arange(i, math.prod(shape), len(items)) for i in range(len(items)))
    return scatter([(x, at.reshape(x.shape)) for x, at in zip(items, places, strict=True)], shape)


def _evaluate(node: Expr, *args: Array) -> Array:
    body: Body = node.params
    n, m = len(body.carries), len(body.xs)
    carries, ys = list(args[:n]), [np.empty((body.steps, *y.shape)) for y in body.ys]
    for t in range(body.steps)[:: -1 if body.backward else 1]:
        values = [*carries, *(x[t] for x in args[n : n + m]), *args[n + m :]]
        results = evaluate(body.outputs, dict(zip(body.inputs, values, strict=True)))
        carries = results[:n]
        for y, value in zip(ys, results[n:], strict=True):
            y[t] = value
    return np.concatenate([np.ravel(x) for x in carries + ys])


def _gradient(
    node: Expr, adjoint: Expr, wanted: Sequence[bool], masked: bool = True
) -> list[Expr | None]:
    """A loop the other way, which carries the adjoints of the carries and of the shared values."""
    body: Body = node.params
    if body.backward:
        raise ModelError("ppl.scan has no second derivative.")
    n, m = len(body.carries), len(body.xs)
    history, adjoints = body.unpack(node)[len(body.result_shapes) - n :], body.unpack(adjoint)
    y_count = len(body.ys) - n

    def like(nodes: Sequence[Expr]) -> list[Expr]:
        return [fresh(item.shape) for item in nodes]

    items = like(body.carries + body.xs)
    inputs = items + like(body.shared)
    step = substitute(body.updates + body.ys[:y_count], dict(zip(body.inputs, inputs, strict=True)))
    seeds = like(step)
    moving = [i for i in range(n, n + m) if wanted[i]]
    shared = [i for i in range(n + m, len(inputs)) if wanted[i]]
    sums = like([inputs[i] for i in shared])
    zeros = [broadcast(0.0, item.shape) for item in sums]
    order = [*range(n), *shared, *moving]
    pulled = pull_back(list(zip(step, seeds, strict=True)), [inputs[i] for i in order], masked)
    pulled = substitute(pulled, dict(zip(inputs[n + m :], node.args[n + m :], strict=True)))
    results = _loop(
        carries=seeds[:n] + sums,
        items=items + seeds[n:],
        updates=pulled[:n] + [a + b for a, b in zip(sums, pulled[n:], strict=False)],
        ys=pulled[n + len(sums) :],
        args=[*adjoints[:n], *zeros, *history, *node.args[n : n + m], *adjoints[n : n + y_count]],
        backward=True,
    )
    found = dict(zip(order, results, strict=True))
    return [found.get(i) for i in range(len(inputs))]


SCAN = Op("scan", _evaluate, _gradient, plain_gradient=partial(_gradient, masked=False))
