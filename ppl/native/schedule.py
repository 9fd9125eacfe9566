"""Order a graph's work into as few loops as its dependencies allow."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ppl.graph import ops
from ppl.graph.arrays import MAX, SCATTER, SUM, TAKE, broadcast, parts_of
from ppl.graph.data import Shape
from ppl.graph.expr import Expr, Op, make
from ppl.graph.rewrites.batch import PAUSE
from ppl.graph.traversal import walk, with_args

# The sum of the logs of numbers between 1 and 2, computed as the log of their product.
LOG_PRODUCT = Op("log_product", lambda node, x: np.log(x).sum(node.params))
# The m from 1 to 2 and the k with x = 2^k m, such that log x = log m + k log 2 at the edges too.
# They are made only here, of unknowns, so they need no NumPy meaning.
MANTISSA = Op("mantissa", NotImplemented, native="mantissa", elementwise=True)
EXPONENT = Op("exponent", NotImplemented, native="exponent", elementwise=True)


def lower(roots: Sequence[Expr], done: dict[Expr, Expr] | None = None) -> list[Expr]:
    """Replace each op that has no native code with its expansion."""
    done = {} if done is None else done
    for node in walk(roots, skip=done):
        if node in done:
            continue
        new = _sum_of_logs(node)
        if new is None:
            new = with_args(node, [done[arg] for arg in node.args])
        if new.op.expand:
            options = {} if new.params is None else {"params": new.params}
            new = new.op.expand(*new.args, **options)
        done[node] = node if new is node else lower([new], done)[0]
    return [done[root] for root in roots]


def _sum_of_logs(node: Expr) -> Expr | None:
    """A long sum of logs, softplus or logaddexp, with one log in place of one for each term."""
    if node.op is not SUM or (x := node.args[0]).size < 64 * node.size:
        return None
    if node.size > 1 and node.params != (x.ndim - 1,):
        return None

    def summed(op: Op, terms: Expr) -> Expr:
        return make(op, [broadcast(terms, x.shape)], node.shape, node.params)

    if x.op is ops.log:
        (y,) = x.args
        return summed(SUM, EXPONENT(y)) * math.log(2) + summed(LOG_PRODUCT, MANTISSA(y))
    if x.op in (ops.softplus, ops.logaddexp) and x.op.expand:
        larger, logs = x.op.expand(*x.args).args
        if logs.op is ops.log1p and logs.shape == x.shape:
            return summed(SUM, larger) + summed(LOG_PRODUCT, 1 + logs.args[0])
    return None


@dataclass(frozen=True, eq=False)
class Part:
    """One contribution to a reduction or a scatter."""

    target: Expr
    values: Expr
    index: Expr | None = None


@dataclass
class Loop:
    """Work on arrays of one shape, done in one pass. Only `stored` members go to memory."""

    shape: Shape
    members: list[Expr | Part] = field(default_factory=list)
    stored: set[Expr] = field(default_factory=set)


def view_offset(node: Expr) -> int | None:
    """Where the node starts, if it is just a stretch of its argument's memory."""
    if node.op is not TAKE or (index := node.args[1].value) is None:
        return None
    start = int(index.flat[0])
    spans = index.flat[-1] - start == node.size - 1
    return start if node.size == 1 or (spans and (np.diff(index.ravel()) == 1).all()) else None


def _inputs(task: Expr | Part) -> list[tuple[Expr, bool]]:
    """What a task reads, and whether it reads that in step with its own elements."""
    if isinstance(task, Part):
        return [(task.values, True)] + ([] if task.index is None else [(task.index, True)])
    if task.op is TAKE:
        return [(task.args[0], False), (task.args[1], True)]
    fused = task.op.elementwise and task.op is not PAUSE
    return [(arg, fused and arg.size == task.size) for arg in task.args]


def schedule(roots: Sequence[Expr]) -> list[Expr | Part | Loop]:
    """The steps in order. A stage has its scalar work and calls, then one loop for each shape."""
    stage: dict[Expr | Part, int] = {}
    ready: dict[Expr, int] = defaultdict(int)  # the first stage that finds the node in memory
    shapes: dict[Expr | Part, Shape] = {}  # of the tasks that run in loops
    readers: dict[Expr, list[Expr | Part | None]] = defaultdict(list)  # None: from memory
    for node in walk(roots):
        tasks: Sequence[Expr | Part] = [node] if node.args else []
        if node.op is SCATTER:
            tasks = [Part(node, *part) for part in parts_of(node)]
        elif node.op in (SUM, MAX, LOG_PRODUCT):
            tasks = [Part(node, node.args[0])]
        for task in tasks:
            stage[task] = 0
            for arg, in_step in _inputs(task):
                fused = in_step and arg in shapes
                readers[arg].append(task if fused else None)
                stage[task] = max(stage[task], stage[arg] if fused else ready[arg])
            extent = task.values if isinstance(task, Part) else node
            by_element = task is not node or node.op.elementwise or node.op is TAKE
            if extent.size > 1 and by_element and view_offset(node) is None:
                shapes[task] = tuple(n for n in extent.shape if n != 1)
            ready[node] = max(ready[node], stage[task] + (task in shapes))
    for root in roots:
        readers[root].append(None)

    # An array that only loops read is put off until the first of them, and so is never stored.
    stored = set()
    for task in reversed(shapes):
        if isinstance(task, Expr):
            stages = [stage[task] if reader is None else stage[reader] for reader in readers[task]]
            stage[task] = min(stages)
            if max(stages) > stage[task] or any(reader is None for reader in readers[task]):
                stored.add(task)

    steps: dict[tuple[int, bool], list[Expr | Part | Loop]] = defaultdict(list)
    loops: dict[tuple[int, Shape], Loop] = {}
    for task, number in stage.items():
        if task not in shapes:
            steps[number, False].append(task)
            continue
        if (key := (number, shapes[task])) not in loops:
            loops[key] = Loop(shapes[task], stored=stored)
            steps[number, True].append(loops[key])
        loops[key].members.append(task)
    return [step for key in sorted(steps) for step in steps[key]]
