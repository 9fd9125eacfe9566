"""Mistakes that show only in a whole statement or a whole model."""

from collections.abc import Mapping, Sequence

import numpy as np

from ppl.errors import ModelError
from ppl.graph import Array, Expr, ops, walk
from ppl.graph.analysis.intervals import Interval, interval, spread
from ppl.graph.data import element, subscript
from ppl.graph.expr import CONST
from ppl.graph.loops.body import body_of, walk_inside
from ppl.statements import Unknown, ranges_of


def require_no_nan(name: str, nodes: Sequence[Expr], arguments: Mapping[str, Array]) -> None:
    """Refuse NaN in the data that a statement depends on."""
    # A plain NaN as a branch is meant: it is how a Cholesky factor marks a failure.
    meant = {x for node in nodes if node.op is ops.where for x in node.args[1:] if not x.shape}
    for node in (node for node in nodes if node not in meant):
        if body := body_of(node):
            require_no_nan(name, walk(body.outputs), arguments)
        if node.op is CONST and node.value is not None and (gaps := np.isnan(node.value)).any():
            place = subscript("element ", element(gaps)) if node.shape else "a value"
            for key, values in arguments.items():
                found = np.isnan(values)
                if found.shape[:1] == gaps.shape[:1] and found[element(gaps)[:1]].any():
                    place = subscript(key, element(found))
                    break
            raise ModelError(
                f"{name} depends on data with NaN in it: {place}. Drop those rows, or model the "
                "predictor with x = ppl.observe('x', dist, x), which makes its gaps unknowns. For "
                "a lagged outcome, write ppl.observe('y', lambda y: dist, y)."
            )


def require_indices_in_range(nodes: Sequence[Expr], unknowns: Sequence[Unknown]) -> None:
    """Refuse an index that some value of the unknowns would take outside its array."""
    if any(node.op is ops.position or body_of(node) for node in nodes):
        _require_in_range(nodes, ranges_of(unknowns))


def _require_in_range(nodes: Sequence[Expr], known: dict[Expr, Interval]) -> None:
    for node in nodes:
        if (body := body_of(node)) and any(x.op is ops.position for x in walk_inside(body.outputs)):
            inner = {}
            for item, sources in body.sources().items():
                ends = np.concatenate([np.ravel(interval(node.args[i], known)) for i in sources])
                inner[item] = spread(item, ends.min(initial=np.inf), ends.max(initial=-np.inf))
            _require_in_range(walk(body.outputs), inner)
        if node.op is ops.position:
            length = float(node.args[1])
            index = node.args[0].args[2] if node.args[0].op is ops.where else node.args[0]
            low, high = interval(index, known)
            if low.min() < -length or high.max() >= length:
                raise ModelError(
                    f"The index `{index}` can range from {low.min():g} to {high.max():g}, but its "
                    f"axis has {length:g} entries. Bound its prior, or limit it with np.clip."
                )
