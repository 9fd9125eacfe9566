"""A regression with an intercept for each labelled group, on simulated crop yields."""

import arviz as az
import numpy as np
import pandas as pd

import ppl

PLOTS = {"barley": 40, "maize": 25, "millet": 3, "oats": 12, "rice": 60, "rye": 2, "wheat": 30}


def simulate(rng):
    """Yields with a rain effect of 0.004 for each millimetre, and noise of 0.5."""
    crop = pd.Series(np.repeat(list(PLOTS), list(PLOTS.values())))
    rain = rng.normal(700, 120, len(crop))
    level = crop.map(dict(zip(PLOTS, rng.normal(2, 0.8, len(PLOTS)), strict=True)))
    return pd.DataFrame(
        {"crop": crop, "rain": rain, "tonnes": rng.normal(level + 0.004 * rain, 0.5)}
    )


@ppl.model
def yields(crop, rain, tonnes=None):
    crop = ppl.index("crop", crop)
    mean = ppl.prior("mean", ppl.Normal(0, 10))
    spread = ppl.prior("spread", ppl.HalfNormal(2))
    level = ppl.prior("level", ppl.Normal(mean, spread), dims="crop")
    slope = ppl.prior("slope", ppl.Normal(0, 0.1))
    noise = ppl.prior("noise", ppl.HalfNormal(2))
    ppl.observe("tonnes", ppl.Normal(level[crop] + slope * rain, noise), tonnes)


def main():
    data = simulate(np.random.default_rng(1))
    model = yields(data.crop, data.rain, data.tonnes)
    print(model)
    print(az.summary(ppl.sample(model, seed=1)))


if __name__ == "__main__":
    main()
