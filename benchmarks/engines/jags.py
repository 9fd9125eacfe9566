"""JAGS through its command line. Its time is the whole run, compiling included.

Its glm module is left out: on radon it costs more time than it gains in ESS.
"""

import subprocess
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks import peer_models
from benchmarks.data import Data
from benchmarks.engines import CHAINS, DRAWS, GIBBS_KEPT, GIBBS_TUNE, TIMEOUT, Fit

SOURCES = Path(peer_models.__file__).parent / "jags"


def prepare(name: str, data: Data) -> str:
    lines = [f"{key} <- c({','.join(map(str, value))})\n" for key, value in data.items()]
    Path("data.R").write_text("".join(lines))
    return name


def sample(name: str, method: str, seed: int) -> Fit:
    chains = range(1, CHAINS + 1)
    for chain in chains:
        state = f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {seed * CHAINS + chain}\n'
        Path(f"init{chain}.R").write_text(state)
    script = [
        f'model in "{SOURCES / name}.bug"',
        "data in data.R",
        f"compile, nchains({CHAINS})",
        *(f"parameters in init{chain}.R, chain({chain})" for chain in chains),
        "initialize",
        f"update {GIBBS_TUNE}",
        *(f"monitor {variable}" for variable in GIBBS_KEPT[name]),
        f"update {DRAWS}",
        "coda *",
        "exit\n",
    ]
    Path("run.jags").write_text("\n".join(script))
    start = perf_counter()
    try:
        subprocess.run(["jags", "run.jags"], capture_output=True, check=True, timeout=TIMEOUT)
    except subprocess.TimeoutExpired as error:
        raise TimeoutError from error
    seconds = perf_counter() - start

    owners = np.array([row.split()[0].partition("[")[0] for row in _lines("CODAindex.txt")])
    values = np.array([np.loadtxt(f"CODAchain{chain}.txt", usecols=1) for chain in chains])
    values = values.reshape(CHAINS, len(owners), DRAWS).swapaxes(1, 2)
    return Fit({key: values[..., owners == key].squeeze() for key in GIBBS_KEPT[name]}, seconds)


def _lines(path: str) -> list[str]:
    return Path(path).read_text().splitlines()
