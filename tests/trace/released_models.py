"""The models of the traces in `data/`. The traces hold digests of this code and data: keep both."""

import numpy as np
import pandas as pd

import ppl

PLOTS = pd.DataFrame(
    {
        "farm": list("aaabbbcccddd"),
        "crop": [1.9, 2.6, 1.2, -0.4, 0.3, -1.1, 0.8, 1.4, 0.1, -1.7, -0.6, -2.2],
    }
)
COUNTS = np.array([5, 7, 4, 6, 3, 2, 1, 2, 0, 1])
DOSE = np.array([-1.5, -0.5, 0.0, 0.5, 1.0, 2.0])
RESPONSE = np.array([-2.1, -0.2, 0.4, 0.3, 1.9, 2.8])


@ppl.model
def farms(plots, noise=1.0):
    farm = ppl.index("farm", plots["farm"])
    tau = ppl.prior("tau", ppl.HalfNormal(2))
    effect = ppl.prior("effect", ppl.Normal(0, tau), dims="farm")
    ppl.deterministic("gap", effect[0] - effect[1])
    ppl.observe("crop", ppl.Normal(effect[farm], noise), plots["crop"])


@ppl.model
def change(counts):
    year = ppl.prior("year", ppl.Categorical(np.full(10, 0.1)))
    rate = ppl.prior("rate", ppl.Gamma(2, rate=1), shape=2)
    ppl.observe("counts", ppl.Poisson(np.where(np.arange(10) < year, rate[0], rate[1])), counts)


@ppl.model
def line(dose, response=None):
    slope = ppl.prior("slope", ppl.Normal(0, 3))
    ppl.observe("response", ppl.Normal(slope * dose, 0.5), response)
