"""Digests of a model's code, labels and data, by which a trace knows the model again."""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ppl.distributions import Distribution
from ppl.dsl import Model
from ppl.graph import Array
from ppl.graph.blackbox import has_blackbox
from ppl.trace.arguments import leaves


def provenance(model: Model) -> dict[str, Any]:
    """The model's scalar arguments, and digests of the rest."""
    scalars, columns = {}, dict[str, Any]()
    for path, value in leaves(model).items():
        if isinstance(value, int | float | str | np.integer | np.floating):
            scalars[path] = value.item() if isinstance(value, np.generic) else value
        elif hasattr(value, "columns"):
            columns |= {f"{path}.{key}": value[key] for key in value.columns}
        elif isinstance(value, list | tuple | range) or (
            hasattr(value, "__array__") and np.shape(value) != ()
        ):
            columns[path] = value
    return {
        "code": {python_version(): code_digest(model.function)},
        "families": families(model),
        "labels": {dim: digest(labels.values) for dim, labels in model.coords.items()},
        "inferred": [name for name in model.gaps if name in model.unknowns],
        "scalars": scalars,
        "columns": {
            name: [[*plain(column).shape], digest(column), levels_digest(column)]
            for name, column in columns.items()
        },
        "outcomes": {name: [[*o.shape], digest(o.data)] for name, o in model.observed.items()},
    }


def is_opaque(model: Model) -> bool:
    """Whether the model has a black box, into which its fingerprint cannot see."""
    values = [item.value for item in model.deterministics.values()]
    return has_blackbox([term.log_density for term in model.terms] + values)


def python_version() -> str:
    return f"{sys.version_info.major}.{sys.version_info.minor}"


def code_digest(function: Any) -> str:
    """The same for a function and the helpers in its module, whatever their names and layout."""
    return hashlib.sha256(repr(_code_of(function)).encode()).hexdigest()[:16]


def words_of(model: Model) -> set[str]:
    """The names and the text in a model's code, and the text among its scalar arguments."""
    parts = [*_code_of(model.function), *leaves(model).values()]
    found = (x for part in parts for x in (part if isinstance(part, tuple) else [part]))
    return {x for x in found if isinstance(x, str)}


def _code_of(function: Any) -> list[Any]:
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
    return [x for x in parts if x is not None]


def families(model: Model) -> dict[str, str]:
    """The kind of distribution of each variable, apart from the gaps in outcomes."""

    def family(dist: Any) -> str:
        inner = [x for v in vars(dist).values() for x in (v if isinstance(v, list) else [v])]
        nested = ", ".join(family(x) for x in inner if isinstance(x, Distribution))
        return type(dist).__name__ + (nested and f"({nested})")

    unknowns = [u for u in model.unknowns.values() if u.name not in model.gaps]
    found = {u.name: family(u.dist) + ", ordered" * u.ordered for u in unknowns}
    return found | {name: f"observed {family(o.dist)}" for name, o in model.observed.items()}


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
