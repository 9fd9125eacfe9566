"""Write a scheduled graph: its scalar steps, its calls and its recurrences."""

from collections.abc import Sequence

import numpy as np

from ppl.graph.arrays import TAKE
from ppl.graph.expr import Expr, Routine
from ppl.graph.loops.body import Driver
from ppl.graph.loops.recurrence import RECURRENCE
from ppl.graph.loops.scan import SCAN
from ppl.native import maths
from ppl.native.ir import INTEGER, Place, Value
from ppl.native.loops import LoopWriter
from ppl.native.matrices import is_small, write_matrices
from ppl.native.recurrence import write_recurrence
from ppl.native.scan import write_scan
from ppl.native.schedule import Loop, Part, lower, schedule, view_offset
from ppl.native.scope import Scope
from ppl.native.subroutine import write_subroutine

_BLOCK = 64  # LLVM's time is superlinear in the length of a block, and of a value's life
_LONG = 600  # so a program with more steps than this passes scalars between blocks in memory
_WRITERS = {SCAN: write_scan, RECURRENCE: write_recurrence}  # ops that write loops of their own


class Program(Scope):
    """One graph being written."""

    def run(self, outputs: Sequence[tuple[Expr, Place]]) -> None:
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
        elif step.op in _WRITERS:
            _WRITERS[step.op](self, step)
        elif is_small(step, self.lanes):
            write_matrices(self, step)
        else:
            self._call(step, step.op.native(step))

    def _call(self, node: Expr, routine: Routine) -> None:
        buffers = [*map(self.place, node.args), self.allocate(node)]
        buffers.append(self.memory.workspace(routine.scratch))
        if isinstance(routine, Driver):
            buffers += [write_subroutine(self, body) for body in routine.bodies]
        table = self.memory.workspace(len(buffers))
        for i, buffer in enumerate(buffers):
            (table + i).store(buffer.pointer())
        sizes = self.memory.data(np.array(routine.sizes, np.int64))
        function = self.memory.pointer_to(routine.address)
        self.memory.borrowed.append(routine.owner)
        self.code.call(function, table.pointer(), sizes.pointer(), kind="void")
        if isinstance(routine, Driver) and routine.has_status:
            with self.code.when(self.place(node).load().differs(0.0)):
                self.memory.failure.store(self.code.literal(np.nan))
