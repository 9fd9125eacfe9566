"""State of the whole process, safe to reach from many threads at once."""

import functools
import gc
import importlib
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, _GeneratorContextManager, contextmanager
from typing import Any


def once[T](make: Callable[[], T]) -> Callable[[], T]:
    """A value made on first use. Threads may race to make it, but all get the one that is kept.

    `functools.cache` would hand each its own, and drop all but one while they are in use.
    """
    kept: list[T] = []

    @functools.wraps(make)
    def get() -> T:
        if not kept:
            kept.append(make())
        return kept[0]

    return get


def loaded(module: str) -> Any:
    """A module if anything has imported it, or else None. It waits for an import under way."""
    return importlib.import_module(module) if sys.modules.get(module) else None


def on_threads[T, U](function: Callable[[T], U], items: Iterable[T], cores: int) -> list[U]:
    """The function's result for each item. An error or Ctrl-C drops the items not yet begun."""
    items = list(items)
    if cores == 1 or len(items) < 2:
        return [function(item) for item in items]
    # One task a thread, not one an item: Ctrl-C is not safe in the middle of queueing a task.
    waiting = deque(enumerate(items))
    results: dict[int, U] = {}

    def work() -> None:
        try:
            while True:
                try:
                    i, item = waiting.popleft()
                except IndexError:
                    return
                results[i] = function(item)
        finally:
            waiting.clear()

    with ThreadPoolExecutor(cores) as pool:
        try:
            for task in [pool.submit(work) for _ in range(cores)]:
                while not wait([task], timeout=0.1).done:
                    pass  # once polars is imported, Ctrl-C does not wake a wait with no timeout
                task.result()
        finally:
            waiting.clear()
    return [results[i] for i in range(len(items))]


def _shared(setting: Callable[[], Any]) -> Callable[[], "_GeneratorContextManager[None]"]:
    """A setting that the first thread to enter makes, and the last to leave undoes."""
    lock, undo, inside = threading.RLock(), ExitStack(), 0

    @contextmanager
    @functools.wraps(setting)
    def enter() -> Iterator[None]:
        nonlocal inside
        with lock:
            if not inside:
                undo.enter_context(setting())
            inside += 1
        try:
            yield
        finally:
            with lock:
                inside -= 1
                if not inside:
                    undo.close()

    return enter


@once
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (so that its BLAS is loaded, and found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@_shared
def one_blas_thread() -> Any:
    """BLAS's threads wait long for each other on busy cores, and their number changes results."""
    return _blas().limit(limits=1)


@_shared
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


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C until the end of some work that cannot be left half done."""
    handler, caught = signal.getsignal(signal.SIGINT), list[Any]()
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *details: caught.append(details))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if caught:
            handler(*caught[0])
