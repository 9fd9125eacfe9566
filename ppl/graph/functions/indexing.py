"""NumPy's indexing rules, with unknowns allowed among the indices."""

from typing import Any

import numpy as np

from ppl.errors import ModelError, TooFewEntries
from ppl.graph import ops
from ppl.graph.arrays import positions, take
from ppl.graph.data import as_array, element, label_watcher, subscript
from ppl.graph.expr import Expr, as_expr, holds_expr
from ppl.graph.simplify import is_truth


def getitem(x: Expr, key: Any) -> Expr:
    if type(key) is int and x.ndim == 1 and -x.size <= key < x.size:
        return take(x, key % x.size)  # the usual case in a Python loop, in constant time
    keys = [_index(x, item) for item in (key if isinstance(key, tuple) else (key,))]
    # Index with 0 in place of each unknown, then add the distance that the unknown moves.
    static = [np.zeros(k.shape, np.intp) if isinstance(k, Expr) else k for k in keys]
    try:
        flat: Any = positions(x.shape)[tuple(static)]
    except (IndexError, TypeError) as error:
        raise TooFewEntries(
            f"Cannot index `{x}`, of shape {x.shape}: {error}. Indices start at 0; "
            "ppl.index turns labels into codes."
        ) from None
    for place, item in enumerate(keys):
        if not isinstance(item, Expr):
            continue
        axis = _axis(static, place, x.ndim)
        lengths = (*x.shape[:axis], item.size, *x.shape[axis + 1 :])
        which = np.broadcast_to(np.indices(lengths, sparse=True)[axis], lengths)
        which = which[(*static[:place], positions(item.shape), *static[place + 1 :])]
        stride = np.prod(x.shape[axis + 1 :])
        inside = ops.position(ops.where(item < 0, item + x.shape[axis], item), x.shape[axis])
        flat = take(inside, which) * stride + flat
    result = take(x, flat)
    if (watcher := label_watcher.get()) and any(map(np.ndim, static)):
        watcher(result, flat)  # it has lost its labels, even where a[codes] is the node `a` itself
    return result


def _axis(keys: list[Any], place: int, ndim: int) -> int:
    """The axis that the key at this place indexes."""

    def width(key: Any) -> int:
        return 0 if key is None else key.ndim if getattr(key, "dtype", None) == np.bool_ else 1

    if any(key is Ellipsis for key in keys[:place]):
        return ndim - sum(map(width, keys[place:]))
    return sum(map(width, keys[:place]))


def _index(x: Expr, item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice | int):
        return item
    if holds_expr(item) and (item := as_expr(item)).value is None:
        if is_truth(item):
            raise ModelError(f"The mask `{item}` depends on an unknown. Use np.where instead.")
        return item
    values = as_array(item, f"the index of `{x}`")
    untyped = isinstance(item, Expr) and values.size > 1 and len(values) in x.shape
    if untyped and np.isin(values, (0, 1)).all():
        raise ModelError(
            f"The index `{item}` of `{x}` could be a mask or positions. Give it as a NumPy array "
            "of booleans or integers, not through ppl.constant."
        )
    if values.size and isinstance(np.asarray(item).flat[0], bool | np.bool_):
        whole = ~np.isnan(values)
        kind: Any = np.bool_
    else:
        whole, kind = np.isfinite(values) & (values == np.floor(values)), np.intp
    if not whole.all():
        at = element(~whole)
        raise ModelError(f"Cannot index `{x}`: {subscript('index', at)} is {values[at]}.")
    return values.astype(kind)
