"""Integer names for the elements of several expressions, so that arrays can refer to them."""

from collections.abc import Iterable

import numpy as np

from ppl.graph.arrays import end_to_end, reshape, scatter, take
from ppl.graph.data import Array
from ppl.graph.expr import Expr


class Pieces:
    """Expressions whose elements are numbered end to end."""

    def __init__(self, expressions: Iterable[Expr] = ()) -> None:
        self.starts: dict[Expr, int] = {}
        self.size = 0
        for expression in expressions:
            self.add(expression)

    def add(self, expression: Expr) -> int:
        """The number of its first element."""
        if expression not in self.starts:
            self.starts[expression] = self.size
            self.size += expression.size
        return self.starts[expression]

    def piece_of(self, numbers: Array) -> Array:
        """Which expression each of these elements belongs to."""
        return np.searchsorted([*self.starts.values()], numbers, "right") - 1

    def gather(self, numbers: Array) -> Expr:
        """These elements as a vector, or as a scalar if they are all the same one."""
        used, local = np.unique(self.piece_of(numbers), return_inverse=True)
        everything = list(self.starts)
        pieces = [everything[i] for i in used]
        shifts = np.cumsum([0, *(x.size for x in pieces[:-1])]) - [self.starts[x] for x in pieces]
        at = numbers + shifts[local]
        return take(joined(pieces), at if np.ptp(at) else at[0])


def joined(expressions: Iterable[Expr]) -> Expr:
    """The elements of some expressions as one vector."""
    flat = [reshape(x, (x.size,)) for x in expressions if x.size]
    if len(flat) == 1:
        return flat[0]
    places = end_to_end(x.shape for x in flat)
    return scatter(zip(flat, places, strict=True), (sum(x.size for x in flat),))


def parted(vector: Expr, like: Iterable[Expr]) -> list[Expr]:
    """The reverse: a vector's elements in the shapes of some expressions."""
    return [take(vector, at) for at in end_to_end(x.shape for x in like)]


def numbered(*keys: Array) -> tuple[Array, Array]:
    """Number the distinct combinations of non-negative keys, in order. Give a place of each too."""
    code, count = np.zeros(len(keys[0]), np.intp), 1
    for key in keys:
        if (width := int(key.max(initial=0)) + 1) > 1:
            if count * width > _table_size(code):
                code, count = _compacted(code, count)
            code *= width
            code += key
            count *= width
    code, count = _compacted(code, count)
    places = np.empty(count, np.intp)
    places[code] = np.arange(code.size)
    return code, places


def _table_size(code: Array) -> int:
    """Up to this many possible codes, a table is quicker than sorting."""
    return 4 * code.size + 1000


def _compacted(code: Array, count: int) -> tuple[Array, int]:
    """Codes below `count`, in the same order but with no gaps; and how many there are."""
    if count > _table_size(code):
        distinct, code = np.unique(code, return_inverse=True)
        return code, distinct.size
    present = np.zeros(count, bool)
    present[code] = True
    found = int(present.sum())
    return code if found == count else (np.cumsum(present) - 1)[code], found
