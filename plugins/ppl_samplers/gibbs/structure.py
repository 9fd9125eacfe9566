"""How an expression depends on some unknowns. Only its structure is read, never their values."""

from collections.abc import Collection, Sequence

import numpy as np

from ppl.graph import Array, Expr, Shape, broadcast, const, dependants, positions, take, walk

MOST_SOURCES = 16  # an entry that reads more elements than this is taken to read them all


def depends(expr: Expr, values: Collection[Expr]) -> bool:
    """Whether the expression reads any of these unknowns."""
    return expr in dependants([expr], values)


def is_affine(expr: Expr, values: Collection[Expr]) -> bool:
    """Whether the expression is a + B values, where a and B are free of them."""
    moving = dependants([expr], values)
    for node in walk([expr]):
        at = [i for i, arg in enumerate(node.args) if arg in moving]
        match node.op.name, at:
            case (_, []) | ("add" | "subtract" | "negative" | "broadcast" | "sum", _):
                pass
            case ("multiply" | "times" | "matmul", [_]) | ("divide" | "take", [0]) | ("solve", [1]):
                pass
            case "where", _ if 0 not in at:
                pass
            case "scatter", _ if not any(i % 2 for i in at):
                pass
            case _:
                return False
    return True


def _selected(node: Expr, moving: Collection[Expr]) -> Sequence[Expr]:
    """The arguments whose entries this node merely picks or rearranges, if that is all it does."""
    match node.op.name, node.args:
        case "broadcast", _:
            return node.args
        case ("take", [*choices, chooser]) | ("where", [chooser, *choices]):
            return () if chooser in moving else choices
        case "scatter", _ if _is_join(node):
            return node.args[::2]
    return ()


def _is_join(scatter: Expr) -> bool:
    """Whether no two parts land on the same place, as in `np.stack`."""
    places = [index.value.ravel() for index in scatter.args[1::2] if index.value is not None]
    whole = 2 * len(places) == len(scatter.args)
    return whole and np.unique(np.concatenate(places)).size == sum(map(len, places))


def power_of(expr: Expr, value: Expr) -> float | None:
    """k, if each entry is free of `value` or is a free factor times one element to the power k."""
    moving, powers = dependants([expr], [value]), {value: 1.0}
    for node in walk([expr], skip={value}):
        if node not in moving:
            continue
        match node.op.name, [powers.get(arg) for arg in node.args]:
            case ("multiply" | "times", [k, None] | [None, k]) | ("divide", [k, None]):
                found = {k}
            case "divide", [None, float(k)]:
                found = {-k}
            case "sqrt" | "square", [float(k)]:
                found = {2 * k if node.op.name == "square" else k / 2}
            case _:
                found = {powers[arg] for arg in _selected(node, moving) if arg in moving}
        if len(found) != 1 or (power := found.pop()) is None:
            return None
        powers[node] = power
    return powers.get(expr)


def is_chance(expr: Expr, value: Expr, switches: Collection[Expr]) -> bool:
    """Whether each entry is free of `value`, or is one element p, or 1 - p, perhaps switched off.

    `switches` are the unknowns that can only be 0 or 1.
    """
    moving = dependants([expr], [value])
    for node in walk([expr], skip={value}):
        if node in moving and not _selected(node, moving):
            free = [arg for arg in node.args if arg not in moving]
            switched = node.op.name == "multiply" and free and _is_switch(free[0], switches)
            if not (switched or _is_complement(node)):
                return False
    return True


def _is_complement(node: Expr) -> bool:
    one = node.args[0].value if node.op.name == "subtract" else None
    return one is not None and bool((one == 1).all())


def _is_switch(node: Expr, switches: Collection[Expr]) -> bool:
    if node.value is not None:
        return bool(np.isin(node.value, (0, 1)).all())
    if node in switches or node.op.name in ("less", "less_equal", "equal", "not_equal"):
        return True
    parts = node.args if node.op.name == "multiply" or _is_complement(node) else _selected(node, ())
    return bool(parts) and all(_is_switch(part, switches) for part in parts)


