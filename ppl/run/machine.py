"""The cores and the memory that a run may use."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ppl.errors import ModelError, require_count

_ROOT = Path("/")


def as_cores(cores: int | None) -> int:
    """How many threads to use: by default, one for each core that this process may use."""
    if cores is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        cores = math.ceil(min([cores or 1, *_quotas()]))
    require_count("cores", cores, 1)
    return cores


@contextmanager
def own_cores(index: int, count: int) -> Iterator[None]:
    """Keep this thread, one of `count`, off the others' cores, where the system allows that.

    Linux can take longer than a small model's whole run to part threads that wake one another.
    """
    allowed = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_setaffinity") else []

    def keep_to(cores: list[int]) -> None:
        if 1 < count <= len(allowed):
            with suppress(OSError):
                os.sched_setaffinity(0, cores)

    keep_to(allowed[index::count])
    try:
        yield
    finally:
        keep_to(allowed)


def require_memory(size: int, subject: str, remedy: str) -> None:
    """Refuse a result of this many bytes if it would not fit in memory."""
    if size > 1 << 26 and size > 0.8 * (limit := _memory()):
        raise ModelError(
            f"{subject} would take {size / 1e9:,.1f} GB, and this process may use "
            f"{limit / 1e9:,.1f} GB. {remedy}."
        )


def _memory() -> float:
    total = np.inf
    if hasattr(os, "sysconf"):
        total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = _settings("memory", "memory.max", "memory.limit_in_bytes")
    return min([total, *(int(words[0]) for words in limits if words and words[0].isdigit())])


def _quotas() -> list[float]:
    """How many cores' time this process may have, as `docker --cpus` sets it."""
    limits = _settings("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [int(words[0]) / int(words[1]) for words in limits if words and words[0].isdigit()]


def _settings(controller: str, *files: str) -> Iterator[list[str]]:
    """The words in some files of each Linux control group that holds this process, in v1 or v2.

    systemd and Slurm limit a group above the process's own. A container sees only its own part.
    """
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            path = Path(group.lstrip("/"))
            for folder in (path, *path.parents):
                place = _ROOT / "sys/fs/cgroup" / controllers / folder
                yield " ".join(_text(place / file) for file in files).split()


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
