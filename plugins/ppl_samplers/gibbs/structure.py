"""How an expression depends on some unknowns. Only its structure is read, never their values."""

from collections.abc import Collection, Sequence

import numpy as np

from ppl.graph import Expr, dependants, walk


def depends(expr: Expr, values: Collection[Expr]) -> bool:
    """Whether the expression reads any of these unknowns."""
    return expr in dependants([expr], values)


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
