"""Markov chains of discrete states, with time along the last axis."""

from functools import reduce
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from ppl.distributions.discrete import category
from ppl.distributions.family import WEIGHTS, Family, derived, guard
from ppl.distributions.supports import Support
from ppl.errors import ModelError
from ppl.graph import Array, Expr, Shape, as_expr, broadcast, ops, positions, take, total
from ppl.graph.expr import common_shape
from ppl.graph.functions.linalg import matmul
from ppl.graph.functions.reductions import plain


class MarkovChain(Family):
    """States from 0 to K - 1. The first has the probabilities `initial`, along its last axis.

    `transition[i, j]` is the chance of a move from i to j. An axis before those two runs over the
    T - 1 moves, and any before that over series; give it length 1 for a matrix for each series.
    """

    rules: ClassVar = {"initial": WEIGHTS, "transition": WEIGHTS}
    ranks: ClassVar = {"initial": 1, "transition": 3}
    event_ndim = 1
    any_length = True
    initial: Expr
    transition: Expr
    support: Any = derived(lambda self: Support(0.0, self.initial.shape[-1] - 1.0, discrete=True))

    def __init__(self, initial: Any, transition: Any) -> None:
        given = self._along_last_axis(initial=initial, transition=transition)
        if not any(isinstance(x, Family) for x in given.values()):
            states, shape = given["initial"].shape[-1], given["transition"].shape
            if shape[-2:] != (states, states):
                raise ModelError(
                    f"MarkovChain's initial has {states} states, so its transition must end in a "
                    f"{states} by {states} matrix, with a row for each state. It has shape {shape}."
                )
            given["transition"] = broadcast(given["transition"], (1,) * (len(shape) == 2) + shape)
        self._set(**given)

    def _event_shape(self) -> Shape:
        moves = self.transition.shape[-3]
        return (moves + 1 if moves > 1 else 1,)

    def logp(self, x: Any) -> Any:
        """Each step has its own guard, so that the sum over the states can be taken apart."""
        self, value = self._symbolic(), as_expr(x, "x")
        length, states = self._event_shape()[0], self.initial.shape[-1]
        if not value.shape or length not in (1, value.shape[-1]):
            raise ModelError(
                f"{self} needs {length} states along the last axis: not {value.shape}."
            )
        state = ops.position(value, states)
        first = positions(self.initial.shape[:-1]) * states + state[..., 0]
        moves = (positions(self.transition.shape[:-2]) * states + state[..., :-1]) * states
        steps = take(ops.log(self.transition), moves + state[..., 1:])
        inside = guard(broadcast(0.0, value.shape), self.support.conditions(value))
        sums = [total(part, [part.ndim - 1]) for part in (steps, inside)]
        start = take(ops.log(self.initial), first) + guard(as_expr(0.0), self._valid())
        whole = start + sums[0] + sums[1]
        return plain(broadcast(whole, common_shape(whole.shape, self.shape[:-1])), x)

    def marginal(self, known: Array) -> "MarkovChain":
        """The states at some of the times are a chain too, with several moves in each."""
        times, identity = np.flatnonzero(known), as_expr(np.eye(self.initial.shape[-1]))
        first, *rest = (
            reduce(matmul, map(self._move, range(a, b))) if a < b else identity
            for a, b in pairwise([0, *times])
        )
        return MarkovChain((self.initial[..., None] * first).sum(-2), _in_time(rest or [identity]))

    def given(self, x: Expr, known: Array) -> "MarkovChain":
        """The other states are a chain whose moves lean towards the next known state."""
        states, moves = np.arange(self.initial.shape[-1]), []
        ahead = as_expr(np.ones(len(states)))  # the chance of that state, from each
        for t in np.flatnonzero(~known)[::-1].tolist():
            if t + 1 < len(known):
                ahead = (x[..., t + 1, None] == states) if known[t + 1] else ahead
                ahead = (self._move(t) * ahead[..., None, :]).sum(-1)
            move = self._move(t - 1) if t else self.initial[..., None, :]
            if t and known[t - 1]:
                move = ((x[..., t - 1, None] == states)[..., None] * move).sum(-2, keepdims=True)
            weights = move * ahead[..., None, :] * np.ones((len(states), 1))
            sums = weights.sum(-1, keepdims=True)
            moves.append(ops.where(sums > 0, weights / sums, 1 / len(states)))
        return MarkovChain(moves[-1][..., 0, :], _in_time(moves[-2::-1] or moves))

    def _move(self, t: int) -> Expr:
        return as_expr(self.transition)[..., t % self.transition.shape[-3], :, :]

    def _sample(self, rng: np.random.Generator, shape: Shape) -> Array:
        *batch, length = shape
        states = self.initial.shape[-1]
        matrices = np.broadcast_to(self.transition, (*batch, length - 1, states, states))
        x, series = np.empty(shape, int), np.indices(batch, sparse=True)
        x[..., 0] = category(np.asarray(self.initial), rng.random(batch))
        for t in range(length - 1):
            x[..., t + 1] = category(matrices[(*series, t, x[..., t])], rng.random(batch))
        return x


def _in_time(matrices: list[Expr]) -> Expr:
    """The matrices along an axis of moves. Each distinct one is computed once."""
    number = {matrix: i for i, matrix in enumerate(dict.fromkeys(matrices))}
    shape = common_shape(*(matrix.shape for matrix in number))
    distinct = as_expr(np.stack([broadcast(matrix, shape) for matrix in number], -3))
    return distinct[..., np.array([number[matrix] for matrix in matrices]), :, :]
