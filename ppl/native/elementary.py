"""Exponentials and logarithms for vectors, since a call to libm takes one number at a time.

They have no branches, are good to a few ulp, and are right at 0, inf, NaN and subnormal numbers.
"""

import functools
import math
from collections.abc import Sequence

from ppl.native.ir import INTEGER, REAL, Value

# log 2 in two parts, the first short enough to multiply exactly by any exponent.
_LOG2_HIGH, _LOG2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUND = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits
_ROUND_BITS = 0x4338000000000000
_TINY = 2.0**-1022


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule on the even and the odd terms, which the processor runs side by side."""
    square = x * x
    even, odd = (
        functools.reduce(lambda sum_, c: sum_ * square + c, half[-2::-1], x.like(half[-1]))
        for half in (coefficients[::2], coefficients[1::2])
    )
    return odd * x + even  # type: ignore[no-any-return]


def _is_wide(x: Value) -> bool:
    """Whether x fills AVX-512 registers. LLVM 22 miscompiles a lookup in part of one."""
    return x.code.avx512 and x.width in (8, 16)


def _avx512(name: str, *args: Value, mode: int | None = None) -> Value:
    code = args[0].code
    if args[0].width == 16:
        halves = ([x.shuffle(range(at, at + 8)) for x in args] for at in (0, 8))
        low, high = (_avx512(name, *half, mode=mode) for half in halves)
        return low.shuffle(range(16), high)
    if name == "lookup":  # of 2^(j / 16), with j in the low bits
        low, high = (code.table([2 ** (j / 16) for j in range(at, at + 8)]) for at in (0, 8))
        return code.call("llvm.x86.avx512.vpermi2var.pd.512", low, args[0], high, width=8)
    modes = [] if mode is None else [code.literal(mode, "i32")]
    unmasked = args[0], code.literal(-1, "i8"), code.literal(4, "i32")
    return code.call(f"llvm.x86.avx512.mask.{name}.pd.512", *args, *modes, *unmasked, width=8)


def exp(x: Value) -> Value:
    """exp(x) = 2^k exp(r). AVX-512 has k in sixteenths, which leaves a shorter series in r."""
    parts, terms = (16, 7) if _is_wide(x) else (1, 12)
    # Underflow is slow, so it is made a product with a plain zero: 2^k is one at `lowest`.
    x, lowest = (x > 710.0).choose(710.0, x), -2046 * math.log(2)
    x = x if _is_wide(x) else (x < lowest).choose(lowest, x)
    shifted = x * (1 / math.log(2)) + _ROUND / parts
    k, bits = shifted - _ROUND / parts, shifted.cast("bitcast", INTEGER)
    r = x - k * _LOG2_HIGH - k * _LOG2_LOW
    series = polynomial(r, [1 / math.factorial(n + 1) for n in range(terms)])
    if _is_wide(x):
        root = _avx512("lookup", bits)
        return _avx512("scalef", (x < -746.0).choose(0.0, series * (root * r) + root), k)
    result: Value = series * r + 1.0
    # 2^k goes on in two halves, so that subnormal results and overflow come out right.
    biased = bits + (2 * 1023 - _ROUND_BITS)
    half = biased >> 1
    for power in (half, biased - half):
        result = result * (power << 52).cast("bitcast", REAL)
    return result


def _normal_bits(x: Value) -> Value:
    return (x < _TINY).choose(x * 2.0**54, x).cast("bitcast", INTEGER)  # type: ignore[no-any-return]


def mantissa(x: Value) -> Value:
    """The m from 1 to 2 with |x| = 2^k m; NaN if x is negative."""
    if _is_wide(x):
        return _avx512("getmant", x, mode=0b1100)
    bits = (_normal_bits(x) & (2**52 - 1)) + (1023 << 52)
    return (x < 0.0).choose(math.nan, bits.cast("bitcast", REAL))  # type: ignore[no-any-return]


def exponent(x: Value) -> Value:
    """That k, which is -inf at 0, and x itself at inf and NaN."""
    if _is_wide(x):
        return _avx512("getexp", x)
    k = ((_normal_bits(x) >> 52) + _ROUND_BITS).cast("bitcast", REAL)
    k = k - (x < _TINY).choose(_ROUND + 1023 + 54, _ROUND + 1023)
    return x.equals(0.0).choose(-math.inf, (x < math.inf).choose(k, x))  # type: ignore[no-any-return]


def log(x: Value) -> Value:
    """log(x) = k log 2 + 2 artanh((m - 1) / (m + 1)), with x = 2^k m and m within sqrt 2 of 1."""
    m, k = mantissa(x), exponent(x)
    large = m > math.sqrt(2)
    f, k = large.choose(m * 0.5, m) - 1.0, large.choose(k + 1.0, k)
    s = f / (f + 2.0)
    z = s * s
    rest = f - z * polynomial(z, [2 / n for n in range(3, 21, 2)])  # as 2 s = f - s f
    return k * _LOG2_HIGH + (f - (s * rest - k * _LOG2_LOW))  # type: ignore[no-any-return]


def log1p(x: Value) -> Value:
    """log(1 + x), with the rounding error of the addition put back."""
    u = x + 1.0
    lost = ((u > 0.0) & (u < 2.0)).choose((x - (u - 1.0)) / u, 0.0)
    return log(u) + lost  # type: ignore[no-any-return]


def expm1(x: Value) -> Value:
    """By its series where exp(x) - 1 would lose digits."""
    series = x * polynomial(x, [1 / math.factorial(n + 1) for n in range(14)])
    return (x * x < 0.25).choose(series, exp(x) - 1.0)  # type: ignore[no-any-return]
