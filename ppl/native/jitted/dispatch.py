"""Numba's dispatcher and disk cache, made quick to load and never out of date."""

import contextlib
import functools
import pickle
import sys
from collections.abc import Iterator
from typing import Any

import numba
from llvmlite.binding import Linkage
from numba.core import ccallback, entrypoints, sigutils, types
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.core.targetconfig import ConfigStack
from numba.cpython import hashing  # noqa: F401
from numba.extending import register_jitable

from ppl.errors import ModelError
from ppl.native.jitted.stamps import Sources
from ppl.process import no_collection, uninterrupted

_MATHS = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
# A cache file was cut short, or names a class that an upgrade has moved.
_UNREADABLE = (EOFError, pickle.UnpicklingError, ImportError, AttributeError)


def compiled(function: Any, allocate: bool, inner: bool, inline: bool) -> Any:
    """What `ppl.jit` makes of a function."""
    options = {"_nrt": allocate, "inline": "always" if inline else "never", **_MATHS}
    in_file = function.__code__.co_filename == function.__globals__.get("__file__")
    if inner and in_file:
        function.py_func = function  # as on a compiled function
        # Passing arrays to a function takes a third of a small model's NUTS step, so LLVM inlines.
        options |= {"forceinline": not allocate, "pipeline_class": _PartCompiler}
        return register_jitable(**options)(function)
    options |= {"nopython": True, "nogil": True, "no_cfunc_wrapper": True}
    kind = Dispatcher if in_file else Interactive
    result = kind(function, locals={}, targetoptions=options, pipeline_class=_WholeCompiler)
    return _with_cache(result, function, (allocate, inline)) if in_file else result


def c_callback(function: Any, signature: str) -> Any:
    """The function as C would call it. Its `address` is valid while it is held."""
    kinds = sigutils.normalize_signature(signature)
    result = ccallback.CFunc(function, kinds, {}, dict(_MATHS), pipeline_class=_WholeCompiler)
    with _compiling():
        _with_cache(result, function, "C").compile()
    return result


def _with_cache(owner: Any, function: Any, options: Any) -> Any:
    """One function may be compiled in several ways, which the `options` tell apart."""
    with contextlib.suppress(RuntimeError):  # no source file, or nowhere to write: no cache
        owner._cache = _Cache(function, options)
    return owner


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for the user's own `numba.njit`: our loops cannot run as Python."""
    with global_compiler_lock, no_collection():
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, 0
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


class _Whole(JITCodeLibrary):  # type: ignore[misc]
    """Code that calls its own copies of its helpers.

    Otherwise it calls the first copy that the process made, which may round differently, and a
    seed would give other draws just after compiling than from the cache.
    """

    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr and function.name.startswith("_ZN"):
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class _Part(JITCodeLibrary):  # type: ignore[misc]
    """An inner function. It is optimised and made into machine code only as part of its caller."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # which keeps a copy for the callers
        for function in self.get_defined_functions():
            function.linkage = Linkage.available_externally
        super()._finalize_final_module()


class _WholeCompiler(Compiler):  # type: ignore[misc]
    """Ctrl-C waits for it, since Numba never recovers from filling its registries only in part."""

    library = _Whole

    @uninterrupted()
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)

    @uninterrupted()
    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _PartCompiler(_WholeCompiler):
    library = _Part

    def compile_extra(self, function: Any) -> Any:
        result = super().compile_extra(function)  # it is compiled for each kind of caller
        _require_counted(result, self.state.flags.nrt)
        return result


def _require_counted(result: Any, allocates: bool) -> None:
    """Refuse arrays from a function that counts no references, to a caller that counts them.

    A compiled caller would free them twice, and Python would get the whole of a view's parent.
    """
    context, returned = result.target_context, result.signature.return_type
    if allocates or not context.data_model_manager[returned].contains_nrt_meminfo():
        return
    caller = ConfigStack.top_or_none()
    # Numba sees to it that a lone array is one of the arguments, which Python can take back.
    if caller.nrt if caller else not isinstance(returned, types.Array):
        raise ModelError(
            f"{result.fndesc.qualname} has allocate=False, so it can return arrays only to a "
            "compiled caller that has that too. Remove the option, or fill an `out` argument."
        )


class Dispatcher(CPUDispatcher):  # type: ignore[misc]
    def compile(self, signature: Any) -> Any:
        with _compiling():
            entry = super().compile(signature)
            arguments = tuple(sigutils.normalize_signature(signature)[0])
            try:
                _require_counted(self.overloads[arguments], self.targetoptions["_nrt"])
            except ModelError:
                self._reset_overloads()  # or a second call from Python would find it
                raise
            return entry


class Interactive(Dispatcher):
    """A function in a notebook or at a prompt, where what it reads can be defined again."""

    sources: Sources | None = None

    def __call__(self, *args: Any, **options: Any) -> Any:
        if self.sources and self.sources.changed():
            self._refresh()
        return super().__call__(*args, **options)

    def compile(self, signature: Any) -> Any:
        self._refresh()
        return super().compile(signature)

    def _refresh(self) -> None:
        with global_compiler_lock:
            if not self.sources or self.sources.changed():
                self._make_finalizer()()
                self._reset_overloads()
                self.sources = Sources(self.py_func)


class _Files(IndexDataCacheFile):  # type: ignore[misc]
    """Numba writes an entry's index before its code. A kill or a race can pair them wrongly."""

    def save(self, key: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # a full disk costs only the next process a wait
            super().save(key, (key, data))

    def load(self, key: Any) -> Any:
        with contextlib.suppress(*_UNREADABLE):
            if (found := super().load(key)) and found[0] == key:
                return found[1]
        return None

    def _load_index(self) -> Any:
        with contextlib.suppress(*_UNREADABLE):
            return super()._load_index()
        return {}


class _Cache(FunctionCache):  # type: ignore[misc]
    def __init__(self, function: Any, options: Any) -> None:
        super().__init__(function)
        self.options = options
        self._cache_file.__class__ = _Files

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return signature, codegen.magic_tuple(), self.options, Sources(self._py_func).digest()

    @uninterrupted()  # LLVM's callback for the code would swallow Ctrl-C, and leave a null address
    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all of its compiler. Finished code needs only the symbols of
        # the runtime, of hashing and of extensions.
        rtsys.initialize(context)
        entrypoints.init_all()
        found = None
        with self._guard_against_spurious_io_errors():
            found = self._load_overload(signature, context)
        if found is None:
            _explain_wait()
        return found


@functools.cache
def _explain_wait() -> None:
    print(
        "ppl: compiling a new sampler or step. This happens once per installation.", file=sys.stderr
    )
