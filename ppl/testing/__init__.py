"""Checks for samplers, steps and models. Each raises AssertionError with its evidence."""

from ppl.testing.calibration import calibrate
from ppl.testing.conformance import check_sampler, check_step
from ppl.testing.posteriors import Known, known_posteriors

__all__ = ["Known", "calibrate", "check_sampler", "check_step", "known_posteriors"]
