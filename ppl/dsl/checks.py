"""Mistakes that show only in a whole statement or a whole model."""

import inspect
import itertools
from collections import ChainMap, Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ppl.dsl.labels import Labels, counts_from
from ppl.errors import ModelError, TooFewEntries
from ppl.graph import Array, Expr, as_expr, const, ops, walk
from ppl.graph.analysis.intervals import Interval, interval, spread
from ppl.graph.arrays import MAX, SUM, TAKE
from ppl.graph.data import element, subscript
from ppl.graph.expr import CONST, is_sparse, named
from ppl.graph.loops.body import body_of, walk_inside
from ppl.statements import Observed, Term, Unknown, ranges_of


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
    given = {(const(x), data.dims) for data, x in seen if hasattr(data, "dims")}
    nodes = walk(terms.values()) if len(given) > 1 else ()
    for node, one, other in _follow(given, (x for x in nodes if x.op.elementwise))[1]:
        raise ModelError(
            f"`{node}` pairs the dimensions {one!r} and {other!r}, as unknowns broadcast by "
            "position. Line the data up with xr.broadcast, or pair it by position with .to_numpy()."
        )


def require_known_order(draft: Any, function: Any, arguments: Mapping[str, Any]) -> None:
    """Refuse a matrix with no labels, for groups that it may have in another order than ours."""
    if not draft.resorted:
        return
    sizes = {dim: len(labels.values) for dim, labels in draft.coords.items()}
    owners = {n for dim, n in sizes.items() if dim not in draft.resorted}  # it may be theirs
    for x in draft.statements.values():
        if isinstance(x, Observed) and x.dist.event_ndim and x.dims[-1] not in draft.resorted:
            owners.add(x.data.shape[-1])
    outside = inspect.getclosurevars(function)[:2] if inspect.isfunction(function) else ()
    for name, matrix in ChainMap(arguments, *outside).items():  # type: ignore[arg-type]
        for dim in sorted(draft.resorted):
            if sizes[dim] not in owners and _links_by_position(matrix, sizes[dim]):
                raise TooFewEntries(  # so that it can still predict, with the fitted labels
                    f"The matrix {name} has no labels, and its rows may not be in the order "
                    f"{draft.coords[dim]} into which ppl.index sorted {dim!r}. Before ppl.index, "
                    f"give the labels in the order of those rows: ppl.dim({dim!r}, labels)."
                )


