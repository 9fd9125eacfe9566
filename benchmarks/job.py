"""The unit of work: one engine on one model, in a process of its own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

type Record = dict[str, Any]

WARM_UP = "chains.warm_up"  # the one task that records nothing


@dataclass(frozen=True)
class Job:
    engine: str
    model: str
    tasks: tuple[str, ...]  # "module.function" under benchmarks.tasks, run in this order
    methods: tuple[str, ...] = ("",)  # the engine's configurations; they share one compile
    one_core: bool = False
    first_seed: int = 1  # for tasks that take one seed a process
    seeds: int = 1
    folder: Path = Path()
    launched: float = 0.0  # time.time() just before the process was started
