"""The passes that each kind of target goes through."""

from ppl.target.collapsing import collapsed
from ppl.target.gaussian import gaussian_coordinates
from ppl.target.posterior import Pass
from ppl.target.transforms import rounded, unconstrained

type Passes = tuple[Pass, ...]

NATURAL: Passes = (rounded,)
UNCONSTRAINED: Passes = (rounded, unconstrained)
AUTOMATIC: Passes = (collapsed, gaussian_coordinates)
