"""Calm and turbulent spells in simulated daily returns, some of them missing."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppl


@ppl.model
def hidden_markov(returns):
    transition = ppl.prior("transition", ppl.Dirichlet([[8, 2], [2, 8]]))
    sd = ppl.prior("sd", ppl.LogNormal(0, 1), shape=2, ordered=True)  # state 0 is the calm one
    state = ppl.prior("state", ppl.MarkovChain([0.5, 0.5], transition), shape=len(returns))
    ppl.observe("returns", ppl.Normal(0, sd[state]), returns)
    ppl.deterministic("turbulent_days", state.sum())


def main():
    rng = np.random.default_rng(1)
    state = ppl.MarkovChain([1, 0], [[0.98, 0.02], [0.05, 0.95]]).sample(rng, 600)
    returns = rng.normal(0, np.where(state, 2.5, 0.8))
    returns[300:315] = np.nan
    trace = ppl.sample(hidden_markov(returns), seed=1)
    print(az.summary(trace, var_names=["transition", "sd", "turbulent_days"]))

    _, (top, bottom) = plt.subplots(2, figsize=(9, 6), sharex=True, layout="constrained")
    top.plot(returns, color="grey")
    top.set_ylabel("return")
    bottom.fill_between(range(len(state)), state, color="lightgrey", step="mid", label="truth")
    bottom.plot(trace.posterior["state"].mean(["chain", "draw"]), label="posterior")
    bottom.set(xlabel="day", ylabel="probability of turbulence")
    bottom.legend()
    plt.savefig("hidden_markov.png")


if __name__ == "__main__":
    main()
