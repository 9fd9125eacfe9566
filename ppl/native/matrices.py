"""Cholesky factors and triangular solves of small matrices, where a call to LAPACK costs most.

All are one substitution, in which each unknown is a number or a whole row held in registers.
"""

import math

from ppl.graph.expr import Expr
from ppl.graph.functions.linalg import CHOLESKY, CHOLESKY_INVERSE, SOLVE, SYMMETRY
from ppl.native.ir import Place, Value
from ppl.native.scope import Scope

REGISTERS = 8  # that a row may take
FEW = 48  # the most numbers in several right-hand sides that are solved one by one


def is_small(node: Expr, lanes: int) -> bool:
    """Whether the node is written here."""
    if node.op is SOLVE:
        m, n = node.shape[-2:]
        return bool(node.params[0] and n <= (REGISTERS * lanes if m == 1 else FEW // m))
    return node.op in (CHOLESKY, CHOLESKY_INVERSE) and node.shape[-1] <= REGISTERS * lanes


def write_matrices(outer: Scope, node: Expr) -> None:
    """Fill the node's memory, one matrix of the stack at a time."""
    code, (m, n) = outer.code, node.shape[-2:]
    given, result = outer.place(node.args[0]), outer.allocate(node)
    if node.op is SOLVE:
        code.copy(result, outer.place(node.args[1]), node.size)
    width = 1 << (n - 1).bit_length()  # LLVM takes vectors of other lengths apart
    with code.repeat(node.size // (m * n)) as k:
        matrix, out = given + k * (n * n), result + k * (m * n)
        if node.op is SOLVE:
            with code.repeat(m) as row:
                _substitute(matrix, n, n, out + row * n, 1, transposed=node.params[1])
        else:
            rows = outer.memory.workspace(n * width)
            code.fill(rows, 0.0, n * width)
            (_cholesky if node.op is CHOLESKY else _inverse)(matrix, n, rows, width, out)


def _substitute(
    factor: Place | None, n: int, stride: int, x: Place, width: int, transposed: bool
) -> None:
    """Replace x by L⁻¹ x or L⁻ᵀ x. With no factor, L is the transpose of the result itself."""
    code = x.base.code
    with code.repeat(n) as done:
        i = n - 1 - done if transposed else done
        rest = code.local((row := x + i * width).load(width))
        with code.when(done > 0), code.repeat(done) as count:
            j = n - 1 - count if transposed else count
            at = j * stride + i if transposed or not factor else i * stride + j
            weight = ((factor or x) + at).load().splat(width)
            rest.store(rest.load(width) - weight * (x + j * width).load(width))
        row.store(rest.load(width))
        pivot = ((factor or x) + i * (stride + 1)).load()
        pivot = pivot if factor else code.intrinsic("llvm.sqrt", pivot)
        row.store(rest.load(width) * (1.0 / pivot).splat(width))


def _cholesky(a: Place, n: int, rows: Place, width: int, out: Place) -> None:
    """All NaN if the matrix is not symmetric, or a bad pivot has left NaN on the diagonal."""
    code = a.base.code
    fault = code.local(code.literal(0.0))

    def entry(i: Value, j: Value) -> Value:
        return (a + i * n + j).load()  # type: ignore[no-any-return]

    with code.repeat(n) as i, code.repeat(i + 1) as j:
        (rows + (j * width + i)).store(entry(i, j))
        skew = code.intrinsic("llvm.fabs", entry(i, j) - entry(j, i)) * SYMMETRY
        with code.when(skew > entry(i, i) + entry(j, j)):
            fault.store(code.literal(math.nan))
    _substitute(None, n, width, rows, width, transposed=False)
    code.fill(out, 0.0, n * n)
    with code.repeat(n) as i:
        with code.repeat(i + 1) as j:
            (out + (i * n + j)).store((rows + (j * width + i)).load())
        fault.store((rows + i * (width + 1)).load() * 0.0 + fault.load())
    with code.when(fault.load().differs(0.0)):
        code.fill(out, math.nan, n * n)


def _inverse(factor: Place, n: int, rows: Place, width: int, out: Place) -> None:
    code = factor.base.code
    with code.repeat(n) as i:
        (rows + i * (width + 1)).store(code.literal(1.0))
    for transposed in (False, True):
        _substitute(factor, n, n, rows, width, transposed)
    with code.repeat(n) as i:
        code.copy(out + i * n, rows + i * width, n)
