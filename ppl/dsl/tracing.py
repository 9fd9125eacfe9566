"""Run a model function once, and collect its statements into a Model."""

import functools
import inspect
import weakref
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.dsl import checks, ordering, outcomes, pairing
from ppl.dsl.ambiguity import Ambiguities
from ppl.dsl.axes import Call, noted_calls
from ppl.dsl.deferring import containers_defer
from ppl.dsl.inputs import owned
from ppl.dsl.labels import Labels
from ppl.dsl.models import Model
from ppl.errors import ModelError, TooFewEntries, say
from ppl.graph import Array, Expr, Shape, as_array, walk
from ppl.graph.data import label_watcher
from ppl.graph.expr import method_watcher
from ppl.statements import Deterministic, Observed, Term, Unknown, default_dims

MAX_NODES = 500_000
RESERVED = ("chain", "draw", "sample")  # ArviZ's own dimensions


class _NameNeeded(BaseException):
    """The function uses a name that was given out as spare, so it must be called again."""


class LabelsNeeded(BaseException):
    """Rows to predict have new labels in a later `ppl.index`, so it must be called again."""


@dataclass(frozen=True)
class Replay:
    """How a later call of a model function, made for prediction, differs from the user's."""

    labels: Mapping[str, Labels] = field(default_factory=dict)  # to come before those declared
    simulate: bool = False  # `observe` takes all of its data as missing
    # Where fitted and new rows are joined: which rows are new, for each number of rows. `ppl.dim`
    # then keeps its own labels, and of a label that comes twice, new rows take the second.
    later: Mapping[int, Array] | None = None


class Unfinished(Model):
    """A call whose rows have too few labels for the function. Prediction adds the fitted ones.

    Any other use raises the error that the call met.
    """

    def __init__(self, function: Callable[..., Any], arguments: Any, error: Exception) -> None:
        vars(self).update(name=function.__name__, function=function, arguments=arguments)
        vars(self)["_error"] = error

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else self._error


sampled: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()  # the functions that have a trace


