"""Made-up versions of a model's arguments, in the types that the user gave."""

from collections.abc import Callable, Mapping
from datetime import date, timedelta
from typing import Any

import numpy as np

from ppl.dsl import Model
from ppl.dsl.tracing import Replay, trace
from ppl.graph import Array
from ppl.trace.provenance import with_arguments

STEPS = np.arange(-60, 61)
LEAP = timedelta(days=32, hours=1, minutes=1)  # its multiples visit each month, weekday and hour


def retraced(model: Model, change: Callable[[str, Any], Any]) -> Model | None:
    """The model with `change(name, value)` for each argument. None if it cannot be built."""
    try:
        bound = with_arguments(model, change)
        with np.errstate(all="ignore"):
            return trace(model.function, bound.args, bound.kwargs, Replay(probe=True))
    except Exception:  # this data is made up, and the user's code may refuse it in any way
        return None


def taken_from(key: str, table: Any, rows: Any, new: Mapping[str, Array]) -> Any:
    """Some rows of a table, in its own type."""
    if isinstance(table, list | tuple | range):
        return list(new[key]) if key in new else [table[i] for i in rows]
    taken = table.iloc[rows] if hasattr(table, "iloc") else table[rows]
    if type(getattr(table, "index", None)).__name__ == "RangeIndex":
        taken = taken.reset_index(drop=True)
    polars = type(table).__module__.startswith("polars")
    for name in getattr(table, "columns", ()):
        if (values := new.get(f"{key}.{name}")) is not None and polars:
            taken = taken.with_columns(type(table[name])(name, values))
        elif values is not None:
            taken[name] = values
    if key not in new:
        return taken
    if hasattr(table, "iloc"):
        return type(table)(new[key], taken.index, name=table.name)
    if hasattr(table, "dims"):
        return taken.copy(data=new[key])
    return new[key] if isinstance(table, np.ndarray) else type(table)(new[key])


def extremes_of(values: Array) -> list[Array]:
    """The column with rows added beyond each end of its range: far, and gently in case of logs."""
    if values.dtype.kind not in "biufM" or not (known := values[values == values]).size:
        return []
    low, high = known.min(), known.max()
    if values.dtype.kind == "b":
        ends = [(False, False), (True, True)]
    else:
        margin = np.timedelta64(40, "D") if values.dtype.kind == "M" else 1
        reach = (high + margin).astype(values.dtype) - low
        ends = [(high + 2 * reach, high + reach), (low - 2 * reach, low - reach)]
        ends += [(low / 4, low / 2)] if values.dtype.kind == "f" else []
    ends += [pair[::-1] for pair in ends] if len(values) == 1 else []
    shape = (1, *values.shape[1:])
    return [np.concatenate([values, np.full(shape, a), np.full(shape, b)]) for a, b in ends]


def spread_of(values: Array) -> Array:
    """Made-up values for a column: a few for text or integers, otherwise one for each of STEPS."""
    import pandas as pd

    known, kind = values[pd.notna(values)], values.dtype.kind
    if kind in "bf":
        reach = abs(known[np.isfinite(known)]).max(initial=1)
        return STEPS > 0 if kind == "b" else STEPS * reach / 20
    if kind in "iu":
        return np.array([known.max() + 1, known.max() + 3])
    try:
        step = np.timedelta64(LEAP) if kind in "mM" else LEAP if isinstance(known[0], date) else 1
        return np.array([known[0] + k * step for k in STEPS.tolist()]).astype(values.dtype)
    except (TypeError, ValueError, OverflowError, IndexError):  # it has no arithmetic, or no room
        return np.array(["~"])
