"""Run each chain as one task on an executor, such as a Dask cluster's."""

import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Executor, wait
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ppl.errors import ModelError
from ppl.run.job import Job
from ppl.run.records import Result, joined
from ppl.run.registry import registry
from ppl.run.threads import Chains
from ppl.trace.snapshots import Snapshot

_pickling = threading.Lock()  # cloudpickle's list of modules is global


def run_on(
    executor: Executor, job: Job, resume: Sequence[Snapshot], watch: Callable[[int], None]
) -> Result:
    """The same result as threads give. The first task to fail raises its own error here."""
    if not callable(getattr(executor, "submit", None)) or hasattr(executor, "get_executor"):
        raise ModelError(
            "executor= takes a concurrent.futures.Executor. For Dask, pass client.get_executor()."
        )
    payload = _pickled(job)
    futures = [executor.submit(_chain, payload, i, resume[i : i + 1]) for i in range(job.chains)]
    try:
        while True:
            done, waiting = wait(futures, timeout=0.1, return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()
            if not waiting:
                return joined([future.result() for future in futures])
            watch(len(done) * job.length)
    finally:
        for future in futures:
            future.cancel()


def _pickled(job: Job) -> bytes:
    """The job, and the steps that no worker has installed. The user's own modules go by value."""
    known = registry()
    steps = {k: e for k, e in known.entries["step"].items() if e.package not in known.installed}
    entries = [e for kind in known.entries.values() for e in kind.values()]
    plugins = [e.function.__module__ for e in entries if e.package in known.installed]
    theirs = {"ppl", *sys.stdlib_module_names, *(name.partition(".")[0] for name in plugins)}
    own = {name: m for name, m in sys.modules.copy().items() if _is_own(name, m, theirs)}
    try:
        return _by_value((job, steps), list(own.values()))
    except (TypeError, pickle.PicklingError):  # such as a lock: workers must import that helper
        names = {
            job.model.function.__module__,
            *(e.package for e in (job.sampler, *steps.values())),
        }
        return _by_value((job, steps), [own[name] for name in names & own.keys()])


def _is_own(name: str, module: Any, theirs: set[str]) -> bool:
    """Whether a module is the user's source, and not part of an installed package."""
    file = getattr(module, "__dict__", {}).get("__file__") or ""
    if not file.endswith(".py") or "-packages" in file or name.partition(".")[0] in theirs:
        return False
    folders = Path(file).parents[: name.count(".") + 2]
    return module.__name__ == name and not any(any(x.glob("*.dist-info")) for x in folders)


def _by_value(item: Any, modules: list[Any]) -> bytes:
    import cloudpickle

    with _pickling, ExitStack() as stack:
        listed = cloudpickle.list_registry_pickle_by_value()
        for module in (module for module in modules if module.__name__ not in listed):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        return bytes(cloudpickle.dumps(item))


def _chain(payload: bytes, index: int, resume: Sequence[Snapshot]) -> Result:
    job, steps = pickle.loads(payload)
    registry().entries["step"].update(steps)
    chains = Chains(job, [index], resume)
    chains.run(1, lambda done: None)
    return chains.finished()
