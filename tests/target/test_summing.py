"""Summing out, against brute force over every value of the discrete unknowns."""

import itertools

import numpy as np
import pytest
from scipy import special
from scipy.special import expit

import ppl
from ppl.target import NATURAL, Summed
from ppl.target.summing import elimination


@pytest.fixture(autouse=True)
def merge_even_small_tables(monkeypatch):
    monkeypatch.setattr(elimination, "MANY_ENTRIES", 0)


def summed(model):
    return model.compile(passes=[Summed(), *NATURAL])


def brute_force(model, x, most=3):
    """Every state with the continuous values x, which come first, and its log density."""
    whole = model.compile(False)
    ranges = []
    for u in model.unknowns.values():
        if u.support.discrete:
            upper = ppl.graph.as_expr(u.support.upper).value
            ranges += [range(most + 1 if upper is None else int(upper.max()) + 1)] * u.value.size
    states = np.array([[*x, *state] for state in itertools.product(*ranges)], float)
    return states, whole.logp(states)


def assert_exact(model, x=(0.3, -0.6), draws=4000):
    target, x = summed(model), np.array(x)
    assert not target.discrete.any(), target.posterior.plan
    states, logp = brute_force(model, x)
    value, gradient = target.logp_and_grad(x)
    assert value == pytest.approx(special.logsumexp(logp), abs=1e-9)
    weights = special.softmax(logp)
    slopes = model.compile(False).logp_and_grad(states[weights > 0])[1][:, : x.size]
    assert gradient == pytest.approx(weights[weights > 0] @ slopes, abs=1e-8)

    drawn = target.recover(np.tile(x, (draws, 1)), np.random.default_rng(0))
    assert np.isfinite(model.compile(False).logp(drawn)).all()
    # The means and all products of pairs, each within five standard errors.
    exact, found = (np.c_[np.ones(len(a)), a[:, x.size :]] for a in (states, drawn))
    mean, square = (np.einsum("s,si,sj->ij", weights, exact**k, exact**k) for k in (1, 2))
    error = np.sqrt(np.maximum(square - mean**2, 0) / draws)
    assert (abs(found.T @ found / draws - mean) <= 5 * error + 12 / draws).all()


def two():
    return ppl.prior("t", ppl.Normal(0, 1), shape=2)


@ppl.model
def random_network(seed):
    """Scalars and short vectors, each with a law and data that depend on some earlier ones."""
    rng, t, earlier, count = np.random.default_rng(seed), two(), [], 1

    def predictor(n):
        eta = t[rng.integers(2)] * rng.normal(size=n)
        for z in (earlier[i] for i in rng.permutation(len(earlier))[:2]):
            z = z[rng.integers(z.size, size=n)] if z.ndim else z
            eta = [eta + z * rng.normal(), np.where(z, eta, t[0]), t[z % 2] - eta][rng.integers(3)]
        return eta

    while count < 300:
        n, name = int(rng.integers(1, 4)), f"z{len(earlier)}"
        eta, kind = predictor(n), rng.integers(4)
        if kind == 0:
            dist = ppl.Categorical(logits=eta[:, None] * rng.normal(size=3))
        elif kind == 1 and earlier:  # a logical node
            dist = ppl.Bernoulli(np.minimum(earlier[-1].max(), 1) * np.where(np.arange(n), 0.5, 1))
        else:
            dist = ppl.Binomial(2, logits=eta) if kind == 2 else ppl.Bernoulli(expit(eta))
        count *= (3 if kind in (0, 2) else 2) ** n
        z = ppl.prior(name, dist)
        earlier.append(z[0] if n == 1 else z)
        rows = int(rng.integers(1, 6))
        ppl.observe(f"y{name}", ppl.Normal(predictor(rows), 1), rng.normal(size=rows))


@pytest.mark.parametrize("seed", range(8))
def test_random_small_models_agree_with_enumeration(seed):
    assert_exact(random_network(seed))


Y = np.random.default_rng(1).normal(size=12)


def moves(t):
    return ppl.softmax(t[0] * np.array([[2, 0, -1], [0, 1, 0.5], [1, -2, 0]]))


def nested():
    t = two()
    w = ppl.prior("w", ppl.Bernoulli(expit(t[0])), shape=3)
    z = ppl.prior("z", ppl.Bernoulli(w[:, None] * expit(t[1])), shape=(3, 3))
    ppl.observe("y", ppl.Binomial(3, z * 0.4), [[0, 0, 0], [2, 0, np.nan], [0, 1, 3]])


def hidden_markov():
    t = two()
    z = ppl.prior("z", ppl.MarkovChain([0.2, 0.8, 0], moves(t)), shape=7)
    ppl.observe("y", ppl.Normal(t[1] * z, 1), np.where(np.arange(7) == 3, np.nan, Y[:7]))


