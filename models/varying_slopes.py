"""Correlated intercepts and slopes for each subject, with an LKJ prior, on simulated data."""

import arviz as az
import numpy as np

import ppl


def simulate(rng, subjects=40, days=10):
    """Reaction times whose intercepts and slopes have sds 25 and 6, and correlation 0.5."""
    effects = rng.multivariate_normal([250, 10], [[625, 75], [75, 36]], subjects)
    subject, day = np.divmod(np.arange(subjects * days), days)
    return subject, day, rng.normal(effects[subject, 0] + effects[subject, 1] * day, 20)


@ppl.model
def varying_slopes(subject, day, time=None):
    subject = ppl.index("subject", subject)
    ppl.dim("term", ["intercept", "slope"])
    mean = ppl.prior("mean", ppl.Normal([250, 0], [100, 20]), dims="term")
    sd = ppl.prior("sd", ppl.HalfNormal([50, 20]), dims="term")
    factor = ppl.prior("factor", ppl.LKJCholesky(2, 2))
    ppl.deterministic("correlation", factor[1, 0])
    effects = ppl.prior(
        "effects", ppl.MvNormal(mean, chol=sd[:, None] * factor), dims=("subject", "term")
    )
    noise = ppl.prior("noise", ppl.HalfNormal(50))
    ppl.observe("time", ppl.Normal(effects[subject, 0] + effects[subject, 1] * day, noise), time)


def main():
    trace = ppl.sample(varying_slopes(*simulate(np.random.default_rng(1))), seed=1)
    print(az.summary(trace, var_names=["mean", "sd", "correlation", "noise"]))


if __name__ == "__main__":
    main()
