"""Neyman's smooth test (1937): both checks come down to values that should be uniform."""

from collections.abc import Mapping

import numpy as np

from ppl.graph import Array

FALSE_ALARM = 1e-5  # the chance that a correct sampler fails one call of a check
ASPECTS = ("location", "spread", "skew", "tails")


def scores(uniform: Array) -> Array:
    """Each aspect along a new last axis. For uniform values they have mean 0 and variance 1."""
    legendre = np.polynomial.legendre.legvander(2 * uniform - 1, len(ASPECTS))
    return np.asarray(legendre * np.sqrt(2 * np.arange(len(ASPECTS) + 1) + 1))[..., 1:]


def faults(uniforms: Mapping[str, Array], errors: Mapping[str, Array], limit: float) -> list[str]:
    """A line for each quantity with a score more than `limit` standard errors from zero."""
    lines = []
    for name, z in errors.items():
        worst = np.argmax(np.abs(z))
        if not np.abs(z[worst]) <= limit:
            shares = np.histogram(uniforms[name], 10, (0, 1))[0] / uniforms[name].size
            tenths = " ".join(f"{share:.0%}" for share in shares)
            lines.append(
                f"{name}: its {ASPECTS[worst]} is off by {z[worst]:+.1f} standard errors (limit "
                f"{limit:.1f}). Its tenths, each due 10%, got {tenths}."
            )
    return lines
