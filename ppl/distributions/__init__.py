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
    Poisson,
)
from ppl.distributions.interval import Beta, Uniform, VonMises
from ppl.distributions.markov import MarkovChain
from ppl.distributions.matrices import InverseWishart, LKJCholesky, LKJCorr, Wishart
from ppl.distributions.mixtures import Mixture, PointMass, ZeroInflated
from ppl.distributions.multivariate import (
    Dirichlet,
    DirichletMultinomial,
    Multinomial,
    MvNormal,
    MvStudentT,
)
from ppl.distributions.ordinal import OrderedLogistic, OrderedProbit
from ppl.distributions.positive import (
    Exponential,
    Gamma,
    HalfCauchy,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    InverseGaussian,
    LogNormal,
    Weibull,
)
from ppl.distributions.real import Cauchy, Flat, Laplace, Logistic, Normal, StudentT
from ppl.distributions.series import AR, RandomWalk
from ppl.distributions.skewed import AsymmetricLaplace, ExGaussian, GenExtreme, Gumbel, SkewNormal
from ppl.distributions.spatial import ICAR, ZeroSumNormal
from ppl.distributions.supports import Support

__all__ = [
    "AR",
    "ICAR",
    "AsymmetricLaplace",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Dirichlet",
    "DirichletMultinomial",
    "DiscreteUniform",
    "Distribution",
    "ExGaussian",
    "Exponential",
    "Flat",
    "Gamma",
    "GenExtreme",
    "Gumbel",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "InverseGaussian",
    "InverseWishart",
    "LKJCholesky",
    "LKJCorr",
    "Laplace",
    "LogNormal",
    "Logistic",
    "MarkovChain",
    "Mixture",
    "Multinomial",
    "MvNormal",
    "MvStudentT",
    "NegativeBinomial",
    "Normal",
    "OrderedLogistic",
    "OrderedProbit",
    "PointMass",
    "Poisson",
    "RandomWalk",
    "SkewNormal",
    "StudentT",
    "Support",
    "Truncated",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "ZeroInflated",
    "ZeroSumNormal",
]
