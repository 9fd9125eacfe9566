"""From LLVM text to machine code in this process."""

import functools
import itertools
import threading
from typing import Any

_lock = threading.RLock()
_names = itertools.count()


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def _host() -> tuple[Any, Any, str]:
    llvm = _llvm()
    features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), features, opt=1, reloc="pic", codemodel="small", jit=True
    )
    return machine, llvm.create_lljit_compiler(suppress_errors=True), features


def has_avx512() -> bool:
    return "+avx512f" in _host()[2]


def host_lanes() -> int:
    """How many doubles to compute at once. Narrower processors split each vector."""
    return 8 if has_avx512() else 4


def prepared(text: str, machine: Any) -> Any:
    """The module, with its variables in registers. It is already fused and vectorised."""
    llvm = _llvm()
    module = llvm.parse_assembly(text, llvm.create_context())
    passes = llvm.create_new_function_pass_manager()
    passes.add_sroa_pass()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=0))
    passes.run(module.get_function("kernel"), builder)
    return module


@functools.lru_cache(maxsize=128)
def link(text: str) -> Any:
    """A library whose `["kernel"]` is the function's address, valid while the library is held."""
    with _lock:
        machine, jit, _ = _host()
        image = machine.emit_object(prepared(text, machine))
        builder = _llvm().JITLibraryBuilder().add_object_img(image).add_current_process()
        return builder.export_symbol("kernel").link(jit, f"kernel{next(_names)}")
