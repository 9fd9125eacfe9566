"""The op: its body, its gradient, and the native routines that both become.

A solution is compiled as a slice of a tape, and its gradient as a walk back along the same tape,
so a kernel that needs both solves the system once.
"""

import functools
import importlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ppl.graph import Array, Expr, Shape, const, cost, positions, take, variable
from ppl.graph.analysis.pieces import joined, parted
from ppl.graph.expr import Op, make
from ppl.graph.loops.body import Body, Driver, fresh
from ppl.native import Kernel
from ppl.ode.bodies import backward, forward
from ppl.ode.layout import HEADER, scratch_size, tape_size

STAGE_COST = 100  # of the solver's own work for each call of a body, apart from each state's


@dataclass(frozen=True, eq=False, repr=False)
class System(Body):
    """From (t, y, *shared) to dy/dt, and then what `jumps.next_jump` gives.

    The node's arguments are t0, y0, the shared values, the times, and rtol followed by each atol.
    """

    capacity: int  # the most steps
    rtol: float

    @property
    def error(self) -> float:
        """Other output times give other steps, and the errors of many steps add up."""
        return min(1000 * self.rtol, 0.1)

    def sources(self) -> dict[Expr, tuple[int, ...]]:
        t, _, *shared = self.inputs
        return {t: (0, len(self.inputs))} | {x: (i,) for i, x in enumerate(shared, 2)}

    def __repr__(self) -> str:
        return f"{self.capacity} {super().__repr__()}"


def tape(system: System, t0: Expr, y0: Expr, *rest: Expr) -> Expr:
    """The record of a solve, laid out as in `ppl.ode.tape`."""
    *shared, times, tolerances = rest
    size = tape_size(y0.size, times.size, system.capacity)
    padded = joined([*shared, const([0.0])])  # so that there is always an array
    return make(TAPE, [t0, y0, padded, times, tolerances], (size,), system)


def outcome(system: System, args: Sequence[Expr]) -> tuple[int, float]:
    """How a solve on known arguments ends, and at what time."""
    start = fresh(())  # an unknown, or the whole tape would be computed and kept as a constant
    header = take(tape(system, start, *args[1:]), np.arange(2))
    status, reached = Kernel([start], [header])([float(args[0])])[1]
    return int(status), float(reached)


def _solution(*args: Expr, params: System) -> Expr:
    return take(tape(params, *args), HEADER + positions(args[-2].shape + args[1].shape))


def _gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr | None]:
    """The adjoints come end to end, with zeros for the shared values that are not wanted."""
    params, inputs = (node.params, tuple(wanted[2:-2])), node.args[:-1]
    backward(*params)  # which raises now, if f has no gradient
    flat = make(ADJOINTS, [*node.args, adjoint], (sum(x.size for x in inputs),), params)
    return [*parted(flat, inputs), None]


def _adjoints(*args: Expr, params: tuple[System, tuple[bool, ...]]) -> Expr:
    record, size = tape(params[0], *args[:-1]), sum(x.size for x in args[:-2])
    return make(RETRACE, [record, *record.args[1:4], args[-1]], (size,), params)


def _driver(module: str, node: Expr, system: System, bodies: Sequence[Body | None]) -> Driver:
    native = importlib.import_module(f"ppl.ode.{module}")  # which loads Numba
    n, shared, times = (x.size for x in node.args[1:4])
    optional = [body is not None for body in (*bodies, None, None)[2:4]]
    sizes = [n, shared - 1, times, system.capacity, *optional]
    scratch, called = scratch_size(n, shared), list(filter(None, bodies))
    return Driver(native.routine(), sizes, scratch, bodies=called, has_status=node.op is TAPE)


@functools.lru_cache(maxsize=8)
def _kernel(op: Op, shapes: tuple[Shape, ...], shape: Shape, params: object) -> Kernel:
    inputs = [variable(("argument", i), each) for i, each in enumerate(shapes)]
    return Kernel(inputs, [make(op, inputs, shape, params)])


def _evaluate(node: Expr, *values: Array) -> Array:
    """The solver has no second form in NumPy: it would be a thousand times slower."""
    kernel = _kernel(node.op, tuple(x.shape for x in node.args), node.shape, node.params)
    return kernel(np.concatenate([np.ravel(x) for x in values]))[1]


def _own_cost(node: Expr) -> float:
    return float(node.params.runs * (STAGE_COST + 10 * node.args[1].size))


def _adjoints_cost(node: Expr) -> float:
    system, wanted = node.params
    body = backward(system, wanted)[0]
    return float(system.runs * (STAGE_COST + 10 * node.args[1].size + cost(body.outputs)))


SOLUTION = Op("solve_ode", _evaluate, _gradient, expand=_solution, cost=_own_cost)
ADJOINTS = Op("ode_adjoints", _evaluate, expand=_adjoints, cost=_adjoints_cost)
TAPE = Op(
    "ode_tape",
    _evaluate,
    native=lambda node: _driver("forward", node, node.params, forward(node.params)),
)
RETRACE = Op(
    "ode_retrace",
    _evaluate,
    native=lambda node: _driver("backward", node, node.params[0], backward(*node.params)),
)
