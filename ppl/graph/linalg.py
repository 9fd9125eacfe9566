"""Matrix products and factorisations."""

from functools import reduce
from typing import Any

from ppl.errors import ModelError
from ppl.graph import ops
from ppl.graph.arrays import total
from ppl.graph.expr import Expr, as_expr, const
from ppl.graph.reductions import slices, sum_

FEW_COLUMNS = 12  # X @ b is written out column by column, so that it joins the loop over rows


def matmul(a: Any, b: Any) -> Expr:
    a, b = as_expr(a), as_expr(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ModelError(f"Shapes {a.shape} and {b.shape} do not match in a matrix product.")
    if a.value is not None and b.value is not None:
        return const(a.value @ b.value)
    if b.ndim == 1:
        if a.ndim > 1 and 0 < b.size <= FEW_COLUMNS and a.size >= 32 * b.size:
            return reduce(ops.add, map(ops.multiply, slices(a, -1), b))
        return total(a * b, [a.ndim - 1])
    if a.ndim == 1:
        return as_expr(sum_(a[:, None] * b, -2))
    return as_expr(sum_(a[..., None] * b[..., None, :, :], -2))


FUNCTIONS = {"matmul": matmul}
