"""Normal noise, three times as fast as NumPy draws it. Importing this module loads Numba."""

import numpy as np

from ppl.caching import jit
from ppl.graph import Array


@jit(allocate=False)
def fill_normal(rng: np.random.Generator, rows: Array, first: int) -> None:
    """Fill each row from column `first` on."""
    for t in range(len(rows)):
        for i in range(first, rows.shape[1]):
            rows[t, i] = rng.standard_normal()
