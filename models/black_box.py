"""An orbit from radial velocities. Kepler's equation is solved by SciPy inside the likelihood."""

import arviz as az
import numpy as np
from scipy.optimize import brentq

import ppl

PHASES = np.linspace(0, 2 * np.pi, 12, endpoint=False)


def velocity_curve(eccentricity):
    """Plain Python, with an `if` and a solver: the velocity at each phase, for amplitude 1."""
    if eccentricity == 0:
        return np.cos(PHASES)
    anomaly = np.array([brentq(kepler, -1, 7, (eccentricity, phase)) for phase in PHASES])
    return (np.cos(anomaly) - eccentricity) / (1 - eccentricity * np.cos(anomaly)) + eccentricity


def kepler(anomaly, eccentricity, phase):
    return anomaly - eccentricity * np.sin(anomaly) - phase


@ppl.model
def orbit(velocity):
    eccentricity = ppl.prior("eccentricity", ppl.Beta(1, 3))
    amplitude = ppl.prior("amplitude", ppl.HalfNormal(50))
    curve = ppl.blackbox(velocity_curve, shape=len(PHASES))(eccentricity)
    ppl.observe("velocity", ppl.Normal(amplitude * curve, 2), velocity)


def main():
    velocity = np.random.default_rng(1).normal(30 * velocity_curve(0.4), 2)
    trace = ppl.sample(orbit(velocity), seed=1)
    print(f"With no gradient, auto chose {trace.attrs['sampler']}.")
    print(az.summary(trace))


if __name__ == "__main__":
    main()
