"""Refuse code whose meaning on numbers rests on what an expression lacks: labels, or its memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import countOf
from types import FrameType
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.graph import Array, Expr, as_expr, const, ops, walk
from ppl.graph.arrays import SCATTER, TAKE, positions
from ppl.graph.expr import holds_expr
from ppl.graph.functions.caller import users_frame
from ppl.graph.functions.linalg import FEW_COLUMNS

REDUCTIONS = ("sum", "mean", "prod", "max", "min", "std", "var", "all", "any", "cumsum", "cumprod")
IN_PLACE = ("add", "subtract", "multiply", "divide", "power", "remainder", "floor_divide")


@dataclass
class Ambiguities:
    """Watches the methods that one call of a model function uses."""

    labelled: Sequence[tuple[Any, Array]]  # the labelled data so far, with its values
    tables: dict[Expr, Any] = field(default_factory=dict)  # the same, by node
    seen: int = 0  # how much of `labelled` is in `tables`
    overwritten: dict[Expr, Expr] = field(default_factory=dict)  # what each `+=` replaced

    def watch(self, name: str, operands: Sequence[Any], options: Any, result: Expr) -> None:
        x, *args = operands
        if not x.shape or not (frame := users_frame()):
            return
        if name in IN_PLACE:
            if result is not x and result.shape == x.shape and _holders(x, frame) > 1:
                self.overwritten[result] = x
        elif x.ndim > 1 and self._goes_by_name(name, x, args, options):
            raise ModelError(
                f"`{x}` is made from a DataArray, whose {name} goes by dimension where NumPy's "
                "goes by position. Use .to_numpy() on the data."
            )
        elif name == "getitem":
            self._require_positions(x, args[0])
        elif name in REDUCTIONS:
            self._require_explicit(name, x, args, options)

    def require_current(self, name: str, roots: Sequence[Expr]) -> None:
        """Refuse a statement that uses an array from before a `+=` that NumPy would let it see."""
        if not self.overwritten:
            return
        stale = set(self.overwritten.values())
        for x in stale.intersection(walk(roots, skip=self.overwritten.keys() - stale)):
            raise ModelError(
                f"{name} uses `{x}`, which was changed in place under another name. NumPy would "
                "share the change, but an expression cannot. Write a = a + b for a += b, and "
                "return the result from any helper."
            )

    def _goes_by_name(self, name: str, x: Expr, args: list[Any], options: Any) -> bool:
        """Whether xarray would read this otherwise: all axes in turn, a grid, or a sum by name."""

        def dims(x: Any) -> Any:
            found = self._in(as_expr(x))
            return next((d.dims for d in found if hasattr(d, "dims") and d.ndim == np.ndim(x)), ())

        if name in ("matmul", "dot") and (left := dims(x)) and (right := dims(args[0])):
            return not set(left) & set(right) == {left[-1]} == {right[0]}
        if name == "getitem" and isinstance(args[0], tuple):
            return sum(np.ndim(key) == 1 for key in args[0]) > 1 and bool(dims(x))
        return name in ("cumsum", "cumprod") and not (args or options) and bool(dims(x))

    def _require_explicit(self, name: str, x: Expr, args: list[Any], options: Any) -> None:
        spread = name in ("std", "var") and "ddof" not in options
        whole = x.ndim == 2 and not args and "axis" not in options
        tables = (
            [data for data in self._in(x) if not hasattr(data, "dims")] if spread or whole else []
        )
        if spread and tables:
            raise ModelError(
                f"`{x}` is made from a Series or DataFrame, whose .{name}() divides by n - 1 "
                f"where NumPy's divides by n. Write .{name}(ddof=1) or .{name}(ddof=0)."
            )
        if whole and any(data.shape in (x.shape, x.shape[::-1]) for data in tables):
            raise ModelError(
                f"`{x}` is made from a DataFrame, whose .{name}() works on each column where "
                f"NumPy's works on the whole. Write .{name}(axis=0) or .{name}(axis=None)."
            )

    def _require_positions(self, x: Expr, key: Any) -> None:
        if isinstance(key, slice | tuple) or holds_expr(key) or x.ndim > 2:
            return
        if not any(_has_numbered_labels(data, x) for data in self._tables().values()):
            return
        import pandas as pd

        places = positions(x.shape)
        for data in self._in(x, by_row=True):
            if not _has_numbered_labels(data, x):
                continue
            kind = pd.Series if x.ndim == 1 else pd.DataFrame
            try:
                by_label = kind(places, *data.axes[: x.ndim])[key]
            except (LookupError, ValueError, TypeError):
                continue
            if not np.array_equal(by_label, places[np.asarray(key)]):
                raise ModelError(
                    f"`{x}` is made from a {type(data).__name__}, which would look this index up "
                    "among its labels. For positions, write np.take(x, index, axis=0); for labels, "
                    "find their positions first with data.index.get_indexer(labels)."
                )

    def _in(self, x: Expr, by_row: bool = False) -> Iterator[Any]:
        """The Series and DataFrames that x is made from; `by_row`, with their rows in place."""

        def below(node: Expr) -> Sequence[Expr]:
            if node.op is ops.where or node.op is SCATTER:  # these give plain arrays
                return ()
            return node.args[: not by_row] if node.op is TAKE else node.args

        nodes = walk([x], below=below) if self._tables() else ()
        return (self.tables[node] for node in nodes if node in self.tables)

    def _tables(self) -> dict[Expr, Any]:
        for data, values in self.labelled[self.seen :]:
            if type(data).__module__.startswith(("pandas", "polars", "xarray")) and values.ndim:
                columns = values.T if values.ndim == 2 and values.shape[1] <= FEW_COLUMNS else ()
                for part in (values, *columns):  # `@` takes a narrow table apart
                    self.tables[const(part)] = data
        self.seen = len(self.labelled)
        return self.tables


def _has_numbered_labels(data: Any, x: Expr) -> bool:
    """Whether x could have the axes of this data, and pandas could misread positions in it."""
    if not hasattr(data, "iloc") or data.shape[: x.ndim] != x.shape:
        return False
    labels = data.axes[x.ndim - 1]
    default = x.ndim == 1 and hasattr(labels, "step") and (labels.start, labels.step) == (0, 1)
    return labels.dtype.kind in "iuf" and not default


def _holders(x: Expr, frame: FrameType | None) -> int:
    """How many variables of the running functions hold x, alone or in a list, tuple or dict."""
    count = 0
    while frame and frame.f_globals.get("__name__") != "ppl.dsl.tracing":
        for value in frame.f_locals.values():
            items = [*value.values()] if type(value) is dict else value
            count += countOf(map(id, items if type(items) in (list, tuple) else [items]), id(x))
        frame = frame.f_back
    return count
