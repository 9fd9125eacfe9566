"""A bivariate Normal with correlation 0.5, by Gibbs with hand-written conditionals."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppl

SCALE = np.sqrt(3 / 4)
CONDITIONALS = {"x": lambda y: ppl.Normal(y / 2, SCALE), "y": lambda x: ppl.Normal(x / 2, SCALE)}


@ppl.model
def bivariate_normal():
    x = ppl.prior("x", ppl.Normal(0, 1))
    ppl.prior("y", ppl.Normal(x / 2, SCALE))


def main():
    trace = ppl.sample(bivariate_normal(), "gibbs", steps=CONDITIONALS, explain=True, seed=1)
    print(az.summary(trace))
    exact = np.random.default_rng(1).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 4000)

    _, axes = plt.subplots(1, 4, figsize=(16, 4.3), sharex=True, sharey=True, layout="constrained")
    ppl.plots.scatter(trace, "x", "y", ax=axes[0]).set_title("Gibbs draws")
    ppl.plots.path(trace, "x", "y", draws=12, ax=axes[3]).set_title("One unknown at a time")
    axes[1].scatter(*exact.T, s=4, alpha=0.3, color="C2")
    axes[1].set(title="Exact draws", xlabel="x", ylabel="y")
    ppl.plots.lag(trace, "x", ax=axes[2]).set_title("In theory the correlation is 0.25")
    plt.savefig("bivariate_normal.png")


if __name__ == "__main__":
    main()
