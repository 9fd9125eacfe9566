"""A model's arguments as tables of columns, whatever holds them, and back again."""

from __future__ import annotations

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from types import SimpleNamespace
from typing import Any

import numpy as np

from ppl.dsl import Model
from ppl.dsl.tracing import Replay, trace
from ppl.errors import quiet
from ppl.graph.expr import is_sparse

type Arguments = dict[str, Table]  # by path: `x`, or `data.x` inside a dict or a dataclass


@dataclass(frozen=True)
class Table:
    """One argument. A frame's columns go by their names, and an array's one column by "".

    The labels along axis k are the columns "/k/0", "/k/1", ...; without them, the axis is numbered.
    A column is an array of numbers or instants, a sparse matrix, or else a pandas Series.
    """

    kind: str  # "value" for a plain scalar, "opaque" for an object that cannot be looked into
    about: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)

    @property
    def data(self) -> dict[str, Any]:
        return {key: x for key, x in self.columns.items() if not key.startswith("/")}

    @property
    def shape(self) -> tuple[int, ...]:
        return next((x.shape for x in self.data.values()), ())

    def taken(self, rows: Any, axis: int) -> Table:
        def take(key: str, column: Any) -> Any:
            if key.startswith("/") and not key.startswith(f"/{axis}/"):
                return column
            if hasattr(column, "iloc"):
                return column.iloc[rows].reset_index(drop=True)
            return column[(slice(None),) * (0 if key.startswith("/") else axis) + (rows,)]

        return replace(self, columns={key: take(key, x) for key, x in self.columns.items()})


def with_arguments(
    model: Model, change: Callable[[str, Any], Any], layout: Mapping[str, Any] = {}
) -> inspect.BoundArguments:
    """The model's arguments, with `change(path, value)` for each scalar, array and data frame.

    A dict gets the keys that the paths in `layout` give it, in their order.
    """

    def visit(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            own = {f"{name}.{key}": key for key in value}
            inside = [path for path in layout if path.startswith(f"{name}.")]
            children = (
                next((x for x in own if f"{path}.".startswith(f"{x}.")), path) for path in inside
            )
            keys = {path: own.get(path, path[len(name) + 1 :]) for path in children} or own
            return {key: visit(path, value.get(key)) for path, key in keys.items()}
        if hasattr(value, "data_vars"):
            found = visit(name, dict(value.data_vars))
            return type(value)({key: x for key, x in found.items() if x is not None})
        if type(value) in (list, tuple) and any(np.shape(x) for x in value[:1] if _is_array(x)):
            return type(value)(visit(name, dict(enumerate(value))).values())
        if hasattr(value, "_asdict"):
            return value._replace(**visit(name, value._asdict()))
        if isinstance(value, SimpleNamespace):
            return SimpleNamespace(**visit(name, vars(value)))
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            given = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
            return dataclasses.replace(value, **visit(name, given))
        return change(name, value)

    args, options = model.arguments
    bound = inspect.signature(model.function).bind(*args, **options)
    bound.apply_defaults()
    bound.arguments.update({name: visit(name, value) for name, value in bound.arguments.items()})
    return bound


def leaves(model: Model) -> dict[str, Any]:
    """Each scalar, array and data frame among the arguments, by its path."""
    found: dict[str, Any] = {}
    with_arguments(model, found.setdefault)
    return found


def arguments_of(model: Model) -> Arguments:
    found = {}
    for path, value in leaves(model).items():
        try:
            found[path] = _table(value)
        except (TypeError, ValueError, KeyError, AttributeError):  # it only looks like an array
            found[path] = Table("opaque")
    return found


def called(model: Model, arguments: Arguments, replay: Replay | None = None) -> Model:
    """The model that the same function gives for other arguments."""

    def change(path: str, value: Any) -> Any:
        table = arguments.get(path, Table("opaque"))
        return value if table.kind == "opaque" else _container(table)

    bound = with_arguments(model, change, arguments)
    (context := copy_context()).run(quiet.set, True)
    return context.run(
        np.errstate(all="ignore")(trace), model.function, bound.args, bound.kwargs, replay
    )


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, type)


