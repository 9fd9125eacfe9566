"""Gibbs sampling, written to be read (Geman and Geman 1984).

    conditionals = {"x": lambda y: ppl.Normal(y / 2, 0.866)}
    trace = ppl.sample(model, textbook.gibbs, conditionals=conditionals)

The posterior p(x, y) is p(y) p(x | y). So if (x, y) is a draw from it, it still is once x has been
drawn afresh from p(x | y). A sweep does that for each unknown in turn. Where the conditional is not
known, a Metropolis step for that unknown alone leaves it unchanged too.
"""

import inspect
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import ppl
from ppl.graph import Array
from ppl_samplers.supports import require_untied


def gibbs(chain: ppl.Chain, *, conditionals: Mapping[str, Any] = {}) -> Iterator[Array]:
    """A conditional takes current values by name, and returns a distribution. It is trusted."""
    target, rng = chain.target, chain.rng
    given = {name: inspect.signature(f).parameters for name, f in conditionals.items()}
    if extra := set(given).union(*given.values()) - set(target.names):
        raise ppl.ModelError(f"conditionals has {sorted(extra)}. The unknowns are {target.names}.")
    others = (unknown for name, unknown in chain.model.unknowns.items() if name not in given)
    require_untied(others, "Give its conditional")
    chain.attrs["sweep"] = json.dumps([[name] for name in target.names])  # for ppl.plots.path
    x = chain.start  # all the unknowns, end to end in one vector
    while True:
        for name, place in target.slices.items():
            if name in conditionals:
                current = target.constrain(x)  # as a dict
                conditional = conditionals[name](*(current[other] for other in given[name]))
                x[place] = np.ravel(conditional.sample(rng, np.shape(current[name])))
            else:
                for i in range(place.start, place.stop):
                    y = x.copy()
                    y[i] += rng.normal()
                    if np.log(rng.random()) < target.logp(y) - target.logp(x):
                        x = y
        yield x


gibbs.needs = ["natural"]  # type: ignore[attr-defined]
