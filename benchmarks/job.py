"""The unit of work: one engine on one case with one seed."""

from dataclasses import dataclass
from typing import Any

from benchmarks.cases import BASELINE, OURS, Case
from benchmarks.inputs import Inputs, Sources

type Record = dict[str, Any]


@dataclass(frozen=True)
class Job:
    case: Case
    engine: str
    seed: int
    limit: float  # seconds
    sources: Sources

    @property
    def library(self) -> str:
        return OURS if self.engine == BASELINE else self.engine

    def inputs(self) -> Inputs:
        return self.sources.inputs(self.case.source)
