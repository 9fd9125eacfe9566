"""What can go wrong."""


class ModelError(ValueError):
    """The model, its data or an argument is wrong. The message names the place and the fix."""


class SamplingError(RuntimeError):
    """A sampler or an optimiser cannot give a trustworthy answer for this model."""


class ConvergenceWarning(UserWarning):
    """The run finished, but its draws may not represent the posterior."""