def series_with_moves_that_vary():
    t = two()
    stay = expit(t[0] + Y[:8].reshape(2, 4, 1, 1))
    z = ppl.prior("z", ppl.MarkovChain([0.5, 0.5], np.where(np.eye(2), stay, 1 - stay)))
    ppl.observe("y", ppl.Normal(t[z], 1), Y[:10].reshape(2, 5))


def loop_of_priors():
    t, z = two(), ppl.prior("first", ppl.Categorical([0.3, 0.3, 0.4]))
    for i in range(6):
        z = ppl.prior(f"z{i}", ppl.Categorical(moves(t)[z]))
        ppl.observe(f"y{i}", ppl.Poisson(np.exp(t[1] * z)), i % 3)


def far_apart_states():
    """The filter all but rules out the first state, and later data bring it back."""
    t = two()
    z = ppl.prior("z", ppl.MarkovChain([0.5, 0.5], [[0.9, 0.1], [0, 1]]), shape=6)
    ppl.observe("y", ppl.Normal(z + 0.01 * t[0], 0.02), [0, 1, 1, 0, 0, 0])


def chain_with_a_switch_and_twigs():
    t, switch = two(), ppl.prior("switch", ppl.Bernoulli(0.4))
    z = ppl.prior("z", ppl.MarkovChain([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]]), shape=7)
    twig = ppl.prior("twig", ppl.Binomial(2, expit(t[0] + z[2:4])))
    ppl.observe("y", ppl.Normal(t[1] * z + switch, 1), Y[:7])
    ppl.observe("v", ppl.Normal(twig, 1), Y[:2])


def second_order_chain():
    t = two()
    z = ppl.prior("z", ppl.MarkovChain([0.5, 0.5], [[0.8, 0.2], [0.3, 0.7]]), shape=10)
    ppl.observe("y", ppl.Normal(t[0] * z[2:] + t[1] * z[:-2] * z[1:-1], 1), Y[:8])


def survival():
    """The dead stay dead, so some weights are the log of 0 times an unknown."""
    (phi, p), alive = expit(two()), np.ones(3)
    for i, seen in enumerate([[1, 0, 1], [0, 0, 0], [1, 0, 1], [0, 0, 0], [0, 0, 0]]):
        alive = ppl.prior(f"alive{i}", ppl.Bernoulli(phi * alive))
        ppl.observe(f"seen{i}", ppl.Bernoulli(p * alive), seen)


def series_that_repeat():
    """Only the first two have the same data and the same moves."""
    t = two()
    stay = expit(t[[0, 0, 1]]).reshape(3, 1, 1, 1)
    chain = ppl.MarkovChain([0.5, 0.5], np.where(np.eye(2), stay, 1 - stay))
    ppl.observe("y", ppl.Normal(t[ppl.prior("z", chain, shape=(3, 4))], 1), np.tile(Y[:4], (3, 1)))


def series_that_begin_alike():
    """Their lengths differ, and one's links are another's the other way round."""
    t, z = two(), ppl.prior("z", ppl.Bernoulli(0.4), shape=13)
    before, after = np.array([[0, 1, 2, 4, 5, 6, 7, 10, 11, 12], [1, 2, 3, 5, 6, 7, 8, 9, 10, 11]])
    ppl.factor("links", t[0] * z[before] * (1 - 2 * z[after]))
    ppl.observe("y", ppl.Normal(t[1] * z, 1), [0, 1, 1, 0, 0, 1, 1, 0, 1, 0, 1, 1, 0])


def sites_that_repeat():
    """Sites are twins only within a species."""
    t = two()
    w = ppl.prior("w", ppl.Bernoulli(expit(t)))
    z = ppl.prior("z", ppl.Bernoulli(0.2 + 0.5 * w[:, None]), shape=(2, 5))
    ppl.observe("y", ppl.Poisson(np.exp(t[z])), [[0, 2, 0, 0, 2], [2, 0, 2, 2, 2]])


def counts_that_repeat():
    """The last has the same data as the first, but other values."""
    t, n = two(), ppl.prior("n", ppl.DiscreteUniform([0, 0, 0, 1], 8))
    ppl.observe("y", ppl.Normal(t[0] * n, np.exp(t[1])), [1, 1, 1, 1])


def counts_seen_with_chances_that_vary():
    t, n = two(), ppl.prior("n", ppl.DiscreteUniform([2, 3], 11))
    logits = t[0] + t[1] * Y[:6].reshape(2, 3)
    ppl.observe("y", ppl.Binomial(n[:, None], logits=logits), [[1, 0, 2], [3, 3, 1]])


def change_point():
    t, at = two(), ppl.prior("at", ppl.DiscreteUniform(1, 11))
    ppl.observe("y", ppl.Normal(np.where(np.arange(12) < at, t[0], t[1]), 1), Y)


def missing_predictor():
    t = two()
    x = ppl.observe("x", ppl.Bernoulli(expit(t[0])), [1, np.nan, 0, np.nan, np.nan, 1])
    ppl.observe("y", ppl.Normal(t[1] * x, 1), Y[:6])


