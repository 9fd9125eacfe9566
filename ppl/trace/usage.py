"""Which columns of its arguments a model uses."""

import weakref
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.dsl import Model
from ppl.graph import Array, walk
from ppl.graph.arrays import SCATTER, TAKE
from ppl.trace.arguments import Arguments, Table, arguments_of, called
from ppl.trace.encoding import normalised
from ppl.trace.provenance import digest, is_opaque, words_of

type Place = tuple[str, str]  # an argument's path, and the key of one of its columns

_found: weakref.WeakKeyDictionary[Model, tuple[Arguments, set[Place], bool]]
_found = weakref.WeakKeyDictionary()


def usage(model: Model) -> tuple[Arguments, set[Place], bool]:
    """The arguments, the columns that matter, and whether those alone give the same model."""
    if model not in _found:
        _found[model] = _usage(model)
    return _found[model]


def _usage(model: Model) -> tuple[Arguments, set[Place], bool]:
    """A column is unused if the function gives the very same graph with a blank in its place."""
    arguments = normalised(arguments_of(model))
    places = {(path, key): x for path, t in arguments.items() for key, x in t.columns.items()}
    used, seen, likely = set(places), evident(model, arguments), named(model, places)

    def same_without(unused: Collection[Place]) -> bool:
        try:
            return called(model, only(arguments, used - {*unused})).fingerprint == model.fingerprint
        except Exception:  # the user's code may refuse a blank column in any way
            return False

    def drop(suspects: list[list[Place]]) -> None:
        if suspects and same_without(together := [place for some in suspects for place in some]):
            used.difference_update(together)
        elif len(suspects) > 1:
            drop(suspects[::2])
            drop(suspects[1::2])

    kept = seen | likely if is_opaque(model) else seen  # a black box hides its data from the graph
    alike: dict[Any, list[Place]] = {}  # Series that share an index must lose it together
    for place in (place for place in places if place not in kept):
        alike.setdefault(digest(places[place]) if place[1][:1] == "/" else place, []).append(place)
    plain = all(type(x) is np.ndarray for x in places.values())
    drop([some for some in alike.values() if some[0] not in likely])
    for some in (some for some in alike.values() if some[0] in likely):
        drop([some])
    whole = len(used) < len(places) or (plain and used <= seen | likely) or same_without(())
    return arguments, used if whole else seen | likely, whole


def named(model: Model, places: Collection[Place]) -> set[Place]:
    """The columns that are arguments of their own, or whose names are in the code."""
    words = words_of(model) | {""}
    return {place for place in places if place[1] in words}


def evident(model: Model, arguments: Arguments) -> set[Place]:
    """The columns whose values are in the graph: as they are, or scaled as part of a matrix.

    One that the code names may also be an index, counted from 0 or 1.
    """
    roots = [t.log_density for t in model.terms] + [d.value for d in model.deterministics.values()]
    # A density holds a known scale only as its inverse and its log.
    roots += [x for item in model.observed.values() for x in item.dist.parameters.values()]
    nodes = walk(roots)
    indices = {x for node in nodes if node.op in (TAKE, SCATTER) for x in node.args[1::2]}
    arrays = [x.value for x in nodes if not x.args and x.value is not None and x not in indices]
    arrays += [item.data for item in model.observed.values()]
    exact = {_key(x) for x in arrays}
    framed = any(len(table.data) > 1 for table in arguments.values())
    scaled = {_key(_standard(column)) for x in arrays if framed and x.ndim == 2 for column in x.T}
    codes = {_key(x.value) for x in indices if x.value is not None and x.ndim == 1}

    def is_seen(x: Any, is_named: bool) -> bool:
        if not isinstance(x, np.ndarray) or x.dtype.kind not in "biuf":
            return False
        if x.ndim == 2 and x.size and _key(x[:, -1]) in exact:  # a narrow matrix is taken apart
            return True
        if not x.any() or _key(x) in exact:
            return True
        if x.ndim != 1 or (np.isfinite(x).all() and not np.diff(x + 0.0, 2).any()):
            return False  # a serial number is no trend
        is_code = is_named and any(_key(x - first) in codes for first in (0.0, 1.0))
        return is_code or bool(scaled and _key(_standard(x)) in scaled)

    places = {(path, k): x for path, t in arguments.items() for k, x in t.data.items()}
    likely = named(model, places)
    found = {place for place, x in places.items() if is_seen(x, place in likely)}
    # The labels of a matrix's columns are names, as a frame's are. Coefficients go by them.
    rows = {n for item in model.observed.values() for n in item.shape}
    sizes = {n for unknown in model.unknowns.values() for n in unknown.shape}
    for path, table in arguments.items():
        axes = (k for k, n in enumerate(table.shape) if n in sizes and (k or n not in rows))
        found |= {(path, f"/{k}/0") for k in axes if f"/{k}/0" in table.columns and table.shape[1:]}
    return found


def _key(values: Array) -> tuple[Any, ...]:
    """Enough of an array to tell it from others: its shape, and an even sample of its values."""
    sample = values.flat[:: values.size // 256 + 1] + 0.0
    return values.shape, np.where(np.isnan(sample), 0, sample).tobytes()


def _standard(column: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.round((column - column.mean()) / column.std(), 6) if column.size else column


def only(arguments: Arguments, kept: Collection[Place]) -> Arguments:
    """The arguments with blanks for their other columns, and without their other labels."""

    def columns(path: str, table: Table) -> Iterator[tuple[str, Any]]:
        for key, x in table.columns.items():
            if (path, key) in kept or key in table.data:
                yield key, x if (path, key) in kept else blank(x.shape, x.dtype)

    return {path: replace(t, columns=dict(columns(path, t))) for path, t in arguments.items()}


def blank(shape: Any, dtype: Any) -> Any:
    import pandas as pd

    numeric = isinstance(dtype, np.dtype) and dtype.kind in "biufmM"
    return (
        np.zeros(shape, dtype if numeric else float)
        if numeric or shape[1:]
        else pd.Series([""] * shape[0])
    )


def places_of(arguments: Arguments) -> set[Place]:
    return {(path, key) for path, table in arguments.items() for key in table.data}


def name_of(place: Place) -> str:
    return ".".join(filter(None, place))
