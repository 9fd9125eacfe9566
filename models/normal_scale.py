"""The scale of a Normal sample, by Metropolis with a hand-written proposal from a poor start."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import ppl


@ppl.model
def normal_scale(y):
    sigma = ppl.prior("sigma", ppl.HalfFlat())
    ppl.observe("y", ppl.Normal(10, sigma), y)


def main():
    y = np.random.default_rng(1).normal(10, 3, 1000)
    trace = ppl.sample(
        normal_scale(y),
        "mh",
        proposal={"sigma": lambda sigma: ppl.Normal(sigma, 0.2)},
        init={"sigma": 0.5},
        draws=5000,
        keep_rejected=True,
        save_warmup=True,
        seed=1,
    )
    print(az.summary(trace, round_to=4))
    variance = stats.invgamma((len(y) - 1) / 2, scale=np.sum((y - 10) ** 2) / 2)
    print(f"Mean of sigma²: {np.mean(trace.posterior.sigma.values**2):.4f}")
    print(f"Exactly:        {variance.mean():.4f}")

    _, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    ppl.plots.proposals(trace, "sigma", draws=300, ax=axes[0])
    ppl.plots.acceptance(trace, "sigma", ax=axes[1])
    ppl.plots.histogram(trace, "sigma", lambda s: 2 * s * variance.pdf(s**2), bins=50, ax=axes[2])
    plt.savefig("normal_scale.png")


if __name__ == "__main__":
    main()
