"""Simulation-based calibration (Talts et al., 2018; the likelihood's rank, Modrák et al., 2023)."""

import math
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import numpy as np

import ppl
from ppl.errors import quiet
from ppl.graph import Array
from ppl.graph.data import subscript
from ppl.testing.uniformity import ASPECTS, FALSE_ALARM, faults, scores

KEPT = 20  # evenly spaced draws of each fit, far enough apart to be nearly independent


def calibrate(
    function: Callable[..., ppl.Model],
    sampler: str | Callable[..., Any] = "auto",
    *,
    replications: int = 1000,
    seed: int = 0,
    **options: Any,
) -> dict[str, Array]:
    """Fit data simulated from the prior, and check that the true values rank uniformly.

    `function()` gives the model with its outcomes left as None, and `function(y=...)` the model
    with data for its outcome "y". Bind any predictors first, with `functools.partial`. The
    `options` go to `ppl.sample`. It returns, for each element of each unknown and for the log
    likelihood, the true value's rank in each fit, scaled to lie between 0 and 1.
    """
    from scipy import stats

    blank = function()
    outcomes = [name for name, item in blank.observed.items() if item.to_predict]
    if not outcomes or len(outcomes) < len(blank.observed) or blank.factors:
        raise ppl.ModelError(
            "Calibration simulates all the data, so the model needs outcomes that are all None by "
            "default, and no ppl.factor."
        )
    rng = np.random.default_rng(seed)
    simulated = ppl.sample_prior(blank, replications, seed=rng)
    truths, data = (simulated[group].dataset for group in ("prior", "prior_predictive"))
    options = {"chains": 1, "check": False, "progress": False} | options
    (context := copy_context()).run(quiet.set, True)
    rows = []
    for i, fit_rng in enumerate(rng.spawn(replications)):
        given = {name: data[name].values[0, i] for name in outcomes}
        model = function(**given)
        try:
            posterior = context.run(ppl.sample, model, sampler, seed=fit_rng, **options).posterior
        except Exception as error:
            error.add_note(f"Raised in replication {i}, with the data {given}.")
            raise
        points = []  # the truth, then the draws
        for name, unknown in model.unknowns.items():
            draws = posterior[name].values.reshape(-1, *unknown.shape)
            spaced = draws[np.linspace(0, len(draws) - 1, KEPT).astype(int)]
            points.append(np.r_[truths[name].values[0, [i]], spaced].reshape(KEPT + 1, -1))
        likelihood = model.compile(transform=False).log_likelihood(np.hstack(points))
        values = np.column_stack([*points, likelihood])
        below, level = (values < values[0]).sum(0), (values == values[0]).sum(0)
        rows.append((below + level * rng.random(len(level))) / (KEPT + 1))

    labels = [subscript(u.name, at) for u in model.unknowns.values() for at in np.ndindex(u.shape)]
    ranks = dict(zip([*labels, "log likelihood"], np.transpose(rows), strict=True))
    errors = {label: scores(u).mean(0) * math.sqrt(replications) for label, u in ranks.items()}
    limit = stats.norm.isf(FALSE_ALARM / 2 / (len(ranks) * len(ASPECTS)))
    if lines := faults(ranks, errors, limit):
        advice = "Too many ranks at both ends may only mean slow mixing: try a larger thin=."
        raise AssertionError(
            "\n".join([f"The ranks of {blank.name} are not uniform.", *lines, advice])
        )
    return ranks
