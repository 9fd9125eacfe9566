"""Build an envelope on the unconstrained scale: a mixture of Student's t, fitted to the density.

It starts with one component for each mode. Each round refits the components to weighted draws
(Cappé et al., Statistics and Computing, 2008), and adds one where the fit is worst.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers import independent
from ppl_samplers.importance import log_t
from ppl_samplers.rejection.envelope import Prober, Worst, prober

MOST_UNKNOWNS = 10
ROUNDS = 10
HOPELESS = 1e-6  # an efficiency at which the fault found on another scale is the better report
MARGIN = 0.03  # added to the log of the least bound found
DEFENSIVE = 0.1  # the weight of one more component, whose heavy tails catch the rest
TAILS = ((8.0, 4.0), (4.0, 1.0), (1.5, 0.5))  # degrees of freedom of the others, and of that one


@dataclass(frozen=True)
class Mixture:
    """Components that lie like `centres[k] + scales[k] @ t`, and a defensive one around them."""

    weights: Array
    centres: Array
    scales: Array
    tails: int = 0

    def _defensive(self) -> tuple[Array, Array]:
        centre = self.weights @ self.centres
        variances = (self.centres - centre) ** 2 + (self.scales**2).sum(2)
        return centre, np.sqrt(self.weights @ variances)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Rows of draws."""
        (df, wide_df), dim = TAILS[self.tails], self.centres.shape[1]
        centre, spread = self._defensive()
        shares = [*(1 - DEFENSIVE) * self.weights, DEFENSIVE]
        which = rng.choice(len(shares), count, p=shares)
        points = rng.normal(size=(count, dim)) / np.sqrt(rng.chisquare(df, (count, 1)) / df)
        for k, scale in enumerate(self.scales):
            points[which == k] = self.centres[k] + points[which == k] @ scale.T
        wide = which == len(self.weights)
        points[wide] = centre + spread * rng.standard_t(wide_df, (wide.sum(), dim))
        return points

    def _parts(self, points: Array) -> tuple[Array, Array]:
        """Each component's squared distance and weighted log density; the defensive one is last."""
        (df, wide_df), dim = TAILS[self.tails], points.shape[1]
        centre, spread = self._defensive()
        squares = ((np.linalg.inv(self.scales) @ (points.T - self.centres[..., None])) ** 2).sum(1)
        heights = np.log((1 - DEFENSIVE) * self.weights) - np.linalg.slogdet(self.scales)[1]
        wide = log_t(((points - centre) / spread).T ** 2, wide_df, 1).sum(0) - np.log(spread).sum()
        fitted = log_t(squares, df, dim) + heights[:, None]
        return squares, np.vstack([fitted, wide + np.log(DEFENSIVE)])

    def logp(self, points: Array) -> Array:
        """The log density at each row."""
        parts = self._parts(points)[1]
        return np.asarray(np.log(np.exp(parts - (top := parts.max(0))).sum(0)) + top)

    def refitted(self, points: Array, weights: Array) -> Self:
        """A step of EM towards weighted points. A component that few inform moves little."""
        squares, parts = self._parts(points)
        df, dim = TAILS[self.tails][0], points.shape[1]
        shares = np.exp(parts[:-1] - np.logaddexp.reduce(parts[:-1])) * weights + 1e-150
        centres, scales = self.centres.copy(), self.scales.copy()
        for k, share in enumerate(shares / shares.sum(1, keepdims=True)):
            trust = 0.7 / (1 + 5 * dim * (share @ share))
            pull = share * (df + dim) / (df + squares[k])  # far points pull less
            z = np.linalg.solve(self.scales[k], (points - centres[k]).T)
            shift = trust * z @ pull / pull.sum()
            z -= shift[:, None]
            centres[k] += scales[k] @ shift
            scales[k] @= np.linalg.cholesky(trust * (z * pull) @ z.T + (1 - trust) * np.eye(dim))
        mixed = self.weights + shares.sum(1) / shares.sum() + 0.01 / len(shares)
        return replace(self, weights=mixed / mixed.sum(), centres=centres, scales=scales)

    def patched(self, x: Array, log_density: float) -> Self:
        """With one more component, to reach this normalised log density at x."""
        squares, parts = self._parts(x[None])
        k = parts[:-1].argmax()
        scale = self.scales[k] * max(0.7, math.sqrt(squares[k, 0]) / 4)
        peak = log_t(np.zeros(()), TAILS[self.tails][0], len(x)) - np.linalg.slogdet(scale)[1]
        weight = np.clip(np.exp(log_density - peak), 0.01, 0.3)
        return replace(
            self,
            weights=np.append(self.weights * (1 - weight), weight),
            centres=np.vstack([self.centres, x]),
            scales=np.vstack([self.scales, scale[None]]),
        )


