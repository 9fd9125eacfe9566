"""A column of any type as an array that netCDF holds, and back again."""

from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from ppl.graph import Array
from ppl.graph.expr import is_sparse
from ppl.trace.arguments import Arguments, Table


def normalised(arguments: Arguments) -> Arguments:
    """The arguments as they would come back from a file, where intervals are text, for one."""

    def columns(table: Table) -> dict[str, Any]:
        return {
            key: x if _is_numeric(x) or is_sparse(x) else decoded(*encoded(x))
            for key, x in table.columns.items()
        }

    return {path: replace(table, columns=columns(table)) for path, table in arguments.items()}


def _is_numeric(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "biufmM"


def encoded(column: Any) -> tuple[Array, dict[str, Any]]:
    """Numbers that netCDF holds as they are, and the rest as JSON."""
    import pandas as pd

    if is_sparse(column):
        return np.column_stack([*column.tocoo().coords, column.data]), {"sparse": column.shape}
    if _is_numeric(column):
        values = column.view(np.int64) if column.dtype.kind in "mM" else column
        values = values.view()
        values.flags.writeable = False  # it is the model's own, and may be too large to copy
        return values, {"dtype": str(column.dtype)}
    about: dict[str, Any] = {"ordered": getattr(column.dtype, "ordered", None)}
    if about["ordered"] is None:
        flat = column if column.ndim == 1 else pd.Series(column.ravel())
        try:
            codes, levels = flat.factorize()
        except TypeError:  # lists, which cannot be hashed
            codes, levels = flat.map(str).factorize()
    else:
        codes, levels = column.cat.codes.to_numpy(), column.cat.categories
    about["dtype"] = "date" if levels.inferred_type == "date" else str(levels.dtype)
    about["levels"] = [x if isinstance(x, int | float) else str(x) for x in levels.tolist()]
    return codes.reshape(column.shape), about


def decoded(values: Array, about: dict[str, Any]) -> Any:
    import pandas as pd

    if "sparse" in about:
        from scipy import sparse

        places = tuple(values[:, :-1].T.astype(int))
        return sparse.csr_array((values[:, -1], places), tuple(about["sparse"]))
    dtype = about["dtype"]
    if "levels" not in about:
        return values.astype(dtype)
    levels = pd.Index(about["levels"])
    if dtype == "date":
        levels = pd.Index([date.fromisoformat(text[:10]) for text in levels])
    elif dtype.startswith(("datetime", "timedelta", "period")):
        levels = pd.Index(about["levels"], dtype=dtype)
    if about["ordered"] is not None:
        return pd.Series(pd.Categorical.from_codes(values, levels, about["ordered"]))
    column = pd.Series(levels).reindex(values.ravel()).reset_index(drop=True)
    return column if values.ndim == 1 else column.to_numpy().reshape(values.shape)
