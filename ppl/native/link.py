"""From LLVM text to machine code in this process."""

import ctypes
import functools
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ppl.process import once

_lock = threading.RLock()
_names = itertools.count()
_idle: dict[bool, list[Any]] = {False: [], True: []}  # code generators, by whether they optimise


class _Waiting(threading.local):
    tasks: tuple[Callable[[], object], ...] = ()


_waiting = _Waiting()


@once
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


def target_machine(triple: str, cpu: str = "", features: str = "", optimise: bool = True) -> Any:
    """A code generator whose code may lie at any distance from its constants and its callees.

    The linker places each section wherever there is room, and a large array can come between two.
    "jitdefault" is the large code model, and on Windows the object format that the linker reads.
    """
    target = _llvm().Target.from_triple(triple)
    return target.create_target_machine(
        cpu, features, opt=int(optimise), reloc="static", codemodel="jitdefault", jit=True
    )


@once
def _host() -> tuple[str, str, Any]:
    """Numba's variables choose another processor for kernels, as they do for the samplers."""
    llvm = _llvm()
    cpu = os.environ.get("NUMBA_CPU_NAME", llvm.get_host_cpu_name())
    features = "" if cpu == "generic" else llvm.get_host_cpu_features().flatten()
    features = os.environ.get("NUMBA_CPU_FEATURES", features)
    return cpu, features, llvm.create_lljit_compiler(suppress_errors=True)


def has_avx512() -> bool:
    return "+avx512f" in _host()[1]


def host_lanes() -> int:
    """How many doubles to compute at once. Narrower processors split each vector."""
    return 8 if has_avx512() else 4


def prepared(text: str, machine: Any) -> Any:
    """The module, with its variables in registers. It is already fused and vectorised."""
    llvm = _llvm()
    module = llvm.parse_assembly(text, context := llvm.create_context())
    weakref.finalize(module, id, context)  # in a cycle of garbage, the context could be freed first
    passes = llvm.create_new_function_pass_manager()
    passes.add_sroa_pass()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0))
    passes.run(module.get_function("kernel"), builder)
    return module


@contextmanager
def meanwhile(task: Callable[[], object]) -> Iterator[None]:
    """Do a task on this thread while LLVM compiles the block's first kernel, or else after it."""
    _waiting.tasks += (task,)
    try:
        yield
    finally:
        undone = task in _waiting.tasks
        _waiting.tasks = tuple(other for other in _waiting.tasks if other is not task)
    if undone:
        task()


def _emit(module: Any, machine: Any) -> bytes:
    """`machine.emit_object`, without llvmlite's global lock, as nothing here is shared."""
    ffi = _llvm().ffi
    with ffi.OutputString() as error:
        if not (buffer := ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn(machine, module, 1, error)):
            raise RuntimeError(str(error))
    start, size = ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer)
    code = ctypes.string_at(start, size)
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


def _object_code(module: Any, machine: Any) -> bytes:
    tasks, _waiting.tasks = _waiting.tasks, ()
    if not tasks:
        return _emit(module, machine)
    code: list[bytes] = []  # a pool would refuse the work once the main thread has ended
    thread = threading.Thread(target=lambda: code.append(_emit(module, machine)))
    thread.start()
    try:
        for task in tasks:
            task()
    finally:
        thread.join()
    return code[0]


@functools.lru_cache(maxsize=128)
def link(text: str, optimise: bool = True) -> Any:
    """A library whose `["kernel"]` is the function's address, valid while the library is held."""
    llvm, (cpu, features, jit) = _llvm(), _host()
    try:
        machine = _idle[optimise].pop()
    except IndexError:
        machine = target_machine(llvm.get_process_triple(), cpu, features, optimise)
    module = prepared(text, machine)
    builder = llvm.JITLibraryBuilder().add_current_process()
    if sys.platform == "win32":  # a search of the process can find an older C library first
        for name in (function.name for function in module.functions):
            if found := getattr(ctypes.cdll.ucrtbase, name, None):
                builder.import_symbol(name, ctypes.cast(found, ctypes.c_void_p).value)
    builder.add_object_img(_object_code(module, machine))
    _idle[optimise].append(machine)
    with _lock:
        return builder.export_symbol("kernel").link(jit, f"kernel{next(_names)}")
