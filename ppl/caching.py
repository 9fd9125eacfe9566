"""Numba, set up for sampler loops: compiled once per installation, and free of the GIL."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any, overload

from ppl.process import no_collection

_MATHS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}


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
    `allocate=False` the function cannot make arrays, and in return its views cost nothing. Two
    options shorten the first wait: `inner`, which compiles a function only for compiled callers,
    and `inline`, for one with a single caller.
    """
    if function is None:
        return functools.partial(jit, allocate=allocate, inner=inner, inline=inline)
    import numba.extending

    options = {"_nrt": allocate, "inline": "always" if inline else "never", **_MATHS}
    if inner:
        function.py_func = function  # as on a compiled function, for `_stamps`
        # Passing arrays to a function takes a third of a small model's NUTS step, so LLVM inlines.
        return numba.extending.register_jitable(**options, forceinline=not allocate)(function)
    compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **options)(function)
    with contextlib.suppress(RuntimeError):  # no source file, or nowhere to write: no cache
        compiled._cache = _cache_class()(function)
    compiled.compile = no_collection()(compiled.compile)
    return compiled


def c_function(signature: str) -> Callable[[Callable[..., Any]], Callable[[], int]]:
    """Decorate a function into one that returns its C address, compiling it on first use."""

    def decorate(function: Callable[..., Any]) -> Callable[[], int]:
        @functools.cache
        def compiled() -> Any:
            from numba.core import ccallback, sigutils

            result = ccallback.CFunc(
                function, sigutils.normalize_signature(signature), {}, dict(_MATHS)
            )
            result._cache = jit(function)._cache  # type: ignore[attr-defined]
            result.compile()
            return result

        return lambda: int(compiled().address)

    return decorate


@functools.cache
def _cache_class() -> Any:
    from numba.core import entrypoints
    from numba.core.caching import FunctionCache
    from numba.core.runtime import rtsys
    from numba.cpython import hashing  # noqa: F401

    class Cache(FunctionCache):  # type: ignore[misc]
        def _index_key(self, *args: Any) -> Any:
            # Numba alone would miss edits to the files of the functions that this one calls.
            return super()._index_key(*args), _stamps(self._py_func.__module__)

        def load_overload(self, signature: Any, context: Any) -> Any:
            # Numba would first import all of its compiler. Finished code needs only the symbols
            # of the runtime, of hashing and of extensions.
            rtsys.initialize(context)
            entrypoints.init_all()
            found = None
            with self._guard_against_spurious_io_errors():
                found = self._load_overload(signature, context)
            if found is None:
                _explain_wait()
            return found

    return Cache


@functools.cache
def _stamps(module: str) -> tuple[float, ...]:
    """When the module, and each one whose compiled functions it imports, last changed."""
    names = vars(sys.modules[module]) if module in sys.modules else {}
    sources = {item.py_func.__module__ for item in names.values() if hasattr(item, "py_func")}
    own = [
        os.path.join(os.path.dirname(__file__), "native", "bridge.py"),
        names.get("__file__", ""),
    ]
    stamps = [os.path.getmtime(path) for path in own if os.path.exists(path)]
    return (*stamps, *(stamp for name in sorted(sources - {module}) for stamp in _stamps(name)))


@functools.cache
def _explain_wait() -> None:
    print(
        "ppl: compiling a new sampler or step. This happens once per installation.", file=sys.stderr
    )
