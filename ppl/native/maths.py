"""Elementwise operations as instructions.

A call to libm takes one number at a time, so vectors get `exp`, `log` and `log1p` inline and
without branches. They are good to a few ulp, and right at 0, inf, NaN and subnormal numbers.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence

from ppl.graph.expr import Op
from ppl.native.ir import INTEGER, REAL, TRUTH, Value

# log 2 in two parts, the first short enough to multiply exactly by any exponent.
_LOG2_HIGH, _LOG2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUND = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
_ROUND_BITS = 0x4338000000000000


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule on the even and the odd terms, which the processor runs side by side."""
    square = x * x
    even, odd = (
        functools.reduce(lambda sum_, c: sum_ * square + c, half[-2::-1], x.like(half[-1]))
        for half in (coefficients[::2], coefficients[1::2])
    )
    return odd * x + even  # type: ignore[no-any-return]


def exp(x: Value) -> Value:
    """exp(x) = 2^k exp(r), with |r| <= log(2) / 2."""
    lowest = -2046 * math.log(2)  # 2^k is then a plain zero, so exp(-inf) has no slow underflow
    x = (x < lowest).choose(lowest, x)
    x = (x > 710.0).choose(710.0, x)
    shifted = x * (1 / math.log(2)) + _ROUND
    k = shifted - _ROUND
    r = x - k * _LOG2_HIGH - k * _LOG2_LOW
    result: Value = _polynomial(r, [1 / math.factorial(n) for n in range(1, 13)]) * r + 1.0
    # 2^k goes on in two halves, so that subnormal results and overflow come out right.
    biased = shifted.cast("bitcast", INTEGER) + (2 * 1023 - _ROUND_BITS)
    half = biased >> 1
    for exponent in (half, biased - half):
        result = result * (exponent << 52).cast("bitcast", REAL)
    return result


def log(x: Value) -> Value:
    """log(x) = k log 2 + 2 artanh((m - 1) / (m + 1)), with x = 2^k m and m within sqrt 2 of 1."""
    tiny = x < 2.0**-1022
    bits = tiny.choose(x * 2.0**54, x).cast("bitcast", INTEGER)
    exponent = (bits - 0x3FE6A09E667F3BCD) >> 52  # the bits of sqrt(1/2)
    f = (bits - (exponent << 52)).cast("bitcast", REAL) - 1.0
    k = (exponent + _ROUND_BITS).cast("bitcast", REAL) - tiny.choose(_ROUND + 54, _ROUND)
    s = f / (f + 2.0)
    z = s * s
    rest = f - z * _polynomial(z, [2 / n for n in range(3, 21, 2)])  # as 2 s = f - s f
    result = k * _LOG2_HIGH + (f - (s * rest - k * _LOG2_LOW))
    edge = x.equals(0.0).choose(-math.inf, (x < 0.0).choose(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).choose(result, edge)  # type: ignore[no-any-return]


def log1p(x: Value) -> Value:
    """log(1 + x), with the rounding error of the addition put back."""
    u = x + 1.0
    lost = ((u > 0.0) & (u < 2.0)).choose((x - (u - 1.0)) / u, 0.0)
    return log(u) + lost  # type: ignore[no-any-return]


INLINE = {"libm.exp": exp, "libm.log": log, "libm.log1p": log1p}


def is_call(op: Op) -> bool:
    """Whether the op costs a function call for each element."""
    library = str(op.native).startswith(("libm.", "scipy."))
    return callable(op.native) or (library and op.native not in INLINE)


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
    rows = zip(*(arg.lanes() for arg in args), strict=True)
    return code.vector([code.call(function, *row, *extra) for row in rows])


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
