"""Counts of a disease in neighbouring areas, smoothed by an ICAR field, on a simulated map."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse

import ppl

SIDE = 30


def simulate(rng):
    """A square map with one hot spot. An area expects about five cases."""
    line = sparse.diags_array([np.ones(SIDE - 1)] * 2, offsets=[1, -1])
    north, east = np.indices((SIDE, SIDE)).reshape(2, -1) / SIDE
    risk = np.exp(0.6 * (east - 0.5) + np.exp(-30 * ((north - 0.7) ** 2 + (east - 0.3) ** 2)))
    expected = rng.gamma(5, 1, SIDE**2)
    return sparse.kronsum(line, line), expected, rng.poisson(expected * risk), risk


@ppl.model
def disease_map(adjacency, expected, cases=None):
    level = ppl.prior("level", ppl.Normal(0, 1))
    spread = ppl.prior("spread", ppl.HalfNormal(1))
    field = ppl.prior("field", ppl.ICAR(adjacency, spread))
    risk = ppl.deterministic("risk", np.exp(level + field))
    ppl.observe("cases", ppl.Poisson(expected * risk), cases)


def main():
    adjacency, expected, cases, truth = simulate(np.random.default_rng(1))
    trace = ppl.sample(disease_map(adjacency, expected, cases), seed=1)
    print(trace.attrs["plan"])
    print(az.summary(trace, var_names=["level", "spread"]))
    maps = {
        "cases / expected": cases / expected,
        "posterior mean": trace.posterior["risk"].mean(("chain", "draw")).values,
        "true risk": truth,
    }
    figure, axes = plt.subplots(1, 3, figsize=(10, 3.2), layout="constrained")
    for ax, (title, values) in zip(axes, maps.items(), strict=True):
        image = ax.imshow(values.reshape(SIDE, SIDE), vmin=0.5, vmax=2.5, origin="lower")
        ax.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=axes, label="relative risk", extend="both")
    figure.savefig("disease_map.png")


if __name__ == "__main__":
    main()
