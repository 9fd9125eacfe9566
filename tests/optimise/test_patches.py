"""Patches of a map that have modes of their own. On a tree, passing messages gives the truth."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import optimize, sparse, stats

import ppl
from ppl.optimise.patches import patches

AREAS, GRID = 40, np.linspace(-3, 7, 601)
PARENTS = np.array([0, *((i - 1) // 3 for i in range(1, AREAS))])
PATCH, NOISE = [5, 16, 17, 18], 0.15


def line(n):
    return sparse.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(n, n), format="csr")


def test_a_patch_stands_out_and_takes_in_a_gap():
    values = 0.1 * np.arange(20)
    values[8:13] += [5, 5, np.nan, 5, 5]
    found = sorted(map(sorted, patches(line(20), values)))
    assert found == [[*range(8)], [*range(8, 13)], [*range(13, 20)]]


@pytest.mark.parametrize("values", [np.arange(20.0), np.zeros(20), np.full(20, np.nan)])
def test_even_ground_has_no_patches(values):
    assert not patches(line(20), values)


def share_that_follows(y, step):
    move = step.pdf(GRID[:, None] - GRID)
    seen = np.nan_to_num(stats.t(3, GRID, NOISE).pdf(y[:, None]), nan=1)
    beliefs = np.array([seen, seen]) * stats.norm(0, 30).pdf(GRID)
    beliefs[1, PATCH[0]] *= GRID > 2
    for i in range(AREAS - 1, 0, -1):
        beliefs[:, PARENTS[i]] *= beliefs[:, i] @ move / beliefs[0, i].sum()
    return beliefs[1, 0].sum() / beliefs[0, 0].sum()


STEPS = {
    "t": (lambda k: ppl.StudentT(k, 0, 0.1), lambda k: stats.t(k, 0, 0.1), (3, 60)),
    "laplace": (lambda k: ppl.Laplace(0, k), lambda k: stats.laplace(0, k), (0.05, 1)),
    "normal": (lambda k: ppl.Normal(0, k), lambda k: stats.norm(0, k), (0.2, 2)),
}


@pytest.mark.parametrize(("kind", "gap"), [("t", 0), ("t", 1), ("laplace", 0), ("normal", 0)])
def test_a_patch_is_outliers_or_a_step_in_its_true_share(kind, gap):
    ours, theirs, span = STEPS[kind]
    y = np.random.default_rng(0).normal(0, 0.05, AREAS)
    y[PATCH] += 4
    y[PATCH[1 : 1 + gap]] = np.nan
    even = optimize.brentq(lambda k: share_that_follows(y, theirs(k)) - 0.5, *span, rtol=1e-3)

    def body():
        level = ppl.prior("level", ppl.Normal(0, 30), shape=AREAS)
        ppl.factor("steps", ours(even).logp(level[1:] - level[PARENTS[1:]]))
        ppl.observe("y", ppl.StudentT(3, level, NOISE), y)

    trace = ppl.sample(ppl.model(body)(), tune=400, thin=1, seed=0, check=False)
    follows = 1.0 * (trace.posterior["level"].values[..., PATCH[0]] > 2)
    assert (ess := array_stats.ess(follows, method="mean")) > 50
    assert abs(follows.mean() - 0.5) < 4.5 * 0.5 / np.sqrt(ess)
