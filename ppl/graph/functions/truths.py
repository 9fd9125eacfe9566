"""Operators that NumPy reads one way on booleans and another on numbers. Here both are floats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.graph import ops
from ppl.graph.arrays import BROADCAST, TAKE
from ppl.graph.expr import Expr, as_expr
from ppl.graph.functions.caller import users_frame
from ppl.graph.simplify import is_truth

_ARITHMETIC = (ops.add, ops.subtract, ops.negative, ops.floor, ops.ceil, ops.rint, ops.fmod)


def _source(x: Expr) -> Expr:
    return _source(x.args[0]) if x.op is TAKE or x.op is BROADCAST else x


def is_boolean(x: Any) -> bool:
    """Whether NumPy would hold this as booleans."""
    if isinstance(x, Expr):
        return is_truth(_source(x))
    return isinstance(x, bool) or getattr(getattr(x, "dtype", None), "kind", "") == "b"


def add(a: Any, b: Any) -> Expr:
    if is_boolean(a) and is_boolean(b) and users_frame():
        raise ModelError(
            f"`({as_expr(a)}) + ({as_expr(b)})` adds truth values, which NumPy takes as `or`. "
            "Write a | b for that, or 1 * a + b to count them."
        )
    return ops.add(a, b)


def astype(x: Expr, dtype: Any) -> Expr:
    match np.dtype(dtype).kind:
        case "b":
            return x != 0
        case "i" | "u" if not is_boolean(x):
            return as_expr(np.trunc(x))
        case "i" | "u" | "f":
            return 1 * x
    raise ModelError(f"`{x}` can be converted only to real numbers or booleans, not to {dtype}.")


def _logical(op: Callable[..., Expr]) -> Callable[..., Expr]:
    def apply(*operands: Any) -> Expr:
        for x in operands:
            known = as_expr(x).value
            if type(x) is int or (known is not None and (known != (known != 0)).any()):
                break
            if known is None and _is_computed(as_expr(x)) and users_frame():
                break
        else:
            return op(*operands)
        raise ModelError(
            f"On unknowns, &, |, ^ and ~ are logical, and {as_expr(x)} is not True or False. "
            "Put each comparison in brackets, as in (x != 0); for a bit, write z // 2**k % 2."
        )

    return apply


def _is_computed(x: Expr) -> bool:
    """Whether x is plainly a number. An unknown itself may be a Bernoulli one."""
    x = _source(x)
    return any(map(_is_computed, x.args[1:])) if x.op is ops.where else x.op in _ARITHMETIC


def _differ(a: Any, b: Any) -> Expr:
    return ops.not_equal(ops.equal(a, 0), ops.equal(b, 0))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": add,
    "astype": astype,
    "logical_not": lambda x: ops.equal(x, 0),
    "logical_xor": _differ,
    "invert": _logical(lambda x: ops.equal(x, 0)),
    "bitwise_and": _logical(ops.logical_and),
    "bitwise_or": _logical(ops.logical_or),
    "bitwise_xor": _logical(_differ),
}
