"""Write a scan as a loop around its step.

Each step waits for the one before, so what counts is latency. A small step is therefore written
out in scalars, whose carries stay in registers.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ppl.graph import ops
from ppl.graph.arrays import BROADCAST, MAX, SCATTER, SUM, TAKE, add_all, kept_shape, positions
from ppl.graph.data import Array
from ppl.graph.expr import Expr, const, variable, walk
from ppl.graph.scan import Body
from ppl.native.ir import Place

if TYPE_CHECKING:
    from ppl.native.program import Program

SMALL = 9  # the largest array in a step that is written out


def write_scan(outer: Program, node: Expr) -> None:
    """Carries in memory take turns in two buffers, so that a step never overwrites its input."""
    body: Body = node.params
    code, n, m, size = outer.code, len(body.carries), len(body.xs), body.offsets[len(body.carries)]
    args, result = [outer.place(arg) for arg in node.args], outer.allocate(node)
    scalars = _scalars(body)
    if scalars is None:
        pair = outer.memory.workspace(2 * size)
        for carry, offset, arg in zip(body.carries, body.offsets, args, strict=False):
            code.copy(pair + offset, arg, carry.size)
    else:
        starts = [
            arg + i for x, arg in zip(body.carries, args, strict=False) for i in range(x.size)
        ]
        registers = [code.local(start.load()) for start in starts]
    with code.repeat(body.steps) as count:
        t = body.steps - 1 - count if body.backward else count
        xs = [arg + t * x.size for arg, x in zip(args[n:], body.xs, strict=False)]
        inputs = list(zip(body.inputs[n:], xs + args[n + m :], strict=True))
        ys = [
            (y, result + at + t * y.size) for y, at in zip(body.ys, body.offsets[n:], strict=False)
        ]
        if scalars is None:
            old, new = pair + (count & 1) * size, pair + (1 - (count & 1)) * size
            inputs += [(x, old + at) for x, at in zip(body.carries, body.offsets, strict=False)]
            updates = [(x, new + at) for x, at in zip(body.updates, body.offsets, strict=False)]
            outer.nested(dict(inputs)).run(updates + ys)
        else:
            step = outer.nested(dict(_each(scalars, inputs)))
            carries, updated = (
                [x for a in xs for x in scalars[a].flat] for xs in (body.carries, body.updates)
            )
            step.registers.update((x, at.load()) for x, at in zip(carries, registers, strict=True))
            step.run([*zip(updated, registers, strict=True), *_each(scalars, ys)])
    if scalars is None:
        code.copy(result, pair + body.steps % 2 * size, size)
    else:
        for i, register in enumerate(registers):
            (result + i).store(register.load())


def _each(
    scalars: dict[Expr, Array], arrays: Sequence[tuple[Expr, Place]]
) -> list[tuple[Expr, Place]]:
    return [(x, place + i) for array, place in arrays for i, x in enumerate(scalars[array].flat)]


def _scalars(body: Body) -> dict[Expr, Array] | None:
    """Each node of a step as an object array of scalar nodes, if the step is small and plain."""
    nodes = walk([*body.inputs, *body.updates, *body.ys])
    for node in nodes:
        indices = node.args[1::2] if node.op in (TAKE, SCATTER) else ()
        plain = not node.args or node.op.elementwise or node.op in (TAKE, SCATTER, SUM, MAX)
        if node.size > SMALL or not plain or any(index.value is None for index in indices):
            return None
    found: dict[Expr, Array] = {}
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
        places = [np.broadcast_to(positions(kept_shape(node)), args[0].shape)]
    groups: list[list[Expr]] = [[] for _ in range(node.size)]
    for values, place in zip(args[::2], places, strict=True):
        for value, i in zip(values.flat, place.flat, strict=True):
            groups[int(i)].append(value)
    return [functools.reduce(ops.maximum, g) if node.op is MAX else add_all(g) for g in groups]