@dataclass
class Draft:
    """The statements so far."""

    arguments: dict[str, Array]
    replay: Replay
    avoid: set[str]  # the names that the function is known to use further on
    further: dict[str, Labels]  # and the labels that it is known to look up
    indexed: set[str] = field(default_factory=set)  # the dimensions that `ppl.index` declared
    derived: set[str] = field(default_factory=set)  # the names that `spare` has given out
    statements: dict[str, Term | Deterministic] = field(default_factory=dict)
    optional: set[Expr] = field(default_factory=set)  # unknowns that exist only if they are used
    coords: dict[str, Labels] = field(default_factory=dict)
    codes: dict[str, Array] = field(default_factory=dict)
    lookups: list[tuple[str, Array]] = field(default_factory=list)  # all that `ppl.index` returned
    calls: list[Call] = field(default_factory=list)
    resorted: set[str] = field(default_factory=set)  # dimensions whose order `ppl.index` chose
    alphabetical: set[str] = field(default_factory=set)  # and those where it may mean nothing
    labelled: list[tuple[Any, Array]] = field(default_factory=list)
    nodes: dict[Expr, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.ambiguities = Ambiguities(self.labelled)

    def spare(self, name: str) -> str:
        """A name of our own making, with as many `_` after it as keep it apart from the user's."""
        while any(name in taken for taken in (self.statements, self.coords, self.avoid)):
            name += "_"
        self.derived.add(name)
        return name

    def claim(self, name: Any) -> None:
        """Refuse a name that a trace could not hold."""
        if not isinstance(name, str) or not name.strip() or "/" in name or name in (".", ".."):
            raise ModelError(f"{name!r} cannot be a name: use some text without a '/'.")
        if name in RESERVED:
            raise ModelError(f"The name {name!r} is taken by a dimension of every trace.")
        if name in self.derived:
            raise _NameNeeded(name)
        if name in self.statements or name in self.coords:
            kind = "dimension" if name in self.coords else "variable"
            raise ModelError(
                f"The name {name!r} is already a {kind} of this model. Choose another."
            )

    def depend(self, name: str, roots: list[Expr]) -> None:
        """Take in the values that a statement is given."""
        checks.require_no_nan(name, self.add(roots), self.arguments)
        self.ambiguities.require_current(name, roots)

    def add(self, roots: list[Expr]) -> list[Expr]:
        """Take in some expressions, and return the nodes that are new."""
        new = walk(roots, skip=self.nodes)
        self.nodes.update(dict.fromkeys(new))
        if len(self.nodes) > MAX_NODES:
            raise ModelError(
                f"The model has over {MAX_NODES:,} operations. Replace its Python loop with array "
                "operations or ppl.scan."
            )
        return new

    def shape_of(self, dims: Any, otherwise: Shape = ()) -> Shape:
        """The shape that some dimensions imply, if all are declared."""
        if dims is None or any(name not in self.coords for name in _names(dims)):
            return otherwise
        return tuple(len(self.coords[name].values) for name in _names(dims))

    def dims_for(self, name: str, shape: Shape, dims: Any) -> tuple[str, ...]:
        """Check a variable's dimensions against its shape, and declare any that are new."""
        names = _names(dims)
        if dims is None:
            return default_dims(name, len(shape))
        if len(names) > len(shape) and (early := [x for x in names if x not in self.coords]):
            raise ModelError(
                f"{name} uses the dimension {early[0]!r} before it is declared. Call ppl.index or "
                "ppl.dim for it on an earlier line."
            )
        if len(names) != len(shape):
            raise ModelError(
                f"{name} has shape {shape}, which does not fit dims={dims!r}. Name every axis, and "
                "declare each dimension first with ppl.dim or ppl.index."
            )
        if len(set(names)) < len(names) or name in names:
            raise ModelError(f"{name} and each of its dims {names} need a name of their own.")
        for dim, length in zip(names, shape, strict=True):
            if dim not in self.coords:
                self.claim(dim)
                self.coords[dim] = Labels(dim, np.arange(length))
            if (declared := len(self.coords[dim].values)) != length:
                few = declared < length and dim in self.indexed
                raise (TooFewEntries if few else ModelError)(
                    f"{name} has shape {shape}, but dimension {dim!r} has {declared} labels."
                )
        return names


def _names(dims: Any) -> tuple[str, ...]:
    return () if dims is None else (dims,) if isinstance(dims, str) else tuple(dims)


_draft: ContextVar[Draft | None] = ContextVar("draft", default=None)


def current(verb: str) -> Draft:
    if (draft := _draft.get()) is None:
        raise ModelError(f"ppl.{verb} works only inside a function decorated with @ppl.model.")
    return draft


def model(function: Callable[..., Any]) -> Callable[..., Model]:
    """Turn a function of data into one that returns a `ppl.Model`."""

    @functools.wraps(function)
    def build(*args: Any, **options: Any) -> Model:
        return _build(function, args, options)  # so that this pickles without our globals

    return build


def _build(function: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> Model:
    if _draft.get() is not None:
        raise ModelError(
            f"{function.__name__} is a model, called inside another. To share statements, put "
            "them in a plain function without @ppl.model."
        )
    args, options = owned(args), owned(options)
    try:
        result = trace(function, args, options)
    except TooFewEntries as error:
        bound = inspect.signature(function).bind(*args, **options)
        bound.apply_defaults()
        to_predict = function in sampled or any(x is None for x in bound.arguments.values())
        if error.labelled and not to_predict:
            error.add_note("For rows to predict, add an argument that is None, such as y=None.")
        if not (to_predict and error.labelled):
            raise
        return Unfinished(function, (args, options), error)
    for name, item in result.gaps.items():
        if item.missing:
            used = name in result.unknowns
            fate = f"inferred as {name}" if used else "left out of the likelihood"
            say(f"{item.name}: {item.missing} of {item.absent.size} values missing, {fate}.")
    ordering.report_skips(result)
    outcomes.report_shared_labels(result.observed.values(), result.unknowns.values())
    return result


def trace(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    options: dict[str, Any],
    replay: Replay | None = None,
) -> Model:
    """Call the function on copies of its arguments, so that it can be called again later."""
    arguments = inspect.signature(function).bind(*args, **options).arguments
    avoid: set[str] = set()
    further: dict[str, Labels] = {}
    while True:
        draft = Draft(_numeric(arguments), replay or Replay(), avoid, further)
        try:
            _record(draft, function, args, options)
            if replay is None:
                pairing.require_known_order(draft, function, arguments)
                pairing.require_own_codes(draft)
            ordering.require_own_order(draft)
        except _NameNeeded as needed:
            avoid.update(needed.args)
        except LabelsNeeded as needed:
            further |= needed.args[0]
        except TooFewEntries as error:
            error.labelled = bool(draft.coords)
            raise
        else:
            return _finish(draft, function, (args, options), {} if replay else arguments)


def _record(draft: Draft, function: Callable[..., Any], args: Any, options: Any) -> None:
    settings: dict[ContextVar[Any], Any] = {
        _draft: draft,
        label_watcher: lambda data, values: draft.labelled.append((data, values)),
        method_watcher: draft.ambiguities.watch,
        noted_calls: draft.calls,
    }
    with containers_defer():
        tokens = [variable.set(value) for variable, value in settings.items()]
        try:
            function(*owned(args), **owned(options))
        except ValueError as error:  # NumPy hides our message when it stores into an array
            if isinstance(error.__cause__, ModelError):
                raise error.__cause__.with_traceback(error.__traceback__) from None
            raise
        except AttributeError as error:  # as from inside a function of SciPy's
            if not isinstance(error.obj, Expr):
                raise
            raise ModelError(
                f"`{error.obj}` depends on an unknown, and has no .{error.name}. Use the functions "
                "listed in docs/models.md, or wrap the one that needs it in ppl.blackbox."
            ) from error
        finally:
            for token in tokens:
                token.var.reset(token)


def _numeric(arguments: Mapping[str, Any]) -> dict[str, Array]:
    """The arguments, and the columns of tables among them, that are arrays of numbers."""
    found = {}
    for name, value in arguments.items():
        columns = {name: value}
        if isinstance(value, dict) or hasattr(value, "columns") or hasattr(value, "data_vars"):
            columns = {str(key): value[key] for key in getattr(value, "columns", value)}
        for key, item in columns.items():
            if hasattr(item, "__array__") and np.asarray(item).dtype.kind in "biuf":
                found[key] = as_array(item)
    return found


def _finish(draft: Draft, function: Callable[..., Any], arguments: Any, by_name: Any) -> Model:
    unused = {node.params for node in draft.optional if node not in draft.nodes}
    statements = [item for name, item in draft.statements.items() if name not in unused]

    def of_kind(kind: type) -> dict[str, Any]:
        return {item.name: item for item in statements if type(item) is kind}

    unknowns = of_kind(Unknown)
    dims = [dim for item in statements for dim in getattr(item, "dims", ())]
    for item in statements:
        for dim in getattr(item, "dims", ()):
            automatic = dim.startswith(f"{item.name}_dim_")
            if dim in draft.statements or (automatic and dim in draft.coords):
                raise ModelError(
                    f"The name {dim!r} is needed for an axis of {item.name}. Choose another."
                )
    terms = {item.name: item.log_density for item in statements if isinstance(item, Term)}
    pairing.require_one_order(draft.labelled, draft.coords, terms)
    pairing.require_dims_apart(draft, by_name)
    checks.require_indices_in_range(list(draft.nodes), list(unknowns.values()))
    taken = {*draft.statements, *draft.coords, *dims, *RESERVED}
    constant = {
        name: values
        for name, values in (draft.arguments | draft.codes).items()
        if name not in taken and name.strip(". ") and "/" not in name
    }
    return Model(
        name=getattr(function, "__name__", "model"),
        unknowns=unknowns,
        observed=of_kind(Observed),
        factors=of_kind(Term),
        deterministics=of_kind(Deterministic),
        coords=draft.coords,
        constant_data=constant,
        function=function,
        arguments=arguments,
    )
