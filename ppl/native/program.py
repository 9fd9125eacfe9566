"""Write a scheduled graph: its scalar steps, its calls and its recurrences."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ppl.graph.arrays import MAX, SCATTER, TAKE, parts_of
from ppl.graph.expr import CONST, Expr, Routine
from ppl.graph.loops.recurrence import RECURRENCE
from ppl.graph.loops.scan import SCAN
from ppl.native import maths
from ppl.native.ir import INTEGER, Place, Value
from ppl.native.loops import LoopWriter
from ppl.native.matrices import is_small, write_matrices
from ppl.native.memory import Memory
from ppl.native.recurrence import write_recurrence
from ppl.native.scan import write_scan
from ppl.native.schedule import Loop, Part, lower, schedule, view_offset

_BLOCK = 64  # LLVM's time is superlinear in the length of a block, and of a value's life
_LONG = 600  # so a program with more steps than this passes scalars between blocks in memory


class Program:
    """One graph being written. It knows which nodes are in registers, and which in memory."""

    def __init__(self, memory: Memory, inputs: Mapping[Expr, Place], lanes: int) -> None:
        self.memory, self.code, self.lanes = memory, memory.code, lanes
        self.places = dict(inputs)
        self.registers: dict[Expr, Value] = {}
        self.destinations: dict[Expr, Place] = {}
        self.overwrites: dict[Expr, bool] = {}

    def run(self, outputs: Sequence[tuple[Expr, Place]]) -> None:
        """Compute each output into its place, which no input may share."""
        roots = lower([node for node, _ in outputs])
        for root, (_, place) in zip(roots, outputs, strict=True):
            self.destinations.setdefault(root, place)
        steps = schedule(roots)
        for count, step in enumerate(steps):
            if len(steps) > _LONG and count % _BLOCK == 0:
                for node in self.registers:
                    self.place(node)
                self.registers.clear()
                self.code.new_block()
            self._step(step)
        for root, (_, place) in zip(roots, outputs, strict=True):
            if root.size == 1 and self.places.get(root) is not place:
                place.store(self.scalar(root))
            elif root.size and self.place(root) is not place:
                self.code.copy(place, self.place(root), root.size)

    def nested(self, inputs: Iterable[tuple[Expr, Place]]) -> "Program":
        """A program for one step of a loop in this one."""
        return Program(self.memory, dict(inputs), self.lanes)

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

    def _position(self, index: Expr) -> Value | int:
        if index.value is not None:
            return int(index.value.item())
        return self.scalar(index).real().cast("fptosi", INTEGER)

    def _step(self, step: Expr | Part | Loop) -> None:
        if isinstance(step, Loop):
            LoopWriter(self, step).write()
        elif isinstance(step, Part):
            assert step.index is not None
            place = self.accumulator(step.target) + self._position(step.index)
            value = self.scalar(step.values).real()
            place.store(value if self.overwrites[step.target] else place.load() + value)
        elif (offset := view_offset(step)) is not None:
            self.places[step] = self.place(step.args[0]) + offset
        elif step.op is TAKE:
            self.registers[step] = (self.place(step.args[0]) + self._position(step.args[1])).load()
        elif step.op.elementwise:
            args = [self.scalar(arg) for arg in step.args]
            self.registers[step] = maths.apply(step.op, args, self.memory.pointer_to)
        elif step.op is SCAN:
            write_scan(self, step)
        elif step.op is RECURRENCE:
            write_recurrence(self, step)
        elif is_small(step, self.lanes):
            write_matrices(self, step)
        else:
            self._call(step, step.op.native(step))

    def _call(self, node: Expr, routine: Routine) -> None:
        buffers = [*map(self.place, node.args), self.allocate(node)]
        buffers.append(self.memory.workspace(routine.scratch))
        table = self.memory.workspace(len(buffers))
        for i, buffer in enumerate(buffers):
            (table + i).store(buffer.pointer())
        sizes = self.memory.data(np.array(routine.sizes, np.int64))
        function = self.memory.pointer_to(routine.address)
        self.memory.borrowed.append(routine.owner)
        self.code.call(function, table.pointer(), sizes.pointer(), kind="void")
