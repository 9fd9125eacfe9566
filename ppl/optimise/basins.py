"""Places with mass around them."""

from dataclasses import dataclass

import numpy as np

from ppl.graph import Array

SLACK = 3  # of log density for each slot: warm-up makes that up safely, where a climb may not
HOPELESS = 1e10  # a start so far below another is as good as invalid
NEGLIGIBLE = 10  # of log mass: a basin so far down would not get one of a run's draws


def reach(dim: int) -> float:
    """How far below a top a chain may start. With many slots, SLACK lets a whole scale collapse."""
    return min(SLACK * dim, 300 + dim / 4)


@dataclass(frozen=True)
class Basin:
    """A place `x` with mass around it. It is a `peak` unless its climb never reached a useful top.

    `widths` has each slot's standard deviation given the others. `log_mass` comes from those, so it
    is rough, and is only for comparing basins. `entry` is a point that is safe to start from.
    """

    x: Array
    logp: float
    widths: Array
    log_mass: float
    peak: bool
    entry: Array

    def distance(self, x: Array) -> float:
        """How far x is from here, in widths."""
        return float(np.sqrt(np.nansum(((x - self.x) / self.widths) ** 2)))

    def lies_far_below(self, other: "Basin") -> bool:
        """With many slots a mass is rough, but a basin that is lower too can be ruled out sooner.

        That does not hold for a climb that may have stopped short.
        """
        margin = NEGLIGIBLE + np.sqrt(self.x.size) / 2
        return bool(self.log_mass < other.log_mass - margin and self.logp < other.logp - margin)


def heavy(basins: list[Basin]) -> list[Basin]:
    """Those that are not negligible beside the heaviest, given the error of their masses."""
    ranked = sorted(basins, key=lambda basin: -basin.log_mass)
    return [b for b in ranked if b.log_mass >= ranked[0].log_mass - NEGLIGIBLE - b.x.size / 2]
