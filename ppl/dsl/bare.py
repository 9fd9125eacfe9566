"""A model from a bare log density."""

import inspect
from collections.abc import Callable
from typing import Any

from ppl.distributions import Flat
from ppl.dsl.models import Model
from ppl.dsl.tracing import model
from ppl.dsl.verbs import factor, prior
from ppl.errors import ModelError, listed
from ppl.graph import Shape, as_expr, variables


def density(log_f: Callable[..., Any], /, **shapes: int | Shape) -> Model:
    """A model from the log of an unnormalised density, as in `ppl.density(lambda x, y: ...)`.

    Each argument without a default is a real unknown: a scalar, unless `shapes` gives it a shape.
    `log_f` is traced like a model. It gives -inf where the density is zero. An array is summed.
    """
    try:
        signature = inspect.signature(log_f)
    except (TypeError, ValueError):
        raise ModelError(
            f"ppl.density takes a function, such as lambda x: -x**2 / 2, not {log_f!r:.80}."
        ) from None
    named = [
        p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    names = [p.name for p in named if p.default is p.empty or p.name in shapes]
    if extra := shapes.keys() - set(names):
        raise ModelError(f"{listed(extra)} has a shape, but the function takes only {signature}.")

    def statements() -> None:
        call = signature.bind_partial()
        values = {name: prior(name, Flat(), shape=shapes.get(name, ())) for name in names}
        call.arguments.update(values)
        if (result := log_f(*call.args, **call.kwargs)) is None:
            raise ModelError("The result of the log density is None. Give the function a return.")
        terms = as_expr(result, "the result of the log density")
        used = set(variables([terms]))
        if unused := [name for name in names if values[name] not in used]:
            raise ModelError(f"The log density does not depend on {listed(unused)}. Leave it out.")
        factor("log density", terms)

    if not names:
        raise ModelError(
            f"The function must name each unknown, as in lambda x, y, not {signature}."
        )
    statements.__name__ = getattr(log_f, "__name__", "density").replace("<lambda>", "density")
    return model(statements)()
