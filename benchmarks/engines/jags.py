"""JAGS through its command line.

Its glm module is left out: on radon it costs more time than it gains in ESS.
"""

import subprocess
from pathlib import Path

import numpy as np
from numpy.typing import NDArray as Array

from benchmarks.cases import Case
from benchmarks.engines import CHAINS, DRAWS, GIBBS_TUNE, Fit
from benchmarks.inputs import PROGRAMS, Inputs


def fit(case: Case, inputs: Inputs, seed: int) -> Fit:
    data = [f"{key} <- c({','.join(map(str, np.ravel(x)))})\n" for key, x in inputs.data.items()]
    Path("data.R").write_text("".join(data))
    chains = range(1, CHAINS + 1)
    for chain in chains:
        state = f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {seed * CHAINS + chain}\n'
        Path(f"init{chain}.R").write_text(state)
    script = [
        f'model in "{PROGRAMS / case.name}.bug"',
        "data in data.R",
        f"compile, nchains({CHAINS})",
        *(f"parameters in init{chain}.R, chain({chain})" for chain in chains),
        "initialize",
        f"update {GIBBS_TUNE}",
        *(f"monitor {variable}" for variable in case.variables),
        f"update {DRAWS}",
        "coda *",
        "exit\n",
    ]
    Path("run.jags").write_text("\n".join(script))
    subprocess.run(["jags", "run.jags"], stdin=subprocess.DEVNULL, check=True)

    def draws(name: str) -> Array:
        rows = Path("CODAindex.txt").read_text().splitlines()
        owned = [row.split()[0].partition("[")[0] == name for row in rows]
        values = np.array([np.loadtxt(f"CODAchain{chain}.txt", usecols=1) for chain in chains])
        return values.reshape(CHAINS, len(rows), DRAWS).swapaxes(1, 2)[..., owned].squeeze()

    return Fit(draws)
