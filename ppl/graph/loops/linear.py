"""Find a matrix in a recurrence's step: as it stands, in a ratio, or between logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ppl.graph import ops
from ppl.graph.expr import Expr, const, variable
from ppl.graph.simplify import number
from ppl.graph.traversal import dependants, substitute, walk

type Form = dict[int | None, Expr]  # the coefficients of some variables by number, and a constant

# Which argument of each product may be the one that varies, for it to be linear.
_SCALINGS = {ops.multiply: [[True, False], [False, True]], ops.divide: [[True, False]]}


@dataclass(frozen=True)
class Linear:
    """A form for each output, in the carries; or with "logs", for its exp, in theirs.

    A "ratio" has one more form, which divides the others, as in a scaled filter.
    """

    kind: Literal["affine", "ratio", "logs"]
    forms: list[Form]
    written: Sequence[Expr] = ()  # a ratio's forms as the step has them


def linear(outputs: Sequence[Expr], carries: Sequence[Expr]) -> Linear | None:
    if forms := affine_forms(outputs, carries):
        return Linear("affine", forms)
    if forms := affine_forms(parts := _ratio(outputs, carries), carries):
        return Linear("ratio", forms, parts)
    forms = affine_forms(_exponentials(outputs, carries), carries)
    return Linear("logs", forms) if forms and all(None not in form for form in forms) else None


def _ratio(roots: Sequence[Expr], carries: Sequence[Expr]) -> list[Expr]:
    """The roots' numerators over the one divisor that varies, and then that divisor."""
    inner, scale = dependants(roots, carries), variable("1 / divisor")
    quotients = [x for x in walk(roots) if x.op is ops.divide and x.args[1] in inner]
    if len({x.args[1] for x in quotients}) != 1:
        return []
    divisor = quotients[0].args[1]
    forms = affine_forms(substitute(roots, {x: x.args[0] * scale for x in quotients}), [scale])
    tops = [(divisor * f[None] if None in f else const(0.0)) + f.get(0, 0.0) for f in forms]
    return tops and [*tops, divisor]


def _exponentials(roots: Sequence[Expr], carries: Sequence[Expr]) -> list[Expr]:
    """The exp of each root, with each carry standing for its own exp."""
    new, inner = {x: x for x in carries}, dependants(roots, carries)
    plain = {ops.add: ops.multiply, ops.subtract: ops.divide, ops.logaddexp: ops.add}
    for node in walk(roots, skip=new):
        if node in inner and node.op not in plain:
            return []
        new[node] = plain[node.op](*map(new.get, node.args)) if node in inner else ops.exp(node)
    return [new[root] for root in roots]


def affine_forms(roots: Sequence[Expr], carries: Sequence[Expr]) -> list[Form]:
    """Each root as an affine function of the carries; none, unless all are."""
    forms: dict[Expr, Form] = {carry: {i: const(1.0)} for i, carry in enumerate(carries)}
    for node in walk(roots):
        op = ops.multiply if node.op is ops.times else node.op  # they differ only by a NaN
        active = [arg in forms for arg in node.args]
        if not any(active):
            continue
        if op in (ops.add, ops.subtract, ops.negative) or (op is ops.where and not active[0]):
            active = [op is not ops.where or i > 0 for i in range(len(active))]
        elif active not in _SCALINGS.get(op, ()):
            return []
        parts = [forms.get(arg, {None: arg}) for arg in node.args]
        keys = [key for part, on in zip(parts, active, strict=True) if on for key in part]
        forms[node] = {}
        for key in dict.fromkeys(keys):
            args = zip(node.args, parts, active, strict=True)
            value = op(*(part.get(key, 0.0) if on else arg for arg, part, on in args))
            forms[node] |= {} if number(value) == 0 else {key: value}
    return [forms.get(root, {None: root}) for root in roots]
