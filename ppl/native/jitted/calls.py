"""Calling a step's compiled update by its address, from other compiled code."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, is_jitted

from ppl.native.jitted.bridge import target_type
from ppl.native.jitted.dispatch import Interactive

VECTOR = types.float64[::1]
ARGUMENTS = (target_type, VECTOR, VECTOR, numba.typeof(np.random.default_rng(0)), types.boolean)


def entry_point(function: Callable[..., Any]) -> int:
    """Where a Numba function's code for ARGUMENTS lies; 0 if it has to be called from Python."""
    if not is_jitted(function):
        return 0
    dispatcher: Any = function
    if isinstance(dispatcher, Interactive) or ARGUMENTS not in dispatcher.overloads:
        dispatcher.compile(ARGUMENTS)
    found = dispatcher.overloads[ARGUMENTS]
    if found.objectmode or found.signature.return_type != types.none:
        return 0
    return int(found.library.get_pointer_to_function(found.fndesc.llvm_func_name))


@intrinsic  # type: ignore[untyped-decorator]
def call(context: Any, address: Any, target: Any, x: Any, state: Any, rng: Any, flag: Any) -> Any:
    """A call by Numba's own convention, so that an exception passes through."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convention = context.call_conv
        kind = convention.get_function_type(types.none, ARGUMENTS)
        function = builder.inttoptr(args[0], kind.as_pointer())
        status, _ = convention.call_function(builder, function, types.none, ARGUMENTS, args[1:])
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.int64, *ARGUMENTS), generate


@intrinsic  # type: ignore[untyped-decorator]
def pointer(context: Any, address: Any) -> Any:
    """An integer as a pointer to doubles."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(types.int64), generate
