"""From a model's statements to the function that a sampler works on, by passes."""

from ppl.target.centring import Centred
from ppl.target.gaussian import gaussian_coordinates
from ppl.target.pipeline import AUTOMATIC, NATURAL, UNCONSTRAINED
from ppl.target.posterior import Pass, Posterior
from ppl.target.stepwise import stepwise
from ppl.target.summing import Summed, joint_draw
from ppl.target.switches import switched_off
from ppl.target.target import Target
from ppl.target.transforms import rounded, unconstrained

__all__ = [
    "AUTOMATIC",
    "NATURAL",
    "UNCONSTRAINED",
    "Centred",
    "Pass",
    "Posterior",
    "Summed",
    "Target",
    "gaussian_coordinates",
    "joint_draw",
    "rounded",
    "stepwise",
    "switched_off",
    "unconstrained",
]
