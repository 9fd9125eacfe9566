"""Weibull survival times, censored where follow-up ended first, on simulated data."""

import arviz as az
import numpy as np

import ppl


def simulate(rng, patients=300):
    """Shape 1.5, and a scale of 20 months that treatment multiplies by exp(0.5)."""
    treated = rng.random(patients) < 0.5
    lifetime = 20 * np.exp(0.5 * treated) * rng.weibull(1.5, patients)
    followed = rng.uniform(6, 48, patients)
    return treated, np.minimum(lifetime, followed), lifetime < followed


@ppl.model
def survival(treated, time, event):
    shape = ppl.prior("shape", ppl.LogNormal(0, 0.5))
    baseline = ppl.prior("baseline", ppl.LogNormal(3, 1))
    effect = ppl.prior("effect", ppl.Normal(0, 1))
    ppl.deterministic("hazard_ratio", np.exp(-shape * effect))
    lifetime = ppl.Weibull(shape, scale=baseline * np.exp(effect * treated))
    ppl.observe("time", lifetime, ppl.Between(time, np.where(event, time, np.inf)))


def main():
    model = survival(*simulate(np.random.default_rng(1)))
    trace = ppl.sample(model, seed=1)
    print(az.summary(trace))
    # Predicted lifetimes are not censored, so compare them with the data's Kaplan-Meier curve.
    check = ppl.predict(model, trace, seed=1)
    az.plot_ppc_censored(check, num_samples=20, extrapolation_factor=None)


if __name__ == "__main__":
    main()
