"""The rates of two Poisson samples, on a grid given by hand and on an automatic one."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppl

FIRST, SECOND = (1, 0, 2, 1, 0, 1, 3, 0, 1, 1), (3, 2, 5, 4, 1, 3, 2, 6, 3, 4)
TRUTH = {"rate1": 1, "rate2": 3}


@ppl.model
def two_rates(first=FIRST, second=SECOND):
    rate1 = ppl.prior("rate1", ppl.Uniform(0, 5))
    rate2 = ppl.prior("rate2", ppl.Uniform(0, 5))
    ppl.observe("first", ppl.Poisson(rate1), first)
    ppl.observe("second", ppl.Poisson(rate2), second)


def main():
    rates = np.linspace(0.01, 5, 100)
    by_hand = ppl.sample(two_rates(), "grid", axes={"rate1": rates, "rate2": rates}, seed=1)
    automatic = ppl.sample(two_rates(), "grid", seed=1)
    for name, trace in (("100 x 100", by_hand), ("Automatic", automatic)):
        print(f"{name} grid, log evidence {trace.attrs['log_evidence']:.5f}")
        print(az.summary(trace, round_to=3).to_string(), end="\n\n")

    _, axes = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
    ppl.plots.grid(by_hand, "rate1", "rate2", of="prior", truth=TRUTH, ax=axes[0])
    ppl.plots.grid(by_hand, "rate1", "rate2", truth=TRUTH, ax=axes[1])
    ppl.plots.grid(automatic, "rate1", "rate2", truth=TRUTH, ax=axes[2])
    axes[2].set_title("posterior, automatic grid")
    plt.savefig("two_rates.png")


if __name__ == "__main__":
    main()
