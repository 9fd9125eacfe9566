"""Immutable array expressions with static shapes. Equal nodes are one node."""

from __future__ import annotations

import functools
import hashlib
import math
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from ppl.errors import ModelError
from ppl.graph.data import Array, Shape, as_array

type Gradient = Callable[[Expr, Expr, Sequence[bool]], Sequence[Expr | None]]
type Linear = Callable[[Expr, Collection[int]], bool]
type Rule = Callable[..., Expr | None]

OPS: dict[str, Op] = {}
NUMPY: dict[str, Callable[..., Any]] = {}  # what each NumPy or SciPy function does to expressions
RULES: dict[str, list[Rule]] = {}  # simplifications by op name, tried on each new node

# Told the name, operands, options and result of a call to some methods, while a model is traced.
method_watcher: ContextVar[Callable[..., None] | None] = ContextVar("methods", default=None)


@dataclass(frozen=True)
class Routine:
    """A call to `void f(double **buffers, int64 *sizes)`: arguments, then result, then scratch."""

    address: int
    sizes: Sequence[int] = ()
    scratch: int = 0
    owner: Any = None  # what must stay alive for the address to be valid


def linear_in(*groups: Collection[int]) -> Linear:
    """For the row of an op that is affine in each of these groups of its arguments."""
    return lambda node, at: any(all(i in group for i in at) for group in groups)


