"""A penalised spline for counts, whose smoothness is learned too, on simulated data."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
from scipy.interpolate import BSpline

import ppl

KNOTS = np.linspace(-0.12, 1.12, 32)  # three lie beyond each end of the range, for cubic pieces


def curve(x):
    return np.exp(1.5 + np.sin(9 * x) * (1 - x))


@ppl.model
def spline(x, counts=None):
    basis = BSpline.design_matrix(x, KNOTS, 3, extrapolate=True)  # a scipy.sparse matrix
    roughness = ppl.prior("roughness", ppl.HalfNormal(1))
    walk = ppl.AR([2, -1], roughness, start=ppl.Normal(0, 5))  # Normal second differences
    weights = ppl.prior("weights", walk, shape=basis.shape[1])
    rate = ppl.deterministic("rate", np.exp(basis @ weights))
    ppl.observe("counts", ppl.Poisson(rate), counts)


def main():
    rng = np.random.default_rng(1)
    x = np.sort(rng.random(200))
    counts = rng.poisson(curve(x))
    trace = ppl.sample(spline(x, counts), seed=1)
    print(az.summary(trace, var_names="roughness"))
    low, middle, high = trace.posterior["rate"].quantile([0.055, 0.5, 0.945], ("chain", "draw"))
    figure, ax = plt.subplots(layout="constrained")
    ax.plot(x, counts, "k.", alpha=0.4, label="counts")
    ax.plot(x, middle, label="rate, with its 89% interval")
    ax.fill_between(x, low, high, alpha=0.25)
    ax.plot(x, curve(x), "C3--", label="true rate")
    ax.set(xlabel="x")
    ax.legend()
    figure.savefig("spline.png")


if __name__ == "__main__":
    main()
