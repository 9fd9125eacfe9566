"""Choose how far to centre each element of a location-scale prior.

With e the standardised value, g the posterior's slope in e and p the prior's, an element with
weight c adds (g - p - c g) / s to the slope in its location, and e (g - p) - c (e g + 1) to that
in its log scale. The weight that makes these vary least, each in units of its own posterior
spread, couples the element least to its parents. It is a least-squares fit, and has no units.
"""

import math

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.nuts.lanes import compact
from ppl_samplers.nuts.state import NATURAL_SIZE, SCALE_RANGE


@ppl.jit(inner=True)
def recentre(
    target: ppl.Target,
    state: Array,
    centring: Array,
    slots: Array,
    x: Array,
    draws: Array,
    gradients: Array,
) -> None:
    """Set `centring`, and carry x, the draws and their gradients over to it."""
    compact()
    count, size = len(draws), slots.size
    sites, sums = np.empty((count, 4 * size)), np.zeros((8, size))
    for t in range(count):
        site = sites[t]
        target.sites(draws[t], site)
        for j in range(size):
            e, prior, log_scale = site[j], site[size + j], site[3 * size + j]
            g = gradients[t, slots[j]] * math.exp(
                centring[1, j] + centring[0, j] * (log_scale - centring[1, j])
            )
            shift, spread = (
                site[2 * size + j] - sites[0, 2 * size + j],
                log_scale - sites[0, 3 * size + j],
            )
            sums[0, j] += shift
            sums[1, j] += shift * shift
            sums[2, j] += spread
            sums[3, j] += spread * spread
            sums[4, j] += g * (g - prior)
            sums[5, j] += g * g
            sums[6, j] += (e * g + 1) * e * (g - prior)
            sums[7, j] += (e * g + 1) ** 2

    natural = np.empty((count + 1, int(state[NATURAL_SIZE])))
    for t in range(count + 1):
        target.constrain(draws[t] if t < count else x, natural[t])
    state[SCALE_RANGE] = 0
    for j in range(size):
        typical = sites[0, 3 * size + j] + sums[2, j] / count
        location = (sums[1, j] - sums[0, j] ** 2 / count) * math.exp(-2 * typical)
        scale = sums[3, j] - sums[2, j] ** 2 / count
        weight = (location * sums[4, j] + scale * sums[6, j]) / (
            location * sums[5, j] + scale * sums[7, j]
        )
        if math.isfinite(weight + typical):
            # A scale that ranges widely has a neck that warm-up may not have seen, and there any
            # centring makes a funnel. So lean towards 0 by an amount that grows with that range.
            spread = math.sqrt(max(scale, 0.0) / count)
            lean, state[SCALE_RANGE] = min(0.4 * spread, 0.5), max(state[SCALE_RANGE], spread)
            centring[0, j] = min(max((weight - lean) / (1 - lean), 0.0), 1.0)
            centring[1, j] = typical
    moved = np.empty(x.size)
    for t in range(count + 1):
        point = draws[t] if t < count else x
        target.unconstrain(natural[t], moved)
        for slot in slots:
            if math.isfinite(moved[slot]):
                point[slot] = moved[slot]
        if t < count:
            target.logp_and_grad(point, gradients[t])