@dataclass(frozen=True, eq=False)
class Op:
    """One row of the table of operations.

    `evaluate(node, *values)` is its NumPy meaning. `gradient(node, adjoint, wanted)` gives the
    adjoint of each wanted argument, or None for zero. For an elementwise op, `native` is an LLVM
    instruction, `"llvm.name"`, `"libm.name"`, `"scipy.name"`, or a function that returns the
    address of a C function of doubles. For any other op it maps the node to a `Routine`. An op
    with `expand` is compiled as that expression of its arguments instead.
    """

    name: str
    evaluate: Callable[..., Any]
    gradient: Gradient | None = None
    native: Any = None
    expand: Callable[..., Expr] | None = None
    elementwise: bool = False
    plain_gradient: Gradient | None = None  # a cheaper one, for an adjoint that no choice masks
    core_axes: tuple[int, ...] = ()  # on stacks: how many last axes of each argument it mixes
    linear: Linear = field(default_factory=linear_in)  # whether it is affine in these arguments
    cost: float | Callable[[Expr], float] = 1  # for each element, or for the node: see `analysis`

    def __post_init__(self) -> None:
        OPS[self.name] = self

    def __call__(self, *operands: Any) -> Expr:
        """Apply an elementwise op, with NumPy's broadcasting."""
        args = [as_expr(operand) for operand in operands]
        return make(self, args, common_shape(*(arg.shape for arg in args)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _op_named, (self.name,)


def _op_named(name: str) -> Op:
    return OPS[name]


def common_shape(*shapes: Shape) -> Shape:
    """The shape that these broadcast to."""
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " and ".join(str(shape) for shape in shapes if shape)
        raise ModelError(
            f"Shapes {listed} do not match. Index a per-group value by each row's group, as in "
            "a[group], or add an axis, as in a[:, None]."
        ) from None


def is_sparse(value: Any) -> bool:
    """Whether this is a sparse matrix, SciPy's or ours, which has its own operators."""
    return hasattr(type(value), "toarray")


def _method(name: str, swap: bool = False) -> Callable[..., Expr]:
    def method(self: Expr, *args: Any, **options: Any) -> Expr:
        if args and is_sparse(args[0]):
            return NotImplemented  # type: ignore[no-any-return]
        result: Expr = NUMPY[name](*args, self) if swap else NUMPY[name](self, *args, **options)
        return result

    return method


def _watched(name: str, operator: bool = False) -> Callable[..., Expr]:
    """A method that a model checks, since on numbers its meaning may depend on their container."""

    def method(self: Expr, *args: Any, **options: Any) -> Expr:
        if operator and is_sparse(args[0]):
            return NotImplemented  # type: ignore[no-any-return]
        operands = (self, *args)
        result: Expr = NUMPY[name](*operands) if operator else _dispatch(name, operands, options)
        if watcher := method_watcher.get():
            watcher(name, operands, options, result)
        return result

    return method


class Expr:
    """An array that depends on unknowns. Use it as you would a NumPy array.

    `value` is the array itself where that is already known, otherwise None. As `==` builds a
    comparison, compare nodes with `is`, and collect them in sets and dicts rather than lists.
    """

    __slots__ = ("__weakref__", "args", "op", "params", "shape", "size", "value")
    __match_args__ = ("op", "args")
    __pandas_priority__ = 5000

    def __init__(self, op: Op, args: tuple[Expr, ...], shape: Shape, params: Any) -> None:
        self.op, self.args, self.shape, self.params = op, args, shape, params
        self.size = math.prod(shape)
        self.value: Array | None = None

    __add__, __radd__ = _method("add"), _method("add", swap=True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", swap=True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", swap=True)
    __truediv__, __rtruediv__ = _method("divide"), _method("divide", swap=True)
    __floordiv__, __rfloordiv__ = _method("floor_divide"), _method("floor_divide", swap=True)
    __mod__, __rmod__ = _method("remainder"), _method("remainder", swap=True)
    __pow__, __rpow__ = _method("power"), _method("power", swap=True)
    __matmul__, __rmatmul__ = _watched("matmul", operator=True), _method("matmul", swap=True)
    __and__ = __rand__ = _method("bitwise_and")
    __or__ = __ror__ = _method("bitwise_or")
    __xor__ = __rxor__ = _method("bitwise_xor")
    __neg__, __pos__, __abs__ = _method("negative"), _method("positive"), _method("absolute")
    __invert__, __getitem__ = _method("invert"), _watched("getitem", operator=True)
    __iadd__, __isub__ = _watched("add", operator=True), _watched("subtract", operator=True)
    __imul__, __itruediv__ = _watched("multiply", operator=True), _watched("divide", operator=True)
    __ipow__, __imod__ = _watched("power", operator=True), _watched("remainder", operator=True)
    __ifloordiv__ = _watched("floor_divide", operator=True)
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __eq__, __ne__ = _method("equal"), _method("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__
    sum, mean, prod = _watched("sum"), _watched("mean"), _watched("prod")
    max, min, std, var = _watched("max"), _watched("min"), _watched("std"), _watched("var")
    all, any = _watched("all"), _watched("any")
    cumsum, cumprod = _watched("cumsum"), _watched("cumprod")
    clip, dot, round = _watched("clip"), _watched("dot"), _watched("round")
    ravel, flatten, squeeze = _watched("ravel"), _watched("ravel"), _watched("squeeze")
    copy, repeat = _watched("copy"), _watched("repeat")

    def astype(self, dtype: Any) -> Expr:
        return _method("astype")(self, dtype)

    def reshape(self, *shape: Any, order: str = "C") -> Expr:
        return _watched("reshape")(self, shape[0] if len(shape) == 1 else shape, order=order)

    def transpose(self, *axes: Any) -> Expr:
        return _method("transpose")(self, axes[0] if len(axes) == 1 else axes or None)

    @property
    def T(self) -> Expr:
        return _method("transpose")(self)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Expr]:
        return (NUMPY["getitem"](self, i) for i in range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if "out" in options:
            raise ModelError("A NumPy array cannot hold an unknown: write a = a + b, not a += b.")
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        genuine = isinstance(ufunc, np.ufunc)  # a user's own may share a name with NumPy's
        return _dispatch(name if genuine else f"the compiled {name}", args, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        name = name if name in NUMPY else name.removeprefix("linalg.")
        return _dispatch(name, args, options)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        advice = (
            "to a NumPy array. Join unknowns with np.stack([a, b]); in place of W[places] = v, "
            "write W = np.concatenate([[0], v])[table], with a table that numbers the places from "
            "1; index data by an unknown with ppl.constant(data)[z]; write X @ b for X.dot(b); use "
            "ppl's own distributions, logsumexp, softmax and expm; and wrap any other function in "
            "ppl.blackbox"
        )
        return np.array(self._known(advice), dtype=dtype, copy=copy)

    def __bool__(self) -> bool:
        advice = (
            "to True or False, as `if`, `and`, `or` and `max` need. Use np.where(condition, "
            "a, b), &, | and np.maximum, or wrap the function in ppl.blackbox"
        )
        return bool(self._known(advice))

    def __float__(self) -> float:
        return float(self._known("to a number. Use NumPy's functions: np.exp, not math.exp"))

    def __index__(self) -> int:
        advice = "to a Python integer. To index data by it, write ppl.constant(data)[z]"
        return int(self._known(advice))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise ModelError("An expression cannot be changed in place. Use np.where or np.stack.")

    def _known(self, advice: str) -> Array:
        if self.value is None:
            raise ModelError(f"`{self}` depends on an unknown, so it cannot be converted {advice}.")
        return self.value

    def __repr__(self) -> str:
        return str(NUMPY["array2string"](self))


def _dispatch(name: str, args: Any, options: Any) -> Any:
    if name not in NUMPY:
        raise ModelError(
            f"ppl cannot apply {name}() to an unknown. Write it with the functions listed in "
            "docs/models.md, or wrap it in ppl.blackbox."
        )
    try:
        return NUMPY[name](*args, **options)
    except (TypeError, ValueError, LookupError) as error:
        raise ModelError(f"In {name}() on an unknown: {error}") from error


CONST = Op("const", lambda node: node.value)
VARIABLE = Op("variable", lambda node: node._known("to a value: none was given"))

_nodes: weakref.WeakValueDictionary[Hashable, Expr] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def _intern(key: Hashable, node: Expr) -> Expr:
    with _lock:
        return _nodes.setdefault(key, node)


def const(values: Any) -> Expr:
    """A node for an array that nobody will write to again."""
    array = np.asarray(values, dtype=np.float64, order="C")
    content = array.tobytes() if array.size < 8 else hashlib.sha256(array).digest()
    node = Expr(CONST, (), array.shape, content)
    node.value = array.view()
    node.value.flags.writeable = False
    return _intern((array.shape, content), node)


@functools.lru_cache(maxsize=1024)
def _number(value: float, sign: float) -> Expr:
    return const(value)  # the sign keeps -0.0 apart from 0.0


def variable(name: Hashable, shape: Shape = ()) -> Expr:
    """An input of the graph. Whatever its name, it is never one of a model's unknowns."""
    return make(VARIABLE, (), shape, (name,) if isinstance(name, str) else name)


def named(name: str, shape: Shape = ()) -> Expr:
    """The input that stands for a model's unknown. No other input has plain text for `params`."""
    return make(VARIABLE, (), shape, name)


def as_expr(value: Any, name: str = "data") -> Expr:
    """An expression from a number, data, or nested lists that hold expressions."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, float | int):
        return _number(value, math.copysign(1, value))
    if holds_expr(value):
        return _method("stack")(value)
    return const(as_array(value, name))


def holds_expr(value: Any) -> bool:
    """Whether this is an expression, or a nested list with one in it."""
    return any(map(holds_expr, value)) if isinstance(value, list | tuple) else type(value) is Expr


def make(op: Op, args: Iterable[Expr], shape: Shape, params: Hashable = None) -> Expr:
    """The node for an op: folded if its arguments are known, simplified if a rule applies."""
    args = tuple(args)
    key = (op, shape, params, *map(id, args))
    if (existing := _nodes.get(key)) is not None:
        return existing
    node = Expr(op, args, shape, params)
    if node.args and node.size == 0:
        return const(np.zeros(shape))
    kinds = {arg.op for arg in node.args}
    if not op.elementwise or kinds != {CONST}:  # otherwise it is about to be folded
        for rule in RULES.get(op.name, ()):
            if (simpler := rule(node, *node.args)) is not None:
                fits = simpler.shape == shape
                return simpler if fits else make(OPS["broadcast"], [simpler], shape)
    if node.args and all(arg.value is not None for arg in node.args):
        with np.errstate(all="ignore"):
            value = op.evaluate(node, *(arg.value for arg in node.args))
        if op.name != "broadcast":  # which stays a node, so that it takes no memory
            return const(np.reshape(value, shape))
        node.value = value
    return _intern(key, node)