@dataclass(frozen=True)
class Fitted:
    """A mixture with its bound, and the points that have broken an earlier envelope."""

    prober: Prober
    mixture: Mixture
    log_bound: float
    log_evidence: float
    violations: Array
    compiled: None = None

    @property
    def target(self) -> ppl.Target:
        """The scale of the proposals."""
        return self.prober.target

    @property
    def efficiency(self) -> float:
        """The share of proposals that the pilot draws expect to be accepted."""
        return math.exp(self.log_evidence - self.log_bound)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Rows of proposals."""
        return self.mixture.draw(rng, count)

    def ratio(self, points: Array) -> Array:
        """Density / (bound * proposal) at each row. A target gives a NaN as -inf: undo that."""
        logp = self.target.logp(points)
        ratios = np.exp(logp - self.mixture.logp(points) - self.log_bound)
        return np.where(logp == -np.inf, np.nan, ratios)

    def covering(self, violation: Array) -> "Fitted":
        """Go on fitting, with this point among the probes from now on."""
        return _fit(self.prober, self.mixture, np.vstack([self.violations, violation]))


def envelope(run: ppl.Run) -> Fitted:
    """The best envelope found, on the first scale that gives a fair one."""
    found, errors = [], []
    for target in independent.scales(run.model, MOST_UNKNOWNS, "Rejection with no proposal"):
        try:
            search = prober(run, target)
            scales = np.array([mode.scale for mode in search.modes])
            masses = [mode.logp for mode in search.modes] + np.linalg.slogdet(scales)[1]
            weights = ppl.softmax(masses) + 0.02 / len(masses)
            centres = np.array([mode.x for mode in search.modes])
            found.append(_fit(search, Mixture(weights / weights.sum(), centres, scales), centres))
        except ppl.SamplingError as error:
            errors.append(error)
        if found and found[-1].efficiency > 0.05:
            break
    if errors and not any(fitted.efficiency > HOPELESS for fitted in found):
        raise errors[0]
    return min(found, key=lambda fitted: fitted.log_bound)


def _fit(search: Prober, mixture: Mixture, violations: Array) -> Fitted:
    best, target = None, search.target
    count = min(1024 * (1 + target.dim), 8 * search.batch)

    def log_ratio(points: Array) -> Array:
        return np.asarray(target.logp(points) - mixture.logp(points))

    probes = np.vstack([violations, search.probes(violations)])
    for round_ in range(ROUNDS):
        for _ in range(3):
            points = mixture.draw(search.rng, count)
            ratios = np.fmax(independent.in_batches(log_ratio, points, search.batch), -np.inf)
            if np.isfinite(ratios.max()):
                # A power above 1 leans towards the tails, which is where the bound is set.
                mixture = mixture.refitted(points, np.exp(1.5 * (ratios - ratios.max())))
        log_evidence = np.logaddexp.reduce(ratios) - math.log(count)
        worst: Worst = search.worst(log_ratio, np.vstack([probes, points]))
        probes = np.vstack([probes, worst.x])
        if worst.unbounded:
            if mixture.tails + 1 < len(TAILS):
                mixture = replace(mixture, tails=mixture.tails + 1)
            continue
        if best is None or worst.log_ratio + MARGIN < best.log_bound:
            best = Fitted(search, mixture, worst.log_ratio + MARGIN, log_evidence, violations)
        if best.efficiency > 0.6 - 0.1 * round_**0.7:
            break
        mixture = mixture.patched(worst.x, target.logp(worst.x) - log_evidence)
    if best is None:
        where = independent.place(target, worst.x)
        raise ppl.SamplingError(
            f"No envelope covers the posterior's tail towards {where}. It may be improper. "
            "Use priors with lighter tails, or the sampler 'nuts'."
        )
    # Other envelopes' worst places are good places to look for this one's.
    mixture = best.mixture
    worst = search.worst(log_ratio, np.vstack([probes, mixture.draw(search.rng, count)]))
    return replace(best, log_bound=max(best.log_bound, worst.log_ratio + MARGIN))
