"""The model language, and the functions that a model compiles to."""

from ppl.dsl.bare import density
from ppl.dsl.models import Model
from ppl.dsl.tracing import model
from ppl.dsl.verbs import constant, deterministic, dim, factor, index, observe, prior
from ppl.statements import Observed, Term, Unknown
from ppl.target.target import Target

__all__ = [
    "Model",
    "Observed",
    "Target",
    "Term",
    "Unknown",
    "constant",
    "density",
    "deterministic",
    "dim",
    "factor",
    "index",
    "model",
    "observe",
    "prior",
]
