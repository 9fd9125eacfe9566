"""Array expressions: what a model is traced into, and what a plugin may read and build."""

from ppl.graph import ops
from ppl.graph.analysis.affine import AffineForm, affine_form
from ppl.graph.analysis.cost import cost
from ppl.graph.analysis.degree import degree
from ppl.graph.analysis.dependence import sources, summands
from ppl.graph.analysis.quadratic import quadratic_form
from ppl.graph.arrays import (
    SUM,
    add_all,
    broadcast,
    is_basic,
    pick,
    positions,
    reshape,
    scatter,
    take,
    total,
)
from ppl.graph.blackbox import blackbox
from ppl.graph.data import Array, Shape, as_array
from ppl.graph.expr import Expr, as_expr, const, variable
from ppl.graph.functions import dispatch
from ppl.graph.functions.reductions import logsumexp, softmax
from ppl.graph.functions.spectral import expm
from ppl.graph.gradient import gradient
from ppl.graph.loops.scan import scan
from ppl.graph.rewrites.batch import batched, lifted
from ppl.graph.traversal import (
    dependants,
    evaluate,
    fingerprint,
    substitute,
    variables,
    walk,
    with_args,
)

__all__ = [
    "SUM",
    "AffineForm",
    "Array",
    "Expr",
    "Shape",
    "add_all",
    "affine_form",
    "as_array",
    "as_expr",
    "batched",
    "blackbox",
    "broadcast",
    "const",
    "cost",
    "degree",
    "dependants",
    "dispatch",
    "evaluate",
    "expm",
    "fingerprint",
    "gradient",
    "is_basic",
    "lifted",
    "logsumexp",
    "ops",
    "pick",
    "positions",
    "quadratic_form",
    "reshape",
    "scan",
    "scatter",
    "softmax",
    "sources",
    "substitute",
    "summands",
    "take",
    "total",
    "variable",
    "variables",
    "walk",
    "with_args",
]
