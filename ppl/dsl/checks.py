"""Mistakes that show only in a whole statement or a whole model."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ppl.dsl.labels import Labels
from ppl.dsl.parts import Unknown
from ppl.errors import ModelError
from ppl.graph import Array, Expr, as_expr, const, ops, walk
from ppl.graph.arrays import BROADCAST, MAX, SCATTER, SUM, TAKE
from ppl.graph.data import element, subscript
from ppl.graph.expr import CONST
from ppl.graph.scan import SCAN
from ppl.graph.simplify import is_truth

type Interval = tuple[Array, Array]


def require_no_nan(name: str, nodes: Sequence[Expr], arguments: Mapping[str, Array]) -> None:
    """Refuse NaN in the data that a statement depends on."""
    # A plain NaN as a branch is meant: it is how a Cholesky factor marks a failure.
    meant = {x for node in nodes if node.op is ops.where for x in node.args[1:] if not x.shape}
    for node in (node for node in nodes if node not in meant):
        if node.op is SCAN:
            require_no_nan(name, walk(node.params.updates + node.params.ys), arguments)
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


def require_one_order(
    seen: Sequence[tuple[Any, Array]], coords: Mapping[str, Labels], terms: Mapping[str, Expr]
) -> None:
    """Refuse labelled data that position would pair differently from its labels."""
    axes: dict[int, list[tuple[Any, Any, Array]]] = {}
    for data, values in seen:
        for labels, index in itertools.product(coords.values(), Labels.axes_of(data)):
            labels.require_order(index, _title(data))
        for index in data.axes[:1] if hasattr(data, "iloc") else Labels.axes_of(data):
            if index is not None:
                axes.setdefault(len(index), []).append((index, data, values))
    for group in axes.values():
        if all(index.equals(group[0][0]) for index, _, _ in group):
            continue
        uses = [set(walk([term])) for term in terms.values()]
        for (a, first, x), (b, second, y) in itertools.combinations(group, 2):
            if a.equals(b) or not (hasattr(first, "iloc") or a.name == b.name):
                continue
            reordered = a.isin(b).all() and b.isin(a).all()
            if reordered or any(const(x) in used and const(y) in used for used in uses):
                raise ModelError(
                    f"{_title(first)} and {_title(second)} have indexes that disagree. Align them "
                    "with .loc or .sel, or pair them by position with .to_numpy()."
                )
    named = [data.dims for data, _ in seen if len(getattr(data, "dims", ())) > 1]
    for one, other in itertools.combinations(named, 2):
        if one != other and set(one) == set(other):
            raise ModelError(f"Some data has dimensions {one} and some {other}. Use .transpose.")
    _require_matching_dims(seen, list(terms.values()))


def _require_matching_dims(seen: Sequence[tuple[Any, Array]], terms: Sequence[Expr]) -> None:
    """xarray broadcasts by name, and expressions by position. Refuse where the two differ."""
    given = {(const(values), data.dims) for data, values in seen if hasattr(data, "dims")}
    counts = Counter(node for node, _ in given)  # equal arrays are one node
    dims = {node: dict(enumerate(names[::-1])) for node, names in given if counts[node] == 1}
    for node in walk(terms) if len(dims) > 1 else ():
        if not node.op.elementwise:
            continue
        merged = dims[node] = {}
        for arg in node.args:
            for axis, name in dims.get(arg, {}).items():
                if arg.shape[~axis] > 1 and merged.setdefault(axis, name) != name:
                    raise ModelError(
                        f"`{node}` pairs the dimensions {merged[axis]!r} and {name!r}, as unknowns "
                        "broadcast by position. Line the data up first with xr.broadcast, or pair "
                        "it by position with .to_numpy()."
                    )


def _title(data: Any) -> str:
    name = None if hasattr(data, "columns") else getattr(data, "name", None)
    return f"A {type(data).__name__}" if name is None else f"{type(data).__name__} {name!r}"


def require_indices_in_range(nodes: Sequence[Expr], unknowns: Sequence[Unknown]) -> None:
    """Refuse an index that some value of the unknowns would take outside its array."""
    if not any(node.op in (ops.position, SCAN) for node in nodes):
        return
    known: dict[Expr, Interval] = {}
    for unknown in unknowns:
        bounds = [as_expr(unknown.support.lower), as_expr(unknown.support.upper)]
        _propagate(walk(bounds, skip=known), known)
        known[unknown.value] = _shaped(unknown.value, known[bounds[0]][0], known[bounds[1]][1])
    _propagate(nodes, known)


def _shaped(node: Expr, low: Any, high: Any) -> Interval:
    low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    return np.broadcast_to(low, node.shape), np.broadcast_to(high, node.shape)


def _propagate(nodes: Sequence[Expr], known: dict[Expr, Interval]) -> None:
    for node in nodes:
        if node not in known:
            with np.errstate(all="ignore"):
                known[node] = _shaped(node, *_interval(node, [known[arg] for arg in node.args]))
        if node.op is ops.position:
            length = float(node.args[1])
            index = node.args[0].args[2] if node.args[0].op is ops.where else node.args[0]
            low, high = known[index]
            if low.min() < -length or high.max() >= length:
                raise ModelError(
                    f"The index `{index}` can range from {low.min():g} to {high.max():g}, but its "
                    f"axis has {length:g} entries. Bound its prior, or limit it with np.clip."
                )


def _interval(node: Expr, args: list[Interval]) -> tuple[Any, Any]:
    """Bounds on each element, given bounds on the arguments."""
    op = node.op
    if node.value is not None:
        return node.value, node.value
    if is_truth(node):
        return 0, 1
    if op is ops.where:
        return np.minimum(args[1][0], args[2][0]), np.maximum(args[1][1], args[2][1])
    if op is TAKE and node.args[1].value is None:
        return args[0][0].min(), args[0][1].max()
    if op is ops.fmod:
        return np.where(args[0][0] < 0, -args[1][1] + 1e-9, 0), args[1][1] - 1e-9
    rising = (ops.add, ops.maximum, ops.minimum, ops.floor, ops.ceil, ops.rint, ops.exp, ops.expit)
    placed = op is SCATTER and all(index.value is not None for index in node.args[1::2])
    if placed or op in (*rising, ops.position, TAKE, SUM, MAX, BROADCAST):
        low, high = (op.evaluate(node, *ends) for ends in zip(*args, strict=True))
        return np.reshape(low, node.shape), np.reshape(high, node.shape)
    by_positive = op is ops.divide and (args[1][0] > 0).all()
    if by_positive or op in (ops.subtract, ops.negative, ops.multiply):
        corners = np.broadcast_arrays(*(op.evaluate(node, *c) for c in itertools.product(*args)))
        return np.min(corners, axis=0), np.max(corners, axis=0)
    if op is SCAN:
        body, carries = node.params, len(node.params.carries)
        inner = {
            item: _shaped(item, low.min(initial=np.inf), high.max(initial=-np.inf))
            for item, (low, high) in zip(body.inputs[carries:], args[carries:], strict=True)
        }
        _propagate(walk(body.updates + body.ys), inner)
    return -np.inf, np.inf
