"""MarkovChain against products of its matrices' entries, path by path."""

import itertools

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl.graph import as_expr

RNG = np.random.default_rng(0)
INITIAL, MOVES = np.array([0.2, 0, 0.8]), RNG.dirichlet(np.ones(3), (2, 4, 3))
MOVES[:, :, 0] = [0.5, 0.5, 0]
PATHS = np.array(list(itertools.product(range(3), repeat=5)))


def chances(moves):
    moves = np.broadcast_to(moves, (4, 3, 3))
    return INITIAL[PATHS[:, 0]] * moves[np.arange(4), PATHS[:, :-1], PATHS[:, 1:]].prod(1)


@pytest.mark.parametrize("moves", [MOVES[0, 0], MOVES[0], MOVES[:, :1], MOVES])
def test_density_and_draws(moves):
    dist, last = ppl.MarkovChain(INITIAL, moves), chances(moves[-1] if moves.ndim == 4 else moves)
    assert np.exp(dist.logp(PATHS[:, None])[:, -1]) == pytest.approx(last)
    draws = dist.sample(np.random.default_rng(1), (20_000, 2, 5))[:, -1]
    counts = np.bincount(draws @ 3 ** np.arange(5)[::-1], minlength=len(PATHS))
    assert not counts[last == 0].any()
    assert (stats.binom.sf(counts - 1, 20_000, last) > 1e-6).all()
    assert (stats.binom.cdf(counts, 20_000, last) > 1e-6).all()


@pytest.mark.parametrize("known", ["11000", "01001", "00100", "11101", "01111"])
@pytest.mark.parametrize("moves", [MOVES[0, 0], MOVES[0]])
def test_some_states_and_the_rest_given_those(known, moves):
    known, dist = np.array([*known]) == "1", ppl.MarkovChain(INITIAL, moves)
    x = np.array([2, 0, 1, 2, 2])
    alike = (PATHS[:, known] == x[known]).all(1)
    joint = chances(moves)[alike]
    assert np.exp(dist.marginal(known).logp(x[known])) == pytest.approx(joint.sum())
    rest = dist.given(as_expr(x), known).logp(PATHS[alike][:, ~known])
    assert np.exp(rest) == pytest.approx(joint / joint.sum())


def test_states_outside_the_range_are_impossible():
    dist = ppl.MarkovChain(INITIAL, MOVES[0, 0])
    assert dist.logp([[2, 3], [2, -1], [2, 0.5]]).tolist() == [-np.inf] * 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ppl.MarkovChain([0.5, 0.5], np.eye(3)), "2 states.*2 by 2"),
        (lambda: ppl.MarkovChain([0.5, 0.5], [[0.9, 0.2], [0.1, 0.8]]), "transition.*sum to 1"),
        (lambda: ppl.MarkovChain(INITIAL, MOVES[0]).logp([0, 0, 0]), "needs 5 states"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ppl.ModelError, match=message):
        call()