def _table(value: Any) -> Table:
    import pandas as pd

    library = type(value).__module__.partition(".")[0]
    if _is_array(value) and np.shape(value) == ():
        value = np.asarray(value)[()]
    if value is None or isinstance(value, int | float | str | np.number | np.bool_):
        return Table("value", {"value": value.item() if isinstance(value, np.generic) else value})
    if isinstance(value, date | timedelta | np.datetime64):
        return Table("instant", {}, {"": _column([value])})
    if isinstance(value, list | tuple | range) and all(
        np.isscalar(x) or not _is_array(x) for x in value
    ):
        return Table("list" if isinstance(value, list) else "tuple", {}, {"": _column(list(value))})
    if is_sparse(value):
        return Table("sparse", {"class": type(value).__name__}, {"": value.tocsr()})
    if not _is_array(value):
        return Table("opaque")
    keys = getattr(value, "columns", getattr(getattr(value, "dtype", None), "names", None))
    about: dict[str, Any] = {"name": getattr(value, "name", None)}
    columns = {"": _column(value)} if keys is None else {str(k): _column(value[k]) for k in keys}
    if keys is not None:
        about = {"keys": list(keys)}
    indexes = {}
    if library == "xarray":
        about["dims"] = value.dims
        indexes = {k: value.indexes[d] for k, d in enumerate(value.dims) if d in value.indexes}
    elif hasattr(value, "iloc"):
        about["levels"] = list(value.index.names)
        numbered = value.index.dtype.kind == "i" and value.index.equals(pd.RangeIndex(len(value)))
        indexes = {} if numbered else {0: value.index}
    elif library == "pandas":
        library = "index" if hasattr(value, "nlevels") else "extension"
    for axis, index in indexes.items():
        columns |= {
            f"/{axis}/{i}": _column(index.get_level_values(i)) for i in range(index.nlevels)
        }
    return Table(library, about, columns)


def _column(values: Any) -> Any:
    import pandas as pd

    if isinstance(values, np.ma.MaskedArray) and values.dtype.kind in "biuf":
        return np.ma.filled(values.astype(float), np.nan)
    values = values.to_flat_index() if isinstance(values, pd.MultiIndex) else values
    dtype = getattr(values, "dtype", None)
    if type(dtype).__name__ == "Enum":
        return pd.Series(pd.Categorical(values.to_list(), dtype.categories.to_list()))  # type: ignore[union-attr]
    if isinstance(dtype, pd.api.extensions.ExtensionDtype) and dtype.kind in "biuf":
        return np.asarray(values.astype(float) if pd.isna(values).any() else values.to_numpy())
    if isinstance(values, list | pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        series = pd.Series(values).reset_index(drop=True)
        plain = isinstance(series.dtype, np.dtype) and series.dtype != object
        return series.to_numpy() if plain else series
    array = np.asarray(values)
    return pd.Series(array) if array.ndim == 1 and array.dtype.kind in "OUST" else array


def _container(table: Table) -> Any:
    import pandas as pd

    kind, about, data = table.kind, table.about, table.data
    if kind == "value":
        return about["value"]
    first = next(iter(data.values()), None)
    keys: Any = [tuple(key) if isinstance(key, list) else key for key in about.get("keys", ())]
    if kind == "pandas":
        levels = [x for key, x in table.columns.items() if key not in data]
        found = (
            pd.DataFrame(dict(zip(keys, data.values(), strict=True)))
            if keys
            else pd.Series(first, name=about.get("name"))
        )
        if len(levels) == len(about["levels"]):
            index = pd.MultiIndex.from_arrays(levels) if levels[1:] else pd.Index(levels[0])
            found.index = index.set_names(about["levels"])
        return found
    if kind == "polars":
        pl = sys.modules["polars"]
        series = [_polars(pl, key or about["name"], x) for key, x in data.items()]
        return pl.DataFrame(series) if keys else series[0]
    if kind == "xarray":
        axes = {dim: table.columns.get(f"/{k}/0") for k, dim in enumerate(about["dims"])}
        coords = {dim: pd.Index(x) for dim, x in axes.items() if x is not None}
        return sys.modules["xarray"].DataArray(
            np.asarray(first), coords, about["dims"], about["name"]
        )
    if kind == "sparse":
        return getattr(sys.modules["scipy.sparse"], about["class"])(first)
    if keys:
        return np.rec.fromarrays([np.array(x.tolist()) for x in data.values()], names=keys)
    builders: dict[str, Callable[[Any], Any]] = {
        "instant": lambda x: pd.Series(x).iloc[0],
        "list": lambda x: pd.Series(x).tolist(),
        "tuple": lambda x: tuple(pd.Series(x).tolist()),
        "index": lambda x: pd.Index(x, name=about["name"]),
        "extension": lambda x: pd.Series(x).array,
    }
    return builders.get(kind, np.asarray)(first)


def _polars(pl: Any, name: str, column: Any) -> Any:
    if isinstance(column, np.ndarray):
        return pl.Series(name, column, nan_to_null=True)
    enum = pl.Enum(list(column.cat.categories)) if hasattr(column, "cat") else None
    return pl.Series(name, column.astype(object).where(column.notna(), None).tolist(), enum)
