"""Numba, set up for sampler loops: compiled once per installation, and free of the GIL."""

import functools
from collections.abc import Callable
from typing import Any, overload

from ppl.process import once


@overload
def jit[F: Callable[..., Any]](function: F) -> F: ...
@overload
def jit[F: Callable[..., Any]](
    *, allocate: bool = ..., inner: bool = ..., inline: bool = ...
) -> Callable[[F], F]: ...
def jit(
    function: Any = None, *, allocate: bool = True, inner: bool = False, inline: bool = False
) -> Any:
    """`numba.njit` with a disk cache, no GIL, and NumPy's rules for division by zero.

    Sums may be reordered, so that they vectorise; infinities and NaN keep their meaning. With
    `allocate=False` the function cannot make arrays, and in return its views cost nothing; it can
    return them only to a function like itself. Two options shorten the first wait: `inner`, which
    compiles a function only for compiled callers, and `inline`, for one with a single caller.

    It compiles again when a helper or a constant that it reads has changed.
    """
    if function is None:
        return functools.partial(jit, allocate=allocate, inner=inner, inline=inline)
    from ppl.native.jitted.dispatch import compiled

    return compiled(function, allocate, inner, inline)


def c_function(signature: str) -> Callable[[Callable[..., Any]], Callable[[], int]]:
    """Decorate a function into one that returns its C address, compiling it on first use."""

    def decorate(function: Callable[..., Any]) -> Callable[[], int]:
        from ppl.native.jitted.dispatch import c_callback

        callback = once(lambda: c_callback(function, signature))
        return lambda: int(callback().address)

    return decorate
