"""Distributions and their supports, written as graph expressions."""

from ppl.distributions.base import Distribution
from ppl.distributions.bounded import Censored, Truncated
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
from ppl.distributions.mixtures import Mixture, ZeroInflated
from ppl.distributions.multivariate import Dirichlet, LKJCholesky, Multinomial, MvNormal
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
from ppl.distributions.series import AR, RandomWalk
from ppl.distributions.spatial import ICAR, ZeroSumNormal
from ppl.distributions.supports import Support

__all__ = [
    "AR",
    "ICAR",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Dirichlet",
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
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Mixture",
    "Multinomial",
    "MvNormal",
    "NegativeBinomial",
    "Normal",
    "OrderedLogistic",
    "Poisson",
    "RandomWalk",
    "StudentT",
    "Support",
    "Truncated",
    "Uniform",
    "Weibull",
    "ZeroInflated",
    "ZeroSumNormal",
]
