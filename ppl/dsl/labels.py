"""The labels of a dimension, in a form that a netCDF file can hold."""

from __future__ import annotations

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ppl.errors import ModelError, say
from ppl.graph import Array
from ppl.graph.data import element, subscript


@dataclass(frozen=True, eq=False)
class Labels:
    """Numbers, text or instants. Instants with a time zone are held in UTC."""

    dim: str
    values: Array
    time_zone: str | None = None

    @classmethod
    def of(cls, dim: str, labels: Any) -> Labels:
        """Labels as given; periods, intervals, tuples and mixtures of types become text."""
        index = flat_index(dim, labels)
        if hasattr(index, "categories"):
            index = index.categories[index.codes]
        if index.dtype == object:
            index = index.infer_objects()
        zone = getattr(index, "tz", None)
        values = np.asarray(index if zone is None else index.tz_convert(None))
        if values.dtype == object:
            kind = index.inferred_type
            plain = {"date": "datetime64[s]", "boolean": "bool", "mixed-integer-float": "float"}
            if kind in plain:
                values = values.astype(plain[kind])
            else:
                codes, distinct = index.factorize()
                texts = np.array(list(map(str, distinct)), str)
                _require_apart(dim, distinct, texts)
                values = texts[codes]
        if values.dtype.kind == "M" and (abs(values.astype("M8[Y]").astype(int)) > 291).any():
            values = values.astype(str)  # xarray reads back only what fits in nanoseconds
        return cls(dim, values, None if zone is None else str(zone))

    @cached_property
    def index(self) -> Any:
        import pandas as pd

        return pd.Index(self.values)

    def __str__(self) -> str:
        dates = self.values.dtype.kind == "M"
        shown = np.array(self.index.astype(str), str) if dates else self.values
        return np.array2string(shown, 200, threshold=6, separator=", ")

    def find(self, other: Labels, last: bool = False) -> Array:
        """The position here of each of the other labels, or -1. Only joined rows repeat a label."""
        text = self.values.dtype.kind == "U" and other.values.dtype.kind != "U"
        wanted = other.values.astype(str) if text else other.values
        if self.index.is_unique:
            return np.asarray(self.index.get_indexer(wanted))
        places = np.flatnonzero(~self.index.duplicated("last" if last else "first"))
        return np.asarray(np.append(places, -1)[self.index[places].get_indexer(wanted)])

    def followed_by(self, other: Labels) -> Labels:
        """These labels, and then those of the other that they lack."""
        unseen = other.values[self.find(other) < 0]
        kinds = [x.values.dtype.kind.translate(str.maketrans("biu", "fff")) for x in (self, other)]
        if (
            kinds[0] != kinds[1]
            and unseen.size
            and (kinds[0] != "U" or unseen.size == other.values.size)
        ):
            raise ModelError(
                f"The labels of {self.dim!r} were like {self} in the fit, and are now {other}. "
                "Convert them to the same type."
            )
        values = np.append(self.values, unseen) if unseen.size else self.values
        return Labels(self.dim, values, other.time_zone)

    def require_order(self, index: Any, subject: str) -> None:
        """Refuse data that has these same labels in another order."""
        if index is None or len(index) != len(self.values) or index.to_flat_index().hasnans:
            return
        found = self.find(Labels.of(self.dim, index))
        if np.array_equal(np.sort(found), np.arange(len(found))) and (np.diff(found) < 0).any():
            raise ModelError(
                f"{subject} has the labels of dimension {self.dim!r} in another order. Put it in "
                f"the order {self} with .loc or .sel, give its own order first with ppl.dim, or "
                "pair it by position with .to_numpy()."
            )

    @staticmethod
    def axes_of(data: Any) -> list[Any]:
        """The index along each axis of a pandas or xarray object; None if it only counts rows."""
        if hasattr(data, "indexes") and hasattr(data, "dims"):
            return [data.indexes.get(dim) for dim in data.dims]
        axes = data.axes if hasattr(data, "iloc") else []
        return [None if type(axis).__name__ == "RangeIndex" else axis for axis in axes]


