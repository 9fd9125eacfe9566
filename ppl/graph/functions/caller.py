"""Tell a user's code, which must mean what it means on numbers, from ppl's own."""

import inspect
from types import FrameType


def users_frame() -> FrameType | None:
    """The code that applied an operator, function or method to an expression, if not ppl's.

    Call it from the function that handles that operation.
    """
    frame = inspect.currentframe()
    while frame and _module(frame) != "ppl.graph.expr":  # the handler
        frame = frame.f_back
    while frame and _module(frame) in ("ppl.graph.expr", "ppl.dsl.deferring"):  # the way to it
        frame = frame.f_back
    return None if frame is None or _module(frame).startswith(("ppl.", "ppl_samplers.")) else frame


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
