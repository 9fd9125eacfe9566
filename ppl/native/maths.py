"""Elementwise operations as instructions."""

import ctypes
import functools
from collections.abc import Callable

from ppl.graph.expr import Op
from ppl.native.elementary import exp, expm1, exponent, log, log1p, mantissa
from ppl.native.gamma import POSITIVE_FORMS
from ppl.native.ir import REAL, TRUTH, Value

FEWEST_LANES = 4  # that repay the time to compile a form for positive arguments


def total(x: Value) -> Value:
    """The sum of the lanes, in any order."""
    name = f"llvm.vector.reduce.fadd.v{x.width}f64"
    return x.code.call(name, x.code.literal(-0.0), x, flags="reassoc")


INLINE = {"libm.exp": exp, "libm.expm1": expm1, "libm.log": log, "libm.log1p": log1p}
INLINE |= {"mantissa": mantissa, "exponent": exponent}


def is_call(op: Op) -> bool:
    """Whether the op costs a function call for each element."""
    library = str(op.native).startswith(("libm.", "scipy."))
    return callable(op.native) or (library and op.native not in INLINE | POSITIVE_FORMS)


def apply(op: Op, args: list[Value], pointer_to: Callable[[int], Value]) -> Value:
    """Write one elementwise op. `pointer_to` brings a function's address into a register."""
    code, width, native = args[0].code, args[0].width, op.native
    if native == "copy":
        return args[0]
    if native == "select":
        return args[0].truth().choose(args[1].real(), args[2].real())
    if native in ("and", "or"):
        return code.emit(TRUTH, width, f"{native} {args[0].truth()}, {args[1].truth().name}")
    args = [arg.real() for arg in args]
    if native in INLINE and width > 1:
        return INLINE[native](args[0])
    function: str | Value
    extra = []
    if callable(native):
        function = pointer_to(native())
    elif native.startswith("scipy."):
        function = pointer_to(_scipy_address(native.removeprefix("scipy."), len(args)))
        extra = [code.literal(0, "i32")]
    elif native.startswith("libm."):
        function = native.removeprefix("libm.")
    elif native.startswith("llvm."):
        return code.intrinsic(native, *args)
    else:
        operands = ", ".join([str(args[0]), *(arg.name for arg in args[1:])])
        if native.startswith("fcmp"):
            return code.emit(TRUTH, width, f"{native} {operands}")
        return code.emit(REAL, width, f"{native} contract {operands}")
    if native in POSITIVE_FORMS and width >= FEWEST_LANES:
        return _if_positive(
            *POSITIVE_FORMS[native], args, lambda *x: code.call(function, *x, *extra)
        )
    rows = zip(*(arg.lanes() for arg in args), strict=True)
    return code.vector([code.call(function, *row, *extra) for row in rows])


def _if_positive(
    form: Callable[..., Value], limit: float, args: list[Value], call: Callable[..., Value]
) -> Value:
    """A form for vectors; or, if it does not hold in some lane, a call for each."""
    code, width = args[0].code, args[0].width
    result, holds = code.local(form(*args)), [(x > 1e-300) & (x < limit) for x in args]
    inside = functools.reduce(lambda a, b: a & b, holds)
    everywhere = code.call(f"llvm.vector.reduce.and.v{width}i1", inside, kind=TRUTH)
    with code.when(code.emit(TRUTH, 1, f"xor {everywhere}, true")):
        stored = [code.local(x) for x in args]
        with code.repeat(width) as lane:
            (stored[0] + lane).store(call(*((x + lane).load() for x in stored)))
        result.store(stored[0].load(width))
    return result.load(width)


@functools.cache
def _scipy_address(name: str, arity: int) -> int:
    """The all-double version of a function in SciPy's C interface."""
    from scipy.special import cython_special

    def api(function: str, result: type, *types: type) -> Callable[..., int]:
        return ctypes.PYFUNCTYPE(result, ctypes.py_object, *types)((function, ctypes.pythonapi))

    wanted = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    for key in (name, *(f"__pyx_fuse_{i}{name}" for i in range(3))):
        capsule = cython_special.__pyx_capi__.get(key)
        if capsule and api("PyCapsule_IsValid", ctypes.c_int, ctypes.c_char_p)(capsule, wanted):
            return api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_char_p)(capsule, wanted)
    raise LookupError(f"SciPy has no C function {name} of {arity} doubles.")
