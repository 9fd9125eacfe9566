"""Write a scan as a loop around its step.

Each step waits for the one before, so what counts is latency. A small step is therefore written
out in scalars, whose carries stay in registers.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from ppl.graph import ops
from ppl.graph.arrays import (
    BROADCAST,
    MAX,
    SCATTER,
    TAKE,
    add_all,
    broadcast_positions,
    is_basic,
    kept_shape,
)
from ppl.graph.data import Array
from ppl.graph.expr import Expr, const, variable
from ppl.graph.scan import Body
from ppl.graph.traversal import walk
from ppl.native.ir import Place, Value

if TYPE_CHECKING:
    from ppl.native.program import Program

SMALL = 9  # the largest array in a step that is written out

type Placed = list[tuple[Expr, Place]]
type Scalars = dict[Expr, Array]  # each node as an object array of scalar nodes


def write_scan(outer: Program, node: Expr) -> None:
    """Write the loop, which leaves the last carries and the stacked ys in the node's memory."""
    body: Body = node.params
    args, result = [outer.place(arg) for arg in node.args], outer.allocate(node)
    if (scalars := _scalars(body)) is None:
        _in_memory(outer, body, args, result)
    else:
        _in_registers(outer, body, args, result, scalars)


def _in_memory(outer: Program, body: Body, args: list[Place], result: Place) -> None:
    """The carries take turns in two buffers, so that a step never overwrites its input."""
    code, size = outer.code, body.offsets[len(body.carries)]
    pair = outer.memory.workspace(2 * size)
    for carry, offset, arg in zip(body.carries, body.offsets, args, strict=False):
        code.copy(pair + offset, arg, carry.size)
    with code.repeat(body.steps) as count:
        inputs, ys = _step_places(body, args, result, count)
        old, new = pair + (count & 1) * size, pair + (1 - (count & 1)) * size
        inputs += [(x, old + at) for x, at in zip(body.carries, body.offsets, strict=False)]
        updates = [(x, new + at) for x, at in zip(body.updates, body.offsets, strict=False)]
        outer.nested(inputs).run(updates + ys)
    code.copy(result, pair + body.steps % 2 * size, size)


def _in_registers(
    outer: Program, body: Body, args: list[Place], result: Place, scalars: Scalars
) -> None:
    def each(arrays: Iterable[tuple[Expr, Place]]) -> Placed:
        return [(x, at + i) for array, at in arrays for i, x in enumerate(scalars[array].flat)]

    starts = each(zip(body.carries, args, strict=False))
    carries = {x: outer.code.local(start.load()) for x, start in starts}
    updates = [x for array in body.updates for x in scalars[array].flat]
    with outer.code.repeat(body.steps) as count:
        inputs, ys = _step_places(body, args, result, count)
        step = outer.nested(each(inputs))
        step.registers.update({x: local.load() for x, local in carries.items()})
        step.run([*zip(updates, carries.values(), strict=True), *each(ys)])
    for i, local in enumerate(carries.values()):
        (result + i).store(local.load())


def _step_places(
    body: Body, args: list[Place], result: Place, count: Value
) -> tuple[Placed, Placed]:
    """Where this turn of the loop finds its xs and shared values, and where it puts its ys."""
    n, m = len(body.carries), len(body.xs)
    t = body.steps - 1 - count if body.backward else count
    xs = [arg + t * x.size for arg, x in zip(args[n:], body.xs, strict=False)]
    ys = [(y, result + at + t * y.size) for y, at in zip(body.ys, body.offsets[n:], strict=False)]
    return list(zip(body.inputs[n:], xs + args[n + m :], strict=True)), ys


def _scalars(body: Body) -> Scalars | None:
    """The step written out in scalars, if it is small and plain."""
    nodes = walk([*body.inputs, *body.updates, *body.ys])
    for node in nodes:
        indices = node.args[1::2] if node.op in (TAKE, SCATTER) else ()
        if node.size > SMALL or not is_basic(node) or any(i.value is None for i in indices):
            return None
    found: Scalars = {}
    for node in nodes:
        items = _elements(node, [found[arg] for arg in node.args])
        found[node] = np.fromiter(items, object, node.size).reshape(node.shape)
    return found


def _elements(node: Expr, args: list[Array]) -> list[Expr]:
    if node.value is not None:
        return [const(value) for value in node.value.flat]
    if not node.args:
        return [variable((node.params, i)) for i in range(node.size)]
    if node.op.elementwise:
        rows = zip(*(np.broadcast_to(arg, node.shape).flat for arg in args), strict=True)
        return [row[0] if node.op is BROADCAST else node.op(*row) for row in rows]
    if node.op is TAKE:
        return [args[0].flat[int(i)] for i in np.asarray(node.args[1]).flat]
    if node.op is SCATTER:
        places = [np.asarray(index) for index in node.args[1::2]]
    else:
        places = [broadcast_positions(kept_shape(node), args[0].shape)]
    groups: list[list[Expr]] = [[] for _ in range(node.size)]
    for values, place in zip(args[::2], places, strict=True):
        for value, i in zip(values.flat, place.flat, strict=True):
            groups[int(i)].append(value)
    return [functools.reduce(ops.maximum, g) if node.op is MAX else add_all(g) for g in groups]
