"""Data as users hold it, on its way into a model function."""

import copy
import dataclasses
from collections import OrderedDict, defaultdict
from types import SimpleNamespace
from typing import Any

import numpy as np

from ppl.process import loaded


def owned(value: Any) -> Any:
    """A private copy of an argument, in types whose arithmetic neither wraps round nor rounds.

    A list of numbers becomes an array, so that `2 * x` doubles it rather than repeats it.
    """
    if type(value) in (dict, OrderedDict, defaultdict):
        result = copy.copy(value)
        for key, item in value.items():
            result[key] = owned(item)
        return result
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        if isinstance(value, list) and value and (array := _numbers(value)) is not None:
            return owned(array)
        return type(value)(map(owned, value))
    if _is(value, "pandas", "DataFrame"):
        wider = {name: kind for name, old in value.dtypes.items() if (kind := _wider(old))}
        return value.astype(wider).copy()
    if _is(value, "polars", "DataFrame"):
        return value.with_columns(map(owned, value.get_columns()))
    if _is(value, "polars", "Series"):
        if value.dtype.is_integer() and (value.max() or 0) < 2**63:
            return value.cast(int)
        return value.cast(float) if value.dtype.is_float() else value.clone()
    if _is(value, "xarray", "Dataset"):
        return value.map(owned, keep_attrs=True)
    if isinstance(value, np.ndarray) and (fields := value.dtype.names):
        kinds = [(key, owned(value[key]).dtype, value.dtype[key].shape) for key in fields]
        return value.astype(kinds)
    if hasattr(value, "dtype") and hasattr(value, "astype"):
        kind = _wider(value.dtype)
        fits = getattr(value.dtype, "kind", "") != "u" or not np.size(value) or value.max() < 2**63
        return value.astype(kind) if kind and fits else copy.deepcopy(value)
    if isinstance(value, tuple) and hasattr(value, "_make"):  # a named tuple
        return value._make(map(owned, value))
    if dataclasses.is_dataclass(type(value)) or isinstance(value, SimpleNamespace):
        value = copy.deepcopy(value)
        for key, item in getattr(value, "__dict__", {}).items():
            vars(value)[key] = owned(item)
    return value


def _numbers(items: list[Any]) -> Any:
    """The list as an array, if it is a rectangle of plain numbers, with None for missing ones."""
    try:
        array = np.array(items, dtype=object)
    except ValueError:
        return None
    kinds = set(map(type, array.flat))
    if not all(issubclass(kind, int | float | np.number | np.bool_ | None) for kind in kinds):
        return None
    if hasattr(items[0], "to_numpy") or isinstance(items[0], tuple):  # labelled, or labels
        return None
    return array.astype(float) if type(None) in kinds else np.array(array.tolist())


def _wider(dtype: Any) -> str | None:
    kind, size = getattr(dtype, "kind", ""), getattr(dtype, "itemsize", 8)
    name = "float64" if kind == "f" else "int64"
    if kind == "u" or (kind in ("i", "f") and size < 8):
        return name if isinstance(dtype, np.dtype) else name.capitalize()  # pandas' nullable types
    return None


def _is(value: Any, library: str, name: str) -> bool:
    return bool(module := loaded(library)) and isinstance(value, getattr(module, name))
