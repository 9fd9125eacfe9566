"""`ppl.scan`: one node that holds the graph of a single step, or for a small step, a recurrence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, chain
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.graph.analysis.degree import is_linear_loop
from ppl.graph.arrays import broadcast, end_to_end, pick, positions, reshape, scatter, take
from ppl.graph.data import Array, Shape
from ppl.graph.expr import Expr, Op, as_expr, make
from ppl.graph.gradient import pull_back
from ppl.graph.loops.body import Body, close, fresh, traced
from ppl.graph.loops.recurrence import recur
from ppl.graph.loops.scalars import is_small, written_out
from ppl.graph.traversal import evaluate, substitute


@dataclass(frozen=True, eq=False, repr=False)
class Scan(Body):
    """One step, from (carries, xs, shared) to (updates, ys).

    The node's value is flat: the last carries, then each stacked y.
    """

    carry_count: int
    x_count: int
    backward: bool

    @property
    def carries(self) -> tuple[Expr, ...]:
        return self.inputs[: self.carry_count]

    @property
    def xs(self) -> tuple[Expr, ...]:
        return self.inputs[self.carry_count :][: self.x_count]

    @property
    def ys(self) -> tuple[Expr, ...]:
        return self.outputs[self.carry_count :]

    def sources(self) -> dict[Expr, tuple[int, ...]]:
        return {x: (i,) for i, x in enumerate(self.inputs) if i >= self.carry_count}

    @cached_property
    def result_shapes(self) -> list[Shape]:
        return [c.shape for c in self.carries] + [(self.runs, *y.shape) for y in self.ys]

    @cached_property
    def offsets(self) -> list[int]:
        return list(accumulate(map(math.prod, self.result_shapes), initial=0))

    def unpack(self, flat: Expr) -> list[Expr]:
        return [take(flat, index) for index in end_to_end(self.result_shapes)]

    def __repr__(self) -> str:
        return f"{self.runs} {self.backward} {super().__repr__()}"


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
    result = traced("the step of ppl.scan", fn, _like(init, carries), _like(xs, items))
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


def _loop(
    carries: list[Expr],
    items: list[Expr],
    updates: list[Expr],
    ys: list[Expr],
    args: list[Expr],
    backward: bool,
) -> list[Expr]:
    """The last carries and the stacked ys, given the first carries and the series in `args`."""
    inputs, outputs, outer = close(updates + ys, carry=carries, x=items)
    steps = len(args[len(carries)])
    body = Scan(inputs, outputs, steps, len(carries), len(items), backward)
    if not steps:
        return args[: len(carries)] + [broadcast(0.0, (0, *y.shape)) for y in ys]
    if is_small(body.inputs + body.outputs):
        return _in_scalars(body, args + outer)
    return body.unpack(make(SCAN, args + outer, (body.offsets[-1],), body))


def _in_scalars(body: Scan, args: list[Expr]) -> list[Expr]:
    """The same results from a recurrence, in which each element of the step is a series."""
    n, m, steps = len(body.carries), len(body.xs), body.runs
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
    body: Scan = node.params
    n, m = len(body.carries), len(body.xs)
    carries, ys = list(args[:n]), [np.empty((body.runs, *y.shape)) for y in body.ys]
    for t in range(body.runs)[:: -1 if body.backward else 1]:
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
    body: Scan = node.params
    if body.backward:
        raise ModelError("ppl.scan has no second derivative.")
    n, m = len(body.carries), len(body.xs)
    history, adjoints = body.unpack(node)[len(body.result_shapes) - n :], body.unpack(adjoint)
    y_count = len(body.ys) - n

    def like(nodes: Sequence[Expr]) -> list[Expr]:
        return [fresh(item.shape) for item in nodes]

    inputs = like(body.inputs)
    items = inputs[: n + m]
    step = substitute(body.outputs[: n + y_count], dict(zip(body.inputs, inputs, strict=True)))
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


SCAN = Op(
    "scan",
    _evaluate,
    _gradient,
    plain_gradient=partial(_gradient, masked=False),
    linear=lambda node, at: is_linear_loop(node, at, node.params.carry_count),
)
