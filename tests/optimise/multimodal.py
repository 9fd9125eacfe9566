"""Twenty posteriors with two to five modes of unequal weight and width, known in closed form.

Each is a prior times a mixture of densities conjugate to it. `python -m optimise.multimodal 20`, in
the tests' folder, runs all of them on 20 seeds; a second argument names the sampler.
"""

import functools
import sys
import warnings
from dataclasses import dataclass

import numpy as np
from scipy import special, stats
from scipy.spatial import distance

import ppl


@dataclass
class Case:
    model: ppl.Model
    weights: np.ndarray
    log_evidence: float
    log_parts: list  # the log density of each component of the posterior

    def shares(self, x):
        """Each draw's probability of belonging to each mode. Its posterior mean is the weight."""
        x = x.reshape(-1, x.shape[-1])
        parts = np.column_stack([log_part(x) for log_part in self.log_parts])
        return special.softmax(np.log(self.weights) + parts, 1)

    def error(self, trace):
        return abs(self.shares(trace.posterior.x.values).mean(0) - self.weights).max()


def case(prior, dim, likelihoods, log_evidences, log_parts, weights):
    """Scale each of the likelihoods so that its mode gets its weight, and the evidence is e^-3."""
    weights = np.array(weights) / np.sum(weights)
    offsets = np.log(weights) - log_evidences - 3

    def modes():
        x = ppl.prior("x", prior, shape=dim)
        parts = [
            law.logp(x).sum() + offset for law, offset in zip(likelihoods, offsets, strict=True)
        ]
        ppl.factor("modes", functools.reduce(np.logaddexp, parts), prior=False)

    return Case(ppl.model(modes)(), weights, -3.0, log_parts)


def gaussians(dim, weights, widths, spread, tilted=False):
    """Separate centres drawn from the prior, Normal(0, spread)."""
    rng, eye = np.random.default_rng([dim, len(weights), spread]), np.eye(dim)
    centres = np.zeros((len(weights), dim))
    while distance.pdist(centres).min() < 4 * max(widths):
        centres = rng.normal(0, spread, centres.shape)
    roots = [w * (eye + tilted * rng.normal(size=(dim, dim)) * 0.7 / dim**0.5) for w in widths]
    laws, evidences, parts = [], [], []
    for centre, root in zip(centres, roots, strict=True):
        cov = root @ root.T
        laws.append(ppl.MvNormal(centre, cov=cov) if tilted else ppl.Normal(centre, root[0, 0]))
        evidences.append(
            stats.multivariate_normal(centre, cov + spread**2 * eye).logpdf(0 * centre)
        )
        gain = spread**2 * np.linalg.inv(cov + spread**2 * eye)
        parts.append(stats.multivariate_normal(gain @ centre, gain @ cov).logpdf)
    return case(ppl.Normal(0, spread), dim, laws, evidences, parts, weights)


def gammas(dim, weights, shapes):
    """Skewed modes of positive unknowns, whose means are spread over two decades."""
    means = 10 ** np.random.default_rng(dim).uniform(-0.7, 1.3, (len(weights), dim))
    pairs = [(a, a / mean) for a, mean in zip(shapes, means, strict=True)]
    laws = [ppl.Gamma(a, rate=rate) for a, rate in pairs]
    evidences = [np.sum(np.log(0.1) + a * np.log(rate / (rate + 0.1))) for a, rate in pairs]
    parts = [_summed(stats.gamma(a, scale=1 / (rate + 0.1))) for a, rate in pairs]
    return case(ppl.Exponential(rate=0.1), dim, laws, evidences, parts, weights)


def betas(dim, weights, concentrations):
    """Modes in the unit cube."""
    means = np.random.default_rng(dim).uniform(0.05, 0.95, (len(weights), dim))
    pairs = [(c * mean, c * (1 - mean)) for c, mean in zip(concentrations, means, strict=True)]
    laws, parts = [ppl.Beta(*ab) for ab in pairs], [_summed(stats.beta(*ab)) for ab in pairs]
    return case(ppl.Uniform(0, 1), dim, laws, np.zeros(len(pairs)), parts, weights)


def _summed(law):
    return lambda x: law.logpdf(x).sum(1)


CASES = {
    "1d_2": lambda: gaussians(1, [7, 3], [0.1, 0.5], 10),
    "1d_3_needle": lambda: gaussians(1, [5, 3, 2], [0.02, 1, 0.3], 20),
    "1d_5": lambda: gaussians(1, [1, 2, 3, 4, 5], [0.5, 0.1, 1, 0.2, 0.3], 50),
    "2d_2_light": lambda: gaussians(2, [19, 1], [0.5, 0.2], 10),
    "2d_4_tilted": lambda: gaussians(2, [4, 3, 2, 1], [0.2, 0.4, 0.8, 0.1], 10, tilted=True),
    "2d_5_close": lambda: gaussians(2, [1, 3, 2, 5, 2], [0.3, 0.5, 0.2, 0.4, 0.6], 3),
    "3d_3": lambda: gaussians(3, [6, 3, 1], [0.2, 1, 0.5], 8),
    "5d_2_tilted": lambda: gaussians(5, [2, 8], [1, 0.4], 5, tilted=True),
    "5d_5": lambda: gaussians(5, [5, 1, 3, 2, 4], [0.3, 0.5, 0.7, 0.4, 0.6], 5),
    "10d_2": lambda: gaussians(10, [3, 1], [0.5, 1], 4),
    "10d_4_tilted": lambda: gaussians(10, [1, 2, 3, 4], [0.5, 0.6, 0.7, 0.5], 3, tilted=True),
    "20d_2": lambda: gaussians(20, [1, 2], [1, 0.7], 3),
    "20d_3": lambda: gaussians(20, [5, 3, 2], [0.5, 0.6, 0.7], 2),
    "20d_5": lambda: gaussians(20, [1, 2, 3, 2, 1], [0.5, 0.55, 0.6, 0.45, 0.5], 3),
    "positive_1d_3": lambda: gammas(1, [2, 5, 3], [30, 200, 10]),
    "positive_4d_2": lambda: gammas(4, [1, 3], [5, 30]),
    "positive_8d_4": lambda: gammas(8, [4, 1, 2, 3], [10, 20, 15, 30]),
    "unit_1d_2": lambda: betas(1, [1, 4], [100, 3000]),
    "unit_3d_5": lambda: betas(3, [1, 2, 3, 4, 5], [100, 400, 200, 80, 300]),
    "unit_12d_3": lambda: betas(12, [5, 2, 3], [60, 40, 90]),
}

if __name__ == "__main__":
    for name, make in CASES.items():
        found, errors, warned = make(), [], []
        for seed in range(int(sys.argv[1])):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                trace = ppl.sample(found.model, *sys.argv[2:], seed=seed, progress=False)
            errors.append(found.error(trace))
            warned.append(bool(caught))
        wrong = np.array(errors) > 0.05
        print(
            f"{name:16} largest error in a weight {max(errors):.3f}; wrong {wrong.sum()}, of which "
            f"silently {(wrong & ~np.array(warned)).sum()}; warned {sum(warned)}"
        )