def is_selection(expr: Expr, value: Expr) -> bool:
    """Whether each entry is free of `value`, or is one of its elements."""
    moving = dependants([expr], [value])
    return all(_selected(node, moving) for node in walk([expr], skip={value}) if node in moving)


def sources(expr: Expr, value: Expr) -> Array | Expr | None:
    """Which elements of `value` each entry of the expression reads; None if that is many.

    An array lists their flat positions along an extra last axis, padded with -1. Where other
    unknowns choose the one element, as in `mu[z]`, the answer is an expression for its position.
    """
    moving = dependants([expr], [value])
    found: dict[Expr, Array | Expr] = {value: positions(value.shape)[..., None]}
    for node in walk([expr], skip={value}):
        if node in moving:
            if (result := _sources_of(node, found)) is None:
                return None
            found[node] = result
    return found.get(expr, np.full((*expr.shape, 1), -1))


def _sources_of(node: Expr, found: dict[Expr, Array | Expr]) -> Array | Expr | None:
    name, args = node.op.name, node.args
    if name == "take" and args[0] in found:
        return None if args[1] in found else _taken(found[args[0]], *args)
    parts = {id(found[arg]): (i, found[arg]) for i, arg in enumerate(args) if arg in found}.values()
    lists = {i: part for i, part in parts if not isinstance(part, Expr)}
    if len(parts) == 1 and (node.op.elementwise or name == "take"):
        [(_, part)] = parts
        if isinstance(part, Expr):
            return broadcast(part, node.shape)
        if part.shape[:-1] == node.shape:
            return part
    if len(lists) < len(parts):
        return None
    if node.op.elementwise or name == "take":
        return _merged(list(lists.values()), node.shape)
    if name in ("sum", "max"):
        return _merged([_across(lists[0], node.params).reshape(*node.shape, -1)], node.shape)
    if name == "gaussian":  # its first argument, with a gradient of its own
        return found.get(args[0])
    if name in ("cholesky", "solve"):  # each matrix of a stack, and each row, is on its own
        axes = (-2, -1), (-1,)
        mixed = [_across(np.asarray(found[a]), axes[i]) for i, a in enumerate(args) if a in found]
        return _merged(mixed, node.shape)
    if name == "scatter" and _is_join(node):
        joined = np.full((node.size, max(part.shape[-1] for part in lists.values())), -1)
        for arg, places in zip(args[::2], args[1::2], strict=True):
            if isinstance(reads := found.get(arg), np.ndarray):
                joined[np.asarray(places.value, int), : reads.shape[-1]] = reads
        return joined.reshape(*node.shape, -1)
    return None


def _taken(reads: Array | Expr, table: Expr, index: Expr) -> Array | Expr | None:
    if isinstance(reads, Expr):
        return take(reads, index)
    if index.value is not None:
        return np.take(reads.reshape(table.size, -1), np.asarray(index.value, int), axis=0)
    return take(const(reads[..., 0]), index) if reads.shape[-1] == 1 else None


def _across(reads: Array, axes: Sequence[int]) -> Array:
    """All that is read anywhere along these axes, which are left at size one."""
    shape = reads.shape[:-1]
    axes = [axis % len(shape) for axis in axes]
    kept = [1 if axis in axes else n for axis, n in enumerate(shape)]
    return _distinct(np.moveaxis(reads, axes, range(-1 - len(axes), -1)).reshape(*kept, -1))


def _merged(lists: list[Array], shape: Shape) -> Array | None:
    if max(part.shape[-1] for part in lists) > MOST_SOURCES:
        return None
    spread = [np.broadcast_to(part, (*shape, part.shape[-1])) for part in lists]
    return _distinct(np.concatenate(spread, -1))


def _distinct(reads: Array) -> Array:
    reads = np.sort(reads)
    reads[..., 1:][reads[..., 1:] == reads[..., :-1]] = -1
    return np.sort(reads)[..., -(reads >= 0).sum(-1).max(initial=1) :]
