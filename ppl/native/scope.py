"""What the writers of loops and matrices know of the graph that they are part of."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np

from ppl.graph.arrays import MAX, SCATTER, parts_of
from ppl.graph.expr import CONST, Expr
from ppl.native.ir import Place, Value
from ppl.native.memory import Memory


class Scope(ABC):
    """Which nodes of one graph are in registers, and which in memory."""

    def __init__(self, memory: Memory, inputs: Mapping[Expr, Place], lanes: int) -> None:
        self.memory, self.code, self.lanes = memory, memory.code, lanes
        self.places = dict(inputs)
        self.registers: dict[Expr, Value] = {}
        self.destinations: dict[Expr, Place] = {}
        self.overwrites: dict[Expr, bool] = {}

    @abstractmethod
    def run(self, outputs: Sequence[tuple[Expr, Place]]) -> None:
        """Compute each output into its place, which no input may share."""

    def nested(self, inputs: Iterable[tuple[Expr, Place]]) -> Self:
        """A scope for the body of a loop in this one."""
        return type(self)(self.memory, dict(inputs), self.lanes)

    def allocate(self, node: Expr) -> Place:
        self.places[node] = self.destinations.get(node) or self.memory.workspace(node.size)
        return self.places[node]

    def place(self, node: Expr) -> Place:
        """Where a computed node is in memory."""
        if node in self.places:
            return self.places[node]
        if node.op is CONST and node.value is not None:
            self.places[node] = self.memory.data(node.value)
        else:
            self.allocate(node).store(self.registers[node])
        return self.places[node]

    def scalar(self, node: Expr) -> Value:
        if node in self.registers:
            return self.registers[node]
        if node.op is CONST and node.value is not None:
            return self.memory.number(node.value.item())
        return self.places[node].load()

    def accumulator(self, target: Expr) -> Place:
        """The memory of a reduction or scatter, cleared on first use unless all of it is set."""
        if target not in self.places:
            most, least = 2, 0
            if target.op is SCATTER and all(i.value is not None for _, i in parts_of(target)):
                index = np.concatenate([np.ravel(np.asarray(i)) for _, i in parts_of(target)])
                hits = np.bincount(index.astype(np.intp), minlength=target.size)
                most, least = int(hits.max()), int(hits.min())
            self.overwrites[target] = most == 1
            place = self.allocate(target)
            if (most, least) != (1, 1):
                self.code.fill(place, -np.inf if target.op is MAX else 0.0, target.size)
        return self.places[target]
