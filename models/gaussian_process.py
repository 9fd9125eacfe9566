"""A Gaussian process on 1,000 simulated points, predicted across a gap and beyond their range."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppl


def curve(x):
    return np.sin(x) + 0.5 * np.sin(2.3 * x)


@ppl.model
def process(x, y=None):
    height = ppl.prior("height", ppl.HalfNormal(2))
    length = ppl.prior("length", ppl.LogNormal(0, 1))
    noise = ppl.prior("noise", ppl.HalfNormal(1))
    cov = height**2 * np.exp(-0.5 * (x[:, None] - x) ** 2 / length**2) + noise**2 * np.eye(len(x))
    ppl.observe("y", ppl.MvNormal(np.zeros(len(x)), cov=cov), y)


def main():
    rng = np.random.default_rng(1)
    x = np.append(rng.uniform(0, 8, 600), rng.uniform(11, 16, 400))
    y = rng.normal(curve(x), 0.3)
    # Each density factorises a 1,000 by 1,000 matrix. Laplace's method needs few of them, and three
    # unknowns with this much data are close to normal, which its Pareto k checks.
    trace = ppl.sample(process(x, y), "laplace", chains=2, draws=100, seed=1)
    print(az.summary(trace, kind="stats"))

    grid = np.linspace(-1, 19, 200)
    found = ppl.predict(process(grid), trace, seed=1)["predictions"]["y"]
    figure, axes = plt.subplots(figsize=(7, 3), layout="constrained")
    band = found.quantile([0.055, 0.945], ("chain", "draw"))
    axes.fill_between(grid, *band, alpha=0.3, label="89% of predictions")
    axes.plot(x, y, ".", color="black", markersize=1.5)
    axes.plot(grid, found.mean(("chain", "draw")), label="their mean")
    axes.plot(grid, curve(grid), "--", label="true curve")
    axes.set(xlabel="x", ylabel="y")
    axes.legend(loc="lower left", ncols=3, frameon=False)
    figure.savefig("gaussian_process.png", dpi=80)


if __name__ == "__main__":
    main()
