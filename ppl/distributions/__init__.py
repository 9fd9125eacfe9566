"""Distributions and their supports, written as graph expressions."""

from ppl.distributions.base import Distribution
from ppl.distributions.discrete import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    Categorical,
    DiscreteUniform,
    NegativeBinomial,
    OrderedLogistic,
    Poisson,
)
from ppl.distributions.positive import (
    Beta,
    Exponential,
    Gamma,
    HalfCauchy,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    LogNormal,
    Uniform,
    Weibull,
)
from ppl.distributions.real import Cauchy, Flat, Laplace, Logistic, Normal, StudentT
from ppl.distributions.supports import Support

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "Logistic",
    "NegativeBinomial",
    "Normal",
    "OrderedLogistic",
    "Poisson",
    "StudentT",
    "Support",
    "Uniform",
    "Weibull",
]
