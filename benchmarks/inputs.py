"""A case's data, Stan program and reference draws, from a checkout of stan-dev/posteriordb."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray as Array

type Data = dict[str, Any]  # as the Stan program takes it, so indices start at 1

PROGRAMS = Path(__file__).with_name("programs")
YEARLY = Path(__file__).resolve().parents[1] / "models" / "sunspots_yearly.csv"
NOT_IN_POSTERIORDB = ("", "tiny", "monthly", "yearly")


@dataclass(frozen=True)
class Inputs:
    """What an engine starts from. All of it is in memory before the clock starts."""

    data: Data
    json: str
    stan: str


@dataclass(frozen=True)
class Sources:
    posteriordb: Path | None = None
    sunspots: Path | None = None

    def inputs(self, source: str) -> Inputs:
        if source in NOT_IN_POSTERIORDB:
            text = json.dumps(self._own_data(source), default=np.ndarray.tolist)
            program = PROGRAMS / ("tiny.stan" if source == "tiny" else "sunspots.stan")
        else:
            about = json.loads(self.description(source).read_text())
            text = _unzip(self._path(f"data/data/{about['data_name']}.json.zip"))
            program = self._path(f"models/stan/{about['model_name']}.stan")
        data = {k: np.array(v) if isinstance(v, list) else v for k, v in json.loads(text).items()}
        return Inputs(data, text, program.read_text(encoding="utf-8"))

    def description(self, source: str) -> Path:
        return self._path(f"posteriors/{source}.json")

    def reference(self, source: str) -> dict[str, Array] | None:
        """posteriordb's draws of each element, as (chain, draw), if it has any."""
        if source in NOT_IN_POSTERIORDB:
            return None
        path = self._path(f"reference_posteriors/draws/draws/{source}.json.zip")
        if not path.exists():
            return None
        chains = json.loads(_unzip(path))
        return {element: np.array([chain[element] for chain in chains]) for element in chains[0]}

    def _path(self, name: str) -> Path:
        return self.posteriordb / "posterior_database" / name

    def _own_data(self, source: str) -> Data:
        if source == "tiny":
            rng = np.random.default_rng(0)
            X = rng.normal(size=(30, 2))
            return {"X": X, "group": np.arange(30) % 3, "y": X[:, 0] + rng.normal(size=30)}
        if source == "monthly":
            counts = np.loadtxt(self.sunspots, delimiter=";", usecols=3)
        else:
            counts = np.loadtxt(YEARLY, delimiter=",", usecols=1)
        return {"N": len(counts), "y": counts + 1}  # a Gamma variate is never zero


def wells_predictors(d: Data) -> Array:
    return np.column_stack([d["dist"] / 100, d["arsenic"], d["educ"] / 4])


def diamonds_predictors(d: Data) -> Array:
    return d["X"][:, 1:] - d["X"][:, 1:].mean(axis=0)


def _unzip(path: Path) -> str:
    with ZipFile(path) as archive:
        return archive.read(archive.namelist()[0]).decode()
