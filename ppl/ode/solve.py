"""`ppl.solve_ode`: check its arguments, trace its function, and explain a failure."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.graph import Expr, as_array, as_expr, broadcast, const, positions, take
from ppl.graph.data import element, subscript
from ppl.graph.expr import holds_expr, make
from ppl.graph.loops.body import close, fresh, traced, walk_inside
from ppl.ode.jumps import next_jump
from ppl.ode.layout import EXHAUSTED, STALLED, UNDEFINED, tape_size
from ppl.ode.system import SOLUTION, System, outcome

FINEST = 1e-13  # a relative tolerance below this is lost in rounding
STEPS = 10_000  # allowed at rtol=1e-6: a hundred times a usual solve, and a few milliseconds
STEPS_PER_TIME = 40  # and for each output time, twice what would set off implicit steps
MOST_MEMORY = 2**28  # numbers in a tape. Only the part that a solve uses is ever touched
USUAL_RUNS = 100  # of f, whose counted cost matches the measured time of a usual solve

_CAUSES = {
    UNDEFINED: "f is NaN or infinite there. Look for a log, root or division of a state, or a NaN "
    "in y0 or in the data",
    STALLED: "no step is short enough, so the solution runs to infinity there or leaves the domain "
    "of f. Check its signs, or guard a root or power with np.maximum(y, 0)",
    EXHAUSTED: "it has used up its {capacity:,} steps. Raise max_steps= or loosen rtol=; if f "
    "switches back and forth on a state, smooth the switch with expit",
}


def solve_ode(
    f: Callable[[Any, Any], Any],
    t0: Any,
    y0: Any,
    times: Any,
    *,
    rtol: float = 1e-6,
    atol: Any = 1e-12,
    max_steps: int | None = None,
) -> Any:
    """The solution of dy/dt = f(t, y) with y(t0) = y0, with a row for each of `times`.

    `f` is traced once, and may use unknowns, as may `t0`, `y0` and `times`. The state can have any
    shape, and the times any order. Each step keeps its error below `atol + rtol * |y|`. Stiffness
    and jumps in `f` need no option. A solve that fails, or takes over `max_steps`, rejects the
    point and is counted. With no unknowns the result is an array, and a failure raises an error.
    """
    if not callable(f):
        raise ModelError(f"ppl.solve_ode takes (f, t0, y0, times), and f is {f!r:.60}.")
    t0, y0, times = as_expr(t0, "t0"), as_expr(y0, "y0"), as_expr(times, "times")
    _check_start(t0, y0, times)
    tolerances = _tolerances(rtol, atol, y0)
    t, y = fresh((), "t"), fresh(y0.shape, "y")
    rate = _rate(f, t, y)
    rows = positions(times.shape)
    if times.value is not None:
        distinct, rows = np.unique(times.value, return_inverse=True)
        times, rows = const(distinct), rows.reshape(times.shape)
    inputs, outputs, shared = close([rate, *next_jump(t, y, rate)], t=[t], y=[y])
    capacity = _capacity(max_steps, rtol, y0.size, times.size)
    system = System(inputs, outputs, USUAL_RUNS + 6 * times.size, capacity, float(rtol))
    args = [t0, y0, *shared, times, tolerances]
    solution = make(SOLUTION, args, times.shape + y0.shape, system)
    if solution.value is not None and np.isnan(solution.value).any():
        status, reached = outcome(system, args)
        cause = _CAUSES[status or UNDEFINED].format(capacity=capacity)
        raise ModelError(f"ppl.solve_ode failed at t = {reached:.6g}: {cause}.")
    result = take(solution, positions((times.size, *y0.shape))[rows])
    return result if result.value is None else np.array(result.value)


def failure_advice(roots: Iterable[Expr]) -> str:
    """What to add to a message about NaN in these, if a solve may be the cause."""
    return any(node.op is SOLUTION for node in walk_inside(roots)) * (
        " A failed ppl.solve_ode counts as NaN: its solution ran to infinity, f was NaN, a time "
        "was before t0, or it needed more than max_steps=. Call it on numbers to see which."
    )


def _check_start(t0: Expr, y0: Expr, times: Expr) -> None:
    if t0.shape:
        raise ModelError(
            f"ppl.solve_ode takes (f, t0, y0, times), and t0 is one time, not shape {t0.shape}. "
            "For a start for each subject, call it in ppl.scan over the subjects."
        )
    if not y0.size:
        raise ModelError("ppl.solve_ode needs a y0 with at least one state.")
    for name, x in {"t0": t0, "y0": y0, "times": times}.items():
        if x.value is not None and (bad := ~np.isfinite(x.value)).any():
            raise ModelError(
                f"ppl.solve_ode needs finite numbers, and {subscript(name, element(bad))} is "
                f"{x.value[element(bad)]}."
            )
    if t0.value is not None and times.value is not None and (early := times.value < t0.value).any():
        raise ModelError(
            f"ppl.solve_ode runs forward from t0 = {t0}, and {subscript('times', element(early))} "
            f"is {times.value[element(early)]:g}. Start earlier, or give np.maximum(times, t0)."
        )


def _tolerances(rtol: Any, atol: Any, y0: Expr) -> Expr:
    if holds_expr([rtol, atol]):
        raise ModelError("The tolerances of ppl.solve_ode must be numbers, not unknowns.")
    rtol, atol = as_array(rtol, "rtol"), as_array(atol, "atol")
    if rtol.shape or not FINEST <= rtol < 1:
        raise ModelError(f"rtol must be one number from {FINEST:g} up to 1, not {rtol}.")
    if atol.shape != y0.shape[y0.ndim - atol.ndim :] or not ((atol > 0) & (atol < np.inf)).all():
        raise ModelError(f"atol must be a positive number, or one for each state, not {atol}.")
    return const(np.append(rtol, np.broadcast_to(atol, y0.shape)))


def _rate(f: Callable[[Any, Any], Any], t: Expr, y: Expr) -> Expr:
    result = traced("the function of ppl.solve_ode", f, t, y)
    if result is None:
        raise ModelError("The function given to ppl.solve_ode returned None. Return dy/dt.")
    if isinstance(result, list | tuple) and y.shape[:1] == (len(result),):
        parts = [as_expr(part, "dy/dt") for part in result]  # a number may stand for a whole row
        result = [x if x.shape else broadcast(x, y.shape[1:]) for x in parts]
    if (rate := as_expr(result, "dy/dt")).shape != y.shape:
        raise ModelError(
            f"In ppl.solve_ode y0 has shape {y.shape}, but f(t, y) returns shape {rate.shape}. "
            "Return one derivative for each state, and give y0 a start for each subject."
        )
    return rate


def _capacity(max_steps: int | None, rtol: float, states: int, times: int) -> int:
    """The most steps. The implicit method needs more as the fourth root of the tolerance."""
    if max_steps is not None and (not isinstance(max_steps, int | np.integer) or max_steps < 1):
        raise ModelError(f"max_steps must be a positive integer, not {max_steps!r}.")
    usual = int(STEPS * max(1e-6 / rtol, 1) ** 0.25) + STEPS_PER_TIME * times
    room = (MOST_MEMORY - tape_size(states, times, 0)) // tape_size(states, 0, 0)
    if room < (max_steps or times + STEPS // 10) or states**2 > MOST_MEMORY:
        raise ModelError(
            f"ppl.solve_ode would need over 2 GB for {states:,} states, {times:,} times and their "
            "steps. Lower max_steps=, or solve for one subject at a time in ppl.scan."
        )
    return int(max_steps or min(usual, room))
