"""Expressions as short text, for model tables and messages."""

from ppl.graph.expr import CONST, VARIABLE, Expr

# Symbol and binding strength.
_INFIX = {
    "logical_or": ("|", 0),
    "logical_and": ("&", 0),
    "less": ("<", 1),
    "less_equal": ("<=", 1),
    "equal": ("==", 1),
    "not_equal": ("!=", 1),
    "add": ("+", 2),
    "subtract": ("-", 2),
    "multiply": ("*", 3),
    "times": ("*", 3),
    "divide": ("/", 3),
    "power": ("**", 4),
}


def describe(x: Expr, depth: int = 4, binding: int = 0) -> str:
    """The top few levels of an expression, with `data` standing for any long array."""
    name = x.op.name
    if x.op is VARIABLE:
        return " ".join(map(str, x.params)) if isinstance(x.params, tuple) else str(x.params)
    if x.op is CONST and x.value is not None:
        if x.ndim > 1 or x.size > 4:
            return "data"
        values = ", ".join(f"{value:g}" for value in x.value.flat)
        return f"[{values}]" if x.shape else values
    if name == "broadcast":
        return describe(x.args[0], depth, binding)
    if name == "take":
        source, index = x.args
        inside = ".." if index.shape and index.value is not None else describe(index, 1)
        return f"{describe(source, depth, 5)}[{inside}]"
    if depth == 0:
        return ".."
    if name in _INFIX:
        symbol, strength = _INFIX[name]
        left, right = (describe(arg, depth - 1, strength + i) for i, arg in enumerate(x.args))
        return f"({left} {symbol} {right})" if strength < binding else f"{left} {symbol} {right}"
    if name == "negative":
        return f"-{describe(x.args[0], depth, 4)}"
    name, args = ("join", x.args[::2]) if name == "scatter" else (name, x.args)
    listed = ", ".join(describe(arg, depth - 1) for arg in args[:3])
    return f"{name}({listed}{', ..' if len(args) > 3 else ''})"