def thinned_counts():
    t, n = two(), ppl.prior("n", ppl.DiscreteUniform([0, 2], 3))
    kept = ppl.prior("kept", ppl.Binomial(n, expit(t[0])))
    ppl.observe("y", ppl.Binomial(kept[:, None], expit(t[1])), [[1, 0], [2, 1]])


def lattice():
    t, z = two(), ppl.prior("z", ppl.Bernoulli(0.5), shape=(3, 4))
    ppl.factor("ising", t[0] * (np.sum(z[1:] == z[:-1]) + np.sum(z[:, 1:] == z[:, :-1])))
    ppl.observe("y", ppl.Normal(t[1] * z, 1), Y.reshape(3, 4))


def indicators():
    t, g = two(), ppl.prior("g", ppl.Bernoulli(0.5), shape=4)
    ppl.observe("y", ppl.Normal(Y.reshape(3, 4) @ (g * t[[0, 1, 0, 1]]), 1), Y[:3])


def labels_of_matrices():
    t, z = two(), ppl.prior("z", ppl.Categorical([0.3, 0.7]), shape=3)
    covs = np.exp(t)[:, None, None] * np.eye(4) + 0.5
    ppl.observe("y", ppl.MvNormal(t[z][:, None] * np.ones(4), cov=covs[z]), Y.reshape(3, 4))


def through_a_scan():
    t, k = two(), ppl.prior("k", ppl.DiscreteUniform(0, 9))
    ppl.observe("y", ppl.Normal(np.cumsum(np.where(np.arange(12) < k, t[0], t[1])), 3), Y)


def undefined_at_some_values():
    t, k = two(), ppl.prior("k", ppl.DiscreteUniform(0, 4))
    ppl.factor("f", np.log(k - 1.5 + t[0]))


def fixed_total():
    t = two()
    counts = ppl.prior("counts", ppl.Multinomial(4, ppl.softmax(t[0] * np.arange(3))))
    ppl.observe("y", ppl.Normal(counts * t[1], 1), Y[:3])


@pytest.mark.parametrize(
    "function",
    [
        nested,
        hidden_markov,
        series_with_moves_that_vary,
        loop_of_priors,
        far_apart_states,
        chain_with_a_switch_and_twigs,
        second_order_chain,
        survival,
        series_that_repeat,
        series_that_begin_alike,
        sites_that_repeat,
        counts_that_repeat,
        counts_seen_with_chances_that_vary,
        change_point,
        missing_predictor,
        thinned_counts,
        lattice,
        indicators,
        labels_of_matrices,
        through_a_scan,
        undefined_at_some_values,
        fixed_total,
    ],
)
def test_each_structure_agrees_with_enumeration(function):
    assert_exact(ppl.model(function)())


def test_the_work_does_not_grow_with_rows_that_repeat():
    @ppl.model
    def repeated(copies):
        t, y = two(), np.tile([[0, 1, 1, 0], [0, 1, 0, 2]], (copies, 1))
        chain = ppl.MarkovChain(np.eye(3)[y[:, 2]], moves(t))
        ppl.observe("y", ppl.Normal(t[1] * ppl.prior("z", chain, shape=y.shape), 1), y)
        n = ppl.prior("n", ppl.Binomial(20, expit(t[0])), shape=(len(y), 1))
        ppl.observe("seen", ppl.Binomial(n, expit(t[1])), y)

    few, many = summed(repeated(20)), summed(repeated(200))
    assert many.cost == few.cost
    assert many.log_likelihood(np.ones(2)) == pytest.approx(10 * few.log_likelihood(np.ones(2)))


def test_rows_that_read_no_label_beside_rows_that_do():
    rng = np.random.default_rng(0)
    x, k, y = rng.normal(size=40), 1.0 * rng.integers(2, size=40), rng.normal(size=40)
    x[1] = k[[1, 2, 5]] = y[3] = np.nan

    @ppl.model
    def gappy():
        t = two()
        mean = t[0] * ppl.observe("x", ppl.Normal(0, 1), x)
        mean = mean + t[1] * ppl.observe("k", ppl.Bernoulli(0.4), k)
        ppl.observe("y", ppl.Normal(mean, 1), y)

    assert_exact(gappy(), x=(0.3, -0.6, 0.8))


def test_a_discrete_change_point_in_a_differential_equation():
    times, y = np.arange(1.0, 5), np.array([0.9, 0.6, 0.5, 0.2])

    @ppl.model
    def decay():
        t, switch = two(), ppl.prior("switch", ppl.DiscreteUniform(0, 3))
        path = ppl.solve_ode(lambda at, y: np.where(at < switch, t[0], t[1]) * y, 0, 1, times)
        ppl.observe("y", ppl.Normal(path, 0.5), y)

    assert_exact(decay())
