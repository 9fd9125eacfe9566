"""What every op with a body has in common: a closed graph that it runs many times."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ppl.graph.expr import Expr, Routine, variable
from ppl.graph.traversal import dependants, fingerprint, substitute, walk

# The function of the user's that is being traced as a body, as messages name it.
in_body: ContextVar[str | None] = ContextVar("in_body", default=None)


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """The `params` of an op with a body. A pass that must look inside one needs only this.

    The outputs depend on nothing but the inputs, and the i-th input is fed by the node's i-th
    argument. `runs` is how often one evaluation runs the body, or a guess at that.
    """

    inputs: tuple[Expr, ...]
    outputs: tuple[Expr, ...]
    runs: int

    @property
    def error(self) -> float:
        """A generous bound on the result's relative error, for an op that only approximates."""
        return 0.0

    def sources(self) -> dict[Expr, tuple[int, ...]]:
        """For each input that stays within the range of some of the node's arguments, which."""
        return {}

    def __repr__(self) -> str:
        """What tells this body from others in a fingerprint."""
        return str([fingerprint([x]) for x in self.outputs])


@dataclass(frozen=True)
class Driver(Routine):
    """A routine that decides for itself when to run some bodies. Each has a buffer, after scratch.

    That buffer is a frame, which starts with the address of `void body(inputs..., out, frame)`.
    With `has_status`, a first result other than zero rejects the point, as a NaN density does.
    """

    bodies: Sequence[Body] = ()
    has_status: bool = False


def body_of(node: Expr) -> Body | None:
    """The graph that the node runs, if it has one."""
    return node.params if isinstance(node.params, Body) else None


def walk_inside(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes under the roots, and then those in their bodies, at any depth."""
    nodes = walk(roots)
    bodies = filter(None, map(body_of, nodes))
    return nodes + [node for body in bodies for node in walk_inside(body.outputs)]


def error_of(roots: Iterable[Expr]) -> float:
    """How far, relatively, two graphs for these values may differ by more than rounding."""
    return max((body.error for body in map(body_of, walk_inside(roots)) if body), default=0.0)


class Local(str):
    """The name of a body's input while the body is built: equal to no other name."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__


def fresh(shape: tuple[int, ...], name: str = "carry") -> Expr:
    return variable(Local(name), shape)


def traced(what: str, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function of the user's that is to become a body."""
    token = in_body.set(what)
    try:
        return function(*args)
    finally:
        in_body.reset(token)


def close(
    outputs: Sequence[Expr], **own: Sequence[Expr]
) -> tuple[tuple[Expr, ...], tuple[Expr, ...], list[Expr]]:
    """A body's inputs and outputs, and the shared values, which are computed outside it.

    The inputs are each group of `own` variables, and then whatever does not depend on those. They
    are named by group and number, so that equal bodies are equal in every process.
    """
    inner = dependants(outputs, [x for group in own.values() for x in group])
    used = [*outputs, *(arg for node in walk(outputs) if node in inner for arg in node.args)]
    shared = [node for node in dict.fromkeys(used) if node not in inner and node.value is None]
    names = {
        x: variable((kind, i), x.shape)
        for kind, group in (own | {"shared": shared}).items()
        for i, x in enumerate(group)
    }
    return tuple(names.values()), tuple(substitute(outputs, names)), shared