def _require_apart(dim: str, labels: Any, texts: Array) -> None:
    names, counts = np.unique(texts, return_counts=True)
    if (counts > 1).any():
        a, b, *_ = labels[texts == names[counts.argmax()]]
        raise ModelError(
            f"Dimension {dim!r} has the labels {a!r} and {b!r}, which are the same as text. If "
            "they are one label, convert all to text with .astype(str). Otherwise rename one."
        )


def _report_lookalikes(dim: str, labels: Any) -> None:
    seen: dict[str, str] = {}
    for label in labels if labels.inferred_type == "string" else ():
        if (first := seen.setdefault(unicodedata.normalize("NFKC", label).strip(), label)) != label:
            say(
                f"{dim}: {first!a} and {label!a} look alike, but are two groups. To make them one, "
                "use .str.strip().str.normalize('NFKC')."
            )
            return


def counts_from(first: int, labels: Array) -> bool:
    return labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels)) + first)


def counts(values: Any) -> bool:
    """Whether some values only number their places, from 0 or from 1."""
    return counts_from(0, values) or counts_from(1, values)


def disagree(one: Any, other: Any) -> bool:
    """Whether two lists of distinct labels name some of the same things, but are not the same.

    Numbers may be alike by chance, so of those one list must have all of the other's.
    """
    import pandas as pd

    a, b = (pd.Index(x, tupleize_cols=False).to_flat_index() for x in (one, other))
    if a.equals(b) or not (a.is_unique and b.is_unique):
        return False
    numbers = a.dtype.kind in "biuf"
    if a.dtype.kind != b.dtype.kind:  # as a table's columns are text, when it is read from a file
        a, b = a.astype(str), b.astype(str)
    shared = 0 if a.equals(b) else int(a.isin(b).sum())
    return shared == min(len(a), len(b)) if numbers else shared > 0


def has_other_order(labels: Labels, codes: Array) -> bool:
    """Whether sorted labels first appear in another order, or have one by number, as r2 and r10."""
    if counts(labels.values) or not labels.index.is_monotonic_increasing:
        return False
    texts = labels.values if labels.values.dtype.kind == "U" else ()
    padded = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), text) for text in texts]
    return padded != sorted(padded) or bool((np.diff(np.unique(codes, True)[1]) < 0).any())


def flat_index(dim: str, labels: Any) -> Any:
    """Any collection of labels as a flat pandas Index, with none missing."""
    import pandas as pd

    if isinstance(labels, pd.MultiIndex):
        return labels.to_flat_index()
    if isinstance(labels, np.ma.MaskedArray):
        labels = np.where(np.ma.getmaskarray(labels), None, labels.data)  # type: ignore[call-overload]
    if np.isscalar(labels) and not hasattr(labels, "__array__"):
        labels = [labels]
    elif not isinstance(labels, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        labels = np.ravel(labels) if hasattr(labels, "__array__") else list(labels)
    index = pd.Index(labels, tupleize_cols=False)
    if index.hasnans:
        place = subscript(dim, element(index.isna()))
        raise ModelError(f"The label {place} is missing. Drop that row, or give it a label.")
    return index


def distinct(dim: str, values: Any) -> tuple[Labels, bool]:
    """The labels that some values declare: a Categorical's own, otherwise sorted.

    Also whether their order is only that of their text.
    """
    index = flat_index(dim, values)
    if hasattr(index, "categories"):  # `astype("category")` puts those in alphabetical order
        listed = index.categories
        return Labels.of(dim, listed), _is_sorted_text(listed) and not index.ordered
    if hasattr(getattr(values, "dtype", None), "categories"):  # a polars Enum
        listed = values.dtype.categories
        if hasattr(listed, "to_list"):
            return Labels.of(dim, listed.to_list()), False
    found = index.unique()
    _report_lookalikes(dim, found)
    try:
        return Labels.of(dim, found := found.sort_values()), _is_sorted_text(found)
    except TypeError:  # labels of several types
        return Labels.of(dim, sorted(found, key=str)), True


def _is_sorted_text(index: Any) -> bool:
    return bool(index.inferred_type == "string" and index.is_monotonic_increasing)
