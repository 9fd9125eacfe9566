"""The year in which a rate of accidents changed. The counts are simulated."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppl


@ppl.model
def change_point(year, accidents):
    change = ppl.prior("change", ppl.DiscreteUniform(year.min(), year.max()))
    early = ppl.prior("early", ppl.Exponential(rate=0.5))
    late = ppl.prior("late", ppl.Exponential(rate=0.5))
    ppl.observe("accidents", ppl.Poisson(np.where(year < change, early, late)), accidents)


def main():
    year = np.arange(1900, 2010)
    accidents = np.random.default_rng(1).poisson(np.where(year < 1940, 3.0, 1.0))
    trace = ppl.sample(change_point(year, accidents), seed=1)
    print(az.summary(trace, round_to=2))

    change, early, late = (
        trace.posterior[name].values.reshape(-1, 1) for name in ("change", "early", "late")
    )
    _, (top, bottom) = plt.subplots(2, figsize=(9, 6), sharex=True, layout="constrained")
    top.plot(year, accidents, ".", color="grey", label="counts")
    top.plot(year, np.where(year < change, early, late).mean(0), label="posterior mean rate")
    top.set_ylabel("accidents")
    top.legend()
    bottom.bar(year, (year == change).mean(0))
    bottom.set(xlabel="year", ylabel="probability of the change")
    plt.savefig("change_point.png")


if __name__ == "__main__":
    main()
