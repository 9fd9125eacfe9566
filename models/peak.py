"""A sharp, lopsided peak, by rejection under several envelopes, by Metropolis and on a grid."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import ppl


@ppl.model
def peak():
    d = ppl.prior("x", ppl.Flat()) - 1
    log_f = np.where(d >= 0, np.logaddexp(-d / 2, -(d**2)), np.logaddexp(d / 3, d**3))
    ppl.factor("f", log_f)


def main():
    model, laplace, normal = peak(), ppl.Laplace(1, 3), ppl.Normal(1, 4)
    under_laplace = {"proposal": {"x": laplace}, "bound": 12.5, "keep_rejected": True}
    methods = {
        "12.5 x Laplace(1, 3)": ("rejection", under_laplace),
        "Cauchy(1, 2), least bound": ("rejection", {"proposal": {"x": ppl.Cauchy(1, 2)}}),
        "automatic envelope": ("rejection", {}),
        "75 x Normal(1, 4)": ("rejection", {"proposal": {"x": normal}, "bound": 75}),
        "Metropolis": ("mh", {"scale": 4}),
        "grid": ("grid", {}),
    }
    traces, rows = {}, {}
    for name, (sampler, options) in methods.items():
        try:
            trace = traces[name] = ppl.sample(model, sampler, draws=10_000, seed=1, **options)
        except ppl.SamplingError as error:  # no multiple of a Normal covers exponential tails
            print(f"{name}: {error}\n")
            continue
        rows[name] = az.summary(trace, round_to=3).loc["x", ["mean", "sd", "ess_bulk", "r_hat"]]
        accepted = trace.sample_stats.accepted.mean() if sampler == "mh" else np.nan
        rows[name]["accepted"] = float(trace.attrs.get("efficiency", accepted))
        rows[name]["log evidence"] = trace.attrs.get("log_evidence", np.nan)
    print(pd.DataFrame(rows).T.round(4).to_string(na_rep=""))

    def density(x):
        log_f = model.compile(transform=False).logp(x[:, None])
        return np.exp(log_f - traces["grid"].attrs["log_evidence"])

    _, (top, bottom) = plt.subplots(2, 3, figsize=(13, 7), layout="constrained")
    ppl.plots.envelope(
        model, laplace, 12.5, (-15, 15), darts=traces["12.5 x Laplace(1, 3)"], ax=top[0]
    )
    ppl.plots.envelope(model, normal, 75, (-25, 28), ax=top[1]).set_yscale("log")
    ppl.plots.grid(traces["grid"], "x", ax=top[2]).set_title("grid")
    ppl.plots.histogram(traces["12.5 x Laplace(1, 3)"], "x", density, ax=bottom[0])
    ppl.plots.lag(traces["12.5 x Laplace(1, 3)"], "x", ax=bottom[1]).set_title("rejection")
    ppl.plots.lag(traces["Metropolis"], "x", ax=bottom[2]).set_title("Metropolis")
    plt.savefig("peak.png")


if __name__ == "__main__":
    main()
