"""The results file, and the figures that count: medians over runs whose answers were right."""

import json
import os
import platform
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from operator import itemgetter
from pathlib import Path
from statistics import median

from benchmarks.job import Record

PACKAGES = "pluggable-ppl numpy numba pymc nutpie numpyro jax cmdstanpy emcee"

# Figures derived from a record; for these, and only these, more is better.
RATES = {
    "ess_per_second": lambda r: r["ess"] / r["seconds"],
    "ess_per_total_second": lambda r: r["ess"] / r["to_trace"],
    "ess_per_1000_gradients": lambda r: 1000 * r["ess"] / r["gradients"],
}


@dataclass(frozen=True)
class Figure:
    engine: str
    method: str
    value: float
    passed: int
    runs: int

    @property
    def label(self) -> str:
        return f"{self.engine} {self.method}".strip()


def rows(
    records: Iterable[Record], task: str, model: str, engine: str, method: str | None = None
) -> list[Record]:
    return [
        r
        for r in records
        if (r["task"], r["model"], r["engine"]) == (task, model, engine)
        and method in (None, r["method"])
    ]


def best(records: list[Record], measure: str) -> Figure | None:
    """The configuration with the best median among its runs that passed their check."""
    figures = []
    for engine, method in dict.fromkeys((r["engine"], r["method"]) for r in records):
        runs = [r for r in records if (r["engine"], r["method"]) == (engine, method)]
        if values := [
            RATES[measure](r) if measure in RATES else r[measure] for r in runs if r["ok"]
        ]:
            figures.append(Figure(engine, method, median(values), len(values), len(runs)))
    return (max if measure in RATES else min)(figures, key=lambda f: f.value, default=None)


def read(path: Path | None) -> list[Record]:
    return json.loads(path.read_text())["records"] if path and path.exists() else []


def merge(old: list[Record], new: list[Record]) -> list[Record]:
    """A job's new records replace all of its old ones."""
    key = itemgetter("task", "model", "engine")
    fresh = set(map(key, new))
    return [record for record in old if key(record) not in fresh] + new


def write(path: Path, records: list[Record]) -> None:
    path.write_text(json.dumps({"machine": _machine(), "records": records}, indent=1))


def _machine() -> dict[str, object]:
    names = [
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line
    ]
    installed = {package.name: package.version for package in metadata.distributions()}
    return {
        "cpu": names[0].partition(": ")[2] if names else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "versions": {name: installed.get(name) for name in PACKAGES.split()},
    }
