"""Running a model forwards: draws of its outcomes, and their pointwise densities."""

from ppl.forward.posterior import log_likelihood, predict
from ppl.forward.prior import prior_points, sample_prior

__all__ = ["log_likelihood", "predict", "prior_points", "sample_prior"]
