"""The size of a closed population whose animals differ in how easily they are caught.

This is model Mh, with the data padded by animals that may not exist (Royle, Dorazio and Link
2007). The catches are simulated from a population of 150.
"""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

import ppl

NIGHTS = 8


@ppl.model
def capture_recapture(catches):
    share = ppl.prior("share", ppl.Uniform(0, 1))
    exists = ppl.prior("exists", ppl.Bernoulli(share), shape=len(catches))
    mean, sd = ppl.prior("mean", ppl.Normal(0, 1.5)), ppl.prior("sd", ppl.HalfNormal(1))
    boldness = ppl.prior("boldness", ppl.Normal(mean, sd), shape=len(catches))
    ppl.observe("catches", ppl.Binomial(NIGHTS, exists * expit(boldness)), catches)
    ppl.deterministic("population", exists.sum())


def main():
    rng = np.random.default_rng(1)
    catches = rng.binomial(NIGHTS, expit(rng.normal(-1, 0.7, 150)))
    seen = catches[catches > 0]
    trace = ppl.sample(capture_recapture(np.pad(seen, (0, 250 - len(seen)))), seed=1)
    print(trace.attrs["plan"])
    print(az.summary(trace, var_names=["population", "mean", "sd"]))

    sizes, counts = np.unique(trace.posterior["population"], return_counts=True)
    _, axes = plt.subplots(figsize=(7, 4), layout="constrained")
    axes.bar(sizes, counts / counts.sum())
    axes.axvline(len(seen), color="black", label="animals seen")
    axes.set(xlabel="population", ylabel="posterior probability")
    axes.legend()
    plt.savefig("capture_recapture.png")


if __name__ == "__main__":
    main()
