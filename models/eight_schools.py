"""Coaching effects in eight schools (Rubin 1981), written in the plain centred form."""

import arviz as az

import ppl

EFFECTS = [28, 8, -3, 7, -1, 1, 18, 12]
ERRORS = [15, 10, 16, 11, 9, 11, 10, 18]


@ppl.model
def eight_schools(effects, errors):
    ppl.dim("school", list("ABCDEFGH"))
    mu = ppl.prior("mu", ppl.Normal(0, 5))
    tau = ppl.prior("tau", ppl.HalfCauchy(5))
    theta = ppl.prior("theta", ppl.Normal(mu, tau), dims="school")
    ppl.observe("effect", ppl.Normal(theta, errors), effects, dims="school")


def main():
    model = eight_schools(EFFECTS, ERRORS)
    print(model)
    print(az.summary(ppl.sample(model, seed=1)))


if __name__ == "__main__":
    main()
