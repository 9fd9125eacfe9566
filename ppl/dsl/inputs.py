"""Data as users hold it, on its way into a model function."""

import copy
import dataclasses
import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from ppl.graph import Expr, as_expr
from ppl.graph.functions.sparse import SparseMatrix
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


_OPERATORS = "add sub mul truediv floordiv mod pow matmul lt le gt ge eq ne and or".split()  # noqa: SIM905
_SPARSE = [f"__{side}{name}__" for name in ("add", "sub", "mul", "matmul") for side in ("", "r")]
_SPARSE += ["__truediv__", "dot", "multiply"]
_CONTAINERS = {
    "pandas": ["Series", "DataFrame"],
    "polars": ["Series", "DataFrame"],
    "xarray": ["DataArray"],
    "numpy.ma": ["MaskedArray"],
}
_patching = threading.RLock()


@contextmanager
def containers_defer() -> Iterator[None]:
    """For as long as a model is traced, make `container <op> unknown` an expression.

    These libraries would try to turn the unknown into an array of their own, and offer no
    protocol to stop them. Operations that involve no unknown are passed through untouched.
    """
    classes = [
        getattr(module, name)
        for library, names in _CONTAINERS.items()
        if (module := loaded(library))
        for name in names
    ]
    methods = [f"__{name}__" for name in _OPERATORS] + ["dot", "__array_ufunc__"]
    wanted = [(owner, method, _deferring) for owner in classes for method in methods]
    if sparse := loaded("scipy.sparse"):
        kinds = [*sparse.sparray.__subclasses__(), *sparse.spmatrix.__subclasses__()]
        bases = {base for kind in kinds for base in kind.__mro__ if "scipy" in base.__module__}
        wanted += [(x, name, _sparse_deferring) for x in bases for name in _SPARSE & vars(x).keys()]
    with _patching:
        wanted = [row for row in wanted if getattr(row[0], row[1], None)]
        saved = [(owner, method, vars(owner).get(method)) for owner, method, _ in wanted]
        for owner, method, deferring in wanted:
            setattr(owner, method, deferring(method, getattr(owner, method)))
        try:
            yield
        finally:
            for owner, method, own in saved:
                delattr(owner, method) if own is None else setattr(owner, method, own)


def _deferring(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        if not any(isinstance(arg, Expr) for arg in args):
            return original(self, *args, **options)
        return getattr(as_expr(self), name)(*args, **options)

    return method


def _sparse_deferring(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, Expr | SparseMatrix):
            return original(self, other)
        is_product = other.ndim and isinstance(self, loaded("scipy.sparse").spmatrix)
        meant = name.replace("mul_", "matmul_") if is_product and "mat" not in name else name
        return getattr(SparseMatrix.of(self), meant)(other)

    return method
