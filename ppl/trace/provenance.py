"""What a trace records about its model, so that prediction can tell what still applies."""

import dataclasses
import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ppl.distributions import Distribution
from ppl.dsl import Model
from ppl.graph import Array, Expr, walk
from ppl.graph.arrays import MAX, SCATTER, SUM, TAKE


def provenance(model: Model) -> dict[str, Any]:
    """Digests of the model's code, labels and data. They hold none of the data itself."""
    scalars: dict[str, Any] = {}
    tables = arguments_of(model, scalars)
    return {
        "code": {python_version(): code_digest(model.function)},
        "families": families(model),
        "labels": {dim: digest(labels.values) for dim, labels in model.coords.items()},
        "coupled": [dim for dim in model.coords if is_coupled(model, dim)],
        "inferred": [name for name in model.gaps if name in model.unknowns],
        "scalars": scalars,
        "columns": {
            name: [[*plain(column).shape], digest(column), levels_digest(column)]
            for key, table in tables.items()
            for name, column in columns_of(key, table).items()
        },
        "outcomes": {name: [[*o.shape], digest(o.data)] for name, o in model.observed.items()},
    }


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def code_digest(function: Any) -> str:
    """The same for a function and the helpers in its module, whatever their names and layout."""
    parts: list[Any] = []
    functions = [inspect.unwrap(function)]

    def read(code: CodeType, doc: str | None) -> Iterator[str]:
        parts.extend([code.co_code, code.co_names])
        for value in code.co_consts:
            if isinstance(value, CodeType):
                yield from read(value, None)
            elif isinstance(value, frozenset):
                parts.append(sorted(map(repr, value)))
            elif not (isinstance(value, str) and doc and value.split() == doc.split()):
                parts.append(value)
        yield from code.co_names

    for found in functions:  # which grows
        if isinstance(found, FunctionType):
            used = [found.__globals__.get(name) for name in read(found.__code__, found.__doc__)]
            for helper in [*used, *(cell.cell_contents for cell in found.__closure__ or ())]:
                own = isinstance(helper, FunctionType) and helper.__module__ == found.__module__
                if own and helper not in functions:
                    functions.append(helper)
    return hashlib.sha256(repr([x for x in parts if x is not None]).encode()).hexdigest()[:16]


def families(model: Model) -> dict[str, str]:
    """The kind of distribution of each variable, apart from the gaps in outcomes."""

    def family(dist: Any) -> str:
        inner = [x for v in vars(dist).values() for x in (v if isinstance(v, list) else [v])]
        nested = ", ".join(family(x) for x in inner if isinstance(x, Distribution))
        return type(dist).__name__ + (nested and f"({nested})")

    unknowns = [u for u in model.unknowns.values() if u.name not in model.gaps]
    found = {u.name: family(u.dist) + ", ordered" * u.ordered for u in unknowns}
    return found | {name: f"observed {family(o.dist)}" for name, o in model.observed.items()}


def with_arguments(model: Model, change: Callable[[str, Any], Any]) -> inspect.BoundArguments:
    """The model's arguments, with `change(name, value)` for each scalar, array and data frame."""

    def visit(name: str, value: Any) -> Any:
        if type(value) is dict:
            return {key: visit(f"{name}.{key}", item) for key, item in value.items()}
        if hasattr(value, "data_vars"):
            return type(value)(visit(name, dict(value.data_vars)))
        if type(value) in (list, tuple) and any(hasattr(item, "__array__") for item in value[:1]):
            return type(value)(visit(name, dict(enumerate(value))).values())
        if hasattr(value, "_asdict"):
            return value._replace(**visit(name, value._asdict()))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            given = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
            return dataclasses.replace(value, **visit(name, given))
        return change(name, value)

    args, options = model.arguments
    bound = inspect.signature(model.function).bind(*args, **options)
    bound.apply_defaults()
    bound.arguments.update({name: visit(name, value) for name, value in bound.arguments.items()})
    return bound


def arguments_of(model: Model, scalars: dict[str, Any]) -> dict[str, Any]:
    """The arguments that have rows. Plain numbers and text go into `scalars`."""
    tables = {}

    def note(name: str, value: Any) -> Any:
        if isinstance(value, int | float | str | np.integer | np.floating):
            scalars[name] = value.item() if isinstance(value, np.generic) else value
        elif isinstance(value, list | tuple | range) or (
            hasattr(value, "__array__") and np.shape(value) != ()
        ):
            tables[name] = value
        return value

    with_arguments(model, note)
    return tables


def columns_of(name: str, table: Any) -> dict[str, Any]:
    if hasattr(table, "columns"):
        return {f"{name}.{key}": table[key] for key in table.columns}
    return {name: table}


def plain(column: Any) -> Array:
    """A column as an array of numbers, instants or objects."""
    if isinstance(column, np.ma.MaskedArray):
        return np.ma.filled(column.astype(float), np.nan)
    if isinstance(column, list | tuple) and not all(map(np.isscalar, column)):
        return np.fromiter(column, object)
    return np.asarray(column)


def digest(column: Any) -> str:
    """The same for equal values, whatever holds them."""
    values = plain(column)
    if values.dtype.kind in "biuf":
        content = np.where(np.isnan(values), np.nan, values + 0.0).astype(float).tobytes()
    elif values.dtype.kind in "mM":
        content = values.astype(f"{values.dtype.kind}8[us]").tobytes()
    else:
        content = "\0".join(map(str, values.ravel().tolist())).encode(errors="replace")
    return hashlib.sha256(content).hexdigest()[:16]


def levels_digest(column: Any) -> str:
    """A digest of the categories of a column, or else of its distinct values."""
    if hasattr(categories := getattr(getattr(column, "dtype", None), "categories", None), "shape"):
        return digest(categories)
    if (values := plain(column)).ndim != 1:
        return ""
    native = values.dtype.kind in "biufmM"
    return digest(np.unique(values) if native else sorted(set(map(str, values.tolist()))))


def is_coupled(model: Model, dim: str) -> bool:
    """Whether anything combines entries of an unknown along this dimension, as a mean does."""
    unknowns = [u for u in model.unknowns.values() if dim in u.dims]
    roots = [term.log_density for term in (*model.unknowns.values(), *model.factors.values())]
    roots += [x for item in model.observed.values() for x in item.dist.parameters.values()]
    odd = {u.value: np.indices(u.shape, sparse=True)[u.dims.index(dim)] % 2 == 1 for u in unknowns}
    even = {value: ~mask for value, mask in odd.items()}
    pairs = zip(_reached(roots, odd), _reached(roots, even), strict=True) if unknowns else ()
    return any((a & b).any() for a, b in pairs)


def _reached(roots: Sequence[Expr], seeds: Mapping[Expr, Array]) -> list[Any]:
    """Which elements of each root may depend on the marked elements of some variables."""
    marks: dict[Expr, Any] = {}
    for node in walk(roots):
        args = [marks[arg] for arg in node.args]
        if node in seeds:
            marks[node] = seeds[node]
        elif not any(mark.any() for mark in args):
            marks[node] = np.False_
        elif node.op.elementwise:
            marks[node] = reduce(np.logical_or, args)
        elif node.op in (TAKE, SCATTER, SUM, MAX) and all(
            index.value is not None for index in node.args[1::2]
        ):
            values = [
                arg.value if i % 2 else np.broadcast_to(marks[arg], arg.shape).astype(float)
                for i, arg in enumerate(node.args)
            ]
            marks[node] = np.reshape(node.op.evaluate(node, *values), node.shape) > 0
        else:
            marks[node] = np.True_
    return [marks[root] for root in roots]
