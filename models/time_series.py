"""A drifting level and a yearly pattern, with a forecast, on simulated monthly data."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppl


def simulate(rng, months):
    season = 3 * np.sin(2 * np.pi * months.month.to_numpy() / 12)
    level = 20 + np.cumsum(rng.normal(0, 0.4, len(months)))
    return level + season + rng.normal(0, 0.8, len(months))


@ppl.model
def time_series(months, sales=None):
    ppl.dim("time", months)
    ppl.dim("month", range(1, 13))
    drift, swing, noise = (ppl.prior(n, ppl.HalfNormal(3)) for n in ("drift", "swing", "noise"))
    level = ppl.prior("level", ppl.RandomWalk(drift, start=ppl.Normal(20, 10)), dims="time")
    season = ppl.prior("season", ppl.ZeroSumNormal(swing), dims="month")
    mean = level + season[ppl.index("month", months.month)]
    ppl.observe("sales", ppl.Normal(mean, noise), sales, dims="time")


def main():
    months = pd.date_range("2010-01", periods=144, freq="MS")
    sales = simulate(np.random.default_rng(1), months)
    trace = ppl.sample(time_series(months[:120], sales[:120]), seed=1)
    print(az.summary(trace, var_names=["drift", "swing", "noise"]))

    forecast = ppl.predict(time_series(months[120:]), trace, seed=1)["predictions"]["sales"]
    low, middle, high = forecast.quantile([0.055, 0.5, 0.945], ("chain", "draw"))
    figure, ax = plt.subplots(figsize=(8, 3.5), layout="constrained")
    ax.plot(months[:120], sales[:120], "k.", label="fitted")
    ax.plot(months[:120], trace.posterior["level"].mean(("chain", "draw")), "C1", label="level")
    ax.plot(months[120:], middle, "C0", label="forecast, with its 89% interval")
    ax.fill_between(months[120:], low, high, color="C0", alpha=0.25)
    ax.plot(months[120:], sales[120:], "C3.", label="held out")
    ax.set(ylabel="sales")
    ax.legend()
    figure.savefig("time_series.png")


if __name__ == "__main__":
    main()