def _links_by_position(matrix: Any, n: int) -> bool:
    """Whether this is a symmetric n by n matrix with no labels, whose links are not all alike."""
    if not (is_sparse(matrix) or hasattr(matrix, "__array__")):
        return False
    shape = getattr(matrix, "shape", None)
    if shape != (n, n) or any(x is not None for x in Labels.axes_of(matrix)):
        return False
    from scipy import sparse

    if not is_sparse(matrix) and (matrix := np.asarray(matrix)).dtype.kind not in "biuf":
        return False
    links = sparse.csr_array(matrix, dtype=float)
    above, below = (sparse.triu(x, 1, "csr") for x in (links, links.T))
    alike = not above.nnz or (above.nnz == n * (n - 1) // 2 and not np.ptp(above.data))
    return not alike and bool(abs(above - below).max() <= 1e-9 * abs(above).max())


def require_dims_apart(draft: Any) -> None:
    """Refuse two dimensions on one axis, if their labels differ and the model also crosses them.

    Any other two may correspond one to one, and labels that count from 0 tell nothing.
    """
    own = {d: x.index for d, x in draft.coords.items() if not counts_from(0, x.values)}
    if len(set(map(len, own.values()))) == len(own):
        return

    def names(axes: Iterable[Any]) -> tuple[Any, ...]:  # dimensions with equal labels are one
        indexes = (own.get(axis) if isinstance(axis, str) else axis for axis in axes)
        return tuple(next((d for d in own if own[d].equals(x)), None) for x in indexes)

    given, roots = set(), {}
    for name, item in draft.statements.items():
        x = named(name, getattr(item, "shape", ()))  # an unknown's own value, or a stand-in
        given.add((x, names(getattr(item, "dims", ()))))
        roots[name] = [item.log_density if isinstance(item, Term) else x + item.value]
        if dist := getattr(item, "dist", None):
            with suppress(Exception):  # a user's own logp may need its data as numbers
                y = x + getattr(item, "data", 0)
                keys = ("loc", "p", "alpha") if dist.event_ndim else ()  # logp may take them apart
                roots[name] += [*(y + getattr(dist, k, 0) for k in keys), as_expr(dist.logp(y))]
    indexed = {data for data, _ in draft.labelled if isinstance(data, Expr)}
    for data, v in draft.labelled:  # a constant, count or indicator may be other data's node too
        axes = names(getattr(data, "dims", Labels.axes_of(data)))
        if any(axes) and (v != v.flat[:1]).any() and (v.ndim > 1 or {*v} - {*range(len(v) + 1)}):
            given.add((const(v), axes))
    nodes = walk(itertools.chain(*roots.values()), skip=indexed)
    dims, clashes = _follow({pair for pair in given if pair[0] not in indexed}, nodes)
    crossed = [{*axes.values()} for axes in dims.values()] + [{*axes} for _, axes in given]
    rows = [(d, x) for d in own if (x := draft.codes.get(f"{d}_index")) is not None]
    for (d, a), (e, b) in itertools.combinations(rows, 2):
        crossed += [{*names([d, e])}] if a.shape == b.shape and (a != b).any() else []
    for node, one, other in (c for c in clashes if any({*c[1:]} <= both for both in crossed)):
        name = next(name for name in roots if node in set(walk(roots[name])))
        raise ModelError(
            f"{name} pairs the dimensions {one!r} and {other!r} on one axis: their labels differ, "
            "and arrays broadcast by position, from the last axis. Line them up with .T, "
            "x[:, None] or the order of dims=. To pair them, index one: x[np.arange(len(x))]."
        )


def _follow(given: set[tuple[Expr, Any]], nodes: Iterable[Expr]) -> tuple[Any, list[Any]]:
    """The names of each node's axes, counted from the last, and where two meet on one axis."""
    counts, clashes = Counter(node for node, _ in given), []  # equal arrays are one node
    dims = {x: {i: d for i, d in enumerate(axes[::-1]) if d} for x, axes in given if counts[x] == 1}
    for node in nodes:
        found = dims.setdefault(node, {})
        for arg, axis, name in [(x, *pair) for x in node.args for pair in dims.get(x, {}).items()]:
            for new in axis_in_result(node, arg, axis) if arg.shape[~axis] > 1 else ():
                clashes += [(node, found[new], name)] if found.setdefault(new, name) != name else []
        if len(set(found.values())) < len(found):  # a square, whose columns may have other labels
            found.clear()
    return dims, clashes


def axis_in_result(node: Expr, arg: Expr, axis: int) -> list[int]:
    """Where an argument's axis is in the result, if it is there whole."""
    if node.op in (SUM, MAX) and node.shape == tuple(np.delete(arg.shape, node.params)):
        gone = [arg.ndim - 1 - i for i in node.params]
        return [] if axis in gone else [axis - sum(i < axis for i in gone)]
    if node.op is TAKE and arg is node.args[0] and (index := node.args[1].value) is not None:
        stride = np.prod(arg.shape[arg.ndim - axis :])
        whole = (i for i in range(node.ndim) if node.shape[~i] == arg.shape[~axis])
        return [i for i in whole if (np.diff(index, axis=~i) == stride).all()]
    return [axis] if node.op.elementwise else []


def _title(data: Any) -> str:
    name = None if hasattr(data, "columns") else getattr(data, "name", None)
    return f"A {type(data).__name__}" if name is None else f"{type(data).__name__} {name!r}"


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
