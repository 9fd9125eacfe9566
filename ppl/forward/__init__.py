"""Running a model forwards: draws of its outcomes, and their pointwise densities."""

from ppl.forward.prior import sample_prior

__all__ = ["sample_prior"]
