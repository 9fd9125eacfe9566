"""Columns and categories that a model takes by position must be where they were in the fit."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ppl.dsl import Model
from ppl.errors import ModelError, listed
from ppl.forward.fit import Fit, difference
from ppl.forward.tables import retraced
from ppl.sampling.provenance import arguments_of, plain

ALTERNATING = np.array([0, 1, 0, 1, 0, 1])


def require_same_columns(model: Model, fit: Fit, names: Sequence[str]) -> None:
    """Refuse a data frame with other columns, or another order, if the model goes by position."""

    def differs(key: str, columns: list[Any]) -> bool:
        other = retraced(model, lambda name, x: x[columns] if name == key else x)
        return not other or bool(difference(fit.view(model, names), fit.view(other, names)))

    for key, table in arguments_of(model, {}).items():
        now = {f"{key}.{column}": column for column in getattr(table, "columns", ())}
        then = [name for name in fit.record["columns"] if name.startswith(f"{key}.")]
        given, kept = list(now.values()), [now[name] for name in then if name in now]
        if then and given != kept and differs(key, kept) and differs(key, given[::-1]):
            raise ModelError(
                f"The model takes the columns of {key} by position. They were "
                f"{listed(name[len(key) + 1 :] for name in then)} in the fit, and are now "
                f"{listed(given)}. Give it the fitted columns, in that order."
            )


def numbers_itself(
    fit: Fit, column: Any, same: bool, name: str, copies: Callable[[Any], Model | None]
) -> bool:
    """Whether the function numbers a column's categories otherwise than it did in the fit.

    `copies({name: values})` is the model on copies of one row, with these values in the column. Two
    categories that the function numbers are alike when each is alone, and apart when they
    alternate. A lag or a running sum would also carry the difference into the other's rows.
    `same` is whether the column's categories are the fitted ones.
    """
    values, dtype = plain(column), getattr(column, "dtype", None)
    categories = dtype.categories if dtype is not None and hasattr(dtype, "ordered") else None
    first = values[0]
    spare = first + 1 if isinstance(first, int | np.integer) else f"{first}~"
    pool = values if categories is None else categories
    second = next((x for x in pool if str(x) != str(first)), spare)

    def traced(pattern: Any) -> Model | None:
        made = [(first, second)[i] for i in pattern]
        if categories is None:
            return copies({name: np.array(made)})
        import pandas as pd

        return copies({name: pd.Categorical(made, pool if same and len(pool) > 1 else None)})

    patterns = 0 * ALTERNATING, ALTERNATING, 0 * ALTERNATING + 1, 1 - ALTERNATING
    models = [model for model in map(traced, patterns) if model]
    if len(models) < len(patterns) or any(
        len({str(model.coords.get(dim)) for model in models}) > 1 for dim in fit.labels
    ):
        return False  # it looks the values up, or they become labels
    alone, mixed, other, swapped = (fit.view(m, [*m.observed, *m.deterministics]) for m in models)
    same &= categories is None or len(set(values)) == len(categories)
    for key, x in alone.items():
        if key[1] != "data" and x.shape[:1] == ALTERNATING.shape and x.shape == mixed[key].shape:
            moved = ~np.isclose(x, mixed[key], 1e-9, 1e-12, True).reshape(len(x), -1).all(1)
            apart = len(set(moved == ALTERNATING)) == 1
            by_appearance = not difference({key: mixed[key]}, swapped)  # as in pd.factorize
            if apart and not difference({key: x}, other) and (by_appearance or not same):
                return True
    return False
