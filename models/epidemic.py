"""An SEIR epidemic in which contacts fall on an unknown day, fitted to simulated daily cases."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np

import ppl

PEOPLE, LATENT_DAYS, INFECTIOUS_DAYS = 100_000, 3, 5


def daily_cases(days, r0, cut, change_day, seeded):
    """How many become infectious in the day that ends at each of `days`."""

    def seir(t, y):
        susceptible, exposed, infectious, _ = y
        contacts = r0 / INFECTIOUS_DAYS * np.where(t < change_day, 1, 1 - cut)
        caught, onset = contacts * susceptible * infectious / PEOPLE, exposed / LATENT_DAYS
        return [-caught, caught - onset, onset - infectious / INFECTIOUS_DAYS, onset]

    path = ppl.solve_ode(seir, 0, [PEOPLE - seeded, seeded, 0, 0], np.stack([days - 1, days]))
    before, after = path[..., 3]
    return after - before


@ppl.model
def epidemic(days, cases=None):
    r0 = ppl.prior("r0", ppl.LogNormal(1, 0.5))
    cut = ppl.prior("cut", ppl.Beta(2, 2))
    change_day = ppl.prior("change_day", ppl.Normal(30, 7))
    seeded = ppl.prior("seeded", ppl.LogNormal(2, 1))
    concentration = ppl.prior("concentration", ppl.LogNormal(3, 1))
    mean = daily_cases(days, r0, cut, change_day, seeded)
    ppl.observe("cases", ppl.NegativeBinomial(mean=mean, concentration=concentration), cases)


def main():
    rng, days, ahead = np.random.default_rng(1), np.arange(1, 61), np.arange(1, 91)
    mean = daily_cases(days, r0=3, cut=0.75, change_day=27.5, seeded=10)
    cases = rng.poisson(mean * rng.gamma(30, 1 / 30, len(days)))
    trace = ppl.sample(epidemic(days, cases), seed=1)
    print(az.summary(trace))

    forecast = ppl.predict(epidemic(ahead), trace, seed=1).predictions["cases"]
    _, ax = plt.subplots(figsize=(8, 3), layout="constrained")
    band = forecast.quantile([0.05, 0.95], ("chain", "draw"))
    ax.fill_between(ahead, *band, alpha=0.3, label="90% prediction")
    ax.plot(days, cases, ".", color="black", label="cases")
    ax.set_xlabel("day")
    ax.legend()
    plt.savefig("epidemic.png")


if __name__ == "__main__":
    main()
