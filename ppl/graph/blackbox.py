"""Plain Python functions inside a graph."""

import copy
import ctypes
import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.graph import ops
from ppl.graph.arrays import end_to_end, reshape, take, total
from ppl.graph.data import Array, Shape, as_array, element, subscript
from ppl.graph.expr import Expr, Op, Routine, as_expr, holds_expr, make
from ppl.graph.loops.body import walk_inside

_one_at_a_time = threading.RLock()  # users' solvers are rarely thread-safe
_DOUBLES = ctypes.POINTER(ctypes.c_double)
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.POINTER(_DOUBLES), ctypes.c_void_p)


class _Pending(threading.local):
    error: BaseException | None = None


pending = _Pending()  # an exception cannot pass through native code, so it waits here


def raise_pending() -> None:
    """Raise what a callback raised under the native call that has just returned."""
    if (error := pending.error) is not None:
        pending.error = None
        raise error


def has_blackbox(roots: Iterable[Expr]) -> bool:
    """Whether computing these calls Python, be it only inside a scan or a differential equation."""
    return any(node.op is BLACKBOX for node in walk_inside(roots))


@dataclass(eq=False)
class Call:
    """A use of the function: which arguments are unknowns, and the others as they were given."""

    function: Callable[..., Any]
    grad: Callable[..., Any] | None
    shape: Shape
    fixed: tuple[Any, ...]
    options: dict[str, Any]
    shapes: dict[int | str, Shape]  # of the unknowns, by position or keyword
    checked: bool = False

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def _run(self, function: Callable[..., Any], values: Sequence[Array]) -> Any:
        args, options = list(self.fixed), dict(self.options)
        for key, value in zip(self.shapes, values, strict=True):
            holder: Any = args if isinstance(key, int) else options
            holder[key] = np.array(value)[()]
        with _one_at_a_time:
            return function(*args, **options)

    def value(self, *values: Array) -> Array:
        result = self._run(self.function, values)
        if result is None or np.shape(result) != self.shape:
            got = "None" if result is None else f"shape {np.shape(result)}"
            raise ModelError(
                f"{self} returned {got}, not shape {self.shape}. Tell ppl.blackbox with shape=."
            )
        return as_array(result, f"the result of {self}")

    def jacobians(self, *values: Array) -> Array:
        assert self.grad is not None
        result = self._run(self.grad, values)
        if len(self.fixed) + len(self.options) > 1:
            listed = isinstance(result, tuple | list)
        else:  # here a list is the Jacobian itself
            listed = isinstance(result, tuple) and len(result) == 1
        found = list(result) if listed else [result]
        if len(found) == len(self.fixed) and all(isinstance(key, int) for key in self.shapes):
            found = [found[int(key)] for key in self.shapes]
        expected = [self.shape + shape for shape in self.shapes.values()]
        if [np.shape(jacobian) for jacobian in found] != expected:
            raise ModelError(
                f"The grad of {self} must return one Jacobian for each argument, of shapes "
                f"{expected}, not {[np.shape(jacobian) for jacobian in found]}."
            )
        found = [as_array(jacobian) for jacobian in found]
        if not self.checked and all(np.isfinite(x).all() for x in (*found, self.value(*values))):
            self._check(values, found)
        return np.concatenate([jacobian.ravel() for jacobian in found])

    def _check(self, values: Sequence[Array], jacobians: list[Array]) -> None:
        """Compare with differences at several steps: solvers are noisy, and curves are sharp."""
        centre = np.abs(self.value(*values))
        for i, (key, value) in enumerate(zip(self.shapes, values, strict=True)):
            for at in np.ndindex(value.shape):
                given, wrong = jacobians[i][(..., *at)], np.ones(self.shape, bool)
                for step in np.array([1e-5, 1e-3, 1e-7, 1e-2]) * (abs(value[at]) or 1.0):
                    move = np.zeros(value.shape)
                    move[at] = step
                    up, down = (
                        self.value(*values[:i], value + m, *values[i + 1 :]) for m in (move, -move)
                    )
                    slope = (up - down) / (2 * step)
                    slack = 1e-2 * np.abs(slope).max() + 1e-14 * centre / step
                    if not (wrong := wrong & (np.abs(slope - given) > slack)).any():
                        break
                else:
                    raise ModelError(
                        f"The grad of {self} is wrong in {subscript(f'argument {key}', at)}: at "
                        f"{value[at]:.6g} it gives {given[element(wrong)]:.6g}, but finite "
                        f"differences give {slope[element(wrong)]:.6g}."
                    )
        self.checked = True


def blackbox(
    fn: Callable[..., Any], grad: Callable[..., Any] | None = None, shape: int | Shape = ()
) -> Callable[..., Any]:
    """Make any Python function usable on unknowns. Its result must have this `shape`.

    `grad` takes the same arguments and returns one Jacobian for each, of shape
    `shape + argument.shape`; it is checked once against finite differences. Without it, only
    samplers that need no gradient apply. Calls never overlap, even from different chains.
    """

    @functools.wraps(fn)
    def traced(*args: Any, **options: Any) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **options}
        unknowns = {key: as_expr(value) for key, value in given.items() if holds_expr(value)}
        if not unknowns:
            return fn(*args, **options)
        call = Call(
            fn,
            grad,
            np.broadcast_shapes(shape),
            tuple(None if i in unknowns else _kept(arg) for i, arg in enumerate(args)),
            {key: None if key in unknowns else _kept(value) for key, value in options.items()},
            {key: value.shape for key, value in unknowns.items()},
        )
        return make(BLACKBOX, unknowns.values(), call.shape, call)

    return traced


def _kept(argument: Any) -> Any:
    """Arrays are copied, so that changing one later does not change the model."""
    return copy.deepcopy(argument) if hasattr(argument, "__array__") else argument


def _gradient(node: Expr, adjoint: Expr, wanted: Sequence[bool]) -> list[Expr]:
    if node.params.grad is None:
        raise ModelError(f"{node.params} has no gradient: give ppl.blackbox a grad=.")
    places = end_to_end((node.size, arg.size) for arg in node.args)
    jacobians = make(JACOBIANS, node.args, (sum(at.size for at in places),), node.params)
    column = reshape(adjoint, (-1, 1))
    return [
        reshape(total(ops.times(column, take(jacobians, at)), [0]), arg.shape)
        for arg, at in zip(node.args, places, strict=True)
    ]


def _view(pointer: Any, node: Expr) -> Array:
    memory = (ctypes.c_double * node.size).from_address(ctypes.addressof(pointer.contents))
    return np.frombuffer(memory).reshape(node.shape)


def _routine(node: Expr) -> Routine:
    def callback(buffers: Any, sizes: Any) -> None:
        *values, result = (_view(buffers[i], x) for i, x in enumerate((*node.args, node)))
        result[...] = np.nan
        if pending.error is None and all(np.isfinite(value).all() for value in values):
            try:
                result[...] = node.op.evaluate(node, *values)
            except BaseException as error:
                pending.error = error

    function = _CALLBACK(callback)
    return Routine(ctypes.cast(function, ctypes.c_void_p).value or 0, owner=function)


def _cost(node: Expr) -> float:
    return 10**6  # a guess, of a tenth of a millisecond


BLACKBOX = Op(
    "blackbox", lambda node, *values: node.params.value(*values), _gradient, _routine, cost=_cost
)
JACOBIANS = Op(
    "jacobians", lambda node, *values: node.params.jacobians(*values), None, _routine, cost=_cost
)
