"""Each model's data, as the keyword arguments that every engine's version of it takes.

`folder` holds `posteriordb/<name>.json` and `data/SN_m_tot_V2.0.csv`. Indices come out 0-based.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

type Data = dict[str, Any]


def read_posterior(name: str, folder: Path) -> dict[str, Any]:
    return json.loads((folder / "posteriordb" / f"{name}.json").read_text())


def _kidiq(d: Data) -> Data:
    school, iq = d["mom_hs"], d["mom_iq"]
    return {"X": np.column_stack([np.ones(len(iq)), school, iq, school * iq]), "y": d["kid_score"]}


def _ar5(d: Data) -> Data:
    y = d["y"]
    return {"X": np.column_stack([y[4 - k : -1 - k] for k in range(5)]), "y": y[5:]}


def _wells(d: Data) -> Data:
    columns = [d["dist"] / 100, d["arsenic"], d["educ"] / 4]
    return {"X": np.column_stack(columns), "y": d["switched"]}


def _radon(d: Data) -> Data:
    return {"county": d["county_idx"] - 1, "storey": d["floor_measure"], "y": d["log_radon"]}


POSTERIORDB: dict[str, Callable[[Data], Data]] = {
    "eight_schools": lambda d: {"y": d["y"].astype(float), "sigma": d["sigma"].astype(float)},
    "kidiq": _kidiq,
    "diamonds": lambda d: {"X": d["X"][:, 1:] - d["X"][:, 1:].mean(axis=0), "y": d["Y"]},
    "ar5": _ar5,
    "wells": _wells,
    "radon": _radon,
    "irt": lambda d: {"y": d["y"]},
    "mixture": lambda d: {"y": d["y"]},
    "garch": lambda d: {"y": d["y"], "sigma1": float(d["sigma1"])},
    "gp": lambda d: {"x": d["x"].astype(float), "y": d["y"]},
    "hmm": lambda d: {"y": d["y"]},
}


def model_of(name: str) -> str:
    """The model that a benchmark uses: `gp500` is `gp` on other data."""
    return "gp" if name == "gp500" else name


def load(name: str, folder: Path) -> Data:
    rng = np.random.default_rng(0)
    if name == "tiny":
        X = rng.normal(size=(30, 2))
        return {"X": X, "group": np.arange(30) % 3, "y": X[:, 0] + rng.normal(size=30)}
    if name == "gp500":
        x = np.linspace(-5, 5, 500)
        return {"x": x, "y": 2 * np.sin(x / 2) + rng.normal(size=500)}
    if name == "sunspots":
        path = folder / "data" / "SN_m_tot_V2.0.csv"
        return {"y": np.loadtxt(path, delimiter=";", usecols=3) + 1}
    source = name.removesuffix("_gibbs")
    raw = read_posterior(source, folder)["data"]
    return POSTERIORDB[source]({key: np.asarray(value) for key, value in raw.items()})
