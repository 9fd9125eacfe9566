"""From a graph to fused, vectorised machine code; and `lanes` and `blas`, for compiled samplers."""

import importlib
from typing import TYPE_CHECKING, Any

from ppl.native.kernel import Frame, Kernel

if TYPE_CHECKING:
    from ppl.native.jitted import blas, lanes

__all__ = ["Frame", "Kernel", "blas", "lanes"]


def __getattr__(name: str) -> Any:
    if name in ("blas", "lanes"):  # they load Numba, which is slow to import
        return importlib.import_module(f"ppl.native.jitted.{name}")
    raise AttributeError(f"module 'ppl.native' has no attribute {name!r}")
