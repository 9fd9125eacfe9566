"""GARCH(1, 1) volatility, a recurrence written with ppl.scan, on simulated returns."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppl


def simulate(rng, days=1000):
    """Returns with omega = 0.1, alpha = 0.2 and beta = 0.7."""
    returns, variance = np.empty(days), 1.0
    for day in range(days):
        returns[day] = rng.normal(0, np.sqrt(variance))
        variance = 0.1 + 0.2 * returns[day] ** 2 + 0.7 * variance
    return returns


@ppl.model
def garch(returns):
    omega = ppl.prior("omega", ppl.HalfNormal(1))
    alpha = ppl.prior("alpha", ppl.Uniform(0, 1))
    beta = ppl.prior("beta", ppl.Uniform(0, 1 - alpha))

    def step(variance, today):
        return omega + alpha * today**2 + beta * variance, variance

    _, variance = ppl.scan(step, 1.0, returns)
    volatility = ppl.deterministic("volatility", np.sqrt(variance))
    ppl.observe("returns", ppl.Normal(0, volatility), returns)


def main():
    returns = simulate(np.random.default_rng(1))
    trace = ppl.sample(garch(returns), seed=1)
    print(az.summary(trace, var_names=["omega", "alpha", "beta"]))

    band = 2 * trace.posterior["volatility"].mean(("chain", "draw"))
    _, ax = plt.subplots(figsize=(9, 3), layout="constrained")
    ax.fill_between(np.arange(len(returns)), -band, band, alpha=0.3, label="± 2 volatility")
    ax.plot(returns, ".", color="black", markersize=2, label="return")
    ax.set_xlabel("day")
    ax.legend()
    plt.savefig("garch.png")


if __name__ == "__main__":
    main()
