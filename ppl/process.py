"""Settings of the whole process that ppl changes for a moment."""

import functools
import gc
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (so that its BLAS is loaded, and found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Chains fill the cores already, and a BLAS result can depend on its number of threads."""
    return _blas().limit(limits=1, user_api="blas")  # type: ignore[no-any-return]


@contextmanager
def no_collection() -> Iterator[None]:
    """Compiling makes many objects, and looking for cycles takes up to a third of its time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
