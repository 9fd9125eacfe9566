"""Arrays pair by position. Refuse a model in which labels show that to be wrong."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ppl.dsl.axes import follow, lookups, stand_ins
from ppl.dsl.labels import Labels, counts_from, disagree
from ppl.errors import ModelError, TooFewEntries
from ppl.graph import Array, Expr, as_expr, const, walk
from ppl.graph.expr import is_sparse, named
from ppl.graph.traversal import rebuild
from ppl.statements import Observed, Term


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
    for node, one, other in follow(given, (x for x in nodes if x.op.elementwise))[1]:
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
    others = set()  # lengths of further axes, which a matrix that is not plainly of links may have
    for x in draft.statements.values():
        if isinstance(x, Observed) and x.dist.event_ndim and x.dims[-1] not in draft.resorted:
            owners.add(x.data.shape[-1])
        axes = zip(getattr(x, "dims", ()), getattr(x, "shape", ()), strict=True)
        others |= {n for dim, n in axes if dim not in draft.resorted}
    for name, matrix in [*arguments.items(), *_read_from_outside(function)]:
        for dim in sorted(draft.resorted):
            if (n := sizes[dim]) not in owners and _links_by_position(matrix, n, n in others):
                raise TooFewEntries(  # so that it can still predict, with the fitted labels
                    f"The matrix {name} has no labels, and its rows may not be in the order "
                    f"{draft.coords[dim]} into which ppl.index sorted {dim!r}. Before ppl.index, "
                    f"give the labels in the order of those rows: ppl.dim({dim!r}, labels)."
                )


def _read_from_outside(function: Any) -> Iterator[tuple[str, Any]]:
    if code := getattr(function, "__code__", None):
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # it has no value yet
                yield name, cell.cell_contents
        yield from ((name, function.__globals__.get(name)) for name in code.co_names)


def _links_by_position(matrix: Any, n: int, doubtful: bool) -> bool:
    """Whether this is an n by n matrix with no labels, whose links are not all alike.

    Where that is `doubtful`, it must be symmetric, triangular, or zero along its diagonal.
    """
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
    values = np.append(above.data, below.data)
    if not values.size or (values.size == n * (n - 1) and not np.ptp(values)):
        return False
    symmetric = abs(above - below).max() <= 1e-9 * abs(values).max()
    return bool(not doubtful or symmetric or not (above.nnz and below.nnz and links.trace()))


def require_own_codes(draft: Any) -> None:
    """Refuse to index one dimension by the codes that `ppl.index` gave for another."""
    coded = {id(codes): dim for dim, codes in draft.lookups}
    if len(draft.coords) < 2 or not coded:
        return
    uses = [(x, axis, coded[id(key)]) for x, axis, key in lookups(draft.calls) if id(key) in coded]
    given = {(x.value, x.dims) for x in draft.statements.values() if hasattr(x, "value")}
    given = {(x, tuple(d if d in draft.coords else None for d in dims)) for x, dims in given}
    dims = follow({x for x in given if any(x[1])}, walk(x for x, _, _ in uses))[0]
    for x, axis, used in uses:
        if (dim := dims[x].get(axis, used)) != used:
            own, other = draft.coords[dim].index, draft.coords[used].index
            if not own[: len(other)].equals(other) and (
                _are_crossed(draft, dim, used) or disagree(own, other)
            ):
                raise ModelError(
                    f"`{x}` is indexed along {dim!r} by the codes of {used!r}, which has other "
                    f"labels. Use the codes from ppl.index({dim!r}, ...) for that axis."
                )


def _are_crossed(draft: Any, one: str, other: str) -> bool:
    """Whether two dimensions were given to `ppl.index` as columns whose codes differ."""
    a, b = (draft.codes.get(f"{dim}_index") for dim in (one, other))
    return a is not None and b is not None and a.shape == b.shape and bool((a != b).any())


def require_dims_apart(draft: Any, arguments: Mapping[str, Any]) -> None:
    """Refuse two sets of labels on one axis, if they disagree or the model also crosses them.

    Any other two may correspond one to one, and labels that count from 0 tell nothing.
    """
    own = {repr(d): x.index for d, x in draft.coords.items() if not counts_from(0, x.values)}
    data = [(v, getattr(x, "dims", Labels.axes_of(x))) for x, v in draft.labelled]
    for title, index, columns in _rival_labels(draft, arguments):
        own[title] = index
        data += [(values, [index]) for values in columns]
    if len(set(map(len, own.values()))) == len(own):
        return

    def names(axes: Iterable[Any]) -> tuple[Any, ...]:  # dimensions with equal labels are one
        indexes = (own.get(repr(axis)) if isinstance(axis, str) else axis for axis in axes)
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
    for v, axes in data:  # a constant, count or indicator may be other data's node too
        telling = (v != v.flat[:1]).any() and (v.ndim > 1 or {*v.flat} - {*range(v.size + 1)})
        given |= {(const(v), names(axes))} if any(names(axes)) and telling else set()
    plain = stand_ins(draft.calls)
    roots = {name: rebuild(nodes, plain) for name, nodes in roots.items()}
    indexed = {*rebuild([x for x, _ in draft.labelled if isinstance(x, Expr)], plain)}  # on purpose
    nodes = walk(itertools.chain(*roots.values()), skip=indexed)
    dims, clashes = follow({pair for pair in given if pair[0] not in indexed}, nodes)
    crossed = [{*axes.values()} for axes in dims.values()] + [{*axes} for _, axes in given]
    pairs = itertools.combinations(draft.coords, 2)
    crossed += [{*names(pair)} for pair in pairs if _are_crossed(draft, *pair)]
    for node, one, other in clashes:
        if disagree(own[one], own[other]):
            problem = (
                f"pairs the labels of {one}, {Labels.of(one, own[one])}, with those of {other}, "
                f"{Labels.of(other, own[other])}, by position. Give both the same labels in one "
                "order: with ppl.dim before ppl.index, or with .loc or .sel."
            )
        elif any({one, other} <= both for both in crossed):
            problem = (
                f"pairs the dimensions {one} and {other} on one axis: their labels differ, and "
                "arrays broadcast by position, from the last axis. Line them up with .T, "
                "x[:, None] or the order of dims=. To pair them, index one: x[np.arange(len(x))]."
            )
        else:
            continue
        raise ModelError(f"{next(x for x in roots if node in set(walk(roots[x])))} {problem}")


def _rival_labels(draft: Any, arguments: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Indexes, and columns of tables, that disagree with a dimension; and the columns by those."""
    for labels in (x for x in draft.coords.values() if not counts_from(0, x.values)):
        n = len(labels.values)
        for data, _ in draft.labelled:
            indexes = (x for x in Labels.axes_of(data) if x is not None and len(x) == n)
            yield from ((_title(data), x, ()) for x in indexes if disagree(labels.index, x))
        tables = (x for x in arguments.items() if hasattr(x[1], "columns") and len(x[1]) == n)
        for name, table in tables:
            import pandas as pd

            columns = {key: np.asarray(table[key]) for key in table.columns}
            columns = {key: x for key, x in columns.items() if x.ndim == 1}
            numbers = [x.astype(float) for x in columns.values() if x.dtype.kind in "iuf"]
            for key in _naming_columns(columns, labels):
                if disagree(labels.index, columns[key]):
                    yield f"{name}[{key!r}]", pd.Index(columns[key]), numbers


def _naming_columns(columns: Mapping[Any, Array], labels: Labels) -> list[Any]:
    """The columns that may say which group each row is of. Numbers may share values by chance."""
    import pandas as pd

    keys = [key for key, x in columns.items() if x.dtype.kind in "OU" or key == labels.dim]
    if any(labels.index.equals(pd.Index(columns[key])) for key in keys):
        return [key for key in keys if key == labels.dim]  # others may name a neighbour
    return keys


def _title(data: Any) -> str:
    name = None if hasattr(data, "columns") else getattr(data, "name", None)
    return f"A {type(data).__name__}" if name is None else f"{type(data).__name__} {name!r}"
