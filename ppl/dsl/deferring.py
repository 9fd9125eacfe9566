"""Make the arithmetic of other libraries' containers hand over to an unknown."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ppl.graph import Expr, as_array, as_expr
from ppl.graph.functions.sparse import SparseMatrix
from ppl.process import loaded

_OPERATORS = "add sub mul truediv floordiv mod pow matmul lt le gt ge eq ne and or".split()  # noqa: SIM905
_SPARSE = [f"__{side}{name}__" for name in ("add", "sub", "mul", "matmul") for side in ("", "r")]
_SPARSE += ["__truediv__", "dot", "multiply"]
_CONTAINERS = {
    "pandas": ["Series", "DataFrame"],
    "polars": ["Series", "DataFrame"],
    "xarray": ["DataArray"],
    "numpy.ma": ["MaskedArray"],
}
_patching = threading.RLock()


@contextmanager
def containers_defer() -> Iterator[None]:
    """For as long as a model is traced, make `container <op> unknown` an expression.

    These libraries would try to turn the unknown into an array of their own, and offer no
    protocol to stop them. Operations that involve no unknown are passed through untouched.
    """
    classes = [
        getattr(module, name)
        for library, names in _CONTAINERS.items()
        if (module := loaded(library))
        for name in names
    ]
    methods = [f"__{name}__" for name in _OPERATORS] + ["dot", "__array_ufunc__"]
    wanted = [(owner, method, _deferring) for owner in classes for method in methods]
    wanted += [
        (x, "__array__", _noting) for x in classes if hasattr(x, "sel") or hasattr(x, "iloc")
    ]
    if sparse := loaded("scipy.sparse"):
        kinds = [*sparse.sparray.__subclasses__(), *sparse.spmatrix.__subclasses__()]
        bases = {base for kind in kinds for base in kind.__mro__ if "scipy" in base.__module__}
        wanted += [(x, name, _sparse_deferring) for x in bases for name in _SPARSE & vars(x).keys()]
    with _patching:
        wanted = [row for row in wanted if getattr(row[0], row[1], None)]
        saved = [(owner, method, vars(owner).get(method)) for owner, method, _ in wanted]
        for owner, method, deferring in wanted:
            setattr(owner, method, deferring(method, getattr(owner, method)))
        try:
            yield
        finally:
            for owner, method, own in saved:
                delattr(owner, method) if own is None else setattr(owner, method, own)


def _deferring(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **options: Any) -> Any:
        if not any(isinstance(arg, Expr) for arg in args):
            return original(self, *args, **options)
        return getattr(as_expr(self), name)(*args, **options)

    return method


def _noting(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """Let the model see the labels of a square matrix that loses them, as in a Cholesky factor."""

    def method(self: Any, *args: Any, **options: Any) -> Any:
        result = original(self, *args, **options)
        if result.ndim == 2 and len(result) == len(result.T) and result.dtype.kind in "biuf":
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if caller.partition(".")[0] not in ("pandas", "xarray", "ppl"):
                as_array(self)
        return result

    return method


def _sparse_deferring(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, Expr | SparseMatrix):
            return original(self, other)
        is_product = other.ndim and isinstance(self, loaded("scipy.sparse").spmatrix)
        meant = name.replace("mul_", "matmul_") if is_product and "mat" not in name else name
        return getattr(SparseMatrix.of(self), meant)(other)

    return method
