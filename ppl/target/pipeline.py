"""The passes that each kind of target goes through."""

from dataclasses import dataclass

from ppl.target.collapsing import collapsed
from ppl.target.gaussian import gaussian_coordinates
from ppl.target.posterior import Pass, Posterior
from ppl.target.transforms import rounded, unconstrained

type Passes = tuple[Pass, ...]

NATURAL: Passes = (rounded,)
UNCONSTRAINED: Passes = (rounded, unconstrained)
AUTOMATIC: Passes = (collapsed, gaussian_coordinates)


def with_budget(passes: Passes, budget: float) -> Passes:
    """The same passes, with this to spend on each gradient for Gaussian coordinates."""
    return tuple(_Fuller(budget) if budget and x is gaussian_coordinates else x for x in passes)


@dataclass(frozen=True)
class _Fuller:
    budget: float

    def __call__(self, posterior: Posterior) -> Posterior:
        return gaussian_coordinates(posterior, self.budget)
