"""A mixture of two Normals with each point's label as an unknown, which is summed out."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import ppl


@ppl.model
def mixture_labels(y):
    weight = ppl.prior("weight", ppl.Dirichlet([5, 5]))
    mean = ppl.prior("mean", ppl.Normal([-2, 2], 1))  # priors that differ tell the two apart
    precision = ppl.prior("precision", ppl.Gamma(2, rate=2), shape=2)
    label = ppl.prior("label", ppl.Categorical(weight), shape=len(y))
    ppl.observe("y", ppl.Normal(mean[label], precision=precision[label]), y)


def main():
    rng = np.random.default_rng(1)
    y = np.sort(np.concatenate([rng.normal(-2, 1, 120), rng.normal(2, 0.8, 180)]))
    trace = ppl.sample(mixture_labels(y), seed=1)
    print(az.summary(trace, var_names=["weight", "mean", "precision"]))

    fit, x = trace.posterior.mean(["chain", "draw"]), np.linspace(-6, 6, 300)
    parts = stats.norm(fit["mean"].values, fit["precision"].values ** -0.5).pdf(x[:, None])
    _, (top, bottom) = plt.subplots(2, figsize=(8, 6), sharex=True, layout="constrained")
    top.hist(y, 40, density=True, color="lightgrey")
    top.plot(x, fit["weight"].values * parts, label=["component 0", "component 1"])
    top.set_ylabel("density")
    top.legend()
    bottom.plot(y, fit["label"], ".", color="C1")
    bottom.set(xlabel="y", ylabel="probability of component 1")
    plt.savefig("mixture_labels.png")


if __name__ == "__main__":
    main()
