"""Columns and categories that a model takes by position must be where they were in the fit."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from ppl.dsl import Model
from ppl.errors import ModelError, listed
from ppl.forward.fit import Fit, difference
from ppl.forward.tables import retraced
from ppl.trace.provenance import arguments_of, plain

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
    fit: Fit, name: str, column: Any, others: Any, same: bool, copies: Callable[..., Model | None]
) -> bool:
    """Whether the function numbers a column's categories otherwise than it did in the fit.

    `copies({name: values})` is the model on copies of one row, with these values in the column.
    When its first value alternates with one of the `others`, numbering leaves the rows of one as
    they are alone, and changes the rest. A lag or a running sum would carry the change into both.
    `same` is whether the column's categories are the fitted ones.
    """
    import pandas as pd

    values, dtype = plain(column), getattr(column, "dtype", None)
    levels = dtype.categories if dtype is not None and hasattr(dtype, "ordered") else ()
    first, fixed = values[0], levels if same and len(levels) > 1 else None
    second = next((x for x in chain(levels, others) if str(x) != str(first)), first)
    patterns = 0 * ALTERNATING, 0 * ALTERNATING + 1, ALTERNATING, 1 - ALTERNATING
    pair = np.array([first, second]) if np.isscalar(first) else np.fromiter((first, second), object)
    made = (pd.Categorical(pair[i], fixed) if len(levels) else pair[i] for i in patterns)
    models = [model for x in made if (model := copies({name: x}))]
    if len(models) < len(patterns) or not fit.alike(*models[:2]):
        return False  # it looks the values up, or they set labels or sizes
    views = [fit.view(m, [*m.observed, *m.deterministics]) for m in models]
    same &= not len(levels) or len(set(values)) == len(levels)
    for key, x in views[0].items():
        if x.shape[:1] == ALTERNATING.shape and all(view[key].shape == x.shape for view in views):
            rows = np.array([view[key].reshape(len(x), -1) for view in views])
            like = np.isclose(rows[2:, None], rows[:2], 1e-9, 1e-12, True).all(-1)  # mixed, alone
            kept = np.where(patterns[2:], like[:, 1], like[:, 0])
            apart = all(len(set(k == ALTERNATING)) == 1 for k in kept) and not like.all(-1).any()
            if apart and (not same or kept[0, 0] == kept[1, 0]):  # pd.factorize goes by appearance
                return True
    return False
