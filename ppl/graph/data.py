"""The one place where numbers, as users hold them, become float64 arrays."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ppl.errors import ModelError

type Array = NDArray[Any]
type Shape = tuple[int, ...]

NUMBERS = "Convert text with pd.to_numeric, or turn labels into codes with ppl.index."
MARKER = (
    "If it marks a missing value, read the file with null_values={0!r} in polars, or "
    "na_values={0!r} in pandas. Otherwise correct it, or make labels into codes with ppl.index."
)
RANKS = "For an ordered Categorical y, give its ranks: y.cat.codes.where(y.notna())."

# Told of each labelled object that loses its labels here, so that a model can check their order.
label_watcher: ContextVar[Callable[[Any, Array], None] | None] = ContextVar("labels", default=None)


def element(mask: Array) -> tuple[int, ...]:
    """The position of the first true entry."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), np.shape(mask)))


def subscript(name: str, position: tuple[int, ...]) -> str:
    """An element as messages name it: `y[2, 0]`."""
    return f"{name}[{', '.join(map(str, position))}]" if position else name


def as_array(data: Any, name: str = "data") -> Array:
    """A float64 copy of the data, with NaN for each missing entry."""
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.nan, as_array(data.data, name))
    try:
        raw = np.asarray(data)
    except ModelError:
        raise
    except ValueError as error:
        raise ModelError(f"{name} is not a rectangular array of numbers: {error}") from None
    if raw.dtype.kind in "OUST":
        ordered = getattr(getattr(data, "dtype", None), "ordered", False)
        raw = _from_objects(raw.astype(object), name, RANKS if ordered else NUMBERS)
    if raw.dtype.kind not in "biuf":
        raise ModelError(f"{name} has dtype {raw.dtype}; convert it to real numbers first.")
    values = np.array(raw, dtype=np.float64, order="C")
    if (watcher := label_watcher.get()) and hasattr(data, "to_numpy"):
        watcher(data, values)
    return values


def _from_objects(raw: Array, name: str, advice: str) -> Array:
    import pandas as pd

    values, given = np.full(raw.shape, np.nan), ~np.asarray(pd.isna(raw))
    for position in map(tuple, np.argwhere(given).tolist()):
        item = raw[position]
        if isinstance(item, str) and advice == NUMBERS:
            words = given & pd.isna(pd.to_numeric(raw.ravel(), "coerce")).reshape(raw.shape)
            if 0 < words.sum() < given.sum():  # these made text of the numbers too
                position = element(words)
                item, advice = raw[position], MARKER.format(raw[position])
        if isinstance(item, str | bytes) or not hasattr(item, "__float__"):
            raise ModelError(
                f"{subscript(name, position)} is {item!r}, a {type(item).__name__} and not a "
                f"number. {advice}"
            )
        values[position] = item
    return values
