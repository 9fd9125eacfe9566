"""From a data frame to a saved trace: check the prior, fit, check the fit, compare, predict."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppl


def harvests() -> pd.DataFrame:
    """Simulated yields, in tonnes a hectare, of plots on eight farms. One was not weighed."""
    rng = np.random.default_rng(7)
    farms = np.array(["Ash", "Birch", "Elm", "Hazel", "Larch", "Oak", "Rowan", "Yew"])
    farm = rng.integers(len(farms), size=120)
    nitrogen = rng.uniform(0, 2, size=120)  # in 100 kg a hectare
    crop = rng.normal(5, 1, len(farms))[farm] + 1.2 * nitrogen + rng.normal(0, 0.6, 120)
    crop[3] = np.nan
    return pd.DataFrame({"farm": farms[farm], "nitrogen": nitrogen, "crop": crop})


@ppl.model
def by_farm(farm, nitrogen, crop=None):
    farm = ppl.index("farm", farm)
    typical = ppl.prior("typical", ppl.Normal(5, 2))
    spread = ppl.prior("spread", ppl.HalfNormal(2))
    base = ppl.prior("base", ppl.Normal(typical, spread), dims="farm")
    gain = ppl.prior("gain", ppl.Normal(0, 2))
    noise = ppl.prior("noise", ppl.HalfNormal(2))
    ppl.observe("crop", ppl.Normal(base[farm] + gain * nitrogen, noise), crop)


@ppl.model
def pooled(nitrogen, crop=None):
    base = ppl.prior("base", ppl.Normal(5, 2))
    gain = ppl.prior("gain", ppl.Normal(0, 2))
    noise = ppl.prior("noise", ppl.HalfNormal(2))
    ppl.observe("crop", ppl.Normal(base + gain * nitrogen, noise), crop)


def main() -> None:
    df = harvests()
    model, rival = by_farm(df.farm, df.nitrogen, df.crop), pooled(df.nitrogen, df.crop)

    prior = ppl.sample_prior(model, seed=1)
    trace = ppl.sample(model, seed=1)
    print(az.summary(trace))
    trace = ppl.log_likelihood(model, ppl.predict(model, trace, seed=1))
    other = ppl.log_likelihood(rival, ppl.sample(rival, seed=1))
    print(az.compare({"by farm": trace, "pooled": other}))

    new = pd.DataFrame({"farm": ["Oak", "Willow"], "nitrogen": [1.5, 1.5]})  # Willow is unseen
    trace = ppl.predict(by_farm(new.farm, new.nitrogen), trace, seed=1)
    print(az.summary(trace, group="predictions", kind="stats"))
    trace.to_netcdf("workflow.nc")

    small = {"figure_kwargs": {"figsize": (6, 3), "layout": "constrained"}}
    checks = {
        "workflow_prior.png": az.plot_ppc_dist(
            prior, group="prior_predictive", visuals={"observed_dist": {}}, **small
        ),
        "workflow_check.png": az.plot_ppc_dist(trace, **small),
    }
    for name, plot in checks.items():
        plot.savefig(name, dpi=80)
    figure, axes = plt.subplots(**small["figure_kwargs"])
    crops = trace["predictions"]["crop"].values.reshape(-1, len(new)).T
    for farm, draws in zip(new.farm, crops, strict=True):
        axes.hist(draws, bins=np.linspace(2, 11, 46), density=True, alpha=0.6, label=farm)
    axes.set(xlabel="crop with 150 kg of nitrogen a hectare", ylabel="predictive density")
    axes.legend()
    figure.savefig("workflow.png", dpi=80)


if __name__ == "__main__":
    main()
