"""The sum over the paths of a chain, and a draw of one, as operations of the graph.

`own` has the log weight of each state at each step, and `links` that of each pair of states, for
each link or for all. Several series lie end to end, and `linked` is false where one begins.
"""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.graph import Array, Expr, as_expr, const, ops, pick, positions, take
from ppl.graph.arrays import end_to_end
from ppl.graph.expr import Op, Routine, make
from ppl.target.summing.twins import copies

FLOOR = 1e-100  # no possible weight is less, so that a product of three cannot underflow


def log_total(own: Expr, links: Expr, linked: Array) -> Expr:
    """The log of the summed weight of all paths, in time linear in their length."""
    repeats = copies(own, links, linked)
    if not (kept := repeats > 0).all():  # equal series are summed once
        own = pick(own, positions(own.shape)[:, kept])
        if links.shape[-1] > 1:
            links = pick(links, positions(links.shape)[..., kept[linked]])
    args, shift = _scaled(own, links, linked[kept], repeats[kept])
    chances = make(FORWARD_BACKWARD, args, (1 + args[0].size + args[1].size,))
    return make(LOG_TOTAL, [*args[:2], chances], ()) + shift


def path(own: Expr, links: Expr, linked: Array, uniforms: Expr) -> Expr:
    """The state at each step, drawn by forward filtering and backward sampling."""
    args, _ = _scaled(own, links, linked, np.ones(len(linked)))
    return make(PATH, [*args, uniforms], uniforms.shape)


def _scaled(own: Expr, links: Expr, linked: Array, repeats: Array) -> tuple[list[Expr], Expr]:
    """The routines' arguments, with no weight above 1, and the log of what was divided out."""

    def top(x: Expr) -> Expr:
        return ops.where(abs(x) < np.inf, ops.fixed(x), 0)

    count, tops, highest = links.shape[-1], top(own.max(0)), top(links.max())
    # A last matrix of ones joins each series to the next, and the ends to nothing.
    matrices: Any = [(links - highest).transpose(2, 0, 1), np.zeros((1, *links.shape[:2]))]
    logs = [own - tops, as_expr(np.concatenate(matrices))]
    weights = [ops.where(x > -np.inf, ops.maximum(ops.exp(x), FLOOR), 0) for x in logs]
    which = np.append(np.where(linked, (np.cumsum(linked) - 1) % count, count), count)
    shift = (tops * repeats).sum() + highest * repeats[linked].sum()
    return [*logs, *weights, const(np.c_[which, np.append(0, repeats)])], shift


def _gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr | None]:
    """The slope in a log weight is the chance of its state, or of its pair of states."""
    *logs, chances = node.args
    _, *places = end_to_end([(), *(x.shape for x in logs)])
    return [*(ops.times(adjoint, take(chances, at)) for at in places), None]


def _op(name: str) -> Op:
    def module() -> Any:
        return importlib.import_module("ppl.target.summing.filtering")

    def evaluate(node: Expr, *args: Array) -> Array:
        out, scratch = np.empty(node.size), np.empty((2, len(args[4]), len(args[0])))
        getattr(module(), name)(*(np.array(x, order="C") for x in args), out, scratch)
        return out

    def routine(node: Expr) -> Routine:
        (states, steps), count = node.args[0].shape, len(node.args[1])
        address = getattr(module(), f"{name}_routine")()
        return Routine(address, [states, steps, count], 2 * (steps + 1) * states)

    def cost(node: Expr) -> float:
        states, steps = node.args[0].shape
        return steps * (250 + 10 * states**2)  # each step waits for the last

    return Op(name, evaluate, native=routine, cost=cost)


FORWARD_BACKWARD, PATH = _op("forward_backward"), _op("sample_path")
LOG_TOTAL = Op(
    "chain_total",
    lambda node, own, links, chances: chances[0],
    _gradient,
    expand=lambda own, links, chances: take(chances, 0),
)
